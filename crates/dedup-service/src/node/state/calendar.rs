//! Where the cluster is in time: its step, its clock and its epoch.

use serde::{Deserialize, Serialize};
use veilmatch_node::Result;
use veilmatch_node::encoding::Fixed;
use veilmatch_node::store::Entry;

use super::PublicState;
use super::space::CALENDAR;

/// The calendar's key is the version of the whole state.
const KEY: [u8; 1] = [2];

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Calendar {
    /// What stations put in their envelopes. It rises with each batch of requests, and leaps at a
    /// restore. The pieces of a refresh leave it alone, or it would show how many are enrolled.
    pub step: u64,
    /// The step that the last restore leapt to.
    pub restored_at: u64,
    /// The last batch's time. It never goes back, so a forgotten request stays expired.
    pub time: u64,
    pub epoch: u64,
    /// Until when envelopes of the epoch before are still opened.
    pub previous_epoch_until: u64,
    /// The first slot that the epoch's refresh has yet to reach.
    pub refresh_from: Option<usize>,
    /// The name of the last backup that all three nodes wrote.
    pub backup: Option<String>,
    /// Tells the key that ids are marked with from any other.
    pub marker_key_tag: Option<Fixed<32>>,
}

impl Calendar {
    pub fn entry(&self) -> Entry {
        Entry::set(CALENDAR, &KEY, self)
    }

    /// Whether envelopes that were sealed in this epoch are opened at this time.
    pub fn opens_epoch(&self, epoch: u64, time: u64) -> bool {
        let is_previous = self.epoch.checked_sub(1) == Some(epoch);
        epoch == self.epoch || is_previous && time <= self.previous_epoch_until
    }
}

impl PublicState {
    pub fn calendar(&self) -> Result<Calendar> {
        Ok(self.get(CALENDAR, &KEY)?.unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_last_epoch_outlives_a_refresh_and_only_for_its_time() {
        let calendar = Calendar {
            epoch: 5,
            previous_epoch_until: 100,
            ..Calendar::default()
        };
        assert_eq!(
            [3, 4, 5, 6].map(|epoch| calendar.opens_epoch(epoch, 100)),
            [false, true, true, false]
        );
        assert_eq!(
            [4, 5].map(|epoch| calendar.opens_epoch(epoch, 101)),
            [false, true]
        );
    }
}
