//! Requests waiting at node 1 for a batch.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, oneshot};
use veilmatch_dedup::MAX_BATCH;
use veilmatch_node::Problem;

use crate::envelope::Delivery;
use crate::reply::Receipt;

pub(crate) struct Job {
    pub deliveries: [Delivery; 3],
    pub receipt: oneshot::Sender<Receipt>,
    /// The post's claim on memory, which must outlive a caller who hangs up.
    pub _memory: Arc<Option<OwnedSemaphorePermit>>,
}

#[derive(Default)]
pub(crate) struct PendingRequests {
    jobs: Mutex<VecDeque<Job>>,
    arrived: Condvar,
}

impl PendingRequests {
    fn lock(&self) -> MutexGuard<'_, VecDeque<Job>> {
        self.jobs.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn push(&self, jobs: Vec<Job>) {
        self.lock().extend(jobs);
        self.wake();
    }

    /// Ends any wait for jobs.
    pub fn wake(&self) {
        self.arrived.notify_one();
    }

    /// Up to a batch of jobs whose senders are still waiting.
    pub fn take(&self, wait: Duration) -> Vec<Job> {
        let mut jobs = self.lock();
        if jobs.is_empty() {
            jobs = self
                .arrived
                .wait_timeout(jobs, wait)
                .unwrap_or_else(PoisonError::into_inner)
                .0;
        }
        std::iter::from_fn(|| jobs.pop_front())
            .filter(|job| !job.receipt.is_closed())
            .take(MAX_BATCH)
            .collect()
    }

    pub fn put_back(&self, jobs: Vec<Job>) {
        let mut queue = self.lock();
        for job in jobs.into_iter().rev() {
            queue.push_front(job);
        }
    }

    pub fn fail_all(&self, reason: &str) {
        for job in self.lock().drain(..) {
            job.receipt
                .send(Receipt::Problem(Problem::unavailable(reason)))
                .ok();
        }
    }
}
