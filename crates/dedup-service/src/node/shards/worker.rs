//! A shard other than 0. It decides and stores nothing: it scans its slice when it is told to.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use veilmatch_dedup::{Change, Error as LinkError, Link, Search, Slice};
use veilmatch_kernels::Prg;
use veilmatch_node::store::{PostgresSettings, Store};
use veilmatch_node::{Error, Result};

use crate::node::error::{Inconsistency, Interruption, link_error};
use crate::node::peers::Peers;
use crate::node::peers::dialler::Dialler;
use crate::node::replication::Exchange;
use crate::node::shards::link::{Message, Order, Report, ShardLink};
use crate::node::state::records::read_sent_record;
use crate::node::state::slice::load_slice;
use crate::node::{IDLE_TICK, PROTOCOL_VERSION, Shared, pause_after};
use crate::packing::unpack_record;
use crate::problem::PeerFault;

pub(crate) struct ShardWorker {
    shared: Arc<Shared>,
    postgres: PostgresSettings,
    owner: String,
    slice: Option<Slice>,
}

/// What the same shard of the three nodes must all say.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct ShardGreeting {
    pub protocol: u32,
    pub shard: usize,
    /// Of the slice that it holds.
    pub digest: [u8; 32],
}

fn out_of_turn() -> Error {
    PeerFault::CoordinatorOutOfTurn.into()
}

impl ShardWorker {
    pub fn new(shared: Arc<Shared>, postgres: PostgresSettings, owner: String) -> Self {
        Self {
            shared,
            postgres,
            owner,
            slice: None,
        }
    }

    pub fn run(mut self, dialler: &Dialler) {
        // Loading now overlaps with shard 0's. If it fails, it does so again where that can be reported.
        self.load().ok();
        while !self.shared.is_stopping() {
            let started = Instant::now();
            let error = match dialler.link_to_coordinator() {
                Ok(link) => {
                    let Err(error) = self.work(dialler, &link);
                    link.farewell(&error.to_string());
                    error
                }
                Err(error) => error,
            };
            self.shared.report(Some(error.to_string()));
            pause_after(&error, started);
        }
    }

    fn load(&mut self) -> Result<()> {
        self.shared
            .report(Some("it is loading its shares".to_owned()));
        self.slice = None;
        let store =
            Store::open_to_read(&self.postgres, &self.owner)?.watched_by(&self.shared.progress);
        self.slice = Some(load_slice(&self.shared, &store)?);
        Ok(())
    }

    fn work(&mut self, dialler: &Dialler, link: &ShardLink) -> Result<Infallible> {
        let shared = self.shared.clone();
        link.tell(
            &Report::Hello {
                shard: shared.shard.number,
                of: shared.shard.of,
                rules: shared.parameters.fingerprint(),
            },
            &[],
        );
        let (Order::Join(digest), _) = self.next_order(link, || Ok(()))? else {
            return Err(out_of_turn());
        };
        if let Err(error) = self.hold(&digest) {
            let report = match &error {
                Error::Corrupt(damage) => Report::Damaged(damage.to_string()),
                other => Report::Waiting(other.to_string()),
            };
            link.tell(&report, &[]);
            return Err(error);
        }
        let peers = self.connect(dialler, link, digest)?;
        let Err(error) = self.serve(&peers, link);
        peers.close(LinkError::LinkDown(error.to_string()));
        shared.metrics.link_failures.inc();
        Err(error)
    }

    fn serve(&mut self, peers: &Peers, link: &ShardLink) -> Result<Infallible> {
        link.tell(&Report::Ready, &[]);
        self.shared.report(None);
        loop {
            let order = self.next_order(link, || peers.check_open())?;
            self.obey(peers, link, order)?;
        }
    }

    /// Nothing is committed while a shard is not ready, so a fresh load must give this digest.
    fn hold(&mut self, digest: &[u8; 32]) -> Result<()> {
        let holds = |worker: &Self| {
            worker
                .slice
                .as_ref()
                .is_some_and(|slice| slice.digest() == digest)
        };
        if !holds(self) {
            self.load()?;
        }
        if !holds(self) {
            let shard = self.shared.shard.number;
            return Err(Inconsistency::OtherRecordsInShard(shard).into());
        }
        Ok(())
    }

    /// A peer's connection may be left over from an earlier attempt, so this tries until one works.
    fn connect(&mut self, dialler: &Dialler, link: &ShardLink, digest: [u8; 32]) -> Result<Peers> {
        let shared = self.shared.clone();
        let greeting = ShardGreeting {
            protocol: PROTOCOL_VERSION,
            shard: shared.shard.number,
            digest,
        };
        let waiting = |reason: String| {
            shared.report(Some(reason.clone()));
            link.tell(&Report::Waiting(reason), &[]);
            match link.hear::<Order>(Duration::ZERO)? {
                None => Ok(()),
                Some(_) => Err(out_of_turn()),
            }
        };
        let mut attempt = || {
            let mut peers = dialler.connect(waiting)?;
            if peers.exchange(greeting)? != [greeting; 3] {
                return Err(Error::from(PeerFault::OtherShard));
            }
            let round = peers.warm_up(&shared)?;
            if let Some(slice) = &mut self.slice {
                slice.expect_delay(round);
            }
            Ok(peers)
        };
        loop {
            let started = Instant::now();
            match attempt() {
                Err(error) if !shared.is_stopping() => {
                    waiting(error.to_string())?;
                    pause_after(&error, started);
                }
                outcome => return outcome,
            }
        }
    }

    fn next_order(
        &self,
        link: &ShardLink,
        check: impl Fn() -> Result<()>,
    ) -> Result<Message<Order>> {
        while !self.shared.is_stopping() {
            let heard = link.hear(IDLE_TICK);
            match heard.map_err(Interruption::CoordinatorLost)? {
                Some(order) => return Ok(order),
                None => check()?,
            }
        }
        Err(Interruption::ShuttingDown.into())
    }

    fn obey(
        &mut self,
        peers: &Peers,
        link: &ShardLink,
        (order, attachments): Message<Order>,
    ) -> Result<()> {
        let parameters = &self.shared.parameters;
        let mut slice = self.slice.take().ok_or_else(out_of_turn)?;
        let outcome = match order {
            Order::Join(_) => Err(out_of_turn()),
            Order::Search {
                tag,
                digests,
                views,
            } => {
                let mut records = Vec::new();
                for packed in attachments {
                    records.push(unpack_record(parameters, &packed, 0).map_err(|_| out_of_turn())?);
                }
                let people: Vec<_> = records
                    .chunks_exact(views.max(1))
                    .map(|views| views.iter().collect())
                    .collect();
                let search = Search {
                    tag,
                    digests,
                    people: &people,
                };
                match search.run(&slice, peers, &mut Prg::from_os()) {
                    Ok(rows) => {
                        let rows: Vec<&[u8]> = rows.iter().map(|row| row.view()).collect();
                        link.tell(&Report::Rows, &rows);
                        Ok(())
                    }
                    Err(error) => Err(link_error(error)),
                }
            }
            Order::Store(slots) => {
                let mut changes = Vec::new();
                for (slot, value) in slots.into_iter().zip(attachments) {
                    let person = if value.is_empty() {
                        None
                    } else {
                        Some(read_sent_record(parameters, &value)?)
                    };
                    changes.push(Change { slot, person });
                }
                // A slice that is half changed is not put back.
                slice.store(&changes).map_err(link_error)?;
                Ok(())
            }
        };
        self.slice = (!peers.must_reload()).then_some(slice);
        outcome
    }
}
