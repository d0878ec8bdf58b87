//! The options that settle which of a table's columns are read.

use veilmatch::templates::embedding::Columns;

/// For a table of embeddings that could be read in two ways.
#[derive(clap::Args, Clone, Default)]
pub struct ColumnArguments {
    /// The column or JSON key that holds each embedding's id: a name, or a number from 1.
    #[arg(long, value_name = "COLUMN")]
    id_column: Option<String>,
    /// The columns or JSON key that hold the embedding, as in `embedding`, `e0-e127`, `3-130` or `3-`.
    #[arg(long, value_name = "COLUMNS")]
    vector_columns: Option<String>,
}

impl ColumnArguments {
    /// The columns that were named.
    pub fn columns(&self) -> Columns {
        Columns {
            id: self.id_column.clone(),
            vector: self.vector_columns.clone(),
        }
    }
}
