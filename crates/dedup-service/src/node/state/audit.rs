//! Adding to the audit log, reading it and erasing ids from it. Only its head is kept in memory.

use veilmatch_node::Result;
use veilmatch_node::encoding::{Bytes, Fixed, decode, digest};
use veilmatch_node::store::{Entry, Store};

use super::PublicState;
use super::space::{AUDIT_HEAD, AUDIT_PAGES};
use crate::audit::{Event, Head, Line, Page, Subject};

/// A *run* is the pages that start within so many lines.
const RUN_LINES: u64 = 2048;

/// The page that a step is writing.
pub(crate) struct NewPage {
    page: Page,
    /// The step's tag, which is stored nowhere. The salts follow from it.
    seed: Fixed<32>,
}

impl NewPage {
    pub fn after(head: Head, seed: Fixed<32>) -> Self {
        Self {
            page: Page {
                after: head,
                lines: Vec::new(),
            },
            seed,
        }
    }

    /// Adds an event that is about no person.
    pub fn add(&mut self, event: Event) {
        let subject = Subject::Nobody;
        self.page.lines.push(Line { event, subject });
    }

    pub fn add_about(&mut self, id: &str, reason: &str, event: Event) {
        let place = (self.page.lines.len() as u64).to_le_bytes();
        let hash = digest("veilmatch dedup audit salt 1", &[&self.seed, &place]);
        let subject = Subject::Named {
            salt: Bytes(std::array::from_fn(|index| hash[index])),
            id: id.to_owned(),
            reason: reason.to_owned(),
        };
        self.page.lines.push(Line { event, subject });
    }

    /// None, if it has no lines.
    pub fn entries(self) -> Vec<Entry> {
        if self.page.lines.is_empty() {
            return Vec::new();
        }
        vec![page_entry(&self.page), head_entry(self.page.head())]
    }
}

pub(crate) fn page_entry(page: &Page) -> Entry {
    Entry::set(AUDIT_PAGES, &page.after.lines.to_be_bytes(), page)
}

pub(crate) fn head_entry(head: Head) -> Entry {
    Entry::set(AUDIT_HEAD, &[], &head)
}

impl PublicState {
    pub fn audit_head(&self) -> Result<Head> {
        Ok(self.get(AUDIT_HEAD, &[])?.unwrap_or(Head::EMPTY))
    }
}

/// The run of pages from this line on.
pub(crate) fn run_from(store: &Store, line: u64) -> Result<Vec<Page>> {
    let [first, end] = [line, line.saturating_add(RUN_LINES)].map(u64::to_be_bytes);
    let entries = store.range(AUDIT_PAGES, &first..&end)?;
    let page = |entry: &Entry| decode(entry.value.as_deref().unwrap_or_default());
    entries.iter().map(page).collect()
}

/// The whole log, a run at a time.
pub(crate) fn runs(store: &Store, head: Head) -> impl Iterator<Item = Result<Vec<Page>>> {
    let firsts = (0..head.lines).step_by(RUN_LINES as usize);
    firsts.map(|line| run_from(store, line))
}

/// The pages that change when the chosen lines lose their ids. `is_chosen` gets a line's number and its id.
pub(crate) fn erase(
    store: &Store,
    head: Head,
    mut is_chosen: impl FnMut(u64, &str) -> bool,
) -> Result<Vec<Entry>> {
    let mut changed = Vec::new();
    for run in runs(store, head) {
        for mut page in run? {
            let mut is_changed = false;
            for (number, line) in (page.after.lines..).zip(&mut page.lines) {
                if let Subject::Named { id, .. } = &line.subject
                    && is_chosen(number, id)
                {
                    line.subject.erase();
                    is_changed = true;
                }
            }
            if is_changed {
                changed.push(page_entry(&page));
            }
        }
    }
    Ok(changed)
}
