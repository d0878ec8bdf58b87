//! How many answers each station has had.

use serde::{Deserialize, Serialize};
use veilmatch_node::Result;
use veilmatch_node::encoding::{Fixed, digest};
use veilmatch_node::keys::PublicKey;
use veilmatch_node::store::Entry;

use super::space::{USAGE, VERIFICATIONS};
use super::{DAY, Marker, PublicState};

/// How long a station's budget for one id runs, from its first use.
pub(crate) const VERIFICATION_DAYS: u64 = 30;

/// One station's counts.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Usage {
    day: u64,
    pub answers_today: u64,
    /// Answers to searches, over the key's whole life.
    pub searches: u64,
}

/// One station's verifications of one id.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Verifications {
    since: u64,
    pub count: u64,
}

impl Usage {
    pub fn entry(&self, station: &[u8]) -> Entry {
        Entry::set(USAGE, station, self)
    }

    /// The higher counts of two copies.
    pub fn merged(self, other: Self) -> Self {
        let (day, answers_today) =
            (self.day, self.answers_today).max((other.day, other.answers_today));
        Self {
            day,
            answers_today,
            searches: self.searches.max(other.searches),
        }
    }
}

impl Verifications {
    pub fn key(station: &PublicKey, marker: &Marker) -> Fixed<32> {
        digest("veilmatch dedup verifications 1", &[station, marker])
    }

    pub fn entry(&self, key: &[u8]) -> Entry {
        Entry::set(VERIFICATIONS, key, self)
    }

    /// The later of two copies.
    pub fn merged(self, other: Self) -> Self {
        std::cmp::max_by_key(self, other, |copy| (copy.since, copy.count))
    }

    fn has_lapsed(&self, time: u64) -> bool {
        self.since.saturating_add(VERIFICATION_DAYS * DAY) <= time
    }
}

impl PublicState {
    pub fn usage(&self, station: &PublicKey, time: u64) -> Result<Usage> {
        let stored: Usage = self.get(USAGE, station)?.unwrap_or_default();
        Ok(stored.merged(Usage {
            day: time / DAY,
            ..Usage::default()
        }))
    }

    pub fn verifications(&self, key: &Fixed<32>, time: u64) -> Result<Verifications> {
        match self.get::<Verifications>(VERIFICATIONS, key)? {
            Some(stored) if !stored.has_lapsed(time) => Ok(stored),
            _ => Ok(Verifications {
                since: time,
                count: 0,
            }),
        }
    }

    pub fn all_usage(&self) -> Result<Vec<(Vec<u8>, Usage)>> {
        self.all(USAGE)
    }

    pub fn all_verifications(&self) -> Result<Vec<(Vec<u8>, Verifications)>> {
        self.all(VERIFICATIONS)
    }

    pub(super) fn lapsed_verifications(&self, time: u64) -> Result<Vec<Entry>> {
        let all = self.all_verifications()?;
        let lapsed = all
            .iter()
            .filter(|(_, verifications)| verifications.has_lapsed(time));
        Ok(lapsed
            .map(|(key, _)| Entry::removal(VERIFICATIONS, key))
            .collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_days_count_starts_again_at_midnight_and_the_lifetime_count_never() {
        let station = Fixed::random();
        let mut state = PublicState::default();
        state.apply(
            &Usage {
                day: 9,
                answers_today: 5,
                searches: 7,
            }
            .entry(&station),
        );
        let counts = |time| {
            state
                .usage(&station, time)
                .map(|usage| [usage.answers_today, usage.searches])
        };
        assert_eq!(counts(10 * DAY - 1).unwrap(), [5, 7]);
        assert_eq!(counts(10 * DAY).unwrap(), [0, 7]);
    }

    #[test]
    fn merging_keeps_the_later_budget_and_then_the_higher_count() {
        let spent = Verifications { since: 5, count: 9 };
        for other in [
            Verifications { since: 5, count: 8 },
            Verifications {
                since: 4,
                count: 99,
            },
        ] {
            assert_eq!(spent.merged(other).count, 9);
            assert_eq!(other.merged(spent).count, 9);
        }
    }

    #[test]
    fn a_budget_for_one_id_lapses_after_its_days_and_is_then_forgotten() {
        let key = Fixed::random();
        let mut state = PublicState::default();
        state.apply(
            &Verifications {
                since: DAY,
                count: 100,
            }
            .entry(&key),
        );
        let end = (1 + VERIFICATION_DAYS) * DAY;
        assert_eq!(
            [end - 1, end].map(|time| state.verifications(&key, time).unwrap().count),
            [100, 0]
        );
        assert_eq!(
            [end - 1, end].map(|time| state.forgettable(time).unwrap().len()),
            [0, 1]
        );
    }
}
