//! Loading a shard's slice of the gallery from the store.

use std::time::Instant;

use veilmatch_dedup::Slice;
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
    let mut people = 0;
    if let Some(memory) = shared.memory {
        let progress = shared.progress.clone();
        let spill = Spill::watched(files::scratch(&shared.data)?, move || {
            progress.advance_reading()
        });
        slice = slice.streaming(memory, spill);
    }
    let end = match store.last_key(RECORDS)? {
        Some(key) => slot_of(&key)? + 1,
        None => 0,
    };
    for slots in shared.shard.blocks().take_while(|slots| slots.start < end) {
        if shared.is_stopping() {
            return Err(Interruption::ShuttingDown.into());
        }
        let mut changes = Vec::new();
        // Each entry is unpacked and wiped while it is still in the cache.
        store.read_keys(
            RECORDS,
            &slot_key(slots.start)..&slot_key(slots.end),
            |entry| {
                changes.push(change_of(&shared.parameters, &entry)?);
                Ok(())
            },
        )?;
        slice.store(&changes).map_err(link_error)?;
        people += changes.len();
    }
    tracing::info!(
        people,
        milliseconds = started.elapsed().as_millis() as u64,
        "loaded"
    );
    Ok(slice)
}
