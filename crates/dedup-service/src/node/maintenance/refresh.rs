//! Giving every record new shares, a piece at a time.

use veilmatch_dedup::{MAX_BATCH, Party};
use veilmatch_kernels::Prg;
use veilmatch_node::Result;
use veilmatch_node::store::Entry;

use crate::node::error::link_error;
use crate::node::peers::Peers;
use crate::node::state::records::entries_of;
use crate::node::state::replica::NodeReplica;
use crate::problem::PeerFault;

const REFRESH_PIECE: usize = 2 * MAX_BATCH;

/// The step that gives the next few records new shares. The place is stored, so a crash only delays the rest.
pub(crate) fn next_piece(peers: &Peers, replica: &NodeReplica) -> Result<Vec<Entry>> {
    let gallery = &replica.state.gallery;
    let mut calendar = replica.state.public.calendar()?;
    let Some(first) = calendar.refresh_from else {
        return Err(PeerFault::UnaskedRefresh.into());
    };
    let mut piece: Vec<_> = gallery
        .catalogue
        .listed_from(first)
        .take(REFRESH_PIECE + 1)
        .collect();
    calendar.refresh_from = piece.get(REFRESH_PIECE).map(|&(slot, _)| slot);
    piece.truncate(REFRESH_PIECE);

    let changes = Party::new(gallery, peers, &replica.other_shards())
        .refresh(&piece, &mut Prg::from_os())
        .map_err(link_error)?;
    let mut entries = vec![calendar.entry()];
    for change in changes {
        entries.extend(entries_of(&replica.state.parameters, &change));
    }
    Ok(entries)
}
