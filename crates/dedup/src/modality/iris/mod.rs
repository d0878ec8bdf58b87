//! Irises: masked codes that match if, at some rotation, few enough of their common bits differ.
//!
//! A rotation is a cyclic shift of the columns, so all rotations together are one correlation. An eye
//! is therefore stored as its *spectrum*, each channel's transform along the columns.

mod admit;
mod encode;
mod masked;
mod scan;
mod threshold;

use veilmatch_kernels::{Correlator, Prg};
use veilmatch_mpc::{Error, PartyId, Session, ShamirShare, Wire, XorShare};
use veilmatch_templates::iris::{Person, Refusal};

pub(super) use self::masked::mask;
pub(crate) use self::threshold::Threshold;
use super::count::OnCpu;
use super::scan::{Kind, Scan};
use super::{Modality, PersonShare, Sweep};
use crate::{Parameters, Record, Workers};

/// One party's means of working on irises.
pub(crate) struct Iris {
    pub me: PartyId,
    pub parameters: Parameters,
    pub correlator: Correlator,
    pub workers: Workers,
    threshold: Threshold,
    on_cpu: OnCpu,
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
        Self {
            me,
            parameters,
            on_cpu: OnCpu::new(&correlator, &workers),
            correlator,
            threshold: Threshold::new(&parameters),
            workers,
        }
    }

    /// The transform is linear, so that of a share is a share of the spectrum.
    fn spectrum(&self, eye: &ShamirShare) -> ShamirShare {
        ShamirShare(self.correlator.transform(eye))
    }

    /// A second view of the same person, if the rules ask for one.
    pub fn other_view(&self, record: &Record) -> Option<Record> {
        if !self.parameters.rules().mirror {
            return None;
        }
        // In a mirror, the left eye is on the right.
        let [left, right] = &record.eyes;
        let mirrored = |eye: &ShamirShare| encode::mirrored(&self.parameters, eye);
        Some(Record {
            eyes: [right.as_ref().map(mirrored), left.as_ref().map(mirrored)],
            ..Record::default()
        })
    }
}

impl Modality for Iris {
    type Stored = [Option<ShamirShare>; 2];

    fn encode(
        parameters: &Parameters,
        person: &Person,
        shares: &mut [PersonShare; 3],
        rng: &mut Prg,
    ) {
        for (side, eye) in person.present_eyes() {
            let eyes =
                ShamirShare::split(parameters.field(), encode::residues(parameters, eye), rng);
            for (share, eye) in shares.iter_mut().zip(eyes) {
                share.eyes[side as usize] = Some(eye);
            }
        }
    }

    fn admit(
        &self,
        wire: Wire<'_>,
        shares: &[Option<&PersonShare>],
    ) -> Result<Vec<Result<Self::Stored, Refusal>>, Error> {
        let refusals = self.refusals(wire, shares)?;
        let spectra = |share: Option<&PersonShare>| {
            [0, 1].map(|side| Some(self.spectrum(share?.eyes[side].as_ref()?)))
        };
        Ok(self.workers.map(
            shares.iter().zip(refusals),
            |(&share, refusal)| match refusal {
                Some(refusal) => Err(refusal),
                None => Ok(spectra(share)),
            },
        ))
    }

    fn are_equal(&self, wire: Wire<'_>, pairs: &[(&Record, &Record)]) -> Result<Vec<bool>, Error> {
        self.same_records(wire, pairs)
    }

    fn score(
        &self,
        session: &mut Session<'_>,
        sweeps: &[Sweep<'_>],
    ) -> Result<Vec<XorShare>, Error> {
        let scan = Scan {
            kind: Kind::Irises(self),
            session,
            sweeps,
        };
        scan.run_on(&self.workers, &self.on_cpu)
    }
}
