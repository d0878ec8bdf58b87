//! The verifier, which alone learns results. It sees no vector, only each party's share of a result.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use axum::Router;
use serde::Serialize;
use tokio::time::timeout;
use veilmatch_gate::{Decision, Share};
use veilmatch_node::client::Pool;
use veilmatch_node::encoding::{Fixed, Hidden};
use veilmatch_node::keys::PublicKey;
use veilmatch_node::{Error, Problem, Result, config, process};

use super::listener::{Intake, Listener, START_UP_CALL_TIME};
use super::readiness::Unready;
use super::verifier_store::VerifierStore;
use crate::door::{Door, SensorEntry, forbidden};
use crate::member::Member;
use crate::messages::{Report, Subject};

/// How long one party's share waits for the other's.
const PATIENCE: Duration = Duration::from_secs(30);
/// How long a result that could not be passed on keeps the verifier from being ready. Only another
/// result can show that the fault is over, and a verifier that is not ready may be sent none.
const OUTPUT_DOUBT: Duration = Duration::from_secs(30);
pub(crate) const MAX_WAITING: usize = 16_384;

/// How a session ended.
#[derive(Clone, Debug, Serialize)]
pub struct Event {
    /// The session's id, as the sensor printed it.
    pub session: String,
    /// The sensor's name.
    pub sensor: String,
    /// The agent's name.
    pub agent: String,
    /// Whether a party gave up or fell silent, or the sensor's budget is spent. Then nothing matched.
    pub aborted: bool,
    /// The result.
    #[serde(flatten)]
    pub decision: Decision,
}

pub(crate) type OnEvent = Box<dyn Fn(Event) -> std::io::Result<()> + Send + Sync>;

/// A session of which one party has reported.
enum Half {
    /// That party, and its share.
    Waiting(PublicKey, Hidden),
    GivenUp,
}

type Waiting = HashMap<Subject, Half>;

/// What a report makes of its session.
enum Pairing {
    /// The other party has yet to report, or the session's end has been told already.
    NothingNew,
    Aborted,
    Both([Share; 2]),
}

pub(crate) struct Verifier {
    member: Arc<Member>,
    store: VerifierStore,
    waiting: Mutex<Waiting>,
    on_event: OnEvent,
    output_failed: Mutex<Option<Instant>>,
}

impl Listener for Verifier {
    const NAME: &str = "verifier";

    fn is_given_to(door: &Door, key: PublicKey) -> bool {
        door.verifier.key == key
    }

    fn routes(self: &Arc<Self>, intake: &Arc<Intake>) -> Router {
        Router::new()
            .merge(intake.route("/v1/report", self, report))
            .merge(intake.route("/v1/terms", self, terms))
            .merge(intake.route("/v1/threshold", self, threshold))
            .merge(intake.route("/v1/reminder", self, reminder))
    }

    async fn check(&self, door: &Door) -> Result<(), Unready> {
        self.store.check().map_err(Unready::Data.logged())?;
        self.check_tag(door).map_err(Unready::Threshold.logged())?;
        if self
            .output_failed()
            .is_some_and(|when| when.elapsed() < OUTPUT_DOUBT)
        {
            return Err(Unready::Output);
        }
        Ok(())
    }
}

async fn threshold(
    verifier: Arc<Verifier>,
    caller: PublicKey,
    tag: Fixed<32>,
) -> Result<(), Problem> {
    verifier.member.door()?.check_dealer(caller)?;
    Ok(verifier.store.set_threshold_tag(&caller, tag)?)
}

/// For a verifier that has lost its data. It overrules nothing, since its dealer may have a successor.
async fn reminder(
    verifier: Arc<Verifier>,
    caller: PublicKey,
    tag: Fixed<32>,
) -> Result<(), Problem> {
    verifier.member.door()?.check_dealer(caller)?;
    if verifier.store.threshold_tag(&caller)?.is_none() {
        verifier.store.set_threshold_tag(&caller, tag)?;
    }
    Ok(())
}

/// Whether a report under these terms would be taken.
async fn terms(
    verifier: Arc<Verifier>,
    caller: PublicKey,
    terms: Fixed<32>,
) -> Result<(), Problem> {
    let door = verifier.door_under(terms)?;
    door.agent_with(caller).map(drop)
}

async fn report(
    verifier: Arc<Verifier>,
    caller: PublicKey,
    Report { subject, share }: Report,
) -> Result<(), Problem> {
    let door = verifier.door_under(subject.terms)?;
    let sensor = door.sensor(subject.sensor)?;
    let agent = door.agent_with(subject.agent)?;
    if caller != sensor.key && caller != agent.key {
        return Err(forbidden("a party"));
    }
    let aborted = Event {
        session: subject.session.hex(),
        sensor: sensor.name.clone(),
        agent: agent.name.clone(),
        aborted: true,
        decision: Decision {
            matched: false,
            count: None,
            matches: None,
        },
    };
    let plan = door.plan(subject.references)?;

    let shares = match verifier.pair(subject, caller, share, &aborted)? {
        Pairing::Both(shares) => shares,
        Pairing::Aborted => return verifier.tell(aborted),
        Pairing::NothingNew => return Ok(()),
    };
    // Before they are combined: a party can shape its share so that failing to combine is a verdict too.
    if let Err(refusal) = verifier.charge(sensor) {
        verifier.tell(aborted)?;
        return Err(refusal);
    }
    match Share::combine(&plan, shares.each_ref()) {
        Ok(decision) => verifier.tell(Event {
            aborted: false,
            decision,
            ..aborted
        }),
        Err(_) => verifier.tell(aborted),
    }
}

