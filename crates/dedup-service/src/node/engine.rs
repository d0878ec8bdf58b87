//! Shard 0's main loop: connect, get in step, and then take steps until something fails.
//!
//! [`Engine::work`] is the outline, and [`Engine::run_batch`] is one batch of requests.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use veilmatch_dedup::{Error as LinkError, Link, PartyId, RepairMasks};
use veilmatch_kernels::Prg;
use veilmatch_node::encoding::Fixed;
use veilmatch_node::process::now;
use veilmatch_node::store::{Position, Store};
use veilmatch_node::{Error, Result};

use super::api::pending::Job;
use super::batch::proposal::{Proposal, Results, receipts};
use super::batch::validation::Validator;
use super::batch::{BatchContext, Requests};
use super::clock::{self, Skew};
use super::error::link_error;
use super::housekeeping::Housekeeping;
use super::maintenance::{backup, refresh, repair, resume};
use super::peers::Peers;
use super::peers::dialler::Dialler;
use super::replication::recovery::{Conclusion, Obstacle, Settings};
use super::replication::{Damage, Exchange};
use super::state::MarkerKey;
use super::state::replica::{NodeReplica, NodeState};
use super::state::secrets::SealingKeys;
use super::{IDLE_TICK, LEADER, PROTOCOL_VERSION, Shared, pause_after};
use crate::cluster::Cluster;
use crate::envelope::Delivery;
use crate::reply::Receipt;

/// How long requests have the cluster to themselves after a piece of a refresh fails.
const REFRESH_BACKOFF: Duration = Duration::from_secs(10);
/// How often an idle node makes sure that its store still answers.
const PING_EVERY: Duration = Duration::from_secs(1);

pub(super) struct Engine {
    shared: Arc<Shared>,
    settings: Settings,
    replica: NodeReplica,
    sealing_keys: SealingKeys,
    /// The cluster's, once the nodes are in step.
    marker_key: MarkerKey,
    refresh_resumes: Instant,
    housekeeping: Housekeeping,
}

impl Engine {
    pub fn new(shared: Arc<Shared>, cluster: Fixed<16>, store: Store) -> Self {
        Self {
            settings: Settings {
                protocol: PROTOCOL_VERSION,
                cluster,
                parameters: shared.parameters.fingerprint(),
                shards: shared.shard.of,
            },
            replica: NodeReplica::new(
                store.watched_by(&shared.progress),
                NodeState::empty(&shared),
            ),
            shared,
            sealing_keys: SealingKeys::default(),
            marker_key: MarkerKey::generate(),
            refresh_resumes: Instant::now(),
            housekeeping: Housekeeping::default(),
        }
    }

    pub fn run(mut self, dialler: &Dialler) {
        while !self.shared.is_stopping() {
            let started = Instant::now();
            let Err(error) = self.attempt(dialler);
            self.report(Some(error.to_string()));
            pause_after(&error, started);
        }
    }

    /// Works for as long as one set of connections lasts.
    fn attempt(&mut self, dialler: &Dialler) -> Result<Infallible> {
        self.load()?;
        let mut peers = dialler.connect(|missing| self.wait(missing, Duration::ZERO))?;
        let Err(error) = self.work(&mut peers, dialler);

        if peers.must_reload() {
            self.replica.unload();
        }
        peers.close(LinkError::LinkDown(error.to_string()));
        self.replica.state.shards.disconnect(&error.to_string());
        if let Some(damage) = self.replica.state.shards.take_damage() {
            self.replica.note_damage(damage);
        }
        if let Error::Corrupt(cause) = &error {
            self.replica.note_damage(Damage(cause.to_string()));
        }
        self.shared.metrics.link_failures.inc();
        Err(error)
    }

    /// Reads the store, unless the replica already holds it.
    fn load(&mut self) -> Result<()> {
        if self.replica.is_loaded() {
            return Ok(());
        }
        self.report(Some("it is loading its shares".to_owned()));
        self.sealing_keys = SealingKeys::default();
        self.replica.reload(&self.shared)
    }

    fn work(&mut self, peers: &mut Peers, dialler: &Dialler) -> Result<Infallible> {
        while let Some(obstacle) = self.get_in_step(peers)? {
            self.wait(obstacle.to_string(), IDLE_TICK)?;
        }
        while let Some(skew) = self.clock_skew(peers)? {
            self.wait(skew.to_string(), IDLE_TICK)?;
        }
        self.marker_key = resume::resume(&self.shared, peers, &mut self.replica)?;
        while let Some(trouble) = self.unready_shards(peers, dialler)? {
            self.wait(trouble, IDLE_TICK / 10)?;
        }
        let round = peers.warm_up(&self.shared)?;
        self.replica.state.gallery.slice.expect_delay(round);
        self.report_ready()?;

        let mut pinged = Instant::now();
        loop {
            if self.shared.me == LEADER {
                self.lead(peers)?;
            } else {
                self.follow(peers)?;
            }
            self.replica.state.shards.check()?;
            self.replica.store.tidy(now())?;
            if pinged.elapsed() >= PING_EVERY {
                self.replica.store.ping()?;
                self.report_ready()?;
                pinged = Instant::now();
            }
        }
    }

