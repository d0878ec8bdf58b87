//! Pseudorandom bytes, bits and residues from AES in counter mode.

use aes::cipher::consts::U16;
use aes::cipher::{Array, BlockCipherEncrypt, KeyInit};
use aes::{Aes128Enc, Aes256Enc};
use bytemuck::Pod;
use zeroize::Zeroizing;

use crate::{Kernel, Secret};

/// A stream of pseudorandom values. It cannot be cloned, so no value is drawn twice.
///
/// Two generators with one key agree as long as they are asked for the same things in the same
/// order, on any back end.
pub struct Prg {
    /// Boxed, so that moving a generator leaves no copy of its key behind.
    keys: Box<(Aes128Enc, Zeroizing<[u8; 16]>)>,
    counter: u64,
    kernel: Kernel,
    /// Whether its key goes back to the operating system, so that nobody expects to repeat its stream.
    is_from_os: bool,
}

impl Prg {
    /// A generator keyed by the operating system.
    ///
    /// # Panics
    /// If the operating system has no randomness to give. Nothing is safe without it.
    pub fn from_os() -> Self {
        Self {
            is_from_os: true,
            ..Self::from_key(&key_from_os())
        }
    }

    /// The generator that `key` determines.
    pub fn from_key(key: &[u8; 16]) -> Self {
        Self {
            keys: Box::new((Aes128Enc::new(key.into()), Zeroizing::new(*key))),
            counter: 0,
            kernel: Kernel::best(),
            is_from_os: false,
        }
    }

    /// An independent generator, for another thread.
    pub fn fork(&mut self) -> Self {
        let mut key = Zeroizing::new([0; 16]);
        self.fill(&mut *key);
        Self {
            is_from_os: self.is_from_os,
            ..Self::from_key(&key)
        }
    }

    /// An independent generator with a key of 256 bits. This one's key has too few to supply them,
    /// so they come from the operating system, unless this stream is one that a caller's key determines.
    pub fn wide(&mut self) -> WidePrg {
        if self.is_from_os {
            return WidePrg::from_key(&key_from_os());
        }
        WidePrg::from_key(&self.uniform(1)[0])
    }

    /// Overwrites `values` with uniform bits.
    pub fn fill<T: Pod>(&mut self, values: &mut [T]) {
        let (_, first) = self.delegate(size_of_val(values));
        self.encrypt(first, 0, bytemuck::cast_slice_mut(values));
    }

    /// Skips this many bytes, and gives the key and first counter for another device to draw them with.
    pub fn delegate(&mut self, bytes: usize) -> (&[u8; 16], u64) {
        let first = self.counter;
        self.counter += bytes.div_ceil(16) as u64;
        (&self.keys.1, first)
    }

    fn encrypt(&self, first: u64, attempt: u64, bytes: &mut [u8]) {
        encrypt_counters(&self.keys.0, self.kernel, first, attempt, bytes);
    }

    /// `len` uniform values.
    pub fn uniform<T: Pod>(&mut self, len: usize) -> Secret<T> {
        let mut values = Secret::zeroed(len);
        self.fill(&mut values);
        values
    }

    /// `len` values, exactly uniform below `bound`.
    pub fn below(&mut self, bound: u16, len: usize) -> Secret<u16> {
        let mut values = Secret::zeroed(len);
        self.fill_below(bound, &mut values);
        values
    }

    /// Each value takes four bytes of the stream. A rejected draw is made again at the same
    /// counter with the next attempt, so that no value depends on the fate of another.
    pub(crate) fn fill_below(&mut self, bound: u16, values: &mut [u16]) {
        const RUN: usize = 1024;
        let mut raw = Secret::<u16>::zeroed(2 * values.len().min(RUN));
        for run in values.chunks_mut(RUN) {
            let raw = &mut raw[..2 * run.len()];
            let first = self.counter;
            let len = run.len();
            self.fill(raw);
            if scale_below(self.kernel, bound, raw, run) {
                continue;
            }
            let draw = |at: usize| u32::from(raw[at]) << 16 | u32::from(raw[len + at]);
            let mut rejected: Vec<_> = (0..len)
                .filter(|&at| draw(at).wrapping_mul(bound.into()) < surplus(bound).into())
                .collect();
            for attempt in 1.. {
                self.encrypt(first, attempt, bytemuck::cast_slice_mut(raw));
                rejected.retain(|&at| {
                    !scale_below(
                        self.kernel,
                        bound,
                        &[raw[at], raw[len + at]],
                        &mut run[at..=at],
                    )
                });
                if rejected.is_empty() {
                    break;
                }
            }
        }
    }
}

