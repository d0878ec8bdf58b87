//! A shard other than 0. It decides and stores nothing: it scans its slice when it is told to.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use veilmatch_dedup::{Change, Error as LinkError, Link, Record, Search, Slice};
use veilmatch_kernels::{Prg, Secret};
use veilmatch_node::store::{PostgresSettings, Store};
use veilmatch_node::{Error, Result};

use super::dialler::Dialler;
use super::mesh::Mesh;
use super::slice::load_slice;
use super::tether::{Message, Order, Report, Tether};
use super::{IDLE_TICK, PROTOCOL_VERSION, Shared, link_error, shutting_down};
use crate::eyes::unpack_eyes;
use crate::records::read_record;

pub(super) struct Scanner {
    shared: Arc<Shared>,
    postgres: PostgresSettings,
    owner: String,
    slice: Option<Slice>,
}

fn out_of_turn() -> Error {
    Error::Unavailable("shard 0 spoke out of turn".to_owned())
}

impl Scanner {
    pub fn new(shared: Arc<Shared>, postgres: PostgresSettings, owner: String) -> Self {
        Self { shared, postgres, owner, slice: None }
    }

    pub fn run(mut self, dialler: &Dialler) {
        // Loading now overlaps with shard 0's. If it fails, it does so again where that can be reported.
        self.load().ok();
        while !self.shared.is_stopping() {
            let started = Instant::now();
            let error = match dialler.tether() {
                Ok(tether) => {
                    let Err(error) = self.work(dialler, &tether);
                    tether.farewell(&error.to_string());
                    error
                }
                Err(error) => error,
            };
            self.shared.report(Some(error.to_string()));
            super::pause_after(&error, started);
        }
    }

    fn load(&mut self) -> Result<()> {
        self.shared.report(Some("it is loading its shares".to_owned()));
        self.slice = None;
        let store = Store::open_to_read(&self.postgres, &self.owner)?.watched_by(&self.shared.progress);
        self.slice = Some(load_slice(&self.shared, &store)?);
        Ok(())
    }

    fn work(&mut self, dialler: &Dialler, tether: &Tether) -> Result<Infallible> {
        let shared = self.shared.clone();
        tether.tell(&Report::Hello { shard: shared.shard.number, of: shared.shard.of }, &[]);
        let (Order::Join(digest), _) = self.next_order(tether, || Ok(()))? else { return Err(out_of_turn()) };
        self.hold(&digest).inspect_err(|error| {
            let report = match error {
                Error::Corrupt(damage) => Report::Damaged(damage.clone()),
                other => Report::Waiting(other.to_string()),
            };
            tether.tell(&report, &[]);
        })?;
        let mesh = self.connect(dialler, tether, digest)?;
        let serve = |scanner: &mut Self| -> Result<Infallible> {
            tether.tell(&Report::Ready, &[]);
            shared.report(None);
            loop {
                let order = scanner.next_order(tether, || mesh.check_open())?;
                scanner.obey(&mesh, tether, order)?;
            }
        };
        serve(self).inspect_err(|error| {
            mesh.close(LinkError::LinkDown(error.to_string()));
            shared.metrics.link_failures.inc();
        })
    }

    /// Nothing is committed while a shard is not ready, so a fresh load must give this digest.
    fn hold(&mut self, digest: &[u8; 32]) -> Result<()> {
        let holds = |scanner: &Self| scanner.slice.as_ref().is_some_and(|slice| slice.digest() == digest);
        if !holds(self) {
            self.load()?;
        }
        let damage =
            || format!("the records of shard {} are not those that are listed", self.shared.shard.number);
        holds(self).then_some(()).ok_or_else(|| Error::Corrupt(damage()))
    }

    /// A peer's connection may be left over from an earlier attempt, so this tries until one works.
    fn connect(&mut self, dialler: &Dialler, tether: &Tether, digest: [u8; 32]) -> Result<Mesh> {
        let (shared, greeting) = (self.shared.clone(), (PROTOCOL_VERSION, self.shared.shard.number, digest));
        let waiting = |reason: String| {
            shared.report(Some(reason.clone()));
            tether.tell(&Report::Waiting(reason), &[]);
            tether.hear::<Order>(Duration::ZERO)?.map_or(Ok(()), |_| Err(out_of_turn()))
        };
        loop {
            let started = Instant::now();
            let attempt = dialler.connect(waiting).and_then(|mut mesh| {
                if mesh.exchange(greeting)? != [greeting; 3] {
                    return Err(Error::Unavailable(
                        "a peer is another shard, or holds other records".to_owned(),
                    ));
                }
                let round = mesh.warm_up(&shared)?;
                self.slice.iter_mut().for_each(|slice| slice.expect_delay(round));
                Ok(mesh)
            });
            match attempt {
                Err(error) if !shared.is_stopping() => {
                    waiting(error.to_string())?;
                    super::pause_after(&error, started);
                }
                outcome => return outcome,
            }
        }
    }

    fn next_order(&self, tether: &Tether, check: impl Fn() -> Result<()>) -> Result<Message<Order>> {
        while !self.shared.is_stopping() {
            let heard = tether.hear(IDLE_TICK);
            match heard.map_err(|error| Error::Unavailable(format!("the link to shard 0 ended: {error}")))? {
                Some(order) => return Ok(order),
                None => check()?,
            }
        }
        Err(shutting_down())
    }

    fn obey(&mut self, mesh: &Mesh, tether: &Tether, (order, attachments): Message<Order>) -> Result<()> {
        let (parameters, mut slice) = (&self.shared.parameters, self.slice.take().ok_or_else(out_of_turn)?);
        let outcome = match order {
            Order::Join(_) => Err(out_of_turn()),
            Order::Search { tag, digests, views } => {
                let view =
                    |packed: Secret<u8>| Some(Record { eyes: unpack_eyes(parameters, &packed)?, sharing: 0 });
                let records: Vec<_> =
                    attachments.into_iter().map(view).collect::<Option<_>>().ok_or_else(out_of_turn)?;
                let people: Vec<_> =
                    records.chunks_exact(views.max(1)).map(|views| views.iter().collect()).collect();
                let rows = slice.scan(mesh, &Search { tag, digests, people: &people }, &mut Prg::from_os());
                rows.map(|rows| {
                    tether.tell(&Report::Rows, &rows.iter().map(|row| row.view()).collect::<Vec<_>>())
                })
                .map_err(link_error)
            }
            Order::Store(slots) => {
                let change = |(slot, value): (usize, Secret<u8>)| {
                    Ok(Change {
                        slot,
                        person: (!value.is_empty()).then(|| read_record(parameters, &value)).transpose()?,
                    })
                };
                // A slice that is half changed is not put back.
                slice
                    .store(&slots.into_iter().zip(attachments).map(change).collect::<Result<Vec<_>>>()?)
                    .map_err(link_error)?;
                Ok(())
            }
        };
        self.slice = (!mesh.must_reload()).then_some(slice);
        outcome
    }
}
