//! Iris login by inner-product functional encryption, after Adhikary's thesis.
//!
//! The server holds the key for the enrolled code times a pad of random signs, which is itself
//! random. At a login the device encrypts every rotation of the probe, zeroed outside both masks and
//! padded likewise. Nothing proves a ciphertext honest, so a trusted capture device signs it.

use veilmatch_ipfe::{Level, Parameters, Scheme};
use veilmatch_kernels::{Prg, Secret};
use veilmatch_templates::iris::{Distance, Layout, Rules, Template};

use crate::capture::{CaptureKey, verified};
use crate::context::Transcript;
use crate::{Attempt, Error, Policy, Sample};

fn invalid(_: veilmatch_ipfe::Error) -> Error {
    Error::Invalid
}

pub(crate) struct Iris {
    layout: Layout,
    rules: Rules,
    scheme: Scheme,
}

impl Iris {
    pub fn new(policy: &Policy) -> Result<Self, Error> {
        let &Policy::Iris { layout, rules } = policy else { return Err(Error::Invalid) };
        let parameters = Parameters::derive(layout.bits(), 1, 1, Level::Standard)
            .map_err(|error| Error::Input(error.to_string()))?;
        Ok(Self { layout, rules, scheme: Scheme::new(parameters) })
    }

    fn slots(&self) -> usize {
        self.rules.shifts(self.layout).len() << u8::from(self.rules.mirror)
    }

    fn admitted<'a>(
        &self,
        sample: Sample<'a>,
        capture: Option<&'a CaptureKey>,
    ) -> Result<(&'a Template, &'a CaptureKey), Error> {
        Policy::Iris { layout: self.layout, rules: self.rules }.admit(sample)?;
        let Sample::Iris(eye) = sample else { return Err(Error::Invalid) };
        Ok((
            eye,
            capture
                .ok_or_else(|| Error::Input("the lattice scheme needs a capture device's key".to_owned()))?,
        ))
    }

    /// The code as 1, -1 or 0 for masked, column by column.
    fn ternary(&self, eye: &Template) -> Secret<i32> {
        Secret::from_fn(self.layout.bits(), |index| {
            let (set, valid) = eye.bit(index / self.layout.channels(), index % self.layout.channels());
            i32::from(valid) - 2 * i32::from(set)
        })
    }

    /// The device's key, after `room` blank bytes: the pad, the public key, and a seal on both.
    /// The master key does not outlive this call.
    pub fn enrol(
        &self,
        transcript: &Transcript,
        sample: Sample<'_>,
        capture: Option<&CaptureKey>,
        room: usize,
        rng: &mut Prg,
    ) -> Result<(Secret<u8>, Vec<u8>), Error> {
        let ((eye, capture), bits) = (self.admitted(sample, capture)?, self.layout.bits());
        let (code, random) = (self.ternary(eye), rng.uniform::<u8>(bits));
        // A uniform key vector is the code times a uniform pad, and hides the mask as well.
        let padded = Secret::from_fn(bits, |index| 1 - 2 * i32::from(random[index] & 1));
        let mut key = Secret::zeroed(room + bits + self.scheme.public_key_bytes() + 32);
        let (sealed, seal) = key[room..].split_last_chunk_mut().expect("there is room for the seal");
        let (pad, public) = sealed.split_at_mut(bits);
        pad.iter_mut()
            .zip(code.iter().zip(padded.iter()))
            .for_each(|(pad, (code, padded))| *pad = (code * padded) as u8);
        let functional =
            self.scheme.key_for(&self.scheme.setup_into(public, rng), &padded).map_err(invalid)?;
        *seal = capture.seal_of(sealed).into();
        Ok((key, capture.signed(transcript, [&capture.public()[..], &functional].concat())))
    }

    pub fn admit(
        &self,
        transcript: &Transcript,
        trusted: &[[u8; 32]],
        upload: &[u8],
    ) -> Result<Secret<u8>, Error> {
        let record = verified(transcript, trusted, upload.first_chunk().ok_or(Error::Invalid)?, upload)?;
        (record.len() == 32 + self.scheme.key_bytes()).then(|| record.into()).ok_or(Error::Invalid)
    }

    /// Each slot's overlap, the ciphertext, and a signature.
    pub fn login(
        &self,
        transcript: &Transcript,
        key: &[u8],
        sample: Sample<'_>,
        capture: Option<&CaptureKey>,
        rng: &mut Prg,
    ) -> Result<Vec<u8>, Error> {
        let ((eye, capture), bits) = (self.admitted(sample, capture)?, self.layout.bits());
        let sealed = key.split_last_chunk::<32>().filter(|(sealed, seal)| capture.seal_of(sealed) == **seal);
        let (sealed, _) = sealed.ok_or_else(|| {
            Error::Input("the device key is altered, or is another capture device's".to_owned())
        })?;
        let (pad, public) = sealed.split_at_checked(bits).ok_or(Error::Invalid)?;
        let mut vectors = Vec::new();
        for view in std::iter::once(eye).chain(self.rules.mirror.then(|| eye.mirrored()).as_ref()) {
            let code = self.ternary(view);
            for shift in self.rules.shifts(self.layout) {
                let mut vector = code.clone();
                vector.rotate_right(
                    shift.rem_euclid(self.layout.columns() as isize) as usize * self.layout.channels(),
                );
                vector.iter_mut().zip(pad).for_each(|(entry, pad)| *entry *= i32::from(pad.cast_signed()));
                vectors.push(vector);
            }
        }

        let overlaps = vectors
            .iter()
            .flat_map(|vector| vector.iter().map(|entry| entry.unsigned_abs()).sum::<u32>().to_le_bytes());
        let message =
            [overlaps.collect(), self.scheme.encrypt(public, &vectors, rng).map_err(invalid)?].concat();
        Ok(capture.signed(transcript, message))
    }

    pub fn check<'a>(
        self,
        transcript: &Transcript,
        trusted: &[[u8; 32]],
        record: &'a [u8],
        signed: &'a [u8],
    ) -> Result<Attempt<'a>, Error> {
        let (signer, functional) = record.split_first_chunk().ok_or(Error::Invalid)?;
        let message = Some(verified(transcript, trusted, signer, signed)?)
            .filter(|message| message.len() == 4 * self.slots() + self.scheme.ciphertext_bytes(self.slots()));
        let (overlaps, ciphertext) = message.ok_or(Error::Invalid)?.split_at(4 * self.slots());
        Ok(Attempt(Box::new(move || {
            self.scheme.decrypt(functional, ciphertext).is_ok_and(|dots| self.accepts(&dots, overlaps))
        })))
    }

    /// An impossible score is a failed attempt like any other, so that it tells a thief nothing more.
    fn accepts(&self, dots: &[i64], overlaps: &[u8]) -> bool {
        let (mut is_possible, mut accepted) = (true, false);
        for (&dot, &overlap) in dots.iter().zip(overlaps.as_chunks().0) {
            let common = u32::from_le_bytes(overlap);
            let twice_differing = i64::from(common) - dot;
            is_possible &= (dot.abs() <= common.into())
                & (twice_differing % 2 == 0)
                & (common as usize <= self.layout.bits());
            accepted |=
                self.rules.accepts(self.layout, Distance { differing: (twice_differing / 2) as u32, common });
        }
        is_possible & accepted
    }
}

