//! A public key with a proof that its sender knows the secret.

use group::ff::PrimeField;
use veilmatch_kernels::Prg;

use super::curve::{Curve, Reader, encode, from_wide, random_scalars};
use crate::Error;
use crate::context::Transcript;

fn challenge<P: Curve>(transcript: Transcript, key: P, commitment: P) -> P::Scalar {
    from_wide(&transcript.with(&encode(&[key, commitment])).digest())
}

/// The key, the challenge and the response.
pub(crate) fn announce<P: Curve>(
    transcript: Transcript,
    secret: P::Scalar,
    rng: &mut Prg,
) -> Vec<u8> {
    let key = P::generator() * secret;
    let nonce = random_scalars::<P::Scalar>(rng, 1);
    let challenge = challenge(transcript, key, P::generator() * nonce[0]);
    [
        &encode(&[key])[..],
        &challenge.to_repr(),
        &(nonce[0] + challenge * secret).to_repr(),
    ]
    .concat()
}

pub(crate) fn accept<P: Curve>(
    transcript: Transcript,
    reader: &mut Reader<'_>,
) -> Result<P, Error> {
    let key: P = reader.point()?;
    let claimed: P::Scalar = reader.scalar()?;
    let response: P::Scalar = reader.scalar()?;
    let commitment = P::generator() * response - key * claimed;
    if challenge(transcript, key, commitment) != claimed {
        return Err(Error::Invalid);
    }
    Ok(key)
}
