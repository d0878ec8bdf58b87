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
    pub iris: Iris,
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

    /// Each share in the form that is stored and compared, or why it is refused. Only that is opened.
    pub fn admit(
        &self,
        session: &mut Session<'_>,
        shares: &[&PersonShare],
    ) -> Result<Vec<Result<Record, Refusal>>, Error> {
        let wire = session.wire();
        let mut passed = self.agreed_shapes(&wire, shares)?;
        let mut records = Vec::new();
        for (eyes, share) in self.iris.admit(wire, &passed)?.into_iter().zip(&mut passed) {
            let eyes = if share.is_some() {
                eyes
            } else {
                Err(Refusal::NotATemplate)
            };
            *share = share.filter(|_| eyes.is_ok());
            records.push(eyes.map(|eyes| Record {
                eyes,
                ..Record::default()
            }));
        }
        let Some(faces) = &self.faces else {
            return Ok(records);
        };
        let faces = faces.admit(session.wire(), &passed)?;
        let with_face = |(record, face): (Result<Record, Refusal>, Result<_, Refusal>)| {
            let record = record?;
            Ok(Record {
                face: face?,
                ..record
            })
        };
        Ok(records.into_iter().zip(faces).map(with_face).collect())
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

    /// 1 for a left eye, plus 2 for a right one, plus 4 for a face, or 0 unless each is of the right size.
    fn shape(&self, share: &PersonShare) -> u32 {
        let eyes_fit = share.eyes.iter().flatten().all(|eye| self.iris.fits(eye));
        let face_fits = |face| self.faces.as_ref().is_some_and(|faces| faces.fits(face));
        if !eyes_fit || !share.face.iter().all(face_fits) {
            return 0;
        }
        let [left, right] = share.eyes.each_ref().map(|eye| u32::from(eye.is_some()));
        left | right << 1 | u32::from(share.face.is_some()) << 2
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
