//! Where each vector came from, and whose it is.

use super::Embeddings;

/// What a reader knows beside the numbers.
#[derive(Clone, Debug, Default)]
pub(super) struct Origin {
    /// The file's name.
    pub source: Option<String>,
    pub ids: Option<Vec<String>>,
    pub warnings: Vec<String>,
}

impl Embeddings {
    /// Each row's id, if the file has them. Several photographs of one person may share one.
    pub fn ids(&self) -> Option<&[String]> {
        self.origin.ids.as_deref()
    }

    /// Where a row came from, for messages: the file, and its line or record.
    pub fn place(&self, row: usize) -> String {
        match &self.origin.source {
            Some(source) => format!("{source}, row {row}"),
            None => format!("row {row}"),
        }
    }

    /// What the user should be told about a file that was read all the same.
    pub fn warnings(&self) -> &[String] {
        &self.origin.warnings
    }
}
