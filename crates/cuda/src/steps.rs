//! The threshold circuit's steps, as kernel launches.
//!
//! SAFETY, throughout: the assertions give each operand the length that its kernel assumes.

use veilmatch_kernels::device::{
    Affine, Device, Fraction, MOST_SUMS, MOST_TERMS, Parcel, SQUARE, SQUARE_LINES, Span, Term,
};
use veilmatch_kernels::{Field, LANES, Prg, Secret};

use crate::{Buffer, CardSpan, Error, Queue};

/// The bytes of one block of a generator's stream, and its words.
const BLOCK_BYTES: usize = 16;
const BLOCK_WORDS: usize = 4;

/// How many words of bits go with this many comparisons.
fn bit_words(comparisons: usize) -> usize {
    assert!(comparisons.is_multiple_of(SQUARE));
    comparisons / SQUARE_LINES
}

/// A kernel's `Generator`, for the next blocks of a stream.
fn generator(prg: &mut Prg, blocks: usize) -> Secret<u64> {
    let (key, first) = prg.delegate(blocks * BLOCK_BYTES);
    let [low, high] = bytemuck::cast(*key);
    Secret::from(&[low, high, first][..])
}

/// A fraction as kernels take it.
fn weight(fraction: Fraction) -> u64 {
    u64::from(fraction.high) << 16 | u64::from(fraction.low)
}

