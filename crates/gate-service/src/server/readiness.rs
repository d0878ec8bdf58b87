//! Whether a role could serve a request now.

use std::fmt::Display;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::time::{Duration, Instant};

use tokio::task::block_in_place;

use super::listener::Listener;
use crate::member::Member;

/// Anyone may ask, and a check writes to disk, so its result stands for this long.
const FRESH_TIME: Duration = Duration::from_secs(1);
const CHECK_TIME: Duration = Duration::from_secs(4);

/// Why not. Strangers may read it, so the details go to the log.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub(crate) enum Unready {
    #[error("the door file is unusable")]
    Door,
    #[error("the door file does not give this role's key")]
    Unlisted,
    #[error("the door file does not have the dealer's threshold tag")]
    Threshold,
    #[error("the references are unusable")]
    References,
    #[error("the stock folder cannot be written")]
    Stock,
    #[error("the verifier would not take a report")]
    Verifier,
    #[error("the data folder is unusable")]
    Data,
    #[error("the last result could not be passed on")]
    Output,
    #[error("the disk or another role has yet to answer")]
    Stalled,
}

impl Unready {
    /// For `map_err`: logs the cause.
    pub fn logged<E: Display>(self) -> impl FnOnce(E) -> Self {
        move |cause| {
            tracing::warn!(%cause, "not ready: {self}");
            self
        }
    }
}

struct State {
    last: Result<(), Unready>,
    finished: Option<Instant>,
    running_since: Option<Instant>,
}

/// Runs a role's check when asked, one at a time.
pub(crate) struct Readiness<D> {
    member: Arc<Member>,
    duty: Arc<D>,
    state: Mutex<State>,
}

impl<D: Listener> Readiness<D> {
    pub fn new(member: Arc<Member>, duty: Arc<D>) -> Arc<Self> {
        let state = State {
            last: Err(Unready::Stalled),
            finished: None,
            running_since: None,
        };
        Arc::new(Self {
            member,
            duty,
            state: Mutex::new(state),
        })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn get(self: &Arc<Self>) -> Result<(), Unready> {
        let mut state = self.state();
        if state
            .running_since
            .is_some_and(|since| since.elapsed() > CHECK_TIME)
        {
            return Err(Unready::Stalled);
        }
        if state.running_since.is_some()
            || state.finished.is_some_and(|at| at.elapsed() < FRESH_TIME)
        {
            return state.last;
        }
        state.running_since = Some(Instant::now());
        drop(state);

        let (sender, receiver) = mpsc::channel();
        let this = self.clone();
        tokio::spawn(async move {
            let last = this.check().await;
            *this.state() = State {
                last,
                finished: Some(Instant::now()),
                running_since: None,
            };
            sender.send(last).ok();
        });
        block_in_place(|| receiver.recv_timeout(CHECK_TIME)).unwrap_or(Err(Unready::Stalled))
    }

    async fn check(&self) -> Result<(), Unready> {
        let door = self.member.door().map_err(Unready::Door.logged())?;
        door.metric().map_err(Unready::Door.logged())?;
        if !D::is_given_to(&door, self.member.key.public()) {
            return Err(Unready::Unlisted);
        }
        self.duty.check(&door).await
    }
}
