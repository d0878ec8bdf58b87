//! Exact signs of affine functions of two shared residues.
//!
//! To find the sign of a value that is shared modulo m, each holder writes its share as a fraction
//! of m in 32-bit fixed point, where wrapping is reduction. The value is negative exactly if the
//! fractions add up to a half or more, and a ripple carry over their top bits finds that.

use veilmatch_kernels::Field;
use veilmatch_kernels::device::{Affine, Device, Fraction, SQUARE_LINES, Span, Term};

use crate::{AdditivePairs, Circuit, Duty, Error, HolderBits, HolderPairs};

/// An affine function of a pair's low residue, its high one and that one's [`Wraps`].
pub struct Form(Affine);

/// The holders' additive shares, modulo a small number, of whether their shares of each high residue
/// add up past the prime. Subtracting that many primes lifts the residue to a larger modulus.
pub struct Wraps<D: Device>(D::Buffer);

/// One holder's numbers, to be added to the other's: each one's top bits, a plane for each bit.
pub struct Addend<D: Device> {
    /// Lowest first.
    pub(crate) planes: D::Buffer,
    /// At least two.
    pub(crate) width: usize,
}

/// `numerator / modulus` modulo 1, rounded down to 48 bits.
pub(crate) fn fraction(numerator: i64, modulus: i64) -> Fraction {
    let fixed = (i128::from(numerator.rem_euclid(modulus)) << 48) / i128::from(modulus);
    Fraction {
        high: (fixed >> 16) as u32,
        low: fixed as u16,
    }
}

impl Form {
    /// In units of 2⁻³², the most by which the holders' six products and the constant fall short:
    /// under two for each product, and under one for the constant.
    const ROUNDING: u64 = 13;

    /// The function `weights · (low, high, wraps) + constant` modulo `modulus`, which is below 2²⁶.
    /// Its value must be at least -modulus/2 and at most modulus/2 - 3/2.
    pub fn new(modulus: i64, weights: [i64; 3], constant: i64) -> Self {
        // Keeping `width` bits of two fractions loses under two units of the last place, and rounding
        // a little more. Adding one unit and that little keeps zero non-negative. One step of the
        // value, 2³²/modulus, must outweigh it to keep -1 negative.
        let slack = |width: usize| (1 << (32 - width)) + Self::ROUNDING;
        let is_enough = |&width: &usize| slack(width) * modulus.unsigned_abs() < 1 << 32;
        let width = (2..32).find(is_enough).expect("a modulus below 2²⁶");
        let offset = fraction(constant, modulus)
            .high
            .wrapping_add(slack(width) as u32);
        Self(Affine {
            weights: weights.map(|weight| fraction(weight, modulus)),
            offset,
            width,
        })
    }

    /// For pairs that are each one word: a term of a 32-bit fraction of `modulus`, to which `constant` is
    /// added. The terms must fall short by no more than six products do.
    pub(crate) fn of_fraction(modulus: i64, constant: i64) -> Self {
        let Self(affine) = Self::new(modulus, [0; 3], constant);
        let weights = [1, 1 << 16, 0].map(|high| Fraction { high, low: 0 });
        Self(Affine { weights, ..affine })
    }

    /// Negative where the high residue, which is below half the prime, is below `minimum`, which is at least 1.
    pub fn high_below(field: Field, minimum: usize) -> Self {
        Self::new(field.prime().into(), [0, 1, 0], -(minimum as i64))
    }

    /// This party's part of the value, for [`Circuit::top_bit`]. Only the first holder adds the constant.
    pub fn addend<D: Device>(
        &self,
        circuit: &Circuit<'_, D>,
        pairs: &HolderPairs<D>,
        wraps: &Wraps<D>,
    ) -> Addend<D> {
        self.addend_with(circuit, &pairs.0, &wraps.0)
    }

