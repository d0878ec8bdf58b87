//! Correlated oblivious transfer: 128 base transfers (Chou and Orlandi), extended by IKNP.
//!
//! For each choice bit c the sender gets a label q, and the receiver `q ⊕ c·Δ` for the sender's Δ.

use curve25519_dalek::ristretto::{CompressedRistretto, RistrettoBasepointTable};
use curve25519_dalek::{RistrettoPoint, Scalar};
use veilmatch_kernels::{Prg, Secret, permute, transpose};
use zeroize::Zeroizing;

use crate::Error;

const BASE: usize = 128;
const BAD_BASE_TRANSFER: Error = Error::Malformed("a base transfer");

fn random_scalar(rng: &mut Prg) -> Zeroizing<Scalar> {
    Scalar::from_bytes_mod_order_wide(&rng.uniform(1)[0]).into()
}

fn point(bytes: &[u8]) -> Result<RistrettoPoint, Error> {
    let compressed = CompressedRistretto::from_slice(bytes).map_err(|_| BAD_BASE_TRANSFER)?;
    compressed.decompress().ok_or(BAD_BASE_TRANSFER)
}

/// A generator for each point. Doubling lets all of them be compressed with one inversion.
fn generators(transcript: &[&[u8]], per_transfer: usize, points: Vec<RistrettoPoint>) -> Vec<Prg> {
    let points = Zeroizing::new(points);
    let mut hasher = blake3::Hasher::new_derive_key("veilmatch base transfer 1");
    for part in transcript {
        hasher.update(part);
    }
    let transcript = hasher.finalize();
    let compressed = Zeroizing::new(RistrettoPoint::double_and_compress_batch(points.iter()));
    let generator = |(index, point): (usize, &CompressedRistretto)| {
        let input = Secret::concat(&[&[(index / per_transfer) as u8], point.as_bytes()]);
        let hash = Zeroizing::new(blake3::keyed_hash(transcript.as_bytes(), &input));
        Prg::from_key(hash.as_bytes().first_chunk().expect("a hash has 32 bytes"))
    };
    compressed.iter().enumerate().map(generator).collect()
}

/// The receiver, before the base transfers are answered.
pub(super) struct Opening {
    secret: Zeroizing<Scalar>,
    hello: [u8; 32],
}

pub(super) struct Receiver {
    /// Two for each base transfer.
    streams: Vec<Prg>,
}

pub(super) struct Sender {
    /// Its lowest bit is set, so that a label's lowest bit is a share of the choice.
    pub delta: Zeroizing<u128>,
    streams: Vec<Prg>,
}

impl Opening {
    pub fn new(rng: &mut Prg) -> (Self, [u8; 32]) {
        let secret = random_scalar(rng);
        let hello = RistrettoPoint::mul_base(&secret).compress().to_bytes();
        (Self { secret, hello }, hello)
    }

    pub fn finish(self, reply: &[u8]) -> Result<Receiver, Error> {
        if reply.len() != 32 * BASE {
            return Err(BAD_BASE_TRANSFER);
        }
        let shift = Zeroizing::new(point(&self.hello)? * *self.secret);
        let mut points = Vec::with_capacity(2 * BASE);
        for chosen in reply.chunks(32) {
            let shared = point(chosen)? * *self.secret;
            points.extend([shared, shared - *shift]);
        }
        Ok(Receiver {
            streams: generators(&[&self.hello, reply], 2, points),
        })
    }
}

/// The labels that 128 rows of `words` words make, read down the columns.
fn columns(rows: &[u32], count: usize) -> Secret<u128> {
    let words = rows.len() / BASE;
    let mut labels = Secret::<[u32; 4]>::zeroed(32 * words);
    let mut block = Secret::<[[u32; 4]; 32]>::zeroed(1);
    for (word, labels) in labels.as_chunks_mut::<32>().0.iter_mut().enumerate() {
        (0..BASE).for_each(|row| block[0][row % 32][row / 32] = rows[row * words + word]);
        transpose(&mut block[0]);
        labels.copy_from_slice(&block[0]);
    }
    Secret::from_bytes(&labels.view()[..16 * count])
}

