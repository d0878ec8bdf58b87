//! Equal blocks of memory cut from huge pages, which are quicker to fill and to sweep.

use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use memmap2::{MmapMut, MmapRaw};

use crate::Line;

/// Pages that are never touched cost nothing, so this can be generous.
const MAPPING_BYTES: usize = 64 << 20;

pub(crate) struct Arena {
    block_lines: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    mappings: Vec<Arc<MmapRaw>>,
    /// All zeros, and referred to from nowhere else.
    free: Vec<NonNull<[Line]>>,
}

/// Lines that start as zeros and are wiped on drop.
pub(crate) struct Block {
    lines: NonNull<[Line]>,
    arena: Arc<Arena>,
}

// SAFETY: each pointer is the only one to its lines, like a `Box`'s.
unsafe impl Send for State {}
unsafe impl Send for Block {}
unsafe impl Sync for Block {}

impl Arena {
    pub fn new(block_lines: usize) -> Arc<Self> {
        Arc::new(Self {
            block_lines,
            state: Mutex::default(),
        })
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn block(self: &Arc<Self>) -> Block {
        let mut state = self.lock();
        loop {
            if let Some(lines) = state.free.pop() {
                return Block {
                    lines,
                    arena: self.clone(),
                };
            }
            let bytes = MAPPING_BYTES.max(self.block_lines * size_of::<Line>());
            let mut mapping = MmapMut::map_anon(bytes).expect("out of memory");
            // Both are hints: the first for speed, the second to keep shares out of core dumps.
            #[cfg(target_os = "linux")]
            for advice in [memmap2::Advice::HugePage, memmap2::Advice::DontDump] {
                mapping.advise(advice).ok();
            }
            let blocks = bytemuck::cast_slice_mut(&mut mapping).chunks_exact_mut(self.block_lines);
            state.free.extend(blocks.rev().map(NonNull::from));
            let mapping = Arc::new(MmapRaw::from(mapping));
            #[cfg(target_os = "linux")]
            if !state.mappings.is_empty() {
                fault_in_from_the_end(mapping.clone());
            }
            state.mappings.push(mapping);
        }
    }
}

/// Getting pages from the system is most of the cost of loading a gallery. Blocks are handed out
/// from the start of a mapping, so another core can meet them halfway.
#[cfg(target_os = "linux")]
fn fault_in_from_the_end(mapping: Arc<MmapRaw>) {
    const STEP: usize = 2 << 20;
    let populate = move || {
        (0..mapping.len() / STEP).rev().try_for_each(|step| {
            mapping.advise_range(memmap2::Advice::PopulateWrite, step * STEP, STEP)
        })
    };
    std::thread::Builder::new().spawn(populate).ok();
}

impl Deref for Block {
    type Target = [Line];

    fn deref(&self) -> &[Line] {
        // SAFETY: the block alone has these lines, and its arena keeps them mapped.
        unsafe { self.lines.as_ref() }
    }
}

impl DerefMut for Block {
    fn deref_mut(&mut self) -> &mut [Line] {
        // SAFETY: as above.
        unsafe { self.lines.as_mut() }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        bytemuck::fill_zeroes(self);
        self.arena.lock().free.push(self.lines);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_are_disjoint_and_come_back_wiped() {
        let arena = Arena::new(MAPPING_BYTES / size_of::<Line>() / 3);
        for _ in 0..2 {
            let mut blocks: Vec<Block> = (0..4).map(|_| arena.block()).collect();
            for block in &mut blocks {
                assert!(block.iter().all(|line| line.0 == [0; 32]));
                block.fill(Line([1; 32]));
            }
        }
        assert_eq!(arena.lock().mappings.len(), 2);
    }
}
