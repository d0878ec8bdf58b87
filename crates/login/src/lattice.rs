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
        let parameters =
            Parameters::derive(layout.bits(), 1, 1, Level::Standard).map_err(Error::input)?;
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
        let Some(capture) = capture else {
            let cause = "the lattice scheme needs a capture device's key";
            return Err(Error::Input(cause.to_owned()));
        };
        Ok((eye, capture))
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
        for (pad, (code, padded)) in pad.iter_mut().zip(code.iter().zip(padded.iter())) {
            *pad = (code * padded) as u8;
        }
        let master = self.scheme.setup_into(public, rng);
        let functional = self.scheme.key_for(&master, &padded).map_err(invalid)?;
        let upload = [&capture.public()[..], &functional].concat();
        Ok((key, capture.signed(transcript, upload)))
    }

    /// The server keeps the capture device's public key, and the functional key.
    pub fn admit(
        &self,
        transcript: &Transcript,
        trusted: &[[u8; 32]],
        upload: &[u8],
    ) -> Result<Secret<u8>, Error> {
        let signer = upload.first_chunk().ok_or(Error::Invalid)?;
        let record = verified(&[transcript], trusted, signer, upload)?;
        if record.len() != signer.len() + self.scheme.key_bytes() {
            return Err(Error::Invalid);
        }
        Ok(record.into())
    }

    /// One vector for each slot: the eye and perhaps its mirror image, at each rotation, times the pad.
    fn padded_rotations(&self, eye: &Template, pad: &[i8]) -> Vec<Secret<i32>> {
        let mirrored = self.rules.mirror.then(|| eye.mirrored());
        let mut vectors = Vec::new();
        for view in std::iter::once(eye).chain(&mirrored) {
            let code = self.ternary(view);
            for shift in self.rules.shifts(self.layout) {
                let columns = shift.rem_euclid(self.layout.columns() as isize) as usize;
                let mut vector = code.clone();
                vector.rotate_right(columns * self.layout.channels());
                for (entry, &pad) in vector.iter_mut().zip(pad) {
                    *entry *= i32::from(pad);
                }
                vectors.push(vector);
            }
        }
        vectors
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
        let largest = pad
            .iter()
            .fold(0, |largest, entry| entry.unsigned_abs().max(largest));
        if largest > 1 {
            return Err(altered());
        }
        let vectors = self.padded_rotations(eye, &pad);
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
        let message = verified(&transcripts, trusted, signer, signed)?;
        let overlap_bytes = self.slots() * size_of::<u32>();
        if message.len() != overlap_bytes + self.scheme.ciphertext_bytes(self.slots()) {
            return Err(Error::Invalid);
        }
        let (overlaps, ciphertext) = message.split_at(overlap_bytes);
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
            let differing = (twice_differing / 2) as u32;
            accepted |= self
                .rules
                .accepts(self.layout, Distance { differing, common });
        }
        is_possible & accepted
    }
}

#[cfg(test)]
mod tests;
