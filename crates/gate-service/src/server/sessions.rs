//! The sessions that an agent has open.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use veilmatch_node::Problem;
use veilmatch_node::keys::PublicKey;

use crate::messages::{Edition, SessionId};

const SESSION_TIME: Duration = Duration::from_secs(120);
const MAX_SESSIONS: usize = 4096;

/// The sensor, and the id that it gave.
type Name = (PublicKey, SessionId);

pub(crate) struct Session<S> {
    pub started: Instant,
    pub edition: Edition,
    pub stage: S,
}

impl<S> Session<S> {
    fn is_live(&self) -> bool {
        self.started.elapsed() < SESSION_TIME
    }
}

pub(crate) struct Sessions<S>(Mutex<HashMap<Name, Session<S>>>);

impl<S> Sessions<S> {
    pub fn new() -> Self {
        Self(Mutex::default())
    }

    fn table(&self) -> MutexGuard<'_, HashMap<Name, Session<S>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A session whose references have changed has ended, so that a removed face never opens the door.
    pub fn take(&self, name: &Name, edition: Edition) -> Option<Session<S>> {
        self.table()
            .remove(name)
            .filter(|session| session.is_live() && session.edition == edition)
    }

    pub fn keep(&self, name: Name, session: Session<S>) -> Result<(), Problem> {
        let mut table = self.table();
        table.retain(|_, session| session.is_live());
        if table.len() >= MAX_SESSIONS {
            return Err(Problem::unavailable("too many sessions are open"));
        }
        table.insert(name, session);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use veilmatch_node::encoding::Bytes;

    use super::*;

    const EDITION: Edition = Edition {
        version: Bytes([1; 32]),
        references: 1,
    };

    fn open(sessions: &Sessions<()>, age: Duration) -> Result<Name, Problem> {
        let name = (Bytes([0; 32]), SessionId::random());
        sessions.keep(
            name,
            Session {
                started: Instant::now() - age,
                edition: EDITION,
                stage: (),
            },
        )?;
        Ok(name)
    }

    #[test]
    fn a_session_ends_when_it_is_taken_or_old() {
        let sessions = Sessions::new();
        let fresh = open(&sessions, Duration::ZERO).unwrap();
        assert!(sessions.take(&fresh, EDITION).is_some());
        assert!(sessions.take(&fresh, EDITION).is_none());
        let old = open(&sessions, SESSION_TIME).unwrap();
        assert!(sessions.take(&old, EDITION).is_none());
    }

    #[test]
    fn only_so_many_live_sessions_are_kept() {
        let sessions = Sessions::new();
        open(&sessions, SESSION_TIME).unwrap();
        for _ in 0..MAX_SESSIONS {
            open(&sessions, Duration::ZERO).unwrap();
        }
        assert!(open(&sessions, Duration::ZERO).is_err());
    }
}