#[cfg(test)]
mod tests {
    use veilmatch_templates::iris::Synthesizer;

    use super::*;

    #[test]
    fn a_stranger_who_echoes_the_servers_vector_is_refused_and_so_is_a_damaged_key() {
        let (layout, transcript, mut rng) =
            ("2x64x2".parse().unwrap(), Transcript::new("test"), Prg::from_key(&[1; 16]));
        let fresh = || Iris::new(&Policy::Iris { layout, rules: Rules::default() }).unwrap();
        let iris = fresh();
        let ([Some(eye), _], [trusted, stranger]) =
            (Synthesizer::new(layout, 1).person(1).eyes, [1, 2].map(|seed| CaptureKey::new(&[seed; 32])))
        else {
            panic!()
        };
        let (mut key, upload) =
            iris.enrol(&transcript, Sample::Iris(&eye), Some(&trusted), 0, &mut rng).unwrap();
        assert!(iris.admit(&transcript, &[stranger.public()], &upload).is_err());
        let record = iris.admit(&transcript, &[trusted.public()], &upload).unwrap();
        let decide = |registered: &[[u8; 32]], message: &[u8]| {
            fresh().check(&transcript, registered, &record, message).map(Attempt::is_accepted)
        };

        // The echo scores perfectly, so only the signature stands in its way.
        let padded = Secret::<i32>::from_bytes(&record[48..][..4 * 256]);
        assert!(padded.iter().all(|entry| entry.abs() == 1), "the server's vector shows the mask");
        let echo = [
            256u32.to_le_bytes().repeat(31),
            iris.scheme.encrypt(&key[256..key.len() - 32], &vec![padded; 31], &mut rng).unwrap(),
        ]
        .concat();
        let both = [trusted.public(), stranger.public()];
        assert_eq!(decide(&both, &stranger.signed(&transcript, echo.clone())), Err(Error::Invalid));
        assert_eq!(decide(&both, &trusted.signed(&transcript, echo)), Ok(true));

        let honest = iris.login(&transcript, &key, Sample::Iris(&eye), Some(&trusted), &mut rng).unwrap();
        assert_eq!((decide(&both, &honest), decide(&both[1..], &honest)), (Ok(true), Err(Error::Invalid)));
        key[9000] ^= 1;
        assert!(matches!(
            iris.login(&transcript, &key, Sample::Iris(&eye), Some(&trusted), &mut rng),
            Err(Error::Input(_))
        ));
    }
}