    /// Agrees with the peers on the state, after a repair if one is due. Says what is in the way, if anything.
    fn get_in_step(&mut self, peers: &Peers) -> Result<Option<Obstacle>> {
        loop {
            self.shared.cluster_with(peers)?;
            let approves = repair::approved(&self.shared, peers);
            match self.replica.get_in_step(peers, self.settings, approves)? {
                Conclusion::InStep => return Ok(None),
                Conclusion::Blocked(obstacle) => return Ok(Some(obstacle)),
                Conclusion::Repair { lost, position } => self.repair(peers, lost, position)?,
            }
        }
    }

    fn repair(&mut self, peers: &Peers, lost: PartyId, position: Position) -> Result<()> {
        let shared = self.shared.clone();
        self.report(Some(format!("node {} is being repaired", lost.point())));
        let masks = RepairMasks::agree(
            peers,
            &shared.parameters,
            shared.me,
            lost,
            &mut Prg::from_os(),
        );
        let masks = masks.map_err(link_error)?;
        if shared.me == lost {
            repair::receive(&shared, peers, &mut self.replica, &masks, position)?;
            self.load()?;
            repair::forget_stale_keys(&mut self.replica)?;
        } else {
            repair::send(&shared, peers, &self.replica, masks, lost)?;
        }
        self.housekeeping.repaired = Some(lost);
        self.report(Some(format!("node {} has been repaired", lost.point())));
        Ok(())
    }

    /// Says which node's clock is too far from node 1's, if one is.
    fn clock_skew(&self, peers: &Peers) -> Result<Option<Skew>> {
        self.shared.cluster_with(peers)?;
        let times = peers.exchange(now())?;
        for node in LEADER.peers() {
            if let Err(skew) = clock::check(node, times[node.index()], times[LEADER.index()]) {
                return Ok(Some(skew));
            }
        }
        Ok(None)
    }

    /// Says which shards of which nodes are not ready, if any.
    fn unready_shards(&mut self, peers: &Peers, dialler: &Dialler) -> Result<Option<String>> {
        self.shared.cluster_with(peers)?;
        let state = &mut self.replica.state;
        let own = state
            .shards
            .gather(dialler.new_shards(), &state.gallery.catalogue)?;
        let mut troubles = Vec::new();
        for (node, trouble) in (1..).zip(peers.exchange(own)?) {
            if let Some(trouble) = trouble {
                troubles.push(format!("node {node}, {trouble}"));
            }
        }
        if troubles.is_empty() {
            return Ok(None);
        }
        Ok(Some(troubles.join("; ")))
    }

    /// One batch of requests if there are any, then one piece of a refresh if there is one.
    fn lead(&mut self, peers: &Peers) -> Result<()> {
        let patience = if self.is_refresh_due()? {
            Duration::ZERO
        } else {
            IDLE_TICK
        };
        let mut jobs = self.shared.pending.take(patience);
        let outcome = self.propose(peers, &jobs);
        let answered = outcome.as_ref().map_or(0, Vec::len);
        self.shared.pending.put_back(jobs.split_off(answered));
        for (job, receipt) in jobs.into_iter().zip(outcome?) {
            job.receipt.send(receipt).ok();
        }

        if !self.is_refresh_due()? {
            return Ok(());
        }
        let nonce = Fixed::random();
        peers.tell_both(&Proposal::<&Delivery>::Refresh { nonce })?;
        let outcome = self.refresh(peers, &nonce);
        if outcome.is_err() {
            self.refresh_resumes = Instant::now() + REFRESH_BACKOFF;
        }
        outcome
    }

    fn is_refresh_due(&self) -> Result<bool> {
        let calendar = self.replica.state.public.calendar()?;
        Ok(calendar.refresh_from.is_some() && self.refresh_resumes <= Instant::now())
    }

