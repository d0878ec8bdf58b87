//! Opening one bit per person, with the results of handling the batch one person at a time.
//!
//! Whether a newcomer counts against later people depends on their own result. So the parties
//! suppose that everyone undecided is unique, and open, for each person, whether they *or an
//! undecided newcomer before them* matched. That settles everyone up to the first duplicate
//! newcomer, and says nothing about those after: the openings follow from the final verdicts.
//!
//! Each of those is an OR of many bits, which [`Circuit::open_nonzero`] opens from their digest.

use veilmatch_kernels::{LANES, Secret};
use veilmatch_mpc::{Circuit, Error, HolderBits, XorShare, random_digest};

use crate::{MAX_BATCH, Workers};

/// How many people one attempt can settle.
const WINDOW: usize = 32;

/// A bit for each request of a batch.
#[derive(Clone, Copy)]
pub(super) struct Members(u128);

const _: () = assert!(MAX_BATCH <= u128::BITS as usize);

impl Members {
    pub const NONE: Self = Self(0);

    pub fn of(indices: impl Iterator<Item = usize>) -> Self {
        Self(indices.map(|index| 1 << index).sum())
    }

    pub fn from_words(words: &[u32]) -> Self {
        Self(
            words
                .iter()
                .rfold(0, |members, &word| members << LANES | u128::from(word)),
        )
    }

    fn words(self) -> [u32; 4] {
        bytemuck::cast(self.0)
    }

    /// It does not branch, so it suits a share.
    pub fn bit(self, index: usize) -> u32 {
        (self.0 >> index & 1) as u32
    }

    pub fn contains(self, index: usize) -> bool {
        self.bit(index) == 1
    }

    fn insert(&mut self, index: usize) {
        self.0 |= 1 << index;
    }

    fn before(self, index: usize) -> Self {
        Self(self.0 & ((1 << index) - 1))
    }
}

/// One person's XOR shares of whom they match.
pub(super) struct Candidate<'a> {
    /// Their place in the batch.
    pub index: usize,
    /// Whether they are stored if they match nobody.
    pub joins: bool,
    /// Matches that count whatever else happens.
    pub certain: &'a XorShare,
    /// Matches with earlier members of the batch, which count if those are stored.
    pub in_batch: Members,
}

/// A candidate in brief: two words for the digest of its certain matches, and four for those in the batch.
type Summary = [u32; 6];

pub(super) struct Resolution {
    pub matched: Members,
    pub stored: Members,
}

/// Who matched and who is stored, starting from those who are `imported`.
pub(super) fn resolve(
    circuit: &mut Circuit<'_>,
    candidates: &[Candidate<'_>],
    imported: Members,
    workers: &Workers,
) -> Result<Resolution, Error> {
    let summaries = summarise(circuit, candidates, workers)?;
    let summaries: &[Summary] = summaries.0.view();
    let mut resolution = Resolution {
        matched: Members::NONE,
        stored: imported,
    };
    let mut settled = 0;
    while settled < candidates.len() {
        let window = settled..candidates.len().min(settled + WINDOW);
        let candidates = &candidates[window.clone()];
        let tests = tests(circuit, candidates, &summaries[window], resolution.stored);
        for (candidate, is_match) in candidates.iter().zip(circuit.open_nonzero(&tests)?) {
            settled += 1;
            if is_match {
                resolution.matched.insert(candidate.index);
            }
            if candidate.joins && is_match {
                // The tests after this one supposed that it would be stored.
                break;
            }
            if candidate.joins {
                resolution.stored.insert(candidate.index);
            }
        }
    }
    Ok(resolution)
}

fn summarise(
    circuit: &mut Circuit<'_>,
    candidates: &[Candidate<'_>],
    workers: &Workers,
) -> Result<HolderBits, Error> {
    let jobs = candidates
        .iter()
        .map(|candidate| (candidate.certain, circuit.wire.coins().fork()));
    let digests =
        Secret::from(workers.map(jobs, |(bits, mut coins)| random_digest(&mut coins, bits)));

    let mut summaries = XorShare::zeroed(6 * candidates.len());
    for (index, summary) in summaries.view_mut::<Summary>().iter_mut().enumerate() {
        summary[..2].copy_from_slice(&bytemuck::cast::<u64, [u32; 2]>(digests[index]));
        summary[2..].copy_from_slice(&candidates[index].in_batch.words());
    }
    circuit.gather(summaries)
}

/// For each candidate, 64 bits that are zero unless it or an earlier newcomer in the window matched,
/// supposing that each of those newcomers is stored.
fn tests(
    circuit: &mut Circuit<'_>,
    candidates: &[Candidate<'_>],
    summaries: &[Summary],
    stored: Members,
) -> HolderBits {
    let mut supposed = stored;
    let mut earlier = 0;
    let mut tests = Secret::<u64>::zeroed(candidates.len());
    for ((test, candidate), summary) in tests.iter_mut().zip(candidates).zip(summaries) {
        // Who counts is public, so masking a share by it is linear.
        let mut counted = Secret::from(&summary[..]);
        for (word, mask) in counted[2..]
            .iter_mut()
            .zip(supposed.before(candidate.index).words())
        {
            *word &= mask;
        }
        *test = earlier ^ random_digest(circuit.wire.coins(), &counted);
        if candidate.joins {
            supposed.insert(candidate.index);
            earlier = *test;
        }
    }
    HolderBits(tests.view().into())
}
