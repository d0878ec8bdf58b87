//! Faces: vectors of whole numbers that match if their inner product reaches a cutoff.
//!
//! A score needs 23 bits, so a face is shared modulo two small primes and scored in each. It is stored as a
//! signal of two columns, which lets it use the irises' tiles, checksums and cards as they are: its
//! correlation at no shift is its inner product.

mod admit;
mod scan;

use veilmatch_kernels::{Correlator, Field, Prg, Secret};
use veilmatch_mpc::{AtLeast, Error, MaskedBits, PartyId, Session, ShamirShare, Wire, XorShare};
use veilmatch_templates::face::{FaceRules, LENGTH_TOLERANCE, SQUARED_LENGTH};
use veilmatch_templates::iris::{Person, Refusal};

use super::count::OnCpu;
use super::scan::{Kind, Scan};
use super::{Modality, PersonShare, Sweep};
use crate::{Parameters, Record, Workers};

/// Their product is just over four times the largest score, so a score less any cutoff keeps its sign.
const PRIMES: [u16; 2] = [2053, 2063];
/// Two planes of two columns.
const QUARTERS: usize = 4;
/// How many bits a number has as a station sends it, and what is added to make it positive.
const WIDTH: usize = 12;
const OFFSET: i32 = 1 << (WIDTH - 1);

const _: () = assert!(OFFSET == LENGTH_TOLERANCE);

/// The fields that a face is stored in.
pub(crate) fn fields() -> [Field; 2] {
    PRIMES.map(|prime| Field::new(prime).expect("it is a prime"))
}

/// How many residues a face has in each of them.
pub(crate) fn stored_len(rules: &FaceRules) -> usize {
    rules.length().next_multiple_of(QUARTERS)
}

/// How many numbers a station sends. [`PersonShare::face`] lists them.
fn sent_len(rules: &FaceRules) -> usize {
    stored_len(rules) + QUARTERS
}

/// How many bytes those take.
pub(crate) fn sent_bytes(rules: &FaceRules) -> usize {
    sent_len(rules) * WIDTH / 8
}

/// Numbers from −2,048 to 2,047, two to three bytes.
fn pack(numbers: &[i32]) -> Secret<u8> {
    let mut bytes = Secret::<u8>::zeroed(numbers.len() * WIDTH / 8);
    for (triple, [first, second]) in bytes
        .view_mut::<[u8; 3]>()
        .iter_mut()
        .zip(numbers.as_chunks().0)
    {
        let [low, middle, high, _] = ((first + OFFSET) | (second + OFFSET) << WIDTH).to_le_bytes();
        *triple = [low, middle, high];
    }
    bytes
}

/// One party's means of working on faces.
pub(crate) struct Faces {
    me: PartyId,
    pub rules: FaceRules,
    /// For each prime.
    pub correlators: [Correlator; 2],
    pub workers: Workers,
    threshold: AtLeast,
    on_cpu: OnCpu,
}

impl Faces {
    pub fn new(me: PartyId, rules: &FaceRules, workers: Workers) -> Self {
        let channels = [stored_len(rules) / QUARTERS; 2];
        let correlators = fields().map(|field| {
            Correlator::new(workers.kernel, field, 2, channels, 0..1)
                .expect("−1 is a root of unity for two columns")
        });
        Self {
            me,
            rules: *rules,
            on_cpu: OnCpu::new(&correlators[0], &workers),
            correlators,
            workers,
            threshold: AtLeast::new(fields(), rules.cutoff().into()),
        }
    }
}

impl Modality for Faces {
    type Stored = Option<[ShamirShare; 2]>;

    fn encode(
        parameters: &Parameters,
        person: &Person,
        shares: &mut [PersonShare; 3],
        rng: &mut Prg,
    ) {
        let Some((face, rules)) = person.face.as_ref().zip(parameters.faces()) else {
            return;
        };
        let mut numbers = Secret::<i32>::zeroed(sent_len(rules));
        for (number, &entry) in numbers.iter_mut().zip(face.entries()) {
            *number = entry.into();
        }
        numbers[stored_len(rules)] = face.score(face) - SQUARED_LENGTH;
        for (share, bits) in shares
            .iter_mut()
            .zip(MaskedBits::split(pack(&numbers), rng))
        {
            share.face = Some(bits);
        }
    }

    fn admit(
        &self,
        mut wire: Wire<'_>,
        shares: &[Option<&PersonShare>],
    ) -> Result<Vec<Result<Self::Stored, Refusal>>, Error> {
        let face_of = |index: usize| shares[index]?.face.as_ref();
        let owners: Vec<usize> = (0..shares.len())
            .filter(|&index| face_of(index).is_some())
            .collect();
        let faces: Vec<_> = (0..shares.len()).filter_map(face_of).collect();
        let mut outcomes = vec![Ok(None); shares.len()];
        for (owner, outcome) in owners.into_iter().zip(self.admit_faces(&mut wire, &faces)?) {
            outcomes[owner] = outcome.map(Some);
        }
        Ok(outcomes)
    }

    fn are_equal(&self, wire: Wire<'_>, pairs: &[(&Record, &Record)]) -> Result<Vec<bool>, Error> {
        self.same_faces(wire, pairs)
    }

    fn score(
        &self,
        session: &mut Session<'_>,
        sweeps: &[Sweep<'_>],
    ) -> Result<Vec<XorShare>, Error> {
        let scan = Scan {
            kind: Kind::Faces(self),
            session,
            sweeps,
        };
        scan.run_on(&self.workers, &self.on_cpu)
    }
}
