//! The loop that keeps a node in step with the other two.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use veilmatch_dedup::{Error as LinkError, Link, PartyId};
use veilmatch_node::encoding::{Bytes, Fixed};
use veilmatch_node::keys::SecretKey;
use veilmatch_node::process::now;
use veilmatch_node::store::{Entry, Position, Store};
use veilmatch_node::{Error, Problem, Result, files};

use super::ledger::Ledger;
use super::mesh::{Dialler, Mesh};
use super::queue::Job;
use super::vetting::vet;
use super::{LEADER, Shared};
use crate::cluster::Cluster;
use crate::envelope::{NodeStatus, Part, Receipt};

const IDLE_TICK: Duration = Duration::from_millis(250);
/// How long requests have the cluster to themselves after a piece of a refresh fails.
const REFRESH_BACKOFF: Duration = Duration::from_secs(10);

/// What node 1 asks the others to do next.
#[derive(Serialize, Deserialize)]
enum Proposal<P> {
    Idle,
    /// The nonce tells this attempt at a step from any other.
    Requests {
        nonce: Fixed<16>,
        time: u64,
        parts: Vec<P>,
    },
    Refresh {
        nonce: Fixed<16>,
    },
}

/// One node's result for each request of a batch: its sealed reply, or why there is none.
pub(super) type Results = Vec<Result<Bytes, Problem>>;

pub(super) struct Engine {
    pub shared: Arc<Shared>,
    pub cluster_id: Fixed<16>,
    pub store: Store,
    pub ledger: Ledger,
    /// Whether the ledger is known to hold what the store does.
    pub loaded: bool,
    /// What is wrong with the stored data, if anything.
    pub damage: Option<String>,
    /// The key of the ledger's epoch.
    pub sealing: Option<(u64, SecretKey)>,
    refresh_resumes: Instant,
}

impl Engine {
    pub fn new(shared: Arc<Shared>, cluster_id: Fixed<16>, store: Store) -> Self {
        let ledger = Ledger::new(shared.me, shared.parameters);
        Self {
            shared,
            cluster_id,
            store,
            ledger,
            loaded: false,
            damage: None,
            sealing: None,
            refresh_resumes: Instant::now(),
        }
    }

    pub fn run(mut self, dialler: &Dialler) {
        while !self.shared.is_stopping() {
            let mesh = self.load().and_then(|()| dialler.connect(|missing| self.report(Some(missing))));
            let error = match mesh {
                Ok(mesh) => {
                    let Err(error) = self.work(&mesh);
                    mesh.close(LinkError::LinkDown(error.to_string()));
                    self.shared.metrics.link_failures.inc();
                    error
                }
                Err(error) => error,
            };
            self.report(Some(error.to_string()));
            std::thread::sleep(if matches!(error, Error::Unavailable(_)) {
                IDLE_TICK / 10
            } else {
                4 * IDLE_TICK
            });
        }
    }

    /// Publishes the node's status. While there is trouble, requests are turned away.
    pub fn report(&self, trouble: Option<String>) {
        let (shared, calendar) = (&self.shared, self.ledger.calendar().unwrap_or_default());
        let (enrolled, step) = (self.ledger.party.enrolled(), self.ledger.position.step);
        shared.metrics.ready.set(trouble.is_none().into());
        shared.metrics.enrolled.set(enrolled as i64);
        let mut status = shared.status();
        match &trouble {
            _ if trouble == status.trouble => {}
            Some(trouble) => tracing::warn!(trouble, step, "not ready"),
            None => tracing::info!(enrolled, step, "ready"),
        }
        trouble.as_ref().inspect(|trouble| shared.queue.fail_all(trouble));
        let sealing_key = self.sealing.as_ref().map_or(status.sealing_key, |(_, key)| key.sealing_key());
        *status = NodeStatus {
            trouble,
            enrolled,
            step,
            epoch: calendar.epoch,
            refreshing: calendar.refresh_from.is_some(),
            sealing_key,
        };
    }

    /// The cluster file as it is now, provided that it still names the peers on this mesh.
    pub fn cluster(&self, mesh: &Mesh) -> Result<Arc<Cluster>> {
        if self.shared.is_stopping() {
            return Err(Error::Unavailable("it is shutting down".to_owned()));
        }
        let cluster = self.shared.cluster.current()?;
        let nodes = cluster.three_nodes().map_err(Error::Input)?;
        match self
            .shared
            .me
            .peers()
            .into_iter()
            .find(|&peer| mesh.key_of(peer) != Some(nodes[peer.index()].key))
        {
            Some(peer) => Err(Error::Unavailable(format!("the key of node {} has changed", peer.point()))),
            None => Ok(cluster),
        }
    }

    fn work(&mut self, mesh: &Mesh) -> Result<std::convert::Infallible> {
        while let Some(trouble) = self.get_in_step(mesh)? {
            self.report(Some(trouble));
            std::thread::sleep(IDLE_TICK);
        }
        self.ledger.party.expect_delay(mesh.delay()?);
        self.use_epochs_key()?;
        self.report(None);
        loop {
            if self.shared.me == LEADER { self.lead(mesh)? } else { self.follow(mesh)? }
        }
    }

