//! One TLS port for a service's HTTP API and its peers.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::Request;
use axum::http::header;
use axum::routing::get;
use axum::{Extension, Json, Router};
use http_body_util::BodyExt;
use hyper::body::Body;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::time::timeout;
use utoipa::OpenApi;

use crate::keys::PublicKey;
use crate::tls::{self, Endpoint, Stream};
use crate::{Error, Problem, Result};

const MAX_CONNECTIONS: u32 = 512;
/// How long a caller may go without sending any of its request.
const PATIENCE: Duration = Duration::from_secs(20);
/// How long answers that are on their way get at shutdown.
const DRAIN_TIME: Duration = Duration::from_secs(5);

/// Who is at the other end of a request's connection. Handlers get it as an [`Extension`].
#[derive(Clone)]
pub struct Caller {
    /// The key that they proved they hold, if any.
    pub key: Option<PublicKey>,
}

/// Listens on an address.
pub async fn bind(address: &str) -> Result<TcpListener> {
    TcpListener::bind(address)
        .await
        .map_err(|error| Error::Unavailable(format!("cannot listen on {address}: {error}")))
}

/// Serves until `stop` completes. A connection that asks to be a peer goes to `on_peer`, with the
/// key that it proved; whether that key is welcome is for `on_peer` to check.
pub async fn serve(
    listener: TcpListener,
    endpoint: &Endpoint,
    routes: Router,
    on_peer: impl Fn(PublicKey, Stream) + Clone + Send + 'static,
    stop: impl Future<Output = ()>,
) {
    let (acceptor, slots) = (endpoint.acceptor(), Arc::new(Semaphore::new(MAX_CONNECTIONS as usize)));
    let (stopping, stopped) = watch::channel(());
    let accept = async {
        while let Ok(slot) = slots.clone().acquire_owned().await {
            let Ok((tcp, _)) = listener.accept().await else {
                tokio::time::sleep(Duration::from_millis(50)).await;
                continue;
            };
            let (acceptor, routes, on_peer, stopped) =
                (acceptor.clone(), routes.clone(), on_peer.clone(), stopped.clone());
            tokio::spawn(async move {
                let _slot = slot;
                let Ok(stream) = tls::accept(&acceptor, tcp).await else { return };
                match (stream.get_ref().1.alpn_protocol() == Some(tls::PEER), tls::peer_key(&stream)) {
                    (true, Some(key)) => on_peer(key, stream),
                    (true, None) => {}
                    (false, key) => {
                        serve_http(stream, routes.layer(Extension(Caller { key })), stopped).await
                    }
                }
            });
        }
    };
    tokio::select! {
        () = accept => {}
        () = stop => {}
    }
    drop(stopping);
    timeout(DRAIN_TIME, slots.acquire_many(MAX_CONNECTIONS)).await.ok();
}

async fn serve_http(stream: Stream, routes: Router, mut stopped: watch::Receiver<()>) {
    let connection = hyper::server::conn::http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(PATIENCE)
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes));
    let mut connection = std::pin::pin!(connection);
    tokio::select! {
        _ = connection.as_mut() => return,
        _ = stopped.changed() => connection.as_mut().graceful_shutdown(),
    }
    connection.await.ok();
}

/// Adds what every service has: health, readiness, metrics, its OpenAPI document and RFC 7807 fallbacks.
pub fn with_operations(
    routes: Router,
    mut document: utoipa::openapi::OpenApi,
    metrics: Registry,
    readiness: impl Fn() -> Result<(), String> + Clone + Send + Sync + 'static,
) -> Router {
    document.merge(Operations::openapi());
    let metrics = Arc::new(metrics);
    routes
        .route("/healthz", get(health))
        .route("/readyz", get(move || ready(readiness())))
        .route("/metrics", get(move || render_metrics(metrics.clone())))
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

/// Counters and gauges, for Prometheus.
#[utoipa::path(get, path = "/metrics", responses((status = 200, description = "OpenMetrics text")))]
async fn render_metrics(metrics: Arc<Registry>) -> ([(header::HeaderName, &'static str); 1], String) {
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &metrics).expect("a string takes any text");
    ([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text)
}

/// Bounds each request's body, and the memory of all that are being handled.
pub struct BodyLimits {
    each: usize,
    memory: Arc<Semaphore>,
}

impl BodyLimits {
    /// Bodies of up to `each` bytes, and `together` bytes at once.
    pub fn new(each: usize, together: usize) -> Self {
        Self { each, memory: Arc::new(Semaphore::new(together.max(each))) }
    }

    /// A request's body, and its claim on memory, to keep while the request is handled. Memory is
    /// claimed as bytes arrive, so that announcing a large body costs others nothing.
    pub async fn read(&self, request: Request) -> Result<(Vec<u8>, Option<OwnedSemaphorePermit>), Problem> {
        let too_large = || Problem::new(413, "too-large", format!("a body may have {} bytes", self.each));
        let mut body = request.into_body();
        let announced = usize::try_from(body.size_hint().lower())
            .ok()
            .filter(|&size| size <= self.each)
            .ok_or_else(too_large)?;
        let (mut bytes, mut claim) = (Vec::with_capacity(announced), None::<OwnedSemaphorePermit>);
        while let Some(frame) = timeout(PATIENCE, body.frame())
            .await
            .map_err(|_| Problem::new(408, "timeout", "the body stopped arriving"))?
        {
            let data = frame
                .map_err(|_| Problem::malformed("the body was cut short"))?
                .into_data()
                .unwrap_or_default();
            if bytes.len() + data.len() > self.each {
                return Err(too_large());
            }
            let more = self
                .memory
                .clone()
                .try_acquire_many_owned(data.len() as u32)
                .map_err(|_| Problem::new(503, "busy", "too many requests are waiting"))?;
            match &mut claim {
                Some(claim) => claim.merge(more),
                None => claim = Some(more),
            }
            bytes.extend_from_slice(&data);
        }
        Ok((bytes, claim))
    }
}
