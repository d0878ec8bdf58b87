//! The sensor, which captures faces and learns nothing.
//!
//! A query takes four steps. `visit` asks the agent which edition of its references it has, `claim`
//! spends one piece of material at both parties, `play` exchanges the masked probe for the masked
//! scores, and `finish` gives the verifier this side's share.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use tokio::runtime::Runtime;
use veilmatch_gate::{Gallery, Material, Plan, Ready, Sensor, Share, Step};
use veilmatch_node::encoding::{Bytes, Hidden};
use veilmatch_node::keys::PublicKey;
use veilmatch_node::{Error, Problem, Result, process};
use veilmatch_templates::embedding::{Encoded, Metric, MetricKind, Role};

use crate::door::{Door, Service};
use crate::member::Member;
use crate::messages::{
    Countermove, Edition, MAX_STOCK, Materials, Move, Order, Report, Retry, SessionId, Subject,
};
use crate::stock::Stock;

/// A stock is topped up to this many pieces, or this many bytes, whenever it is half gone.
const FULL_STOCK_PIECES: usize = 32;
const FULL_STOCK_BYTES: usize = 64 << 20;
/// How long a dealer that failed is left alone, so that not every face waits for it.
const DEALER_REST: Duration = Duration::from_secs(60);
/// How often a session starts again because material was spent or the references changed.
const MAX_ATTEMPTS: usize = 2000;

/// A sensor of a door. Its calls block, and any number may run at once.
pub struct DoorSensor {
    member: Member,
    model: Option<String>,
    stock: PathBuf,
    /// Each agent's masked references.
    masked: Mutex<HashMap<PublicKey, (Edition, Arc<Sensor>)>>,
    /// When a top-up last failed.
    dealer_failed: Mutex<Option<Instant>>,
    runtime: Runtime,
}

/// One agent's references, as they are now.
struct Visit<'a> {
    door: &'a Door,
    agent: &'a Service,
    edition: Edition,
    plan: Plan,
    stock: Stock,
}

/// An agent's answer to a query lacks the count that its plan calls for.
#[derive(Debug, thiserror::Error)]
#[error("the agent left out its tally")]
struct MissingTally;

impl DoorSensor {
    /// Reads a sensor's configuration, for probes from this model or else the one that it names. It contacts nobody.
    pub fn open(config_path: &Path, model: Option<&str>) -> Result<Self> {
        let member = Member::open(config_path)?;
        let key = member.key.public();
        if member.door()?.sensor(key).is_err() {
            let cause = format!("the door file has no sensor with the key {key}");
            return Err(Error::input(cause));
        }
        Ok(Self {
            stock: member.needs_path("stock", &member.settings.stock)?,
            model: model
                .map(str::to_owned)
                .or_else(|| member.settings.model.clone()),
            member,
            masked: Mutex::default(),
            dealer_failed: Mutex::default(),
            runtime: process::shared_client_runtime()?,
        })
    }

    /// How the door compares vectors.
    pub fn metric(&self) -> Result<MetricKind> {
        Ok(self.member.door()?.metric.kind)
    }

    /// Checks that a vector is one that the door's metric takes.
    pub fn check(&self, probe: &[f64]) -> Result<()> {
        self.member
            .door()?
            .metric()?
            .encode(Role::Probe, probe)
            .map(drop)
            .map_err(Error::input)
    }

    /// Stocks material for this many queries to an agent, and returns how many pieces there are.
    pub fn stock_up(&self, agent: &str, pieces: usize) -> Result<usize> {
        if pieces > MAX_STOCK {
            return Err(Error::input(format!(
                "a sensor may stock material for at most {MAX_STOCK} queries"
            )));
        }
        let door = self.member.door()?;
        self.runtime.block_on(async {
            let visit = self.visit(&door, agent).await?;
            self.refill(&visit, pieces).await
        })
    }

    /// Matches a probe against an agent's references. The result goes to the verifier, under the
    /// session id that this returns.
    pub fn probe(&self, agent: &str, probe: &[f64]) -> Result<String> {
        let door = self.member.door()?;
        door.check_model(self.model.as_deref())?;
        let probe = door
            .metric()?
            .encode(Role::Probe, probe)
            .map_err(Error::input)?;
        self.runtime.block_on(async {
            for _ in 0..MAX_ATTEMPTS {
                let visit = self.visit(&door, agent).await?;
                let (id, ready, left) = match self.claim(&visit).await {
                    Err(Error::Refused(problem))
                        if problem.is_of(Retry::Spent) || problem.is_of(Retry::Changed) =>
                    {
                        continue;
                    }
                    claimed => claimed?,
                };
                let share = self.play(&visit, id, ready, &probe).await;
                self.finish(&visit, id, share).await?;
                self.top_up(&visit, left).await;
                return Ok(id.hex());
            }
            Err(Error::unavailable(
                "the agent accepts none of this sensor's material",
            ))
        })
    }

