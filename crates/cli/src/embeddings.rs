//! How every command reads embeddings.

use std::io::{self, Write};
use std::path::Path;

use veilmatch_templates::embedding::{Embeddings, MetricKind};

use crate::columns::ColumnArguments;
use crate::failure::Failure;

/// A file's embeddings, each fit for a metric. Warnings go to standard error.
pub fn read_embeddings(
    path: &Path,
    columns: &ColumnArguments,
    kind: MetricKind,
) -> Result<Embeddings, Failure> {
    let embeddings = Embeddings::read_with(path, &columns.columns())?;
    for warning in embeddings.warnings() {
        writeln!(io::stderr(), "warning: {warning}")?;
    }
    embeddings.check(kind)?;
    Ok(embeddings)
}
