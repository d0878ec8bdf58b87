//! Calling a service's HTTP API.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

pub use axum::http::Method;
use axum::http::{Request, header};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Bytes;
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::encoding::{decode, encode};
use crate::keys::PublicKey;
use crate::tls::{self, Endpoint};
use crate::{Error, Problem, Result};

const MAX_ANSWER: usize = 1 << 30;

/// An open connection to a service whose key is known.
pub struct Connection {
    /// What only the two ends of this connection know.
    pub channel: [u8; 32],
    address: String,
    sender: SendRequest<Full<Bytes>>,
}

impl Connection {
    /// Connects, and checks that the service holds `key`.
    pub async fn open(endpoint: &Endpoint, address: &str, key: PublicKey) -> Result<Self> {
        let stream = endpoint.dial_http(address, key).await?;
        let channel =
            tls::channel_binding(&stream).ok_or_else(|| lost(address, "the handshake is unfinished"))?;
        let (sender, driver) = handshake(TokioIo::new(stream)).await.map_err(|error| lost(address, error))?;
        tokio::spawn(driver);
        Ok(Self { channel, address: address.to_owned(), sender })
    }

    /// Gets JSON.
    pub async fn get<T: DeserializeOwned>(&mut self, path: &str) -> Result<T> {
        self.call_for_json(Method::GET, path, Vec::new()).await
    }

    /// Posts JSON, and reads the JSON answer.
    pub async fn post<T: DeserializeOwned>(&mut self, path: &str, body: &impl Serialize) -> Result<T> {
        self.call_for_json(Method::POST, path, serde_json::to_vec(body).expect("requests are plain data"))
            .await
    }

    async fn call_for_json<T: DeserializeOwned>(
        &mut self,
        method: Method,
        path: &str,
        body: Vec<u8>,
    ) -> Result<T> {
        let answer = self.call(method, path, body).await?;
        serde_json::from_slice(&answer)
            .map_err(|error| Error::Corrupt(format!("{} sent an unreadable answer: {error}", self.address)))
    }

    /// Sends a request, and returns the body of a successful answer.
    pub async fn call(&mut self, method: Method, path: &str, body: Vec<u8>) -> Result<Bytes> {
        self.send(method, path, "application/json", body).await
    }

    async fn exchange<T: DeserializeOwned>(&mut self, path: &str, body: &impl Serialize) -> Result<T> {
        decode(&self.send(Method::POST, path, "application/octet-stream", encode(body)).await?)
    }

    async fn send(&mut self, method: Method, path: &str, media_type: &str, body: Vec<u8>) -> Result<Bytes> {
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header(header::HOST, &self.address)
            .header(header::CONTENT_TYPE, media_type);
        let request = request
            .body(Full::from(body))
            .map_err(|error| Error::Input(format!("{}{path}: {error}", self.address)))?;
        self.sender.ready().await.map_err(|error| lost(&self.address, error))?;
        let (head, body) =
            self.sender.send_request(request).await.map_err(|error| lost(&self.address, error))?.into_parts();
        let body = Limited::new(body, MAX_ANSWER)
            .collect()
            .await
            .map_err(|error| lost(&self.address, error))?
            .to_bytes();
        if head.status.is_success() {
            return Ok(body);
        }
        Err(serde_json::from_slice(&body)
            .unwrap_or_else(|_| Problem::new(head.status.as_u16(), "unknown", head.status))
            .into())
    }
}

/// Keeps connections open between calls.
pub struct Pool {
    endpoint: Endpoint,
    idle: Mutex<Vec<(PublicKey, Instant, Connection)>>,
}

impl Pool {
    /// Well within the time for which a server keeps an idle connection.
    const IDLE_TIME: Duration = Duration::from_secs(10);
    /// The longest that [`Self::exchange`] waits for an answer.
    pub const CALL_TIME: Duration = Duration::from_secs(300);

    /// A pool that connects from this endpoint.
    pub fn new(endpoint: Endpoint) -> Self {
        Self { endpoint, idle: Mutex::default() }
    }

    /// Posts a value in the compact form to the holder of `key`, and reads the answer in it.
    pub async fn exchange<T: DeserializeOwned>(
        &self,
        address: &str,
        key: PublicKey,
        path: &str,
        body: &impl Serialize,
    ) -> Result<T> {
        let mut connection = self.connection(address, key).await?.0;
        let answer = tokio::time::timeout(Self::CALL_TIME, connection.exchange(path, body))
            .await
            .map_err(|_| lost(address, "it does not answer"))??;
        self.keep(key, connection);
        Ok(answer)
    }

    /// Like [`Connection::post`], with no limit on the wait.
    pub async fn post<T: DeserializeOwned>(
        &self,
        address: &str,
        key: PublicKey,
        path: &str,
        body: &impl Serialize,
    ) -> Result<T> {
        let mut connection = self.connection(address, key).await?.0;
        connection.post(path, body).await.inspect(|_| self.keep(key, connection))
    }

    /// Like [`Connection::get`]. A kept connection may have died unnoticed, so its failure is not final.
    pub async fn get<T: DeserializeOwned>(&self, address: &str, key: PublicKey, path: &str) -> Result<T> {
        loop {
            let (mut connection, was_kept) = self.connection(address, key).await?;
            match connection.get(path).await {
                Err(Error::Unavailable(_)) if was_kept => {}
                answer => return answer.inspect(|_| self.keep(key, connection)),
            }
        }
    }

    /// The connection that was used last or else a new one, and whether it is the former.
    async fn connection(&self, address: &str, key: PublicKey) -> Result<(Connection, bool)> {
        let kept = {
            let mut idle = self.idle.lock().unwrap_or_else(PoisonError::into_inner);
            idle.retain(|(_, since, connection)| {
                since.elapsed() < Self::IDLE_TIME && !connection.sender.is_closed()
            });
            idle.iter()
                .rposition(|(known, _, connection)| *known == key && connection.address == address)
                .map(|at| idle.remove(at).2)
        };
        match kept {
            Some(connection) => Ok((connection, true)),
            None => Ok((Connection::open(&self.endpoint, address, key).await?, false)),
        }
    }

    fn keep(&self, key: PublicKey, connection: Connection) {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner).push((key, Instant::now(), connection));
    }
}

fn lost(address: &str, cause: impl std::fmt::Display) -> Error {
    Error::Unavailable(format!("lost the connection to {address}: {cause}"))
}
