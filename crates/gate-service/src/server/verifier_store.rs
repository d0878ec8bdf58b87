//! What the verifier keeps on disk: the dealer's latest threshold, and what each sensor has used.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use serde::de::DeserializeOwned;
use tokio::task::block_in_place;
use veilmatch_node::Result;
use veilmatch_node::encoding::{Fixed, decode};
use veilmatch_node::keys::PublicKey;
use veilmatch_node::store::{Entry, Store};

const OWNER: &str = "a door's verifier, format 1";
/// A dealer's key gives its threshold tag.
const TAGS: u8 = 0;
/// A sensor's key gives its [`Usage`].
const USAGE: u8 = 1;

/// Verdicts, by the hour since 1970 in which they were given.
type Usage = BTreeMap<u64, u32>;

/// One write counts this fraction of a budget ahead, so that few verdicts wait for the disk.
/// A restart forfeits what is left of it.
const WRITES_PER_BUDGET: u32 = 100;

/// Verdicts that the disk has counted in some hour, and that have yet to be given.
#[derive(Clone, Copy, Default)]
struct Advance {
    hour: u64,
    left: u32,
}

pub(crate) struct VerifierStore {
    store: Mutex<Store>,
    advances: Mutex<HashMap<PublicKey, Advance>>,
}

fn read<T: DeserializeOwned>(store: &Store, space: u8, key: &PublicKey) -> Result<Option<T>> {
    store
        .get(space, key)?
        .map(|value| decode(&value))
        .transpose()
}

impl VerifierStore {
    pub fn open(folder: &Path) -> Result<Self> {
        Ok(Self {
            store: Mutex::new(Store::open(folder, None, OWNER)?),
            advances: Mutex::default(),
        })
    }

    fn with_store<T>(&self, work: impl FnOnce(&mut Store) -> Result<T>) -> Result<T> {
        block_in_place(|| work(&mut self.store.lock().unwrap_or_else(PoisonError::into_inner)))
    }

    /// What this dealer last said, if it has said anything.
    pub fn threshold_tag(&self, dealer: &PublicKey) -> Result<Option<Fixed<32>>> {
        self.with_store(|store| read(store, TAGS, dealer))
    }

    pub fn set_threshold_tag(&self, dealer: &PublicKey, tag: Fixed<32>) -> Result<()> {
        if self.threshold_tag(dealer)? == Some(tag) {
            return Ok(());
        }
        self.with_store(|store| store.write(&[Entry::set(TAGS, dealer, &tag)]))
    }

    /// Durably counts one verdict, unless the sensor has had its `budget` in this hour and the 24
    /// before it. Says whether it did.
    pub fn charge(&self, sensor: &PublicKey, budget: u32, now: u64) -> Result<bool> {
        let this_hour = now / 3600;
        self.with_store(|store| {
            let mut advances = self.advances.lock().unwrap_or_else(PoisonError::into_inner);
            let advance = advances.entry(*sensor).or_default();
            let mut usage: Usage = read(store, USAGE, sensor)?.unwrap_or_default();
            usage
                .entry(advance.hour)
                .and_modify(|count| *count = count.saturating_sub(advance.left));
            usage.retain(|&hour, _| hour + 24 >= this_hour);
            let unspent = budget.saturating_sub(usage.values().sum());
            if unspent == 0 {
                return Ok(false);
            }
            if advance.hour != this_hour || advance.left == 0 {
                let ahead = budget.div_ceil(WRITES_PER_BUDGET).min(unspent);
                *usage.entry(this_hour).or_default() += ahead;
                // A write that fails may still have happened, and nothing must be refunded twice.
                advance.left = 0;
                store.write(&[Entry::set(USAGE, sensor, &usage)])?;
                *advance = Advance {
                    hour: this_hour,
                    left: ahead,
                };
            }
            advance.left -= 1;
            Ok(true)
        })
    }

    /// Writes nothing, durably, and reads everything.
    pub fn check(&self) -> Result<()> {
        self.with_store(|store| {
            store.write(&[])?;
            store.read_spaces(0..256, |_| Ok(()))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: u64 = 3600;

    #[test]
    fn the_stored_entries_are_unchanged() {
        let folder = tempfile::tempdir().unwrap();
        let key = PublicKey::random();
        let tag = Fixed::random();
        let store = VerifierStore::open(folder.path()).unwrap();
        store.set_threshold_tag(&key, tag).unwrap();
        store.charge(&key, 200, 300 * HOUR).unwrap();
        drop(store);

        let store = Store::open(folder.path(), None, "a door's verifier, format 1").unwrap();
        let stored = |space| store.get(space, &key).unwrap().unwrap().to_vec();
        assert_eq!(stored(0), [&[32], &*tag].concat());
        // One hour, the 300th, with two verdicts counted.
        assert_eq!(stored(1), [1, 0xac, 2, 2]);
    }

    #[test]
    fn counting_ahead_gives_no_more_and_costs_only_at_a_restart() {
        let folder = tempfile::tempdir().unwrap();
        let [steady, restarted] = [(); 2].map(|()| PublicKey::random());
        let rest = |store: &VerifierStore, sensor| {
            (0..1000)
                .filter(|_| store.charge(sensor, 300, 9 * HOUR).unwrap())
                .count()
        };
        let store = VerifierStore::open(folder.path()).unwrap();
        for hour in 0..5 {
            assert!(store.charge(&steady, 300, hour * HOUR).unwrap());
            assert!(store.charge(&restarted, 300, hour * HOUR).unwrap());
        }
        assert_eq!(rest(&store, &steady), 295);
        drop(store);
        let store = VerifierStore::open(folder.path()).unwrap();
        assert_eq!(rest(&store, &steady), 0);
        assert_eq!(rest(&store, &restarted), 293);
    }

    #[test]
    fn a_budget_is_for_one_sensor_in_any_day_and_outlasts_a_restart() {
        let folder = tempfile::tempdir().unwrap();
        let [first, second] = [(); 2].map(|()| PublicKey::random());
        let charge = |sensor, now| {
            VerifierStore::open(folder.path())
                .unwrap()
                .charge(sensor, 2, now)
                .unwrap()
        };
        let start = 1000 * HOUR - 1;
        assert!(charge(&first, start));
        assert!(charge(&first, start + 5 * HOUR));
        assert!(!charge(&first, start + 24 * HOUR));
        assert!(!charge(&first, 0), "setting the clock back refunds nothing");
        assert!(charge(&second, start + 24 * HOUR));
        assert!(charge(&first, start + 25 * HOUR));
        assert!(!charge(&first, start + 25 * HOUR));
    }
}
