//! Calling a service's HTTP API.

mod pool;

use http_body_util::{BodyExt, Full, Limited};
pub use hyper::Method;
use hyper::body::{Bytes, Incoming};
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper::{Request, Response, header};
use hyper_util::rt::TokioIo;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::pool::Pool;
use crate::error::Outage;
use crate::keys::PublicKey;
use crate::tls::{self, Endpoint};
use crate::{AnyError, Error, Problem, Result};

const MAX_ANSWER: usize = 1 << 30;
const JSON: &str = "application/json";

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
        let Some(channel) = tls::channel_binding(&stream) else {
            return Err(lost(address, "the handshake is unfinished"));
        };
        let (sender, driver) = handshake(TokioIo::new(stream))
            .await
            .map_err(|error| lost(address, error))?;
        tokio::spawn(driver);
        Ok(Self {
            channel,
            address: address.to_owned(),
            sender,
        })
    }

    /// Gets JSON.
    pub async fn get<T: DeserializeOwned>(&mut self, path: &str) -> Result<T> {
        let answer = self.call(Method::GET, path, Vec::new()).await?;
        from_json(&self.address, &answer)
    }

    /// Posts JSON, and reads the JSON answer.
    pub async fn post<T: DeserializeOwned>(
        &mut self,
        path: &str,
        body: &impl Serialize,
    ) -> Result<T> {
        let answer = self.call(Method::POST, path, to_json(body)).await?;
        from_json(&self.address, &answer)
    }

    /// Sends a request, and returns the body of a successful answer.
    pub async fn call(&mut self, method: Method, path: &str, body: Vec<u8>) -> Result<Bytes> {
        let address = &self.address;
        let request = request(method, address, path, JSON, body)?;
        self.sender
            .ready()
            .await
            .map_err(|error| lost(address, error))?;
        let response = self
            .sender
            .send_request(request)
            .await
            .map_err(|error| lost(address, error))?;
        body_of(address, response).await
    }
}

fn request(
    method: Method,
    address: &str,
    uri: &str,
    media_type: &str,
    body: Vec<u8>,
) -> Result<Request<Full<Bytes>>> {
    let head = Request::builder()
        .method(method)
        .uri(uri)
        .header(header::HOST, address)
        .header(header::CONTENT_TYPE, media_type);
    head.body(Full::from(body))
        .map_err(|error| Error::input(format!("cannot ask {address} for {uri}: {error}")))
}

/// The body of a successful answer, or else its problem.
async fn body_of(address: &str, response: Response<Incoming>) -> Result<Bytes> {
    let status = response.status();
    let body = Limited::new(response.into_body(), MAX_ANSWER)
        .collect()
        .await;
    let body = body.map_err(|error| lost(address, error))?.to_bytes();
    if status.is_success() {
        return Ok(body);
    }
    let problem = serde_json::from_slice(&body)
        .unwrap_or_else(|_| Problem::new(status.as_u16(), "unknown", status));
    Err(problem.into())
}

fn to_json(body: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(body).expect("requests are plain data")
}

#[derive(Debug, thiserror::Error)]
#[error("{address} sent an unreadable answer: {source}")]
struct UnreadableAnswer {
    address: String,
    source: serde_json::Error,
}

fn from_json<T: DeserializeOwned>(address: &str, answer: &[u8]) -> Result<T> {
    serde_json::from_slice(answer).map_err(|source| {
        let address = address.to_owned();
        Error::peer(UnreadableAnswer { address, source })
    })
}

fn lost(address: &str, cause: impl Into<AnyError>) -> Error {
    let address = address.to_owned();
    let source = cause.into();
    Outage::Lost { address, source }.into()
}
