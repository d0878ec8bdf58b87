//! What every service offers its operator: health, readiness, metrics and its API's description.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use axum::http::header;
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Extension, Json, Router};
use ipnet::IpNet;
use prometheus_client::registry::Registry;
use serde::{Deserialize, Serialize};
use utoipa::OpenApi;

use crate::server::Caller;
use crate::{Problem, Result};

/// The networks that may read a service's metrics, whose counts would show a watcher each verdict.
#[derive(Clone, Serialize, Deserialize)]
pub struct Monitors(Vec<IpNet>);

impl Default for Monitors {
    fn default() -> Self {
        Self(vec![IpAddr::from(Ipv4Addr::LOCALHOST).into(), IpAddr::from(Ipv6Addr::LOCALHOST).into()])
    }
}

/// Adds what every service has: health, readiness, metrics, its OpenAPI document and RFC 7807 fallbacks.
pub fn with_operations(
    routes: Router,
    mut document: utoipa::openapi::OpenApi,
    metrics: Registry,
    monitors: Monitors,
    readiness: impl Fn() -> Result<(), String> + Clone + Send + Sync + 'static,
) -> Router {
    document.merge(Operations::openapi());
    let metrics = Arc::new(metrics);
    routes
        .route("/healthz", get(health))
        .route("/readyz", get(move || ready(readiness())))
        .route(
            "/metrics",
            get(move |Extension(caller)| render_metrics(caller, monitors.clone(), metrics.clone())),
        )
        .route("/openapi.json", get(move || std::future::ready(Json(document.clone()))))
        .fallback(async || Problem::new(404, "not-found", "there is no such path; see /openapi.json"))
        .method_not_allowed_fallback(async || Problem::new(405, "method-not-allowed", "see /openapi.json"))
}

#[derive(OpenApi)]
#[openapi(paths(health, ready, render_metrics))]
struct Operations;

/// Whether the process is alive.
#[utoipa::path(get, path = "/healthz", responses((status = 200, description = "Alive")))]
async fn health() -> &'static str {
    "ok\n"
}

/// Whether the service can take requests.
#[utoipa::path(get, path = "/readyz", responses(
    (status = 200, description = "Ready"),
    (status = 503, description = "Not ready, and why", body = Problem, content_type = "application/problem+json"),
))]
async fn ready(readiness: Result<(), String>) -> Result<&'static str, Problem> {
    readiness.map(|()| "ready\n").map_err(Problem::unavailable)
}

/// Counters and gauges, for Prometheus on the networks that the configuration names.
#[utoipa::path(get, path = "/metrics", responses(
    (status = 200, description = "OpenMetrics text"),
    (status = 403, description = "Not a monitor", body = Problem, content_type = "application/problem+json"),
))]
async fn render_metrics(
    caller: Caller,
    monitors: Monitors,
    metrics: Arc<Registry>,
) -> Result<impl IntoResponse, Problem> {
    if !monitors.0.iter().any(|network| network.contains(&caller.address)) {
        return Err(Problem::new(403, "forbidden", "this address is not among the service's monitors"));
    }
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &metrics).expect("a string takes any text");
    Ok(([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text))
}
