//! Parameters from the length and bounds.

use std::f64::consts::{E, PI, TAU};

use veilmatch_kernels::ntt::Modulus;

use crate::Error;

/// How hard the lattice problem must be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    /// At least 128 bits against a quantum attacker, by the core-SVP estimate.
    Standard,
    /// At least 192 bits, with noise widths from κ = 256 in place of 128.
    High,
}

/// A ring, moduli and noise widths under which every inner product within the bounds decrypts.
#[derive(Clone, Debug, PartialEq)]
pub struct Parameters {
    pub(crate) length: usize,
    /// Of a message's entries, and of a key's.
    pub(crate) bounds: [i64; 2],
    pub(crate) degree: usize,
    pub(crate) moduli: Vec<Modulus>,
    /// Of the master secret, the encryption randomness, and the noise on each entry.
    pub(crate) deviations: [f64; 3],
    /// How many bytes of each entry's ciphertext are kept: 4 or 8.
    pub(crate) kept_bytes: usize,
}

/// An entry's noise stays within this many deviations, except with probability under 2⁻¹⁴⁰.
const TAIL: f64 = 14.0;

/// What a level asks of its parameters.
struct Demands {
    statistical_bits: f64,
    quantum_bits: f64,
    /// The degree is at least 2 to this.
    least_power: u32,
}

impl Level {
    fn demands(self) -> Demands {
        match self {
            Self::Standard => Demands {
                statistical_bits: 128.0,
                quantum_bits: 128.0,
                least_power: 12,
            },
            Self::High => Demands {
                statistical_bits: 256.0,
                quantum_bits: 192.0,
                least_power: 13,
            },
        }
    }
}

impl Parameters {
    /// The longest vector.
    pub(crate) const MAX_LENGTH: usize = 1 << 16;

    /// The smallest parameters for vectors of `length` entries, with messages and keys whose entries
    /// are at most these bounds in size.
    pub fn derive(
        length: usize,
        message_bound: u32,
        key_bound: u32,
        level: Level,
    ) -> Result<Self, Error> {
        let entries = length as f64;
        let [x, y] = [message_bound, key_bound].map(f64::from);
        let refusal = || {
            Error::Input(format!(
                "no parameters serve {length} entries with bounds {message_bound} and {key_bound}"
            ))
        };
        if !(1..=Self::MAX_LENGTH).contains(&length)
            || !(1.0..=65536.0).contains(&x.max(y))
            || x.min(y) == 0.0
        {
            return Err(refusal());
        }
        let Demands {
            statistical_bits,
            quantum_bits,
            least_power,
        } = level.demands();
        let secret = (2.0 * x * entries.sqrt()).floor() + 1.0;
        let budget = 0.999 / (2.0 * (2.0 * entries * x * y + 1.0));
        let candidates = (least_power..=15).filter_map(|power| {
            let degree = 1usize << power;
            let randomness =
                (2.0 * statistical_bits * (entries + 2.0)).sqrt() * degree as f64 * secret;
            let deviations = [secret, randomness, 2.0 * randomness];
            let noise = TAIL
                * (2.0 * degree as f64 * (secret * randomness).powi(2) + deviations[2].powi(2))
                    .sqrt();
            let moduli: Vec<Modulus> = Modulus::for_length(degree).take(8).collect();
            // As fractions of the modulus: the noise, and what keeping only the top bytes loses.
            let fits = |&(count, bytes): &(usize, usize)| {
                let modulus: f64 = moduli[..count]
                    .iter()
                    .map(|modulus| f64::from(modulus.prime()))
                    .product();
                (entries * y + 1.0)
                    * (noise / modulus
                        + if bytes == 4 { 2f64.powi(-33) } else { 0.0 }
                        + 2f64.powi(-59))
                    < budget
            };
            let (count, kept_bytes) = (1..=moduli.len())
                .flat_map(|count| [(count, 4), (count, 8)])
                .find(fits)?;
            let bounds = [message_bound, key_bound].map(i64::from);
            Some(Self {
                length,
                bounds,
                degree,
                moduli: moduli[..count].to_vec(),
                deviations,
                kept_bytes,
            })
        });
        let mut candidates =
            candidates.filter(|parameters| parameters.deviations[2] < 2f64.powi(48));
        candidates
            .find(|parameters| parameters.security_bits()[1] >= quantum_bits)
            .ok_or_else(refusal)
    }

    /// The ring's degree, which is also the most vectors that one ciphertext holds.
    pub fn degree(&self) -> usize {
        self.degree
    }

    /// The three noise widths.
    pub fn deviations(&self) -> [f64; 3] {
        self.deviations
    }

    /// The size of the modulus.
    pub fn modulus_bits(&self) -> f64 {
        self.moduli
            .iter()
            .map(|modulus| f64::from(modulus.prime()).log2())
            .sum()
    }

    /// Classical and quantum core-SVP costs of the primal attack. The scheme's proof rests on RLWE
    /// with deviation 1, however wide its own noise is.
    pub fn security_bits(&self) -> [f64; 2] {
        let degree = self.degree as f64;
        let modulus = self.modulus_bits();
        let succeeds = |block: f64| {
            let slope =
                ((PI * block).powf(1.0 / block) * block / (TAU * E)).log2() / (2.0 * (block - 1.0));
            let dimension = (degree * modulus / slope).sqrt().max(degree + 1.0);
            block.sqrt().log2()
                <= (2.0 * block - dimension) * slope + modulus * (dimension - degree) / dimension
        };
        let block = (50..)
            .map(f64::from)
            .find(|&block| succeeds(block))
            .unwrap_or(f64::INFINITY);
        [0.292 * block, 0.265 * block]
    }

    /// At least as many as the values of an inner product, and no multiple of a prime, under which
    /// messages would vanish.
    pub(crate) fn plaintexts(&self) -> u64 {
        let least = 2 * self.length as u64 * (self.bounds[0] * self.bounds[1]).unsigned_abs() + 1;
        (least..)
            .find(|count| {
                self.moduli
                    .iter()
                    .all(|modulus| count % u64::from(modulus.prime()) != 0)
            })
            .unwrap_or(least)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_plaintext_space_avoids_the_primes() {
        let parameters = Parameters::derive(4096, 172, 95, Level::Standard).unwrap();
        assert_eq!(
            (parameters.moduli[0].prime(), parameters.plaintexts()),
            (133_857_281, 133_857_282)
        );
    }
}
