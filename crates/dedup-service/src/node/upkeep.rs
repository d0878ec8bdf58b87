//! Backups and refreshes.

use std::time::Instant;

use veilmatch_dedup::MAX_BATCH;
use veilmatch_kernels::Prg;
use veilmatch_node::encoding::Fixed;
use veilmatch_node::store::Store;
use veilmatch_node::{Error, Problem, Result, files};

use super::engine::Engine;
use super::ledger::{Calendar, calendar_entry};
use super::mesh::Mesh;
use super::records::entries_of;
use super::{Shared, link_error};

const BACKUPS: &str = "backups";
const REFRESH_PIECE: usize = 2 * MAX_BATCH;

impl Engine {
    pub fn back_up(&self, epoch: u64) -> Result<String> {
        let (folder, name) = (
            self.shared.data.join(BACKUPS),
            format!("epoch-{epoch}-step-{}.sqlite", self.ledger.position.step),
        );
        files::create_folder(&folder)?;
        files::remove_unfinished(&folder)?;
        self.store.back_up(&folder.join(&name))?;
        Ok(name)
    }

    /// Gives the next few records new shares. The place is stored, so a crash only delays the rest.
    pub fn refresh_some(&mut self, mesh: &Mesh, nonce: &Fixed<16>) -> Result<()> {
        let (started, calendar, party) = (Instant::now(), self.ledger.calendar()?, &self.ledger.party);
        let first = calendar.refresh_from.ok_or_else(|| {
            Error::Unavailable("node 1 proposed a refresh that nobody asked for".to_owned())
        })?;
        let mut slots = party.catalogue.listed_from(first);
        let piece: Vec<_> = slots.by_ref().take(REFRESH_PIECE).collect();
        let mut entries =
            vec![calendar_entry(&Calendar { refresh_from: slots.next().map(|(slot, _)| slot), ..calendar })];
        drop(slots);
        let changes =
            party.refreshed(mesh, &self.others(), &piece, &mut Prg::from_os()).map_err(link_error)?;
        entries.extend(changes.into_iter().flat_map(|change| entries_of(&change)));
        self.take_step(mesh, nonce, &entries, started)
    }
}

/// A copy left on the host would keep the very shares that a refresh is meant to retire.
pub(super) fn old_shares(shared: &Shared) -> Option<Problem> {
    let folder = shared.data.join(BACKUPS);
    files::remove_unfinished(&folder).ok();
    let detail = if folder.read_dir().is_ok_and(|mut backups| backups.next().is_some()) {
        "backups of the old shares are still in the node's data folder; move them offline or erase them first"
    } else if shared.uses_postgres && Store::is_in(&shared.data) {
        "the store that the node was moved from is still in its data folder; erase it first"
    } else {
        return None;
    };
    Some(Problem::new(409, "old-backups", detail))
}
