//! One eye's code and mask.

use std::fmt;

use serde::ser::{Serialize, Serializer};
use veilmatch_kernels::{Kernel, Secret};

use super::{Base64, Layout, LayoutError, PackedEye, packing};

/// One eye: a code, and a mask whose ones mark the valid bits. Wiped on drop.
#[derive(Clone)]
pub struct Template {
    layout: Layout,
    /// Column by column, in whole words, so that a rotation moves no bits. Zero where masked.
    code: Secret<u64>,
    mask: Secret<u64>,
}

/// How two templates compare at one rotation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Distance {
    /// Bits that are valid in both and differ.
    pub differing: u32,
    /// Bits that are valid in both.
    pub common: u32,
}

impl Template {
    /// The template for which `bit(column, channel)` gives the code bit and whether it is valid.
    pub fn from_fn(layout: Layout, mut bit: impl FnMut(usize, usize) -> (bool, bool)) -> Self {
        let words = layout.channels().div_ceil(64);
        let [mut code, mut mask] =
            [(); 2].map(|()| Secret::<u64>::zeroed(layout.columns() * words));
        for (index, (code, mask)) in code.iter_mut().zip(mask.iter_mut()).enumerate() {
            let column = index / words;
            let first = index % words * 64;
            for offset in 0..(layout.channels() - first).min(64) {
                let (set, valid) = bit(column, first + offset);
                *code |= u64::from(set & valid) << offset;
                *mask |= u64::from(valid) << offset;
            }
        }
        Self { layout, code, mask }
    }

    /// Reads open-iris's packing: most significant bit first, in C order over row, column and cell.
    pub fn from_packed(layout: Layout, code: &[u8], mask: &[u8]) -> Result<Self, LayoutError> {
        layout.check_template(code.len(), None)?;
        layout.check_template(mask.len(), None)?;
        Ok(Self::unpack(layout, code, mask))
    }

    fn unpack(layout: Layout, code: &[u8], mask: &[u8]) -> Self {
        let mut code = packing::unpack(layout, code);
        let mask = packing::unpack(layout, mask);
        Kernel::best().update(&mut code, &mask, |code, mask| code & mask);
        Self { layout, code, mask }
    }

    /// The bytes of memory that a template of this layout holds.
    pub fn size(layout: Layout) -> usize {
        2 * layout.columns() * layout.channels().div_ceil(64) * size_of::<u64>()
    }

    /// The code and the mask as [`Self::from_packed`] takes them.
    pub fn to_packed(&self) -> [Secret<u8>; 2] {
        [&self.code, &self.mask].map(|words| packing::pack(self.layout, words))
    }

    /// The names and base64 texts that open-iris serialises.
    pub fn fields(&self) -> [(&'static str, Base64); 2] {
        let [code, mask] = self.to_packed();
        PackedEye {
            layout: self.layout,
            code,
            mask,
        }
        .fields()
    }

    /// The template's shape.
    pub fn layout(&self) -> Layout {
        self.layout
    }

    /// One column's code and mask, with channel `n` at bit `n % 64` of word `n / 64`.
    #[inline]
    pub fn column(&self, column: usize) -> (&[u64], &[u64]) {
        let words = self.layout.channels().div_ceil(64);
        (
            &self.code[column * words..][..words],
            &self.mask[column * words..][..words],
        )
    }

    /// One code bit, and whether it is valid.
    #[inline]
    pub fn bit(&self, column: usize, channel: usize) -> (bool, bool) {
        let (code, mask) = self.column(column);
        let bit = |words: &[u64]| words[channel / 64] >> (channel % 64) & 1 == 1;
        (bit(code), bit(mask))
    }

    /// How many bits are valid.
    pub fn valid_bits(&self) -> usize {
        self.mask
            .iter()
            .map(|word| word.count_ones() as usize)
            .sum()
    }

    /// Whether every real bit is valid exactly when its imaginary partner is.
    pub(crate) fn has_paired_mask(&self) -> bool {
        self.mask
            .iter()
            .fold(0, |differing, word| differing | (word ^ word >> 1))
            & 0x5555_5555_5555_5555
            == 0
    }

    /// This template with every column moved `shift` places up.
    pub fn rotated(&self, shift: isize) -> Self {
        let mut rotated = self.clone();
        rotated.code.rotate_right(self.words_shifted(shift));
        rotated.mask.rotate_right(self.words_shifted(shift));
        rotated
    }

    /// The template that this eye would give in a mirror.
    pub fn mirrored(&self) -> Self {
        Self::from_fn(self.layout, |column, channel| {
            let (set, valid) = self.bit(self.layout.mirrored_column(column), channel);
            (set ^ (channel % 2 == 1), valid)
        })
    }

    /// Compares this template, rotated by `shift`, with another of the same layout.
    pub fn distance(&self, other: &Self, shift: isize) -> Distance {
        assert_eq!(self.layout, other.layout);
        let len = self.code.len();
        let turn = self.words_shifted(shift);
        let mut differing = 0u64;
        let mut common = 0u64;
        Kernel::best().run(
            #[inline(always)]
            || {
                for (ours, theirs) in [(0..len - turn, turn..len), (len - turn..len, 0..turn)] {
                    let ours = self.code[ours.clone()].iter().zip(&self.mask[ours]);
                    for ((code, mask), (other_code, other_mask)) in
                        ours.zip(other.code[theirs.clone()].iter().zip(&other.mask[theirs]))
                    {
                        differing = differing.wrapping_add(
                            ((code ^ other_code) & mask & other_mask)
                                .count_ones()
                                .into(),
                        );
                        common = common.wrapping_add((mask & other_mask).count_ones().into());
                    }
                }
            },
        );
        Distance {
            differing: differing as u32,
            common: common as u32,
        }
    }

    fn words_shifted(&self, shift: isize) -> usize {
        shift.rem_euclid(self.layout.columns() as isize) as usize
            * self.layout.channels().div_ceil(64)
    }
}

impl From<PackedEye> for Template {
    fn from(eye: PackedEye) -> Self {
        Self::unpack(eye.layout, &eye.code, &eye.mask)
    }
}

/// Templates are equal when their masks and their valid code bits are. Not constant-time.
impl PartialEq for Template {
    fn eq(&self, other: &Self) -> bool {
        self.layout == other.layout && *self.code == *other.code && *self.mask == *other.mask
    }
}

impl fmt::Debug for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Template({})", self.layout)
    }
}

impl Serialize for Template {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.fields().iter().map(|(name, text)| (name, &**text)))
    }
}
