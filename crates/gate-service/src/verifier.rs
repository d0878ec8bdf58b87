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

struct Verifier {
    role: Arc<Role>,
    waiting: Mutex<HashMap<Subject, (PublicKey, Hidden)>>,
    on_event: Box<dyn Fn(Event) + Send + Sync>,
}

pub(crate) fn routes(role: &Arc<Role>, on_event: Box<dyn Fn(Event) + Send + Sync>) -> Router {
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
    let plan = door.plan(&door.metric()?, subject.references)?;

    let mut waiting = verifier.waiting.lock().unwrap_or_else(PoisonError::into_inner);
    let decision = match (waiting.remove(&subject), share) {
        (Some((first, theirs)), Some(ours)) if first != caller => {
            Share::combine(&plan, [&Share(theirs.0), &Share(ours.0)]).ok()
        }
        (None, Some(_)) if waiting.len() >= MAX_WAITING => {
            return Err(Problem::unavailable("too many sessions are open"));
        }
        (None, Some(share)) => {
            waiting.insert(subject.clone(), (caller, share));
            let verifier = verifier.clone();
            tokio::spawn(async move {
                tokio::time::sleep(PATIENCE).await;
                let unanswered =
                    verifier.waiting.lock().unwrap_or_else(PoisonError::into_inner).remove(&subject);
                unanswered.inspect(|_| (verifier.on_event)(aborted));
            });
            return Ok(());
        }
        _ => None,
    };
    drop(waiting);
    (verifier.on_event)(decision.map_or(aborted.clone(), |decision| Event {
        aborted: false,
        decision,
        ..aborted
    }));
    Ok(())
}
