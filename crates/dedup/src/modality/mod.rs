//! Kinds of biometric.
//!
//! A modality knows what its shares are of. It turns a person into shares, checks shares that it did
//! not make, and compares them down to one shared bit for each person and record. Everything after
//! that, in [`crate::batch`], is the same for every modality.

pub(crate) mod iris;

use veilmatch_kernels::Prg;
use veilmatch_mpc::{Error, Session, ShamirShare, XorShare};
use veilmatch_templates::iris::{Person, Refusal};

use self::iris::Iris;
use crate::gallery::Block;
use crate::{Parameters, Record};

/// One party's share of a person, as a station sends it. Alone, it shows only which eyes there are.
#[derive(Clone, Debug)]
pub struct PersonShare {
    /// Left, then right. An eye is the code as 1, -1 or 0 for masked, then the mask, each column by column.
    pub eyes: [Option<ShamirShare>; 2],
}

impl PersonShare {
    /// Checks that a person is fit to be matched, and gives each party's share.
    pub fn split(
        parameters: &Parameters,
        person: &Person,
        rng: &mut Prg,
    ) -> Result<[Self; 3], Refusal> {
        Iris::encode(parameters, person, rng)
    }
}

/// The forms in which a person is compared: as given and, where the rules ask for it, in a mirror.
pub type Views<'a> = Vec<&'a Record>;

/// Some people, and the blocks of records to compare them with.
pub(crate) struct Sweep<'a> {
    pub people: &'a [Views<'a>],
    pub blocks: Vec<&'a Block>,
}

/// What the protocol needs of a kind of biometric. All but `encode` run at each of the three parties,
/// and those that take a session run at all three together.
pub(crate) trait Modality: Sync {
    /// At a station: the three shares of a person who is fit to be matched.
    fn encode(
        parameters: &Parameters,
        person: &Person,
        rng: &mut Prg,
    ) -> Result<[PersonShare; 3], Refusal>;

    /// Why each share is refused, if it is. Only that is opened.
    fn admit(
        &self,
        session: &mut Session<'_>,
        shares: &[&PersonShare],
    ) -> Result<Vec<Option<Refusal>>, Error>;

    /// An admitted share, in the form that is stored and compared.
    fn record(&self, share: &PersonShare) -> Record;

    /// A second view of the same person, if the rules ask for one.
    fn other_view(&self, share: &PersonShare) -> Option<Record>;

    /// Opens whether each pair is of the very same templates.
    fn are_equal(
        &self,
        session: &mut Session<'_>,
        pairs: &[(&Record, &Record)],
    ) -> Result<Vec<bool>, Error>;

    /// For each person of each sweep, shares of a word for each block, whose bits say which of its
    /// records match. Nothing is opened. It fails if anything that it read was damaged.
    fn score(
        &self,
        session: &mut Session<'_>,
        sweeps: &[Sweep<'_>],
    ) -> Result<Vec<XorShare>, Error>;
}