/// The folder that `data` names, or else one that is named after the configuration file.
fn data_folder(member: &Member) -> PathBuf {
    let stem = member.path.file_stem().unwrap_or_default();
    let usual = PathBuf::from(format!("{}-data", stem.display()));
    let folder = member.settings.data.as_ref().unwrap_or(&usual);
    config::beside(&member.path, folder)
}

impl Verifier {
    /// Asks the dealer for its threshold, which may have changed while this was down.
    pub async fn start(member: &Arc<Member>, on_event: OnEvent) -> Result<Self> {
        let store = VerifierStore::open(&data_folder(member)).map_err(|error| match error {
            Error::Input(cause) => {
                Error::input(format!("{cause}; set `data` to a folder for the verifier"))
            }
            other => other,
        })?;
        let dealer = &member.door()?.dealer;
        match timeout(
            START_UP_CALL_TIME,
            member.call(dealer, "/v1/threshold", &()),
        )
        .await
        {
            Ok(Ok(tag)) => store.set_threshold_tag(&dealer.key, tag)?,
            _ => tracing::warn!(
                "the dealer does not answer, so the last threshold that it gave stands"
            ),
        }
        Ok(Self {
            member: member.clone(),
            store,
            waiting: Mutex::default(),
            on_event,
            output_failed: Mutex::default(),
        })
    }

    /// Puts a party's report with the other's. `aborted` is told if the other's never comes.
    fn pair(
        self: &Arc<Self>,
        subject: Subject,
        caller: PublicKey,
        share: Option<Hidden>,
        aborted: &Event,
    ) -> Result<Pairing, Problem> {
        let mut waiting = self.waiting();
        match waiting.remove(&subject) {
            Some(Half::Waiting(first, theirs)) => {
                if first != caller
                    && let Some(ours) = share
                {
                    return Ok(Pairing::Both([Share(theirs.0), Share(ours.0)]));
                }
                waiting.insert(subject, Half::GivenUp);
                Ok(Pairing::Aborted)
            }
            Some(Half::GivenUp) => {
                waiting.insert(subject, Half::GivenUp);
                if share.is_some() {
                    return Err(Problem::new(409, "aborted", "the session was aborted"));
                }
                Ok(Pairing::NothingNew)
            }
            None if waiting.len() >= MAX_WAITING => {
                Err(Problem::unavailable("too many sessions are open"))
            }
            None => {
                tokio::spawn(self.clone().expire(subject.clone(), aborted.clone()));
                let Some(share) = share else {
                    waiting.insert(subject, Half::GivenUp);
                    return Ok(Pairing::Aborted);
                };
                waiting.insert(subject, Half::Waiting(caller, share));
                Ok(Pairing::NothingNew)
            }
        }
    }

    /// The door file, if it has these terms and the dealer has not retired them.
    fn door_under(&self, terms: Fixed<32>) -> Result<Arc<Door>, Problem> {
        let door = self.member.door()?;
        door.check_terms(terms)?;
        self.check_tag(&door)?;
        Ok(door)
    }

    fn check_tag(&self, door: &Door) -> Result<(), Problem> {
        match self.store.threshold_tag(&door.dealer.key)? {
            Some(tag) if tag != door.threshold_tag => Err(Problem::new(
                409,
                "retired",
                format!(
                    "the dealer has changed its threshold; every door file must have threshold_tag = \"{tag}\""
                ),
            )),
            _ => Ok(()),
        }
    }

    /// Every verdict counts, since a match and a mismatch each say something of the references.
    fn charge(&self, sensor: &SensorEntry) -> Result<(), Problem> {
        let budget = sensor.budget();
        if self.store.charge(&sensor.key, budget, process::now())? {
            return Ok(());
        }
        tracing::warn!(sensor = sensor.name, budget, "a sensor's budget is spent");
        let detail =
            format!("this sensor has had its {budget} verdicts for the day; see verdicts_per_day");
        Err(Problem::new(429, "quota", detail))
    }

    fn output_failed(&self) -> MutexGuard<'_, Option<Instant>> {
        self.output_failed
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    fn waiting(&self) -> MutexGuard<'_, Waiting> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Gives a silent session up, and remembers that for as long as a call can take, so that
    /// a late share starts no other.
    async fn expire(self: Arc<Self>, subject: Subject, aborted: Event) {
        tokio::time::sleep(PATIENCE).await;
        let before = match self.waiting().get_mut(&subject) {
            Some(half) => std::mem::replace(half, Half::GivenUp),
            None => return,
        };
        if let Half::Waiting(..) = before {
            self.tell(aborted).ok();
        }
        tokio::time::sleep(Pool::CALL_TIME).await;
        self.waiting().remove(&subject);
    }

    /// A result that reaches no lock must not pass for a delivered one.
    fn tell(&self, event: Event) -> Result<(), Problem> {
        let outcome = (self.on_event)(event);
        *self.output_failed() = outcome.is_err().then(Instant::now);
        outcome.map_err(|error| {
            tracing::error!(cause = %error, "a result could not be passed on");
            Problem::unavailable("the verifier cannot pass results on")
        })
    }
}
