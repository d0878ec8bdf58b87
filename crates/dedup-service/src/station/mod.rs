//! A capture station's or an administrator's side.

mod auditing;
mod casework;
mod contact;
mod error;
mod pace;
mod reading;
mod review_sheet;
mod sealing;
mod sending;

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::runtime::Runtime;
use veilmatch_dedup::{Action, MAX_BATCH, Parameters};
use veilmatch_kernels::threads;
use veilmatch_node::client::Pool;
use veilmatch_node::encoding::{Fixed, digest, encode};
use veilmatch_node::keys::SecretKey;
use veilmatch_node::process::client_runtime;
use veilmatch_node::tls::Endpoint;
use veilmatch_node::{Error, Problem, Result, config, files};
use veilmatch_templates::face::{FaceChoice, FaceError, FaceSettings};
use veilmatch_templates::iris::Person;
use veilmatch_templates::{FaceProfile, ModelError, check_model};

pub use self::auditing::{AuditCursor, AuditEntry, AuditFilter};
pub use self::casework::{Case, Finding, Ruling};
pub use self::contact::ClusterStatus;
use self::error::NoAnswer;
use self::pace::Pace;
pub use self::review_sheet::Review;
use self::sealing::Sealing;
pub use self::sending::SealedReceipt;
use self::sending::Source;
use crate::cluster::{Cluster, NodeEntry};
use crate::envelope::Envelope;
use crate::operation::{Answer, Operation, Status};
use crate::organisation::Organisation;
use crate::problem::ProblemKind;

/// How long an envelope that is sent at once stays valid. It allows for a queue and a wrong clock.
const ONLINE_LIFETIME: u64 = 3600;
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// A station's `client.toml`.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct StationConfig {
    pub cluster: PathBuf,
    pub key: PathBuf,
}

/// A client of the three nodes. Its calls block, and are safe to repeat after a failure.
pub struct Station {
    cluster: Fixed<16>,
    parameters: Parameters,
    model: Option<String>,
    faces: Option<FaceSettings>,
    nodes: [NodeEntry; 3],
    /// Those that have stations in its copy of the cluster file.
    organisations: Vec<Organisation>,
    key: SecretKey,
    pool: Pool,
    pace: Pace,
    /// Where the nodes' sealing keys are remembered, for sealing offline.
    memory: PathBuf,
    patience: Duration,
    runtime: Runtime,
}

impl Station {
    /// How long a cluster may be unavailable before a call gives up.
    pub const DEFAULT_PATIENCE: Duration = Duration::from_secs(30);

    /// Reads a `client.toml`. It contacts nobody.
    pub fn open(config_path: &Path, patience: Duration) -> Result<Self> {
        let settings: StationConfig = config::read(config_path)?;
        let cluster_path = config::beside(config_path, &settings.cluster);
        let cluster: Cluster = config::read(&cluster_path)?;
        let key = SecretKey::load(&config::beside(config_path, &settings.key))?;
        let organisations: BTreeSet<_> = cluster
            .stations
            .iter()
            .map(|station| station.organisation.clone())
            .collect();
        Ok(Self {
            organisations: organisations.into_iter().collect(),
            pace: Pace::default(),
            cluster: cluster.id,
            parameters: cluster.parameters(&cluster_path)?,
            nodes: cluster
                .three_nodes()
                .map_err(|cause| files::input_error(&cluster_path, cause))?,
            model: cluster.model,
            faces: cluster.faces,
            pool: Pool::new(Endpoint::new(&key)),
            key,
            memory: config_path.with_extension("sealing.toml"),
            patience,
            runtime: client_runtime()?,
        })
    }

    /// The cluster's layout and rules.
    pub fn parameters(&self) -> &Parameters {
        &self.parameters
    }

    /// The model that the cluster's templates are from, for [`veilmatch_templates::check_model`].
    pub fn model(&self) -> Option<&str> {
        self.model.as_deref()
    }

    /// Checks the model that a caller names: the cluster's own if it has one, or else that of its faces.
    pub fn check_model(&self, named: Option<&str>) -> Result<(), ModelError> {
        let of_faces = self.faces().and_then(|faces| faces.model.as_deref());
        check_model(self.model().or(named.and(of_faces)), named)
    }

