//! References as ring elements: in the clear, masked, or as one server's shares.

use std::ops::Deref;

use veilmatch_kernels::{Kernel, Prg, Secret, threads};
use veilmatch_templates::embedding::{Metric, Role, Vectors};

use crate::plan::{CHUNK, Plan};
use crate::{Error, GalleryMask};

/// About how much of a gallery travels in one message.
const PART_BYTES: usize = 16 << 20;

fn row_bytes(plan: &Plan) -> usize {
    (plan.width + 1) * plan.ring.bytes()
}

fn chunks_per_part(plan: &Plan) -> usize {
    PART_BYTES.div_ceil(CHUNK * row_bytes(plan))
}

/// Rows of ring elements, each in the narrowest type that holds it.
#[derive(Clone)]
pub(crate) enum Rows {
    Small(Secret<i16>),
    Narrow(Secret<u32>),
    Wide(Secret<u64>),
}

impl Rows {
    pub fn random(plan: &Plan, count: usize, rng: &mut Prg) -> Self {
        if plan.ring.bytes() == 4 {
            Self::Narrow(rng.uniform(count * plan.width))
        } else {
            Self::Wide(rng.uniform(count * plan.width))
        }
    }

    fn from_fn(plan: &Plan, len: usize, entry: impl Fn(usize) -> u64) -> Self {
        let cut = |index| plan.ring.cut(entry(index));
        if plan.ring.bytes() == 4 {
            Self::Narrow(Secret::from_fn(len, |i| cut(i) as u32))
        } else {
            Self::Wide(Secret::from_fn(len, cut))
        }
    }

    #[inline]
    pub fn entry(&self, index: usize) -> u64 {
        match self {
            Self::Small(entries) => i64::from(entries[index]).cast_unsigned(),
            Self::Narrow(entries) => entries[index].into(),
            Self::Wide(entries) => entries[index],
        }
    }

    /// Sets each sum to `step` of itself and its row's inner product with `vector`.
    pub fn fold_products(
        &self,
        plan: &Plan,
        vector: &[u64],
        sums: &mut [u64],
        step: impl Fn(u64, u64) -> u64,
    ) {
        let narrow = Secret::from_fn(vector.len(), |i| vector[i] as u32);
        macro_rules! fold {
            ($rows:expr, $vector:expr, $word:ty) => {
                Kernel::best().run(
                    #[inline(always)]
                    || {
                        for (sum, row) in sums.iter_mut().zip($rows.chunks_exact(plan.width)) {
                            let mut product: $word = 0;
                            for (&entry, factor) in row.iter().zip($vector) {
                                product = product.wrapping_add(factor.wrapping_mul(entry as $word));
                            }
                            *sum = step(*sum, product.into());
                        }
                    },
                )
            };
        }
        match self {
            Self::Small(rows) if plan.ring.bytes() == 4 => fold!(rows, &*narrow, u32),
            Self::Small(rows) => fold!(rows, vector, u64),
            Self::Narrow(rows) => fold!(rows, &*narrow, u32),
            Self::Wide(rows) => fold!(rows, vector, u64),
        }
    }
}

#[derive(Clone)]
pub(crate) struct Chunk {
    pub rows: Rows,
    pub offsets: Secret<u64>,
}

/// A gate's references, in one of their forms.
#[derive(Clone)]
pub struct Gallery {
    pub(crate) plan: Plan,
    pub(crate) chunks: Vec<Chunk>,
}

impl Gallery {
    /// About how many bytes of memory the references take in any one form.
    pub fn size(plan: &Plan) -> u64 {
        plan.references as u64 * (plan.width * plan.ring.bytes() + size_of::<u64>()) as u64
    }

    /// The references in the clear, for their holder.
    pub fn encode(
        plan: Plan,
        metric: &dyn Metric,
        references: &dyn Vectors,
    ) -> Result<Self, Error> {
        if references.count() != plan.references {
            return Err(Error::Malformed("the number of references"));
        }
        let chunks = threads::map(plan.chunks().enumerate(), |(chunk, count)| {
            let mut entries = Secret::<i64>::zeroed(count * plan.width);
            let mut offsets = Secret::zeroed(count);
            for ((row, entries), offset) in (chunk * CHUNK..)
                .zip(entries.chunks_exact_mut(plan.width))
                .zip(offsets.iter_mut())
            {
                let encoded = plan
                    .encode(metric, Role::Reference, &references.row(row))
                    .map_err(|error| Error::Input(format!("{}: {error}", references.place(row))))?;
                entries.copy_from_slice(&encoded.entries);
                *offset = encoded.offset.cast_unsigned();
            }
            let rows = match i16::try_from(plan.largest[Role::Reference as usize]) {
                Ok(_) => Rows::Small(Secret::from_fn(entries.len(), |i| entries[i] as i16)),
                Err(_) => Rows::from_fn(&plan, entries.len(), |i| entries[i].cast_unsigned()),
            };
            Ok(Chunk { rows, offsets })
        });
        Ok(Self {
            plan,
            chunks: chunks.into_iter().collect::<Result<_, _>>()?,
        })
    }

