//! A garbled circuit with half gates (Zahur, Rosulek and Evans), written once for both sides.
//!
//! The garbler's wires are the labels that stand for zero, and the evaluator's the labels it holds.

use veilmatch_kernels::Secret;

use super::ot::Hasher;
use crate::Error;
use crate::fss::spread;

pub(super) type Wires = Secret<u128>;

fn xor(a: &[u128], b: &[u128]) -> Wires {
    Secret::from_fn(a.len(), |i| a[i] ^ b[i])
}

pub(super) enum Side<'a> {
    /// With Δ, and the tables that it writes.
    Garbler(u128, &'a mut Vec<u8>),
    /// With the tables that it has yet to read.
    Evaluator(&'a [u8]),
}

pub(super) struct Circuit<'a> {
    pub side: Side<'a>,
    pub hasher: &'a mut Hasher,
}

fn take<'a, const N: usize>(tables: &mut &'a [u8], count: usize) -> Result<&'a [[u8; N]], Error> {
    let Some(taken) = tables.split_off(..N * count) else {
        return Err(Error::Malformed("the garbled circuit"));
    };
    Ok(taken.as_chunks().0)
}

impl Circuit<'_> {
    /// Flips the wires for which the garbler's own `bit` is 1. That costs nothing.
    fn flip(&self, wires: &[u128], bit: impl Fn(usize) -> u64) -> Wires {
        match self.side {
            Side::Garbler(delta, _) => {
                Secret::from_fn(wires.len(), |i| wires[i] ^ delta & spread(bit(i).into()))
            }
            Side::Evaluator(_) => wires.into(),
        }
    }

    fn and(&mut self, a: &[u128], b: &[u128]) -> Result<Wires, Error> {
        let count = a.len();
        let inputs = Secret::concat(&[a, b]);
        let ones = self.flip(&inputs, |_| 1);
        Ok(match &mut self.side {
            Side::Garbler(delta, tables) => {
                let [zero, one] = self.hasher.hash([&inputs, &ones], 1);
                Secret::from_fn(count, |i| {
                    let rows = [
                        zero[i] ^ one[i] ^ *delta & spread(b[i]),
                        zero[count + i] ^ one[count + i] ^ a[i],
                    ];
                    tables.extend(rows.map(u128::to_le_bytes).as_flattened());
                    zero[i]
                        ^ rows[0] & spread(a[i])
                        ^ zero[count + i]
                        ^ (rows[1] ^ a[i]) & spread(b[i])
                })
            }
            Side::Evaluator(tables) => {
                let [hashes] = self.hasher.hash([&inputs], 1);
                let rows = take(tables, 2 * count)?;
                let row = |index: usize| u128::from_le_bytes(rows[index]);
                Secret::from_fn(count, |i| {
                    hashes[i]
                        ^ row(2 * i) & spread(a[i])
                        ^ hashes[count + i]
                        ^ (row(2 * i + 1) ^ a[i]) & spread(b[i])
                })
            }
        })
    }

    /// Whether each sum of two numbers is not negative. `theirs` has the evaluator's bits, a row of
    /// wires for each bit from the lowest, and `own` the garbler's numbers.
    pub fn not_negative(&mut self, theirs: &[u128], own: &[u64]) -> Result<Wires, Error> {
        let mut carry = Wires::zeroed(own.len());
        let bits = theirs.len() / own.len();
        for (bit, row) in theirs.chunks_exact(own.len()).enumerate().take(bits - 1) {
            // The next carry is the majority of the bits a, b and c: ((a ⊕ c) ∧ (b ⊕ c)) ⊕ c.
            let with_theirs = xor(row, &carry);
            let with_own = self.flip(&carry, |i| own[i] >> bit);
            carry = xor(&self.and(&with_theirs, &with_own)?, &carry);
        }
        // The answer is the opposite of the sum's top bit, a ⊕ b ⊕ c.
        let top_row = &theirs[(bits - 1) * own.len()..];
        Ok(self.flip(&xor(top_row, &carry), |i| !own[i] >> (bits - 1)))
    }

    /// The OR of all the wires.
    pub fn any(&mut self, mut wires: Wires) -> Result<Wires, Error> {
        while wires.len() > 1 {
            let (pairs, odd) = wires.split_at(wires.len() & !1);
            let (a, b) = pairs.split_at(pairs.len() / 2);
            let either = xor(&xor(a, b), &self.and(a, b)?);
            wires = Secret::concat(&[&either, odd]);
        }
        Ok(wires)
    }

    /// An additive share of how many wires are 1.
    pub fn count(&mut self, wires: &[u128]) -> Result<u32, Error> {
        let ones = self.flip(wires, |_| 1);
        let mut sum = 0u32;
        match &mut self.side {
            Side::Garbler(_, tables) => {
                // The label whose lowest bit is clear stands for its hash, and the other for a correction more.
                let [zero, one] = self.hasher.hash([wires, &ones], 1);
                for (i, &wire) in wires.iter().enumerate() {
                    let swap = (zero[i] ^ one[i]) & spread(wire);
                    let bit = wire as u32 & 1;
                    let clear = (zero[i] ^ swap) as u32;
                    let set = (one[i] ^ swap) as u32;
                    let correction = clear
                        .wrapping_sub(set)
                        .wrapping_add(1)
                        .wrapping_sub(2 * bit);
                    tables.extend(correction.to_le_bytes());
                    sum = sum.wrapping_add(bit).wrapping_sub(clear);
                }
            }
            Side::Evaluator(tables) => {
                let [hashes] = self.hasher.hash([wires], 1);
                let corrections = take(tables, wires.len())?;
                for (i, &wire) in wires.iter().enumerate() {
                    sum = sum
                        .wrapping_add(hashes[i] as u32)
                        .wrapping_add(u32::from_le_bytes(corrections[i]) & spread(wire) as u32);
                }
            }
        }
        Ok(sum)
    }
}
