//! Iris login by inner-product functional encryption, after Adhikary's thesis.
//!
//! The server holds the key for the enrolled code times a pad of random signs, which is itself
//! random. At a login the device encrypts every rotation of the probe, zeroed outside both masks and
//! padded likewise. Nothing proves a ciphertext honest, so a trusted capture device signs it.

use std::io::Read;

use veilmatch_ipfe::{Level, Parameters, Scheme};
use veilmatch_kernels::{Prg, Secret};
use veilmatch_templates::iris::{Distance, Layout, Rules, Template};

use crate::capture::{CaptureKey, verified};
use crate::context::Transcript;
use crate::seal::{Coverage, SEAL_BYTES, Seal, SealedReader};
use crate::{Attempt, Error, Policy, Sample};

fn invalid(_: veilmatch_ipfe::Error) -> Error {
    Error::Invalid
}

fn altered() -> Error {
    Error::Input("the device key is altered, or is another capture device's".to_owned())
}

/// A login's transcript, with the rules by which the device admits a probe. The seal of a format 1 key
/// leaves them out, so its device signs them, and the server compares them with those of the enrolment.
fn with_admission(transcript: &Transcript, rules: Rules) -> Transcript {
    transcript
        .clone()
        .with(&rules.min_valid.millionths().to_le_bytes())
        .with(&[rules.paired_masks.into()])
}

pub(crate) struct Iris {
    layout: Layout,
    rules: Rules,
    scheme: Scheme,
}

impl Iris {
    pub fn new(policy: &Policy) -> Result<Self, Error> {
        let &Policy::Iris { layout, rules } = policy else {
            return Err(Error::Invalid);
        };
        let parameters = Parameters::derive(layout.bits(), 1, 1, Level::Standard)
            .map_err(|error| Error::Input(error.to_string()))?;
        Ok(Self {
            layout,
            rules,
            scheme: Scheme::new(parameters),
        })
    }

    fn slots(&self) -> usize {
        self.rules.shifts(self.layout).len() << u8::from(self.rules.mirror)
    }

