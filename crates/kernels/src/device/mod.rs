//! The vector steps that a threshold circuit is made of, for whatever holds the vectors.
//!
//! Everything is a run of 32-bit words. *Residues* are two to a word. *Counts* are a word for each
//! comparison, `dot` low and `overlap` high, in blocks of [`BLOCK_LINES`] lines. *Bits* are one for
//! each comparison: within a block, bit `line` of word `lane`.

mod cpu;

use std::ops::{DerefMut, IndexMut, Range};

use crate::{Field, LANES, Prg, Secret};

/// Lines that are bit-sliced together.
pub const BLOCK_LINES: usize = 32;
/// The comparisons in a block.
pub const BLOCK: usize = BLOCK_LINES * LANES;

/// Some words in a device's memory.
pub trait Span: IndexMut<Range<usize>, Output = Self> {
    /// How many there are.
    fn words(&self) -> usize;
}

/// A public multiple of 1/modulus, to 48 bits.
#[derive(Clone, Copy)]
pub struct Fraction {
    /// The first 32 bits after the point.
    pub high: u32,
    /// The next 16.
    pub low: u16,
}

/// An affine function of `dot`, `overlap` and the overlap's wraps, in 32-bit fixed point.
#[derive(Clone, Copy)]
pub struct Affine {
    /// One for each variable.
    pub weights: [Fraction; 3],
    /// The constant term.
    pub offset: u32,
    /// How many of the value's top bits are wanted.
    pub width: usize,
}

/// A CPU or a graphics card. Every device gives the same words, to the bit.
///
/// Steps may be queued, so a failure shows only in [`Self::download`]. Nothing can be downloaded
/// after one. Operands of unequal lengths are a bug, and panic.
pub trait Device {
    /// Borrowed words.
    type Span: Span + ?Sized;
    /// Owned words, which are wiped on drop.
    type Buffer: DerefMut<Target = Self::Span> + 'static;

    /// This many zero words.
    fn zeros(&self, words: usize) -> Self::Buffer;
    /// A copy.
    fn copy(&self, source: &Self::Span) -> Self::Buffer;
    /// Moves words to the device.
    fn upload(&self, words: Secret<u32>) -> Self::Buffer;
    /// Moves words from the device, or says what has failed.
    fn download(&self, buffer: Self::Buffer) -> Result<Secret<u32>, String>;

    /// The next words of `prg`.
    fn uniform(&self, prg: &mut Prg, words: usize) -> Self::Buffer;
    /// The next residues of `prg` below `bound`, in whole blocks.
    fn below(&self, prg: &mut Prg, bound: u16, words: usize) -> Self::Buffer;

    /// `target ^= source`.
    fn xor(&self, target: &mut Self::Span, source: &Self::Span);
    /// `target ^= x & y`.
    fn xor_product(&self, target: &mut Self::Span, x: &Self::Span, y: &Self::Span);
    /// `target += source`, on residues.
    fn add(&self, field: Field, target: &mut Self::Span, source: &Self::Span);
    /// `target -= source`, on residues.
    fn subtract(&self, field: Field, target: &mut Self::Span, source: &Self::Span);
    /// Residues below 256 as bytes.
    fn narrow(&self, residues: &Self::Span) -> Self::Buffer;
    /// Bytes as residues.
    fn widen(&self, bytes: &Self::Span) -> Self::Buffer;

    /// A bit for each count: whether its overlap is above `limit`.
    fn above(&self, counts: &Self::Span, limit: u16) -> Self::Buffer;
    /// Replaces each residue by its comparison's bit less itself.
    fn complement(&self, modulus: u16, residues: &mut Self::Span, bits: &Self::Span);
    /// Turns a holder's dealt shares of the product of two pads into shares of the OR of two
    /// private bits, below four times the modulus. `bits` are the holder's own, its pad, what it
    /// sent and what it received.
    fn either(&self, modulus: u16, is_second: bool, dealt: &mut Self::Span, bits: [&Self::Span; 4]);
    /// The function's top bits for each comparison, as one run of bits after another, lowest first.
    fn planes(&self, function: &Affine, counts: &Self::Span, wraps: &Self::Span) -> Self::Buffer;
    /// A word for each of these lines, with a bit for each lane. No line gives zero.
    fn lines(&self, bits: &Self::Span, lines: &[Option<usize>]) -> Self::Buffer;
}
