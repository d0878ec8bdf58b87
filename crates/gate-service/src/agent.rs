//! The identity agent, which holds references.

use std::collections::HashMap;
use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use axum::Router;
use tokio::task::block_in_place;
use veilmatch_gate::{Gallery, GalleryMask, Holder, Material, Plan, Step, Tally};
use veilmatch_kernels::Secret;
use veilmatch_node::encoding::{Bytes, Fixed, Hidden, digest, encode};
use veilmatch_node::keys::PublicKey;
use veilmatch_node::{Problem, Result, files};
use veilmatch_templates::embedding::Embeddings;

use crate::door::{Door, forbidden};
use crate::messages::{Countermove, Delivery, Edition, MAX_STOCK, Move, Report, SessionId, Subject};
use crate::role::Role;
use crate::stock::{Stock, identity};

const SESSION_TIME: Duration = Duration::from_secs(120);
const MAX_SESSIONS: usize = 4096;

/// The references, and what their file and the door looked like when they were read.
struct Loaded {
    source: (Fixed<32>, Fixed<32>),
    edition: Edition,
    seed: Secret<u8>,
    plan: Plan,
    holder: Holder,
}

enum Stage {
    Claimed(Material),
    Tallying(Tally),
}

struct Session {
    started: Instant,
    references: Arc<Loaded>,
    stage: Stage,
}

struct Agent {
    role: Arc<Role>,
    file: PathBuf,
    stock: PathBuf,
    loaded: Mutex<Option<Arc<Loaded>>>,
    sessions: Mutex<HashMap<(PublicKey, SessionId), Session>>,
    _lock: File,
}

pub(crate) fn routes(role: &Arc<Role>) -> Result<Router> {
    let (file, stock) = (
        role.needs_path("references", &role.settings.references)?,
        role.needs_path("stock", &role.settings.stock)?,
    );
    let agent = Arc::new(Agent {
        role: role.clone(),
        file,
        _lock: files::lock_folder(&stock)?,
        stock,
        loaded: Mutex::default(),
        sessions: Mutex::default(),
    });
    agent.references(&*role.door()?)?;
    let for_sensors = role
        .route("/v1/edition", &agent, edition)
        .merge(role.route("/v1/gallery", &agent, gallery))
        .merge(role.route("/v1/move", &agent, play));
    Ok(for_sensors.merge(role.route("/v1/mask", &agent, mask)).merge(role.route(
        "/v1/delivery",
        &agent,
        delivery,
    )))
}

/// Changes whenever a file is written or replaced, even by one of the same size and date.
fn stamp(file: &Metadata) -> std::io::Result<Fixed<32>> {
    let changed = [file.ctime(), file.ctime_nsec()];
    Ok(digest(
        "veilmatch file stamp 1",
        &[&identity(file), &encode(&(file.modified()?, file.len(), changed))],
    ))
}

impl Agent {
    /// The references as their file has them now.
    fn references(&self, door: &Door) -> Result<Arc<Loaded>> {
        let stamp = self
            .file
            .metadata()
            .and_then(|file| Ok((stamp(&file)?, door.terms())))
            .map_err(|error| files::input_error(&self.file, error))?;
        let current = |loaded: &Option<Arc<Loaded>>| loaded.clone().filter(|current| current.source == stamp);
        if let Some(current) = self.loaded.try_lock().ok().and_then(|loaded| current(&loaded)) {
            return Ok(current);
        }
        block_in_place(|| {
            let mut loaded = self.loaded.lock().unwrap_or_else(PoisonError::into_inner);
            current(&loaded).map_or_else(|| Ok(loaded.insert(Arc::new(self.load(door, stamp)?)).clone()), Ok)
        })
    }

    fn load(&self, door: &Door, source: (Fixed<32>, Fixed<32>)) -> Result<Loaded> {
        let fault = |cause: &dyn std::fmt::Display| files::input_error(&self.file, cause);
        door.check_model(self.role.settings.model.as_deref())?;
        let (metric, references) = (
            door.metric()?,
            Embeddings::read(&self.file).map_err(|error| veilmatch_node::Error::Input(error.to_string()))?,
        );
        let plan = door.plan(references.count()).map_err(|problem| fault(&problem))?;
        let gallery = Gallery::encode(plan, metric, &references).map_err(|error| fault(&error))?;
        // The mask follows from the references, so it survives a restart and never hides two galleries.
        let seed = digest(
            "veilmatch gate mask 1",
            &[&*self.role.key.derive("veilmatch gate mask key 1"), &door.terms(), &gallery.to_bytes()],
        );
        let edition =
            Edition { version: digest("veilmatch gate version 1", &[&seed]), references: references.count() };
        tracing::info!(references = edition.references, "loaded");
        Ok(Loaded { source, edition, seed: seed[..].into(), plan, holder: Holder::new(gallery) })
    }

