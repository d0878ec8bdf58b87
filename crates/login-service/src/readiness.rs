//! Whether the server could answer a login just now.

use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use veilmatch_node::{Problem, Result};

/// Anyone may ask, and a probe writes to disk, so its outcome serves for this long.
const FRESH_FOR: Duration = Duration::from_secs(1);
/// A probe that takes longer finds the storage stalled.
const PATIENCE: Duration = Duration::from_secs(2);

/// Why the server is not ready. Anyone may read it, so it names no file.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum NotReady {
    #[error("the configuration is unreadable")]
    Configuration,
    #[error(transparent)]
    Policy(Problem),
    #[error("the policy's shape has changed, which needs a restart")]
    Reshaped,
    #[error("the accounts cannot be read and written; the log says why")]
    Storage,
    #[error("the accounts' storage does not answer")]
    Stalled,
}

struct Probe {
    started: Instant,
    outcome: Option<Result<(), NotReady>>,
}

/// Probes the storage on a thread of its own, one probe at a time, so that a stall holds up no caller.
#[derive(Default)]
pub(crate) struct StorageCheck {
    last: Mutex<Option<Probe>>,
    finished: Condvar,
}

impl StorageCheck {
    pub fn run(
        self: &Arc<Self>,
        probe: impl FnOnce() -> Result<()> + Send + 'static,
    ) -> Result<(), NotReady> {
        let mut last = self.last.lock().unwrap_or_else(PoisonError::into_inner);
        last.take_if(|last| last.outcome.is_some() && last.started.elapsed() > FRESH_FOR);
        let current = last.get_or_insert_with(|| {
            let check = self.clone();
            thread::spawn(move || check.record(probe()));
            Probe {
                started: Instant::now(),
                outcome: None,
            }
        });
        let patience = PATIENCE.saturating_sub(current.started.elapsed());
        let outcome = |last: &Option<Probe>| last.as_ref()?.outcome.clone();
        let (last, _) = self
            .finished
            .wait_timeout_while(last, patience, |last| outcome(last).is_none())
            .unwrap_or_else(PoisonError::into_inner);
        outcome(&last).unwrap_or(Err(NotReady::Stalled))
    }

    fn record(&self, outcome: Result<()>) {
        let outcome = outcome.map_err(|cause| {
            tracing::error!(%cause, "the storage fails");
            NotReady::Storage
        });
        if let Some(probe) = &mut *self.last.lock().unwrap_or_else(PoisonError::into_inner) {
            probe.outcome = Some(outcome);
        }
        self.finished.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn a_stalled_probe_is_reported_and_not_joined_by_others() {
        let check = Arc::new(StorageCheck::default());
        let (release, released) = mpsc::channel::<()>();
        let stalling = move || {
            released.recv().ok();
            Ok(())
        };
        assert_eq!(check.run(stalling), Err(NotReady::Stalled));
        assert_eq!(check.run(|| Ok(())), Err(NotReady::Stalled));
        drop(release);
        assert!((0..600).any(|_| {
            thread::sleep(Duration::from_millis(100));
            check.run(|| Ok(())).is_ok()
        }));
    }
}
