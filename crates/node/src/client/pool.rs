//! Keeping connections open between calls.

use std::collections::HashMap;
use std::error::Error as _;
use std::io;
use std::pin::Pin;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll};
use std::time::Duration;

use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper::{HeaderMap, Method, Response, Uri};
use hyper_util::client::legacy::connect::{Connected, Connection, capture_connection};
use hyper_util::client::legacy::{self, Client};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::{JSON, body_of, from_json, lost, request, to_json};
use crate::encoding::{decode_message, encode};
use crate::keys::PublicKey;
use crate::tls::{self, Endpoint};
use crate::{Error, Result};

/// By address and key, so that a connection to one key's holder never serves a call to another's.
type Clients = HashMap<(String, PublicKey), Client<Connector, Full<Bytes>>>;

/// Keeps connections open between calls.
pub struct Pool {
    endpoint: Endpoint,
    clients: Mutex<Clients>,
}

impl Pool {
    /// Well within the time for which a server keeps an idle connection.
    const IDLE_TIME: Duration = Duration::from_secs(10);
    /// The longest that [`Self::exchange`] waits for an answer.
    pub const CALL_TIME: Duration = Duration::from_secs(300);

    /// A pool that connects from this endpoint.
    pub fn new(endpoint: Endpoint) -> Self {
        Self {
            endpoint,
            clients: Mutex::default(),
        }
    }

    /// Posts a value in the compact form to the holder of `key`, and reads the answer in it.
    pub async fn exchange<T: DeserializeOwned>(
        &self,
        address: &str,
        key: PublicKey,
        path: &str,
        body: &impl Serialize,
    ) -> Result<T> {
        let call = self.call(
            Method::POST,
            address,
            key,
            path,
            "application/octet-stream",
            encode(body),
        );
        match tokio::time::timeout(Self::CALL_TIME, call).await {
            Ok(answer) => decode_message(&answer?),
            Err(_) => Err(lost(address, "it does not answer")),
        }
    }

    /// Like [`super::Connection::post`], with no limit on the wait. It also gives the time that the
    /// service says it worked for, in a `Server-Timing` header.
    pub async fn post<T: DeserializeOwned>(
        &self,
        address: &str,
        key: PublicKey,
        path: &str,
        body: &impl Serialize,
    ) -> Result<(T, Duration)> {
        let response = self
            .send(Method::POST, address, key, path, JSON, to_json(body))
            .await?;
        let worked = server_timing(response.headers()).unwrap_or_default();
        let answer = body_of(address, response).await?;
        Ok((from_json(address, &answer)?, worked))
    }

    /// Like [`super::Connection::get`]. A kept connection may have died unnoticed, so its failure is not final.
    pub async fn get<T: DeserializeOwned>(
        &self,
        address: &str,
        key: PublicKey,
        path: &str,
    ) -> Result<T> {
        let service = (address.to_owned(), key);
        let call = || self.call(Method::GET, address, key, path, JSON, Vec::new());
        let may_be_kept = self.clients().contains_key(&service);
        let mut answer = call().await;
        if may_be_kept && matches!(answer, Err(Error::Unavailable(_))) {
            self.clients().remove(&service);
            answer = call().await;
        }
        from_json(address, &answer?)
    }

    async fn call(
        &self,
        method: Method,
        address: &str,
        key: PublicKey,
        path: &str,
        media_type: &str,
        body: Vec<u8>,
    ) -> Result<Bytes> {
        let sending = self.send(method, address, key, path, media_type, body);
        body_of(address, sending.await?).await
    }

