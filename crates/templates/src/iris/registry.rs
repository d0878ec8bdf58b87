//! Deduplication in the clear: the answers that the private protocol must give.

use serde::{Deserialize, Serialize};

use super::{Layout, Person, Rules};
use crate::face::{FaceRules, Fuse};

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
    /// Found on shares.
    #[error("the face is not a vector of the right length")]
    NotAUnitVector,
    /// Found on shares. It is the station's doing, or that of one of these two nodes.
    #[error("nodes {} and {} hold different copies of what the station sent them", .0[0], .0[1])]
    CopiesDiffer([u16; 2]),
    /// A verification would fail whoever the person is.
    #[error("the record has only irises and the request only a face, or the other way round")]
    NothingToCompare,
    /// A replacement would erase the irises or the face for good.
    #[error("the record has a kind that its replacement lacks; send both the irises and the face")]
    DropsAKind,
}

/// A registry that sees every template. It protects nothing.
pub struct PlainRegistry {
    layout: Layout,
    rules: Rules,
    faces: Option<FaceRules>,
    enrolled: Vec<Person>,
}

impl PlainRegistry {
    /// An empty registry.
    pub fn new(layout: Layout, rules: Rules) -> Self {
        Self {
            layout,
            rules,
            faces: None,
            enrolled: Vec::new(),
        }
    }

    /// The same, taking faces too.
    pub fn with_faces(self, faces: FaceRules) -> Self {
        Self {
            faces: Some(faces),
            ..self
        }
    }

    fn people_match(&self, probe: &Person, record: &Person) -> bool {
        let by_irises = self.rules.people_match(probe, record);
        let Some(rules) = &self.faces else {
            return by_irises;
        };
        let Some((ours, theirs)) = probe.face.as_ref().zip(record.face.as_ref()) else {
            return by_irises;
        };
        let by_face = rules.faces_match(ours, theirs);
        let has_irises = |person: &Person| person.present_eyes().next().is_some();
        if rules.fuse() == Fuse::Both && has_irises(probe) && has_irises(record) {
            by_face && by_irises
        } else {
            by_face || by_irises
        }
    }

    /// The enrolled ids that `person` matches.
    pub(crate) fn matches(&self, person: &Person) -> Vec<String> {
        let matching = self
            .enrolled
            .iter()
            .filter(|record| self.people_match(person, record));
        matching.map(|record| record.id.clone()).collect()
    }

    /// Checks `person` against everyone enrolled, and enrols them if they are unique.
    pub fn enrol(&mut self, person: &Person) -> Outcome {
        if let Err(refusal) = person.check_fit(self.layout, &self.rules, self.faces.as_ref()) {
            return Outcome::Rejected(refusal);
        }
        if let Some(record) = self.enrolled.iter().find(|record| record.id == person.id) {
            return if record.eyes == person.eyes && record.face == person.face {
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
