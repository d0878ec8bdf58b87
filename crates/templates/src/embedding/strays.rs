//! Noticing ids, times and scores at the edges of a table that has no names to tell them by.

use veilmatch_kernels::Secret;

use super::check::EMBEDDING_WIDTH;

/// How many rows are looked at.
pub(super) const SAMPLE_ROWS: usize = 32;
/// How many columns at each edge are.
const EDGE: usize = 8;

/// The first rows of a table of numbers, which all have one length.
pub(super) struct Sample(Vec<Secret<f64>>);

impl Sample {
    pub fn new(rows: impl Iterator<Item = Secret<f64>>) -> Self {
        Self(rows.take(SAMPLE_ROWS).collect())
    }

    pub fn width(&self) -> usize {
        self.0.first().map_or(0, |row| row.len())
    }

    fn column(&self, column: usize) -> impl Iterator<Item = f64> + Clone {
        self.0.iter().map(move |row| row[column])
    }

    /// Some of the entries that are well away from the edges.
    fn inner(&self) -> impl Iterator<Item = f64> + Clone {
        let margin = (self.width() / 4).clamp(1, EDGE);
        let columns = margin..self.width().saturating_sub(margin).max(margin);
        self.0
            .iter()
            .flat_map(move |row| row[columns.clone()].iter().copied().take(64))
    }

    fn has_fractions(&self) -> bool {
        let nonzero = self.inner().filter(|&entry| entry != 0.0);
        2 * nonzero.clone().filter(|&entry| !is_whole(entry)).count() > nonzero.count()
    }

    fn towers(&self, column: usize) -> bool {
        let largest = self
            .inner()
            .fold(0f64, |largest, entry| largest.max(entry.abs()));
        self.column(column).any(|entry| entry.abs() > 2.0 * largest)
    }

    /// Whether a column is whole numbers beside a model's fractions, and not by chance.
    pub fn holds_ids(&self, column: usize) -> bool {
        if !self.column(column).all(is_whole) {
            return false;
        }
        // Models' lengths are multiples of 16, so one more at an edge tells a first index from a dead entry.
        let is_odd_one =
            self.width() % EMBEDDING_WIDTH == 1 && self.column(0).all(is_whole) == (column == 0);
        let is_edge = column == 0 || column + 1 == self.width();
        let nonzero = self.column(column).filter(|&entry| entry != 0.0).count();
        is_odd_one && is_edge && (nonzero > 0 || !self.is_sparse())
            || nonzero >= 3
            || self.towers(column)
    }

    fn is_sparse(&self) -> bool {
        self.inner().any(|entry| entry == 0.0)
    }

    /// Whether a column that [`Self::holds_ids`] cannot speak for looks as much an index as a coordinate.
    pub fn may_hold_ids(&self, column: usize) -> bool {
        let values = Secret::from(self.column(column).collect::<Vec<_>>());
        if self.width() < 2 || !values.iter().copied().all(is_whole) {
            return false;
        }
        let counts_up = values.len() > 1
            && values
                .array_windows()
                .all(|&[before, own]| own == before + 1.0);
        let others = || {
            self.0
                .iter()
                .flat_map(|row| row[..column].iter().chain(&row[column + 1..]))
        };
        let largest = others().fold(1f64, |largest, entry| largest.max(entry.abs()));
        let towers = values.iter().sum::<f64>() > 2.0 * largest * values.len() as f64;
        if self.width() >= EMBEDDING_WIDTH {
            return counts_up && values.len() > 2 || towers;
        }
        let is_beside_fractions = self.width() > 2 && !others().copied().any(is_whole);
        let is_index = counts_up && (0.0..=1.0).contains(&values[0]) && values.len() > 2;
        column == 0 && (is_index || is_beside_fractions && (counts_up || towers))
    }

    /// The columns near the edges that are not the model's, from 0.
    pub fn strays(&self) -> Vec<usize> {
        let width = self.width();
        if width < EMBEDDING_WIDTH || !self.has_fractions() {
            return Vec::new();
        }
        // What is added to a usual length, is never negative and is six times the rest, is a measurement.
        let extra = if width > 64 && width % 64 <= EDGE {
            width % 64
        } else {
            0
        };
        let is_measurement = |column: usize| {
            (column < extra || column >= width - extra)
                && self.column(column).all(|entry| entry >= 0.0)
                && mean_square(self.column(column)) > 36.0 * mean_square(self.inner())
        };
        let edges = (0..EDGE).chain(width - EDGE..width);
        edges
            .filter(|&column| self.holds_ids(column) || is_measurement(column))
            .collect()
    }
}

fn is_whole(entry: f64) -> bool {
    entry.fract() == 0.0
}

/// Over the entries that are not zero, since a sparse vector's zeros say nothing about its scale.
fn mean_square(entries: impl Iterator<Item = f64> + Clone) -> f64 {
    let nonzero = entries.filter(|&entry| entry != 0.0);
    nonzero.clone().map(|entry| entry * entry).sum::<f64>() / nonzero.count() as f64
}
