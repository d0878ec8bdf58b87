//! Comparing people with blocks of records, down to one shared bit per person and record.
//!
//! The work is cut into *chunks*, each a group of people against a run of blocks. A chunk has a wire
//! of its own, so many can be under way, and one's rounds hide behind another's arithmetic.

use std::ops::Range;
use std::sync::OnceLock;

use veilmatch_kernels::threads::map_on;
use veilmatch_mpc::{Error, Session, Wire, XorShare, closing_on_failure};

use super::face::Faces;
use super::iris::Iris;
use super::{Counter, Sweep, Views};
use crate::gallery::Block;
use crate::{ChunkSize, Workers};

/// People whose probes share one pass over a tile.
const GROUP: usize = 32;

/// The steps of a scan that depend on the kind of biometric.
pub(super) trait Comparer: Sync {
    /// Up to [`GROUP`] people, ready to be correlated.
    type Group<P: Send + Sync>: Send + Sync;

    fn workers(&self) -> &Workers;

    /// The largest chunk of this kind, where the parties have settled on `size`.
    fn chunk_size(&self, size: ChunkSize) -> ChunkSize;

    fn group<C: Counter>(
        &self,
        counter: &C,
        people: &[Views<'_>],
    ) -> Result<Self::Group<C::Probes>, Error>;

    /// How many comparisons a group makes with a full block.
    fn comparisons<P: Send + Sync>(&self, group: &Self::Group<P>) -> usize;

    /// A word for each person and block, person by person. `turn` sets the parties' duties.
    fn decide_chunk<C: Counter>(
        &self,
        counter: &C,
        wire: Wire<'_>,
        turn: usize,
        chunk: &Chunk<'_, Self::Group<C::Probes>>,
    ) -> Result<XorShare, Error>;
}

/// Comparisons that go through the threshold together.
pub(super) struct Chunk<'a, G> {
    pub group: &'a G,
    pub blocks: &'a [&'a Block],
    /// Where its results go: these rows, from this block on.
    rows: Range<usize>,
    pub first_block: usize,
}

/// A scan that is ready to run on some kind of device.
pub struct Scan<'a, 'link> {
    pub(super) kind: Kind<'a>,
    pub(super) session: &'a mut Session<'link>,
    pub(super) sweeps: &'a [Sweep<'a>],
}

pub(super) enum Kind<'a> {
    Irises(&'a Iris),
    Faces(&'a Faces),
}

impl Scan<'_, '_> {
    /// This party's own largest chunk. No chunk crosses a multiple of its blocks.
    pub fn largest_chunk(&self) -> ChunkSize {
        match self.kind {
            Kind::Irises(iris) => iris.chunk_size(iris.workers().chunk),
            Kind::Faces(faces) => faces.chunk_size(faces.workers().chunk),
        }
    }

    /// Runs it, together with the other two parties.
    pub fn run(self, counter: &impl Counter) -> Result<Vec<XorShare>, Error> {
        match self.kind {
            Kind::Irises(iris) => run(iris, counter, self.session, self.sweeps),
            Kind::Faces(faces) => run(faces, counter, self.session, self.sweeps),
        }
    }

    /// Runs it on the workers' accelerator if they have one, and otherwise with `on_cpu`.
    pub(super) fn run_on(
        self,
        workers: &Workers,
        on_cpu: &impl Counter,
    ) -> Result<Vec<XorShare>, Error> {
        match workers.accelerator {
            Some(accelerator) => accelerator.scan(self),
            None => self.run(on_cpu),
        }
    }
}

fn run(
    comparer: &impl Comparer,
    counter: &impl Counter,
    session: &mut Session<'_>,
    sweeps: &[Sweep<'_>],
) -> Result<Vec<XorShare>, Error> {
    let workers = comparer.workers();
    let mut parts = Vec::new();
    for sweep in sweeps {
        let groups = sweep.people.chunks(GROUP);
        parts.extend(groups.map(|people| (people, &sweep.blocks)));
    }
    let groups = workers.map(&parts, |(people, _)| comparer.group(counter, people));
    let groups = groups.into_iter().collect::<Result<Vec<_>, _>>()?;

    let size = comparer.chunk_size(ChunkSize::from_limits(session.limits()));
    let mut rows = Vec::new();
    let mut chunks = Vec::new();
    for (group, (people, blocks)) in groups.iter().zip(parts) {
        let step = size.blocks_for(comparer.comparisons(group));
        for (number, blocks) in blocks.chunks(step).enumerate() {
            chunks.push(Chunk {
                group,
                blocks,
                rows: rows.len()..rows.len() + people.len(),
                first_block: number * step,
            });
        }
        rows.extend(people.iter().map(|_| XorShare::zeroed(blocks.len())));
    }
    // Every group meets a block at about the same time, so a disk is read once for the batch.
    chunks.sort_by_key(|chunk| chunk.first_block);

    let failure = OnceLock::<Error>::new();
    let tickets = chunks.iter().map(|chunk| (chunk, session.ticket()));
    let jobs = tickets.enumerate().collect();
    let results = map_on(workers.chunks_in_flight, jobs, |(turn, (chunk, ticket))| {
        if let Some(error) = failure.get() {
            return Err(error.clone());
        }
        let decide = || comparer.decide_chunk(counter, session.redeem(ticket), turn, chunk);
        closing_on_failure(session.link(), decide)
            .map_err(|error| failure.get_or_init(|| error).clone())
    });
    for (result, chunk) in results.into_iter().zip(chunks) {
        let result = result?;
        let of_each = result.chunks_exact(chunk.blocks.len());
        for (words, row) in of_each.zip(&mut rows[chunk.rows]) {
            row[chunk.first_block..][..words.len()].copy_from_slice(words);
        }
    }
    Ok(rows)
}
