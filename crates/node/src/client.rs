//! Calling a service's HTTP API.

pub use axum::http::Method;
use axum::http::{Request, header};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Bytes;
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::keys::PublicKey;
use crate::tls::{self, Endpoint};
use crate::{Error, Problem, Result};

const MAX_ANSWER: usize = 1 << 30;

/// An open connection to a service whose key is known.
pub struct Connection {
    address: String,
    sender: SendRequest<Full<Bytes>>,
}

impl Connection {
    /// Connects, and checks that the service holds `key`.
    pub async fn open(endpoint: &Endpoint, address: &str, key: PublicKey) -> Result<Self> {
        let stream = endpoint.connect(address, key, tls::HTTP).await?;
        let (sender, driver) = handshake(TokioIo::new(stream)).await.map_err(|error| lost(address, error))?;
        tokio::spawn(driver);
        Ok(Self { address: address.to_owned(), sender })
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
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header(header::HOST, &self.address)
            .header(header::CONTENT_TYPE, "application/json");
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

fn lost(address: &str, cause: impl std::fmt::Display) -> Error {
    Error::Unavailable(format!("lost the connection to {address}: {cause}"))
}

impl From<Problem> for Error {
    fn from(problem: Problem) -> Self {
        if problem.status == 503 { Self::Unavailable(problem.detail) } else { Self::Refused(problem) }
    }
}
