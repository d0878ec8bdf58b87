//! The loop that keeps a node in step with the other two.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use veilmatch_dedup::{Error as LinkError, Link, PartyId};
use veilmatch_node::encoding::{Bytes, Fixed};
use veilmatch_node::process::now;
use veilmatch_node::store::{Entry, Position, Store};
use veilmatch_node::{Error, Problem, Result};

use super::crew::{Crew, Others};
use super::dialler::Dialler;
use super::mesh::Mesh;
use super::queue::Job;
use super::replica::Replica;
use super::slice::empty_slice;
use super::{IDLE_TICK, LEADER, Shared, link_error, pause_after, shutting_down};
use crate::cluster::Cluster;
use crate::envelope::Delivery;
use crate::records::changes_in;
use crate::reply::Receipt;
use crate::secrets::SealingKeys;
use crate::state::MarkerKey;

/// How long requests have the cluster to themselves after a piece of a refresh fails.
const REFRESH_BACKOFF: Duration = Duration::from_secs(10);
/// How often an idle node makes sure that its store still answers.
const PING_EVERY: Duration = Duration::from_secs(1);

/// What node 1 asks the others to do next.
#[derive(Serialize, Deserialize)]
pub(super) enum Proposal<P> {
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
    pub replica: Replica,
    crew: Crew,
    /// Whether the replica is known to hold what the store does.
    pub loaded: bool,
    /// What is wrong with the stored data, if anything.
    pub damage: Option<String>,
    pub sealing_keys: SealingKeys,
    /// The cluster's, once the nodes are in step.
    pub marker_key: MarkerKey,
    refresh_resumes: Instant,
}

impl Engine {
    pub fn new(shared: Arc<Shared>, cluster_id: Fixed<16>, store: Store) -> Self {
        let (replica, crew) = (Replica::new(empty_slice(&shared)), Crew::new(shared.shard.of));
        Self {
            store: store.watched_by(&shared.progress),
            shared,
            cluster_id,
            replica,
            crew,
            loaded: false,
            damage: None,
            sealing_keys: SealingKeys::default(),
            marker_key: MarkerKey::generate(),
            refresh_resumes: Instant::now(),
        }
    }

    pub fn run(mut self, dialler: &Dialler) {
        while !self.shared.is_stopping() {
            let attempt = Instant::now();
            let error = match self
                .load()
                .and_then(|()| dialler.connect(|missing| self.wait(missing, Duration::ZERO)))
            {
                Ok(mut mesh) => {
                    let Err(error) = self.work(&mut mesh, dialler);
                    self.loaded &= !mesh.must_reload();
                    mesh.close(LinkError::LinkDown(error.to_string()));
                    self.crew.dismiss(&error.to_string());
                    self.damage = self.damage.take().or(self.crew.damage.take());
                    self.shared.metrics.link_failures.inc();
                    error
                }
                Err(error) => error,
            };
            self.report(Some(error.to_string()));
            pause_after(&error, attempt);
        }
    }

    /// Publishes the node's status.
    pub fn report(&self, trouble: Option<String>) {
        let calendar = self.replica.public.calendar().unwrap_or_default();
        let enrolled = self.replica.party.catalogue.enrolled();
        self.shared.metrics.enrolled.set(enrolled as i64);
        let mut status = self.shared.status();
        status.enrolled = Some(enrolled);
        status.step = calendar.step;
        status.epoch = calendar.epoch;
        status.refreshing = calendar.refresh_from.is_some();
        status.refreshed = calendar.refresh_from;
        status.sealing_key = self.sealing_keys.newest().unwrap_or(status.sealing_key);
        status.reseal_before = self.sealing_keys.reseal_before(now());
        drop(status);
        self.shared.report(trouble);
    }

