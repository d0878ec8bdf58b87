//! One TLS port for a service's HTTP API and its peers.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::http::Extensions;
use axum::{Extension, Router};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, watch};
use tokio::time::timeout;

use crate::keys::PublicKey;
use crate::tls::{self, Endpoint, Stream};
use crate::{Error, Result};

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
    /// What only the two ends of this connection know.
    pub channel: [u8; 32],
    /// What handlers remember for as long as the connection lasts.
    pub memory: Arc<Mutex<Extensions>>,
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
            let Ok((tcp, _)) = listener.accept().await else {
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
                let caller =
                    Caller { memory: Arc::default(), channel, key, is_member: key.is_some_and(is_member) };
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
