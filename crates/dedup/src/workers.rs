//! Spreading a party's work over threads.

use std::sync::{Condvar, Mutex, PoisonError};

use veilmatch_kernels::Backend;
use veilmatch_kernels::threads::{cores, map_on};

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
        let threads = cores();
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
