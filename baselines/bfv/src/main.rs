//! Benchmark baseline: the BFV iris protocol with shifts from sections 4.3.1 and 4.4.2 of Supriya
//! Adhikary's thesis, "Improving the efficiency of RLWE-based IPFE and its application on
//! privacy-preserving biometrics".
//!
//! **Unsafe to use for login.** Inputs are unproven, so a stranger can pass; replies are not
//! re-randomised, so they can leak the template; and the client decrypts whatever it is sent.
//!
//! The thesis gives no parameters. Chosen here: degree 8192, a 218-bit ciphertext modulus (the usual
//! 128-bit set), plaintext modulus 1,032,193, threshold 8/25, one bit per shift, signed scores, and
//! replies switched down to one prime. Keys are fresh for each login, as in the thesis. Times leave out
//! serialisation.

use std::{array, error::Error, sync::Arc, time::Duration};

use cpu_time::ThreadTime;
use fhe::bfv::{
    BfvParameters, BfvParametersBuilder, Ciphertext, Encoding, EvaluationKey, EvaluationKeyBuilder,
    Multiplicator, Plaintext, PublicKey, RelinearizationKey, SecretKey,
};
use fhe_traits::{FheDecoder, FheDecrypter, FheEncoder, FheEncrypter, Serialize};
use rand::{Rng, SeedableRng, rngs::StdRng};

const BITS: usize = 2048;
const DEGREE: usize = 8192;
const MODULI: [u64; 5] = [
    0x7fffffd8001,
    0x7fffffc8001,
    0xfffffffc001,
    0xffffff6c001,
    0xfffffebc001,
];
const PLAIN_MODULUS: i64 = 1_032_193;
const THRESHOLD_NUMERATOR: i64 = 8;
const THRESHOLD_DENOMINATOR: i64 = 25;
/// Added to every score; a score below it is a match.
const SCORE_OFFSET: i64 = 2048;
const RUNS: usize = 5;

type Result<T> = std::result::Result<T, Box<dyn Error>>;
type Params = Arc<BfvParameters>;
type Bits = [bool; BITS];
/// A factor and an offset: the client sees only `factor * score + offset`.
type Blinding = (i64, i64);

struct Iris {
    code: Bits,
    mask: Bits,
}

struct Request {
    relinearization_key: RelinearizationKey,
    rotation_keys: EvaluationKey,
    /// The thesis's C1 to C4: masked probe, probe mask, enrolled mask and code pad.
    ciphertexts: [Ciphertext; 4],
}

struct Outcome {
    scores: Vec<i64>,
    client: Duration,
    server: Duration,
    key_bytes: usize,
    bytes_up: usize,
    bytes_down: usize,
}

fn random_bits(density: f64, rng: &mut StdRng) -> Bits {
    array::from_fn(|_| rng.random_bool(density))
}

fn xor(left: &Bits, right: &Bits) -> Bits {
    array::from_fn(|i| left[i] ^ right[i])
}

fn sign(bit: bool) -> i64 {
    1 - 2 * i64::from(bit)
}

fn slots(count: usize, value: impl Fn(usize) -> i64, params: &Params) -> Result<Plaintext> {
    let values: Vec<i64> = (0..count).map(|slot| value(slot % BITS)).collect();
    Ok(Plaintext::try_encode(&values, Encoding::simd(), params)?)
}

fn client_request(
    probe: &Iris,
    pad: &Iris,
    padded_mask: &Bits,
    shifts: usize,
    params: &Params,
) -> Result<(SecretKey, Request)> {
    let rng = &mut rand::rng();
    let secret_key = SecretKey::random(params, rng);
    let public_key = PublicKey::new(&secret_key, rng);
    let relinearization_key = RelinearizationKey::new(&secret_key, rng)?;
    let rotation_keys = EvaluationKeyBuilder::new(&secret_key)?
        .enable_inner_sum()?
        .enable_column_rotation(BITS - shifts / 2)?
        .build(rng)?;
    let enrolled_mask = xor(padded_mask, &pad.mask);
    let mut encrypt = |plaintext| public_key.try_encrypt(&plaintext, rng);
    // The probe repeats to fill the slots, which makes rotations cyclic in the code's length.
    let ciphertexts = [
        encrypt(slots(
            DEGREE,
            |i| sign(probe.code[i]) * i64::from(probe.mask[i]),
            params,
        )?)?,
        encrypt(slots(DEGREE, |i| probe.mask[i].into(), params)?)?,
        encrypt(slots(BITS, |i| enrolled_mask[i].into(), params)?)?,
        encrypt(slots(BITS, |i| sign(pad.code[i]), params)?)?,
    ];
    Ok((
        secret_key,
        Request {
            relinearization_key,
            rotation_keys,
            ciphertexts,
        },
    ))
}

