//! Giving every record new shares, a piece at a time.

use veilmatch_dedup::{MAX_BATCH, Party};
use veilmatch_kernels::Prg;
use veilmatch_node::Result;
use veilmatch_node::store::Entry;

use crate::node::error::link_error;
use crate::node::peers::Peers;
use crate::node::state::cases::{refresh_entry, share_entries, stored_shares};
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

    let shards = replica.other_shards();
    let party = Party::new(gallery, peers, &shards);
    let mut entries = Vec::new();
    if calendar.refresh_from.is_none() && next_cases(&party, replica, &mut entries)? {
        // It is past every record, and it rises, which shows progress.
        calendar.refresh_from = Some(1 + piece.last().map_or(first, |&(slot, _)| slot));
    }
    let changes = party
        .refresh(&piece, &mut Prg::from_os())
        .map_err(link_error)?;
    entries.push(calendar.entry());
    for change in changes {
        entries.extend(entries_of(&replica.state.parameters, &change));
    }
    Ok(entries)
}

/// Adds the entries that give the next few cases new shares, and says whether any are left.
fn next_cases(party: &Party<'_>, replica: &NodeReplica, entries: &mut Vec<Entry>) -> Result<bool> {
    let state = &replica.state;
    let Some(first) = state.public.next_case_to_refresh()? else {
        return Ok(false);
    };
    let mut keys = state.public.cases_from(first).map(|case| Ok(case?.key));
    let piece: Vec<_> = keys.by_ref().take(REFRESH_PIECE).collect::<Result<_>>()?;
    let next = keys.next().transpose()?;

    let stored = |&key| stored_shares(&replica.store, &state.parameters, key);
    let cases = piece.iter().map(stored).collect::<Result<_>>()?;
    let cases = party
        .refresh_cases(cases, &mut Prg::from_os())
        .map_err(link_error)?;
    for (key, case) in piece.into_iter().zip(cases) {
        entries.extend(share_entries(&state.parameters, key, &case));
    }
    entries.push(refresh_entry(next));
    Ok(next.is_some())
}
