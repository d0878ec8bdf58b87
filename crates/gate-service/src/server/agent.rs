//! The identity agent, which holds references: the protocol's [`Holder`].
//!
//! A sensor gets the references masked, and the dealer gets only the mask.

use std::fs::File;
use std::io::Write;
#[cfg(unix)]
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use axum::Router;
use tokio::task::block_in_place;
use veilmatch_gate::{Gallery, GalleryMask, Holder, Material, Plan, Step, Tally};
use veilmatch_kernels::Secret;
use veilmatch_node::encoding::{Bytes, Fixed, Hidden, digest, encode};
use veilmatch_node::keys::PublicKey;
use veilmatch_node::{Error, Problem, Result, files, process};
use veilmatch_templates::check_memory;
use veilmatch_templates::embedding::{Columns, Embeddings};

use super::dealer::Delivery;
use super::listener::{Intake, Listener};
use super::readiness::Unready;
use super::sessions::{Session, Sessions};
use crate::door::Door;
use crate::member::Member;
use crate::messages::{Countermove, Edition, MAX_STOCK, Move, Report, Retry, SessionId, Subject};
use crate::stock::{self, Reserved, Stock, identity};

/// What the references' file and the door looked like when they were read.
#[derive(Clone, Copy, PartialEq)]
struct Source {
    stamp: Fixed<32>,
    terms: Fixed<32>,
}

/// The references, ready for queries.
struct Loaded {
    source: Source,
    edition: Edition,
    /// The seed of their mask, which only the dealer may see.
    seed: Secret<u8>,
    plan: Plan,
    holder: Holder,
}

enum Stage {
    Claimed(Material),
    Tallying(Tally),
}

pub(crate) struct Agent {
    member: Arc<Member>,
    file: PathBuf,
    stock: PathBuf,
    loaded: Mutex<Option<Arc<Loaded>>>,
    sessions: Sessions<Stage>,
    _lock: File,
}

impl Listener for Agent {
    const NAME: &str = "agent";

    fn is_given_to(door: &Door, key: PublicKey) -> bool {
        door.agent_with(key).is_ok()
    }

    fn routes(self: &Arc<Self>, intake: &Arc<Intake>) -> Router {
        Router::new()
            .merge(intake.route("/v1/edition", self, edition))
            .merge(intake.route("/v1/gallery", self, gallery))
            .merge(intake.route("/v1/move", self, play))
            .merge(intake.route("/v1/mask", self, mask))
            .merge(intake.route("/v1/delivery", self, delivery))
    }

    /// The dealer is not needed while there is stock.
    async fn check(&self, door: &Door) -> Result<(), Unready> {
        self.references(door)
            .map_err(Unready::References.logged())?;
        block_in_place(|| check_writable(&self.stock)).map_err(Unready::Stock.logged())?;
        self.member
            .call(&door.verifier, "/v1/terms", &door.terms())
            .await
            .map_err(Unready::Verifier.logged())
    }
}

/// Changes whenever a file is written or replaced, even by one of the same size and date.
fn stamp(path: &Path) -> std::io::Result<Fixed<32>> {
    let file = path.metadata()?;
    #[cfg(unix)]
    let changed = [file.ctime(), file.ctime_nsec()];
    #[cfg(not(unix))]
    let changed = ();
    let state = encode(&(file.modified()?, file.len(), changed));
    Ok(digest(
        "veilmatch file stamp 1",
        &[&identity(&file), &state],
    ))
}

/// Tries what storing a piece takes.
fn check_writable(root: &Path) -> Result<()> {
    stock::undated_since(root)?;
    let failed = |error| files::storage_error(root, error);
    let mut file = files::scratch(root)?;
    file.write_all(b"a piece").map_err(failed)?;
    file.sync_all().map_err(failed)
}

impl Stock {
    /// Spends a piece at once. A sensor has work to do between the two steps.
    pub fn take(&self, id: &SessionId) -> Result<Option<Secret<u8>>> {
        self.reserve(id)?.map(Reserved::spend).transpose()
    }
}

