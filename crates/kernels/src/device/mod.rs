//! The steps that a circuit's rounds are made of, for whatever holds the vectors.
//!
//! Everything is a run of 32-bit words. *Residues* are two to a word. *Pairs* are a word for each
//! comparison, of a low residue and a high one, in *squares* of [`SQUARE_LINES`] lines. *Bits* are one
//! for each comparison: within a square, bit `line` of word `lane`.

mod cpu;

use std::any::Any;
use std::ops::{DerefMut, IndexMut, Range};

use crate::{Field, LANES, Prg, Secret};

/// Lines that are bit-sliced together.
pub const SQUARE_LINES: usize = 32;
/// The comparisons in a square.
pub const SQUARE: usize = SQUARE_LINES * LANES;

/// Some words in a device's memory.
pub trait Span: IndexMut<Range<usize>, Output = Self> {
    /// How many there are.
    fn words(&self) -> usize;
}

/// The most lists that [`Device::sums`] takes.
pub const MOST_SUMS: usize = 2;
/// The most terms in one of them.
pub const MOST_TERMS: usize = 6;

/// A vector of bits in a sum.
pub enum Term<'a, S: ?Sized> {
    /// These bits.
    Bits(&'a S),
    /// The AND of these.
    And(&'a S, &'a S),
}

impl<S: ?Sized> Clone for Term<'_, S> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<S: ?Sized> Copy for Term<'_, S> {}

impl<'a, S: ?Sized> Term<'a, S> {
    /// Two vectors whose AND it is, so that a device needs only the one kind.
    pub fn factors(self) -> [&'a S; 2] {
        match self {
            Self::Bits(bits) => [bits, bits],
            Self::And(x, y) => [x, y],
        }
    }
}

/// Finished words on their way from one card to another, which only that kind of card can read.
pub type Parcel = Box<dyn Any + Send>;

/// A public multiple of 1/modulus, to 48 bits.
#[derive(Clone, Copy)]
pub struct Fraction {
    /// The first 32 bits after the point.
    pub high: u32,
    /// The next 16.
    pub low: u16,
}

/// An affine function of a low residue, a high one and that one's wraps, in 32-bit fixed point.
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
    /// Why a step failed.
    type Error: std::error::Error + Send + Sync + 'static;
    /// Whether its words are outside the host's memory, and so may travel as [`Parcel`]s.
    const IS_CARD: bool;

    /// This many zero words.
    fn zeros(&self, words: usize) -> Self::Buffer;
    /// Stands for this many words that a party does not have. On a CPU they are zeros. A card has only
    /// their number, so no step may be given them.
    fn placeholder(&self, words: usize) -> Self::Buffer;
    /// A copy.
    fn copy(&self, source: &Self::Span) -> Self::Buffer;
    /// Moves words to the device.
    fn upload(&self, words: Secret<u32>) -> Self::Buffer;
    /// Moves words from the device, or says what has failed.
    fn download(&self, buffer: Self::Buffer) -> Result<Secret<u32>, Self::Error>;
    /// Finishes some words for another device of its kind, or says what has failed.
    fn export(&self, buffer: Self::Buffer) -> Result<Parcel, Self::Error>;
    /// Takes over a parcel, if it is in this device's memory.
    fn import(&self, parcel: Parcel) -> Option<Self::Buffer>;

    /// The next words of `prg`.
    fn uniform(&self, prg: &mut Prg, words: usize) -> Self::Buffer;
    /// What two calls of [`Self::uniform`] give, in one step.
    fn uniform_twice(&self, prg: &mut Prg, words: [usize; 2]) -> [Self::Buffer; 2];
    /// The next residues of `prg` below `bound`, in whole squares.
    fn below(&self, prg: &mut Prg, bound: u16, words: usize) -> Self::Buffer;

    /// The XOR of each list of terms, one result after another. It is all of a round's work on one side
    /// of its messages. Each of up to [`MOST_SUMS`] lists has 1 to [`MOST_TERMS`] terms, all of one length.
    fn sums(&self, sums: &[&[Term<'_, Self::Span>]]) -> Self::Buffer;
    /// `target += source`, on residues.
    fn add(&self, field: Field, target: &mut Self::Span, source: &Self::Span);
    /// `target -= source`, on residues.
    fn subtract(&self, field: Field, target: &mut Self::Span, source: &Self::Span);
    /// Residues below 256 as bytes.
    fn narrow(&self, residues: &Self::Span) -> Self::Buffer;
    /// Bytes as residues.
    fn widen(&self, bytes: &Self::Span) -> Self::Buffer;

    /// A bit for each pair: whether its high residue is above `limit`.
    fn above(&self, pairs: &Self::Span, limit: u16) -> Self::Buffer;
    /// Replaces each residue by its comparison's bit less itself.
    fn complement(&self, modulus: u16, residues: &mut Self::Span, bits: &Self::Span);
    /// Turns a holder's dealt shares of the product of two pads into shares of the OR of two private
    /// bits. `bits` are the holder's own, its pad, what it sent and what it received.
    ///
    /// Holder i has the bit hᵢ and the pad rᵢ, and sent sᵢ = hᵢ ⊕ rᵢ, so hᵢ = sᵢ + (1 − 2sᵢ)·rᵢ. Then
    ///
    /// ```text
    /// h₁·h₂ = h₁·s₂  +  (1 − 2s₂)·s₁·r₂  +  (1 − 2s₁)(1 − 2s₂)·r₁r₂
    /// ```
    ///
    /// The first holder knows the first term, the second holder the second, and r₁r₂ was dealt. The OR
    /// is h₁ + h₂ − h₁·h₂. With twice the modulus added, a share is positive and below four times it.
    fn either(&self, modulus: u16, is_second: bool, dealt: &mut Self::Span, bits: [&Self::Span; 4]);
    /// Replaces each word of `addends` by a fraction in 32-bit fixed point: the sum of each of its two
    /// `pairs` times that one's weight, plus the word, or less it. A pair's residues are below 2¹⁵.
    fn fractions(
        &self,
        weights: [Fraction; 2],
        pairs: [&Self::Span; 2],
        addends: Self::Buffer,
        subtracts: bool,
    ) -> Self::Buffer;
    /// The function's top bits for each comparison, as one run of bits after another, lowest first.
    fn planes(&self, function: &Affine, pairs: &Self::Span, wraps: &Self::Span) -> Self::Buffer;
    /// A word for each of these lines, with a bit for each lane. No line gives zero.
    fn lines(&self, bits: &Self::Span, lines: &[Option<usize>]) -> Self::Buffer;
}