    /// The references hidden under `mask`, for the sensor or for both servers. A mask must never
    /// hide two different galleries.
    pub fn masked(&self, mask: &GalleryMask) -> Self {
        Self {
            plan: self.plan,
            chunks: threads::map(0..self.chunks.len(), |index| self.masked_chunk(mask, index)),
        }
    }

    /// How many parts a gallery travels in.
    pub fn part_count(plan: &Plan) -> usize {
        plan.references.div_ceil(CHUNK * chunks_per_part(plan))
    }

    /// One part of [`Self::masked`], as bytes for [`Self::from_bytes`]. None after the last.
    pub fn masked_part(&self, mask: &GalleryMask, part: usize) -> Option<Secret<u8>> {
        let step = chunks_per_part(&self.plan);
        if part >= Self::part_count(&self.plan) {
            return None;
        }
        let first = part * step;
        let indices = first..self.chunks.len().min(first + step);
        let chunks = threads::map(indices, |index| self.masked_chunk(mask, index));
        Some(self.pack(&chunks))
    }

    fn masked_chunk(&self, mask: &GalleryMask, index: usize) -> Chunk {
        let plan = &self.plan;
        let Chunk { rows, offsets } = &self.chunks[index];
        let pad = mask.rows(plan, index, offsets.len());
        let rows = Rows::from_fn(plan, offsets.len() * plan.width, |i| {
            rows.entry(i).wrapping_add(pad.entry(i))
        });
        Chunk {
            rows,
            offsets: Secret::zeroed(offsets.len()),
        }
    }

    /// Additive shares of the references, one for each server.
    pub fn split(&self, rng: &mut Prg) -> [Self; 2] {
        let plan = self.plan;
        let halves = self.chunks.iter().map(|chunk| {
            let count = chunk.offsets.len();
            let first = Chunk {
                rows: Rows::random(&plan, count, rng),
                offsets: rng.uniform(count),
            };
            let rows = Rows::from_fn(&plan, count * plan.width, |i| {
                chunk.rows.entry(i).wrapping_sub(first.rows.entry(i))
            });
            let offsets =
                Secret::from_fn(count, |i| chunk.offsets[i].wrapping_sub(first.offsets[i]));
            (first, Chunk { rows, offsets })
        });
        let (first, second) = halves.unzip();
        [first, second].map(|chunks| Self { plan, chunks })
    }

    /// Each chunk's rows and then its offsets, as ring elements.
    pub fn to_bytes(&self) -> Secret<u8> {
        self.pack(&self.chunks)
    }

    fn pack(&self, chunks: &[Chunk]) -> Secret<u8> {
        let pack = |chunk: &Chunk| {
            let entries = Secret::from_fn(chunk.offsets.len() * self.plan.width, |i| {
                chunk.rows.entry(i)
            });
            [
                self.plan.ring.pack(&entries),
                self.plan.ring.pack(&chunk.offsets),
            ]
        };
        let parts = threads::map(chunks, pack);
        let parts: Vec<&[u8]> = parts.iter().flatten().map(|part| &**part).collect();
        Secret::concat(&parts)
    }

    /// Reads what [`Self::to_bytes`] wrote, or all that [`Self::masked_part`] did.
    pub fn from_bytes(plan: Plan, parts: &[impl Deref<Target = [u8]>]) -> Result<Self, Error> {
        let row_bytes = row_bytes(&plan);
        let pieces: Vec<_> = parts
            .iter()
            .flat_map(|part| part.chunks(CHUNK * row_bytes))
            .collect();
        let found = pieces.iter().map(|piece| piece.len());
        let expected = plan.chunks().map(|count| count * row_bytes);
        if !found.eq(expected) {
            return Err(Error::Malformed("the gallery"));
        }
        let chunks = threads::map(pieces, |bytes| {
            let count = bytes.len() / row_bytes;
            let values = plan
                .ring
                .unpack(bytes, count * (plan.width + 1), "the gallery")?;
            Ok(Chunk {
                rows: Rows::from_fn(&plan, count * plan.width, |i| values[i]),
                offsets: values[count * plan.width..].into(),
            })
        });
        Ok(Self {
            plan,
            chunks: chunks.into_iter().collect::<Result<_, _>>()?,
        })
    }
}