    /// How the cluster takes faces, if it does. [`FaceSettings::face`] makes one for a [`Person`].
    pub fn faces(&self) -> Option<&FaceSettings> {
        self.faces.as_ref()
    }

    /// The same, for [`veilmatch_templates::face::People::read`].
    pub fn face_choice(&self) -> FaceChoice {
        self.faces
            .clone()
            .map_or(FaceChoice::Refused, FaceChoice::Settled)
    }

    /// Checks that a profile for embeddings is the cluster's.
    pub fn check_face_profile(&self, profile: FaceProfile) -> Result<(), FaceError> {
        self.faces()
            .ok_or(FaceError::OtherProfile)?
            .check_profile(profile)
    }

    /// Asks all three nodes how they stand, and remembers their keys for [`Self::seal`].
    pub fn status(&self) -> Result<ClusterStatus> {
        let (status, sealing) = self.runtime.block_on(self.survey())?;
        if let Some(sealing) = sealing {
            // Only offline sealing needs this, and it says so if the file is missing.
            files::replace(
                &self.memory,
                config::to_text("The nodes' public keys, as last heard.", &sealing).as_bytes(),
            )
            .ok();
        }
        Ok(status)
    }

    /// How many requests to pass at a time, for their answers to come every few seconds and in whole batches.
    /// The first call waits for the cluster, to see how fast the link is.
    pub fn stride(&self) -> Result<usize> {
        if !self.pace.is_known() {
            self.runtime
                .block_on(self.when_ready(Instant::now(), None))?;
        }
        Ok(if self.pace.is_slow() {
            MAX_BATCH / 8
        } else {
            MAX_BATCH
        })
    }

    /// A name for some work of this station, which shows nothing of it without the station's key. The name
    /// changes with the nodes' sealing keys, and so after a restore, which may have undone the work.
    pub fn fingerprint(&self, work: &[u8]) -> Result<String> {
        let (_, sealing) = self
            .runtime
            .block_on(self.when_ready(Instant::now(), None))?;
        let named = digest(
            "veilmatch dedup station's work 1",
            &[&encode(&sealing.keys), work],
        );
        Ok(digest("veilmatch dedup fingerprint 1", &[&self.key.sign(&named)]).hex())
    }

    /// A listed id as a station of the `reader` writes it.
    fn written(&self, reader: &Organisation, listed: &str) -> String {
        reader.written(listed, &self.organisations)
    }

    /// Enrols, checks, verifies, replaces or imports people, in order.
    pub fn ask(&self, operation: Operation, people: &[Person]) -> Result<Vec<Answer>> {
        if operation.action().is_none() {
            return Err(Error::input("this operation takes no templates"));
        }
        let send = |people| {
            self.send_each(people, |person, sealing| {
                self.seal_person(operation, person, sealing, ONLINE_LIFETIME)
            })
        };
        if operation == Operation::Replace {
            // Each must be sealed after the one before is stored, in case they are of one id.
            return Ok(people
                .chunks(1)
                .map(send)
                .collect::<Result<Vec<_>>>()?
                .concat());
        }
        let mut ids = HashSet::new();
        if operation.action() != Some(Action::Import)
            || self.pace.is_slow()
            || !people.iter().all(|person| ids.insert(&person.id))
        {
            return send(people);
        }
        // Imports of different ids need no order, so one batch is sealed while another is stored.
        let failure = OnceLock::<Error>::new();
        let batches = threads::map_on(2, people.chunks(MAX_BATCH).collect(), |batch| {
            if let Some(error) = failure.get() {
                return Err(error.clone());
            }
            send(batch).map_err(|error| failure.get_or_init(|| error).clone())
        });
        Ok(batches.into_iter().collect::<Result<Vec<_>>>()?.concat())
    }

    /// Erases people, and their open cases. Their ids can then be stored only anew.
    pub fn delete(&self, ids: &[String]) -> Result<Vec<Answer>> {
        self.order_each(Operation::Delete, ids)
    }

    /// Erases ids that are not enrolled from the audit log.
    pub fn forget(&self, ids: &[String]) -> Result<Vec<Answer>> {
        self.order_each(Operation::Forget, ids)
    }

    fn order_each(&self, operation: Operation, ids: &[String]) -> Result<Vec<Answer>> {
        self.send_each(ids, |id, sealing| {
            Ok(Ok(self.order(operation, id, sealing, ONLINE_LIFETIME)))
        })
    }

