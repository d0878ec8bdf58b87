//! A capture station's or an administrator's side.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tokio::runtime::Runtime;
use tokio::time::{sleep, timeout};
use veilmatch_dedup::{MAX_BATCH, MatchShare, Parameters, PersonShare, Reveal};
use veilmatch_kernels::{Prg, threads};
use veilmatch_node::client::Pool;
use veilmatch_node::encoding::Fixed;
use veilmatch_node::keys::{SealingKey, SecretKey};
use veilmatch_node::process::{client_runtime, now};
use veilmatch_node::tls::Endpoint;
use veilmatch_node::{Error, Problem, Result, config, files};
use veilmatch_templates::iris::{Outcome, Person, Refusal};

use crate::cluster::{Cluster, NodeEntry, StationConfig};
use crate::envelope::{Answer, Envelope, Header, NodeStatus, Operation, Receipt, Reply, Status, VERSION};

/// How long an envelope that is sent at once stays valid. It allows for a queue and a wrong clock.
const ONLINE_LIFETIME: u64 = 3600;
const RETRY_PAUSE: Duration = Duration::from_millis(100);
const WATCH_EVERY: Duration = Duration::from_secs(1);

/// How the cluster stands.
#[derive(Clone, Debug, Serialize)]
pub struct ClusterStatus {
    /// Whether all three nodes answer and can take requests.
    pub ready: bool,
    /// How many people are enrolled.
    pub enrolled: usize,
    /// How many refreshes have started.
    pub epoch: u64,
    /// How many batches are committed.
    pub step: u64,
    /// Whether the last refresh is still under way.
    pub refreshing: bool,
    /// What keeps it from being ready.
    pub problems: Vec<String>,
}

/// What sealing needs from the nodes.
#[derive(Serialize, Deserialize)]
struct Sealing {
    cluster: Fixed<16>,
    epoch: u64,
    step: u64,
    keys: [SealingKey; 3],
}

