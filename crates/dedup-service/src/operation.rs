//! What a station can ask for, and how a request can end.

use serde::{Deserialize, Serialize};
use veilmatch_dedup::Action;
use veilmatch_templates::iris::Outcome;

#[cfg(feature = "server")]
use crate::cluster::Permission;

/// What a station asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(rename_all = "lowercase")]
pub enum Operation {
    /// Search everyone, and store the person if they are unique.
    Enrol,
    /// Search everyone, and store nothing.
    Check,
    /// Compare with the record of the claimed id alone.
    Verify,
    /// Search everyone else, and if unique store in place of the id's record.
    Replace,
    /// Store without searching.
    Import,
    /// Erase the id's record.
    Delete,
    /// Start a new epoch, with new shares of everyone. Envelopes of the epoch that ends are still opened.
    Refresh,
    /// Have each node copy its data, all at one position.
    Backup,
    /// A refresh after which no earlier envelope can be opened.
    #[serde(rename = "refresh-dropping-keys")]
    RefreshDroppingKeys,
}

impl Operation {
    /// What the protocol does with the person, if the operation comes with one.
    pub(crate) fn action(self) -> Option<Action> {
        match self {
            Self::Enrol => Some(Action::Enrol),
            Self::Check => Some(Action::Check),
            Self::Verify => Some(Action::Verify),
            Self::Replace => Some(Action::Replace),
            Self::Import => Some(Action::Import),
            Self::Delete | Self::Refresh | Self::RefreshDroppingKeys | Self::Backup => None,
        }
    }

    /// Whether it compares the person with everyone.
    pub(crate) fn searches(self) -> bool {
        matches!(self, Self::Enrol | Self::Check | Self::Replace)
    }

    #[cfg(feature = "server")]
    pub(crate) fn permission(self) -> Permission {
        match self {
            Self::Enrol => Permission::Enrol,
            Self::Check => Permission::Check,
            Self::Verify => Permission::Verify,
            _ => Permission::Administer,
        }
    }
}

/// A value's name, as JSON has it.
pub(crate) fn word(value: impl Serialize) -> String {
    serde_json::to_string(&value)
        .unwrap_or_default()
        .replace('"', "")
}

/// How a request ended. Nodes store it by its place in this list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    /// Stored, now or from before with the same id and templates.
    Enrolled,
    /// Matches someone who is enrolled.
    Duplicate,
    /// A check matched nobody.
    Unique,
    /// Matches the claimed id.
    Verified,
    /// Does not match the claimed id.
    Mismatch,
    /// Stored in place of the id's record.
    Replaced,
    /// The record is erased.
    Deleted,
    /// There was no such record to erase.
    Absent,
    /// A refresh has started, or a backup is written.
    Done,
    /// The request is in a file, to be sent later.
    Sealed,
    /// The person cannot be admitted.
    Rejected,
    /// The request was not carried out: it is past a quota, expired, outdated or not allowed.
    Refused,
}

impl std::fmt::Display for Status {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(&word(self))
    }
}

/// What became of one request.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Answer {
    /// Whom it was about.
    pub id: String,
    /// How it ended.
    pub status: Status,
    /// The ids that matched, where those are revealed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub matches: Option<Vec<String>>,
    /// How many more matched, where there are thousands and a reply cannot name them all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub more_matches: Option<usize>,
    /// Why it was rejected or refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

impl Answer {
    /// An answer that is a status alone.
    pub fn new(id: &str, status: Status) -> Self {
        Self {
            id: id.to_owned(),
            status,
            matches: None,
            more_matches: None,
            reason: None,
        }
    }

    /// An enrolment's outcome as an answer.
    pub fn of(id: &str, outcome: Outcome, reveals_ids: bool) -> Self {
        let no_matches = |status| Self {
            matches: reveals_ids.then(Vec::new),
            ..Self::new(id, status)
        };
        match outcome {
            Outcome::Enrolled => no_matches(Status::Enrolled),
            Outcome::Duplicate(ids) => Self {
                matches: reveals_ids.then_some(ids),
                ..Self::new(id, Status::Duplicate)
            },
            Outcome::Rejected(refusal) => Self {
                reason: Some(refusal.to_string()),
                ..no_matches(Status::Rejected)
            },
        }
    }
}
