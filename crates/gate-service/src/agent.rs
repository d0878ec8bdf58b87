//! The identity agent, which holds references.

use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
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

use crate::door::Door;
use crate::listener::Listener;
use crate::member::Member;
use crate::messages::{
    Countermove, Delivery, Edition, MAX_STOCK, Move, Report, Retry, SessionId, Subject,
};
use crate::readiness::Unready;
use crate::sessions::{Session, Sessions};
use crate::stock::{self, Stock, identity};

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

pub(crate) struct Agent {
    role: Arc<Member>,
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

    fn routes(self: &Arc<Self>) -> Router {
        Router::new()
            .merge(self.role.route("/v1/edition", self, edition))
            .merge(self.role.route("/v1/gallery", self, gallery))
            .merge(self.role.route("/v1/move", self, play))
            .merge(self.role.route("/v1/mask", self, mask))
            .merge(self.role.route("/v1/delivery", self, delivery))
    }

    /// The dealer is not needed while there is stock.
    async fn check(&self, door: &Door) -> Result<(), Unready> {
        self.references(door)
            .map_err(Unready::References.logged())?;
        block_in_place(|| stock::check_writable(&self.stock)).map_err(Unready::Stock.logged())?;
        self.role
            .call(&door.verifier, "/v1/terms", &door.terms())
            .await
            .map_err(Unready::Verifier.logged())
    }
}

/// Changes whenever a file is written or replaced, even by one of the same size and date.
fn stamp(file: &Metadata) -> std::io::Result<Fixed<32>> {
    let changed = [file.ctime(), file.ctime_nsec()];
    Ok(digest(
        "veilmatch file stamp 1",
        &[
            &identity(file),
            &encode(&(file.modified()?, file.len(), changed)),
        ],
    ))
}

impl Agent {
    pub fn start(role: &Arc<Member>) -> Result<Self> {
        let file = role.needs_path("references", &role.settings.references)?;
        let stock = role.needs_path("stock", &role.settings.stock)?;
        let agent = Self {
            role: role.clone(),
            file,
            _lock: files::lock_folder(&stock)?,
            stock,
            loaded: Mutex::default(),
            sessions: Sessions::new(),
        };
        stock::undated_since(&agent.stock)?;
        agent.references(&*role.door()?)?;
        Ok(agent)
    }

    /// The references as their file has them now.
    fn references(&self, door: &Door) -> Result<Arc<Loaded>> {
        let stamp = self
            .file
            .metadata()
            .and_then(|file| Ok((stamp(&file)?, door.terms())))
            .map_err(|error| files::input_error(&self.file, error))?;
        let current =
            |loaded: &Option<Arc<Loaded>>| loaded.clone().filter(|current| current.source == stamp);
        if let Some(current) = self
            .loaded
            .try_lock()
            .ok()
            .and_then(|loaded| current(&loaded))
        {
            return Ok(current);
        }
        block_in_place(|| {
            let mut loaded = self.loaded.lock().unwrap_or_else(PoisonError::into_inner);
            current(&loaded).map_or_else(
                || Ok(loaded.insert(Arc::new(self.load(door, stamp)?)).clone()),
                Ok,
            )
        })
    }

    fn load(&self, door: &Door, source: (Fixed<32>, Fixed<32>)) -> Result<Loaded> {
        let unusable = |error: &dyn std::fmt::Display| Error::Input(error.to_string());
        let settings = &self.role.settings;
        door.check_model(settings.model.as_deref())?;
        let metric = door.metric()?;
        let columns = Columns {
            id: settings.id_column.clone(),
            vector: settings.vector_columns.clone(),
        };
        let references =
            Embeddings::read_with(&self.file, &columns).map_err(|error| unusable(&error))?;
        for warning in references.warnings() {
            tracing::warn!("{warning}");
        }
        let plan = door
            .plan(references.count())
            .map_err(|problem| files::input_error(&self.file, problem))?;
        // The gallery is held once more as bytes, for its digest.
        check_memory(2 * Gallery::size(&plan), &self.file.display().to_string())
            .map_err(|error| unusable(&error))?;
        let gallery =
            Gallery::encode(plan, metric, &references).map_err(|error| unusable(&error))?;
        // The mask follows from the references, so it survives a restart and never hides two galleries.
        let seed = digest(
            "veilmatch gate mask 1",
            &[
                &*self.role.key.derive("veilmatch gate mask key 1"),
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
        let door = self.role.door()?;
        door.sensor(caller)?;
        Ok(door)
    }

    /// The door file, for a caller who is its dealer.
    fn door_for_dealer(&self, caller: PublicKey) -> Result<Arc<Door>, Problem> {
        let door = self.role.door()?;
        door.dealer.check_caller(caller, "the dealer")?;
        Ok(door)
    }

    fn stock_for(&self, door: &Door, sensor: &PublicKey, edition: Edition) -> Result<Stock> {
        Stock::open(&self.stock, sensor, &edition.version, door.stock_term())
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
        stock
            .ids()
            .iter()
            .skip(MAX_STOCK)
            .try_for_each(|id| stock.take(id).map(drop))?;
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
    let session = agent.sessions.take(&(sensor, id), current.edition);
    let started = session
        .as_ref()
        .map_or_else(Instant::now, |session| session.started);
    let keep = |stage| {
        agent.sessions.keep(
            (sensor, id),
            Session {
                started,
                edition: current.edition,
                stage,
            },
        )
    };
    let (step, masked) = match (next, session.map(|session| session.stage)) {
        (Move::Abort, _) => return Ok(Countermove::default()),
        (Move::Claim(edition), None) => {
            current.edition.check(edition)?;
            let piece = block_in_place(|| agent.stock_for(&door, &sensor, edition)?.take(&id))?;
            let piece = piece
                .ok_or_else(|| Problem::of(Retry::Spent, "that material is spent or unknown"))?;
            keep(Stage::Claimed(
                Material::from_bytes(current.plan, &piece).map_err(Problem::malformed)?,
            ))?;
            return Ok(Countermove::default());
        }
        (Move::Query(query), Some(Stage::Claimed(material))) => {
            let (step, masked) = block_in_place(|| current.holder.answer(material, &query))
                .map_err(Problem::malformed)?;
            (step, Some(Bytes(masked)))
        }
        (Move::Tally(theirs), Some(Stage::Tallying(tally))) => {
            (Step::Done(tally.finish(theirs)), None)
        }
        _ => {
            return Err(Problem::new(
                409,
                "no-session",
                "the session has ended, or the move is out of turn",
            ));
        }
    };
    match step {
        Step::Tally(tally, own) => keep(Stage::Tallying(tally)).map(|()| Countermove {
            masked,
            tally: Some(own),
        }),
        Step::Done(share) => {
            let subject = Subject {
                session: id,
                sensor,
                agent: agent.role.key.public(),
                terms: current.source.1,
                references: current.edition.references,
            };
            agent
                .role
                .call::<()>(
                    &door.verifier,
                    "/v1/report",
                    &Report {
                        subject,
                        share: Some(Bytes(share.0)),
                    },
                )
                .await?;
            Ok(Countermove {
                masked,
                tally: None,
            })
        }
    }
}
