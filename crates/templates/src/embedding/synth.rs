//! Seeded synthetic embeddings.

use std::io::{self, Write};

use npyz::WriterBuilder;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use veilmatch_kernels::Secret;

use super::{Embeddings, RowsError, Values};

/// Makes captures of people whose faces are independent random directions.
pub struct FaceSynthesizer {
    length: usize,
    seed: u64,
}

impl FaceSynthesizer {
    /// A synthesizer whose every output follows from `seed`.
    pub fn new(length: usize, seed: u64) -> Self {
        Self {
            length,
            seed: Xoshiro256PlusPlus::seed_from_u64(seed).random(),
        }
    }

    /// One capture of each of these people. Two occasions of one person have a cosine near 0.8.
    pub fn captures(
        &self,
        people: std::ops::Range<usize>,
        occasion: u32,
    ) -> Result<Embeddings, RowsError> {
        let mut values = Secret::zeroed(people.len() * self.length);
        for (person, row) in people.zip(values.chunks_mut(self.length.max(1))) {
            let generator = |stream: u64| {
                Xoshiro256PlusPlus::seed_from_u64(self.seed ^ stream << 32 ^ person as u64)
            };
            let mut face = generator(0);
            let mut chance = generator(u64::from(occasion) + 1);
            row.fill_with(|| face.random_range(-1f32..1.0) + chance.random_range(-0.5f32..0.5));
        }
        Embeddings::new(self.length, Values::Single(values))
    }
}

/// Writes vectors as an npy file of 32-bit floats.
pub fn write_npy(embeddings: &Embeddings, writer: impl Write) -> io::Result<()> {
    let shape = [embeddings.count(), embeddings.length()].map(|size| size as u64);
    let mut file = npyz::WriteOptions::new()
        .default_dtype()
        .shape(&shape)
        .writer(writer)
        .begin_nd()?;
    embeddings
        .rows()
        .try_for_each(|row| file.extend(row.iter().map(|&entry| entry as f32)))?;
    file.finish()
}
