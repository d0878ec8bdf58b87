//! Spreading a party's work over threads.

use std::num::NonZero;
use std::panic::resume_unwind;
use std::sync::{Condvar, Mutex, PoisonError};
use std::thread;

use veilmatch_kernels::Backend;

/// How a party uses its machine. The parties need not agree on any of it.
#[derive(Clone, Copy, Debug)]
pub struct Workers {
    /// The instruction set.
    pub backend: Backend,
    /// How many threads compute at once.
    pub threads: usize,
    /// How many chunks of a scan may be under way. More hide more of the link's delay, at up to
    /// 8 MB each.
    pub chunks_in_flight: usize,
}

impl Default for Workers {
    /// The best instruction set on every core, for a link with no delay.
    fn default() -> Self {
        let threads = thread::available_parallelism().map_or(1, NonZero::get);
        Self { backend: Backend::best(), threads, chunks_in_flight: threads }
    }
}

impl Workers {
    /// Maps `jobs` on every thread, keeping their order.
    pub fn map<J: Send, T: Send>(
        &self,
        jobs: impl IntoIterator<Item = J>,
        work: impl Fn(J) -> T + Sync,
    ) -> Vec<T> {
        map_on(self.threads, jobs.into_iter().collect(), work)
    }
}

/// Maps `jobs` on up to `threads` threads. Jobs start in order, so when each waits on its
/// counterpart at another party, the earliest unfinished one is always running at all three.
pub(crate) fn map_on<J: Send, T: Send>(threads: usize, jobs: Vec<J>, work: impl Fn(J) -> T + Sync) -> Vec<T> {
    let helpers = threads.min(jobs.len()).saturating_sub(1);
    let queue = Mutex::new(jobs.into_iter().enumerate());
    let next = || queue.lock().unwrap_or_else(PoisonError::into_inner).next();
    let drain = || std::iter::from_fn(next).map(|(index, job)| (index, work(job))).collect::<Vec<_>>();
    let mut results = thread::scope(|scope| {
        let helpers: Vec<_> = (0..helpers).map(|_| scope.spawn(drain)).collect();
        let mut results = drain();
        results.extend(
            helpers.into_iter().flat_map(|helper| helper.join().unwrap_or_else(|panic| resume_unwind(panic))),
        );
        results
    });
    results.sort_unstable_by_key(|&(index, _)| index);
    results.into_iter().map(|(_, result)| result).collect()
}

/// Lends a few things to many threads.
pub(crate) struct Pool<T> {
    idle: Mutex<Vec<T>>,
    returned: Condvar,
}

impl<T> Pool<T> {
    pub fn new(things: Vec<T>) -> Self {
        Self { idle: Mutex::new(things), returned: Condvar::new() }
    }

    /// Waits for a free thing and uses it.
    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        struct Loan<'a, T>(&'a Pool<T>, Option<T>);
        impl<T> Drop for Loan<'_, T> {
            fn drop(&mut self) {
                self.0.idle.lock().unwrap_or_else(PoisonError::into_inner).extend(self.1.take());
                self.0.returned.notify_one();
            }
        }
        let idle = self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        let thing = self
            .returned
            .wait_while(idle, |idle| idle.is_empty())
            .unwrap_or_else(PoisonError::into_inner)
            .pop();
        work(Loan(self, thing).1.as_mut().expect("the wait ends only when one is idle"))
    }
}
