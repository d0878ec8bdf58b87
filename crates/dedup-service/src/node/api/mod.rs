//! The HTTP API.

pub mod pending;

use std::sync::Arc;
use std::time::Instant;

use axum::extract::{Request, State};
use axum::response::IntoResponse;
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use tokio::sync::oneshot;
use utoipa::OpenApi;
use veilmatch_dedup::MAX_BATCH;
use veilmatch_node::Problem;
use veilmatch_node::body::BodyLimits;
use veilmatch_node::operations::with_operations;
use veilmatch_node::server::Caller;

use crate::cluster::{Cluster, Permission};
use crate::envelope::{Delivery, Envelope, Part};
use crate::node::api::pending::Job;
use crate::node::{LEADER, Shared};
use crate::operation::Status;
use crate::problem::ProblemKind;
use crate::reply::{NodeStatus, Receipt};

/// How many full posts may wait at once.
const POSTS_IN_MEMORY: usize = 4;

#[derive(OpenApi)]
#[openapi(
    info(
        title = "veilmatch dedup",
        description = "One of three nodes that deduplicate irises and faces on secret shares."
    ),
    paths(requests, status)
)]
struct Document;

struct Api {
    shared: Arc<Shared>,
    bodies: BodyLimits,
}

impl Api {
    /// The cause names a path on this host, so it goes to the log and not to the caller.
    fn cluster(&self) -> Result<Arc<Cluster>, Problem> {
        self.shared.cluster.current().map_err(|_| {
            Problem::unavailable("the node's cluster file is unreadable; its log says why")
        })
    }
}

pub(crate) fn routes(shared: Arc<Shared>) -> Router {
    let largest = MAX_BATCH * Envelope::largest(&shared.parameters);
    let api = Api {
        shared: shared.clone(),
        bodies: BodyLimits::new(largest, POSTS_IN_MEMORY * largest),
    };
    let routes = Router::new()
        .route("/v1/requests", post(requests))
        .route("/v1/status", get(status))
        .with_state(Arc::new(api));
    with_operations(routes, Document::openapi(), move || {
        match shared.trouble() {
            Some(trouble) => Err(Problem::unavailable(trouble)),
            None => Ok(()),
        }
    })
}

fn wrong_node() -> Problem {
    Problem::of(ProblemKind::WrongNode, "requests go to shard 0 of node 1")
}

/// How this node stands. The caller's TLS certificate must carry a station's key.
#[utoipa::path(get, path = "/v1/status", responses(
    (status = 200, description = "The node's status", body = NodeStatus),
    (status = 401, description = "Not a station", body = Problem, content_type = "application/problem+json"),
))]
async fn status(
    State(api): State<Arc<Api>>,
    Extension(caller): Extension<Caller>,
) -> Result<Json<NodeStatus>, Problem> {
    if api.shared.shard.number > 0 {
        return Err(wrong_node());
    }
    let is_administrator = api
        .cluster()?
        .station(caller.key)?
        .has(Permission::Administer);
    let mut status = api.shared.status().clone();
    status.trouble = api.shared.trouble();
    if !is_administrator {
        status.enrolled = None;
        status.refreshed = None;
    }
    Ok(Json(status))
}

/// Carries out up to 128 requests, in order. Only node 1 takes them, and anyone may deliver them.
#[utoipa::path(post, path = "/v1/requests", request_body = Vec<Envelope>, params(
    ("brief" = Option<String>, Query, description = "With no value: give a duplicate's matches as a shortlist"),
), responses(
    (status = 200, description = "A receipt for each envelope", body = Vec<Receipt>),
    (status = "4XX", description = "The body is unreadable or too large, or no envelope in it is authentic and allowed", body = Problem, content_type = "application/problem+json"),
    (status = 503, description = "Not ready; sending again is safe", body = Problem, content_type = "application/problem+json"),
))]
async fn requests(
    State(api): State<Arc<Api>>,
    Extension(caller): Extension<Caller>,
    request: Request,
) -> Result<impl IntoResponse, Problem> {
    let shared = &api.shared;
    if shared.me != LEADER || shared.shard.number > 0 {
        return Err(wrong_node());
    }
    let is_brief = request.uri().query() == Some("brief");
    let (body, memory) = api.bodies.read(request).await?;
    let received = Instant::now();
    let cluster = api.cluster()?;
    let checked = tokio::task::block_in_place(|| {
        let envelopes: Vec<Envelope> =
            serde_json::from_slice(&body).map_err(Problem::unparsable)?;
        drop(body);
        if envelopes.len() > MAX_BATCH {
            return Err(Problem::of(
                ProblemKind::TooLarge,
                format!("a post may have {MAX_BATCH} envelopes"),
            ));
        }
        let check = |parts: [Part; 3]| match parts[0].sender(&cluster) {
            Ok(_) => Ok(parts),
            Err(problem) => {
                shared
                    .metrics
                    .count(parts[0].header.operation, Status::Refused);
                Err(problem)
            }
        };
        Ok(envelopes
            .into_iter()
            .map(Envelope::into_parts)
            .map(check)
            .collect::<Vec<_>>())
    })?;
    if checked.iter().all(Result::is_err)
        && let Some(Err(problem)) = checked.first()
    {
        return Err(problem.clone());
    }
    if let Some(trouble) = shared.trouble() {
        return Err(Problem::unavailable(trouble));
    }

    let memory = Arc::new(memory);
    let mut jobs = Vec::new();
    let mut pending = Vec::new();
    for parts in checked {
        let (receipt, answer) = oneshot::channel();
        pending.push(answer);
        match parts {
            Ok(parts) => {
                let deliveries = parts.map(|part| Delivery {
                    is_brief,
                    ..Delivery::new(part, caller.key)
                });
                jobs.push(Job {
                    deliveries,
                    receipt,
                    _memory: memory.clone(),
                });
            }
            Err(problem) => drop(receipt.send(Receipt::Problem(problem))),
        }
    }
    shared.pending.push(jobs);
    let mut receipts = Vec::new();
    for answer in pending {
        let stopping = |_| Receipt::Problem(Problem::unavailable("the node is stopping"));
        receipts.push(answer.await.unwrap_or_else(stopping));
    }
    // The rest of the time that the station waited was its link's. A finer figure could show a courier the verdict.
    let timing = format!("nodes;dur={}", received.elapsed().as_secs() * 1000);
    Ok(([("server-timing", timing)], Json(receipts)))
}
