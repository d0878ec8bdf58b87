//! What one node keeps beside its store, and so out of every backup.

use serde::{Deserialize, Serialize};
use veilmatch_kernels::{Prg, Secret};
use veilmatch_node::Result;
use veilmatch_node::encoding::{Bytes, Hidden, decode, encode_padded};
use veilmatch_node::keys::SecretKey;
use veilmatch_node::store::Store;

use crate::envelope::MAX_LIFETIME;
use crate::node::maintenance::restore::Carried;
use crate::node::state::{Calendar, MarkerKey};

const VERSION_2: &[u8] = b"veilmatch-node-secrets-2\n";

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Secrets {
    /// Oldest first.
    pub sealing: Vec<SealingSeed>,
    pub marker_key: Option<MarkerKey>,
    /// Left by `restore`, until the cluster has taken it in.
    pub carried: Option<Carried>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct SealingSeed {
    epoch: u64,
    seed: Hidden,
    /// When it was made, or 0 if nothing can have been sealed to this node before.
    made: u64,
}

impl Secrets {
    /// Secrets that are damaged count as lost: keys are made anew, or come from the other nodes.
    pub fn decode(stored: Option<&[u8]>) -> Self {
        let Some(stored) = stored else {
            return Self::default();
        };
        if let Some(encoded) = stored.strip_prefix(VERSION_2) {
            return decode(encoded).unwrap_or_default();
        }
        // Version 1 is an epoch, and then its seed.
        match stored.split_first_chunk() {
            Some((epoch, seed)) if seed.len() == 32 => {
                let seed = SealingSeed {
                    epoch: u64::from_le_bytes(*epoch),
                    seed: Bytes(seed.into()),
                    made: 0,
                };
                Self {
                    sealing: vec![seed],
                    ..Self::default()
                }
            }
            _ => Self::default(),
        }
    }

    /// A node that has lost this epoch's key has not just left the last, whatever else it holds.
    pub fn forget_keys_unless_of(&mut self, epoch: u64) {
        if self.sealing.iter().all(|seed| seed.epoch != epoch) {
            self.sealing.clear();
        }
    }

    pub fn encode(&self) -> Secret<u8> {
        Secret::concat(&[VERSION_2, &encode_padded::<u8>(self)])
    }

    pub fn read(store: &Store) -> Result<Self> {
        Ok(Self::decode(store.secret()?.as_deref()))
    }

    pub fn write(&self, store: &mut Store) -> Result<()> {
        store.set_secret(&self.encode())
    }
}

/// The keys that envelopes are opened with: this epoch's, and for a time the one before.
#[derive(Default)]
pub(crate) struct SealingKeys {
    /// By epoch, oldest first.
    keys: Vec<(u64, SecretKey)>,
    /// When the oldest was made.
    since: u64,
}

impl SealingKeys {
    /// Makes the key of the calendar's epoch if there is none, and erases any that is no longer opened.
    pub fn follow(&mut self, calendar: &Calendar, time: u64, store: &mut Store) -> Result<()> {
        let all_wanted = self
            .keys
            .iter()
            .all(|&(epoch, _)| calendar.opens_epoch(epoch, time));
        if all_wanted && self.of_epoch(calendar.epoch).is_some() {
            return Ok(());
        }
        let mut secrets = Secrets::read(store)?;
        secrets
            .sealing
            .retain(|seed| calendar.opens_epoch(seed.epoch, time));
        if secrets
            .sealing
            .iter()
            .all(|seed| seed.epoch != calendar.epoch)
        {
            let seed = Bytes(Prg::from_os().uniform(32));
            let made = if calendar.step == 0 { 0 } else { time };
            secrets.sealing.push(SealingSeed {
                epoch: calendar.epoch,
                seed,
                made,
            });
        }
        secrets.write(store)?;
        self.since = secrets.sealing[0].made;
        let key_of = |seed: SealingSeed| (seed.epoch, SecretKey::from_seed(seed.seed.0));
        self.keys = secrets.sealing.into_iter().map(key_of).collect();
        Ok(())
    }

    pub fn of_epoch(&self, epoch: u64) -> Option<&SecretKey> {
        self.keys
            .iter()
            .find(|&&(held, _)| held == epoch)
            .map(|(_, key)| key)
    }

    /// The one that stations are to seal to.
    pub fn newest(&self) -> Option<&SecretKey> {
        self.keys.last().map(|(_, key)| key)
    }

    /// When the oldest key was made, for as long as a file from before that could still be on its way.
    pub fn reseal_before(&self, time: u64) -> Option<u64> {
        (time <= self.since + MAX_LIFETIME).then_some(self.since)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_epochs_key_is_erased_from_disk_once_its_envelopes_have_expired() {
        let folder = tempfile::tempdir().unwrap();
        let mut store = Store::open(folder.path(), None, "test").unwrap();
        let stored_epochs = |store: &Store| -> Vec<u64> {
            Secrets::read(store)
                .unwrap()
                .sealing
                .iter()
                .map(|seed| seed.epoch)
                .collect()
        };
        let mut keys = SealingKeys::default();
        keys.follow(&Calendar::default(), 10, &mut store).unwrap();
        let first = keys.newest().map(SecretKey::sealing_key);

        let refreshed = Calendar {
            step: 1,
            epoch: 1,
            previous_epoch_until: 100,
            ..Calendar::default()
        };
        keys.follow(&refreshed, 100, &mut store).unwrap();
        assert_eq!(stored_epochs(&store), [0, 1]);
        assert!(
            keys.newest().map(SecretKey::sealing_key) != first
                && keys.of_epoch(0).map(SecretKey::sealing_key) == first
        );

        keys.follow(&refreshed, 101, &mut store).unwrap();
        assert_eq!(stored_epochs(&store), [1]);
        assert!(keys.of_epoch(0).is_none());
    }
}
