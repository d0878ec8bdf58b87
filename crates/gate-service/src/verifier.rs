//! The verifier, which alone learns results.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use axum::Router;
use serde::Serialize;
use veilmatch_gate::{Decision, Share};
use veilmatch_node::Problem;
use veilmatch_node::client::Pool;
use veilmatch_node::encoding::Hidden;
use veilmatch_node::keys::PublicKey;

use crate::door::forbidden;
use crate::messages::{Report, Subject};
use crate::role::Role;

/// How long one party's share waits for the other's.
const PATIENCE: Duration = Duration::from_secs(30);
const MAX_WAITING: usize = 16_384;

/// How a session ended.
#[derive(Clone, Debug, Serialize)]
pub struct Event {
    /// The session's id, as the sensor printed it.
    pub session: String,
    /// The sensor's name.
    pub sensor: String,
    /// The agent's name.
    pub agent: String,
    /// Whether a party gave up or fell silent. Then nothing matched.
    pub aborted: bool,
    /// The result.
    #[serde(flatten)]
    pub decision: Decision,
}

pub(crate) type OnEvent = Box<dyn Fn(Event) -> std::io::Result<()> + Send + Sync>;

/// The first party's share, or none once a session has been given up.
type Waiting = HashMap<Subject, Option<(PublicKey, Hidden)>>;

struct Verifier {
    role: Arc<Role>,
    waiting: Mutex<Waiting>,
    on_event: OnEvent,
}

pub(crate) fn routes(role: &Arc<Role>, on_event: OnEvent) -> Router {
    role.route(
        "/v1/report",
        &Arc::new(Verifier { role: role.clone(), waiting: Mutex::default(), on_event }),
        report,
    )
}

async fn report(
    verifier: Arc<Verifier>,
    caller: PublicKey,
    Report { subject, share }: Report,
) -> Result<(), Problem> {
    let door = verifier.role.door()?;
    door.check_terms(subject.terms)?;
    let agent = door
        .agents
        .iter()
        .find(|agent| agent.key == subject.agent && [subject.agent, subject.sensor].contains(&caller));
    let (sensor, agent) = (
        door.sensor(Some(subject.sensor))?.name.clone(),
        agent.ok_or_else(|| forbidden("a party"))?.name.clone(),
    );
    let aborted = Event {
        session: subject.session.hex(),
        sensor,
        agent,
        aborted: true,
        decision: Decision { matched: false, count: None, matches: None },
    };
    let plan = door.plan(subject.references)?;

    let mut waiting = verifier.waiting();
    let decision = match (waiting.remove(&subject), share) {
        (Some(None), None) => return Ok(()),
        (Some(None), Some(_)) => return Err(Problem::new(409, "aborted", "the session was aborted")),
        (Some(Some((first, theirs))), Some(ours)) if first != caller => {
            Share::combine(&plan, [&Share(theirs.0), &Share(ours.0)]).ok()
        }
        (Some(Some(_)), _) => None,
        (None, _) if waiting.len() >= MAX_WAITING => {
            return Err(Problem::unavailable("too many sessions are open"));
        }
        (None, share) => {
            let gave_up = share.is_none();
            waiting.insert(subject.clone(), share.map(|share| (caller, share)));
            tokio::spawn(verifier.clone().expire(subject, aborted.clone()));
            if !gave_up {
                return Ok(());
            }
            None
        }
    };
    drop(waiting);
    verifier.tell(decision.map_or(aborted.clone(), |decision| Event { aborted: false, decision, ..aborted }))
}

impl Verifier {
    fn waiting(&self) -> MutexGuard<'_, Waiting> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Gives a silent session up, and remembers that for as long as a call can take, so that
    /// a late share starts no other.
    async fn expire(self: Arc<Self>, subject: Subject, aborted: Event) {
        tokio::time::sleep(PATIENCE).await;
        let Some(unanswered) = self.waiting().get_mut(&subject).map(Option::take) else { return };
        if unanswered.is_some() {
            self.tell(aborted).ok();
        }
        tokio::time::sleep(Pool::CALL_TIME).await;
        self.waiting().remove(&subject);
    }

    /// A result that reaches no lock must not pass for a delivered one.
    fn tell(&self, event: Event) -> Result<(), Problem> {
        (self.on_event)(event).map_err(|error| {
            tracing::error!(cause = %error, "a result could not be passed on");
            Problem::unavailable("the verifier cannot pass results on")
        })
    }
}
