//! The device, over any scheme.

use std::io::{self, Read};

use veilmatch_kernels::{Prg, Secret};

use crate::face::{pairing, ristretto};
use crate::label::{LABEL_BYTES, Label, enrolling};
use crate::seal::{Coverage, Seal};
use crate::{CaptureKey, Context, Error, Policy, Sample, Scheme, lattice, quantise};

const DEVICE_MAGIC: &[u8] = b"veilmatch-device-key-1\n";
/// Format 2 is the lattice scheme's alone. Its seal covers the label.
const SEALED_LABEL_MAGIC: &[u8] = b"veilmatch-device-key-2\n";

fn face(policy: &Policy, sample: Sample<'_>) -> Result<Secret<i64>, Error> {
    policy.admit(sample)?;
    let Sample::Face(vector) = sample else { return Err(Error::Invalid) };
    quantise(vector)
}

/// A view of a device key. Alone, the key says nothing of its owner's face, and of an iris only its mask.
pub struct Device<'a> {
    label: Label,
    coverage: Coverage<'a>,
    body: &'a [u8],
}

impl<'a> Device<'a> {
    /// How much of a key [`Self::new`] needs, where [`Self::login_from`] gets the rest.
    pub const LABEL_BYTES: usize = LABEL_BYTES;

    /// Answers [`crate::Server::invite`]. Gives the key to keep, and the message for [`crate::Server::enrol`].
    /// Only the lattice scheme needs a `capture` key.
    pub fn enrol(
        scheme: Scheme,
        policy: Policy,
        context: &Context<'_>,
        invitation: &[u8],
        (sample, capture): (Sample<'_>, Option<&CaptureKey>),
        rng: &mut Prg,
    ) -> Result<(Secret<u8>, Vec<u8>), Error> {
        let transcript = enrolling(scheme, &policy, context)?;
        let with_room =
            |(body, upload): (Secret<u8>, _)| (Secret::concat(&[&[0; LABEL_BYTES], &body]), upload);
        let (mut key, upload) = match scheme {
            Scheme::Ristretto => {
                with_room(ristretto::enrol(&transcript, invitation, &face(&policy, sample)?, rng)?)
            }
            Scheme::Pairing => with_room(pairing::enrol(&transcript, &face(&policy, sample)?, rng)),
            Scheme::Lattice => {
                lattice::Iris::new(&policy)?.enrol(&transcript, sample, capture, LABEL_BYTES, rng)?
            }
        };
        let is_sealed = scheme == Scheme::Lattice;
        let label = Label { scheme, policy, enrolment: transcript.with(&upload).digest() }
            .write(if is_sealed { SEALED_LABEL_MAGIC } else { DEVICE_MAGIC });
        key[..LABEL_BYTES].copy_from_slice(&label);
        if is_sealed && let Some(capture) = capture {
            Seal::new(capture, Coverage::WithLabel(&label)).close(&mut key[LABEL_BYTES..]);
        }
        Ok((key, upload))
    }

    /// Reads a key that [`Self::enrol`] gave.
    pub fn new(key: &'a [u8]) -> Result<Self, Error> {
        if let Some((label, body)) = Label::read(SEALED_LABEL_MAGIC, key) {
            return Ok(Self { label, coverage: Coverage::WithLabel(&key[..LABEL_BYTES]), body });
        }
        let (label, body) = Label::read(DEVICE_MAGIC, key).ok_or_else(damaged_key)?;
        Ok(Self { label, coverage: Coverage::KeyAlone, body })
    }

    /// The policy at the time of enrolment.
    pub fn policy(&self) -> Policy {
        self.label.policy
    }

    /// The message that logs in.
    pub fn login(
        &self,
        context: &Context<'_>,
        capture: (Sample<'_>, Option<&CaptureKey>),
        rng: &mut Prg,
    ) -> Result<Vec<u8>, Error> {
        self.login_from(io::empty(), context, capture, rng)
    }

    /// Like [`Self::login`], where `rest` reads what follows the bytes that [`Self::new`] was given.
    /// An iris key is never held whole.
    pub fn login_from(
        &self,
        rest: impl Read,
        context: &Context<'_>,
        (sample, capture): (Sample<'_>, Option<&CaptureKey>),
        rng: &mut Prg,
    ) -> Result<Vec<u8>, Error> {
        let transcript = self.label.transcript(context);
        let policy = &self.label.policy;
        let key = self.body.chain(rest);
        let message = match self.label.scheme {
            Scheme::Ristretto => {
                let probe = face(policy, sample)?;
                ristretto::login(&transcript, &read(key, ristretto::key_bytes(probe.len()))?, &probe, rng)
            }
            Scheme::Pairing => {
                pairing::login(&transcript, &read(key, pairing::KEY_BYTES)?, &face(policy, sample)?, rng)
            }
            Scheme::Lattice => {
                lattice::Iris::new(policy)?.login(&transcript, key, self.coverage, sample, capture, rng)
            }
        };
        message.map_err(|error| if error == Error::Invalid { damaged_key() } else { error })
    }
}

fn read(mut key: impl Read, length: usize) -> Result<Secret<u8>, Error> {
    let mut bytes = Secret::zeroed(length);
    key.read_exact(&mut bytes).map_err(|_| damaged_key())?;
    Ok(bytes)
}

fn damaged_key() -> Error {
    Error::Input("the device key is damaged, or is not one".to_owned())
}
