//! One shard of one of the three nodes.
//!
//! [`start`] makes one from its [`config`]. Every node's shard 0 runs the loop in [`engine`] on a thread
//! of its own, while the HTTP API and the links run on Tokio. Any other shard only scans.
//!
//! A request comes in at node 1's [`api`], whose engine proposes it to the other two. Each engine has
//! [`batch`] process it, and [`replication`] commit the result to the [`state`]. [`peers`] leads to the
//! other nodes, and [`shards`] to this node's other shards. Backups and the like are in [`maintenance`].

mod api;
mod batch;
mod clock;
pub mod config;
mod engine;
mod error;
#[cfg(test)]
mod fixture;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod housekeeping;
pub mod maintenance;
mod metrics;
mod peers;
mod replication;
mod shards;
mod start;
mod state;
#[cfg(test)]
mod vectors;

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use veilmatch_dedup::{Parameters, PartyId, Shard, Workers};
use veilmatch_node::config::Watched;
use veilmatch_node::keys::SecretKey;
use veilmatch_node::progress::Progress;
use veilmatch_node::{Error, Result};

use self::api::pending::PendingRequests;
use self::error::Interruption;
use self::metrics::Metrics;
use self::peers::Peers;
pub use self::start::{ServeOptions, serve};
use crate::cluster::{Cluster, NodeEntry};
use crate::node::config::Transport;
use crate::reply::NodeStatus;

const LEADER: PartyId = PartyId::ALL[0];
/// Nodes work together only if they have the same.
const PROTOCOL_VERSION: u32 = 2;
const IDLE_TICK: Duration = Duration::from_millis(250);

/// What the engine and the API both see.
pub(crate) struct Shared {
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
    pending: PendingRequests,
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
        let Some(stall) = self.progress.stall() else {
            return reported;
        };
        match reported {
            Some(reported) => Some(format!("{reported}; {stall}")),
            None => Some(stall),
        }
    }

    fn nodes(&self) -> Result<[NodeEntry; 3]> {
        Ok(self.cluster.current()?.three_nodes()?)
    }

    /// The cluster file as it is now, provided that it still names these peers.
    fn cluster_with(&self, peers: &Peers) -> Result<Arc<Cluster>> {
        if self.is_stopping() {
            return Err(Interruption::ShuttingDown.into());
        }
        let cluster = self.cluster.current()?;
        let nodes = cluster.three_nodes()?;
        for peer in self.me.peers() {
            if peers.key_of(peer) != Some(nodes[peer.index()].key) {
                return Err(Interruption::KeyChanged(peer.point()).into());
            }
        }
        Ok(cluster)
    }

    fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::Relaxed)
    }

    /// Publishes whether the shard is ready. While there is trouble, requests are turned away.
    fn report(&self, trouble: Option<String>) {
        self.progress.advance();
        self.metrics.ready.set(trouble.is_none().into());
        let mut status = self.status();
        if trouble != status.trouble {
            match &trouble {
                Some(trouble) => tracing::warn!(trouble, step = status.step, "not ready"),
                None => tracing::info!(enrolled = status.enrolled, step = status.step, "ready"),
            }
        }
        if let Some(trouble) = &trouble {
            self.pending.fail_all(trouble);
        }
        status.trouble = trouble;
    }
}

/// Spaces out attempts. A peer may be back at once, and anything else is given longer.
fn pause_after(error: &Error, attempt: Instant) {
    let spacing = match error {
        Error::Unavailable(_) | Error::Peer(_) => IDLE_TICK / 10,
        _ => 4 * IDLE_TICK,
    };
    std::thread::sleep(spacing.saturating_sub(attempt.elapsed()));
}