/// A client of the three nodes. Its calls block, and are safe to repeat after a failure.
pub struct Station {
    cluster: Fixed<16>,
    parameters: Parameters,
    model: Option<String>,
    nodes: [NodeEntry; 3],
    key: SecretKey,
    pool: Pool,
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
        Ok(Self {
            cluster: cluster.id,
            parameters: cluster.parameters(&cluster_path)?,
            nodes: cluster.three_nodes().map_err(|cause| files::input_error(&cluster_path, cause))?,
            model: cluster.model,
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

    /// Enrols, checks, verifies, replaces or imports people, in order.
    pub fn ask(&self, operation: Operation, people: &[Person]) -> Result<Vec<Answer>> {
        if operation.action().is_none() {
            return Err(Error::Input("this operation takes no templates".to_owned()));
        }
        let send = |people| {
            self.send_each(people, true, |person, sealing| {
                self.seal_person(operation, person, sealing, ONLINE_LIFETIME)
            })
        };
        let mut ids = HashSet::new();
        if operation != Operation::Import || !people.iter().all(|person| ids.insert(&person.id)) {
            return send(people);
        }
        // Imports of different ids need no order, so one batch is sealed while another is stored.
        let failure = OnceLock::new();
        let batches = threads::map_on(2, people.chunks(MAX_BATCH).collect(), |batch| {
            failure
                .get()
                .cloned()
                .map_or_else(|| send(batch), Err)
                .map_err(|error| failure.get_or_init(|| error).clone())
        });
        Ok(batches.into_iter().collect::<Result<Vec<_>>>()?.concat())
    }

    /// Erases people.
    pub fn delete(&self, ids: &[String]) -> Result<Vec<Answer>> {
        self.send_each(ids, true, |id, sealing| {
            self.envelope(Operation::Delete, id, None, sealing, ONLINE_LIFETIME).map(Ok)
        })
    }

    /// Has each node write a backup, and returns the file's name.
    pub fn back_up(&self) -> Result<String> {
        self.command(Operation::Backup)
    }

    /// Gives everyone new shares, and waits for that. Once started it finishes by itself.
    pub fn refresh(&self) -> Result<ClusterStatus> {
        self.command(Operation::Refresh)?;
        let started = Instant::now();
        let (mut reached, mut since) = (0, started);
        loop {
            let (status, _) = self.runtime.block_on(self.when_ready(since, None))?;
            if !status.refreshing {
                return self.status();
            } else if status.step > reached {
                (reached, since) = (status.step, Instant::now());
            } else if since.elapsed() > self.patience.max(Self::DEFAULT_PATIENCE) {
                return Err(Error::Unavailable(
                    "the refresh is making no progress; the nodes' logs say why".to_owned(),
                ));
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
        let sealing =
            config::read(&self.memory).ok().filter(|sealing: &Sealing| sealing.cluster == self.cluster);
        let sealing = sealing.ok_or_else(|| {
            Error::Input(
                "this station has no keys to seal to; run `veilmatch dedup status` once while online"
                    .to_owned(),
            )
        })?;
        threads::map(people, |person| self.seal_person(operation, person, &sealing, lifetime))
            .into_iter()
            .collect()
    }

    /// Sends envelopes that were sealed earlier, by this station or another.
    pub fn submit(&self, envelopes: &[Envelope]) -> Result<Vec<Answer>> {
        self.send_each(envelopes, false, |envelope, _| Ok(Ok(envelope.clone())))
    }

    fn command(&self, operation: Operation) -> Result<String> {
        let answers = self.send_each(&[()], true, |(), sealing| {
            self.envelope(operation, "", None, sealing, ONLINE_LIFETIME).map(Ok)
        })?;
        let reason = answers[0].reason.clone().unwrap_or_default();
        if answers[0].status == Status::Done {
            Ok(reason)
        } else {
            Err(Error::Refused(Problem::new(403, "refused", reason)))
        }
    }

    /// Sends each item's envelope, and again for as long as the cluster may come back.
    /// `fresh` says that `seal` makes a new envelope each time, which mends a stale one.
    fn send_each<T: Sync>(
        &self,
        items: &[T],
        fresh: bool,
        seal: impl Fn(&T, &Sealing) -> Result<Result<Envelope, Answer>> + Sync,
    ) -> Result<Vec<Answer>> {
        let (mut answers, mut attempts) = (vec![None; items.len()], vec![0; items.len()]);
        let mut first_step = None;
        let mut trouble: Option<(Instant, String)> = None;
        loop {
            let waiting: Vec<usize> =
                (0..items.len()).filter(|&index| answers[index].is_none()).take(MAX_BATCH).collect();
            if waiting.is_empty() {
                return Ok(answers.into_iter().flatten().collect());
            }
            let (since, cause) = trouble.take().unzip();
            let (_, mut sealing) =
                self.runtime.block_on(self.when_ready(since.unwrap_or_else(Instant::now), cause))?;
            // A retry is no newer than its first attempt, and must not undo a deletion since then.
            sealing.step = *first_step.get_or_insert(sealing.step);
            let (mut sent, mut envelopes) = (Vec::new(), Vec::new());
            for (&index, sealed) in
                waiting.iter().zip(threads::map(&waiting, |&index| seal(&items[index], &sealing)))
            {
                match sealed? {
                    Ok(envelope) => {
                        attempts[index] += 1;
                        sent.push(index);
                        envelopes.push(envelope);
                    }
                    Err(answer) => answers[index] = Some(answer),
                }
            }
            let receipts = match self.runtime.block_on(self.post(&envelopes)) {
                Err(Error::Unavailable(cause)) => {
                    sent.iter().map(|_| Receipt::Problem(Problem::unavailable(&cause))).collect()
                }
                Err(Error::Refused(problem)) if !fresh && problem.status != 503 => {
                    sent.iter().map(|_| Receipt::Problem(problem.clone())).collect()
                }
                receipts => receipts?,
            };
            let settled =
                threads::map(envelopes.iter().zip(receipts).zip(&sent), |((envelope, receipt), &index)| {
                    match receipt {
                        Receipt::Problem(problem)
                            if problem.status == 503 || fresh && problem.is("stale") =>
                        {
                            Ok(Err(problem.detail))
                        }
                        receipt => self.read(&envelope.header, receipt, attempts[index] > 1).map(Ok),
                    }
                });
            let mut since = since;
            for (index, settled) in sent.into_iter().zip(settled) {
                match settled? {
                    Ok(answer) => (answers[index], since) = (Some(answer), None),
                    Err(cause) => trouble = Some((since.unwrap_or_else(Instant::now), cause)),
                }
            }
        }
    }

    fn seal_person(
        &self,
        operation: Operation,
        person: &Person,
        sealing: &Sealing,
        lifetime: u64,
    ) -> Result<Result<Envelope, Answer>> {
        let rejected = |refusal: Refusal| {
            Answer::of(&person.id, Outcome::Rejected(refusal), self.parameters.reveal() == Reveal::Ids)
        };
        match PersonShare::split(&self.parameters, person, &mut Prg::from_os()) {
            Ok(shares) => self.envelope(operation, &person.id, Some(shares), sealing, lifetime).map(Ok),
            Err(refusal) => Ok(Err(rejected(refusal))),
        }
    }

    fn envelope(
        &self,
        operation: Operation,
        id: &str,
        shares: Option<[PersonShare; 3]>,
        sealing: &Sealing,
        lifetime: u64,
    ) -> Result<Envelope> {
        let header = Header {
            version: VERSION,
            cluster: self.cluster,
            request: Fixed::random(),
            station: self.key.public(),
            reply_key: self.key.sealing_key(),
            operation,
            id: id.to_owned(),
            epoch: sealing.epoch,
            step: sealing.step,
            expires: now() + lifetime,
        };
        let sealed = Envelope::seal(header, &self.key, shares.map(|shares| (shares, &sealing.keys)));
        sealed.ok_or_else(|| Error::Corrupt("a node gave an unusable sealing key".to_owned()))
    }

    /// An answer counts only when all three nodes have signed the same. A replay that was this
    /// station's own `retry` stands for the answer that got lost.
    fn read(&self, header: &Header, receipt: Receipt, retry: bool) -> Result<Answer> {
        let answer = |status, matches, reason| Ok(Answer { id: header.id.clone(), status, matches, reason });
        let sealed = match receipt {
            Receipt::Problem(problem) => return answer(Status::Refused, None, Some(problem.detail)),
            Receipt::Replies(_) if header.station != self.key.public() => {
                return answer(
                    Status::Done,
                    None,
                    Some("the answer is sealed to the station that asked".to_owned()),
                );
            }
            Receipt::Replies(sealed) => sealed,
        };
        let replies =
            [0, 1, 2].map(|node| Reply::open(&sealed[node], header, &self.key, &self.nodes[node].key));
        let [Some(first), Some(second), Some(third)] = &replies else {
            return Err(Error::Corrupt("a reply does not carry its node's signature".to_owned()));
        };
        if [second, third].iter().any(|other| (other.status, &other.reason) != (first.status, &first.reason))
        {
            return Err(Error::Corrupt("the nodes' replies disagree".to_owned()));
        }
        if let Some(earlier) = first.earlier.filter(|_| retry) {
            return answer(earlier, None, None);
        }
        let ids = match [first, second, third].map(Reply::match_share) {
            [Some(first), Some(second), Some(third)] => MatchShare::ids([&first, &second, &third]),
            _ => Vec::new(),
        };
        let searched = matches!(header.operation, Operation::Enrol | Operation::Check | Operation::Replace);
        answer(
            first.status,
            (searched && self.parameters.reveal() == Reveal::Ids).then_some(ids),
            first.reason.clone(),
        )
    }

    /// A scan takes as long as it takes, so this gives up on the cluster's health, not on a clock.
    async fn post(&self, envelopes: &[Envelope]) -> Result<Vec<Receipt>> {
        let post = async {
            if envelopes.is_empty() {
                Ok(Vec::new())
            } else {
                self.pool.post(&self.nodes[0].address, self.nodes[0].key, "/v1/requests", &envelopes).await
            }
        };
        let watch = async {
            loop {
                sleep(WATCH_EVERY).await;
                if let Err(Error::Unavailable(cause)) = self.when_ready(Instant::now(), None).await {
                    return Error::Refused(Problem::unavailable(cause));
                }
            }
        };
        tokio::select! {
            receipts = post => Some(receipts?).filter(|receipts| receipts.len() == envelopes.len()).ok_or_else(|| Error::Corrupt("node 1 left requests unanswered".to_owned())),
            error = watch => Err(error),
        }
    }

    /// Waits for the cluster to be ready, until patience that began to run at `since` is spent.
    async fn when_ready(
        &self,
        since: Instant,
        mut cause: Option<String>,
    ) -> Result<(ClusterStatus, Sealing)> {
        loop {
            if let Some(cause) = &cause {
                if since.elapsed() >= self.patience {
                    let seconds = self.patience.as_secs();
                    return Err(Error::Unavailable(format!(
                        "gave up after {seconds} seconds: {cause}. Sending again is safe."
                    )));
                }
                sleep(RETRY_PAUSE).await;
            }
            match self.survey().await? {
                (status, Some(sealing)) => return Ok((status, sealing)),
                (status, None) => cause = Some(status.problems.join("; ")),
            }
        }
    }

    /// The status, and the keys to seal to if the cluster is ready.
    async fn survey(&self) -> Result<(ClusterStatus, Option<Sealing>)> {
        let ask = async |node: usize| {
            let status = timeout(
                self.patience.max(WATCH_EVERY),
                self.pool.get::<NodeStatus>(&self.nodes[node].address, self.nodes[node].key, "/v1/status"),
            );
            status.await.unwrap_or_else(|_| Err(Error::Unavailable("it does not answer".to_owned())))
        };
        let (mut nodes, mut problems) = (Vec::new(), Vec::new());
        for (number, answer) in (1..).zip(<[_; 3]>::from(tokio::join!(ask(0), ask(1), ask(2)))) {
            let trouble = match answer {
                Ok(node) => nodes.push_mut(node).trouble.clone(),
                Err(Error::Refused(problem)) => {
                    return Err(Error::Refused(Problem {
                        detail: format!("node {number}: {problem}"),
                        ..problem
                    }));
                }
                Err(error) => Some(error.to_string()),
            };
            problems.extend(trouble.map(|trouble| format!("node {number}: {trouble}")));
        }
        let latest = nodes.iter().max_by_key(|node| node.step);
        let (enrolled, epoch, step) = latest.map_or((0, 0, 0), |node| (node.enrolled, node.epoch, node.step));
        if problems.is_empty() && nodes.iter().any(|node| node.epoch != epoch) {
            problems.push("the nodes are changing epoch".to_owned());
        }
        let (ready, refreshing) = (problems.is_empty(), nodes.iter().any(|node| node.refreshing));
        let sealing = ready.then(|| Sealing {
            cluster: self.cluster,
            epoch,
            step,
            keys: [0, 1, 2].map(|node| nodes[node].sealing_key),
        });
        Ok((ClusterStatus { ready, enrolled, epoch, step, refreshing, problems }, sealing))
    }
}
