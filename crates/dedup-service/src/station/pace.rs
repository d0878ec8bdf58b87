//! How much to send at a time. A post that the link drops is sent again whole, so a slow link gets small ones.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

/// How long a post should spend on the link.
const POST_TIME: Duration = Duration::from_secs(5);
/// A link that connects and answers within this is taken to be fast, until a post shows otherwise.
const QUICK_ANSWER: Duration = Duration::from_millis(250);
const LEAST_BYTES: usize = 32 << 10;
const CAUTIOUS_BYTES: usize = 128 << 10;
/// Any batch of envelopes of version 2 fits in this.
const FAST_BYTES: usize = 4 << 20;
const MOST_BYTES: usize = 256 << 20;

/// The most bytes that the next post should have, or 0 while nothing is known of the link.
#[derive(Default)]
pub(super) struct Pace(AtomicUsize);

impl Pace {
    pub fn budget(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }

    fn set(&self, bytes: usize) {
        self.0
            .store(bytes.clamp(LEAST_BYTES, MOST_BYTES), Ordering::Relaxed);
    }

    pub fn is_known(&self) -> bool {
        self.budget() > 0
    }

    pub fn is_slow(&self) -> bool {
        self.budget() < FAST_BYTES
    }

    /// The first answer from the nodes sets the first post's size.
    pub fn note_status(&self, time: Duration) {
        if !self.is_known() {
            self.set(if time <= QUICK_ANSWER {
                MOST_BYTES
            } else {
                CAUTIOUS_BYTES
            });
        }
    }

    /// `time` leaves out the nodes' own work. A small post that was quick shows nothing.
    pub fn note_post(&self, bytes: usize, time: Duration) {
        let budget = self.budget();
        let fitting = (bytes as f64 * POST_TIME.div_duration_f64(time)) as usize;
        if time > POST_TIME {
            self.set(fitting);
        } else if 2 * bytes >= budget {
            self.set(fitting.clamp(budget, 4 * budget));
        }
    }

    /// The link may have dropped because the post outlasted it.
    pub fn note_loss(&self, bytes: usize, time: Duration) {
        if time > POST_TIME / 2 {
            self.set(self.budget().min(bytes) / 8);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The budget after some full posts on a link of this many bytes a second, with 600 ms of delay.
    fn settles_at(pace: &Pace, rate: f64) -> usize {
        for _ in 0..8 {
            let bytes = pace.budget();
            pace.note_post(bytes, Duration::from_secs_f64(0.6 + bytes as f64 / rate));
        }
        pace.budget()
    }

    #[test]
    fn posts_come_to_take_a_few_seconds_whatever_the_link_seemed_at_first() {
        for first_answer in [1, 1800].map(Duration::from_millis) {
            for rate in [16e3, 32e3, 1e7] {
                let pace = Pace::default();
                pace.note_status(first_answer);
                let seconds = settles_at(&pace, rate) as f64 / rate;
                assert!((4.0..5.0).contains(&seconds), "{seconds} at {rate}");
                assert_eq!(pace.is_slow(), rate < 1e6);
            }
        }
    }

    #[test]
    fn only_a_long_post_that_is_lost_makes_the_next_smaller() {
        let pace = Pace::default();
        pace.note_status(Duration::ZERO);
        pace.note_post(500, Duration::from_secs(1));
        pace.note_loss(3_200_000, Duration::from_millis(20));
        assert!(!pace.is_slow());
        pace.note_loss(3_200_000, Duration::from_secs(60));
        assert_eq!(pace.budget(), 400_000);
    }
}
