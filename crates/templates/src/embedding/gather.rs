//! Gathering vectors one at a time, each with its place and its id.

use std::collections::HashSet;
use std::path::Path;

use veilmatch_kernels::Secret;

use super::fault::Fault;
use super::origin::{Origin, Place};
use super::{Columns, Embeddings, NotAnEmbedding, Values, first_not_finite};
use crate::{InputError, check_memory};

/// About what a row's place and id take.
const ROW_BYTES: usize = 96;
/// What spreadsheets call a last row that is made of all the others, and so is near everyone.
const TOTALS: [&str; 6] = ["total", "totals", "grand total", "sum", "average", "mean"];

/// What a row says of itself, beside its vector.
#[derive(Clone, Default)]
pub(super) struct Label {
    pub id: Option<String>,
    /// Whether the id was taken, unasked, from a column that names photographs.
    pub names_photograph: bool,
    pub has_no_confidence: bool,
}

pub(super) struct Gatherer<'a> {
    pub path: &'a Path,
    pub columns: &'a Columns,
    /// How many rows to make room for at first.
    pub expected_rows: usize,
    length: usize,
    values: Secret<f64>,
    origin: Origin,
    ids: Vec<String>,
    photographs: HashSet<String>,
    first_without_id: Option<Place>,
    without_confidence: Vec<Place>,
}

impl<'a> Gatherer<'a> {
    pub fn new(path: &'a Path, columns: &'a Columns) -> Self {
        Self {
            path,
            columns,
            expected_rows: 1,
            length: 0,
            values: Secret::default(),
            origin: Origin {
                source: Some(path.display().to_string()),
                ..Origin::default()
            },
            ids: Vec::new(),
            photographs: HashSet::new(),
            first_without_id: None,
            without_confidence: Vec::new(),
        }
    }

    pub fn count(&self) -> usize {
        self.origin.places.len()
    }

    pub fn error(&self, place: Place, fault: Fault) -> InputError {
        self.origin.error(place, fault)
    }

    pub fn warn(&mut self, place: Place, warning: &str) {
        self.origin
            .warnings
            .push(format!("{}: {warning}", self.origin.describe(place)));
    }

    pub fn push(&mut self, place: Place, label: Label, vector: &[f64]) -> Result<(), InputError> {
        self.admit(&label, vector)
            .map_err(|fault| self.error(place, fault))?;
        let start = self.count() * self.length;
        if start == self.values.len() {
            self.resize(self.expected_rows.max(self.count() + self.count() / 2 + 1))?;
        }
        self.values[start..start + self.length].copy_from_slice(vector);
        self.origin.places.push(place);
        match label.id {
            Some(id) => self.ids.push(id),
            None => self.first_without_id = self.first_without_id.or(Some(place)),
        }
        if label.has_no_confidence {
            self.without_confidence.push(place);
        }
        Ok(())
    }

    fn admit(&mut self, label: &Label, vector: &[f64]) -> Result<(), Fault> {
        if self.count() == 0 {
            self.length = vector.len();
        }
        if vector.is_empty() {
            return Err(Fault::NoFace);
        }
        if vector.len() != self.length {
            return Err(Fault::MixedLengths {
                found: vector.len(),
                first: self.length,
            });
        }
        if let Some((_, fault)) = first_not_finite(vector) {
            return Err(NotAnEmbedding::NotFinite(fault).into());
        }
        if let Some(wanted) = &self.columns.id {
            if label.id.is_none() {
                return Err(Fault::NoId(wanted.clone()));
            }
        } else if let Some(id) = &label.id
            && label.names_photograph
            && !self.photographs.insert(id.clone())
        {
            return Err(Fault::RepeatedPhotograph(id.clone()));
        }
        Ok(())
    }

    /// Moves the values to a buffer of this many rows. The old one is wiped, as a `Vec`'s would not be.
    fn resize(&mut self, rows: usize) -> Result<(), InputError> {
        let bytes =
            (rows as u64).saturating_mul((self.length * size_of::<f64>() + ROW_BYTES) as u64);
        check_memory(bytes, &format!("reading {}", self.path.display()))?;
        let filled = self.count() * self.length;
        let mut values = Secret::zeroed(rows * self.length);
        values[..filled].copy_from_slice(&self.values[..filled]);
        self.values = values;
        Ok(())
    }

    pub fn finish(mut self) -> Result<Embeddings, InputError> {
        if self.count() == 0 {
            return Err(InputError::in_file(self.path, Fault::NoFace));
        }
        if let Some(id) = self.ids.last()
            && let Some(&place) = self.origin.places.last()
            && self.columns.id.is_none()
            && TOTALS.iter().any(|word| id.eq_ignore_ascii_case(word))
        {
            return Err(self.error(place, Fault::Totals));
        }
        if self.count() * self.length < self.values.len() {
            self.resize(self.count())?;
        }
        if let Some(&first) = self.without_confidence.first() {
            let warning = format!(
                "the face confidence is 0 in {} of {} rows, from this one. Unless detection was skipped, no face \
                 was found, and such pictures match one another",
                self.without_confidence.len(),
                self.count()
            );
            self.warn(first, &warning);
        }
        match self.first_without_id {
            None => self.origin.ids = Some(self.ids),
            Some(place) if !self.ids.is_empty() => {
                self.origin.missing_id = Some(place);
                self.warn(place, "this has no id, so all go by row number")
            }
            Some(_) => {}
        }
        let embeddings = Embeddings::new(self.length, Values::Double(self.values))
            .map_err(|cause| InputError::in_file(self.path, cause))?;
        Ok(Embeddings {
            origin: self.origin,
            ..embeddings
        })
    }
}