/// A stream from AES-256, for secrets that must resist a quantum computer. That would find a key of
/// 128 bits in about 2⁶⁴ steps. [`Prg::wide`] gives one.
pub struct WidePrg {
    /// Boxed, so that moving a generator leaves no copy of its key behind.
    cipher: Box<Aes256Enc>,
    counter: u64,
}

impl WidePrg {
    fn from_key(key: &[u8; 32]) -> Self {
        Self {
            cipher: Box::new(Aes256Enc::new(key.into())),
            counter: 0,
        }
    }

    /// An independent generator, for another thread.
    pub fn fork(&mut self) -> Self {
        Self::from_key(&self.uniform(1)[0])
    }

    /// Overwrites `values` with uniform bits.
    pub fn fill<T: Pod>(&mut self, values: &mut [T]) {
        encrypt_counters(
            &*self.cipher,
            Kernel::best(),
            self.counter,
            0,
            bytemuck::cast_slice_mut(values),
        );
        self.counter += size_of_val(values).div_ceil(16) as u64;
    }

    /// `len` uniform values.
    pub fn uniform<T: Pod>(&mut self, len: usize) -> Secret<T> {
        let mut values = Secret::zeroed(len);
        self.fill(&mut values);
        values
    }
}

fn key_from_os<const BYTES: usize>() -> Zeroizing<[u8; BYTES]> {
    let mut key = Zeroizing::new([0; BYTES]);
    getrandom::fill(&mut *key).expect("the operating system gave no randomness");
    key
}

/// The blocks `[first, attempt]`, `[first + 1, attempt]` and so on, encrypted.
fn encrypt_counters(
    cipher: &impl BlockCipherEncrypt<BlockSize = U16>,
    kernel: Kernel,
    mut first: u64,
    attempt: u64,
    bytes: &mut [u8],
) {
    let (blocks, tail) = bytes.as_chunks_mut::<16>();
    // Runs short enough that the counters are still in the first-level cache when encrypted.
    for run in blocks.chunks_mut(1024) {
        kernel.run(
            #[inline(always)]
            || {
                for (offset, block) in run.iter_mut().enumerate() {
                    *block = bytemuck::cast([first.wrapping_add(offset as u64), attempt]);
                }
            },
        );
        cipher.encrypt_blocks(Array::cast_slice_from_core_mut(run));
        first += run.len() as u64;
    }
    if !tail.is_empty() {
        let mut block = Zeroizing::new([0u8; 16]);
        encrypt_counters(cipher, kernel, first, attempt, &mut *block);
        tail.copy_from_slice(&block[..tail.len()]);
    }
}

/// How many 32-bit draws are left over when each value below `bound` gets the same number.
#[inline(always)]
fn surplus(bound: u16) -> u16 {
    ((1u64 << 32) % u64::from(bound)) as u16
}