    pub fn others(&self) -> Others<'_> {
        Others { crew: &self.crew, store: &self.store, parameters: &self.shared.parameters }
    }

    /// The cluster file as it is now, provided that it still names the peers on this mesh.
    pub fn cluster(&self, mesh: &Mesh) -> Result<Arc<Cluster>> {
        if self.shared.is_stopping() {
            return Err(shutting_down());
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

    fn work(&mut self, mesh: &mut Mesh, dialler: &Dialler) -> Result<std::convert::Infallible> {
        while let Some(trouble) = self.get_in_step(mesh)? {
            self.wait(trouble, IDLE_TICK)?;
        }
        self.resume(mesh)?;
        while let Some(trouble) = self.muster(mesh, dialler)? {
            self.wait(trouble, IDLE_TICK / 10)?;
        }
        self.replica.party.slice.expect_delay(mesh.warm_up(&self.shared)?);
        self.follow_epoch()?;
        self.report(None);
        let mut pinged = Instant::now();
        loop {
            if self.shared.me == LEADER {
                self.lead(mesh)?
            } else {
                self.follow(mesh)?
            }
            self.crew.check()?;
            self.store.tidy(now())?;
            if pinged.elapsed() >= PING_EVERY {
                self.store.ping()?;
                self.follow_epoch()?;
                self.report(None);
                pinged = Instant::now();
            }
        }
    }

    /// Deleted data is purged on time, however long the trouble lasts.
    fn wait(&mut self, trouble: String, pause: Duration) -> Result<()> {
        self.report(Some(trouble));
        std::thread::sleep(pause);
        if self.damage.is_none() { self.store.tidy(now()) } else { Ok(()) }
    }

    /// Says which shard of which node is not ready, if any.
    fn muster(&mut self, mesh: &Mesh, dialler: &Dialler) -> Result<Option<String>> {
        self.cluster(mesh)?;
        let own = self.crew.muster(dialler.new_shards(), &self.replica.party.catalogue)?;
        let troubles = mesh.exchange(own)?.into_iter().zip(1..);
        let named: Vec<_> =
            troubles.filter_map(|(trouble, node)| Some(format!("node {node}, {}", trouble?))).collect();
        Ok((!named.is_empty()).then(|| named.join("; ")))
    }

    /// One batch of requests if there are any, then one piece of a refresh if there is one.
    fn lead(&mut self, mesh: &Mesh) -> Result<()> {
        let refreshing =
            |engine: &Self| {
                engine.replica.public.calendar().map(|calendar| {
                    calendar.refresh_from.is_some() && engine.refresh_resumes <= Instant::now()
                })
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
                .try_for_each(|peer| mesh.tell(peer, &Proposal::<&Delivery>::Refresh { nonce }))?;
            self.refresh_some(mesh, &nonce)
                .inspect_err(|_| self.refresh_resumes = Instant::now() + REFRESH_BACKOFF)?;
        }
        Ok(())
    }

    /// Receipts for as many of the first jobs as made one batch.
    fn propose(&mut self, mesh: &Mesh, jobs: &[Job]) -> Result<Vec<Receipt>> {
        let (cluster, nonce, time) = (self.cluster(mesh)?, Fixed::random(), now());
        let parts_for = |node: PartyId, count| {
            jobs[..count].iter().map(|job| &job.deliveries[node.index()]).collect::<Vec<_>>()
        };
        let count = self.validator(&cluster, time).rule_on(&parts_for(LEADER, jobs.len()))?.len();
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
        let proposal: Proposal<Delivery> = mesh.hear(LEADER)?;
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
        let position = self.replica.position.next(tag);
        self.store.prepare(position, entries)?;
        if mesh.exchange(position)? != [position; 3] {
            return Err(Error::Unavailable("the nodes prepared different steps".to_owned()));
        }
        self.commit(position, entries)?;
        self.shared.metrics.batch_seconds.observe(started.elapsed().as_secs_f64());
        Ok(())
    }

    pub fn commit(&mut self, position: Position, entries: &[Entry]) -> Result<()> {
        // A commit that reports failure may have happened all the same, and only the store knows.
        self.loaded = false;
        self.store.commit()?;
        self.crew.store(entries)?;
        self.replica.party.slice.store(&changes_in(&self.shared.parameters, entries)?).map_err(link_error)?;
        entries.iter().try_for_each(|entry| self.replica.apply(entry))?;
        (self.replica.position, self.loaded) = (position, true);
        Ok(())
    }

    pub fn follow_epoch(&mut self) -> Result<()> {
        self.sealing_keys.follow(&self.replica.public.calendar()?, now(), &mut self.store)
    }
}