    /// The references, for a caller in the right role who has the same terms.
    fn references_for(
        &self,
        caller: PublicKey,
        is_dealer: bool,
        terms: Option<Fixed<32>>,
    ) -> Result<Arc<Loaded>, Problem> {
        let door = self.role.door()?;
        if is_dealer {
            (caller == door.dealer.key).then_some(()).ok_or_else(|| forbidden("the dealer"))?
        } else {
            door.sensor(Some(caller)).map(drop)?
        }
        terms.map_or(Ok(()), |terms| door.check_terms(terms))?;
        Ok(self.references(&door)?)
    }

    fn stock_for(&self, sensor: &PublicKey, references: &Loaded, edition: Edition) -> Result<Stock, Problem> {
        references.edition.check(edition)?;
        Ok(Stock::open(&self.stock, sensor, &edition.version)?)
    }

    fn keep(&self, name: (PublicKey, SessionId), session: Session) -> Result<(), Problem> {
        let mut sessions = self.sessions.lock().unwrap_or_else(PoisonError::into_inner);
        sessions.retain(|_, session| session.started.elapsed() < SESSION_TIME);
        (sessions.len() < MAX_SESSIONS)
            .then(|| drop(sessions.insert(name, session)))
            .ok_or_else(|| Problem::unavailable("too many sessions are open"))
    }
}

async fn edition(agent: Arc<Agent>, caller: PublicKey, terms: Fixed<32>) -> Result<Edition, Problem> {
    Ok(agent.references_for(caller, false, Some(terms))?.edition)
}

async fn gallery(
    agent: Arc<Agent>,
    caller: PublicKey,
    (edition, part): (Edition, usize),
) -> Result<Hidden, Problem> {
    let references = agent.references_for(caller, false, None)?;
    references.edition.check(edition)?;
    let mask = GalleryMask::new(references.seed[..].try_into().expect("a digest has 32 bytes"));
    let masked = block_in_place(|| references.holder.gallery().masked_part(&mask, part));
    masked.map(Bytes).ok_or_else(|| Problem::malformed("the gallery has no such part"))
}

async fn mask(agent: Arc<Agent>, caller: PublicKey, terms: Fixed<32>) -> Result<(Edition, Hidden), Problem> {
    let references = agent.references_for(caller, true, Some(terms))?;
    Ok((references.edition, Bytes(references.seed.clone())))
}

async fn delivery(agent: Arc<Agent>, caller: PublicKey, delivery: Delivery) -> Result<(), Problem> {
    let references = agent.references_for(caller, true, None)?;
    let stock = agent.stock_for(&delivery.sensor, &references, delivery.edition)?;
    block_in_place(|| {
        // Any surplus must be halves that the sensor has lost.
        stock.ids().iter().skip(MAX_STOCK).try_for_each(|id| stock.take(id).map(drop))?;
        Ok(stock.put(&delivery.materials)?)
    })
}

/// A move takes its session out of the table, so one that fails or comes out of turn ends it.
async fn play(
    agent: Arc<Agent>,
    sensor: PublicKey,
    (id, next): (SessionId, Move),
) -> Result<Countermove, Problem> {
    let current = agent.references_for(sensor, false, None)?;
    let session = agent.sessions.lock().unwrap_or_else(PoisonError::into_inner).remove(&(sensor, id));
    // A session whose references have changed ends too, so that a removed face never opens the door.
    let session = session.filter(|session| {
        session.started.elapsed() < SESSION_TIME && session.references.edition == current.edition
    });
    let started = session.as_ref().map_or_else(Instant::now, |session| session.started);
    let keep = |stage| agent.keep((sensor, id), Session { started, references: current.clone(), stage });
    let (step, masked) = match (next, session.map(|session| session.stage)) {
        (Move::Abort, _) => return Ok(Countermove::default()),
        (Move::Claim(edition), None) => {
            let piece = block_in_place(|| {
                agent.stock_for(&sensor, &current, edition)?.take(&id).map_err(Problem::from)
            })?;
            let piece =
                piece.ok_or_else(|| Problem::new(409, "spent", "that material is spent or unknown"))?;
            keep(Stage::Claimed(Material::from_bytes(current.plan, &piece).map_err(Problem::malformed)?))?;
            return Ok(Countermove::default());
        }
        (Move::Query(query), Some(Stage::Claimed(material))) => {
            let (step, masked) =
                block_in_place(|| current.holder.answer(material, &query)).map_err(Problem::malformed)?;
            (step, Some(Bytes(masked)))
        }
        (Move::Tally(theirs), Some(Stage::Tallying(tally))) => (Step::Done(tally.finish(theirs)), None),
        _ => {
            return Err(Problem::new(409, "no-session", "the session has ended, or the move is out of turn"));
        }
    };
    match step {
        Step::Tally(tally, own) => {
            keep(Stage::Tallying(tally)).map(|()| Countermove { masked, tally: Some(own) })
        }
        Step::Done(share) => {
            let door = agent.role.door()?;
            let subject = Subject {
                session: id,
                sensor,
                agent: agent.role.key.public(),
                terms: current.source.1,
                references: current.edition.references,
            };
            agent
                .role
                .call::<()>(&door.verifier, "/v1/report", &Report { subject, share: Some(Bytes(share.0)) })
                .await?;
            Ok(Countermove { masked, tally: None })
        }
    }
}
