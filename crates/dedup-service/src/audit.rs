//! The audit log, as nodes store it and stations check it.
//!
//! Each line's hash covers the line before. It covers an id only through a salted commitment, so the id
//! and the salt can be erased, and the chain still holds.

use serde::{Deserialize, Serialize};
use veilmatch_node::encoding::{Bytes, Fixed, digest, encode};

/// What happened. This is kept for ever.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Event {
    pub time: u64,
    /// Empty where no station had a part.
    pub station: String,
    pub organisation: String,
    pub operation: String,
    pub outcome: String,
    /// It names no person.
    pub detail: String,
}

/// Whom an event was about.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Subject {
    Nobody,
    Named {
        salt: Fixed<16>,
        /// As it is listed.
        id: String,
        /// A reviewer's words, which may be about the person too.
        reason: String,
    },
    /// The commitment that is left of [`Self::Named`].
    Erased(Fixed<32>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Line {
    pub event: Event,
    pub subject: Subject,
}

/// The end of a log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Head {
    pub lines: u64,
    pub hash: Fixed<32>,
}

/// The lines of one step.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Page {
    /// The end of the log before them.
    pub after: Head,
    pub lines: Vec<Line>,
}

/// What one request for the log gets.
#[derive(Serialize, Deserialize)]
pub(crate) struct Extract {
    /// The end of the whole log.
    pub head: Head,
    pub pages: Vec<Page>,
}

impl Subject {
    fn commitment(&self) -> Fixed<32> {
        match self {
            Self::Nobody => Bytes([0; 32]),
            Self::Named { salt, id, reason } => digest(
                "veilmatch dedup audit subject 1",
                &[salt, id.as_bytes(), reason.as_bytes()],
            ),
            Self::Erased(commitment) => *commitment,
        }
    }

    #[cfg(feature = "server")]
    pub fn erase(&mut self) {
        if let Self::Named { .. } = self {
            *self = Self::Erased(self.commitment());
        }
    }
}

impl Head {
    pub const EMPTY: Self = Self {
        lines: 0,
        hash: Bytes([0; 32]),
    };

    /// The end of the log with a page added, unless the page belongs elsewhere.
    pub fn with(self, page: &Page) -> Option<Self> {
        (page.after == self).then(|| page.head())
    }
}

impl Page {
    /// The end of the log after it.
    pub fn head(&self) -> Head {
        let extend = |head: Head, line: &Line| Head {
            lines: head.lines.wrapping_add(1),
            hash: digest(
                "veilmatch dedup audit line 1",
                &[&head.hash, &encode(&line.event), &line.subject.commitment()],
            ),
        };
        self.lines.iter().fold(self.after, extend)
    }
}

#[cfg(all(test, feature = "server"))]
mod tests {
    use super::*;

    fn page() -> Page {
        let line = |id: &str| Line {
            event: Event {
                operation: "delete".to_owned(),
                ..Event::default()
            },
            subject: Subject::Named {
                salt: Bytes([7; 16]),
                id: id.to_owned(),
                reason: String::new(),
            },
        };
        Page {
            after: Head::EMPTY,
            lines: vec![line("a"), line("b")],
        }
    }

    #[test]
    fn erasing_an_id_is_the_one_change_that_leaves_the_head_alone() {
        let head = page().head();
        assert_eq!(
            head.hash.to_string(),
            "6XC9vZFWWScftRDGf/DcG6DIFFdy5J9+zvtBChYNs3s="
        );
        let head_after = |change: fn(&mut Vec<Line>)| {
            let mut page = page();
            change(&mut page.lines);
            page.head()
        };
        assert_eq!(head_after(|lines| lines[0].subject.erase()), head);
        assert_ne!(head_after(|lines| lines.swap(0, 1)), head);
        assert_ne!(head_after(|lines| lines[0].event.time = 1), head);
        assert_ne!(head_after(|lines| lines[0].subject = Subject::Nobody), head);
        assert_ne!(head_after(|lines| lines[0] = lines[1].clone()), head);
        assert_eq!(Head::EMPTY.with(&page()), Some(head));
        assert_eq!(head.with(&page()), None);
    }
}
