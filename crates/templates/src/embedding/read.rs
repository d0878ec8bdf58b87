//! Telling what kind a file of vectors is, and what all its readers check.

use std::path::Path;

use veilmatch_kernels::Secret;

use super::check::EMBEDDING_WIDTH;
use super::{Columns, Embeddings, first_not_finite, json, npy, table};
use crate::input::{InputError, Text, open_if_starts_with, read_bytes};

impl Embeddings {
    /// Reads npy, npz, CSV, TSV, JSON or JSON Lines, going by what the file starts with.
    pub fn read(path: &Path) -> Result<Self, InputError> {
        Self::read_with(path, &Columns::default())
    }

    /// Reads a table whose id and vector are in these columns.
    pub fn read_with(path: &Path, _columns: &Columns) -> Result<Self, InputError> {
        let mut embeddings = Self::read_rows(path)?;
        embeddings.origin.source = Some(path.display().to_string());
        Ok(embeddings)
    }

    /// Reads a matrix, such as Mahalanobis's, whose rows are no embeddings.
    pub fn read_matrix(path: &Path) -> Result<Vec<Vec<f64>>, InputError> {
        Ok(Self::read_rows(path)?.rows().map(|row| row.to_vec()).collect())
    }

    fn read_rows(path: &Path) -> Result<Self, InputError> {
        let in_file = |cause| InputError::in_file(path, cause);
        let array = match open_if_starts_with(path, npy::MAGIC) {
            Some((file, size)) => npy::read(file, size).map_err(in_file)?,
            None => match &read_bytes(path)?[..] {
                piped if piped.starts_with(npy::MAGIC) => npy::read(piped, piped.len()).map_err(in_file)?,
                archive @ [b'P', b'K', 3 | 5, 4 | 6, ..] => npy::read_archive(archive).map_err(in_file)?,
                [0x80, 2..=5, ..] => return Err(in_file(npy::PICKLED.to_owned())),
                bytes => match Text::new(path, bytes)? {
                    text if text.body.trim_start().starts_with(['[', '{']) => json::read(text)?,
                    text => return table::read(text),
                },
            },
        };
        match array.id_column() {
            Some(column) => Err(in_file(format!(
                "column {column}, counting from 0, holds whole numbers beside fractions, as ids do; remove it"
            ))),
            None => Ok(array),
        }
    }

    /// An edge column of ids would outweigh every real entry, and make strangers match.
    fn id_column(&self) -> Option<usize> {
        let rows: Vec<_> = self.rows().take(64).filter(|row| row.len() >= EMBEDDING_WIDTH).collect();
        let inner = rows.iter().flat_map(|row| &row[1..row.len() - 1]);
        let largest = inner.clone().fold(0f64, |largest, entry| largest.max(entry.abs()));
        let has_fractions = 2 * inner.clone().filter(|entry| entry.fract() != 0.0).count() > inner.count();
        // In a few rows, a coordinate could be whole by chance.
        let least = if rows.len() < 4 { 2.0 * largest } else { 0.0 };
        let is_ids = |&column: &usize| {
            rows.iter().all(|row| row[column].fract() == 0.0)
                && rows.iter().any(|row| row[column].abs() > least)
        };
        [0, self.length - 1].into_iter().find(is_ids).filter(|_| has_fractions)
    }
}

/// Gathers the rows of a text file, and names the line of the first that does not fit.
pub(super) struct Rows<'a> {
    pub text: Text<'a>,
    pub rows: Vec<Secret<f64>>,
}

impl Rows<'_> {
    pub fn push(&mut self, row: &[f64]) -> Result<(), String> {
        match self.rows.first() {
            Some(first) if first.len() != row.len() => Err(format!(
                "mixed lengths: this vector has {} entries, and the first has {}",
                row.len(),
                first.len()
            )),
            _ if let Some((_, fault)) = first_not_finite(row) => Err(format!("the vector holds {fault}")),
            _ => {
                self.rows.push(row.into());
                Ok(())
            }
        }
    }

    pub fn finish(self) -> Result<Embeddings, InputError> {
        Embeddings::from_rows(&self.rows).map_err(|cause| InputError::in_file(self.text.path, cause))
    }
}
