//! The device, over any scheme.

use veilmatch_kernels::{Prg, Secret};

use crate::face::{pairing, ristretto};
use crate::label::{LABEL_BYTES, Label, enrolling};
use crate::{CaptureKey, Context, Error, Policy, Sample, Scheme, lattice, quantise};

const DEVICE_MAGIC: &[u8] = b"veilmatch-device-key-1\n";

fn face(policy: &Policy, sample: Sample<'_>) -> Result<Secret<i64>, Error> {
    match (*policy, sample) {
        (Policy::Face { length, .. }, Sample::Face(vector)) if vector.len() == length => quantise(vector),
        _ => policy.admit(sample).and(Err(Error::Invalid)),
    }
}

/// A view of a device key. Alone, the key says nothing of its owner's face, and of an iris only its mask.
pub struct Device<'a> {
    label: Label,
    body: &'a [u8],
}

impl<'a> Device<'a> {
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
        key[..LABEL_BYTES].copy_from_slice(
            &Label { scheme, policy, enrolment: transcript.with(&upload).digest() }.write(DEVICE_MAGIC),
        );
        Ok((key, upload))
    }

    /// Reads a key that [`Self::enrol`] gave.
    pub fn new(key: &'a [u8]) -> Result<Self, Error> {
        Label::read(DEVICE_MAGIC, key).map(|(label, body)| Self { label, body }).ok_or_else(damaged_key)
    }

    /// The policy at the time of enrolment.
    pub fn policy(&self) -> Policy {
        self.label.policy
    }

    /// The message that logs in.
    pub fn login(
        &self,
        context: &Context<'_>,
        (sample, capture): (Sample<'_>, Option<&CaptureKey>),
        rng: &mut Prg,
    ) -> Result<Vec<u8>, Error> {
        let (transcript, policy) = (self.label.transcript(context), &self.label.policy);
        let message = match self.label.scheme {
            Scheme::Ristretto => ristretto::login(&transcript, self.body, &face(policy, sample)?, rng),
            Scheme::Pairing => pairing::login(&transcript, self.body, &face(policy, sample)?, rng),
            Scheme::Lattice => {
                lattice::Iris::new(policy)?.login(&transcript, self.body, sample, capture, rng)
            }
        };
        message.map_err(|error| if error == Error::Invalid { damaged_key() } else { error })
    }
}

fn damaged_key() -> Error {
    Error::Input("the device key is damaged, or is not one".to_owned())
}
