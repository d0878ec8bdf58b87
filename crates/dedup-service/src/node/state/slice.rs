//! Loading a shard's slice of the gallery from the store.

use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread;
use std::time::Instant;

use veilmatch_dedup::{Change, Slice};
use veilmatch_kernels::Spill;
use veilmatch_node::store::Store;
use veilmatch_node::{Result, files};

use crate::node::Shared;
use crate::node::error::{Interruption, link_error};
use crate::node::state::records::{change_of, slot_of};
use crate::node::state::slot_key;
use crate::node::state::space::RECORDS;

pub(crate) fn empty_slice(shared: &Shared) -> Slice {
    Slice::new(shared.me, shared.shard, shared.parameters, shared.workers)
}

/// This shard's slice as the store has it.
pub(crate) fn load_slice(shared: &Shared, store: &Store) -> Result<Slice> {
    let started = Instant::now();
    let mut slice = empty_slice(shared);
    if let Some(memory) = shared.memory {
        let progress = shared.progress.clone();
        let spill = Spill::watched(files::scratch(&shared.data)?, move || {
            progress.advance_reading()
        });
        slice = slice.streaming(memory, spill);
    }
    // Reading and filling take about as long as each other, so each has a thread.
    let (sender, receiver) = mpsc::sync_channel(1);
    let people = thread::scope(|scope| {
        let filling = scope.spawn(|| fill(&mut slice, receiver));
        read_blocks(shared, store, sender)?;
        filling.join().expect("filling a slice does not panic")
    })?;
    tracing::info!(
        people,
        milliseconds = started.elapsed().as_millis() as u64,
        "loaded"
    );
    Ok(slice)
}

/// Sends each of this shard's blocks of records, for as long as they are taken.
fn read_blocks(shared: &Shared, store: &Store, sender: SyncSender<Vec<Change>>) -> Result<()> {
    let end = match store.last_key(RECORDS)? {
        Some(key) => slot_of(&key)? + 1,
        None => 0,
    };
    for slots in shared.shard.blocks().take_while(|slots| slots.start < end) {
        if shared.is_stopping() {
            return Err(Interruption::ShuttingDown.into());
        }
        let first = slot_key(slots.start);
        let next = slot_key(slots.end);
        let mut changes = Vec::new();
        // Each entry is unpacked and wiped while it is still in the cache.
        store.read_keys(RECORDS, &first..&next, |entry| {
            changes.push(change_of(&shared.parameters, &entry)?);
            Ok(())
        })?;
        if sender.send(changes).is_err() {
            break;
        }
    }
    Ok(())
}

/// Stores each block that arrives, and returns how many people that makes.
fn fill(slice: &mut Slice, blocks: Receiver<Vec<Change>>) -> Result<usize> {
    let mut people = 0;
    for changes in blocks {
        slice.store(&changes).map_err(link_error)?;
        people += changes.len();
    }
    Ok(people)
}
