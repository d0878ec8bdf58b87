//! Telling an embedding from what is often mistaken for one.

use veilmatch_kernels::Secret;

use super::fault::listed;
use super::{Embeddings, MetricKind, first_not_finite};
use crate::InputError;

/// From this many entries on, a vector is taken to come from a model. Shorter ones may be any point.
pub(super) const EMBEDDING_WIDTH: usize = 16;

/// Beyond this share of the squared length, a few entries decide a match alone.
const DWARFING_SHARE: f64 = 0.9;

/// Why a vector cannot be matched. Columns count from 1.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum NotAnEmbedding {
    /// NaN or infinity.
    #[error("the vector holds {0}")]
    NotFinite(&'static str),
    /// One entry, under cosine.
    #[error("the vector has a single entry, so its cosine with any other is 1 or -1")]
    SingleEntry,
    /// All zeros.
    #[error("it is a zero vector, as is saved where no face was found; remove it")]
    Zero,
    /// Quantised entries that were never centred.
    #[error(
        "the entries are whole numbers clustered round {0:.0}, so strangers would match; \
         subtract the model's zero point, which is often 128"
    )]
    ZeroPoint(f64),
    /// Quantised entries that were scaled, but never centred.
    #[error(
        "the entries are evenly spaced levels clustered round {0:.3}, as quantised ones are when they are \
         scaled, so strangers would match; subtract the model's zero point, which is often 128, before scaling"
    )]
    ScaledZeroPoint(f64),
    /// Columns on another scale than the rest.
    #[error(
        "the rest is dwarfed by {}, as by a time, a box or an id, so strangers would match; \
         name the embedding's own columns with --vector-columns",
        name_columns(.0)
    )]
    Dwarfed(Vec<usize>),
}

fn name_columns(columns: &[usize]) -> String {
    format!(
        "{} {}",
        if columns.len() == 1 {
            "column"
        } else {
            "columns"
        },
        listed(columns)
    )
}

/// Refuses a vector that would make strangers match under this metric.
pub fn check_vector(kind: MetricKind, vector: &[f64]) -> Result<(), NotAnEmbedding> {
    if let Some((_, fault)) = first_not_finite(vector) {
        return Err(NotAnEmbedding::NotFinite(fault));
    }
    if kind == MetricKind::Cosine && vector.len() == 1 {
        return Err(NotAnEmbedding::SingleEntry);
    }
    let is_from_model = vector.len() >= EMBEDDING_WIDTH && kind != MetricKind::Hamming;
    if (is_from_model || kind == MetricKind::Cosine) && vector.iter().all(|&entry| entry == 0.0) {
        return Err(NotAnEmbedding::Zero);
    }
    if !is_from_model {
        return Ok(());
    }
    // A zero point cancels in a distance.
    if matches!(kind, MetricKind::Cosine | MetricKind::Dot) {
        check_centred(vector)?;
    }
    // Mahalanobis's matrix is there to weigh columns of different scales.
    if kind != MetricKind::Mahalanobis {
        check_balanced(vector)?;
    }
    Ok(())
}

/// Entries that are merely never negative have a mean of under twice their deviation.
fn check_centred(vector: &[f64]) -> Result<(), NotAnEmbedding> {
    let is_whole = vector.iter().all(|entry| entry.fract() == 0.0);
    let changes_sign = |&[before, entry]: &[f64; 2]| before * entry < 0.0;
    if !is_whole && vector.array_windows().any(changes_sign) {
        return Ok(());
    }
    let count = vector.len() as f64;
    let mean = vector.iter().sum::<f64>() / count;
    let variance = vector
        .iter()
        .map(|entry| (entry - mean).powi(2))
        .sum::<f64>()
        / count;
    if is_whole && mean.abs() > 7.0 && mean * mean > 4.0 * variance {
        return Err(NotAnEmbedding::ZeroPoint(mean));
    }
    // Other fractions round a mean may be a model's common part, which a centre takes away.
    if mean * mean > 6.0 * variance && is_quantised(vector) {
        return Err(NotAnEmbedding::ScaledZeroPoint(mean));
    }
    Ok(())
}

/// Whether the entries lie on evenly spaced levels: more than a few, and no more than a byte has.
fn is_quantised(vector: &[f64]) -> bool {
    let mut sorted = Secret::<f64>::from(vector);
    sorted.sort_unstable_by(f64::total_cmp);
    let gaps = || {
        let gaps = sorted.array_windows().map(|[low, high]| high - low);
        gaps.filter(|&gap| gap > 0.0)
    };
    let step = gaps().fold(f64::INFINITY, f64::min);
    let levels: f64 = gaps().map(|gap| (gap / step).round()).sum();
    // Text keeps only some decimals, so the step is known only roughly.
    let is_in_step = |gap: f64| (gap / step - (gap / step).round()).abs() < 0.05 * gap / step;
    // Any numbers lie on such levels once they are written to a few decimals.
    let is_decimal = (step.log10() - step.log10().round()).abs() < 1e-4;
    !is_decimal && gaps().count() >= 8 && levels < 256.0 && gaps().all(is_in_step)
}

/// Refuses a few entries that are ten times the rest and make up over [`DWARFING_SHARE`] of the squared length.
fn check_balanced(vector: &[f64]) -> Result<(), NotAnEmbedding> {
    let few = (vector.len() / 8).min(16);
    let mut total = 0.0;
    let mut largest = 0f64;
    for entry in vector {
        total += entry * entry;
        largest = largest.max(entry * entry);
    }
    if largest * few as f64 <= DWARFING_SHARE * total {
        return Ok(());
    }

    // A sparse vector's zeros say nothing about its scale.
    let mut squares = Secret::from_fn(vector.len(), |column| vector[column].powi(2));
    squares.sort_unstable_by(|a, b| b.total_cmp(a));
    let rest = &squares[few..squares.partition_point(|&square| square > 0.0).max(few)];
    if rest.len() < vector.len() / 2 {
        return Ok(());
    }
    let limit = 100.0 * rest.iter().sum::<f64>() / rest.len() as f64;
    let towering: f64 = squares.iter().take_while(|&&square| square > limit).sum();
    if towering <= DWARFING_SHARE * total {
        return Ok(());
    }
    let columns = (1..=vector.len()).filter(|column| vector[column - 1].powi(2) > limit);
    Err(NotAnEmbedding::Dwarfed(columns.collect()))
}

impl Embeddings {
    /// Refuses a set that would make strangers match under this metric, and names the row.
    pub fn check(&self, kind: MetricKind) -> Result<(), InputError> {
        for (row, vector) in self.rows().enumerate() {
            check_vector(kind, &vector).map_err(|fault| InputError {
                place: self.place(row),
                cause: fault.to_string(),
            })?;
        }
        Ok(())
    }
}
