//! What a party is asked, and what it answers.

use serde::{Deserialize, Serialize};
use veilmatch_templates::iris::Refusal;

use crate::{Change, MatchShare, PersonShare};

/// The most requests that are decided together.
pub const MAX_BATCH: usize = 128;

/// What to do with a person.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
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

/// Requests that can be decided together with the results of deciding them one by one.
#[derive(Debug, Default)]
pub struct Batch(Vec<Request>);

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
        if !Self::has_room(
            self.0
                .iter()
                .map(|earlier| (earlier.action, earlier.id.as_str())),
            &request.id,
        ) {
            return Err(Box::new(request));
        }
        self.0.push(request);
        Ok(())
    }

    /// The requests, in order.
    pub(crate) fn requests(&self) -> &[Request] {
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
}

impl Decision {
    pub(crate) fn of(verdict: Verdict) -> Self {
        Self {
            verdict,
            change: None,
            matches: None,
        }
    }
}