    fn addend_with<D: Device>(
        &self,
        circuit: &Circuit<'_, D>,
        pairs: &D::Span,
        wraps: &D::Span,
    ) -> Addend<D> {
        let width = self.0.width;
        let device = &circuit.device;
        let planes = match circuit.duty {
            Duty::First => device.planes(&self.0, pairs, wraps),
            Duty::Second => device.planes(
                &Affine {
                    offset: 0,
                    ..self.0
                },
                pairs,
                wraps,
            ),
            Duty::Helper => device.placeholder(width * pairs.words() / SQUARE_LINES),
        };
        Addend { planes, width }
    }

    /// Whether the value is negative, for a form that gives wraps no weight.
    pub fn is_negative<D: Device>(
        &self,
        circuit: &mut Circuit<'_, D>,
        pairs: &HolderPairs<D>,
    ) -> Result<HolderBits<D>, Error> {
        // With no weight, any words will do for the wraps.
        let any_words = &pairs.0[0..pairs.0.words() / 2];
        circuit.top_bit(self.addend_with(circuit, &pairs.0, any_words))
    }
}

impl<D: Device> Circuit<'_, D> {
    /// The helper gives its terms to the second holder, under a pad that the first one subtracts.
    pub fn hand_over(
        &mut self,
        field: Field,
        AdditivePairs(mut pairs): AdditivePairs<D>,
    ) -> Result<HolderPairs<D>, Error> {
        let words = pairs.words();
        match self.duty {
            Duty::First => {
                let pad = self.pad_below(self.helper, field.prime(), words);
                self.device.subtract(field, &mut pairs, &pad);
            }
            Duty::Second => {
                let handed = self.receive(self.helper, words)?;
                self.device.add(field, &mut pairs, &handed);
            }
            Duty::Helper => {
                let mut handed = self.pad_below(self.first, field.prime(), words);
                self.device.add(field, &mut handed, &pairs);
                self.send(self.second, handed)?;
            }
        }
        Ok(HolderPairs(pairs))
    }

    /// The wraps of the high residues, modulo `modulus`.
    ///
    /// Each high residue must be below p/2. Its two shares then add up past p exactly if either is
    /// above p/2, which is the OR of one private bit from each holder. The holders swap those bits
    /// under pads, and the helper deals them additive shares of the two pads' product.
    pub fn wraps(
        &mut self,
        field: Field,
        pairs: &HolderPairs<D>,
        modulus: u16,
    ) -> Result<Wraps<D>, Error> {
        let residue_words = pairs.0.words() / 2;
        let bit_words = pairs.0.words() / SQUARE_LINES;
        let fits_a_byte = modulus <= 256;
        if self.duty == Duty::Helper {
            let first_pad = self.pad(self.first, bit_words);
            let second_pad = self.pad(self.second, bit_words);
            let product = self.device.sums(&[&[Term::And(&first_pad, &second_pad)]]);
            let mut dealt = self.pad_below(self.first, modulus, residue_words);
            self.device.complement(modulus, &mut dealt, &product);
            self.send(
                self.second,
                if fits_a_byte {
                    self.device.narrow(&dealt)
                } else {
                    dealt
                },
            )?;
            return Ok(Wraps(self.device.placeholder(0)));
        }

        let is_high = self.device.above(&pairs.0, field.prime() / 2);
        let pad = self.pad(self.helper, bit_words);
        let sent = self.xor(&pad, &is_high);
        self.send(self.other_holder(), self.device.copy(&sent))?;
        let mut share = match self.duty {
            Duty::First => self.pad_below(self.helper, modulus, residue_words),
            _ if fits_a_byte => self
                .device
                .widen(&*self.receive(self.helper, residue_words / 2)?),
            _ => self.receive(self.helper, residue_words)?,
        };
        let received = self.receive(self.other_holder(), bit_words)?;
        self.device.either(
            modulus,
            self.duty == Duty::Second,
            &mut share,
            [&is_high, &pad, &sent, &received],
        );
        Ok(Wraps(share))
    }
}
