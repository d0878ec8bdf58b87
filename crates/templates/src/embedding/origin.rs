//! Where each vector came from, and whose it is.

use super::Embeddings;
use crate::InputError;

/// Where in its source a vector is. Lines count from 1, and rows and records from 0, as matches do.
#[derive(Clone, Copy, Debug)]
pub(super) enum Place {
    Row(usize),
    Line(usize),
    Record { line: usize, record: usize },
}

/// What a reader knows beside the numbers.
#[derive(Clone, Debug, Default)]
pub(super) struct Origin {
    /// The file's name.
    pub source: Option<String>,
    /// Empty for a plain array.
    pub places: Vec<Place>,
    pub ids: Option<Vec<String>>,
    /// The first row that lacks an id, where others have one.
    pub missing_id: Option<Place>,
    pub warnings: Vec<String>,
}

impl Origin {
    pub fn describe(&self, place: Place) -> String {
        let within = match place {
            Place::Row(row) => format!("row {row}"),
            Place::Line(line) => format!("line {line}"),
            Place::Record { line, record } => format!("line {line}, record {record}"),
        };
        match &self.source {
            Some(source) => format!("{source}, {within}"),
            None => within,
        }
    }

    pub fn error(&self, place: Place, cause: impl ToString) -> InputError {
        InputError {
            place: self.describe(place),
            cause: cause.to_string(),
        }
    }
}

impl Embeddings {
    /// Where the first row is that lacks an id, if others have one.
    pub(crate) fn missing_id(&self) -> Option<String> {
        Some(self.origin.describe(self.origin.missing_id?))
    }

    /// Each row's id, if the file has them. Several photographs of one person may share one.
    pub fn ids(&self) -> Option<&[String]> {
        self.origin.ids.as_deref()
    }

    /// Where a row came from, for messages: the file, and its line or record.
    pub fn place(&self, row: usize) -> String {
        self.origin.describe(
            self.origin
                .places
                .get(row)
                .copied()
                .unwrap_or(Place::Row(row)),
        )
    }

    /// What the user should be told about a file that was read all the same.
    pub fn warnings(&self) -> &[String] {
        &self.origin.warnings
    }
}