    /// Has each node write a backup, and returns the file's name.
    pub fn back_up(&self) -> Result<String> {
        self.command(Operation::Backup)
    }

    /// Gives everyone new shares, and waits for that. Once started it finishes by itself.
    /// Files that are sealed already can still be sent, until the next refresh.
    pub fn refresh(&self) -> Result<ClusterStatus> {
        self.command(Operation::Refresh)?;
        self.wait_for_refresh()
    }

    /// Like [`Self::refresh`], but the nodes erase their old sealing keys at once, which voids those files.
    pub fn refresh_dropping_keys(&self) -> Result<ClusterStatus> {
        self.command(Operation::RefreshDroppingKeys)?;
        self.wait_for_refresh()
    }

    fn wait_for_refresh(&self) -> Result<ClusterStatus> {
        let started = Instant::now();
        let mut reached = None;
        let mut since = started;
        loop {
            let (status, _) = self.runtime.block_on(self.when_ready(since, None))?;
            if !status.refreshing {
                return self.status();
            } else if status.refreshed > reached {
                reached = status.refreshed;
                since = Instant::now();
            } else if since.elapsed() > self.patience.max(Self::DEFAULT_PATIENCE) {
                return Err(NoAnswer::RefreshStalled.into());
            }
            std::thread::sleep((started.elapsed() / 10).min(RETRY_PAUSE));
        }
    }

    /// Seals requests to be sent within `lifetime` seconds, to the keys that [`Self::status`] last saw.
    pub fn seal(
        &self,
        operation: Operation,
        people: &[Person],
        lifetime: u64,
    ) -> Result<Vec<Result<Envelope, Answer>>> {
        let sealing = match config::read::<Sealing>(&self.memory) {
            Ok(sealing) if sealing.cluster == self.cluster => sealing,
            _ => {
                let advice = "this station has no keys to seal to; run `veilmatch dedup status` once while online";
                return Err(Error::input(advice));
            }
        };
        threads::map(people, |person| {
            self.seal_person(operation, person, &sealing, lifetime)
        })
        .into_iter()
        .collect()
    }

    /// Sends envelopes that were sealed earlier, by this station or another.
    pub fn submit(&self, envelopes: &[Envelope]) -> Result<Vec<Answer>> {
        let carried = self.carry(envelopes)?;
        Ok(carried.into_iter().map(|(answer, _)| answer).collect())
    }

    /// The same, with a receipt for each envelope of another station, to be taken back to that station.
    pub fn carry(&self, envelopes: &[Envelope]) -> Result<Vec<(Answer, Option<SealedReceipt>)>> {
        let mut carried = Vec::new();
        for batch in envelopes.chunks(MAX_BATCH) {
            let as_it_is = |envelope: &Envelope, _: &Sealing| Ok(Ok(envelope.clone()));
            let outcomes = self.deliver(batch, Source::File, &as_it_is)?;
            let answers = self.answers(&outcomes)?;
            for (answer, delivered) in answers.into_iter().zip(outcomes.into_iter().flatten()) {
                let is_anothers = delivered.sealed.header.station != self.key.public();
                carried.push((answer, is_anothers.then_some(delivered.sealed)));
            }
        }
        Ok(carried)
    }

    /// Reads a receipt that a courier has brought, unless it is another station's. It contacts nobody.
    pub fn open_receipt(&self, sealed: &SealedReceipt) -> Result<Option<Answer>> {
        if sealed.header.station != self.key.public() || sealed.header.cluster != self.cluster {
            return Ok(None);
        }
        self.agreed_answer(&sealed.header, &sealed.receipt, false)
            .map(Some)
    }

    fn command(&self, operation: Operation) -> Result<String> {
        let answers = self.order_each(operation, &[String::new()])?;
        let reason = answers[0].reason.clone().unwrap_or_default();
        if answers[0].status == Status::Done {
            Ok(reason)
        } else {
            Err(Error::Refused(Problem::of(ProblemKind::Refused, reason)))
        }
    }
}

fn timestamp(seconds: u64) -> Timestamp {
    Timestamp::from_second(seconds.cast_signed()).unwrap_or(Timestamp::MAX)
}

#[cfg(all(test, feature = "server"))]
mod tests;
