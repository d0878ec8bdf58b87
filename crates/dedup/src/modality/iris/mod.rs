//! Irises: masked codes that match if, at some rotation, few enough of their common bits differ.
//!
//! A rotation is a cyclic shift of the columns, so all rotations together are one correlation. An eye
//! is therefore stored as its *spectrum*, each channel's transform along the columns.

mod admit;
mod count;
mod encode;
mod scan;
mod threshold;

use veilmatch_kernels::{Correlator, Prg};
use veilmatch_mpc::{Error, PartyId, Session, ShamirShare, XorShare};
use veilmatch_templates::iris::{Person, Refusal};

pub use self::count::{Counter, CountsWanted, ProbesAndTiles};
use self::count::{OnCpu, ThreadScratch};
pub use self::scan::IrisScan;
pub(crate) use self::threshold::Threshold;
use super::{Modality, PersonShare, Sweep};
use crate::pool::Pool;
use crate::{Parameters, Record, Workers};

/// One party's means of working on irises.
pub(crate) struct Iris {
    pub me: PartyId,
    pub parameters: Parameters,
    pub correlator: Correlator,
    pub workers: Workers,
    threshold: Threshold,
    /// One for each thread. Holding one is the right to compute, which staggers the chunks in flight.
    scratch: Pool<ThreadScratch>,
}

impl Iris {
    pub fn new(me: PartyId, parameters: Parameters, workers: Workers) -> Self {
        let layout = parameters.layout();
        let shifts = parameters.rules().shifts(layout);
        let correlator = Correlator::new(
            workers.kernel,
            parameters.field(),
            layout.columns(),
            parameters.channels(),
            shifts,
        )
        .expect("the field was chosen for its root of unity");
        let scratch = Pool::new(
            (0..workers.threads.max(1))
                .map(|_| ThreadScratch::new(&correlator))
                .collect(),
        );
        Self {
            me,
            parameters,
            correlator,
            threshold: Threshold::new(&parameters),
            workers,
            scratch,
        }
    }

    /// The transform is linear, so that of a share is a share of the spectrum.
    fn spectrum(&self, eye: &ShamirShare) -> ShamirShare {
        ShamirShare(self.correlator.transform(eye))
    }
}

impl Modality for Iris {
    fn encode(
        parameters: &Parameters,
        person: &Person,
        rng: &mut Prg,
    ) -> Result<[PersonShare; 3], Refusal> {
        parameters.rules().admit(parameters.layout(), person)?;
        let mut shares = PartyId::ALL.map(|_| PersonShare { eyes: [None, None] });
        for (side, eye) in person.present_eyes() {
            let eyes =
                ShamirShare::split(parameters.field(), encode::residues(parameters, eye), rng);
            for (share, eye) in shares.iter_mut().zip(eyes) {
                share.eyes[side as usize] = Some(eye);
            }
        }
        Ok(shares)
    }

    fn admit(
        &self,
        session: &mut Session<'_>,
        shares: &[&PersonShare],
    ) -> Result<Vec<Option<Refusal>>, Error> {
        self.refusals(session.wire(), shares)
    }

    fn record(&self, share: &PersonShare) -> Record {
        let eyes = share
            .eyes
            .each_ref()
            .map(|eye| eye.as_ref().map(|eye| self.spectrum(eye)));
        Record { eyes, sharing: 0 }
    }

    fn other_view(&self, share: &PersonShare) -> Option<Record> {
        if !self.parameters.rules().mirror {
            return None;
        }
        // In a mirror, the left eye is on the right.
        let [left, right] = &share.eyes;
        let mirrored = |eye: &ShamirShare| self.spectrum(&encode::mirrored(&self.parameters, eye));
        Some(Record {
            eyes: [right.as_ref().map(mirrored), left.as_ref().map(mirrored)],
            sharing: 0,
        })
    }

    fn are_equal(
        &self,
        session: &mut Session<'_>,
        pairs: &[(&Record, &Record)],
    ) -> Result<Vec<bool>, Error> {
        if pairs.is_empty() {
            return Ok(Vec::new());
        }
        self.same_records(session.wire(), pairs)
    }

    fn score(
        &self,
        session: &mut Session<'_>,
        sweeps: &[Sweep<'_>],
    ) -> Result<Vec<XorShare>, Error> {
        let check = || {
            sweeps
                .iter()
                .flat_map(|sweep| &sweep.blocks)
                .try_for_each(|block| block.check())
        };
        // Before, since the blocks decide the sizes of the messages, and again once they have been used.
        check()?;
        let scan = IrisScan {
            iris: self,
            session,
            sweeps,
        };
        let rows = match self.workers.accelerator {
            Some(accelerator) => accelerator.scan_irises(scan),
            None => scan.run(&OnCpu { iris: self }),
        };
        check().and(rows)
    }
}