    /// One batch of requests if there are any, then one piece of a refresh if there is one.
    fn lead(&mut self, mesh: &Mesh) -> Result<()> {
        let refreshing = |engine: &Self| {
            engine
                .ledger
                .calendar()
                .map(|calendar| calendar.refresh_from.is_some() && engine.refresh_resumes <= Instant::now())
        };
        let mut jobs = self.shared.queue.take(if refreshing(self)? { Duration::ZERO } else { IDLE_TICK });
        let outcome = self.propose(mesh, &jobs);
        let answered = jobs.drain(..outcome.as_ref().map_or(0, Vec::len)).collect::<Vec<_>>();
        self.shared.queue.put_back(jobs);
        for (job, receipt) in answered.into_iter().zip(outcome?) {
            job.receipt.send(receipt).ok();
        }
        if refreshing(self)? {
            let nonce = Fixed::random();
            LEADER
                .peers()
                .into_iter()
                .try_for_each(|peer| mesh.tell(peer, &Proposal::<&Part>::Refresh { nonce }))?;
            self.refresh_some(mesh, &nonce)
                .inspect_err(|_| self.refresh_resumes = Instant::now() + REFRESH_BACKOFF)?;
        }
        Ok(())
    }

    /// Receipts for as many of the first jobs as made one batch.
    fn propose(&mut self, mesh: &Mesh, jobs: &[Job]) -> Result<Vec<Receipt>> {
        let (cluster, nonce, time) = (self.cluster(mesh)?, Fixed::random(), now());
        let parts_for = |node: PartyId, count| {
            jobs[..count].iter().map(|job| &job.parts[node.index()]).collect::<Vec<_>>()
        };
        let count = vet(&self.ledger, &cluster, &parts_for(LEADER, jobs.len()), time)?.len();
        for peer in LEADER.peers() {
            mesh.tell(
                peer,
                &if count == 0 {
                    Proposal::Idle
                } else {
                    Proposal::Requests { nonce, time, parts: parts_for(peer, count) }
                },
            )?;
        }
        if count == 0 {
            return Ok(Vec::new());
        }
        let own = self.run_batch(mesh, &cluster, &parts_for(LEADER, count), time, &nonce)?;
        // The others send their replies only once they too have committed.
        let [second, third] = LEADER.peers().map(|peer| mesh.hear::<Results>(peer));
        let receipts = own
            .into_iter()
            .zip(second?)
            .zip(third?)
            .map(|((first, second), third)| Ok([first?, second?, third?]));
        Ok(receipts.map(|replies| replies.map_or_else(Receipt::Problem, Receipt::Replies)).collect())
    }

    fn follow(&mut self, mesh: &Mesh) -> Result<()> {
        let proposal: Proposal<Part> = mesh.hear(LEADER)?;
        let cluster = self.cluster(mesh)?;
        match proposal {
            Proposal::Idle => Ok(()),
            Proposal::Refresh { nonce } => self.refresh_some(mesh, &nonce),
            Proposal::Requests { nonce, time, parts } => {
                let results =
                    self.run_batch(mesh, &cluster, &parts.iter().collect::<Vec<_>>(), time, &nonce)?;
                mesh.tell(LEADER, &results)
            }
        }
    }

    /// Takes one step. No node commits it before all three have it on disk.
    pub fn take_step(&mut self, mesh: &Mesh, tag: &[u8], entries: &[Entry], started: Instant) -> Result<()> {
        let position = self.ledger.position.next(tag);
        self.store.prepare(position, entries)?;
        if mesh.exchange(position)? != [position; 3] {
            return Err(Error::Unavailable("the nodes prepared different steps".to_owned()));
        }
        self.commit(position, entries)?;
        self.use_epochs_key()?;
        self.shared.metrics.batch_seconds.observe(started.elapsed().as_secs_f64());
        self.report(None);
        Ok(())
    }

    pub fn commit(&mut self, position: Position, entries: &[Entry]) -> Result<()> {
        // A commit that reports failure may have happened all the same, and only the store knows.
        self.loaded = false;
        self.store.commit()?;
        entries.iter().try_for_each(|entry| self.ledger.apply(entry))?;
        (self.ledger.position, self.loaded) = (position, true);
        Ok(())
    }

    /// Makes or reads the sealing key of the ledger's epoch, and erases any other.
    fn use_epochs_key(&mut self) -> Result<()> {
        let epoch = self.ledger.calendar()?.epoch;
        if self.sealing.as_ref().is_none_or(|&(held, _)| held != epoch) {
            let path = self.store.folder().join(format!("sealing-{epoch}.key"));
            files::remove_where(self.store.folder(), |name| {
                name.starts_with("sealing-") && !path.ends_with(name)
            })?;
            self.sealing =
                Some((epoch, if path.exists() { SecretKey::load(&path) } else { SecretKey::create(&path) }?));
        }
        Ok(())
    }
}
