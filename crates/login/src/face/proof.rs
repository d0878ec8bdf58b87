//! The proof that a ciphertext holds a short integer vector, made by the holder of the device's key.
//!
//! It commits to the vector, padded to length exactly 602, and proves that length modulo the group's
//! order. A masked random projection shows that no entry is large enough to wrap. Two *links*, which
//! each scheme supplies, tie the commitment to the ciphertext. `docs/login-protocol.md` has its steps.

use group::ff::{Field, PrimeField};
use veilmatch_kernels::{Prg, Secret};

use super::curve::{
    Curve, Reader, Scalars, encode, from_i64, from_u128, from_wide, generators, inner_product,
    random_scalars, short_sum,
};
use super::quantise::{MAX_SQUARE, PADDING, padded};
use crate::Error;
use crate::context::Transcript;

const ROWS: usize = 128;
/// A projection is an unsigned number of 112 bits.
const ROW_BYTES: usize = 14;
/// More than a row of the projection can add to its mask: 602 times the root of the length.
const MARGIN: u128 = 1 << 16;

/// A linear equation's left side, in the probe y, the encryption randomness k and the device's key d.
pub(crate) struct Link<'a, P: Curve> {
    /// Σ yᵢ times these.
    pub bases: &'a [P],
    /// Plus ⟨weights, y⟩·G.
    pub weights: &'a [P::Scalar],
    /// Plus k and d times these.
    pub for_randomness: P,
    pub for_key: P,
}

/// A scheme's side of the statement, given the transcript's 128-bit weights.
pub(crate) trait Links<P: Curve> {
    fn links<'a>(&'a self, weights: &'a [P::Scalar]) -> [Link<'a, P>; 2];
}

/// The hashed generators: one for blinding, one for each row, and one for each entry.
struct Bases<P>(Vec<P>);

impl<P: Curve> Bases<P> {
    fn new(length: usize) -> Self {
        Self(generators(1 + ROWS + length + PADDING))
    }

    fn split(&self) -> (P, &[P], &[P]) {
        (self.0[0], &self.0[1..=ROWS], &self.0[1 + ROWS..])
    }
}

/// What the transcript says once both commitments are in it.
struct Projection<F> {
    /// For each entry, a bit for each row.
    columns: Vec<u128>,
    weights: Vec<F>,
}

impl<F: PrimeField<Repr = [u8; 32]>> Projection<F> {
    fn new(transcript: &Transcript, length: usize) -> Self {
        let mut columns = vec![0u128; 2 * length + PADDING];
        transcript.fill(bytemuck::cast_slice_mut(&mut columns));
        Self {
            weights: columns
                .split_off(length + PADDING)
                .into_iter()
                .map(from_u128)
                .collect(),
            columns,
        }
    }

    /// Each row's sum of the chosen scalars, added in 32-bit limbs and reduced once.
    fn apply(&self, vector: &[F]) -> Scalars<F> {
        let mut sums = Secret::<[u64; 8]>::zeroed(ROWS);
        for (scalar, &column) in vector.iter().zip(&self.columns) {
            let limbs: [u32; 8] = bytemuck::cast(scalar.to_repr());
            for (row, sums) in sums.iter_mut().enumerate() {
                let chosen = ((column >> row) as u32 & 1).wrapping_neg();
                sums.iter_mut()
                    .zip(limbs)
                    .for_each(|(sum, limb)| *sum += u64::from(limb & chosen));
            }
        }
        let reduce = |sums: &[u64; 8]| {
            let mut carry = 0;
            let limbs: [u32; 12] = std::array::from_fn(|index| {
                carry = (carry >> 32) + sums.get(index).unwrap_or(&0);
                carry as u32
            });
            from_wide(&bytemuck::cast(limbs))
        };
        sums.iter().map(reduce).collect()
    }
}

/// The linear map of the statement, at a witness or at anything of its shape: the padded vector,
/// both blinders, k and d. The results stand for C, Σ pⱼJⱼ - M, D and the two links.
fn linear_map<P: Curve>(
    bases: &Bases<P>,
    projection: &Projection<P::Scalar>,
    links: &impl Links<P>,
    at: &[P::Scalar],
    sum: fn(&[P::Scalar], &[P]) -> P,
) -> [P; 5] {
    let (blind, rows, entries) = bases.split();
    let (vector, &[blinder, mask_blinder, randomness, key]) = at
        .split_last_chunk()
        .expect("a witness ends in four scalars");
    let [first, second] = links.links(&projection.weights).map(|link| {
        let rest = sum(
            &[inner_product(link.weights, vector), randomness, key],
            &[P::generator(), link.for_randomness, link.for_key],
        );
        if link.bases.is_empty() {
            rest
        } else {
            rest + sum(&vector[..link.bases.len()], link.bases)
        }
    });
    [
        sum(vector, entries) + blind * blinder,
        sum(&projection.apply(vector), rows) - blind * mask_blinder,
        P::generator() * key,
        first,
        second,
    ]
}

fn challenge<P: Curve>(
    transcript: Transcript,
    projected: &[u8],
    cross: P,
    square: P,
    mapped: &[P; 5],
) -> P::Scalar {
    from_wide(
        &transcript
            .with(projected)
            .with(&encode(&[cross, square]))
            .with(&encode(mapped))
            .digest(),
    )
}

