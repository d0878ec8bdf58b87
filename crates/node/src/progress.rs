//! Telling work that is slow from work that has stalled.
//!
//! A call to a frozen disk or database never returns, so the thread that made it cannot say so.
//! It marks each step forward here, and another thread reads how long ago the last one was.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// How long work may stand still before it counts as stalled.
const STALL_TIME: Duration = Duration::from_secs(10);
/// How long a neighbour's word that it has stalled holds. It repeats that every second.
const HEARSAY_TIME: Duration = Duration::from_secs(3);

/// What a process is doing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Activity {
    /// Its own work.
    Working,
    /// A call to its store.
    UsingStorage,
    /// Waiting for a neighbour, who will say so if it stalls.
    Waiting,
}

/// One process's progress. Clones share it.
#[derive(Clone)]
pub struct Progress(Arc<Mutex<Latest>>);

struct Latest {
    name: String,
    activity: Activity,
    advanced: Instant,
    /// When it last read from a disk.
    read: Option<Instant>,
    neighbours_stall: Option<(Instant, String)>,
}

impl Progress {
    /// The progress of a process with this name, such as "node 2".
    pub fn new(name: String) -> Self {
        let latest = Latest {
            name,
            activity: Activity::Working,
            advanced: Instant::now(),
            read: None,
            neighbours_stall: None,
        };
        Self(Arc::new(Mutex::new(latest)))
    }

    fn latest(&self) -> MutexGuard<'_, Latest> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Marks a step forward.
    pub fn advance(&self) {
        self.latest().advanced = Instant::now();
    }

    /// Marks a step forward in reading from a disk, which neighbours may be waiting for in silence.
    pub fn advance_reading(&self) {
        let mut latest = self.latest();
        latest.advanced = Instant::now();
        latest.read = Some(latest.advanced);
    }

    /// Whether it has only just done that.
    pub fn is_reading(&self) -> bool {
        self.latest()
            .read
            .is_some_and(|read| read.elapsed() < HEARSAY_TIME)
    }

    /// Notes that a neighbour is reading, which this process's own work may be waiting for.
    pub fn hear_of_reading(&self) {
        let mut latest = self.latest();
        if latest.activity == Activity::Working {
            latest.advanced = Instant::now();
        }
    }

    /// Runs `work` as this activity. Its start and its end are both steps forward.
    pub fn during<T>(&self, activity: Activity, work: impl FnOnce() -> T) -> T {
        let before = self.turn_to(activity);
        let result = work();
        self.turn_to(before);
        result
    }

    fn turn_to(&self, activity: Activity) -> Activity {
        let mut latest = self.latest();
        latest.advanced = Instant::now();
        std::mem::replace(&mut latest.activity, activity)
    }

    /// Notes what a neighbour has just said of its own stall.
    pub fn hear_of_stall(&self, stall: String) {
        self.latest().neighbours_stall = Some((Instant::now(), stall));
    }

    /// Says how this process has stalled, if it has.
    pub fn own_stall(&self) -> Option<String> {
        let latest = self.latest();
        let still = latest.advanced.elapsed();
        if still < STALL_TIME {
            return None;
        }
        let cause = match latest.activity {
            Activity::Waiting => return None,
            Activity::UsingStorage => "its storage does not answer",
            Activity::Working => "its work, or a peer's, stands still",
        };
        Some(format!(
            "{} has made no progress for {} seconds: {cause}",
            latest.name,
            still.as_secs()
        ))
    }

    /// Says how this process or a neighbour has stalled, if one has.
    pub fn stall(&self) -> Option<String> {
        if let Some(own) = self.own_stall() {
            return Some(own);
        }
        let (heard, stall) = self.latest().neighbours_stall.clone()?;
        (heard.elapsed() < HEARSAY_TIME).then_some(stall)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stand_still(progress: &Progress, seconds: u64) {
        progress.latest().advanced -= Duration::from_secs(seconds);
    }

    #[test]
    fn only_standing_still_at_ones_own_work_is_a_stall() {
        let progress = Progress::new("node 2".to_owned());
        progress.during(Activity::UsingStorage, || {
            for _ in 0..100 {
                stand_still(&progress, 5);
                assert_eq!(progress.stall(), None);
                progress.advance();
            }
            stand_still(&progress, 11);
            progress.hear_of_reading();
            let stall = progress.stall().unwrap();
            assert!(
                stall.starts_with("node 2 has made no progress") && stall.contains("storage"),
                "{stall}"
            );
        });
        stand_still(&progress, 11);
        assert!(progress.stall().is_some());
        progress.hear_of_reading();
        assert_eq!(progress.stall(), None);
        progress.during(Activity::Waiting, || {
            stand_still(&progress, 11);
            assert_eq!(progress.stall(), None);
            progress.hear_of_stall("node 3 is stuck".to_owned());
            assert_eq!(progress.stall().as_deref(), Some("node 3 is stuck"));
            assert_eq!(progress.own_stall(), None);
        });
    }
}
