//! The verifier, which alone learns results.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use axum::Router;
use serde::Serialize;
use veilmatch_gate::{Decision, Share};
use veilmatch_node::Problem;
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

struct Verifier {
    role: Arc<Role>,
    /// The first party's share, or none once a session has been given up.
    waiting: Mutex<HashMap<Subject, Option<(PublicKey, Hidden)>>>,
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

    let mut waiting = verifier.waiting.lock().unwrap_or_else(PoisonError::into_inner);
    let decision = match (waiting.remove(&subject), share) {
        (Some(None), _) => return Ok(()),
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
            let (verifier, aborted) = (verifier.clone(), aborted.clone());
            tokio::spawn(async move {
                tokio::time::sleep(PATIENCE).await;
                let unanswered =
                    verifier.waiting.lock().unwrap_or_else(PoisonError::into_inner).remove(&subject);
                if let Some(Some(_)) = unanswered {
                    verifier.tell(aborted).ok();
                }
            });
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
    /// A result that reaches no lock must not pass for a delivered one.
    fn tell(&self, event: Event) -> Result<(), Problem> {
        (self.on_event)(event).map_err(|error| {
            tracing::error!(cause = %error, "a result could not be passed on");
            Problem::unavailable("the verifier cannot pass results on")
        })
    }
}
