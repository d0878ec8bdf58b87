//! Spreading jobs over cores.

use std::num::NonZero;
use std::panic::resume_unwind;
use std::sync::{LazyLock, Mutex, PoisonError};
use std::{process, thread};

use rayon::iter::{IntoParallelIterator, ParallelIterator};
use rayon::{ThreadPool, ThreadPoolBuilder};

/// How many cores this process may use.
pub fn cores() -> usize {
    static CORES: LazyLock<usize> =
        LazyLock::new(|| thread::available_parallelism().map_or(1, NonZero::get));
    *CORES
}

/// The threads that compute. A forked child has none of its parent's threads, and so gets no pool.
fn pool() -> Option<&'static ThreadPool> {
    static OWNER: LazyLock<u32> = LazyLock::new(process::id);
    static POOL: LazyLock<Option<ThreadPool>> =
        LazyLock::new(|| ThreadPoolBuilder::new().num_threads(cores()).build().ok());
    if *OWNER != process::id() {
        return None;
    }
    POOL.as_ref()
}

/// Maps `jobs` on every core, keeping their order. None may wait for another: [`map_on`] is for those.
pub fn map<J: Send, T: Send>(
    jobs: impl IntoIterator<Item = J>,
    work: impl Fn(J) -> T + Sync,
) -> Vec<T> {
    let jobs: Vec<J> = jobs.into_iter().collect();
    if jobs.len().min(cores()) > 1
        && let Some(pool) = pool()
    {
        let work = &work;
        return pool.install(|| jobs.into_par_iter().map(work).collect());
    }
    map_on(cores(), jobs, work)
}

/// Maps `jobs` on up to `threads` threads of their own. Jobs start in order, so when each waits on its
/// counterpart at another party, the earliest unfinished one is running at every party. A pool that
/// steals work makes no such promise.
pub fn map_on<J: Send, T: Send>(
    threads: usize,
    jobs: Vec<J>,
    work: impl Fn(J) -> T + Sync,
) -> Vec<T> {
    let helpers = threads.min(jobs.len()).saturating_sub(1);
    if helpers == 0 {
        return jobs.into_iter().map(work).collect();
    }
    let queue = Mutex::new(jobs.into_iter().enumerate());
    let next = || queue.lock().unwrap_or_else(PoisonError::into_inner).next();
    let drain = || {
        std::iter::from_fn(next)
            .map(|(index, job)| (index, work(job)))
            .collect::<Vec<_>>()
    };
    let mut results = thread::scope(|scope| {
        let helpers: Vec<_> = (0..helpers).map(|_| scope.spawn(drain)).collect();
        let mut results = drain();
        results.extend(
            helpers
                .into_iter()
                .flat_map(|helper| helper.join().unwrap_or_else(|panic| resume_unwind(panic))),
        );
        results
    });
    results.sort_unstable_by_key(|&(index, _)| index);
    results.into_iter().map(|(_, result)| result).collect()
}
