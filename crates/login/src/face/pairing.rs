//! The two-level scheme of Al-Mannai et al. on BLS12-381, repaired.
//!
//! Template and probe are each under ElGamal with shared randomness, in the second group and the
//! first. A product of pairings cancels every layer and leaves their inner product.
//! `docs/login-protocol.md` has the whole protocol, in the same letters.

use std::sync::LazyLock;

use blst::{blst_fp12, blst_p1_affine, blst_p2_affine};
use blstrs::{G1Affine, G1Projective as Point, G2Affine, G2Projective, Scalar};
use group::{Curve as _, Group};
use veilmatch_kernels::{Prg, Secret};

use super::curve::{
    Curve, FixedBase, Reader, Scalars, encode, from_i64, from_wide, generators, inner_product,
    random_scalars,
};
use super::proof::{Link, Links, Witness, proof_bytes, verify};
use super::schnorr;
use super::search::{Scores, reaches};
use crate::context::Transcript;
use crate::{Attempt, Error};

/// A device keeps only a seed.
pub(crate) const KEY_BYTES: usize = 32;

static GENERATOR: LazyLock<FixedBase<Point>> = LazyLock::new(|| FixedBase::new(Point::generator()));

/// All that follows from the device's seed: d, then s₀, then the other s, then the t.
pub(super) struct Keys(Scalars<Scalar>);

impl Keys {
    pub fn new(seed: &[u8], length: usize) -> Self {
        let mut wide = Secret::<[u8; 48]>::zeroed(2 + 2 * length);
        Transcript::new("pairing keys")
            .with(seed)
            .fill(wide.view_mut());
        Self(wide.iter().map(from_wide).collect())
    }

    pub fn split(&self) -> (Scalar, Scalar, &[Scalar], &[Scalar]) {
        let (for_probe, for_template) = self.0[2..].split_at(self.0.len() / 2 - 1);
        (self.0[0], self.0[1], for_probe, for_template)
    }
}

/// Gives ΣγᵢHᵢ for the weights γ: the device from its secrets, the server from the points.
pub(super) struct Statement<F>(pub F);

impl<F: Fn(&[Scalar]) -> Point> Links<Point> for Statement<F> {
    fn links<'a>(&'a self, weights: &'a [Scalar]) -> [Link<'a, Point>; 2] {
        [
            Link {
                bases: &[],
                weights: &[],
                for_randomness: Point::generator(),
                for_key: Point::identity(),
            },
            Link {
                bases: &[],
                weights,
                for_randomness: self.0(weights),
                for_key: Point::identity(),
            },
        ]
    }
}

/// The device keeps a seed. It sends K, T₀ to Tₙ, H₁ to Hₙ, and D.
pub(crate) fn enrol(
    transcript: &Transcript,
    template: &[i64],
    rng: &mut Prg,
) -> (Secret<u8>, Vec<u8>) {
    let seed = rng.uniform(KEY_BYTES);
    let randomness = random_scalars::<Scalar>(rng, 1);
    let keys = Keys::new(&seed, template.len());
    let (key, first_secret, for_probe, for_template) = keys.split();
    let hidden: Scalars<Scalar> = template
        .iter()
        .zip(for_template)
        .map(|(&entry, t)| from_i64::<Scalar>(entry) + randomness[0] * t)
        .collect();
    let closing = -(first_secret * randomness[0] + inner_product(for_probe, &hidden));
    let second_generator = FixedBase::new(G2Projective::generator());
    let in_second: Vec<_> = [closing, randomness[0]]
        .iter()
        .chain(hidden.iter())
        .map(|&scalar| second_generator.times(scalar))
        .collect();
    let in_first: Vec<_> = for_probe.iter().map(|&s| GENERATOR.times(s)).collect();
    let points = [encode(&in_second), encode(&in_first)].concat();
    let announcement = schnorr::announce::<Point>(transcript.clone().with(&points), key, rng);
    (seed, [points, announcement].concat())
}

/// The server keeps the checked points uncompressed, with D before the H.
pub(crate) fn admit(
    transcript: &Transcript,
    length: usize,
    upload: &[u8],
) -> Result<Vec<u8>, Error> {
    let mut reader = Reader(upload);
    let mut points = Reader(reader.bytes(96 * (length + 2) + 48 * length)?);
    let device_key: Point = schnorr::accept(transcript.clone().with(points.0), &mut reader)?;
    reader.finish()?;
    let in_second = points.points::<G2Projective>(length + 2)?;
    let in_first = points.points::<Point>(length)?;
    let in_first = [device_key]
        .into_iter()
        .chain(in_first)
        .flat_map(|point| point.to_uncompressed());
    Ok(in_second
        .iter()
        .flat_map(G2Projective::to_uncompressed)
        .chain(in_first)
        .collect())
}

