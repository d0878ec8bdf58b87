//! How every command reads embeddings.

use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;

use veilmatch::templates::embedding::{Columns, Embeddings, MetricKind};

use crate::columns::ColumnArguments;
use crate::failure::Failure;

/// A file's embeddings, each fit for a metric. Warnings go to standard error.
pub fn read_embeddings(
    path: &Path,
    columns: &ColumnArguments,
    kind: MetricKind,
) -> Result<Embeddings, Failure> {
    checked(Embeddings::read_with(path, &columns.columns())?, kind)
}

/// Probes for references of `length` entries. The column options serve both files, so probes that they
/// do not fit are taken if they need no options.
pub fn read_probes(
    path: &Path,
    columns: &ColumnArguments,
    kind: MetricKind,
    length: usize,
) -> Result<Embeddings, Failure> {
    let fits = |probes: &Embeddings| probes.length() == length;
    let columns = columns.columns();
    let mut probes = Embeddings::read_with(path, &columns);
    if !probes.as_ref().is_ok_and(fits)
        && columns != Columns::default()
        && let Some(plain) = Embeddings::read(path).ok().filter(fits)
    {
        probes = Ok(plain);
    }
    checked(probes?, kind)
}

/// Refuses the first vector that `admit` refuses, and names its place.
pub fn admit_each<T, E: Display>(
    embeddings: &Embeddings,
    admit: impl Fn(&[f64]) -> Result<T, E>,
) -> Result<(), Failure> {
    for (row, vector) in embeddings.rows().enumerate() {
        admit(&vector)
            .map_err(|cause| Failure::Input(format!("{}: {cause}", embeddings.place(row))))?;
    }
    Ok(())
}

fn checked(embeddings: Embeddings, kind: MetricKind) -> Result<Embeddings, Failure> {
    for warning in embeddings.warnings() {
        writeln!(io::stderr(), "warning: {warning}")?;
    }
    embeddings.check(kind)?;
    Ok(embeddings)
}