    fn admitted<'a>(
        &self,
        sample: Sample<'a>,
        capture: Option<&'a CaptureKey>,
    ) -> Result<(&'a Template, &'a CaptureKey), Error> {
        Policy::Iris {
            layout: self.layout,
            rules: self.rules,
        }
        .admit(sample)?;
        let Sample::Iris(eye) = sample else {
            return Err(Error::Invalid);
        };
        Ok((
            eye,
            capture.ok_or_else(|| {
                Error::Input("the lattice scheme needs a capture device's key".to_owned())
            })?,
        ))
    }

    /// The code as 1, -1 or 0 for masked, column by column.
    fn ternary(&self, eye: &Template) -> Secret<i32> {
        Secret::from_fn(self.layout.bits(), |index| {
            let (set, valid) = eye.bit(
                index / self.layout.channels(),
                index % self.layout.channels(),
            );
            i32::from(valid) - 2 * i32::from(set)
        })
    }

    /// The device's key, after `room` blank bytes: the pad, the public key, and space for the seal.
    /// The master key does not outlive this call.
    pub fn enrol(
        &self,
        transcript: &Transcript,
        sample: Sample<'_>,
        capture: Option<&CaptureKey>,
        room: usize,
        rng: &mut Prg,
    ) -> Result<(Secret<u8>, Vec<u8>), Error> {
        let (eye, capture) = self.admitted(sample, capture)?;
        let bits = self.layout.bits();
        let code = self.ternary(eye);
        let random = rng.wide().uniform::<u8>(bits);
        // A uniform key vector is the code times a uniform pad, and hides the mask as well.
        let padded = Secret::from_fn(bits, |index| 1 - 2 * i32::from(random[index] & 1));
        let mut key = Secret::zeroed(room + bits + self.scheme.public_key_bytes() + SEAL_BYTES);
        let (pad, public) = key[room..][..bits + self.scheme.public_key_bytes()].split_at_mut(bits);
        pad.iter_mut()
            .zip(code.iter().zip(padded.iter()))
            .for_each(|(pad, (code, padded))| *pad = (code * padded) as u8);
        let functional = self
            .scheme
            .key_for(&self.scheme.setup_into(public, rng), &padded)
            .map_err(invalid)?;
        Ok((
            key,
            capture.signed(transcript, [&capture.public()[..], &functional].concat()),
        ))
    }

    pub fn admit(
        &self,
        transcript: &Transcript,
        trusted: &[[u8; 32]],
        upload: &[u8],
    ) -> Result<Secret<u8>, Error> {
        let record = verified(
            &[transcript],
            trusted,
            upload.first_chunk().ok_or(Error::Invalid)?,
            upload,
        )?;
        (record.len() == 32 + self.scheme.key_bytes())
            .then(|| record.into())
            .ok_or(Error::Invalid)
    }

    /// Each slot's overlap, the ciphertext, and a signature.
    pub fn login(
        &self,
        transcript: &Transcript,
        key: impl Read,
        coverage: Coverage<'_>,
        sample: Sample<'_>,
        capture: Option<&CaptureKey>,
        rng: &mut Prg,
    ) -> Result<Vec<u8>, Error> {
        let (eye, capture) = self.admitted(sample, capture)?;
        let bits = self.layout.bits();
        let mut key = SealedReader::new(Seal::new(capture, coverage), key);
        let mut pad = Secret::<i8>::zeroed(bits);
        key.read_exact(pad.view_mut()).map_err(|_| altered())?;
        // Left to the encryption, a pad out of bounds would be refused only where the probe is not masked.
        if pad
            .iter()
            .fold(0, |largest, entry| entry.unsigned_abs().max(largest))
            > 1
        {
            return Err(altered());
        }
        let mut vectors = Vec::new();
        for view in std::iter::once(eye).chain(self.rules.mirror.then(|| eye.mirrored()).as_ref()) {
            let code = self.ternary(view);
            for shift in self.rules.shifts(self.layout) {
                let mut vector = code.clone();
                vector.rotate_right(
                    shift.rem_euclid(self.layout.columns() as isize) as usize
                        * self.layout.channels(),
                );
                vector
                    .iter_mut()
                    .zip(pad.iter())
                    .for_each(|(entry, &pad)| *entry *= i32::from(pad));
                vectors.push(vector);
            }
        }

        let overlaps = vectors.iter().flat_map(|vector| {
            vector
                .iter()
                .map(|entry| entry.unsigned_abs())
                .sum::<u32>()
                .to_le_bytes()
        });
        let ciphertext = self
            .scheme
            .encrypt_from(&mut key, &vectors, rng)
            .map_err(|_| altered())?;
        if !key.is_intact() {
            return Err(altered());
        }
        let message = [overlaps.collect(), ciphertext].concat();
        Ok(match coverage {
            Coverage::KeyAlone => capture.signed(&with_admission(transcript, self.rules), message),
            Coverage::WithLabel(_) => capture.signed(transcript, message),
        })
    }

    /// `enrolled` are the rules that the account was enrolled under.
    pub fn check<'a>(
        self,
        transcript: &Transcript,
        trusted: &[[u8; 32]],
        enrolled: Rules,
        record: &'a [u8],
        signed: &'a [u8],
    ) -> Result<Attempt<'a>, Error> {
        let (signer, functional) = record.split_first_chunk().ok_or(Error::Invalid)?;
        let transcripts = [transcript, &with_admission(transcript, enrolled)];
        let message = Some(verified(&transcripts, trusted, signer, signed)?).filter(|message| {
            message.len() == 4 * self.slots() + self.scheme.ciphertext_bytes(self.slots())
        });
        let (overlaps, ciphertext) = message.ok_or(Error::Invalid)?.split_at(4 * self.slots());
        Ok(Attempt(Box::new(move || {
            self.scheme
                .decrypt(functional, ciphertext)
                .is_ok_and(|dots| self.accepts(&dots, overlaps))
        })))
    }

    /// An impossible score is a failed attempt like any other, so that it tells a thief nothing more.
    fn accepts(&self, dots: &[i64], overlaps: &[u8]) -> bool {
        let mut is_possible = true;
        let mut accepted = false;
        for (&dot, &overlap) in dots.iter().zip(overlaps.as_chunks().0) {
            let common = u32::from_le_bytes(overlap);
            let twice_differing = i64::from(common) - dot;
            is_possible &= (dot.abs() <= common.into())
                & (twice_differing % 2 == 0)
                & (common as usize <= self.layout.bits());
            accepted |= self.rules.accepts(
                self.layout,
                Distance {
                    differing: (twice_differing / 2) as u32,
                    common,
                },
            );
        }
        is_possible & accepted
    }
}

#[cfg(test)]
mod tests;
