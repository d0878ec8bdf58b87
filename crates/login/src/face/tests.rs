//! Devices that cheat. Each forgery is first shown to work when made honestly.

use blstrs::{G1Affine, G1Projective, G2Affine};
use curve25519_dalek::{RistrettoPoint, Scalar};
use group::Group;
use group::ff::{Field, PrimeField};
use veilmatch_kernels::Prg;
use veilmatch_templates::embedding::FaceSynthesizer;

use super::curve::{Curve, Reader, encode, from_i64, generators, inner_product, random_scalars};
use super::proof::Witness;
use super::quantise::{MAX_SQUARE, PADDING, padded, quantise};
use super::search::{Scores, reaches};
use super::{pairing, ristretto, schnorr};
use crate::context::Transcript;
use crate::{Attempt, Error};

const LENGTH: usize = 64;
const CUTOFF: i64 = 180_000;
const MASTER: [u8; 32] = [7; 32];

fn face(person: usize) -> Vec<i64> {
    quantise(
        &FaceSynthesizer::new(LENGTH, 1)
            .captures(person..person + 1, 0)
            .unwrap()
            .row(0),
    )
    .unwrap()
    .to_vec()
}

fn scalars<F: Field + From<u64>>(vector: &[i64]) -> Vec<F> {
    vector.iter().map(|&entry| from_i64(entry)).collect()
}

/// What a cheat sends and proves.
struct Cheat<F> {
    encrypted: Vec<F>,
    /// The padded vector that it commits to, and the one that it gives the proof.
    committed: Vec<F>,
    proved: Vec<F>,
    /// What it adds to the share that holds its randomness, and to the one that holds the score.
    randomness_shift: i64,
    shift: i64,
    has_key: bool,
}

/// A witness for any padded vector at all.
fn forge<P: Curve>(
    cheat: &Cheat<P::Scalar>,
    randomness: P::Scalar,
    key: P::Scalar,
    rng: &mut Prg,
) -> Witness<P> {
    let honest = Witness::<P>::new(&[0; LENGTH], randomness, key, rng);
    let bases = generators::<P>(129 + LENGTH + PADDING);
    let rest = &honest.scalars[LENGTH + PADDING..];
    Witness {
        commitments: [
            P::secret_sum(&cheat.committed, &bases[129..]) + bases[0] * rest[0],
            honest.commitments[1],
        ],
        scalars: cheat.proved.iter().chain(rest).copied().collect(),
        ..honest
    }
}

fn run_cheats<F: PrimeField>(attempt: impl Fn(&Cheat<F>) -> Result<bool, Error>) {
    let of = |vector: Vec<F>| Cheat {
        encrypted: vector[..LENGTH].to_vec(),
        committed: vector.clone(),
        proved: vector,
        randomness_shift: 0,
        shift: 0,
        has_key: true,
    };
    let honest = |vector: &[i64]| of(scalars(&padded(vector)));
    let owner = face(0);
    let stranger = face(1);
    assert_eq!(attempt(&honest(&owner)), Ok(true));
    assert_eq!(
        attempt(&honest(&stranger)),
        Ok(false),
        "the device without the face"
    );
    assert_eq!(attempt(&honest(&[0; LENGTH])), Ok(false), "the zero probe");
    assert_eq!(
        attempt(&Cheat {
            has_key: false,
            ..honest(&owner)
        }),
        Err(Error::Invalid),
        "the database without the device"
    );
    assert_eq!(
        attempt(&Cheat {
            encrypted: scalars(&owner),
            ..honest(&stranger)
        }),
        Err(Error::Invalid),
        "unequal copies"
    );
    let shortfall = CUTOFF - owner.iter().zip(&stranger).map(|(x, y)| x * y).sum::<i64>();
    assert_ne!(
        attempt(&Cheat {
            shift: shortfall,
            ..honest(&stranger)
        }),
        Ok(true),
        "a shifted share"
    );
    assert_eq!(
        attempt(&Cheat {
            randomness_shift: 1,
            ..honest(&owner)
        }),
        Err(Error::Invalid),
        "other randomness than the proof's"
    );
    assert_eq!(
        attempt(&Cheat {
            committed: scalars(&padded(&stranger)),
            ..honest(&owner)
        }),
        Err(Error::Invalid),
        "a vector chosen after the commitment"
    );

    let mut overlong = vec![0; LENGTH + PADDING];
    let largest = (0..LENGTH).max_by_key(|&index| owner[index]).unwrap();
    overlong[largest] = 250_000 / owner[largest];
    assert_eq!(
        attempt(&of(scalars(&overlong))),
        Err(Error::Invalid),
        "an overlong probe"
    );
    // A huge padding entry makes the overlong probe's length right, modulo the order.
    let wrapped = (0..).find_map(|filler| {
        let mut vector: Vec<F> = scalars(&overlong);
        vector[LENGTH] = F::from(filler);
        vector[LENGTH + 1] = (from_i64::<F>(MAX_SQUARE) - inner_product(&vector, &vector))
            .sqrt()
            .into_option()?;
        Some(vector)
    });
    assert_eq!(
        attempt(&of(wrapped.unwrap())),
        Err(Error::Invalid),
        "a wrapped probe"
    );
}