impl Agent {
    pub fn start(member: &Arc<Member>) -> Result<Self> {
        let file = member.needs_path("references", &member.settings.references)?;
        let stock = member.needs_path("stock", &member.settings.stock)?;
        let agent = Self {
            member: member.clone(),
            file,
            _lock: files::lock_folder(&stock)?,
            stock,
            loaded: Mutex::default(),
            sessions: Sessions::new(),
        };
        stock::undated_since(&agent.stock)?;
        agent.references(&*member.door()?)?;
        Ok(agent)
    }

    /// The references as their file has them now.
    fn references(&self, door: &Door) -> Result<Arc<Loaded>> {
        let source = Source {
            stamp: stamp(&self.file).map_err(|error| files::input_error(&self.file, error))?,
            terms: door.terms(),
        };
        let current =
            |loaded: &Option<Arc<Loaded>>| loaded.clone().filter(|loaded| loaded.source == source);
        // The lock is held for long only while loading, which must not be waited for on this thread.
        if let Ok(loaded) = self.loaded.try_lock()
            && let Some(current) = current(&loaded)
        {
            return Ok(current);
        }
        block_in_place(|| {
            let mut loaded = self.loaded.lock().unwrap_or_else(PoisonError::into_inner);
            if let Some(current) = current(&loaded) {
                return Ok(current);
            }
            let fresh = Arc::new(self.load(door, source)?);
            *loaded = Some(fresh.clone());
            Ok(fresh)
        })
    }

    fn load(&self, door: &Door, source: Source) -> Result<Loaded> {
        let settings = &self.member.settings;
        door.check_model(settings.model.as_deref())?;
        let metric = door.metric()?;
        let columns = Columns {
            id: settings.id_column.clone(),
            vector: settings.vector_columns.clone(),
        };
        let references = Embeddings::read_with(&self.file, &columns).map_err(Error::input)?;
        for warning in references.warnings() {
            tracing::warn!("{warning}");
        }
        let plan = door
            .plan(references.count())
            .map_err(|problem| files::input_error(&self.file, problem))?;
        // The gallery is held once more as bytes, for its digest.
        check_memory(2 * Gallery::size(&plan), &self.file.display().to_string())
            .map_err(Error::input)?;
        let gallery = Gallery::encode(plan, metric, &references).map_err(Error::input)?;
        // The mask follows from the references, so it survives a restart and never hides two galleries.
        let seed = digest(
            "veilmatch gate mask 1",
            &[
                &*self.member.key.derive("veilmatch gate mask key 1"),
                &door.terms(),
                &gallery.to_bytes(),
            ],
        );
        let edition = Edition {
            version: digest("veilmatch gate version 1", &[&seed]),
            references: references.count(),
        };
        tracing::info!(references = edition.references, "loaded");
        Ok(Loaded {
            source,
            edition,
            seed: seed[..].into(),
            plan,
            holder: Holder::new(gallery),
        })
    }

    /// The door file, for a caller who is one of its sensors.
    fn door_for_sensor(&self, caller: PublicKey) -> Result<Arc<Door>, Problem> {
        let door = self.member.door()?;
        door.sensor(caller)?;
        Ok(door)
    }

    /// The door file, for a caller who is its dealer.
    fn door_for_dealer(&self, caller: PublicKey) -> Result<Arc<Door>, Problem> {
        let door = self.member.door()?;
        door.check_dealer(caller)?;
        Ok(door)
    }

    fn stock_for(&self, door: &Door, sensor: &PublicKey, edition: Edition) -> Result<Stock> {
        Stock::open(&self.stock, sensor, &edition.version, door.stock_term())
    }

    /// Spends this agent's half of a piece, which opens its session.
    fn claim(
        &self,
        door: &Door,
        current: &Loaded,
        (sensor, id): (PublicKey, SessionId),
        edition: Edition,
    ) -> Result<(), Problem> {
        current.edition.check(edition)?;
        let piece = block_in_place(|| self.stock_for(door, &sensor, edition)?.take(&id))?;
        let Some(piece) = piece else {
            return Err(Problem::of(
                Retry::Spent,
                "that material is spent or unknown",
            ));
        };
        let material = Material::from_bytes(current.plan, &piece).map_err(Problem::malformed)?;
        let session = Session {
            started: Instant::now(),
            edition,
            stage: Stage::Claimed(material),
        };
        self.sessions.keep((sensor, id), session)
    }
}

