//! Reading request bodies within bounds.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::Request;
use http_body_util::{BodyExt, Limited};
use hyper::body::Body;
use serde::de::DeserializeOwned;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;
use veilmatch_kernels::Secret;

use crate::Problem;
use crate::encoding::decode;
use crate::room::{CLOSING_TIME, Stage};
use crate::server::{Caller, PATIENCE, busy};

/// How much of a refused body is read, and for how long.
const DISCARDED_BYTES: usize = 4 << 20;
const DISCARDING_TIME: Duration = Duration::from_secs(1);

/// Bounds each request's body, and the memory of all that are being handled.
pub struct BodyLimits {
    each: usize,
    /// For strangers, then for members, so that the first cannot starve the second.
    memory: [Arc<Semaphore>; 2],
}

impl BodyLimits {
    /// Bodies of up to `each` bytes, and `together` bytes at once from members.
    pub fn new(each: usize, together: usize) -> Self {
        Self {
            each,
            memory: [together / 4, together].map(|bytes| Arc::new(Semaphore::new(bytes.max(each)))),
        }
    }

    /// A request's body, read from the compact form.
    pub async fn decode<T: DeserializeOwned>(&self, request: Request) -> Result<T, Problem> {
        let body = Secret::from(self.read(request).await?.0);
        decode(&body).map_err(|_| Problem::malformed("the body is not the expected message"))
    }

    /// A request's body, and its claim on memory, to keep while the request is handled. Memory is
    /// claimed as bytes arrive, so that announcing a large body costs others nothing.
    pub async fn read(
        &self,
        request: Request,
    ) -> Result<(Vec<u8>, Option<OwnedSemaphorePermit>), Problem> {
        let caller = request.extensions().get::<Caller>();
        let caller = caller
            .expect("the server gives every request its caller")
            .clone();
        caller.seat.reach(Stage::SendingBody);
        let body = self.receive(&caller, request.into_body()).await;
        caller.seat.reach(Stage::BeingServed);
        body
    }

    async fn receive(
        &self,
        caller: &Caller,
        mut body: axum::body::Body,
    ) -> Result<(Vec<u8>, Option<OwnedSemaphorePermit>), Problem> {
        let too_large = || {
            Problem::new(
                413,
                "too-large",
                format!("a body may have {} bytes", self.each),
            )
        };
        let announced = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
        if announced > self.each {
            discard(body).await;
            return Err(too_large());
        }
        let mut bytes = Vec::with_capacity(if caller.is_member { announced } else { 0 });
        let mut claim = None::<OwnedSemaphorePermit>;
        let stopped = |_| Problem::new(408, "timeout", "the body stopped arriving");
        while let Some(frame) = timeout(PATIENCE, body.frame()).await.map_err(stopped)? {
            let frame = frame.map_err(|_| Problem::malformed("the body was cut short"))?;
            let data = frame.into_data().unwrap_or_default();
            if bytes.len() + data.len() > self.each {
                discard(body).await;
                return Err(too_large());
            }
            caller.seat.received(data.len());
            let Some(more) = self.claim(caller, data.len() as u32).await else {
                return Err(busy());
            };
            match &mut claim {
                Some(claim) => claim.merge(more),
                None => claim = Some(more),
            }
            bytes.extend_from_slice(&data);
        }
        Ok((bytes, claim))
    }

    /// Where strangers have used their memory up, those whose bodies have stalled give theirs back.
    async fn claim(&self, caller: &Caller, bytes: u32) -> Option<OwnedSemaphorePermit> {
        let memory = &self.memory[usize::from(caller.is_member)];
        loop {
            if let Ok(claim) = memory.clone().try_acquire_many_owned(bytes) {
                return Some(claim);
            }
            if caller.is_member || !caller.seat.drop_stalled_body() {
                return None;
            }
            tokio::time::sleep(CLOSING_TIME).await;
        }
    }
}

/// Closing a socket with unread bytes resets it, and the caller would never see why it was refused.
async fn discard(body: axum::body::Body) {
    let mut body = Limited::new(body, DISCARDED_BYTES);
    let read = async { while let Some(Ok(_)) = body.frame().await {} };
    timeout(DISCARDING_TIME, read).await.ok();
}