/// A record for which nobody has the device's key.
pub(crate) fn decoy(length: usize) -> Vec<u8> {
    let mut record = G2Projective::generator()
        .to_uncompressed()
        .repeat(length + 2);
    record.extend(
        generators::<Point>(1 + length)
            .iter()
            .flat_map(Point::to_uncompressed),
    );
    record
}

/// The size of a login. One of the other face scheme is shorter.
pub(crate) fn login_bytes(length: usize) -> usize {
    48 * (length + 2) + proof_bytes::<Point>(length)
}

/// P*, then P₀ to Pₙ.
pub(super) fn encrypt(keys: &Keys, probe: &[Scalar], randomness: Scalar) -> Vec<Point> {
    let (_, first_secret, for_probe, for_template) = keys.split();
    let entries = probe
        .iter()
        .zip(for_probe)
        .map(|(entry, s)| entry + randomness * s);
    [
        randomness,
        randomness * first_secret - inner_product(for_template, probe),
    ]
    .into_iter()
    .chain(entries)
    .map(|scalar| GENERATOR.times(scalar))
    .collect()
}

pub(crate) fn login(
    transcript: &Transcript,
    seed: &[u8],
    probe: &[i64],
    rng: &mut Prg,
) -> Result<Vec<u8>, Error> {
    let keys = Keys::new(Reader(seed).bytes(KEY_BYTES)?, probe.len());
    let randomness = random_scalars::<Scalar>(rng, 1);
    let (key, _, for_probe, _) = keys.split();
    let entries: Scalars<Scalar> = probe.iter().map(|&entry| from_i64(entry)).collect();
    let ciphertext = encode(&encrypt(&keys, &entries, randomness[0]));
    let statement =
        Statement(|weights: &[Scalar]| GENERATOR.times(inner_product(weights, for_probe)));
    let witness = Witness::new(probe, randomness[0], key, rng);
    let proof = witness.prove(transcript.clone().with(&ciphertext), &statement, rng);
    Ok([ciphertext, proof].concat())
}

pub(crate) fn check(
    transcript: &Transcript,
    record: &[u8],
    length: usize,
    cutoff: i64,
    message: &[u8],
) -> Result<Attempt<'static>, Error> {
    let mut record = Reader(record);
    let mut reader = Reader(message);
    let ciphertext = reader.bytes(48 * (length + 2))?;
    let points = Reader(ciphertext).points::<Point>(length + 2)?;
    let second = |_| {
        G2Affine::from_uncompressed_unchecked(record.array()?)
            .into_option()
            .map(|point| *point.as_ref())
            .ok_or(Error::Invalid)
    };
    let template = (0..length + 2)
        .map(second)
        .collect::<Result<Vec<blst_p2_affine>, _>>()?;
    let first = |_| {
        G1Affine::from_uncompressed_unchecked(record.array()?)
            .into_option()
            .map(Point::from)
            .ok_or(Error::Invalid)
    };
    let keys = (0..=length).map(first).collect::<Result<Vec<_>, _>>()?;

    let statement = Statement(|weights: &[Scalar]| Point::vartime_sum(weights, &keys[1..]));
    verify(
        transcript.clone().with(ciphertext),
        reader,
        length,
        keys[0],
        &statement,
        |weights| [points[0], Point::vartime_sum(weights, &points[2..])],
    )?;
    let probe: Vec<blst_p1_affine> = points
        .iter()
        .map(|point| *point.to_affine().as_ref())
        .collect();
    Ok(Attempt(Box::new(move || {
        let product = blst_fp12::miller_loop_n(&template, &probe).final_exp();
        reaches(product, cutoff)
    })))
}

impl Scores for blst_fp12 {
    fn of(score: i64) -> Self {
        let point = GENERATOR.times(from_i64(score)).to_affine();
        // The default is one, and blst's loop does not take the identity.
        if score == 0 {
            Self::default()
        } else {
            Self::miller_loop(
                G2Projective::generator().to_affine().as_ref(),
                point.as_ref(),
            )
            .final_exp()
        }
    }

    fn plus(self, other: Self) -> Self {
        self * other
    }

    fn fingerprints(elements: &[Self]) -> Vec<[u8; 32]> {
        elements
            .iter()
            .map(|element| blake3::hash(&element.to_bendian()).into())
            .collect()
    }
}
