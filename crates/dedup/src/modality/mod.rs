//! Kinds of biometric.
//!
//! A modality knows what its shares are of. It turns a person into shares, checks shares that it did
//! not make, and compares them down to one shared bit for each person and record. [`Matcher`] joins the
//! kinds that a cluster takes. Everything after that, in [`crate::batch`], is the same for all.

mod count;
pub(crate) mod face;
mod fusion;
pub(crate) mod iris;
mod matcher;
mod scan;

use veilmatch_kernels::{Field, Prg};
use veilmatch_mpc::{Error, MaskedBits, PartyId, Session, ShamirShare, Wire, XorShare};
use veilmatch_templates::iris::{Person, Refusal};

pub use self::count::{Counter, CountsWanted, ProbesAndTiles};
use self::face::Faces;
use self::iris::Iris;
pub(crate) use self::matcher::Matcher;
pub use self::scan::Scan;
use crate::gallery::Block;
use crate::{Parameters, Record};

/// One party's share of a person, as a station sends it. Alone, it shows only which parts there are.
#[derive(Clone, Debug, Default)]
pub struct PersonShare {
    /// Left, then right. An eye is the code as 1, -1 or 0 for masked, then the mask, each column by column.
    pub eyes: [Option<ShamirShare>; 2],
    /// The eyes in a form that is a sixteenth of the size, and the same at every party but for its seeds, in place of `eyes`. An eye is a bit for each of those
    /// numbers, and zeros up to a multiple of 16: whether the code is -1, and then the mask.
    pub masked_eyes: [Option<MaskedBits>; 2],
    /// Numbers of 12 bits, each 2,048 more than what it stands for: the entries, then zeros up to a multiple
    /// of four, then the squared length less 1,024², then three more zeros.
    pub face: Option<MaskedBits>,
}

impl PersonShare {
    /// Checks that a person is fit to be matched, and gives each party's share.
    pub fn split(
        parameters: &Parameters,
        person: &Person,
        rng: &mut Prg,
    ) -> Result<[Self; 3], Refusal> {
        person.check_fit(parameters.layout(), parameters.rules(), parameters.faces())?;
        let mut shares = Default::default();
        Iris::encode(parameters, person, &mut shares, rng);
        Faces::encode(parameters, person, &mut shares, rng);
        Ok(shares)
    }

    /// The same, for a link that is slow: the parties make the shares of the eyes themselves.
    pub fn mask(
        parameters: &Parameters,
        person: &Person,
        rng: &mut Prg,
    ) -> Result<[Self; 3], Refusal> {
        person.check_fit(parameters.layout(), parameters.rules(), parameters.faces())?;
        let mut shares = Default::default();
        iris::mask(parameters, person, &mut shares, rng);
        Faces::encode(parameters, person, &mut shares, rng);
        Ok(shares)
    }
}

/// The forms in which a person is compared: as given and, where the rules ask for it, in a mirror.
pub type Views<'a> = Vec<&'a Record>;

/// Some people, and the blocks of records to compare them with.
pub(crate) struct Sweep<'a> {
    pub people: &'a [Views<'a>],
    pub blocks: Vec<&'a Block>,
}

/// What the protocol needs of a kind of biometric. All but `encode` run at all three parties together.
trait Modality: Sync {
    /// Its part of a [`Record`], which is empty for a person who lacks this kind.
    type Stored;

    /// At a station: adds this kind to the three shares of a person who is fit to be matched.
    fn encode(
        parameters: &Parameters,
        person: &Person,
        shares: &mut [PersonShare; 3],
        rng: &mut Prg,
    );

    /// Each share in the form that is stored and compared, or why it is refused. Only that is opened.
    /// The shares are well formed and have the same parts at every party. None is one that is refused already.
    fn admit(
        &self,
        wire: Wire<'_>,
        shares: &[Option<&PersonShare>],
    ) -> Result<Vec<Result<Self::Stored, Refusal>>, Error>;

    /// Opens whether each pair has the same parts and, of this kind, the very same templates.
    fn are_equal(&self, wire: Wire<'_>, pairs: &[(&Record, &Record)]) -> Result<Vec<bool>, Error>;

    /// For each person of each sweep, shares of a word for each block, whose bits say which of its
    /// records match. Nothing is opened. It fails if a tile that it read was damaged.
    fn score(
        &self,
        session: &mut Session<'_>,
        sweeps: &[Sweep<'_>],
    ) -> Result<Vec<XorShare>, Error>;
}

/// The refusal where this party's copy of some masked bits is not the next party's.
fn copies_differ(party: PartyId) -> Refusal {
    Refusal::CopiesDiffer([party, party.next()].map(PartyId::point))
}

/// Enough repeats of a test for zero that a cheat passes with probability 2⁻⁶⁴. With n of them, the
/// combinations and the opening each let it pass with probability p⁻ⁿ, and 2·p⁻ⁿ is at most (p/2)⁻ⁿ.
fn repeats(field: Field) -> usize {
    64usize.div_ceil((field.prime() / 2).ilog2() as usize)
}
