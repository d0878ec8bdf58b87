//! Face embeddings and other vectors: reading them, and turning their metrics into integers.

mod json;
mod metric;
mod npy;
mod synth;
mod table;

use std::path::Path;

use veilmatch_kernels::Secret;

pub use self::metric::{Encoded, Metric, MetricKind, MetricSpec, Role, StandardMetric, unit_vector};
pub use self::synth::{FaceSynthesizer, write_npy};
use crate::input::{InputError, Text, open_if_starts_with, read_bytes};

/// The most entries that a vector may have.
pub const MAX_LENGTH: usize = 1 << 16;
/// From this many columns on, a column of whole numbers beside fractions is no coordinate.
const EMBEDDING_WIDTH: usize = 16;

/// At least one finite vector, all of one length. Wiped on drop.
#[derive(Clone, Debug)]
pub struct Embeddings {
    length: usize,
    values: Values,
}

/// Entries row by row, in the precision that they came in.
#[derive(Clone, Debug)]
pub enum Values {
    /// 32-bit floats.
    Single(Secret<f32>),
    /// Anything else.
    Double(Secret<f64>),
}

/// Vectors of one length, wherever they are kept.
pub trait Vectors: Sync {
    /// How many there are.
    fn count(&self) -> usize;

    /// One of them.
    fn row(&self, index: usize) -> Secret<f64>;
}

impl Vectors for Embeddings {
    fn count(&self) -> usize {
        self.count()
    }

    fn row(&self, index: usize) -> Secret<f64> {
        self.row(index)
    }
}

impl Embeddings {
    /// Rows of `length` entries each.
    pub fn new(length: usize, values: Values) -> Result<Self, String> {
        let (count, fault) = match &values {
            Values::Single(values) => (values.len(), first_not_finite(values)),
            Values::Double(values) => (values.len(), first_not_finite(values)),
        };
        if count == 0 || length == 0 {
            Err("there are no vectors".to_owned())
        } else if length > MAX_LENGTH || !count.is_multiple_of(length) {
            Err(format!("{count} entries do not make vectors of {length}, which may have up to {MAX_LENGTH}"))
        } else if let Some((index, fault)) = fault {
            Err(format!("row {} holds {fault}", index / length))
        } else {
            Ok(Self { length, values })
        }
    }

    /// Rows that must all have one length.
    pub fn from_rows(rows: &[impl AsRef<[f64]>]) -> Result<Self, String> {
        let rows: Vec<&[f64]> = rows.iter().map(AsRef::as_ref).collect();
        let length = rows.first().map_or(0, |row| row.len());
        match rows.iter().position(|row| row.len() != length) {
            Some(odd) => Err(format!(
                "mixed lengths: row {odd} has {} entries, and row 0 has {length}",
                rows[odd].len()
            )),
            None => Self::new(length, Values::Double(Secret::concat(&rows))),
        }
    }

    /// Reads npy, npz, CSV, TSV, JSON or JSON Lines, going by what the file starts with.
    pub fn read(path: &Path) -> Result<Self, InputError> {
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

    /// The entries, row by row.
    pub fn into_values(self) -> Values {
        self.values
    }

    /// How many entries each vector has.
    pub fn length(&self) -> usize {
        self.length
    }

    /// How many vectors there are.
    pub fn count(&self) -> usize {
        let entries = match &self.values {
            Values::Single(values) => values.len(),
            Values::Double(values) => values.len(),
        };
        entries / self.length
    }

    /// One vector.
    pub fn row(&self, index: usize) -> Secret<f64> {
        let range = index * self.length..(index + 1) * self.length;
        match &self.values {
            Values::Single(values) => {
                let row = &values[range];
                Secret::from_fn(row.len(), |i| row[i].into())
            }
            Values::Double(values) => values[range].into(),
        }
    }

    /// Every vector, in order.
    pub fn rows(&self) -> impl ExactSizeIterator<Item = Secret<f64>> {
        (0..self.count()).map(|index| self.row(index))
    }
}

fn first_not_finite<T: Copy + Into<f64>>(values: &[T]) -> Option<(usize, &'static str)> {
    // Run by run, since a search that can stop at any entry does not vectorise.
    let all_finite = |run: &[T]| run.iter().fold(true, |all, &value| all & value.into().is_finite());
    let start = 1024 * values.chunks(1024).position(|run| !all_finite(run))?;
    (start..)
        .zip(&values[start..])
        .map(|(index, &value)| (index, value.into()))
        .find(|(_, value)| !value.is_finite())
        .map(|(index, value)| (index, if value.is_nan() { "NaN" } else { "infinity" }))
}

/// Gathers the rows of a text file, and names the line of the first that does not fit.
struct Rows<'a> {
    text: Text<'a>,
    rows: Vec<Secret<f64>>,
}

impl Rows<'_> {
    fn push(&mut self, row: &[f64]) -> Result<(), String> {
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

    fn finish(self) -> Result<Embeddings, InputError> {
        Embeddings::from_rows(&self.rows).map_err(|cause| InputError::in_file(self.text.path, cause))
    }
}
