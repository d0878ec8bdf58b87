//! Opening one bit per person, with the results of handling the batch one person at a time.
//!
//! Whether a newcomer counts against later people depends on their own result. So the parties
//! suppose that everyone undecided is unique, and open, for each person, whether they *or an
//! undecided newcomer before them* matched. That settles everyone up to the first duplicate
//! newcomer, and says nothing about those after: the openings follow from the final verdicts.
//!
//! An OR of many bits is not computed gate by gate. A public random linear map takes the bits to
//! 64, a secret one hides those, and the result is zero or uniform. It is wrongly zero with
//! probability under 2⁻⁶², and never wrongly anything else.

use veilmatch_kernels::threads::map_on;
use veilmatch_kernels::{Prg, Secret};

use crate::circuit::Circuit;
use crate::link::Words;
use crate::{Error, MAX_BATCH, Workers};

/// A set of a batch's requests.
pub(crate) type Members = u128;
const _: () = assert!(MAX_BATCH <= Members::BITS as usize);

/// How many people one attempt can settle.
const WINDOW: usize = 32;

/// One person's three-party XOR shares of who they match.
pub(crate) struct Candidate<'a> {
    /// Their place in the batch.
    pub index: usize,
    /// Whether they are stored if they match nobody.
    pub joins: bool,
    /// Matches that count whatever else happens.
    pub certain: &'a [u32],
    /// Matches with earlier members of the batch, which count if those are stored.
    pub in_batch: Members,
}

/// The candidates who matched, and everyone who is stored, starting from those `imported`.
pub(crate) fn resolve(
    circuit: &mut Circuit<'_>,
    candidates: &[Candidate<'_>],
    imported: Members,
    workers: &Workers,
) -> Result<(Members, Members), Error> {
    // Two words of digest and four of in-batch matches for each.
    let mut summaries = Words::zeroed(6 * candidates.len());
    let jobs = candidates.iter().map(|candidate| (candidate.certain, circuit.wire.coins().fork()));
    // Threads repay their start only on a large gallery.
    let threads =
        if candidates.iter().any(|candidate| candidate.certain.len() > 1024) { workers.threads } else { 1 };
    let digests = Secret::from(map_on(threads, jobs.collect(), |(bits, mut coins)| digest(&mut coins, bits)));
    for ((summary, candidate), &digest) in
        summaries.as_chunks_mut::<6>().0.iter_mut().zip(candidates).zip(digests.iter())
    {
        summary[..2].copy_from_slice(&bytemuck::cast::<u64, [u32; 2]>(digest));
        summary[2..].copy_from_slice(&bytemuck::cast::<Members, [u32; 4]>(candidate.in_batch));
    }
    let summaries = circuit.gather(summaries)?;

    let (mut matched, mut stored) = (0, imported);
    let mut settled = 0;
    while settled < candidates.len() {
        let window = &candidates[settled..candidates.len().min(settled + WINDOW)];
        let (mut supposed, mut earlier) = (stored, 0);
        let tests = Secret::from_fn(window.len(), |offset| {
            let (candidate, summary) = (&window[offset], &summaries[6 * (settled + offset)..][..6]);
            let counted: [u32; 4] = bytemuck::cast(supposed & ((1 << candidate.index) - 1));
            let bits = Words::from_fn(6, |i| if i < 2 { summary[i] } else { summary[i] & counted[i - 2] });
            let test = earlier ^ digest(circuit.wire.coins(), &bits);
            if candidate.joins {
                supposed |= 1 << candidate.index;
                earlier = test;
            }
            test
        });
        for (candidate, is_match) in window.iter().zip(open_nonzero(circuit, &tests)?) {
            settled += 1;
            matched |= Members::from(is_match) << candidate.index;
            stored |= Members::from(candidate.joins && !is_match) << candidate.index;
            if candidate.joins && is_match {
                break;
            }
        }
    }
    Ok((matched, stored))
}

/// A fresh public linear map of `bits` to 64, which is uniform unless they are all zero.
fn digest(coins: &mut Prg, bits: &[u32]) -> u64 {
    let mut parities = Secret::<u32>::zeroed(64);
    for run in bits.chunks(64) {
        for (coefficients, word) in coins.uniform::<[u32; 64]>(run.len()).iter().zip(run) {
            parities
                .iter_mut()
                .zip(coefficients)
                .for_each(|(parity, coefficient)| *parity ^= coefficient & word);
        }
    }
    parities.iter().fold(0, |digest, parity| digest << 1 | u64::from(parity.count_ones() & 1))
}

/// Opens whether each of the holders' shared values is nonzero, and nothing else about it.
fn open_nonzero(circuit: &mut Circuit<'_>, values: &[u64]) -> Result<Vec<bool>, Error> {
    let repeated = Secret::from_fn(64 * values.len(), |index| values[index / 64]);
    let secret_rows = circuit.random(2 * repeated.len());
    let products = circuit.and(repeated.view(), &secret_rows)?;
    let parity = |row: &[u32]| u64::from((row[0] ^ row[1]).count_ones() & 1);
    let hidden = Secret::from_fn(values.len(), |index| {
        products[128 * index..][..128]
            .as_chunks::<2>()
            .0
            .iter()
            .fold(0, |value, row| value << 1 | parity(row))
    });
    let opened = circuit.wire.open_bits(hidden.view().into())?;
    Ok(opened.as_chunks::<2>().0.iter().map(|&value| value != [0, 0]).collect())
}
