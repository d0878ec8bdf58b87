//! How three nodes take the same steps, whichever of them crashes and whenever.
//!
//! A node *prepares* a step on disk, tells the others, and *commits* it once both have told it the
//! same. So a step that any node has committed is on all three disks, and [`recovery`] can finish it.
//!
//! Nothing here has a socket, a file or a clock. Those are behind the three traits.

pub mod recovery;
#[cfg(test)]
mod tests;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use veilmatch_node::encoding::Fixed;
use veilmatch_node::store::{Entry, Position};
use veilmatch_node::{Error, Result};

use crate::problem::PeerFault;

/// What outlives a crash. A call that fails may have taken effect all the same.
pub(crate) trait Journal {
    /// The position of what is in force.
    fn committed(&self) -> Result<Position>;
    /// The *open step*, which is prepared and not committed, if there is one.
    fn prepared(&self) -> Result<Option<(Position, Vec<Entry>)>>;
    fn prepare(&mut self, position: Position, entries: &[Entry]) -> Result<()>;
    /// Puts the open step in force.
    fn commit(&mut self) -> Result<()>;
    /// Erases the open step.
    fn abort(&mut self) -> Result<()>;
}

/// What a node keeps in memory of its committed steps.
pub(crate) trait State {
    fn apply(&mut self, entries: &[Entry]) -> Result<()>;
    /// The same at nodes whose states fit together.
    fn digest(&self, position: Position) -> Fixed<32>;
}

/// The way to the other two nodes.
pub(crate) trait Exchange {
    /// Every node says one thing and hears the others'. The result is in node order.
    fn exchange<T: Serialize + DeserializeOwned + Clone>(&self, own: T) -> Result<[T; 3]>;
}

/// What is wrong with a node's stored data. Only a repair or a restore mends it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Damage(pub String);

/// One node's data, on disk and in memory.
pub(crate) struct Replica<J, S> {
    pub store: J,
    pub state: S,
    /// How far the state has come.
    position: Position,
    /// Whether the state is known to hold what the store does.
    is_loaded: bool,
    damage: Option<Damage>,
}

impl<J: Journal, S: State> Replica<J, S> {
    /// A replica that has yet to be loaded.
    pub fn new(store: J, state: S) -> Self {
        Self {
            store,
            state,
            position: Position::START,
            is_loaded: false,
            damage: None,
        }
    }

    pub fn position(&self) -> Position {
        self.position
    }

    pub fn is_loaded(&self) -> bool {
        self.is_loaded
    }

    pub fn is_damaged(&self) -> bool {
        self.damage.is_some()
    }

    /// The state can no longer be relied on, and must be loaded again.
    pub fn unload(&mut self) {
        self.is_loaded = false;
    }

    /// Notes damage that was found after loading, unless some is known already.
    pub fn note_damage(&mut self, damage: Damage) {
        self.damage.get_or_insert(damage);
    }

    /// Has `read` fill the state from the store. Damage is noted, for a repair to mend.
    pub fn load(&mut self, read: impl FnOnce(&J, &mut S) -> Result<()>) -> Result<()> {
        self.position = Position::START;
        self.damage = match self.read_store(read) {
            Ok(()) => None,
            Err(Error::Corrupt(damage)) => Some(Damage(damage.to_string())),
            Err(error) => return Err(error),
        };
        self.is_loaded = true;
        Ok(())
    }

    fn read_store(&mut self, read: impl FnOnce(&J, &mut S) -> Result<()>) -> Result<()> {
        self.position = self.store.committed()?;
        // Damage in the open step counts too.
        self.store.prepared()?;
        read(&self.store, &mut self.state)
    }

    /// Takes one step, which `tag` tells from any other attempt. No node commits it before all
    /// three have it on disk.
    pub fn take_step(
        &mut self,
        peers: &impl Exchange,
        tag: &[u8],
        entries: &[Entry],
    ) -> Result<()> {
        let position = self.position.next(tag);
        self.store.prepare(position, entries)?;
        if peers.exchange(position)? != [position; 3] {
            return Err(PeerFault::OtherStep.into());
        }
        self.commit(position, entries)
    }

    fn commit(&mut self, position: Position, entries: &[Entry]) -> Result<()> {
        // A commit that reports failure may have happened all the same, and only the store knows.
        self.is_loaded = false;
        self.store.commit()?;
        self.state.apply(entries)?;
        self.position = position;
        self.is_loaded = true;
        Ok(())
    }
}
