//! The threshold circuit's steps, as kernel launches.
//!
//! SAFETY, throughout: the assertions give each operand the length that its kernel assumes.

use veilmatch_kernels::device::{
    Affine, Device, MOST_TERMS, Parcel, SQUARE, SQUARE_LINES, Span, Term,
};
use veilmatch_kernels::{Field, LANES, Prg, Secret};

use crate::{Buffer, CardSpan, Error, Queue};

/// How many words of bits go with this many comparisons.
fn bit_words(comparisons: usize) -> usize {
    assert!(comparisons.is_multiple_of(SQUARE));
    comparisons / SQUARE_LINES
}

impl Queue {
    /// A kernel that changes each word of `target`, given operands of `len` words and some numbers.
    unsafe fn update(
        &self,
        kernel: &str,
        target: &mut CardSpan,
        operands: &[&CardSpan],
        len: usize,
        numbers: &[u64],
    ) {
        assert!(operands.iter().all(|operand| operand.words() == len));
        let addresses = std::iter::once(target.address())
            .chain(operands.iter().map(|operand| operand.address()));
        let parameters: Vec<u64> = addresses.chain(numbers.iter().copied()).collect();
        unsafe { self.launch(kernel, target.words(), &parameters) }
    }

    /// A kernel that makes `words` words from `source`.
    unsafe fn derive(
        &self,
        kernel: &str,
        words: usize,
        source: &CardSpan,
        numbers: &[u64],
    ) -> Buffer {
        let mut made = self.allocate(words);
        unsafe { self.update(kernel, &mut made, &[source], source.words(), numbers) };
        made
    }

    /// A kernel that makes `words` words from `bytes` of a generator's stream.
    unsafe fn draw(
        &self,
        kernel: &str,
        words: usize,
        prg: &mut Prg,
        bytes: usize,
        numbers: &[u64],
    ) -> Buffer {
        let made = self.allocate(words);
        let (key, first) = prg.delegate(bytes);
        let [low, high] = bytemuck::cast(*key);
        let parameters = Secret::concat(&[&[made.address(), low, high, first], numbers]);
        unsafe { self.launch(kernel, words.div_ceil(4), &parameters) };
        made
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
        unsafe { self.draw("uniform", words, prg, 4 * words, &[]) }
    }

    fn below(&self, prg: &mut Prg, bound: u16, words: usize) -> Buffer {
        assert!((2 * words).is_multiple_of(SQUARE) && bound > 0);
        unsafe { self.draw("below", words, prg, 8 * words, &[bound.into()]) }
    }

    fn sums(&self, sums: &[&[Term<'_, CardSpan>]]) -> Buffer {
        let len = |terms: &[Term<'_, CardSpan>]| terms[0].factors()[0].words();
        let results = self.allocate(sums.iter().map(|terms| len(terms)).sum());
        let mut start = 0;
        for terms in sums {
            let sum = &results[start..start + len(terms)];
            start += sum.words();
            assert!(terms.len() <= MOST_TERMS);
            let mut parameters = vec![sum.address()];
            for factor in terms.iter().flat_map(|term| term.factors()) {
                assert_eq!(factor.words(), sum.words());
                parameters.push(factor.address());
            }
            parameters.resize(1 + 2 * MOST_TERMS, 0);
            unsafe { self.launch("sum_of_products", sum.words(), &parameters) }
        }
        results
    }

    fn add(&self, field: Field, target: &mut CardSpan, source: &CardSpan) {
        unsafe {
            self.update(
                "add_residues",
                target,
                &[source],
                target.words(),
                &[field.prime().into(), 0],
            )
        }
    }

    fn subtract(&self, field: Field, target: &mut CardSpan, source: &CardSpan) {
        unsafe {
            self.update(
                "add_residues",
                target,
                &[source],
                target.words(),
                &[field.prime().into(), 1],
            )
        }
    }

    fn narrow(&self, residues: &CardSpan) -> Buffer {
        unsafe { self.derive("narrow", residues.words() / 2, residues, &[]) }
    }

    fn widen(&self, bytes: &CardSpan) -> Buffer {
        unsafe { self.derive("widen", 2 * bytes.words(), bytes, &[]) }
    }

    fn above(&self, counts: &CardSpan, limit: u16) -> Buffer {
        unsafe { self.derive("above", bit_words(counts.words()), counts, &[limit.into()]) }
    }

    fn complement(&self, modulus: u16, residues: &mut CardSpan, bits: &CardSpan) {
        unsafe {
            self.update(
                "complement",
                residues,
                &[bits],
                bit_words(2 * residues.words()),
                &[modulus.into()],
            )
        }
    }

    fn either(&self, modulus: u16, is_second: bool, dealt: &mut CardSpan, bits: [&CardSpan; 4]) {
        unsafe {
            self.update(
                "either",
                dealt,
                &bits,
                bit_words(2 * dealt.words()),
                &[modulus.into(), is_second.into()],
            )
        }
    }

    fn planes(&self, function: &Affine, counts: &CardSpan, wraps: &CardSpan) -> Buffer {
        assert!(counts.words() == 2 * wraps.words() && function.width <= 32);
        let words = bit_words(counts.words());
        let planes = self.allocate(function.width * words);
        let weights = function
            .weights
            .map(|weight| u64::from(weight.high) << 16 | u64::from(weight.low));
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
        let mut picked = self.write(&numbers);
        unsafe { self.update("pick_lines", &mut picked, &[bits], bits.words(), &[]) };
        picked
    }
}
