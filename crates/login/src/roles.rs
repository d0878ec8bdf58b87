//! The device and the server, over any scheme.

use serde::{Deserialize, Serialize};
use veilmatch_kernels::{Prg, Secret};

use crate::context::Transcript;
use crate::face::{pairing, ristretto};
use crate::{CaptureKey, Context, Error, Policy, Sample, Scheme, face_cutoff, lattice, quantise};

const DEVICE_MAGIC: &[u8] = b"veilmatch-device-key-1\n";
const ACCOUNT_MAGIC: &[u8] = b"veilmatch-account-1\n";
/// A device key's label fits this, so that the rest can be written in place.
const LABEL_BYTES: usize = 1024;

/// What a device key and an account both start with, as JSON padded with spaces.
#[derive(Clone, Serialize, Deserialize)]
struct Label {
    scheme: Scheme,
    policy: Policy,
    enrolment: [u8; 32],
}

impl Label {
    fn write(&self, magic: &[u8]) -> Vec<u8> {
        let mut bytes = [magic, &serde_json::to_vec(self).expect("a label is plain data")].concat();
        assert!(bytes.len() <= LABEL_BYTES);
        bytes.resize(LABEL_BYTES, b' ');
        bytes
    }

    fn read<'a>(magic: &[u8], bytes: &'a [u8]) -> Option<(Self, &'a [u8])> {
        let (label, body) = bytes.split_at_checked(LABEL_BYTES)?;
        serde_json::from_slice(label.strip_prefix(magic)?)
            .ok()
            .filter(|label: &Self| label.policy.check(label.scheme).is_ok())
            .map(|label| (label, body))
    }

    fn transcript(&self, context: &Context<'_>) -> Transcript {
        Transcript::begin("login", self.scheme, &self.policy, &self.enrolment, context)
    }
}

fn enrolling(scheme: Scheme, policy: &Policy, context: &Context<'_>) -> Result<Transcript, Error> {
    policy.check(scheme).map(|()| Transcript::begin("enrolment", scheme, policy, &[], context))
}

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
    /// Answers [`Server::invite`]. Gives the key to keep, and the message for [`Server::enrol`].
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

/// A view of what the server keeps of an enrolment.
pub struct Account<'a> {
    label: Label,
    body: &'a [u8],
}

impl<'a> Account<'a> {
    /// Reads what [`Server::enrol`] gave.
    pub fn new(record: &'a [u8]) -> Result<Self, Error> {
        Label::read(ACCOUNT_MAGIC, record)
            .map(|(label, body)| Self { label, body })
            .ok_or_else(|| Error::Input("the account's record is damaged".to_owned()))
    }

    /// What tells this enrolment from any other under the same name.
    pub fn enrolment(&self) -> [u8; 32] {
        self.label.enrolment
    }
}

/// The side that decides.
pub struct Server<'a> {
    /// The secret from which each Ristretto enrolment's key follows.
    pub master: &'a [u8; 32],
    /// The public keys of the capture devices that are trusted with the lattice scheme.
    pub capture_devices: &'a [[u8; 32]],
}

/// A login that came from the account's own device. Only these count toward a lockout.
#[must_use]
pub struct Attempt<'a>(pub(crate) Box<dyn FnOnce() -> bool + 'a>);

impl Attempt<'_> {
    /// Decrypts the score. Ask only if the account is not locked, so that not even timing gives a free guess.
    pub fn is_accepted(self) -> bool {
        self.0()
    }
}

impl Server<'_> {
    /// The message that starts an enrolment. The context's nonce names it, and must be fresh.
    pub fn invite(
        &self,
        scheme: Scheme,
        policy: &Policy,
        context: &Context<'_>,
        rng: &mut Prg,
    ) -> Result<Vec<u8>, Error> {
        let transcript = enrolling(scheme, policy, context)?;
        Ok(if scheme == Scheme::Ristretto {
            ristretto::invite(&transcript, self.master, &context.nonce, rng)
        } else {
            Vec::new()
        })
    }

    /// Checks a device's enrolment, and gives the record to keep.
    pub fn enrol(
        &self,
        scheme: Scheme,
        policy: Policy,
        context: &Context<'_>,
        upload: &[u8],
    ) -> Result<Secret<u8>, Error> {
        let (transcript, length) = (enrolling(scheme, &policy, context)?, policy.shape()[0] as usize);
        let body = match scheme {
            Scheme::Ristretto => ristretto::admit(&transcript, &context.nonce, length, upload)?.into(),
            Scheme::Pairing => pairing::admit(&transcript, length, upload)?.into(),
            Scheme::Lattice => {
                lattice::Iris::new(&policy)?.admit(&transcript, self.capture_devices, upload)?
            }
        };
        Ok(Secret::concat(&[
            &Label { scheme, policy, enrolment: transcript.with(upload).digest() }.write(ACCOUNT_MAGIC),
            &body,
        ]))
    }

    /// Checks a login's proof or signature, to be decided under the server's present policy.
    pub fn login<'m>(
        &self,
        account: &Account<'m>,
        policy: &Policy,
        context: &Context<'_>,
        message: &'m [u8],
    ) -> Result<Attempt<'m>, Error> {
        let (transcript, scheme) = (account.label.transcript(context), account.label.scheme);
        policy.check(scheme)?;
        if policy.shape() != account.label.policy.shape() {
            return Err(Error::Invalid);
        }
        match (*policy, scheme) {
            (Policy::Face { length, threshold }, Scheme::Pairing) => {
                pairing::check(&transcript, account.body, length, face_cutoff(threshold), message)
            }
            (Policy::Face { length, threshold }, _) => ristretto::check(
                &transcript,
                self.master,
                account.body,
                length,
                face_cutoff(threshold),
                message,
            ),
            (Policy::Iris { .. }, _) => {
                lattice::Iris::new(policy)?.check(&transcript, self.capture_devices, account.body, message)
            }
        }
    }
}
