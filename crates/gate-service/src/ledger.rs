//! What the verifier keeps on disk: the dealer's latest threshold, and what each sensor has used.

use std::collections::BTreeMap;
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

pub(crate) struct Ledger(Mutex<Store>);

fn read<T: DeserializeOwned>(store: &Store, space: u8, key: &PublicKey) -> Result<Option<T>> {
    store.get(space, key)?.map(|value| decode(&value)).transpose()
}

impl Ledger {
    pub fn open(folder: &Path) -> Result<Self> {
        Ok(Self(Mutex::new(Store::open(folder, None, OWNER)?)))
    }

    fn with_store<T>(&self, work: impl FnOnce(&mut Store) -> Result<T>) -> Result<T> {
        block_in_place(|| work(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner)))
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
            let mut usage: Usage = read(store, USAGE, sensor)?.unwrap_or_default();
            usage.retain(|&hour, _| hour + 24 >= this_hour);
            if usage.values().sum::<u32>() >= budget {
                return Ok(false);
            }
            *usage.entry(this_hour).or_default() += 1;
            store.write(&[Entry::set(USAGE, sensor, &usage)])?;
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

    #[test]
    fn a_budget_is_for_one_sensor_in_any_day_and_outlasts_a_restart() {
        const HOUR: u64 = 3600;
        let folder = tempfile::tempdir().unwrap();
        let [first, second] = [(); 2].map(|()| PublicKey::random());
        let charge = |sensor, now| Ledger::open(folder.path()).unwrap().charge(sensor, 2, now).unwrap();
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
