//! What a store holds.

use serde::{Deserialize, Serialize};
use veilmatch_kernels::Secret;

use crate::encoding::{Bytes, Fixed, digest, encode};

/// How far a store has come. Stores that took the same steps have the same position.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    /// How many steps were committed.
    pub step: u64,
    /// A hash of those steps' tags.
    pub history: Fixed<32>,
}

impl Position {
    /// Where a new store is.
    pub const START: Self = Self {
        step: 0,
        history: Bytes([0; 32]),
    };

    /// The position after one more step, which `tag` tells from any other attempt at it.
    pub fn next(&self, tag: &[u8]) -> Self {
        Self {
            step: self.step + 1,
            history: digest("veilmatch history 1", &[&self.history, tag]),
        }
    }
}

/// A key's value, or its removal.
#[derive(Clone, Debug)]
pub struct Entry {
    /// Which kind of thing this is.
    pub space: u8,
    /// Unique within the space.
    pub key: Vec<u8>,
    /// None removes the key.
    pub value: Option<Secret<u8>>,
}

impl Entry {
    /// An entry whose value is public and has a compact form.
    pub fn set(space: u8, key: &[u8], value: &impl Serialize) -> Self {
        Self {
            space,
            key: key.to_vec(),
            value: Some(encode(value)[..].into()),
        }
    }

    /// The removal of a key.
    pub fn removal(space: u8, key: &[u8]) -> Self {
        Self {
            space,
            key: key.to_vec(),
            value: None,
        }
    }

    pub(super) fn checksum(&self, step: u64) -> Fixed<32> {
        let kind = [self.space, self.value.is_some().into()];
        digest(
            "veilmatch stored entry 1",
            &[
                &kind,
                &self.key,
                &step.to_le_bytes(),
                self.value.as_deref().unwrap_or_default(),
            ],
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_checksum_is_pinned_and_covers_every_part_of_a_row() {
        let pinned = Entry::set(1, b"key", &"value").checksum(2);
        assert_eq!(
            pinned.to_string(),
            "3EVNxjvClGsyrNHTo+zQ9ZSDESjwx70A5ddX5JY/CpA="
        );
        for (entry, step) in [
            (Entry::set(3, b"key", &"value"), 2),
            (Entry::set(1, b"other", &"value"), 2),
            (Entry::set(1, b"key", &"other"), 2),
            (Entry::set(1, b"key", &"value"), 3),
        ] {
            assert_ne!(entry.checksum(step), pinned);
        }
        let empty = Entry::set(1, b"key", &());
        assert_ne!(Entry::removal(1, b"key").checksum(2), empty.checksum(2));
    }
}