/// What a prover knows, and has committed to.
pub(crate) struct Witness<P: Curve> {
    /// The padded vector, both blinders, k and d.
    pub scalars: Scalars<P::Scalar>,
    pub masks: Scalars<P::Scalar>,
    pub commitments: [P; 2],
}

impl<P: Curve> Witness<P> {
    pub fn new(probe: &[i64], randomness: P::Scalar, key: P::Scalar, rng: &mut Prg) -> Self {
        let vector = padded(probe);
        let bases = Bases::<P>::new(probe.len());
        let blinders = random_scalars::<P::Scalar>(rng, 2);
        // Clamping moves a mask with probability 2⁻⁹⁵.
        let masks: Scalars<P::Scalar> = rng
            .uniform::<u128>(ROWS)
            .iter()
            .map(|mask| from_u128((mask >> 16).clamp(MARGIN, (1 << 112) - MARGIN - 1)))
            .collect();
        let (blind, rows, entries) = bases.split();
        let commitments = [
            short_sum(&vector, entries) + blind * blinders[0],
            P::secret_sum(&masks, rows) + blind * blinders[1],
        ];
        let scalars = vector
            .iter()
            .map(|&entry| from_i64(entry))
            .chain([blinders[0], blinders[1], randomness, key])
            .collect();
        Self {
            scalars,
            masks,
            commitments,
        }
    }

    /// The proof, for a transcript that already holds the ciphertext.
    pub fn prove(&self, transcript: Transcript, links: &impl Links<P>, rng: &mut Prg) -> Vec<u8> {
        let witness = &self.scalars;
        let length = self.scalars.len() - PADDING - 4;
        let bases = Bases::<P>::new(length);
        let vector = &witness[..length + PADDING];
        let commitments = encode(&self.commitments);
        let transcript = transcript.with(&commitments);
        let projection = Projection::new(&transcript, length);
        let projected: Vec<u8> = projection
            .apply(vector)
            .iter()
            .zip(self.masks.iter())
            .flat_map(|(&row, mask)| (row + mask).to_repr().into_iter().take(ROW_BYTES))
            .collect();

        let nonces = random_scalars::<P::Scalar>(rng, witness.len());
        let blinders = random_scalars::<P::Scalar>(rng, 2);
        let commit = |value, blinder| P::generator() * value + bases.split().0 * blinder;
        let square = commit(inner_product(&nonces[..vector.len()], &nonces), blinders[0]);
        let cross = commit(inner_product(vector, &nonces).double(), blinders[1]);
        let mapped = linear_map(&bases, &projection, links, &nonces, P::secret_sum);
        let challenge = challenge(transcript, &projected, cross, square, &mapped);
        let responses = nonces
            .iter()
            .zip(witness.iter())
            .map(|(&nonce, &secret)| nonce + challenge * secret);
        let scalars = [challenge]
            .into_iter()
            .chain(responses)
            .chain([blinders[0] + challenge * blinders[1]]);
        [
            commitments,
            projected,
            encode(&[cross]),
            scalars.flat_map(|scalar| scalar.to_repr()).collect(),
        ]
        .concat()
    }
}

/// The size of a proof: C, M and Q₁, the projection, then c, z and f.
pub(crate) fn proof_bytes<P: Curve>(length: usize) -> usize {
    3 * size_of::<P::Repr>() + ROWS * ROW_BYTES + 32 * (1 + (length + PADDING + 4) + 1)
}

/// Checks the rest of a message. `images` gives the links' right sides, and `key` is D.
pub(crate) fn verify<P: Curve>(
    transcript: Transcript,
    mut reader: Reader<'_>,
    length: usize,
    key: P,
    links: &impl Links<P>,
    images: impl FnOnce(&[P::Scalar]) -> [P; 2],
) -> Result<(), Error> {
    let commitments: Vec<P> = reader.points(2)?;
    let projected = reader.bytes(ROWS * ROW_BYTES)?;
    let cross: P = reader.point()?;
    let claimed: P::Scalar = reader.scalar()?;
    let responses = (0..length + PADDING + 4)
        .map(|_| reader.scalar())
        .collect::<Result<Vec<P::Scalar>, _>>()?;
    let blinder: P::Scalar = reader.scalar()?;
    reader.finish()?;

    let transcript = transcript.with(&encode(&commitments));
    let bases = Bases::<P>::new(length);
    let projection = Projection::new(&transcript, length);
    let (blind, rows, _) = bases.split();
    let row_values: Vec<P::Scalar> = projected
        .chunks(ROW_BYTES)
        .map(|row| {
            from_u128(
                row.iter()
                    .rfold(0, |value, &byte| value << 8 | u128::from(byte)),
            )
        })
        .collect();
    let [first, second] = images(&projection.weights);
    let images = [
        commitments[0],
        P::vartime_sum(&row_values, rows) - commitments[1],
        key,
        first,
        second,
    ];
    let mut mapped = linear_map(&bases, &projection, links, &responses, P::vartime_sum);
    for (mapped, image) in mapped.iter_mut().zip(images) {
        *mapped -= image * claimed;
    }

    let excess = inner_product(&responses[..length + PADDING], &responses)
        - claimed.square() * from_i64::<P::Scalar>(MAX_SQUARE);
    let square = P::vartime_sum(
        &[excess, blinder, -claimed],
        &[P::generator(), blind, cross],
    );
    #[cfg(test)]
    crate::decoy::tests::count_verification();
    if challenge(transcript, projected, cross, square, &mapped) != claimed {
        return Err(Error::Invalid);
    }
    Ok(())
}