fn respond(
    request: &Request,
    padded: &Iris,
    blinds: &[Blinding],
    params: &Params,
) -> Result<Vec<Ciphertext>> {
    let keys = &request.rotation_keys;
    let multiplicator = Multiplicator::default(&request.relinearization_key)?;
    let inner_product =
        |left: &_, right: &_| keys.computes_inner_sum(&multiplicator.multiply(left, right)?);
    let constant = |value: i64| Plaintext::try_encode(&[value], Encoding::poly(), params);
    let half = constant((PLAIN_MODULUS + 1) / 2)?;
    let score_offset = constant(SCORE_OFFSET)?;
    let numerator = constant(THRESHOLD_NUMERATOR)?;
    let denominator = constant(THRESHOLD_DENOMINATOR)?;

    let [mut probe, mut probe_mask, enrolled_mask, code_pad] = request.ciphertexts.clone();
    let enrolled_code = code_pad * &slots(BITS, |i| sign(padded.code[i]), params)?;
    let template = multiplicator.multiply(&enrolled_code, &enrolled_mask)?;
    let mut replies = Vec::new();
    for (index, &(factor, offset)) in blinds.iter().enumerate() {
        // Going to the lowest shift and then stepping by one needs only one key beyond the inner sum's.
        let step = if index == 0 {
            (BITS - blinds.len() / 2) % BITS
        } else {
            1
        };
        if step != 0 {
            probe = keys.rotates_columns_by(&probe, step)?;
            probe_mask = keys.rotates_columns_by(&probe_mask, step)?;
        }
        let overlap = inner_product(&probe_mask, &enrolled_mask)?;
        let distance = (&overlap - &inner_product(&probe, &template)?) * &half;
        let score = &(distance * &denominator) - &(overlap * &numerator) + &score_offset;
        let mut reply = score * &constant(factor)? + &constant(offset)?;
        reply.switch_to_level(params.max_level())?;
        replies.push(reply);
    }
    Ok(replies)
}

fn unblind(blinded: i64, (factor, offset): Blinding) -> i64 {
    // Fermat's inverse, since the plaintext modulus is prime.
    let inverse = (0..=PLAIN_MODULUS.ilog2()).rev().fold(1, |power, bit| {
        power * power * factor.pow(((PLAIN_MODULUS - 2) >> bit & 1) as u32) % PLAIN_MODULUS
    });
    // Good matches score below zero, so the residue is centred.
    ((blinded - offset) * inverse + PLAIN_MODULUS / 2).rem_euclid(PLAIN_MODULUS) - PLAIN_MODULUS / 2
}

fn plaintext_score(template: &Iris, probe: &Iris, rotation: usize) -> i64 {
    let valid = (0..BITS)
        .map(|i| (i, (i + rotation) % BITS))
        .filter(|&(i, j)| template.mask[i] && probe.mask[j]);
    let distance = valid
        .clone()
        .filter(|&(i, j)| template.code[i] != probe.code[j])
        .count() as i64;
    SCORE_OFFSET + distance * THRESHOLD_DENOMINATOR - valid.count() as i64 * THRESHOLD_NUMERATOR
}

