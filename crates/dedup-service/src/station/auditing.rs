//! Reading the audit log, and checking its chain against all three nodes.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use veilmatch_node::Result;
use veilmatch_node::encoding::decode_message;

use super::{Station, timestamp};
use crate::audit::{Extract, Head, Line, Subject};
use crate::operation::Operation;
use crate::organisation::Organisation;
use crate::problem::PeerFault;

/// One thing that was done.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct AuditEntry {
    /// When.
    pub time: Timestamp,
    /// The station that did it or, for a change of members, that it was done to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub station: Option<String>,
    /// The command's name, or `members`, `rules` or `expire`.
    pub operation: String,
    /// Whom it was about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// How it ended.
    pub outcome: String,
    /// That station's organisation.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub organisation: Option<String>,
    /// Such as `same` or `different`, for a decision.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    /// A reviewer's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// Whether it had an id, which has been erased.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub erased: bool,
    /// Its place in the log, from 1.
    pub number: u64,
}

/// Which entries are wanted. The whole chain is checked all the same.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct AuditFilter {
    /// From this time on.
    pub since: Option<Timestamp>,
    /// Before this time.
    pub until: Option<Timestamp>,
    /// A station's name.
    pub station: Option<String>,
    /// An id, as entries write it.
    pub id: Option<String>,
}

impl AuditFilter {
    fn passes(&self, entry: &AuditEntry) -> bool {
        self.since.is_none_or(|since| since <= entry.time)
            && self.until.is_none_or(|until| entry.time < until)
            && (self.station.is_none() || self.station == entry.station)
            && (self.id.is_none() || self.id == entry.id)
    }
}

/// How far a reading of the log has come.
#[derive(Clone, Debug)]
pub struct AuditCursor {
    filter: AuditFilter,
    checked: Head,
    is_done: bool,
}

impl AuditCursor {
    /// At the start of the log.
    pub fn new(filter: AuditFilter) -> Self {
        Self {
            filter,
            checked: Head::EMPTY,
            is_done: false,
        }
    }

    /// How many entries have been checked, wanted or not.
    pub fn checked(&self) -> u64 {
        self.checked.lines
    }

    /// The hash of all those.
    pub fn hash(&self) -> String {
        self.checked.hash.hex()
    }

    /// Goes past an extract, if it follows on.
    fn advance(&mut self, extract: &Extract) -> Result<(), PeerFault> {
        let start = self.checked;
        for page in &extract.pages {
            let broken = PeerFault::BrokenChain(self.checked.lines);
            self.checked = self.checked.with(page).ok_or(broken)?;
        }
        self.is_done = self.checked == extract.head;
        if !self.is_done && (self.checked == start || self.checked.lines >= extract.head.lines) {
            return Err(PeerFault::BrokenChain(self.checked.lines));
        }
        Ok(())
    }
}

impl Station {
    /// The wanted entries of the next few thousand, which all three nodes have signed. It gives None once
    /// the chain has been checked to its end.
    pub fn audit(&self, cursor: &mut AuditCursor) -> Result<Option<Vec<AuditEntry>>> {
        if cursor.is_done {
            return Ok(None);
        }
        let before = cursor.checked();
        let reading = self.read(Operation::Audit, &before.to_string())?;
        let extract: Extract = decode_message(&reading.common)?;
        cursor.advance(&extract)?;
        let lines = extract.pages.into_iter().flat_map(|page| page.lines);
        let entries = (before + 1..)
            .zip(lines)
            .map(|(number, line)| self.entry(&reading.reader, number, line));
        Ok(Some(
            entries
                .filter(|entry| cursor.filter.passes(entry))
                .collect(),
        ))
    }

    fn entry(
        &self,
        reader: &Organisation,
        number: u64,
        Line { event, subject }: Line,
    ) -> AuditEntry {
        let unless_empty = |text: String| (!text.is_empty()).then_some(text);
        let mut entry = AuditEntry {
            time: timestamp(event.time),
            station: unless_empty(event.station),
            operation: event.operation,
            id: None,
            outcome: event.outcome,
            organisation: unless_empty(event.organisation),
            detail: unless_empty(event.detail),
            reason: None,
            erased: matches!(subject, Subject::Erased(_)),
            number,
        };
        if let Subject::Named { id, reason, .. } = subject {
            entry.id = Some(self.written(reader, &id));
            entry.reason = unless_empty(reason);
        }
        entry
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::audit::{Event, Page};

    #[test]
    fn a_log_with_a_page_missing_altered_or_added_does_not_check() {
        let mut head = Head::EMPTY;
        let pages = [1, 2, 3].map(|time| {
            let line = Line {
                event: Event {
                    time,
                    ..Event::default()
                },
                subject: Subject::Nobody,
            };
            let page = Page {
                after: head,
                lines: vec![line],
            };
            head = page.head();
            page
        });
        let checks = |change: fn(&mut Extract)| {
            let mut extract = Extract {
                head,
                pages: pages.to_vec(),
            };
            change(&mut extract);
            let mut cursor = AuditCursor::new(AuditFilter::default());
            cursor.advance(&extract).map(|()| cursor.is_done)
        };
        assert_eq!(checks(|_| {}), Ok(true));
        assert_eq!(checks(|extract| extract.pages.truncate(2)), Ok(false));
        let broken = |line| Err(PeerFault::BrokenChain(line));
        assert_eq!(checks(|extract| extract.pages.clear()), broken(0));
        assert_eq!(checks(|extract| drop(extract.pages.remove(1))), broken(1));
        assert_eq!(
            checks(|extract| extract.pages[0].lines[0].event.time = 9),
            broken(1)
        );
        assert_eq!(
            checks(|extract| extract.pages[2].lines[0].event.time = 9),
            broken(3)
        );
        assert_eq!(
            checks(|extract| extract.head = extract.pages[2].after),
            broken(3)
        );
    }
}
