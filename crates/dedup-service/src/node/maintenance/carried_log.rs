//! What was written in the audit log since a backup, which a restore would otherwise take back.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use veilmatch_node::Result;
use veilmatch_node::store::{Entry, Store};

use crate::audit::{Head, Page, Subject};
use crate::node::state::audit::{self, head_entry, page_entry};

/// One node's copy.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct CarriedLog {
    /// By their first lines.
    pages: BTreeMap<u64, Page>,
    /// The earlier lines whose ids have been erased.
    erased: BTreeSet<u64>,
}

/// The log that three nodes go on with.
pub(crate) struct KeptLog {
    pub entries: Vec<Entry>,
    pub head: Head,
    /// In words, for the restore's own line.
    pub provenance: String,
}

impl CarriedLog {
    /// Adds what a store whose log ends at `head` has, beyond a backup whose log has `backed_up` lines.
    pub fn read(&mut self, store: &Store, head: Head, backed_up: u64) -> Result<()> {
        for run in audit::runs(store, head) {
            for page in run? {
                for (number, line) in (page.after.lines..).zip(&page.lines) {
                    if let Subject::Erased(_) = line.subject {
                        self.erased.insert(number);
                    }
                }
                if page.after.lines >= backed_up {
                    self.pages.insert(page.after.lines, page);
                }
            }
        }
        Ok(())
    }

    /// The pages that follow on from `head`, and where they end.
    fn chain(&self, mut head: Head) -> (Vec<&Page>, Head) {
        let mut pages = Vec::new();
        while let Some(page) = self.pages.get(&head.lines)
            && let Some(next) = head.with(page).filter(|next| next.lines > head.lines)
        {
            pages.push(page);
            head = next;
        }
        (pages, head)
    }
}

/// Goes on from the restored log, which ends at `restored`, with the chain that the most nodes have
/// kept, or else the longest. An id that any node had erased stays erased.
pub(crate) fn keep(store: &Store, restored: Head, copies: &[CarriedLog; 3]) -> Result<KeptLog> {
    let chains = copies.each_ref().map(|copy| copy.chain(restored));
    let holders = |head: Head| -> Vec<String> {
        let holding = (1..)
            .zip(&chains)
            .filter(|(_, (_, theirs))| *theirs == head);
        holding.map(|(node, _): (u8, _)| node.to_string()).collect()
    };
    let (pages, head) = chains
        .iter()
        .max_by_key(|(pages, head)| (!pages.is_empty(), holders(*head).len(), *head))
        .expect("there are three");

    let is_erased = |number: u64| copies.iter().any(|copy| copy.erased.contains(&number));
    let mut entries = audit::erase(store, restored, |number, _| is_erased(number))?;
    for &page in pages {
        let mut page = page.clone();
        for (number, line) in (page.after.lines..).zip(&mut page.lines) {
            if is_erased(number) {
                line.subject.erase();
            }
        }
        entries.push(page_entry(&page));
    }
    entries.push(head_entry(*head));
    let provenance = match head.lines - restored.lines {
        0 => "no node had any entry since the backup".to_owned(),
        lines => format!(
            "the {lines} entries since the backup were kept by node {}",
            holders(*head).join(", ")
        ),
    };
    Ok(KeptLog {
        entries,
        head: *head,
        provenance,
    })
}