impl Receiver {
    /// The labels for these choices, each 0 or 1, and the message for the sender.
    pub fn extend(&mut self, choices: &[u8]) -> (Secret<u128>, Vec<u8>) {
        let words = choices.len().div_ceil(32);
        let packed = Secret::from_fn(words, |word| {
            choices[32 * word..]
                .iter()
                .take(32)
                .rfold(0, |bits, &bit| bits << 1 | u32::from(bit))
        });
        let mut rows = Secret::<u32>::zeroed(BASE * words);
        let mut message = Vec::with_capacity(4 * BASE * words);
        for (row, streams) in rows
            .chunks_exact_mut(words)
            .zip(self.streams.as_chunks_mut::<2>().0)
        {
            streams[0].fill(row);
            let other = streams[1].uniform::<u32>(words);
            message.extend(
                (0..words).flat_map(|word| (row[word] ^ other[word] ^ packed[word]).to_le_bytes()),
            );
        }
        (columns(&rows, choices.len()), message)
    }
}

impl Sender {
    pub fn new(hello: &[u8], rng: &mut Prg) -> Result<(Self, Vec<u8>), Error> {
        let theirs = RistrettoBasepointTable::create(&point(hello)?);
        let delta = Zeroizing::new(rng.uniform::<u128>(1)[0] | 1);
        let mut reply = Vec::new();
        let mut points = Vec::with_capacity(BASE);
        for bit in 0..BASE {
            let secret = random_scalar(rng);
            let choice = Scalar::from((*delta >> bit) as u8 & 1);
            let chosen = RistrettoPoint::mul_base(&secret) + &theirs * &choice;
            reply.extend(chosen.compress().to_bytes());
            points.push(&theirs * &*secret);
        }
        let streams = generators(&[hello, &reply], 1, points);
        Ok((Self { delta, streams }, reply))
    }

    /// The labels that stand for zero in `count` transfers.
    pub fn extend(&mut self, count: usize, message: &[u8]) -> Result<Secret<u128>, Error> {
        let words = count.div_ceil(32);
        if message.len() != 4 * BASE * words {
            return Err(Error::Malformed("an oblivious transfer"));
        }
        let mut rows = Secret::<u32>::zeroed(BASE * words);
        for (bit, ((row, stream), theirs)) in rows
            .chunks_exact_mut(words)
            .zip(&mut self.streams)
            .zip(message.chunks_exact(4 * words))
            .enumerate()
        {
            stream.fill(row);
            let chosen = ((*self.delta >> bit) as u32 & 1).wrapping_neg();
            row.iter_mut()
                .zip(theirs.as_chunks().0)
                .for_each(|(word, theirs)| *word ^= u32::from_le_bytes(*theirs) & chosen);
        }
        Ok(columns(&rows, count))
    }
}

/// Hashes that hide labels even though they all differ by one Δ. Each use takes fresh tweaks.
#[derive(Default)]
pub(super) struct Hasher {
    next_tweak: u128,
}

impl Hasher {
    /// For each list, `per_label` hashes of each label: π(π(x) ⊕ tweak) ⊕ π(x), after Guo et al.
    /// Labels at one place in the lists share their tweaks.
    pub fn hash<const N: usize>(
        &mut self,
        lists: [&[u128]; N],
        per_label: usize,
    ) -> [Secret<u128>; N] {
        let first = self.next_tweak;
        self.next_tweak += (lists[0].len() * per_label) as u128;
        lists.map(|labels| {
            let mut inner = Secret::from(labels);
            let mut hashes = Secret::zeroed(labels.len() * per_label);
            permute(&mut inner);
            let mut tweaks = first..;
            for (hashes, inner) in hashes.chunks_exact_mut(per_label).zip(inner.iter()) {
                hashes
                    .iter_mut()
                    .zip(&mut tweaks)
                    .for_each(|(hash, tweak)| *hash = inner ^ tweak);
            }
            permute(&mut hashes);
            for (hashes, inner) in hashes.chunks_exact_mut(per_label).zip(inner.iter()) {
                hashes.iter_mut().for_each(|hash| *hash ^= inner);
            }
            hashes
        })
    }
}