#[test]
fn ristretto_refuses_every_cheat() {
    let transcript = Transcript::new("test");
    let mut rng = Prg::from_key(&[1; 16]);
    let (key, upload) = ristretto::enrol(
        &transcript,
        &ristretto::invite(&transcript, &MASTER, &[1; 32], &mut rng),
        &face(0),
        &mut rng,
    )
    .unwrap();
    let record = ristretto::admit(&transcript, &[1; 32], LENGTH, &upload).unwrap();
    run_cheats(|cheat: &Cheat<Scalar>| {
        let mut reader = Reader(&key);
        let mut rng = Prg::from_key(&[2; 16]);
        let secret: Scalar = reader.scalar()?;
        let joint_key: RistrettoPoint = reader.point()?;
        let firsts = reader.points(LENGTH)?;
        let seconds = reader.points(LENGTH)?;
        let random = random_scalars::<Scalar>(&mut rng, 2);
        let secret = if cheat.has_key { secret } else { random[1] };
        let first = RistrettoPoint::secret_sum(&cheat.encrypted, &firsts)
            + RistrettoPoint::mul_base(&random[0])
            + RistrettoPoint::of(cheat.randomness_shift);
        let second = RistrettoPoint::secret_sum(&cheat.encrypted, &seconds) + joint_key * random[0]
            - first * secret
            + RistrettoPoint::of(cheat.shift);
        let ciphertext = encode(&[first, second]);
        let statement = ristretto::Statement {
            firsts,
            seconds,
            joint_key,
            first,
        };
        let proof = forge(cheat, random[0], secret, &mut rng).prove(
            transcript.clone().with(&ciphertext),
            &statement,
            &mut rng,
        );
        ristretto::check(
            &transcript,
            &MASTER,
            &record,
            LENGTH,
            CUTOFF,
            &[ciphertext, proof].concat(),
        )
        .map(Attempt::is_accepted)
    });

    // A thief with the database and the device enrols the ciphertexts anew, to try faces without a lockout.
    let stolen = ristretto::admit(&transcript, &[2; 32], LENGTH, &upload).unwrap();
    let server_key: RistrettoPoint =
        Reader(&ristretto::invite(&transcript, &MASTER, &[2; 32], &mut rng))
            .point()
            .unwrap();
    let joint_key = server_key + Reader(&stolen[32..]).point::<RistrettoPoint>().unwrap();
    let message = ristretto::login(
        &transcript,
        &[&key[..32], &encode(&[joint_key]), &key[64..]].concat(),
        &face(0),
        &mut rng,
    )
    .unwrap();
    assert_eq!(
        ristretto::check(&transcript, &MASTER, &stolen, LENGTH, -MAX_SQUARE, &message)
            .map(Attempt::is_accepted),
        Ok(false)
    );
}

#[test]
fn pairing_refuses_every_cheat() {
    let transcript = Transcript::new("test");
    let mut rng = Prg::from_key(&[1; 16]);
    let (seed, upload) = pairing::enrol(&transcript, &face(0), &mut rng);
    let record = pairing::admit(&transcript, LENGTH, &upload).unwrap();
    let keys = pairing::Keys::new(&seed, LENGTH);
    run_cheats(|cheat: &Cheat<blstrs::Scalar>| {
        let mut rng = Prg::from_key(&[2; 16]);
        let (secret, _, for_probe, _) = keys.split();
        let random = random_scalars::<blstrs::Scalar>(&mut rng, 2);
        let mut points = pairing::encrypt(&keys, &cheat.encrypted, random[0]);
        points[0] += G1Projective::generator() * from_i64::<blstrs::Scalar>(cheat.randomness_shift);
        points[1] += G1Projective::generator() * from_i64::<blstrs::Scalar>(cheat.shift);
        let ciphertext = encode(&points);
        let statement = pairing::Statement(|weights: &[_]| {
            G1Projective::generator() * inner_product(weights, for_probe)
        });
        let witness = forge(
            cheat,
            random[0],
            if cheat.has_key { secret } else { random[1] },
            &mut rng,
        );
        pairing::check(
            &transcript,
            &record,
            LENGTH,
            CUTOFF,
            &[
                &ciphertext[..],
                &witness.prove(transcript.clone().with(&ciphertext), &statement, &mut rng),
            ]
            .concat(),
        )
        .map(Attempt::is_accepted)
    });

    // A thief with the database enrols the template's points under keys of their own.
    let (own_seed, own_upload) = pairing::enrol(&transcript, &face(1), &mut rng);
    let own_keys = pairing::Keys::new(&own_seed, LENGTH);
    let (own_key, first_secret, for_probe, _) = own_keys.split();
    let template = Reader(&upload[96..])
        .points::<blstrs::G2Projective>(LENGTH + 1)
        .unwrap();
    let closing =
        -blstrs::G2Projective::multi_exp(&template, &[&[first_secret], for_probe].concat());
    let points = [
        &encode(&[closing])[..],
        &encode(&template),
        &own_upload[96 * (LENGTH + 2)..][..48 * LENGTH],
    ]
    .concat();
    let announcement =
        schnorr::announce::<G1Projective>(transcript.clone().with(&points), own_key, &mut rng);
    let stolen = pairing::admit(&transcript, LENGTH, &[points, announcement].concat()).unwrap();
    let message = pairing::login(&transcript, &own_seed, &face(0), &mut rng).unwrap();
    assert_eq!(
        pairing::check(&transcript, &stolen, LENGTH, -MAX_SQUARE, &message)
            .map(Attempt::is_accepted),
        Ok(false)
    );
}

