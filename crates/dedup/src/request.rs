//! What a party is asked, and what it answers.

use serde::{Deserialize, Serialize};
use veilmatch_mpc::{ReplicatedBits, XorShare};
use veilmatch_templates::iris::Refusal;

use crate::{Change, MatchShare, PersonShare, Record};

/// The most requests that are decided together.
pub const MAX_BATCH: usize = 128;

/// An id may have this once, between an owner's name and that owner's own id. Neither can hold it.
pub const ID_SEPARATOR: char = '\u{1f}';

/// What to do with a person.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    /// Search everyone, and store the person if they are unique.
    Enrol,
    /// Search everyone, and store nothing.
    Check,
    /// Compare with the record of the claimed id alone.
    Verify,
    /// Search everyone else, and if unique store in place of the id's record. Those whom that record
    /// matches too do not count: the two were stored as different people.
    Replace,
    /// Store without searching.
    Import,
}

/// One party's part of a request.
#[derive(Clone, Debug)]
pub struct Request {
    /// What to do.
    pub action: Action,
    /// Whom it is about.
    pub id: String,
    /// This party's share.
    pub share: PersonShare,
}

/// What a request needs beyond its verdict.
#[derive(Clone, Debug, Default)]
pub struct Handling {
    /// A duplicate gets a [`Decision::shortlist`], whatever the parameters reveal, and no [`Decision::matches`].
    pub wants_shortlist: bool,
    /// A duplicate gets a [`Decision::case`].
    pub opens_case: bool,
    /// It stands in for the request's share.
    pub appeal: Option<Appeal>,
}

/// A person who was found a duplicate, and whom a reviewer has told apart from their matches.
#[derive(Clone, Debug)]
pub struct Appeal {
    /// That of their [`Case`].
    pub record: Record,
    /// A public bit for each slot, set where the case was compared with the record that is there now.
    pub reviewed: Vec<u32>,
}

/// What a party keeps of a duplicate, outside the gallery. It shows the party nothing.
#[derive(Clone, Debug)]
pub struct Case {
    /// The person.
    pub record: Record,
    /// Whom they match, as a [`crate::Shortlist`].
    pub shortlist: ReplicatedBits,
}

/// Requests that can be decided together with the results of deciding them one by one.
#[derive(Debug, Default)]
pub struct Batch(Vec<(Request, Handling)>);

impl Batch {
    /// Whether a request for `id` may join these earlier ones. An id is in a batch once, and
    /// nothing follows a replacement, since that changes a record the batch is searching.
    pub fn has_room<'a>(earlier: impl IntoIterator<Item = (Action, &'a str)>, id: &str) -> bool {
        let fits = |(index, (action, earlier_id))| {
            index + 1 < MAX_BATCH && action != Action::Replace && earlier_id != id
        };
        earlier.into_iter().enumerate().all(fits)
    }

    /// Adds a request, or hands it back for the next batch.
    pub fn push(&mut self, request: Request) -> Result<(), Box<Request>> {
        self.push_with(request, Handling::default())
    }

    /// The same, for a request that needs more than its verdict.
    pub fn push_with(&mut self, request: Request, handling: Handling) -> Result<(), Box<Request>> {
        if !Self::has_room(
            self.0
                .iter()
                .map(|(earlier, _)| (earlier.action, earlier.id.as_str())),
            &request.id,
        ) {
            return Err(Box::new(request));
        }
        self.0.push((request, handling));
        Ok(())
    }

    /// The requests, in order.
    pub(crate) fn requests(&self) -> &[(Request, Handling)] {
        &self.0
    }
}

/// The answer to a request, which all three parties learn.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verdict {
    /// The person is to be stored.
    Stored,
    /// The id is already stored with these very templates.
    AlreadyStored,
    /// A check or a verification found no match.
    NoMatch,
    /// The person matches someone; for a verification, the claimed id.
    Match,
    /// The request was not admitted.
    Rejected(Refusal),
}

/// One party's result for one request.
#[derive(Debug)]
pub struct Decision {
    /// The answer.
    pub verdict: Verdict,
    /// With [`Verdict::Stored`], what to pass to [`crate::Gallery::store`].
    pub change: Option<Change>,
    /// For a search that matched, where ids are revealed: for the requester's eyes only.
    pub matches: Option<MatchShare>,
    /// The same in brief, for [`crate::Shortlist::open`].
    pub shortlist: Option<XorShare>,
    /// For a duplicate that opens one.
    pub case: Option<Case>,
}

impl Decision {
    /// A decision that is a verdict alone.
    pub fn of(verdict: Verdict) -> Self {
        Self {
            verdict,
            change: None,
            matches: None,
            shortlist: None,
            case: None,
        }
    }
}