    async fn visit<'a>(&self, door: &'a Door, agent: &str) -> Result<Visit<'a>> {
        let agent = door.agent(agent).map_err(Error::input)?;
        let edition: Edition = self
            .member
            .call(agent, "/v1/edition", &door.terms())
            .await?;
        let plan = door.plan(edition.references)?;
        let stock = Stock::open(&self.stock, &agent.key, &edition.version, door.stock_term())?;
        Ok(Visit {
            door,
            agent,
            edition,
            plan,
            stock,
        })
    }

    /// The door works without its dealer for as long as the stock lasts.
    async fn top_up(&self, visit: &Visit<'_>, left: usize) {
        let failed = || {
            self.dealer_failed
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
        };
        let is_due = failed().is_none_or(|at| at.elapsed() > DEALER_REST)
            && left < visit.full_stock().div_ceil(2);
        if is_due && self.refill(visit, visit.full_stock()).await.is_err() {
            *failed() = Some(Instant::now());
        }
    }

    async fn refill(&self, visit: &Visit<'_>, pieces: usize) -> Result<usize> {
        visit.stock.erase_expired()?;
        let mut held = visit.stock.ids().len();
        while held < pieces {
            let order = Order {
                agent: visit.agent.name.clone(),
                edition: visit.edition,
                count: pieces - held,
            };
            let materials: Materials = self
                .member
                .call(&visit.door.dealer, "/v1/order", &order)
                .await?;
            visit.stock.put(&materials, process::now())?;
            held += materials.len().max(1);
        }
        Ok(held)
    }

    /// The agent's masked references, which are fetched once for each edition.
    async fn masked(&self, visit: &Visit<'_>) -> Result<Arc<Sensor>> {
        let known = || self.masked.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((edition, sensor)) = known().get(&visit.agent.key)
            && *edition == visit.edition
        {
            return Ok(sensor.clone());
        }
        let mut parts: Vec<Hidden> = Vec::new();
        for number in 0..Gallery::part_count(&visit.plan) {
            let wanted = (visit.edition, number);
            let part = self
                .member
                .call(visit.agent, "/v1/gallery", &wanted)
                .await?;
            parts.push(part);
        }
        let gallery = Gallery::from_bytes(visit.plan, &parts).map_err(Error::peer)?;
        let sensor = Arc::new(Sensor::new(gallery));
        known().insert(visit.agent.key, (visit.edition, sensor.clone()));
        Ok(sensor)
    }

    /// Spends a piece here and at the agent, and says how many are left. Nothing is masked with it
    /// unless both had it still.
    async fn claim(&self, visit: &Visit<'_>) -> Result<(SessionId, Ready, usize)> {
        let sensor = self.masked(visit).await?;
        let mut ids = visit.stock.ids();
        if ids.is_empty() {
            self.refill(visit, visit.full_stock()).await?;
            ids = visit.stock.ids();
        }
        while let Some(id) = ids.pop() {
            let Some(piece) = visit.stock.reserve(&id)? else {
                continue;
            };
            let prepare = async {
                // The piece's checksum held, so a misfit is what the dealer sent.
                let bytes = piece.spend()?;
                let material = Material::from_bytes(visit.plan, &bytes).map_err(Error::peer)?;
                sensor.prepare(material).map_err(Error::peer)
            };
            // The claim leaves first, so that the two parties wait for their disks at the same time.
            let (claimed, ready) =
                tokio::join!(self.send(visit, id, Move::Claim(visit.edition)), prepare);
            claimed?;
            return Ok((id, ready?, ids.len()));
        }
        Err(Problem::of(Retry::Spent, "the stock is spent").into())
    }

    async fn send(&self, visit: &Visit<'_>, id: SessionId, next: Move) -> Result<Countermove> {
        self.member.call(visit.agent, "/v1/move", &(id, next)).await
    }

    /// Asks the agent, and gives this sensor's share of the result.
    async fn play(
        &self,
        visit: &Visit<'_>,
        id: SessionId,
        ready: Ready,
        probe: &Encoded,
    ) -> Result<Share> {
        let (waiting, query) = ready.ask(probe).map_err(Error::input)?;
        let answer = self.send(visit, id, Move::Query(Bytes(query))).await?;
        let masked = answer.masked.as_deref().unwrap_or_default();
        match waiting.receive(masked).map_err(Error::peer)? {
            Step::Done(share) => Ok(share),
            Step::Tally(tally, own) => {
                let theirs = answer.tally.ok_or_else(|| Error::peer(MissingTally))?;
                self.send(visit, id, Move::Tally(own)).await?;
                Ok(tally.finish(theirs))
            }
        }
    }

    /// Gives the verifier the share, or tells both others that the session is off.
    async fn finish(
        &self,
        visit: &Visit<'_>,
        session: SessionId,
        share: Result<Share>,
    ) -> Result<()> {
        let subject = Subject {
            session,
            sensor: self.member.key.public(),
            agent: visit.agent.key,
            terms: visit.door.terms(),
            references: visit.edition.references,
        };
        let report = async |share| {
            let report = Report {
                subject: subject.clone(),
                share,
            };
            self.member
                .call(&visit.door.verifier, "/v1/report", &report)
                .await
        };
        match share {
            Ok(share) => report(Some(Bytes(share.0))).await,
            Err(error) => {
                let _: (Result<_>, Result<()>) =
                    tokio::join!(self.send(visit, session, Move::Abort), report(None));
                Err(error)
            }
        }
    }
}

impl Visit<'_> {
    fn full_stock(&self) -> usize {
        (FULL_STOCK_BYTES / Material::size(&self.plan)).clamp(1, FULL_STOCK_PIECES)
    }
}
