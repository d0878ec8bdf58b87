//! Opening the OR of many shared bits, without a gate for each.
//!
//! A public random linear map takes the bits to 64, a secret one hides those, and the result is zero
//! or uniform. It is wrongly zero with probability under 2⁻⁶², and never wrongly anything else.

use veilmatch_kernels::{Prg, Secret};

use crate::{Circuit, Error, HolderBits};

/// A fresh public linear map of `bits` to 64, which is uniform unless they are all zero. Being
/// linear, it takes XOR shares of the bits to XOR shares of the digest.
pub fn random_digest(coins: &mut Prg, bits: &[u32]) -> u64 {
    let mut parities = Secret::<u32>::zeroed(64);
    for run in bits.chunks(64) {
        for (coefficients, word) in coins.uniform::<[u32; 64]>(run.len()).iter().zip(run) {
            for (parity, coefficient) in parities.iter_mut().zip(coefficients) {
                *parity ^= coefficient & word;
            }
        }
    }
    parities.iter().fold(0, |digest, parity| {
        digest << 1 | u64::from(parity.count_ones() & 1)
    })
}

impl Circuit<'_> {
    /// Opens whether each 64-bit value is nonzero, and nothing else about it. What is opened is its
    /// product with a secret random matrix of 64 by 64 bits.
    pub fn open_nonzero(&mut self, values: &HolderBits) -> Result<Vec<bool>, Error> {
        let values: &[[u32; 2]] = values.0.view();
        let repeated: HolderBits = HolderBits(Secret::from_fn(128 * values.len(), |word| {
            values[word / 128][word % 2]
        }));
        let matrices = self.random(repeated.0.len());
        let products = self.and(&repeated, &matrices)?;

        // A parity is linear too, so each holder takes that of its own share of each row.
        let rows: &[[[u32; 2]; 64]] = products.0.view();
        let parity = |[low, high]: &[u32; 2]| u64::from((low ^ high).count_ones() & 1);
        let hidden = Secret::from_fn(values.len(), |index| {
            rows[index]
                .iter()
                .fold(0, |value, row| value << 1 | parity(row))
        });
        let opened = self.open(HolderBits(hidden.view().into()))?;
        Ok(opened
            .as_chunks::<2>()
            .0
            .iter()
            .map(|&value| value != [0, 0])
            .collect())
    }
}
