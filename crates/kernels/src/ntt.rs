//! The negacyclic number-theoretic transform modulo primes below 2²⁷.
//!
//! Sixteen polynomials are transformed side by side, one to a lane, so that no stage needs a shuffle
//! and the same code vectorises fully on every back end.

use crate::Kernel;

/// How many polynomials are handled together.
pub const POLYNOMIALS: usize = 16;

/// One coefficient of each polynomial.
pub type Lanes<T = u32> = [T; POLYNOMIALS];

/// A prime below 2²⁷. Arithmetic takes the same time for all operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Modulus {
    prime: u32,
    one: Factor,
    /// 2³² modulo the prime.
    word: Factor,
}

/// A residue with Shoup's quotient, which makes multiplying by it cheap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Factor(u32, u32);

impl Factor {
    fn new(value: u32, prime: u32) -> Self {
        Self(value, ((u64::from(value) << 32) / u64::from(prime)) as u32)
    }
}

impl Modulus {
    /// The primes below 2²⁷ that allow a transform of this length, largest first.
    pub fn for_length(length: usize) -> impl Iterator<Item = Self> {
        let candidates = (1..(1 << 26) / length as u32)
            .rev()
            .map(move |multiple| multiple * 2 * length as u32 + 1);
        candidates
            .filter(|&number| (2..=number.isqrt()).all(|divisor| number % divisor != 0))
            .map(|prime| Self {
                prime,
                one: Factor::new(1, prime),
                word: Factor::new(((1u64 << 32) % u64::from(prime)) as u32, prime),
            })
    }

    /// The prime.
    #[inline(always)]
    pub fn prime(self) -> u32 {
        self.prime
    }

    /// Prepares a public residue.
    pub fn factor(self, value: u32) -> Factor {
        Factor::new(value, self.prime)
    }

    /// Any word times a factor, below twice the prime.
    #[inline(always)]
    fn times_lazily(self, value: u32, Factor(factor, quotient): Factor) -> u32 {
        let multiple = ((u64::from(value) * u64::from(quotient)) >> 32) as u32;
        value
            .wrapping_mul(factor)
            .wrapping_sub(multiple.wrapping_mul(self.prime))
    }

    /// Any word times a factor.
    #[inline(always)]
    pub fn times(self, value: u32, factor: Factor) -> u32 {
        below(self.times_lazily(value, factor), self.prime)
    }

    /// The sum of two residues.
    #[inline(always)]
    pub fn add(self, a: u32, b: u32) -> u32 {
        below(a.wrapping_add(b), self.prime)
    }

    /// Any 64-bit number's residue.
    #[inline(always)]
    pub fn reduce(self, value: u64) -> u32 {
        self.add(
            self.times((value >> 32) as u32, self.word),
            self.times(value as u32, self.one),
        )
    }

    /// The residue of a number of either sign, up to 2⁶¹ in size.
    #[inline(always)]
    pub fn reduce_signed(self, value: i64) -> u32 {
        self.reduce((u64::from(self.prime) << 35).wrapping_add_signed(value))
    }

    /// The product of any two words.
    #[inline(always)]
    pub fn mul(self, a: u32, b: u32) -> u32 {
        self.reduce(u64::from(a) * u64::from(b))
    }

    /// A power with a public exponent.
    pub(crate) fn pow(self, base: u32, exponent: u32) -> u32 {
        (0..32).rev().fold(1, |power, bit| {
            self.mul(
                self.mul(power, power),
                if exponent >> bit & 1 == 1 { base } else { 1 },
            )
        })
    }

    /// The inverse of a nonzero residue.
    pub fn inverse(self, value: u32) -> u32 {
        self.pow(value, self.prime - 2)
    }
}

/// Takes `bound` off a value that is under twice it, if it fits.
#[inline(always)]
fn below(value: u32, bound: u32) -> u32 {
    value.min(value.wrapping_sub(bound))
}

/// The transform of one length modulo one prime.
pub struct Ntt {
    /// The prime.
    pub modulus: Modulus,
    /// Powers of a root of -1 and of its inverse, in bit-reversed order.
    forward: Vec<Factor>,
    backward: Vec<Factor>,
}

impl Ntt {
    /// The length is a power of two from 2 to 2¹⁵, and the modulus is one of those for it.
    pub fn new(modulus: Modulus, length: usize) -> Self {
        assert!(length.is_power_of_two() && (2..=1 << 15).contains(&length));
        let mut roots = (2..modulus.prime)
            .map(|base| modulus.pow(base, (modulus.prime - 1) / (2 * length as u32)));
        let root = roots
            .find(|&root| modulus.pow(root, length as u32) == modulus.prime - 1)
            .expect("the prime fits the length");
        let table = |root| {
            let powers: Vec<u32> =
                std::iter::successors(Some(1), |&power| Some(modulus.mul(power, root)))
                    .take(length)
                    .collect();
            (0..length)
                .map(|index| {
                    modulus.factor(powers[index.reverse_bits() >> (usize::BITS - length.ilog2())])
                })
                .collect()
        };
        Self {
            modulus,
            forward: table(root),
            backward: table(modulus.inverse(root)),
        }
    }

