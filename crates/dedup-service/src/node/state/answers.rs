//! How each request ended, for as long as its envelope could be sent again.

use serde::{Deserialize, Serialize};
use veilmatch_node::Result;
use veilmatch_node::encoding::Fixed;
use veilmatch_node::store::Entry;

use super::PublicState;
use super::space::ANSWERS;
use crate::envelope::Header;
use crate::operation::Status;
use crate::reply::{Earlier, Reply};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct FirstAnswer {
    pub status: Status,
    pub reason: Option<String>,
    pub step: u64,
    pub time: u64,
    /// The envelope that got it, as the marker key marks it. Version 1 kept none.
    pub envelope: Option<Fixed<32>>,
}

impl FirstAnswer {
    /// The reply to the same request when it comes again.
    pub fn repeated(&self, is_superseded: bool) -> Reply {
        let earlier = if is_superseded {
            Earlier::Superseded
        } else {
            Earlier::Stands
        };
        Reply {
            reason: self.reason.clone(),
            earlier: Some(earlier),
            ..Reply::new(self.status)
        }
    }

    pub fn entry(&self, header: &Header) -> Entry {
        Entry::set(ANSWERS, &request_key(header), self)
    }
}

impl PublicState {
    /// How the request with this number ended, if it was handled before.
    pub fn first_answer(&self, header: &Header) -> Result<Option<FirstAnswer>> {
        self.get(ANSWERS, &request_key(header))
    }

    pub(super) fn expired_answers(&self, time: u64) -> Vec<Entry> {
        let expired = self
            .in_space(ANSWERS)
            .take_while(|(key, _)| **key < time.to_be_bytes()[..]);
        expired
            .map(|(key, _)| Entry::removal(ANSWERS, key))
            .collect()
    }
}

/// Expiry comes first, so that expired requests are the first in their space. Without the station,
/// one that carries another's envelope could claim its number, and be told how it ended.
fn request_key(header: &Header) -> Vec<u8> {
    [
        &header.expires.to_be_bytes()[..],
        &header.station,
        &header.request,
    ]
    .concat()
}
