//! What all three nodes store alike, beside their shares and who is in which slot.

use std::collections::BTreeMap;

use serde::Serialize;
use serde::de::DeserializeOwned;
use veilmatch_node::Result;
use veilmatch_node::encoding::decode;
use veilmatch_node::store::{Entry, Store};

use super::{HOUR, space};

#[derive(Default, Serialize)]
pub(crate) struct PublicState(pub(super) BTreeMap<(u8, Vec<u8>), Vec<u8>>);

impl PublicState {
    /// The state of a stopped node, or of a backup.
    pub fn read(store: &Store) -> Result<Self> {
        let mut state = Self::default();
        store.read_spaces(space::IN_MEMORY, |entry| {
            state.apply(&entry);
            Ok(())
        })?;
        Ok(state)
    }

    /// Takes in an entry, unless it is a listing or is not kept in memory.
    pub fn apply(&mut self, entry: &Entry) {
        if entry.space == space::LISTINGS || !space::IN_MEMORY.contains(&entry.space.into()) {
            return;
        }
        let place = (entry.space, entry.key.clone());
        match &entry.value {
            Some(value) => self.0.insert(place, value.to_vec()),
            None => self.0.remove(&place),
        };
    }

    pub fn entries(&self) -> impl Iterator<Item = Entry> {
        self.0.iter().map(|((space, key), value)| Entry {
            space: *space,
            key: key.clone(),
            value: Some(value[..].into()),
        })
    }

    /// Removals of what no longer bears on any request.
    pub fn forgettable(&self, time: u64) -> Result<Vec<Entry>> {
        let mut removals = self.expired_answers(time);
        // These are in no order of time, so they are gone through once an hour.
        if time / HOUR != self.calendar()?.time / HOUR {
            removals.extend(self.lapsed_verifications(time)?);
        }
        Ok(removals)
    }

    pub(super) fn get<T: DeserializeOwned>(&self, space: u8, key: &[u8]) -> Result<Option<T>> {
        let Some(value) = self.0.get(&(space, key.to_vec())) else {
            return Ok(None);
        };
        decode(value).map(Some)
    }

    pub(super) fn in_space(&self, space: u8) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.in_space_from(space, Vec::new())
    }

    pub(super) fn in_space_from(
        &self,
        space: u8,
        first: Vec<u8>,
    ) -> impl Iterator<Item = (&[u8], &[u8])> {
        let entries = self.0.range((space, first)..(space + 1, Vec::new()));
        entries.map(|((_, key), value)| (&key[..], &value[..]))
    }

    pub(super) fn all<T: DeserializeOwned>(&self, space: u8) -> Result<Vec<(Vec<u8>, T)>> {
        self.in_space(space)
            .map(|(key, value)| Ok((key.to_vec(), decode(value)?)))
            .collect()
    }
}
