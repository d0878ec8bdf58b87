//! One shard of one of the three nodes.
//!
//! Node 1's shard 0 takes requests and proposes batches. Every node's shard 0 validates, decides,
//! prepares and commits each one on a thread of its own, the *engine*, while the HTTP API and the
//! links run on Tokio. Any other shard only scans.

mod api;
mod backup;
mod batch;
mod crew;
mod dialler;
mod engine;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod mesh;
mod metrics;
mod nccl;
mod queue;
mod recovery;
mod refresh;
mod repair;
mod replica;
mod resume;
mod shard;
mod slice;
mod start;
mod tasks;
mod tether;
mod validation;
#[cfg(test)]
mod vectors;
mod wires;

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use veilmatch_dedup::{Error as LinkError, Parameters, PartyId, Shard, Workers};
use veilmatch_node::config::Watched;
use veilmatch_node::keys::SecretKey;
use veilmatch_node::progress::Progress;
use veilmatch_node::{Error, Result};

use self::metrics::Metrics;
use self::queue::Queue;
pub use self::start::{ServeOptions, serve};
use crate::cluster::{Cluster, NodeEntry};
use crate::config::Transport;
use crate::reply::NodeStatus;

const LEADER: PartyId = PartyId::ALL[0];
/// Nodes work together only if they have the same.
const PROTOCOL_VERSION: u32 = 2;
const IDLE_TICK: Duration = Duration::from_millis(250);

/// What the engine and the API both see.
struct Shared {
    me: PartyId,
    shard: Shard,
    parameters: Parameters,
    workers: Workers,
    transport: Transport,
    /// The most bytes of shares to keep in memory.
    memory: Option<usize>,
    data: PathBuf,
    uses_postgres: bool,
    key: SecretKey,
    cluster: Watched<Cluster>,
    queue: Queue,
    metrics: Metrics,
    status: Mutex<NodeStatus>,
    progress: Progress,
    stopping: AtomicBool,
}

impl Shared {
    fn status(&self) -> MutexGuard<'_, NodeStatus> {
        self.status.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Why the shard is not ready, if it is not. An engine that has stalled cannot report that itself.
    fn trouble(&self) -> Option<String> {
        let reported = self.status().trouble.clone();
        match self.progress.stall() {
            Some(stall) => Some(reported.map_or(stall.clone(), |reported| format!("{reported}; {stall}"))),
            None => reported,
        }
    }

    fn nodes(&self) -> Result<[NodeEntry; 3]> {
        self.cluster.current()?.three_nodes().map_err(Error::Input)
    }

    fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::Relaxed)
    }

    /// Publishes whether the shard is ready. While there is trouble, requests are turned away.
    fn report(&self, trouble: Option<String>) {
        self.progress.advance();
        self.metrics.ready.set(trouble.is_none().into());
        let mut status = self.status();
        match &trouble {
            _ if trouble == status.trouble => {}
            Some(trouble) => tracing::warn!(trouble, step = status.step, "not ready"),
            None => tracing::info!(enrolled = status.enrolled, step = status.step, "ready"),
        }
        trouble.as_ref().inspect(|trouble| self.queue.fail_all(trouble));
        status.trouble = trouble;
    }
}

fn shutting_down() -> Error {
    Error::Unavailable("it is shutting down".to_owned())
}

/// Spaces out attempts. A peer may be back at once, and anything else is given longer.
fn pause_after(error: &Error, attempt: Instant) {
    let spacing = if matches!(error, Error::Unavailable(_)) { IDLE_TICK / 10 } else { 4 * IDLE_TICK };
    std::thread::sleep(spacing.saturating_sub(attempt.elapsed()));
}

fn link_error(error: LinkError) -> Error {
    match error {
        LinkError::LinkDown(reason) => Error::Unavailable(reason),
        LinkError::Hardware(_) | LinkError::Disk(_) => Error::Storage(error.to_string()),
        other => Error::Unavailable(other.to_string()),
    }
}