/// The length of each vector in a sum.
fn sum_words(terms: &[Term<'_, CardSpan>]) -> usize {
    terms.first().map_or(0, |term| term.factors()[0].words())
}

/// A kernel's `Sum`.
fn sum_parameter(terms: &[Term<'_, CardSpan>]) -> [u64; 1 + 2 * MOST_TERMS] {
    assert!(terms.len() <= MOST_TERMS);
    let words = sum_words(terms);
    let mut fields = [0; _];
    fields[0] = words as u64;
    let factors = terms.iter().flat_map(|term| term.factors());
    for (field, factor) in fields[1..].iter_mut().zip(factors) {
        assert_eq!(factor.words(), words);
        *field = factor.address();
    }
    fields
}

impl Queue {
    /// Fills one buffer from a generator's stream, and then another.
    fn draw(&self, prg: &mut Prg, head: &mut Buffer, tail: &mut Buffer) {
        let head_blocks = head.words().div_ceil(BLOCK_WORDS);
        let blocks = head_blocks + tail.words().div_ceil(BLOCK_WORDS);
        let buffers = [head.address(), head_blocks as u64, tail.address()];
        let parameters = Secret::concat(&[&buffers, &generator(prg, blocks)]);
        unsafe { self.launch("uniform", blocks, &parameters) }
    }

    fn add_residues(&self, field: Field, target: &mut CardSpan, source: &CardSpan, subtract: bool) {
        assert_eq!(target.quads(), source.quads());
        let parameters = [
            target.address(),
            source.address(),
            field.prime().into(),
            subtract.into(),
        ];
        unsafe { self.launch("add_residues", target.quads(), &parameters) }
    }

    /// A kernel that changes each residue by its bit in each of some vectors, two lanes to a thread.
    unsafe fn with_bits(
        &self,
        kernel: &str,
        residues: &mut CardSpan,
        vectors: &[&CardSpan],
        numbers: &[u64],
    ) {
        let words = bit_words(2 * residues.words());
        let mut parameters = vec![residues.address()];
        for vector in vectors {
            assert_eq!(4 * vector.quads(), words);
            parameters.push(vector.address());
        }
        parameters.extend(numbers);
        unsafe { self.launch(kernel, words / 2, &parameters) }
    }
}

impl Device for Queue {
    type Span = CardSpan;
    type Buffer = Buffer;
    type Error = Error;
    const IS_CARD: bool = true;

    fn zeros(&self, words: usize) -> Buffer {
        let mut zeros = self.allocate(words);
        self.clear(&mut zeros);
        zeros
    }

    fn placeholder(&self, words: usize) -> Buffer {
        self.unallocated(words)
    }

    fn copy(&self, source: &CardSpan) -> Buffer {
        self.duplicate(source)
    }

    fn upload(&self, words: Secret<u32>) -> Buffer {
        self.write(&words)
    }

    fn download(&self, buffer: Buffer) -> Result<Secret<u32>, Error> {
        let mut words = Secret::zeroed(buffer.words());
        self.read(&buffer, &mut words)?;
        Ok(words)
    }

    fn export(&self, buffer: Buffer) -> Result<Parcel, Error> {
        Ok(Box::new(self.finished(buffer)?))
    }

    fn import(&self, parcel: Parcel) -> Option<Buffer> {
        self.take_over(*parcel.downcast().ok()?)
    }

    fn uniform(&self, prg: &mut Prg, words: usize) -> Buffer {
        let mut drawn = self.allocate(words);
        self.draw(prg, &mut drawn, &mut self.unallocated(0));
        drawn
    }

    fn uniform_twice(&self, prg: &mut Prg, words: [usize; 2]) -> [Buffer; 2] {
        let [mut head, mut tail] = words.map(|words| self.allocate(words));
        self.draw(prg, &mut head, &mut tail);
        [head, tail]
    }

    fn below(&self, prg: &mut Prg, bound: u16, words: usize) -> Buffer {
        assert!((2 * words).is_multiple_of(SQUARE) && bound > 0);
        let drawn = self.allocate(words);
        // Eight residues take two blocks.
        let generator = generator(prg, 2 * drawn.quads());
        let parameters = Secret::concat(&[&[drawn.address(), bound.into()], &generator]);
        unsafe { self.launch("below", drawn.quads(), &parameters) };
        drawn
    }

    fn sums(&self, sums: &[&[Term<'_, CardSpan>]]) -> Buffer {
        assert!(sums.len() <= MOST_SUMS);
        let lengths = sums.iter().map(|terms| sum_words(terms));
        let results = self.allocate(lengths.clone().sum());
        let mut parameters = vec![results.address()];
        for index in 0..MOST_SUMS {
            parameters.extend(sum_parameter(sums.get(index).unwrap_or(&&[][..])));
        }
        unsafe { self.launch("sums", lengths.max().unwrap_or(0), &parameters) };
        results
    }

    fn add(&self, field: Field, target: &mut CardSpan, source: &CardSpan) {
        self.add_residues(field, target, source, false);
    }

    fn subtract(&self, field: Field, target: &mut CardSpan, source: &CardSpan) {
        self.add_residues(field, target, source, true);
    }

    fn narrow(&self, residues: &CardSpan) -> Buffer {
        let bytes = self.allocate(residues.words() / 2);
        let parameters = [bytes.address(), residues.address()];
        unsafe { self.launch("narrow", residues.quads(), &parameters) };
        bytes
    }

    fn widen(&self, bytes: &CardSpan) -> Buffer {
        let residues = self.allocate(2 * bytes.words());
        let parameters = [residues.address(), bytes.address()];
        unsafe { self.launch("widen", 2 * bytes.quads(), &parameters) };
        residues
    }

    fn above(&self, counts: &CardSpan, limit: u16) -> Buffer {
        let bits = self.allocate(bit_words(counts.words()));
        let parameters = [bits.address(), counts.address(), limit.into()];
        unsafe { self.launch("above", bits.words(), &parameters) };
        bits
    }

    fn complement(&self, modulus: u16, residues: &mut CardSpan, bits: &CardSpan) {
        unsafe { self.with_bits("complement", residues, &[bits], &[modulus.into()]) }
    }

    fn either(&self, modulus: u16, is_second: bool, dealt: &mut CardSpan, bits: [&CardSpan; 4]) {
        let numbers = [modulus.into(), is_second.into()];
        unsafe { self.with_bits("either", dealt, &bits, &numbers) }
    }

    fn fractions(
        &self,
        weights: [Fraction; 2],
        pairs: [&CardSpan; 2],
        addends: Buffer,
        subtracts: bool,
    ) -> Buffer {
        assert!(pairs.iter().all(|pairs| pairs.quads() == addends.quads()));
        let buffers = [&*addends, pairs[0], pairs[1]].map(CardSpan::address);
        let parameters = [&buffers[..], &weights.map(weight), &[subtracts.into()]].concat();
        unsafe { self.launch("fractions", addends.quads(), &parameters) };
        addends
    }

    fn planes(&self, function: &Affine, counts: &CardSpan, wraps: &CardSpan) -> Buffer {
        assert!(counts.words() == 2 * wraps.words() && function.width <= 32);
        let words = bit_words(counts.words());
        let planes = self.allocate(function.width * words);
        let weights = function.weights.map(weight);
        let addresses = [planes.address(), counts.address(), wraps.address()];
        let numbers = [function.offset.into(), function.width as u64];
        unsafe {
            self.launch(
                "planes",
                words,
                &[&addresses[..], &weights, &numbers].concat(),
            )
        };
        planes
    }

    fn lines(&self, bits: &CardSpan, lines: &[Option<usize>]) -> Buffer {
        assert!(
            bits.words().is_multiple_of(LANES)
                && lines.iter().flatten().all(|&line| line < bits.words())
        );
        let numbers: Vec<u32> = lines
            .iter()
            .map(|line| line.map_or(u32::MAX, |line| line as u32))
            .collect();
        let numbers = self.write(&numbers);
        let picked = self.allocate(lines.len());
        let parameters = [picked.address(), numbers.address(), bits.address()];
        unsafe { self.launch("pick_lines", picked.words(), &parameters) };
        picked
    }
}
