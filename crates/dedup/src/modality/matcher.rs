//! The kinds of biometric that a cluster takes, as one.

use std::time::Duration;

use veilmatch_kernels::Correlator;
use veilmatch_mpc::{Error, Message, PartyId, Session, Wire, XorShare};
use veilmatch_templates::iris::Refusal;

use super::face::Faces;
use super::fusion::fuse;
use super::iris::Iris;
use super::{Modality, PersonShare, Sweep};
use crate::gallery::Parts;
use crate::{Parameters, Record, Workers};

/// One party's means of working on people.
pub(crate) struct Matcher {
    pub me: PartyId,
    pub parameters: Parameters,
    pub workers: Workers,
    iris: Iris,
    faces: Option<Faces>,
}

impl Matcher {
    pub fn new(me: PartyId, parameters: Parameters, workers: Workers) -> Self {
        Self {
            me,
            parameters,
            workers,
            iris: Iris::new(me, parameters, workers),
            faces: parameters
                .faces()
                .map(|rules| Faces::new(me, rules, workers)),
        }
    }

    /// Keeps enough of a scan in flight to cover a link on which each round takes this long.
    pub fn expect_delay(&mut self, round: Duration) {
        self.iris.workers.expect_delay(round);
        if let Some(faces) = &mut self.faces {
            faces.workers.expect_delay(round);
        }
    }

    /// What lays out each tile of a block: the two eyes' and, if the cluster takes them, the face's two.
    pub fn correlators(&self) -> Vec<&Correlator> {
        let of_faces = self.faces.iter().flat_map(|faces| &faces.correlators);
        [&self.iris.correlator; 2]
            .into_iter()
            .chain(of_faces)
            .collect()
    }

    /// Each share as it is stored and compared, or why it is refused. Only that is opened.
    pub fn admit(
        &self,
        session: &mut Session<'_>,
        shares: &[&PersonShare],
    ) -> Result<Vec<Result<Record, Refusal>>, Error> {
        let mut wire = session.wire();
        let sent = self.agreed_shapes(&wire, shares)?;
        let unmasked = self.iris.unmask(&mut wire, &sent)?;
        let with_eyes: Vec<_> = (sent.iter().zip(&unmasked))
            .map(|(&share, unmasked)| unmasked.as_ref().ok()?.as_ref().or(share))
            .collect();
        let spectra = self.iris.admit(wire, &with_eyes)?;
        let faces = match &self.faces {
            Some(faces) => faces.admit(session.wire(), &sent)?,
            None => vec![Ok(None); shares.len()],
        };

        let parts = spectra.into_iter().zip(faces).enumerate();
        let record = |(index, (eyes, face)): (usize, (Result<_, _>, Result<_, _>))| {
            unmasked[index].as_ref().map_err(Refusal::clone)?;
            with_eyes[index].ok_or(Refusal::NotATemplate)?;
            Ok(Record {
                eyes: eyes?,
                face: face?,
                sharing: 0,
            })
        };
        Ok(parts.map(record).collect())
    }

    /// The person's eyes in a mirror, if the rules ask for that.
    pub fn other_view(&self, record: &Record) -> Option<Record> {
        self.iris.other_view(record)
    }

    /// The shares that every party finds well formed, with the same parts.
    fn agreed_shapes<'s>(
        &self,
        wire: &Wire<'_>,
        shares: &[&'s PersonShare],
    ) -> Result<Vec<Option<&'s PersonShare>>, Error> {
        let shapes = Message::from_fn(shares.len(), |index| self.shape(shares[index]));
        let [next, previous] = wire.exchange(&shapes)?;
        let is_agreed = |index: usize| {
            shapes[index] != 0 && shapes[index] == next[index] && shapes[index] == previous[index]
        };
        Ok((0..shares.len())
            .map(|index| is_agreed(index).then_some(shares[index]))
            .collect())
    }

    /// A bit for each part that there is, or 0 unless each is of the right size and the eyes are in one form.
    fn shape(&self, share: &PersonShare) -> u32 {
        let PersonShare {
            eyes,
            masked_eyes,
            face,
        } = share;
        let eyes_fit = eyes.iter().flatten().all(|eye| self.iris.fits(eye));
        let eye_len = self.parameters.masked_eye_len();
        let masked_eyes_fit = masked_eyes
            .iter()
            .flatten()
            .all(|eye| eye.has_size(eye_len));
        let face_len = self.parameters.masked_face_len();
        let face_fits = face
            .iter()
            .all(|face| self.faces.is_some() && face.has_size(face_len));
        let is_mixed = eyes.iter().any(Option::is_some) && masked_eyes.iter().any(Option::is_some);
        if !eyes_fit || !masked_eyes_fit || !face_fits || is_mixed {
            return 0;
        }
        let [left, right] = eyes.each_ref().map(Option::is_some);
        let [masked_left, masked_right] = masked_eyes.each_ref().map(Option::is_some);
        let parts = [left, right, face.is_some(), masked_left, masked_right];
        parts
            .into_iter()
            .rfold(0, |shape, has| shape << 1 | u32::from(has))
    }

    /// Opens whether each pair is of the very same templates. Faces are tested only where the irises are.
    pub fn are_equal(
        &self,
        session: &mut Session<'_>,
        pairs: &[(&Record, &Record)],
    ) -> Result<Vec<bool>, Error> {
        if pairs.is_empty() {
            return Ok(Vec::new());
        }
        let mut are_equal = self.iris.are_equal(session.wire(), pairs)?;
        if let Some(faces) = &self.faces {
            let open: Vec<usize> = (0..pairs.len()).filter(|&pair| are_equal[pair]).collect();
            let tested: Vec<_> = open.iter().map(|&pair| pairs[pair]).collect();
            for (pair, is_equal) in open
                .into_iter()
                .zip(faces.are_equal(session.wire(), &tested)?)
            {
                are_equal[pair] = is_equal;
            }
        }
        Ok(are_equal)
    }

    /// For each person of each sweep, shares of a word for each block, whose bits say which of its
    /// records match. Nothing is opened. It fails if anything that it read was damaged.
    pub fn score(
        &self,
        session: &mut Session<'_>,
        sweeps: &[Sweep<'_>],
    ) -> Result<Vec<XorShare>, Error> {
        let check = || {
            let mut blocks = sweeps.iter().flat_map(|sweep| &sweep.blocks);
            blocks.try_for_each(|block| block.check())
        };
        // Before, since the blocks decide the sizes of the messages, and again once they have been used.
        check()?;
        let rows = self.score_each_kind(session, sweeps);
        check().and(rows)
    }

    fn score_each_kind(
        &self,
        session: &mut Session<'_>,
        sweeps: &[Sweep<'_>],
    ) -> Result<Vec<XorShare>, Error> {
        let anyone_has = |kind: fn(Parts) -> bool| {
            let mut people = sweeps.iter().flat_map(|sweep| sweep.people);
            people.any(|views| kind(views[0].parts()))
        };
        let Some(faces) = self
            .faces
            .as_ref()
            .filter(|_| anyone_has(|parts| parts.face))
        else {
            return self.iris.score(session, sweeps);
        };
        let by_face = faces.score(session, sweeps)?;
        if !anyone_has(Parts::has_irises) {
            return Ok(by_face);
        }
        let by_irises = self.iris.score(session, sweeps)?;
        fuse(
            session.wire(),
            faces.rules.fuse(),
            sweeps,
            [by_face, by_irises],
        )
    }
}
