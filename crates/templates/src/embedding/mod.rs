//! Face embeddings and other vectors: reading them, and turning their metrics into integers.

mod cell;
mod centre;
mod check;
mod choice;
mod cholesky;
mod columns;
mod delimited;
mod fault;
mod gather;
mod header;
mod json;
mod json_text;
mod json_value;
mod metric;
mod metric_error;
mod npy;
mod npz;
mod origin;
mod parquet;
mod photographs;
mod read;
mod sideways;
mod standard;
mod strays;
mod synth;
mod table;

use veilmatch_kernels::Secret;

pub use self::centre::{Centre, CentreError};
pub use self::check::{NotAnEmbedding, check_vector};
pub use self::columns::Columns;
pub use self::metric::{Encoded, Metric, Role};
pub use self::metric_error::MetricError;
pub use self::npy::{BadShape, table_shape};
use self::origin::Origin;
pub use self::photographs::{Photograph, PhotographList, SheetChoices};
pub use self::read::check_edges;
pub use self::standard::{MetricKind, MetricSpec, StandardMetric, ZeroVector, unit_vector};
pub use self::synth::{FaceSynthesizer, write_npy};

/// The most entries that a vector may have.
pub(crate) const MAX_LENGTH: usize = 1 << 16;
/// At least one finite vector, all of one length. Wiped on drop.
#[derive(Clone, Debug)]
pub struct Embeddings {
    length: usize,
    values: Values,
    origin: Origin,
}

/// Entries row by row, in the precision that they came in.
#[derive(Clone, Debug)]
pub enum Values {
    /// 32-bit floats.
    Single(Secret<f32>),
    /// Anything else.
    Double(Secret<f64>),
}

/// Why some entries are not [`Embeddings`]. Rows count from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RowsError {
    /// There are none.
    #[error("there are no vectors")]
    Empty,
    /// They do not fill their rows, or the rows are too long.
    #[error("{count} entries do not make vectors of {length}, which may have up to {MAX_LENGTH}")]
    Size {
        /// How many entries there are.
        count: usize,
        /// How many a row has.
        length: usize,
    },
    /// This row holds NaN or infinity.
    #[error("row {0} holds {1}")]
    NotFinite(usize, &'static str),
    /// A row has another length than the first.
    #[error("mixed lengths: row {row} has {found} entries, and row 0 has {first}")]
    MixedLengths {
        /// Which row.
        row: usize,
        /// Its length.
        found: usize,
        /// The first row's.
        first: usize,
    },
}

/// Vectors of one length, wherever they are kept.
pub trait Vectors: Sync {
    /// How many there are.
    fn count(&self) -> usize;

    /// One of them.
    fn row(&self, index: usize) -> Secret<f64>;

    /// Where one came from, for messages.
    fn place(&self, index: usize) -> String {
        format!("row {index}")
    }
}

impl Vectors for Embeddings {
    fn count(&self) -> usize {
        self.count()
    }

    fn row(&self, index: usize) -> Secret<f64> {
        self.row(index)
    }

    fn place(&self, index: usize) -> String {
        self.place(index)
    }
}

impl Embeddings {
    /// Rows of `length` entries each.
    pub fn new(length: usize, values: Values) -> Result<Self, RowsError> {
        let (count, fault) = match &values {
            Values::Single(values) => (values.len(), first_not_finite(values)),
            Values::Double(values) => (values.len(), first_not_finite(values)),
        };
        if count == 0 || length == 0 {
            Err(RowsError::Empty)
        } else if length > MAX_LENGTH || !count.is_multiple_of(length) {
            Err(RowsError::Size { count, length })
        } else if let Some((index, fault)) = fault {
            Err(RowsError::NotFinite(index / length, fault))
        } else {
            Ok(Self {
                length,
                values,
                origin: Origin::default(),
            })
        }
    }

    /// Rows that must all have one length.
    pub fn from_rows(rows: &[impl AsRef<[f64]>]) -> Result<Self, RowsError> {
        let rows: Vec<&[f64]> = rows.iter().map(AsRef::as_ref).collect();
        let length = rows.first().map_or(0, |row| row.len());
        match rows.iter().position(|row| row.len() != length) {
            Some(row) => Err(RowsError::MixedLengths {
                row,
                found: rows[row].len(),
                first: length,
            }),
            None => Self::new(length, Values::Double(Secret::concat(&rows))),
        }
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
    let all_finite = |run: &[T]| {
        run.iter()
            .fold(true, |all, &value| all & value.into().is_finite())
    };
    let start = 1024 * values.chunks(1024).position(|run| !all_finite(run))?;
    (start..)
        .zip(&values[start..])
        .map(|(index, &value)| (index, value.into()))
        .find(|(_, value)| !value.is_finite())
        .map(|(index, value)| (index, if value.is_nan() { "NaN" } else { "infinity" }))
}
