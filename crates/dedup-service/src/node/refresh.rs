//! Giving every record new shares, a piece at a time.

use std::time::Instant;

use veilmatch_dedup::MAX_BATCH;
use veilmatch_kernels::Prg;
use veilmatch_node::encoding::Fixed;
use veilmatch_node::{Error, Result};

use super::engine::Engine;
use super::link_error;
use super::mesh::Mesh;
use crate::records::entries_of;

const REFRESH_PIECE: usize = 2 * MAX_BATCH;

impl Engine {
    /// Gives the next few records new shares. The place is stored, so a crash only delays the rest.
    pub fn refresh_some(&mut self, mesh: &Mesh, nonce: &Fixed<16>) -> Result<()> {
        let started = Instant::now();
        let party = &self.replica.party;
        let mut calendar = self.replica.public.calendar()?;
        let Some(first) = calendar.refresh_from else {
            return Err(Error::Unavailable("node 1 proposed a refresh that nobody asked for".to_owned()));
        };
        let mut piece: Vec<_> = party.catalogue.listed_from(first).take(REFRESH_PIECE + 1).collect();
        calendar.refresh_from = piece.get(REFRESH_PIECE).map(|&(slot, _)| slot);
        piece.truncate(REFRESH_PIECE);

        let changes =
            party.refreshed(mesh, &self.others(), &piece, &mut Prg::from_os()).map_err(link_error)?;
        let mut entries = vec![calendar.entry()];
        entries.extend(changes.into_iter().flat_map(|change| entries_of(&change)));
        self.take_step(mesh, nonce, &entries, started)?;
        self.report(None);
        Ok(())
    }
}
