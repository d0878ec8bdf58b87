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
    /// Enrol, even if the id was deleted, or a reviewer found it to be a duplicate.
    #[serde(rename = "enrol-anew")]
    EnrolAnew,
    /// Import, even if the id was deleted.
    #[serde(rename = "import-anew")]
    ImportAnew,
    /// Erase an id that is not enrolled from the audit log.
    Forget,
    /// Close a case: the newcomer is one of their matches.
    Same,
    /// Close a case: the newcomer is none of their matches, and is to be enrolled.
    Different,
    /// List some open cases.
    Cases,
    /// Read some of the audit log.
    Audit,
}

impl Operation {
    /// What the protocol does with the person, if the operation comes with one.
    pub(crate) fn action(self) -> Option<Action> {
        match self {
            Self::Enrol | Self::EnrolAnew => Some(Action::Enrol),
            Self::Check => Some(Action::Check),
            Self::Verify => Some(Action::Verify),
            Self::Replace => Some(Action::Replace),
            Self::Import | Self::ImportAnew => Some(Action::Import),
            _ => None,
        }
    }

    /// Whether it compares the person with everyone.
    pub(crate) fn searches(self) -> bool {
        matches!(
            self.action(),
            Some(Action::Enrol | Action::Check | Action::Replace)
        )
    }
}

#[cfg(feature = "server")]
impl Operation {
    /// Whether it may store the person that it comes with.
    pub(crate) fn stores(self) -> bool {
        matches!(
            self.action(),
            Some(Action::Enrol | Action::Replace | Action::Import)
        )
    }

    pub(crate) fn is_anew(self) -> bool {
        matches!(self, Self::EnrolAnew | Self::ImportAnew)
    }

    pub(crate) fn is_decision(self) -> bool {
        matches!(self, Self::Same | Self::Different)
    }

    /// The command that asks for it, and what tells it from that command's other operations.
    pub(crate) fn command(self) -> (&'static str, &'static str) {
        match self {
            Self::Enrol => ("enroll", ""),
            Self::EnrolAnew => ("enroll", "anew"),
            Self::Check => ("check", ""),
            Self::Verify => ("verify", ""),
            Self::Replace => ("replace", ""),
            Self::Import => ("import", ""),
            Self::ImportAnew => ("import", "anew"),
            Self::Delete => ("delete", ""),
            Self::Forget => ("forget", ""),
            Self::Refresh => ("refresh", ""),
            Self::RefreshDroppingKeys => ("refresh", "drop-keys"),
            Self::Backup => ("backup", ""),
            Self::Same => ("decide", "same"),
            Self::Different => ("decide", "different"),
            Self::Cases => ("cases", ""),
            Self::Audit => ("audit", ""),
        }
    }

    pub(crate) fn permission(self) -> Permission {
        match self {
            Self::Enrol | Self::EnrolAnew => Permission::Enrol,
            Self::Check => Permission::Check,
            Self::Verify => Permission::Verify,
            Self::Same | Self::Different | Self::Cases => Permission::Review,
            Self::Audit => Permission::Audit,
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
    /// There was no such record to erase, or no such case to decide.
    Absent,
    /// A refresh has started, or a backup is written.
    Done,
    /// The request is in a file, to be sent later.
    Sealed,
    /// The person cannot be admitted.
    Rejected,
    /// The request was not carried out: it is past a quota, expired, outdated or not allowed.
    Refused,
    /// The case is closed, and its newcomer's shares are erased.
    Closed,
    /// The audit log no longer has the id.
    Forgotten,
}

impl std::fmt::Display for Status {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(&word(self))
    }
}

/// What became of one request.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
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
    /// Whether there are more matches than a brief reply could name.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_more_matches: bool,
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
            has_more_matches: false,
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