#[test]
fn identities_and_points_off_the_subgroup_are_not_read() {
    fn candidate<const N: usize>(x: u8) -> [u8; N] {
        std::array::from_fn(|index| {
            if index == 0 {
                0x80
            } else if index == N - 1 {
                x
            } else {
                0
            }
        })
    }
    let off_first = (1..)
        .map(candidate)
        .find(|bytes| G1Affine::from_compressed_unchecked(bytes).is_some().into())
        .unwrap();
    let off_second = (1..)
        .map(candidate)
        .find(|bytes| G2Affine::from_compressed_unchecked(bytes).is_some().into())
        .unwrap();
    assert!(
        Reader(&off_first).point::<G1Projective>().is_err()
            && Reader(&off_second).point::<blstrs::G2Projective>().is_err()
    );
    assert!(
        Reader(&encode(&[G1Projective::identity()]))
            .point::<G1Projective>()
            .is_err()
            && Reader(&[0; 32]).point::<RistrettoPoint>().is_err()
    );
    assert!(
        Reader(&encode(&[G1Projective::generator()]))
            .point::<G1Projective>()
            .is_ok()
    );
}

#[test]
fn a_scalar_has_one_encoding() {
    let largest = (-Scalar::ONE).to_bytes();
    assert!(Reader(&largest).scalar::<Scalar>().is_ok());
    let order = [&[largest[0] + 1], &largest[1..]].concat();
    assert_eq!(Reader(&order).scalar::<Scalar>(), Err(Error::Invalid));
}

#[test]
fn an_enrolment_that_announces_its_key_rightly_must_still_hold_points() {
    fn announced<P: Curve>(points: &[u8]) -> Vec<u8> {
        let transcript = Transcript::new("test").with(points);
        [
            points,
            &schnorr::announce::<P>(transcript, P::Scalar::ONE, &mut Prg::from_os()),
        ]
        .concat()
    }
    let transcript = Transcript::new("test");
    let admit = |last| {
        let points =
            encode(&[&[RistrettoPoint::generator(); 2 * LENGTH - 1][..], &[last]].concat());
        ristretto::admit(
            &transcript,
            &[1; 32],
            LENGTH,
            &announced::<RistrettoPoint>(&points),
        )
        .is_ok()
    };
    assert!(admit(RistrettoPoint::generator()));
    assert!(!admit(RistrettoPoint::identity()));

    // With T₀ the identity, nothing would hide the template or bind P₀.
    let admit = |second| {
        let mut in_second = [blstrs::G2Projective::generator(); LENGTH + 2];
        in_second[1] = second;
        let points = [
            encode(&in_second),
            encode(&[G1Projective::generator(); LENGTH]),
        ]
        .concat();
        pairing::admit(&transcript, LENGTH, &announced::<G1Projective>(&points)).is_ok()
    };
    assert!(admit(blstrs::G2Projective::generator()));
    assert!(!admit(blstrs::G2Projective::identity()));
}

#[test]
fn the_search_accepts_exactly_its_window() {
    fn check<S: Scores>() {
        for cutoff in [-360_000, -1, 0, 117_000, 360_000] {
            for score in [
                -MAX_SQUARE,
                cutoff - 1,
                cutoff,
                cutoff + 1,
                0,
                MAX_SQUARE,
                MAX_SQUARE + 1,
            ] {
                assert_eq!(
                    reaches(S::of(score), cutoff),
                    (cutoff..=MAX_SQUARE).contains(&score),
                    "{score} against {cutoff}"
                );
            }
        }
    }
    check::<RistrettoPoint>();
    check::<blst::blst_fp12>();
}
