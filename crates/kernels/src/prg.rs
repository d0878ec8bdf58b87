//! Pseudorandom bytes, bits and residues from AES-128 in counter mode.

use aes::Aes128Enc;
use aes::cipher::{Array, BlockCipherEncrypt, KeyInit};
use bytemuck::Pod;
use zeroize::Zeroizing;

use crate::{Backend, Secret};

/// A stream of pseudorandom values. It cannot be cloned, so no value is drawn twice.
///
/// Two generators with one key agree as long as they are asked for the same things in the same
/// order, on any back end.
pub struct Prg {
    /// Boxed, so that moving a generator leaves no copy of its key behind.
    cipher: Box<Aes128Enc>,
    counter: u64,
    backend: Backend,
}

impl Prg {
    /// A generator keyed by the operating system.
    ///
    /// # Panics
    /// If the operating system has no randomness to give. Nothing is safe without it.
    pub fn from_os() -> Self {
        let mut key = Zeroizing::new([0; 16]);
        getrandom::fill(&mut *key).expect("the operating system gave no randomness");
        Self::from_key(&key)
    }

    /// The generator that `key` determines.
    pub fn from_key(key: &[u8; 16]) -> Self {
        Self { cipher: Box::new(Aes128Enc::new(key.into())), counter: 0, backend: Backend::best() }
    }

    /// An independent generator, for another thread.
    pub fn fork(&mut self) -> Self {
        let mut key = Zeroizing::new([0; 16]);
        self.fill(&mut *key);
        Self::from_key(&key)
    }

    /// Overwrites `values` with uniform bits.
    pub fn fill<T: Pod>(&mut self, values: &mut [T]) {
        let (blocks, tail) = bytemuck::cast_slice_mut::<T, u8>(values).as_chunks_mut::<16>();
        // Runs short enough that the counters are still in the first-level cache when encrypted.
        for run in blocks.chunks_mut(1024) {
            let first = self.counter;
            self.counter += run.len() as u64;
            self.backend.run(
                #[inline(always)]
                || {
                    for (offset, block) in run.iter_mut().enumerate() {
                        *block = bytemuck::cast([first.wrapping_add(offset as u64), 0]);
                    }
                },
            );
            self.cipher.encrypt_blocks(Array::cast_slice_from_core_mut(run));
        }
        if !tail.is_empty() {
            let mut block = Zeroizing::new([0u8; 16]);
            self.fill(&mut *block);
            tail.copy_from_slice(&block[..tail.len()]);
        }
    }

    /// `len` uniform values.
    pub fn uniform<T: Pod>(&mut self, len: usize) -> Secret<T> {
        let mut values = Secret::zeroed(len);
        self.fill(&mut values);
        values
    }

    /// `len` values, exactly uniform below `bound`.
    pub fn below(&mut self, bound: u16, len: usize) -> Secret<u16> {
        const RUN: usize = 1024;
        let mut values = Secret::zeroed(len);
        let mut raw = Secret::<u16>::zeroed(2 * len.min(RUN));
        for run in values.chunks_mut(RUN) {
            let raw = &mut raw[..2 * run.len()];
            // Rejections are so rare that drawing a whole run again is cheaper than compacting it.
            loop {
                self.fill(raw);
                if scale_below(self.backend, bound, raw, run) {
                    break;
                }
            }
        }
        values
    }
}

/// Lemire's method in 16-bit lanes: each value is the top of a 32-bit draw times `bound`. `raw`
/// holds the draws' high halves, then their low halves. False if any draw must be rejected.
fn scale_below(backend: Backend, bound: u16, raw: &[u16], values: &mut [u16]) -> bool {
    let surplus = ((1u64 << 32) % u64::from(bound)) as u16;
    let (highs, lows) = raw.split_at(values.len());
    backend.run(
        #[inline(always)]
        move || {
            let top = |half: u16| ((u32::from(half) * u32::from(bound)) >> 16) as u16;
            let mut rejected = 0u16;
            for ((value, &high), &low) in values.iter_mut().zip(highs).zip(lows) {
                let middle = high.wrapping_mul(bound).wrapping_add(top(low));
                *value = top(high).wrapping_add(u16::from(middle < top(low)));
                rejected |= u16::from((middle == 0) & (low.wrapping_mul(bound) < surplus));
            }
            rejected == 0
        },
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stream_is_aes_of_a_counter() {
        let stream = Prg::from_key(&[0; 16]).uniform::<u8>(16 * 3000 + 5);
        assert_eq!(stream[..4], [0x66, 0xe9, 0x4b, 0xd4], "AES-128 of the zero block under the zero key");
        for (counter, drawn) in stream.chunks(16).enumerate() {
            let mut block = (counter as u128).to_le_bytes().into();
            Aes128Enc::new(&[0; 16].into()).encrypt_block(&mut block);
            assert_eq!(drawn, &block[..drawn.len()]);
        }
    }

    #[test]
    fn generators_from_the_system_and_forks_differ() {
        let mut parent = Prg::from_os();
        let draws =
            [parent.fork(), parent.fork(), parent, Prg::from_os()].map(|mut prg| prg.uniform::<u128>(1)[0]);
        assert_eq!(std::collections::HashSet::from(draws).len(), 4);
    }

    #[test]
    fn scaling_rejects_exactly_the_surplus() {
        for (bound, backend) in
            [1, 200, 36097].into_iter().flat_map(|b| Backend::available().into_iter().map(move |k| (b, k)))
        {
            for value in [0, 1, 77, u64::from(bound) - 1] {
                let first = (value << 32).div_ceil(bound.into()) as u32;
                for draw in [first.wrapping_sub(1), first, first + 1] {
                    let product = u64::from(draw) * u64::from(bound);
                    let mut scaled = [0];
                    let accepted =
                        scale_below(backend, bound, &[(draw >> 16) as u16, draw as u16], &mut scaled);
                    assert_eq!(u64::from(scaled[0]), product >> 32);
                    assert_eq!(accepted, product % (1 << 32) >= (1 << 32) % u64::from(bound));
                }
            }
        }
    }

    #[test]
    fn residues_are_evenly_spread() {
        let mut counts = vec![0f64; 25601];
        for &value in Prg::from_key(&[1; 16]).below(25601, 25601 * 100).iter() {
            counts[usize::from(value)] += 1.0;
        }
        let chi_squared: f64 = counts.iter().map(|count| (count - 100.0).powi(2) / 100.0).sum();
        assert!((chi_squared - 25600.0).abs() < 5.0 * (2.0 * 25600f64).sqrt(), "{chi_squared}");
    }
}