    async fn send(
        &self,
        method: Method,
        address: &str,
        key: PublicKey,
        path: &str,
        media_type: &str,
        body: Vec<u8>,
    ) -> Result<Response<Incoming>> {
        // The connector has the address, and makes the TLS connection itself.
        let mut request = request(
            method,
            address,
            &format!("http://service{path}"),
            media_type,
            body,
        )?;
        let connection = capture_connection(&mut request);
        let response = match self.client(address, key).request(request).await {
            Ok(response) => response,
            Err(error) => {
                if error.is_connect() {
                    self.clients().remove(&(address.to_owned(), key));
                }
                return Err(failure(address, error));
            }
        };
        // A server that refuses a request may close the connection, without having read its body.
        if !response.status().is_success()
            && let Some(connection) = &*connection.connection_metadata()
        {
            connection.poison();
        }
        Ok(response)
    }

    fn clients(&self) -> MutexGuard<'_, Clients> {
        self.clients.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn client(&self, address: &str, key: PublicKey) -> Client<Connector, Full<Bytes>> {
        let new_client = || {
            let connector = Connector {
                endpoint: self.endpoint.clone(),
                address: address.to_owned(),
                key,
            };
            Client::builder(TokioExecutor::new())
                .pool_timer(TokioTimer::new())
                .pool_idle_timeout(Self::IDLE_TIME)
                .build(connector)
        };
        self.clients()
            .entry((address.to_owned(), key))
            .or_insert_with(new_client)
            .clone()
    }
}

fn server_timing(headers: &HeaderMap) -> Option<Duration> {
    let (_, milliseconds) = headers
        .get("server-timing")?
        .to_str()
        .ok()?
        .split_once("dur=")?;
    milliseconds.parse().ok().map(Duration::from_millis)
}

fn failure(address: &str, error: legacy::Error) -> Error {
    let Some(cause) = error.source() else {
        return lost(address, error);
    };
    match cause.downcast_ref::<Error>() {
        Some(from_connector) => from_connector.clone(),
        // The pool's own message says only which stage failed.
        None => lost(address, cause.to_string()),
    }
}

/// Connects to one address, through Tor if it is an onion's, and accepts one key there.
#[derive(Clone)]
struct Connector {
    endpoint: Endpoint,
    address: String,
    key: PublicKey,
}

impl tower_service::Service<Uri> for Connector {
    type Response = TokioIo<Pinned>;
    type Error = Error;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Uri) -> Self::Future {
        let Self {
            endpoint,
            address,
            key,
        } = self.clone();
        Box::pin(async move {
            Ok(TokioIo::new(Pinned(
                endpoint.dial_http(&address, key).await?,
            )))
        })
    }
}

/// A stream whose other end has proved its key. The pool needs a type of this crate's own.
struct Pinned(tls::Stream);

impl Connection for Pinned {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}

impl AsyncRead for Pinned {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(context, buffer)
    }
}

impl AsyncWrite for Pinned {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write_vectored(context, parts)
    }

    fn is_write_vectored(&self) -> bool {
        self.0.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}

#[cfg(all(test, feature = "server"))]
mod tests {
    use axum::{Extension, Json, Router, routing};

    use super::*;
    use crate::keys::SecretKey;
    use crate::server::{self, Caller};

    #[tokio::test]
    async fn a_connection_is_kept_for_its_own_key_alone() {
        let key = SecretKey::generate();
        let endpoint = Endpoint::new(&key);
        let listener = server::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let routes = Router::new().route(
            "/",
            routing::get(async |Extension(caller): Extension<Caller>| Json(caller.channel)),
        );
        let pool = Pool::new(Endpoint::new(&SecretKey::generate()));
        let calls = async {
            let channel = |key| pool.get::<[u8; 32]>(&address, key, "/");
            let first = channel(key.public()).await.unwrap();
            assert_eq!(channel(key.public()).await.unwrap(), first);
            let refusal = channel(SecretKey::generate().public()).await.unwrap_err();
            assert!(
                refusal
                    .to_string()
                    .contains("its key is not the one on file"),
                "{refusal}"
            );
        };
        server::serve(
            listener,
            &endpoint,
            routes,
            server::PATIENCE,
            |_| false,
            |_, _| (),
            calls,
        )
        .await;
    }
}
