//! Noticing embeddings that run down a table's columns, or over several of its lines.
//!
//! Read by rows, they would be many short vectors, some of which match anyone's.

use super::Vectors;
use super::check::EMBEDDING_WIDTH;
use super::fault::Fault;

/// The lengths of models' embeddings are multiples of this.
const LENGTH_STEP: usize = 64;
const LONGEST: usize = 4096;

/// Refuses short vectors whose every column could be an embedding.
pub(super) fn check_not_transposed(vectors: &dyn Vectors) -> Result<(), Fault> {
    check(vectors, vectors.count())
}

/// Refuses short vectors that could, end to end, be a few embeddings.
pub(super) fn check_not_wrapped(vectors: &dyn Vectors) -> Result<(), Fault> {
    check(vectors, vectors.count() * vectors.row(0).len())
}

fn check(vectors: &dyn Vectors, entries: usize) -> Result<(), Fault> {
    if !entries.is_multiple_of(LENGTH_STEP) || !(2 * LENGTH_STEP..=LONGEST).contains(&entries) {
        return Ok(());
    }
    let length = vectors.row(0).len();
    if length >= EMBEDDING_WIDTH || !(0..length).all(|column| is_like_a_model(vectors, column)) {
        return Ok(());
    }
    let rows = vectors.count();
    Err(Fault::Sideways { rows, length })
}

/// Whether a column has fractions of both signs, as places and measurements seldom do.
fn is_like_a_model(vectors: &dyn Vectors, column: usize) -> bool {
    let fractions = || {
        let entries = (0..vectors.count()).map(|row| vectors.row(row)[column]);
        entries.filter(|entry| entry.fract() != 0.0)
    };
    fractions().any(|entry| entry < 0.0) && fractions().any(|entry| entry > 0.0)
}