    /// Receipts for as many of the first jobs as made one batch.
    fn propose(&mut self, peers: &Peers, jobs: &[Job]) -> Result<Vec<Receipt>> {
        let cluster = self.shared.cluster_with(peers)?;
        let nonce = Fixed::random();
        let time = now();
        let parts_for = |node: PartyId, count: usize| -> Vec<&Delivery> {
            jobs[..count]
                .iter()
                .map(|job| &job.deliveries[node.index()])
                .collect()
        };
        let validator = Validator::new(
            &self.shared,
            &cluster,
            &self.replica.state,
            &self.marker_key,
            time,
        );
        let count = validator.rule_on(&parts_for(LEADER, jobs.len()))?.len();
        if count == 0 {
            peers.tell_both(&Proposal::<&Delivery>::Idle)?;
            self.idle(peers, &cluster)?;
            return Ok(Vec::new());
        }
        for peer in LEADER.peers() {
            peers.tell(
                peer,
                &Proposal::Requests {
                    nonce,
                    time,
                    parts: parts_for(peer, count),
                },
            )?;
        }
        let requests = Requests {
            nonce,
            time,
            deliveries: &parts_for(LEADER, count),
        };
        let own = self.run_batch(peers, &cluster, &requests)?;
        // The others send their replies only once they too have committed.
        let [second, third] = LEADER.peers().map(|peer| peers.hear(peer));
        Ok(receipts([own, second?, third?]))
    }

    fn follow(&mut self, peers: &Peers) -> Result<()> {
        let proposal: Proposal<Delivery> = peers.hear(LEADER)?;
        let cluster = self.shared.cluster_with(peers)?;
        match proposal {
            Proposal::Idle => self.idle(peers, &cluster),
            Proposal::Refresh { nonce } => self.refresh(peers, &nonce),
            Proposal::Requests { nonce, time, parts } => {
                let deliveries: Vec<&Delivery> = parts.iter().collect();
                let results = self.run_batch(
                    peers,
                    &cluster,
                    &Requests {
                        nonce,
                        time,
                        deliveries: &deliveries,
                    },
                )?;
                peers.tell(LEADER, &results)
            }
        }
    }

    /// A cluster that has never had a request stays empty, so that it can be moved or restored over.
    fn idle(&mut self, peers: &Peers, cluster: &Arc<Cluster>) -> Result<()> {
        if self.replica.position() == Position::START {
            return Ok(());
        }
        self.housekeeping.run(peers, cluster, &mut self.replica)
    }

    /// Processes a batch, commits it, and only then seals its replies.
    fn run_batch(
        &mut self,
        peers: &Peers,
        cluster: &Arc<Cluster>,
        requests: &Requests<'_>,
    ) -> Result<Results> {
        self.housekeeping.run(peers, cluster, &mut self.replica)?;
        let started = Instant::now();
        let context = BatchContext {
            shared: &self.shared,
            peers,
            cluster,
            replica: &self.replica,
            sealing_keys: &self.sealing_keys,
            marker_key: &self.marker_key,
        };
        let processed = context.process(requests)?;
        if let Some(entries) = &processed.entries {
            self.replica
                .take_timed_step(&self.shared, peers, &processed.tag, entries, started)?;
            if processed.backs_up {
                backup::settle(&self.shared, &self.replica)?;
            }
            self.report_ready()?;
        }
        tracing::info!(
            step = self.replica.position().step,
            handled = processed.handled(),
            refused = processed.refused(),
            milliseconds = started.elapsed().as_millis() as u64,
            "batch"
        );
        Ok(processed.seal(&self.shared, requests.deliveries))
    }

    fn refresh(&mut self, peers: &Peers, nonce: &Fixed<16>) -> Result<()> {
        let started = Instant::now();
        let entries = refresh::next_piece(peers, &self.replica)?;
        self.replica
            .take_timed_step(&self.shared, peers, nonce, &entries, started)?;
        self.report(None);
        Ok(())
    }

    /// Deleted data is purged on time, however long the trouble lasts.
    fn wait(&mut self, trouble: String, pause: Duration) -> Result<()> {
        self.report(Some(trouble));
        std::thread::sleep(pause);
        if self.replica.is_damaged() {
            return Ok(());
        }
        self.replica.store.tidy(now())
    }

    /// Brings the sealing keys up to the epoch, and publishes that the node is ready.
    fn report_ready(&mut self) -> Result<()> {
        let calendar = self.replica.state.public.calendar()?;
        self.sealing_keys
            .follow(&calendar, now(), &mut self.replica.store)?;
        self.report(None);
        Ok(())
    }

    /// Publishes the node's status.
    fn report(&self, trouble: Option<String>) {
        let calendar = self.replica.state.public.calendar().unwrap_or_default();
        let enrolled = self.replica.state.gallery.catalogue.enrolled();
        self.shared.metrics.enrolled.set(enrolled as i64);
        let mut status = self.shared.status();
        status.enrolled = Some(enrolled);
        status.step = calendar.step;
        status.epoch = calendar.epoch;
        status.refreshing = calendar.refresh_from.is_some();
        status.refreshed = calendar.refresh_from;
        if let Some(key) = self.sealing_keys.newest()
            && key.sealing_key() != status.sealing_key
        {
            status.sealing_key = key.sealing_key();
            status.hybrid_key = Some(key.hybrid().public());
        }
        status.reseal_before = self.sealing_keys.reseal_before(now());
        drop(status);
        self.shared.report(trouble);
    }
}
