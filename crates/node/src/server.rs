//! One TLS port for a service's HTTP API and its peers.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::http::{Extensions, header};
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Extension, Json, Router};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use ipnet::IpNet;
use prometheus_client::registry::Registry;
use serde::{Deserialize, Serialize};
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, watch};
use tokio::time::timeout;
use utoipa::OpenApi;

use crate::keys::PublicKey;
use crate::tls::{self, Endpoint, Stream};
use crate::{Error, Problem, Result};

/// Connections that are shaking hands or are a member's.
const MAX_CONNECTIONS: u32 = 256;
/// Strangers' connections, which are counted apart so that they cannot crowd members out.
const MAX_STRANGERS: u32 = 512;
const STRANGER_TIME: Duration = Duration::from_secs(600);
/// How long a caller may go without sending any of its request.
pub const PATIENCE: Duration = Duration::from_secs(20);
/// How long answers that are on their way get at shutdown.
const DRAIN_TIME: Duration = Duration::from_secs(5);

/// Who is at the other end of a request's connection. Handlers get it as an [`Extension`].
#[derive(Clone)]
pub struct Caller {
    /// The key that they proved they hold, if any.
    pub key: Option<PublicKey>,
    /// Whether the service knows that key.
    pub is_member: bool,
    /// Where they call from.
    pub address: IpAddr,
    /// What only the two ends of this connection know.
    pub channel: [u8; 32],
    /// What handlers remember for as long as the connection lasts.
    pub memory: Arc<Mutex<Extensions>>,
}

/// The networks that may read a service's metrics, whose counts would show a watcher each verdict.
#[derive(Clone, Serialize, Deserialize)]
pub struct Monitors(Vec<IpNet>);

impl Default for Monitors {
    fn default() -> Self {
        Self(vec![IpAddr::from(Ipv4Addr::LOCALHOST).into(), IpAddr::from(Ipv6Addr::LOCALHOST).into()])
    }
}

/// Listens on an address.
pub async fn bind(address: &str) -> Result<TcpListener> {
    TcpListener::bind(address)
        .await
        .map_err(|error| Error::Unavailable(format!("cannot listen on {address}: {error}")))
}

/// Serves until `stop` completes. A connection that asks to be a peer goes to `on_peer`, with the
/// key that it proved; whether that key is welcome is for `on_peer` to check. Any other is closed once
/// it has been `idle` for so long.
pub async fn serve(
    listener: TcpListener,
    endpoint: &Endpoint,
    routes: Router,
    idle: Duration,
    is_member: impl Fn(PublicKey) -> bool + Clone + Send + 'static,
    on_peer: impl Fn(PublicKey, Stream) + Clone + Send + 'static,
    stop: impl Future<Output = ()>,
) {
    let (acceptor, slots) = (endpoint.acceptor(), Arc::new(Semaphore::new(MAX_CONNECTIONS as usize)));
    let strangers = Arc::new(Semaphore::new(MAX_STRANGERS as usize));
    let (stopping, stopped) = watch::channel(());
    let accept = async {
        while let Ok(slot) = slots.clone().acquire_owned().await {
            let Ok((tcp, from)) = listener.accept().await else {
                tokio::time::sleep(Duration::from_millis(50)).await;
                continue;
            };
            let (acceptor, routes, on_peer, stopped) =
                (acceptor.clone(), routes.clone(), on_peer.clone(), stopped.clone());
            let (is_member, strangers) = (is_member.clone(), strangers.clone());
            tokio::spawn(async move {
                let Ok(stream) = tls::accept(&acceptor, tcp).await else { return };
                let key = tls::peer_key(&stream);
                if stream.get_ref().1.alpn_protocol() == Some(tls::PEER) {
                    return key.map_or((), |key| on_peer(key, stream));
                }
                let Some(channel) = tls::channel_binding(&stream) else { return };
                let caller = Caller {
                    memory: Arc::default(),
                    channel,
                    key,
                    is_member: key.is_some_and(is_member),
                    address: from.ip().to_canonical(),
                };
                let (is_member, serving) =
                    (caller.is_member, serve_http(stream, routes.layer(Extension(caller)), idle, stopped));
                if is_member {
                    serving.await;
                } else if let Ok(_place) = strangers.try_acquire() {
                    drop(slot);
                    timeout(STRANGER_TIME, serving).await.ok();
                }
            });
        }
    };
    tokio::select! {
        () = accept => {}
        () = stop => {}
    }
    drop(stopping);
    let drained =
        async { tokio::join!(slots.acquire_many(MAX_CONNECTIONS), strangers.acquire_many(MAX_STRANGERS)) };
    timeout(DRAIN_TIME, drained).await.ok();
}

async fn serve_http(stream: Stream, routes: Router, idle: Duration, mut stopped: watch::Receiver<()>) {
    let connection = hyper::server::conn::http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(idle)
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
