//! Telling what kind a file of vectors is.

use std::path::Path;

use serde::de::IgnoredAny;

use super::cell::Content;
use super::columns::Column;
use super::gather::Gatherer;
use super::origin::Place;
use super::sideways::check_not_transposed;
use super::strays::Sample;
use super::table::{Table, check_strays};
use super::{Columns, Embeddings, Vectors, delimited, json, npy, npz, parquet};
use crate::input::{InputError, Text, open_if_starts_with, read_bytes};

impl Embeddings {
    /// Reads npy, npz, Parquet, CSV, TSV, JSON or JSON Lines, going by what the file starts with.
    /// A file that could be read in two ways is refused.
    pub fn read(path: &Path) -> Result<Self, InputError> {
        Self::read_with(path, &Columns::default())
    }

    /// Reads a table whose id and vector are in these columns.
    pub fn read_with(path: &Path, columns: &Columns) -> Result<Self, InputError> {
        if let Some((file, size)) = open_if_starts_with(path, npy::MAGIC) {
            return npy::read(path, file, size)?.select(path, columns);
        }
        let bytes = read_bytes(path)?;
        match &bytes[..] {
            piped if piped.starts_with(npy::MAGIC) => {
                npy::read(path, piped, piped.len())?.select(path, columns)
            }
            archive @ [b'P', b'K', 3 | 5, 4 | 6, ..] => npz::read(path, archive, columns),
            table if table.starts_with(parquet::MAGIC) => parquet::read(path, bytes, columns),
            text => Self::from_text(path, text, columns),
        }
    }

    /// Reads CSV, TSV, JSON or JSON Lines from memory. Messages call it `name`.
    pub fn from_text(name: &Path, text: &[u8], columns: &Columns) -> Result<Self, InputError> {
        let text = Text::new(name, text)?;
        if !is_json(text.body) {
            return delimited::read(text, columns);
        }
        let embeddings = json::read(text, columns)?;
        if columns.vector.is_none() {
            check_edges(&embeddings, &embeddings.place(0))?;
        }
        Ok(embeddings)
    }

    /// Reads a square matrix, such as Mahalanobis's, whose rows are no embeddings.
    pub fn read_matrix(path: &Path) -> Result<Vec<Vec<f64>>, InputError> {
        let every_column = Columns {
            id: None,
            vector: Some("1-".to_owned()),
        };
        let matrix = match Self::read_with(path, &every_column) {
            Ok(matrix) if matrix.count() == matrix.length() => matrix,
            // Its rows have names.
            _ => Self::read(path)?,
        };
        Ok(matrix.rows().map(|row| row.to_vec()).collect())
    }

    /// The columns of a bare array that the user asks for, or else all, if all are the model's.
    pub(super) fn select(self, path: &Path, columns: &Columns) -> Result<Self, InputError> {
        if *columns == Columns::default() {
            check_edges(&self, &path.display().to_string())?;
            return Ok(self);
        }
        let unnamed = (0..self.length)
            .map(|_| Column::new(None, Content::Fraction))
            .collect();
        let mut table = Table::new(unnamed, &[&self.row(0)], columns)
            .map_err(|fault| InputError::in_file(path, fault))?;
        let mut gatherer = Gatherer::new(path, columns);
        gatherer.expected_rows = self.count();
        for (index, row) in self.rows().enumerate() {
            table.read_row(Place::Row(index), &row, &mut gatherer)?;
        }
        gatherer.finish()
    }
}

/// Refuses an array with ids, times or scores beside the model's entries, or with one embedding as a
/// column. Messages call it `name`.
pub fn check_edges(vectors: &dyn Vectors, name: &str) -> Result<(), InputError> {
    let sample = Sample::new((0..vectors.count()).map(|row| vectors.row(row)));
    let named = |fault| InputError::in_file(Path::new(name), fault);
    // An array states its shape, but a column is also how one vector is often kept.
    if sample.width() == 1 {
        check_not_transposed(vectors).map_err(named)?;
    }
    check_strays(&sample, |column| column + 1).map_err(named)
}

/// A table may start with a bracket too: with a list that NumPy or PostgreSQL printed, or one before an id.
fn is_json(text: &str) -> bool {
    let text = text.trim_start();
    let inside = text.trim_start_matches(['[', '{']).trim_start();
    if inside.len() == text.len() || !inside.starts_with(|c: char| c.is_ascii_digit() || c == '-') {
        return text.starts_with(['[', '{']);
    }
    let first_list = inside.split(']').next().unwrap_or_default();
    if text.starts_with('{')
        || first_list.contains(';')
        || !first_list.contains(',') && first_list.trim().contains(' ')
    {
        return false;
    }
    if text.starts_with("[[") {
        return true;
    }
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    if !values.next().is_some_and(|value| value.is_ok()) {
        return false;
    }
    let after = text[values.byte_offset()..].trim_start();
    after.is_empty() || after.starts_with(['[', '{']) || after.starts_with("null")
}
