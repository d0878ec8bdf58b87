//! What every service offers its operator: health, readiness and its API's description.

use axum::routing::get;
use axum::{Json, Router};
use utoipa::OpenApi;

use crate::{Problem, Result};

/// Adds what every service has: health, readiness, its OpenAPI document and RFC 7807 fallbacks.
pub fn with_operations<E: std::fmt::Display>(
    routes: Router,
    mut document: utoipa::openapi::OpenApi,
    readiness: impl Fn() -> Result<(), E> + Clone + Send + Sync + 'static,
) -> Router {
    document.merge(Operations::openapi());
    routes
        .route("/healthz", get(health))
        .route(
            "/readyz",
            get(move || ready(readiness().map_err(Problem::unavailable))),
        )
        .route(
            "/openapi.json",
            get(move || std::future::ready(Json(document.clone()))),
        )
        .fallback(async || {
            Problem::new(404, "not-found", "there is no such path; see /openapi.json")
        })
        .method_not_allowed_fallback(async || {
            Problem::new(405, "method-not-allowed", "see /openapi.json")
        })
}

#[derive(OpenApi)]
#[openapi(paths(health, ready))]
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
async fn ready(readiness: Result<(), Problem>) -> Result<&'static str, Problem> {
    readiness.map(|()| "ready\n")
}
