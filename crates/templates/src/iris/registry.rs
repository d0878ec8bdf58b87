//! Deduplication in the clear: the answers that the private protocol must give.

use serde::{Deserialize, Serialize};

use super::{Layout, Person, Rules};

/// What became of one person's enrolment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The person is stored, now or from before under the same id and templates.
    Enrolled,
    /// The person matches these enrolled ids, oldest first. Empty where ids are not revealed.
    Duplicate(Vec<String>),
    /// The person cannot be admitted.
    Rejected(Refusal),
}

/// Why one person cannot be admitted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Refusal {
    /// Seen in the clear.
    #[error("{0}")]
    Unfit(String),
    /// Found on shares.
    #[error("the shares are not those of a real template")]
    NotATemplate,
    /// Found on shares.
    #[error("an eye has too few valid bits")]
    TooFewValidBits,
    /// The id belongs to someone else, or to another capture.
    #[error("the id is in use with other templates")]
    IdInUse,
    /// There is no record to verify against or replace.
    #[error("nobody is enrolled under this id")]
    UnknownId,
}

/// A registry that sees every template. It protects nothing.
pub struct PlainRegistry {
    layout: Layout,
    rules: Rules,
    enrolled: Vec<Person>,
}

impl PlainRegistry {
    /// An empty registry.
    pub fn new(layout: Layout, rules: Rules) -> Self {
        Self {
            layout,
            rules,
            enrolled: Vec::new(),
        }
    }

    /// The enrolled ids that `person` matches.
    pub(crate) fn matches(&self, person: &Person) -> Vec<String> {
        let matching = self
            .enrolled
            .iter()
            .filter(|record| self.rules.people_match(person, record));
        matching.map(|record| record.id.clone()).collect()
    }

    /// Checks `person` against everyone enrolled, and enrols them if they are unique.
    pub fn enrol(&mut self, person: &Person) -> Outcome {
        if let Err(refusal) = self.rules.admit(self.layout, person) {
            return Outcome::Rejected(refusal);
        }
        if let Some(record) = self.enrolled.iter().find(|record| record.id == person.id) {
            return if record.eyes == person.eyes {
                Outcome::Enrolled
            } else {
                Outcome::Rejected(Refusal::IdInUse)
            };
        }
        let matches = self.matches(person);
        if matches.is_empty() {
            self.enrolled.push(person.clone());
            return Outcome::Enrolled;
        }
        Outcome::Duplicate(matches)
    }
}
