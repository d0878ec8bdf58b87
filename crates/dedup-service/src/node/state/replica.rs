//! The real node's [`Replica`]: its store, and its copy in memory of what that holds.

use std::time::Instant;

use veilmatch_dedup::{Gallery, Parameters};
use veilmatch_node::Result;
use veilmatch_node::encoding::{Fixed, decode, digest, encode};
use veilmatch_node::store::{Entry, Position, Store};

use super::PublicState;
use super::records::{changes_in, slot_of};
use super::slice::{empty_slice, load_slice};
use super::space::{IN_MEMORY, LISTINGS};
use crate::node::Shared;
use crate::node::error::{Inconsistency, link_error};
use crate::node::peers::Peers;
use crate::node::replication::{Journal, Replica, State};
use crate::node::shards::coordinator::{RemoteShards, ShardCoordinator};

pub(crate) type NodeReplica = Replica<Store, NodeState>;

/// What shard 0 holds in memory, and its way to what the other shards hold.
pub(crate) struct NodeState {
    pub gallery: Gallery,
    pub public: PublicState,
    pub shards: ShardCoordinator,
    pub parameters: Parameters,
}

impl NodeState {
    pub fn empty(shared: &Shared) -> Self {
        Self {
            gallery: Gallery::with_slice(empty_slice(shared)),
            public: PublicState::default(),
            shards: ShardCoordinator::new(shared.shard.of, &shared.parameters),
            parameters: shared.parameters,
        }
    }

    /// Fills an empty state from the store.
    fn read(&mut self, shared: &Shared, store: &Store) -> Result<()> {
        self.gallery.slice = load_slice(shared, store)?;
        store.read_spaces(IN_MEMORY, |entry| self.apply_public(&entry))?;
        if self.gallery.slice.digest() != self.gallery.catalogue.slice_digest(0) {
            return Err(Inconsistency::OtherRecords.into());
        }
        Ok(())
    }

    /// Records are left to the slices.
    fn apply_public(&mut self, entry: &Entry) -> Result<()> {
        if entry.space == LISTINGS {
            let listing = entry.value.as_deref().map(decode).transpose()?;
            self.gallery.catalogue.set(slot_of(&entry.key)?, listing);
        }
        self.public.apply(entry);
        Ok(())
    }
}

impl State for NodeState {
    fn apply(&mut self, entries: &[Entry]) -> Result<()> {
        self.shards.store(entries)?;
        let changes = changes_in(&self.parameters, entries)?;
        self.gallery.slice.store(&changes).map_err(link_error)?;
        entries
            .iter()
            .try_for_each(|entry| self.apply_public(entry))
    }

    /// It covers no share.
    fn digest(&self, position: Position) -> Fixed<32> {
        let catalogue = self.gallery.catalogue.digest();
        digest(
            "veilmatch dedup state 1",
            &[&encode(&position), catalogue, &encode(&self.public)],
        )
    }
}

impl Journal for Store {
    fn committed(&self) -> Result<Position> {
        Store::committed(self)
    }

    fn prepared(&self) -> Result<Option<(Position, Vec<Entry>)>> {
        Store::prepared(self)
    }

    fn prepare(&mut self, position: Position, entries: &[Entry]) -> Result<()> {
        Store::prepare(self, position, entries)
    }

    fn commit(&mut self) -> Result<()> {
        Store::commit(self)
    }

    fn abort(&mut self) -> Result<()> {
        Store::abort(self)
    }
}

impl NodeReplica {
    /// Reads the store afresh.
    pub fn reload(&mut self, shared: &Shared) -> Result<()> {
        // The old shares go first, to make room.
        self.state.gallery = Gallery::with_slice(empty_slice(shared));
        self.state.public = PublicState::default();
        self.load(|store, state| state.read(shared, store))
    }

    pub fn other_shards(&self) -> RemoteShards<'_> {
        RemoteShards {
            coordinator: &self.state.shards,
            store: &self.store,
            parameters: &self.state.parameters,
        }
    }

    /// Takes a step, and tells the metrics how long it took since `started`.
    pub fn take_timed_step(
        &mut self,
        shared: &Shared,
        peers: &Peers,
        tag: &[u8],
        entries: &[Entry],
        started: Instant,
    ) -> Result<()> {
        self.take_step(peers, tag, entries)?;
        shared
            .metrics
            .batch_seconds
            .observe(started.elapsed().as_secs_f64());
        Ok(())
    }
}
