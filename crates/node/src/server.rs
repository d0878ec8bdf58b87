//! One TLS port for a service's HTTP API and its peers.

use std::convert::Infallible;
use std::io;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use axum::Router;
use axum::http::{Extensions, Request};
use axum::response::{IntoResponse, Response};
use hyper::body::Incoming;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use crate::error::Outage;
use crate::keys::PublicKey;
use crate::room::{CLOSING_TIME, Room, Seat, Stage};
use crate::tls::{self, Endpoint, Stream};
use crate::{Problem, Result, process};

const MAX_CONNECTIONS: u64 = 2048;
/// Callers whom the system queues while room is made. One past these waits a second to try again.
const BACKLOG: i32 = 4096;
/// Bounds the memory that an unfinished header takes.
const STRANGER_BUFFER: usize = 64 << 10;
const STRANGER_TIME: Duration = Duration::from_secs(600);
/// How long a caller may go without sending any of its request.
pub const PATIENCE: Duration = Duration::from_secs(20);
/// How long answers that are on their way get at shutdown.
const DRAIN_TIME: Duration = Duration::from_secs(5);

/// Who is at the other end of a request's connection. Handlers get it as an [`axum::Extension`].
#[derive(Clone)]
pub struct Caller {
    /// The key that they proved they hold, if any.
    pub key: Option<PublicKey>,
    /// Whether the service knows that key.
    pub is_member: bool,
    /// What only the two ends of this connection know.
    pub channel: [u8; 32],
    /// What handlers remember for as long as the connection lasts. While it holds anything, the caller
    /// counts as being in the middle of an exchange.
    pub memory: Arc<Mutex<Extensions>>,
    pub(crate) seat: Seat,
}

/// Listens on an address.
pub async fn bind(address: &str) -> Result<TcpListener> {
    let listen = async {
        let listener = TcpListener::bind(address).await?;
        socket2::SockRef::from(&listener).listen(BACKLOG)?;
        io::Result::Ok(listener)
    };
    listen.await.map_err(|source| {
        let address = address.to_owned();
        Outage::Listen { address, source }.into()
    })
}

/// Serves until `stop` completes. A connection that asks to be a peer goes to `on_peer`, with the
/// key that it proved; whether that key is welcome is for `on_peer` to check. Any other is closed once
/// it has been `idle` for so long, and a stranger's sooner if room runs short.
pub async fn serve(
    listener: TcpListener,
    endpoint: &Endpoint,
    routes: Router,
    idle: Duration,
    is_member: impl Fn(PublicKey) -> bool + Clone + Send + 'static,
    on_peer: impl Fn(PublicKey, Stream) + Clone + Send + 'static,
    stop: impl Future<Output = ()>,
) {
    // The other half is for the service's files and its own calls.
    let room = Room::new(MAX_CONNECTIONS.min(process::raise_open_file_limit() / 2) as u32);
    let (stopping, stopped) = watch::channel(());
    let reception = Reception {
        acceptor: endpoint.acceptor(),
        routes,
        idle,
        is_member,
        on_peer,
        stopped,
    };
    tokio::select! {
        () = accept(&listener, &room, move |tcp, seat| reception.clone().receive(tcp, seat)) => {}
        () = stop => {}
    }
    drop(stopping);
    timeout(DRAIN_TIME, room.emptied()).await.ok();
}

/// Gives each caller a seat in the room, for ever.
pub(crate) async fn accept<F>(
    listener: &TcpListener,
    room: &Arc<Room>,
    mut serve: impl FnMut(TcpStream, Seat) -> F,
) where
    F: Future<Output = ()> + Send + 'static,
{
    loop {
        match listener.accept().await {
            Ok((tcp, from)) => room.admit(from.ip(), |seat| serve(tcp, seat)).await,
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            // The process or the system is out of files or memory.
            Err(_) => {
                room.drop_idle();
                tokio::time::sleep(CLOSING_TIME).await;
            }
        }
    }
}

/// What each connection is served with.
#[derive(Clone)]
struct Reception<M, P> {
    acceptor: TlsAcceptor,
    routes: Router,
    idle: Duration,
    is_member: M,
    on_peer: P,
    stopped: watch::Receiver<()>,
}

impl<M: Fn(PublicKey) -> bool, P: Fn(PublicKey, Stream)> Reception<M, P> {
    async fn receive(self, tcp: TcpStream, seat: Seat) {
        let handshake = tls::accept(&self.acceptor, tcp, || seat.reach(Stage::Handshake));
        let Ok(stream) = handshake.await else { return };
        let key = tls::peer_key(&stream);
        if stream.get_ref().1.alpn_protocol() == Some(tls::PEER) {
            if let Some(key) = key {
                (self.on_peer)(key, stream);
            }
            return;
        }
        let Some(channel) = tls::channel_binding(&stream) else {
            return;
        };
        let is_member = key.is_some_and(&self.is_member);
        let caller = Caller {
            key,
            is_member,
            channel,
            memory: Arc::default(),
            seat: seat.clone(),
        };
        let serving = serve_http(stream, self.routes, caller, self.idle, self.stopped);
        if is_member {
            seat.reserve();
            serving.await;
        } else {
            seat.reach(Stage::BetweenRequests);
            timeout(STRANGER_TIME, serving).await.ok();
        }
    }
}

async fn serve_http(
    stream: Stream,
    routes: Router,
    caller: Caller,
    idle: Duration,
    mut stopped: watch::Receiver<()>,
) {
    let mut http = hyper::server::conn::http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(idle);
    if !caller.is_member {
        http.max_buf_size(STRANGER_BUFFER);
    }
    let service = service_fn(move |request| answer(routes.clone(), caller.clone(), request));
    let mut connection = std::pin::pin!(http.serve_connection(TokioIo::new(stream), service));
    tokio::select! {
        _ = connection.as_mut() => return,
        _ = stopped.changed() => connection.as_mut().graceful_shutdown(),
    }
    connection.await.ok();
}

async fn answer(
    routes: Router,
    caller: Caller,
    mut request: Request<Incoming>,
) -> Result<Response, Infallible> {
    if !caller.seat.may_be_served() {
        return Ok(busy().into_response());
    }
    caller.seat.reach(Stage::BeingServed);
    request.extensions_mut().insert(caller.clone());
    let answering = TowerToHyperService::new(routes).call(request);
    let response = answering.await;
    let is_done = caller
        .memory
        .lock()
        .unwrap_or_else(PoisonError::into_inner)
        .is_empty();
    caller.seat.reach(if is_done {
        Stage::BetweenRequests
    } else {
        Stage::MidExchange
    });
    response
}

pub(crate) fn busy() -> Problem {
    Problem::new(503, "busy", "too many requests are waiting")
}
