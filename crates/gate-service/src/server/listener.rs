//! What the dealer, an agent and the verifier have, and a sensor has not.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::Request;
use axum::routing::post;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use serde::Serialize;
use serde::de::DeserializeOwned;
use veilmatch_node::body::BodyLimits;
use veilmatch_node::encoding::encode;
use veilmatch_node::keys::PublicKey;
use veilmatch_node::server::Caller;
use veilmatch_node::{Problem, Result};

use super::dealer::MAX_DELIVERY;
use super::readiness::Unready;
use crate::door::{Door, forbidden};

/// How long a role that is starting waits for another, which may be down.
pub(crate) const START_UP_CALL_TIME: Duration = Duration::from_secs(5);

/// What a role that listens does.
pub(crate) trait Listener: Send + Sync + 'static {
    const NAME: &str;

    /// Whether the door file gives this role to a key.
    fn is_given_to(door: &Door, key: PublicKey) -> bool;

    fn routes(self: &Arc<Self>, intake: &Arc<Intake>) -> Router;

    /// Tries what a request needs, besides the door file.
    fn check(&self, door: &Door) -> impl Future<Output = Result<(), Unready>> + Send;
}

/// Bounds and counts the requests that a member takes.
pub(crate) struct Intake {
    bodies: BodyLimits,
    pub requests: Family<[(&'static str, &'static str); 2], Counter>,
}

impl Default for Intake {
    fn default() -> Self {
        Self {
            bodies: BodyLimits::new(MAX_DELIVERY + (1 << 20), 2 * MAX_DELIVERY),
            requests: Family::default(),
        }
    }
}

impl Intake {
    /// A route for the door's members, whose handler gets the caller's key and message.
    pub fn route<S, M, A, F>(
        self: &Arc<Self>,
        path: &'static str,
        state: &Arc<S>,
        handler: fn(Arc<S>, PublicKey, M) -> F,
    ) -> Router
    where
        S: Send + Sync + 'static,
        M: DeserializeOwned + Send + 'static,
        A: Serialize,
        F: Future<Output = Result<A, Problem>> + Send + 'static,
    {
        let intake = self.clone();
        let state = state.clone();
        let handle = move |request: Request| async move {
            let answer: Result<_, Problem> = async {
                let caller = member_key(&request)?;
                let message = intake.bodies.decode(request).await?;
                let answer = handler(state, caller, message).await?;
                Ok(encode(&answer))
            }
            .await;
            let outcome = if answer.is_ok() { "ok" } else { "refused" };
            let labels = [("path", path), ("outcome", outcome)];
            intake.requests.get_or_create(&labels).inc();
            answer
        };
        Router::new().route(path, post(handle))
    }
}

fn member_key(request: &Request) -> Result<PublicKey, Problem> {
    match request.extensions().get() {
        Some(&Caller {
            is_member: true,
            key: Some(key),
            ..
        }) => Ok(key),
        _ => Err(forbidden("a member")),
    }
}