/// The client keeps `pad`; the server stores `padded`, the template XOR the pad.
fn login(
    probe: &Iris,
    pad: &Iris,
    padded: &Iris,
    shifts: usize,
    params: &Params,
) -> Result<Outcome> {
    let clock = ThreadTime::now();
    let (secret_key, request) = client_request(probe, pad, &padded.mask, shifts, params)?;
    let request_sent = clock.elapsed();
    let residue = |lowest| rand::random_range(lowest..PLAIN_MODULUS);
    let blinds: Vec<_> = (0..shifts).map(|_| (residue(1), residue(0))).collect();
    let replies = respond(&request, padded, &blinds, params)?;
    let replies_sent = clock.elapsed();
    let decrypt =
        |reply| Ok(Vec::<i64>::try_decode(&secret_key.try_decrypt(reply)?, Encoding::simd())?[0]);
    let blinded: Vec<i64> = replies.iter().map(decrypt).collect::<Result<_>>()?;
    let blinded_sent = clock.elapsed();
    let scores = blinded
        .iter()
        .zip(&blinds)
        .map(|(&value, &blinding)| unblind(value, blinding))
        .collect();
    let total = clock.elapsed();

    let client = request_sent + (blinded_sent - replies_sent);
    let size = |ciphertexts: &[Ciphertext]| {
        ciphertexts
            .iter()
            .map(|c| c.to_bytes().len())
            .sum::<usize>()
    };
    // The server never encrypts, so the public key stays with the client.
    let key_bytes =
        request.relinearization_key.to_bytes().len() + request.rotation_keys.to_bytes().len();
    let bytes_up = key_bytes + size(&request.ciphertexts) + shifts * size_of::<u32>();
    let bytes_down = BITS / 8 + size(&replies); // The padded mask goes first.
    Ok(Outcome {
        scores,
        client,
        server: total - client,
        key_bytes,
        bytes_up,
        bytes_down,
    })
}

fn median_ms(runs: &[Outcome], party: fn(&Outcome) -> Duration) -> f64 {
    let mut times: Vec<_> = runs.iter().map(party).collect();
    times.sort();
    times[times.len() / 2].as_secs_f64() * 1e3
}

fn main() -> Result<()> {
    let params = BfvParametersBuilder::new()
        .set_degree(DEGREE)
        .set_moduli(&MODULI)
        .set_plaintext_modulus(PLAIN_MODULUS as u64)
        .build_arc()?;
    let rng = &mut StdRng::seed_from_u64(1);
    let [template, impostor, pad] = [0.85, 0.85, 0.5].map(|valid| Iris {
        code: random_bits(0.5, rng),
        mask: random_bits(valid, rng),
    });
    let padded = Iris {
        code: xor(&template.code, &pad.code),
        mask: xor(&template.mask, &pad.mask),
    };

    println!("shifts  client ms  server ms    bytes up  of which keys  bytes down");
    for shifts in [1, 3, 5, 9, 17] {
        let mut genuine = Iris {
            code: xor(&template.code, &random_bits(0.1, rng)),
            mask: random_bits(0.85, rng),
        };
        // Only the last shift matches, so acceptance depends on every rotation.
        genuine.code.rotate_right(shifts / 2);
        let checked_login = |probe: &Iris, should_match: bool| -> Result<Outcome> {
            let outcome = login(probe, &pad, &padded, shifts, &params)?;
            let scores = &outcome.scores;
            let expected: Vec<_> = (0..shifts)
                .map(|i| plaintext_score(&template, probe, BITS - shifts / 2 + i))
                .collect();
            if *scores != expected
                || scores.iter().any(|&score| score < SCORE_OFFSET) != should_match
            {
                return Err(format!(
                    "got {scores:?}, expected {expected:?} and match={should_match}"
                )
                .into());
            }
            Ok(outcome)
        };
        checked_login(&impostor, false)?;
        let runs: Vec<_> = (0..RUNS)
            .map(|_| checked_login(&genuine, true))
            .collect::<Result<_>>()?;
        let client = median_ms(&runs, |run| run.client);
        let server = median_ms(&runs, |run| run.server);
        let Outcome {
            key_bytes,
            bytes_up,
            bytes_down,
            ..
        } = runs[0];
        println!(
            "{shifts:6} {client:10.1} {server:10.1} {bytes_up:11} {key_bytes:14} {bytes_down:11}"
        );
    }
    Ok(())
}