async fn edition(
    agent: Arc<Agent>,
    caller: PublicKey,
    terms: Fixed<32>,
) -> Result<Edition, Problem> {
    let door = agent.door_for_sensor(caller)?;
    door.check_terms(terms)?;
    Ok(agent.references(&door)?.edition)
}

async fn gallery(
    agent: Arc<Agent>,
    caller: PublicKey,
    (edition, part): (Edition, usize),
) -> Result<Hidden, Problem> {
    let references = agent.references(&*agent.door_for_sensor(caller)?)?;
    references.edition.check(edition)?;
    let mask = GalleryMask::new(
        references.seed[..]
            .try_into()
            .expect("a digest has 32 bytes"),
    );
    let masked = block_in_place(|| references.holder.gallery().masked_part(&mask, part));
    masked
        .map(Bytes)
        .ok_or_else(|| Problem::malformed("the gallery has no such part"))
}

async fn mask(
    agent: Arc<Agent>,
    caller: PublicKey,
    terms: Fixed<32>,
) -> Result<(Edition, Hidden), Problem> {
    let door = agent.door_for_dealer(caller)?;
    door.check_terms(terms)?;
    let references = agent.references(&door)?;
    Ok((references.edition, Bytes(references.seed.clone())))
}

async fn delivery(agent: Arc<Agent>, caller: PublicKey, delivery: Delivery) -> Result<(), Problem> {
    let door = agent.door_for_dealer(caller)?;
    agent.references(&door)?.edition.check(delivery.edition)?;
    let stock = agent.stock_for(&door, &delivery.sensor, delivery.edition)?;
    block_in_place(|| {
        stock.erase_expired()?;
        // Any surplus must be halves that the sensor has lost.
        for id in stock.ids().iter().skip(MAX_STOCK) {
            stock.take(id)?;
        }
        Ok(stock.put(&delivery.materials, process::now())?)
    })
}

/// A move takes its session out of the table, so one that fails or comes out of turn ends it.
async fn play(
    agent: Arc<Agent>,
    sensor: PublicKey,
    (id, next): (SessionId, Move),
) -> Result<Countermove, Problem> {
    let door = agent.door_for_sensor(sensor)?;
    let current = agent.references(&door)?;
    let name = (sensor, id);
    let Some(session) = agent.sessions.take(&name, current.edition) else {
        match next {
            Move::Claim(edition) => agent.claim(&door, &current, name, edition)?,
            Move::Abort => {}
            Move::Query(_) | Move::Tally(_) => return Err(out_of_turn()),
        }
        return Ok(Countermove::default());
    };

    let mut countermove = Countermove::default();
    let step = match next {
        Move::Abort => return Ok(countermove),
        Move::Query(query) if let Stage::Claimed(material) = session.stage => {
            let answered = block_in_place(|| current.holder.answer(material, &query));
            let (step, masked) = answered.map_err(Problem::malformed)?;
            countermove.masked = Some(Bytes(masked));
            step
        }
        Move::Tally(theirs) if let Stage::Tallying(tally) = session.stage => {
            Step::Done(tally.finish(theirs))
        }
        _ => return Err(out_of_turn()),
    };
    match step {
        Step::Tally(tally, own) => {
            let stage = Stage::Tallying(tally);
            agent.sessions.keep(name, Session { stage, ..session })?;
            countermove.tally = Some(own);
        }
        Step::Done(share) => {
            let report = Report {
                subject: Subject {
                    session: id,
                    sensor,
                    agent: agent.member.key.public(),
                    terms: current.source.terms,
                    references: current.edition.references,
                },
                share: Some(Bytes(share.0)),
            };
            agent
                .member
                .call::<()>(&door.verifier, "/v1/report", &report)
                .await?;
        }
    }
    Ok(countermove)
}

fn out_of_turn() -> Problem {
    let detail = "the session has ended, or the move is out of turn";
    Problem::new(409, "no-session", detail)
}