    /// Takes residues to their spectrum, in bit-reversed order.
    pub fn forward(&self, kernel: Kernel, values: &mut [Lanes]) {
        assert_eq!(values.len(), self.forward.len());
        let modulus = self.modulus;
        kernel.run(
            #[inline(always)]
            move || {
                // Each stage adds under two primes, and 2³² holds thirty-two, so none reduces.
                for stage in 0..values.len().ilog2() {
                    let size = values.len() >> stage;
                    for (block, &twiddle) in values
                        .chunks_exact_mut(size)
                        .zip(&self.forward[1 << stage..])
                    {
                        butterflies(block, |a, b| {
                            let product = modulus.times_lazily(b, twiddle);
                            (
                                a.wrapping_add(product),
                                a.wrapping_add(2 * modulus.prime).wrapping_sub(product),
                            )
                        });
                    }
                }
                values
                    .as_flattened_mut()
                    .iter_mut()
                    .for_each(|value| *value = modulus.times(*value, modulus.one));
            },
        );
    }

    /// Undoes [`Self::forward`], but for a factor of the length. Given the sums of a spectrum's `m`
    /// equal runs instead, it gives `m` evenly spaced coefficients, with the same factor.
    pub fn backward(&self, kernel: Kernel, values: &mut [Lanes]) {
        assert!(values.len().is_power_of_two() && values.len() <= self.backward.len());
        let modulus = self.modulus;
        kernel.run(
            #[inline(always)]
            move || {
                for stage in (0..values.len().ilog2()).rev() {
                    let size = values.len() >> stage;
                    for (block, &twiddle) in values
                        .chunks_exact_mut(size)
                        .zip(&self.backward[1 << stage..])
                    {
                        butterflies(block, |a, b| {
                            (
                                modulus.add(a, b),
                                modulus
                                    .times(a.wrapping_add(modulus.prime).wrapping_sub(b), twiddle),
                            )
                        });
                    }
                }
            },
        );
    }
}

#[inline(always)]
fn butterflies(block: &mut [Lanes], butterfly: impl Fn(u32, u32) -> (u32, u32)) {
    let (first, second) = block.split_at_mut(block.len() / 2);
    for (first, second) in first.iter_mut().zip(second) {
        let mut a = *first;
        let mut b = *second;
        for lane in 0..POLYNOMIALS {
            (a[lane], b[lane]) = butterfly(a[lane], b[lane]);
        }
        (*first, *second) = (a, b);
        // Keeps the compiler from vectorising across rows, with gathers, in place of along them.
        std::hint::black_box(());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Prg;

    #[test]
    fn the_primes_for_4096_are_the_expected_three() {
        assert_eq!(
            Modulus::for_length(4096)
                .take(3)
                .map(Modulus::prime)
                .collect::<Vec<_>>(),
            [134_176_769, 134_111_233, 134_012_929]
        );
    }

    #[test]
    fn products_are_negacyclic_whole_and_at_spaced_coefficients() {
        for (length, kernel) in [2, 64, 1 << 15].into_iter().flat_map(|length| {
            Kernel::available()
                .into_iter()
                .map(move |kernel| (length, kernel))
        }) {
            let ntt = Ntt::new(Modulus::for_length(length).next().unwrap(), length);
            let modulus = ntt.modulus;
            let random = Prg::from_key(&[1; 16]).uniform::<u64>(length);
            // Lane 0 is random, and the others are all at the largest residue.
            let original: Vec<Lanes> = random
                .iter()
                .map(|&value| {
                    std::array::from_fn(|lane| {
                        if lane == 0 {
                            modulus.reduce(value)
                        } else {
                            modulus.prime - 1
                        }
                    })
                })
                .collect();
            let mut spectrum = original.clone();
            ntt.forward(kernel, &mut spectrum);
            for slots in [1, 2, length.min(32), length] {
                let sum = |run: &[Lanes]| {
                    [run.iter().fold(0, |sum, lanes| {
                        modulus.add(sum, modulus.mul(lanes[0], lanes[15]))
                    }); POLYNOMIALS]
                };
                let mut product: Vec<Lanes> = spectrum.chunks(length / slots).map(sum).collect();
                ntt.backward(kernel, &mut product);
                for slot in [0, slots / 2, slots - 1] {
                    let at = slot * length / slots;
                    let expected: i64 = (0..length)
                        .map(|i| i64::from(original[i][0]) * if i <= at { -1 } else { 1 })
                        .sum();
                    assert_eq!(
                        product[slot][3],
                        modulus.reduce_signed(expected * length as i64),
                        "{kernel}, {length}, {slots}"
                    );
                }
            }
        }
    }
}
