//! The face scheme without pairings.
//!
//! The template is under ElGamal to the sum of the server's key S and the device's key D. The device
//! takes the inner product on those ciphertexts, re-randomises it and removes its own layer.
//! Each entry xᵢ of the template is a pair: first Aᵢ = rᵢG, and second Eᵢ = xᵢG + rᵢ(S + D).
//! `docs/login-protocol.md` has the whole protocol, in the same letters.

use curve25519_dalek::ristretto::RistrettoBasepointTable;
use curve25519_dalek::traits::Identity;
use curve25519_dalek::{RistrettoPoint as Point, Scalar};
use veilmatch_kernels::{Prg, Secret};
use zeroize::Zeroizing;

use super::curve::{Reader, encode, from_i64, from_wide, generators, random_scalars, short_sum};
use super::proof::{Link, Links, Witness, verify};
use super::schnorr;
use super::search::{Scores, reaches};
use crate::context::Transcript;
use crate::{Attempt, Error};

/// With one key for all accounts, a thief could enrol stolen ciphertexts as their own and read them.
fn server_secret(master: &[u8; 32], enrolment: &[u8; 32]) -> Zeroizing<Scalar> {
    let transcript = Transcript::new("server key").with(master).with(enrolment);
    let wide = Zeroizing::new(transcript.digest());
    Zeroizing::new(from_wide(&wide))
}

/// The encrypted template, and the first half of the login's ciphertext.
pub(super) struct Statement {
    pub firsts: Vec<Point>,
    pub seconds: Vec<Point>,
    pub joint_key: Point,
    pub first: Point,
}

impl Links<Point> for Statement {
    fn links<'a>(&'a self, _: &'a [Scalar]) -> [Link<'a, Point>; 2] {
        [
            Link {
                bases: &self.firsts,
                weights: &[],
                for_randomness: Point::mul_base(&Scalar::ONE),
                for_key: Point::identity(),
            },
            Link {
                bases: &self.seconds,
                weights: &[],
                for_randomness: self.joint_key,
                for_key: -self.first,
            },
        ]
    }
}

pub(crate) fn invite(
    transcript: &Transcript,
    master: &[u8; 32],
    enrolment: &[u8; 32],
    rng: &mut Prg,
) -> Vec<u8> {
    schnorr::announce::<Point>(
        transcript.clone().with(b"server"),
        *server_secret(master, enrolment),
        rng,
    )
}

/// The device keeps d, S + D and the ciphertexts. It sends the ciphertexts and D.
pub(crate) fn enrol(
    transcript: &Transcript,
    invitation: &[u8],
    template: &[i64],
    rng: &mut Prg,
) -> Result<(Secret<u8>, Vec<u8>), Error> {
    let mut reader = Reader(invitation);
    let server_key: Point = schnorr::accept(transcript.clone().with(b"server"), &mut reader)?;
    reader.finish()?;
    let key = random_scalars::<Scalar>(rng, 1);
    let randomness = random_scalars::<Scalar>(rng, template.len());
    let joint_key = server_key + Point::mul_base(&key[0]);
    let table = RistrettoBasepointTable::create(&joint_key);
    let seconds = template
        .iter()
        .zip(randomness.iter())
        .map(|(&entry, r)| Point::mul_base(&from_i64(entry)) + &table * r);
    let firsts = randomness.iter().map(Point::mul_base);
    let points: Vec<Point> = firsts.chain(seconds).collect();
    let ciphertexts = encode(&points);
    let announcement =
        schnorr::announce::<Point>(transcript.clone().with(&ciphertexts), key[0], rng);
    let kept = Secret::concat(&[key[0].as_bytes(), &encode(&[joint_key]), &ciphertexts]);
    Ok((kept, [ciphertexts, announcement].concat()))
}

/// The server keeps the enrolment's id, D and the ciphertexts.
pub(crate) fn admit(
    transcript: &Transcript,
    enrolment: &[u8; 32],
    length: usize,
    upload: &[u8],
) -> Result<Vec<u8>, Error> {
    let mut reader = Reader(upload);
    let ciphertexts = reader.bytes(64 * length)?;
    let device_key: Point = schnorr::accept(transcript.clone().with(ciphertexts), &mut reader)?;
    reader.finish()?;
    Reader(ciphertexts).points::<Point>(2 * length)?;
    Ok([enrolment, &encode(&[device_key])[..], ciphertexts].concat())
}

/// A record for which nobody has the device's key.
pub(crate) fn decoy(length: usize) -> Vec<u8> {
    let points = encode(&generators::<Point>(1 + length));
    [&[0; 32], &points[..], &points[32..]].concat()
}

/// The size of what a device keeps.
pub(crate) fn key_bytes(length: usize) -> usize {
    64 * (1 + length)
}

/// U = ΣyᵢAᵢ + kG and V = ΣyᵢEᵢ + k(S + D) - dU for the probe y and a fresh k, and the proof of both.
pub(crate) fn login(
    transcript: &Transcript,
    key: &[u8],
    probe: &[i64],
    rng: &mut Prg,
) -> Result<Vec<u8>, Error> {
    let mut reader = Reader(key);
    let secret: Zeroizing<Scalar> = Zeroizing::new(reader.scalar()?);
    let joint_key: Point = reader.point()?;
    let firsts = reader.points(probe.len())?;
    let seconds = reader.points(probe.len())?;
    let randomness = random_scalars::<Scalar>(rng, 1);
    let first = short_sum(probe, &firsts) + Point::mul_base(&randomness[0]);
    let second = short_sum::<Point>(probe, &seconds) + joint_key * randomness[0] - first * *secret;
    let ciphertext = encode(&[first, second]);
    let statement = Statement {
        firsts,
        seconds,
        joint_key,
        first,
    };
    let witness = Witness::new(probe, randomness[0], *secret, rng);
    let proof = witness.prove(transcript.clone().with(&ciphertext), &statement, rng);
    Ok([ciphertext, proof].concat())
}

/// Checks the proof. The attempt then takes the server's layer off: V - sU = ⟨x, y⟩G.
pub(crate) fn check(
    transcript: &Transcript,
    master: &[u8; 32],
    record: &[u8],
    length: usize,
    cutoff: i64,
    message: &[u8],
) -> Result<Attempt<'static>, Error> {
    let mut record = Reader(record);
    let mut reader = Reader(message);
    let first: Point = reader.point()?;
    let second: Point = reader.point()?;
    let secret = server_secret(master, record.array()?);
    let device_key: Point = record.point()?;
    let statement = Statement {
        firsts: record.points(length)?,
        seconds: record.points(length)?,
        joint_key: Point::mul_base(&secret) + device_key,
        first,
    };
    verify(
        transcript.clone().with(&message[..64]),
        reader,
        length,
        device_key,
        &statement,
        |_| [first, second],
    )?;
    Ok(Attempt(Box::new(move || {
        reaches(second - first * *secret, cutoff)
    })))
}

impl Scores for Point {
    fn of(score: i64) -> Self {
        Self::mul_base(&from_i64(score))
    }

    fn plus(self, other: Self) -> Self {
        self + other
    }

    fn fingerprints(elements: &[Self]) -> Vec<[u8; 32]> {
        Self::double_and_compress_batch(elements)
            .into_iter()
            .map(|doubled| doubled.to_bytes())
            .collect()
    }
}
