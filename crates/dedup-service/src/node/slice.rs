//! Loading a shard's slice of the gallery from the store.

use std::time::Instant;

use veilmatch_dedup::Slice;
use veilmatch_kernels::Spill;
use veilmatch_node::store::Store;
use veilmatch_node::{Result, files};

use super::{Shared, link_error};
use crate::records::{changes_in, slot_of};
use crate::state::slot_key;
use crate::state::space::RECORDS;

pub(super) fn empty_slice(shared: &Shared) -> Slice {
    Slice::new(shared.me, shared.shard, shared.parameters, shared.workers)
}

/// This shard's slice as the store has it.
pub(super) fn load_slice(shared: &Shared, store: &Store) -> Result<Slice> {
    let (started, mut slice, mut people) = (Instant::now(), empty_slice(shared), 0);
    if let Some(memory) = shared.memory {
        let progress = shared.progress.clone();
        let spill = Spill::watched(files::scratch(&shared.data)?, move || progress.advance_reading());
        slice = slice.streaming(memory, spill);
    }
    let end = store.last_key(RECORDS)?.map_or(Ok(0), |key| slot_of(&key).map(|last| last + 1))?;
    for slots in shared.shard.shelves().take_while(|slots| slots.start < end) {
        if shared.is_stopping() {
            return Err(super::shutting_down());
        }
        let changes = changes_in(
            &shared.parameters,
            &store.range(RECORDS, &slot_key(slots.start)..&slot_key(slots.end))?,
        )?;
        slice.store(&changes).map_err(link_error)?;
        people += changes.len();
    }
    tracing::info!(people, milliseconds = started.elapsed().as_millis() as u64, "loaded");
    Ok(slice)
}