/// Lemire's method in 16-bit lanes: each value is the top of a 32-bit draw times `bound`. `raw`
/// holds the draws' high halves, then their low halves. False if any draw must be rejected.
fn scale_below(kernel: Kernel, bound: u16, raw: &[u16], values: &mut [u16]) -> bool {
    let surplus = surplus(bound);
    let (highs, lows) = raw.split_at(values.len());
    kernel.run(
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
        assert_eq!(
            stream[..4],
            [0x66, 0xe9, 0x4b, 0xd4],
            "AES-128 of the zero block under the zero key"
        );
        for (counter, drawn) in stream.chunks(16).enumerate() {
            let mut block = (counter as u128).to_le_bytes().into();
            Aes128Enc::new(&[0; 16].into()).encrypt_block(&mut block);
            assert_eq!(drawn, &block[..drawn.len()]);
        }
    }

    #[test]
    fn generators_from_the_system_and_forks_differ() {
        let mut parent = Prg::from_os();
        let draws = [parent.fork(), parent.fork(), parent, Prg::from_os()]
            .map(|mut prg| prg.uniform::<u128>(1)[0]);
        assert_eq!(std::collections::HashSet::from(draws).len(), 4);
    }

    #[test]
    fn a_wide_stream_is_aes_256_and_repeats_no_block() {
        let mut wide = WidePrg::from_key(&[0; 32]);
        assert_eq!(
            *wide.uniform::<u8>(4),
            [0xdc, 0x95, 0xc0, 0x78],
            "AES-256 of zero under the zero key"
        );
        let mut second = 1u128.to_le_bytes().into();
        Aes256Enc::new(&[0; 32].into()).encrypt_block(&mut second);
        assert_eq!(*wide.uniform::<u8>(16), second[..]);
        assert_ne!(
            *wide.fork().uniform::<u128>(1),
            *wide.fork().uniform::<u128>(1)
        );
    }

    #[test]
    fn guessing_a_system_generators_key_does_not_give_its_wide_stream() {
        let draw = |mut prg: Prg| prg.wide().uniform::<u128>(1)[0];
        for secret in [Prg::from_os(), Prg::from_os().fork()] {
            let key = *secret.keys.1;
            assert_eq!(draw(Prg::from_key(&key)), draw(Prg::from_key(&key)));
            assert_ne!(draw(secret), draw(Prg::from_key(&key)));
        }
    }

    #[test]
    fn scaling_rejects_exactly_the_surplus() {
        for (bound, kernel) in [1, 200, 36097]
            .into_iter()
            .flat_map(|b| Kernel::available().into_iter().map(move |k| (b, k)))
        {
            for value in [0, 1, 77, u64::from(bound) - 1] {
                let first = (value << 32).div_ceil(bound.into()) as u32;
                for draw in [first.wrapping_sub(1), first, first + 1] {
                    let product = u64::from(draw) * u64::from(bound);
                    let mut scaled = [0];
                    let accepted = scale_below(
                        kernel,
                        bound,
                        &[(draw >> 16) as u16, draw as u16],
                        &mut scaled,
                    );
                    assert_eq!(u64::from(scaled[0]), product >> 32);
                    assert_eq!(
                        accepted,
                        product % (1 << 32) >= (1 << 32) % u64::from(bound)
                    );
                }
            }
        }
    }

    #[test]
    fn a_rejected_draw_is_made_again_and_moves_no_other() {
        let bound = 65175;
        let len = 1 << 20;
        let cipher = Aes128Enc::new(&[3; 16].into());
        let half = |index: usize, attempt: u128| {
            let mut block = ((index / 8) as u128 | attempt << 64).to_le_bytes().into();
            cipher.encrypt_block(&mut block);
            u64::from(u16::from_le_bytes([
                block[index % 8 * 2],
                block[index % 8 * 2 + 1],
            ]))
        };
        let mut redrawn = 0;
        for (index, &value) in Prg::from_key(&[3; 16]).below(bound, len).iter().enumerate() {
            let high = index + index / 1024 * 1024;
            let bound = u64::from(bound);
            let products = (0..)
                .map(|attempt| (half(high, attempt) << 16 | half(high + 1024, attempt)) * bound);
            let (attempt, product) = products
                .enumerate()
                .find(|(_, product)| product % (1 << 32) >= (1 << 32) % bound)
                .unwrap();
            assert_eq!(u64::from(value), product >> 32);
            redrawn += attempt;
        }
        assert!(redrawn > 0);
    }

    #[test]
    fn residues_are_evenly_spread() {
        let mut counts = vec![0f64; 25601];
        for &value in Prg::from_key(&[1; 16]).below(25601, 25601 * 100).iter() {
            counts[usize::from(value)] += 1.0;
        }
        let chi_squared: f64 = counts
            .iter()
            .map(|count| (count - 100.0).powi(2) / 100.0)
            .sum();
        assert!(
            (chi_squared - 25600.0).abs() < 5.0 * (2.0 * 25600f64).sqrt(),
            "{chi_squared}"
        );
    }
}
