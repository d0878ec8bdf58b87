//! The device, over any scheme.

use std::io::{self, Read};

use veilmatch_kernels::{Prg, Secret};
use veilmatch_templates::embedding::Centre;

use crate::face::{pairing, ristretto};
use crate::label::{LABEL_BYTES, Label, enrolling};
use crate::seal::{Coverage, Seal};
use crate::terms::{centre_from_bytes, centre_to_bytes};
use crate::{
    CaptureKey, CentreHash, Context, Error, Policy, Sample, Scheme, Terms, lattice, quantise,
};

const DEVICE_MAGIC: &[u8] = b"veilmatch-device-key-1\n";
/// Format 2 is the lattice scheme's alone. Its seal covers the label.
const SEALED_LABEL_MAGIC: &[u8] = b"veilmatch-device-key-2\n";
/// In format 3, a face's centre follows the label.
const CENTRED_MAGIC: &[u8] = b"veilmatch-device-key-3\n";

/// A face as both schemes take it: checked, centred and rounded.
fn face(
    policy: &Policy,
    centre: Option<&Centre>,
    sample: Sample<'_>,
) -> Result<Secret<i64>, Error> {
    policy.admit(sample)?;
    let Sample::Face(vector) = sample else {
        return Err(Error::Invalid);
    };
    match centre {
        Some(centre) => quantise(&centre.apply(vector)?),
        None => quantise(vector),
    }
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
        terms: impl Into<Terms>,
        context: &Context<'_>,
        invitation: &[u8],
        (sample, capture): (Sample<'_>, Option<&CaptureKey>),
        rng: &mut Prg,
    ) -> Result<(Secret<u8>, Vec<u8>), Error> {
        let terms = terms.into();
        terms.check_centre()?;
        let Terms { policy, centre } = terms;
        let transcript = enrolling(scheme, &policy, context)?;
        let centre_bytes = centre.as_ref().map(centre_to_bytes).unwrap_or_default();
        let template = || face(&policy, centre.as_ref(), sample);
        // The label goes in last, since it has a hash of the upload.
        let with_room = |body: &[u8]| Secret::concat(&[&[0; LABEL_BYTES], &centre_bytes, body]);
        let (mut key, upload) = match scheme {
            Scheme::Ristretto => {
                let (body, upload) = ristretto::enrol(&transcript, invitation, &template()?, rng)?;
                (with_room(&body), upload)
            }
            Scheme::Pairing => {
                let (body, upload) = pairing::enrol(&transcript, &template()?, rng);
                (with_room(&body), upload)
            }
            Scheme::Lattice => {
                let iris = lattice::Iris::new(&policy)?;
                iris.enrol(&transcript, sample, capture, LABEL_BYTES, rng)?
            }
        };
        let is_sealed = scheme == Scheme::Lattice;
        let magic = if is_sealed {
            SEALED_LABEL_MAGIC
        } else if centre.is_some() {
            CENTRED_MAGIC
        } else {
            DEVICE_MAGIC
        };
        let label = Label {
            scheme,
            policy,
            enrolment: transcript.with(&upload).digest(),
        }
        .write(magic);
        key[..LABEL_BYTES].copy_from_slice(&label);
        if is_sealed && let Some(capture) = capture {
            Seal::new(capture, Coverage::WithLabel(&label)).close(&mut key[LABEL_BYTES..]);
        }
        Ok((key, upload))
    }

    /// Reads a key that [`Self::enrol`] gave.
    pub fn new(key: &'a [u8]) -> Result<Self, Error> {
        if let Some((label, body)) = Label::read(SEALED_LABEL_MAGIC, key) {
            return Ok(Self {
                label,
                coverage: Coverage::WithLabel(&key[..LABEL_BYTES]),
                body,
            });
        }
        let (label, body) = Label::read(DEVICE_MAGIC, key)
            .or_else(|| Label::read(CENTRED_MAGIC, key))
            .ok_or_else(damaged_key)?;
        Ok(Self {
            label,
            coverage: Coverage::KeyAlone,
            body,
        })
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
        let mut key = self.body.chain(rest);
        let centre = read_centre(&mut key, policy)?;
        let message = match self.label.scheme {
            Scheme::Ristretto => {
                let probe = face(policy, centre.as_ref(), sample)?;
                let key = read(key, ristretto::key_bytes(probe.len()))?;
                ristretto::login(&transcript, &key, &probe, rng)
            }
            Scheme::Pairing => {
                let key = read(key, pairing::KEY_BYTES)?;
                let probe = face(policy, centre.as_ref(), sample)?;
                pairing::login(&transcript, &key, &probe, rng)
            }
            Scheme::Lattice => {
                let iris = lattice::Iris::new(policy)?;
                iris.login(&transcript, key, self.coverage, sample, capture, rng)
            }
        };
        match message {
            // The key is the only thing that a login parses.
            Err(Error::Invalid) => Err(damaged_key()),
            other => other,
        }
    }
}

fn read(mut key: impl Read, length: usize) -> Result<Secret<u8>, Error> {
    let mut bytes = Secret::zeroed(length);
    key.read_exact(&mut bytes).map_err(|_| damaged_key())?;
    Ok(bytes)
}

/// The centre that a key's policy names.
fn read_centre(key: impl Read, policy: &Policy) -> Result<Option<Centre>, Error> {
    let Policy::Face {
        length,
        centre_hash: Some(hash),
        ..
    } = *policy
    else {
        return Ok(None);
    };
    match centre_from_bytes(&read(key, length * size_of::<f32>())?) {
        Some(centre) if CentreHash::of(&centre) == hash => Ok(Some(centre)),
        _ => Err(damaged_key()),
    }
}

fn damaged_key() -> Error {
    Error::Input("the device key is damaged, or is not one".to_owned())
}
