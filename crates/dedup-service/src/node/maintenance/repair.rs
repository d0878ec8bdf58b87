//! Rebuilding one node's data from the other two.

use veilmatch_dedup::{
    Change, Link, MAX_BATCH, Parameters, PartyId, RepairMasks, ReplicatedBits, XorShare,
};
use veilmatch_node::encoding::{Bytes, Hidden};
use veilmatch_node::store::{Entry, Position};
use veilmatch_node::{Result, config, files};

use crate::case::CaseKey;
use crate::node::Shared;
use crate::node::config::{APPROVAL_FILE, Approval};
use crate::node::error::link_error;
use crate::node::peers::Peers;
use crate::node::state::audit::{self, page_entry};
use crate::node::state::cases::{shortlist_value, stored_shares};
use crate::node::state::records::{entries_of, read_sent_record, record_value, slot_of};
use crate::node::state::replica::NodeReplica;
use crate::node::state::secrets::Secrets;
use crate::node::state::space::{CASE_RECORDS, CASE_SHORTLISTS, RECORDS};
use crate::problem::PeerFault;

/// How many entries that are not records, and so are small, go in one piece.
const SMALL_ENTRIES: usize = 4096;

/// Entries on their way to a node under repair, each a space, a key and a value. Records in it are masked.
pub(crate) type RepairPiece = Vec<(u8, Vec<u8>, Hidden)>;

/// The peer whose repair this node's operator has approved, for the key that it has proved.
pub(crate) fn approved(shared: &Shared, peers: &Peers) -> Option<PartyId> {
    let approval: Approval = config::read(&shared.data.join(APPROVAL_FILE)).ok()?;
    let is_approved =
        |&peer: &PartyId| peer.point() == approval.node && peers.key_of(peer) == Some(approval.key);
    shared.me.peers().into_iter().find(is_approved)
}

/// A survivor's side. An empty piece ends it.
pub(crate) fn send(
    shared: &Shared,
    peers: &Peers,
    replica: &NodeReplica,
    mut masks: RepairMasks<'_>,
    lost: PartyId,
) -> Result<()> {
    let gallery = &replica.state.gallery;
    let mut listed = gallery.catalogue.listed_from(0);
    let mut public = replica.state.public.entries();
    let mut cases = replica.state.public.cases_from(CaseKey::default());
    let mut log = audit::runs(&replica.store, replica.state.public.audit_head()?);
    let parameters = &replica.state.parameters;
    let mut next_piece = || -> Result<RepairPiece> {
        let listings: Vec<_> = listed.by_ref().take(MAX_BATCH).collect();
        let slots: Vec<usize> = listings.iter().map(|&(slot, _)| slot).collect();
        let records = gallery.records_at(&replica.other_shards(), &slots);
        if let Err(error) = &records {
            peers.close(error.clone());
        }
        let mut entries = Vec::new();
        for ((slot, listing), record) in listings.into_iter().zip(records.map_err(link_error)?) {
            let person = Some((listing.id().to_owned(), masks.part(record)));
            let [masked, _listing] = entries_of(parameters, &Change { slot, person });
            entries.push(masked);
        }
        for case in cases.by_ref().take(MAX_BATCH) {
            let key = case?.key;
            let case = stored_shares(&replica.store, parameters, key)?;
            let record = record_value(parameters, "", &masks.part(case.record));
            let shortlist = case.shortlist.shared_with(shared.me, lost).view().into();
            for (space, value) in [(CASE_RECORDS, record), (CASE_SHORTLISTS, shortlist)] {
                entries.push(Entry {
                    space,
                    key: key.bytes(),
                    value: Some(value),
                });
            }
        }
        // A run within one long page is empty, and an empty piece would end the repair.
        if let Some(run) = log.find(|run| !run.as_ref().is_ok_and(Vec::is_empty)) {
            entries.extend(run?.iter().map(page_entry));
        }
        entries.extend(public.by_ref().take(SMALL_ENTRIES));
        let pack = |entry: Entry| {
            (
                entry.space,
                entry.key,
                Bytes(entry.value.unwrap_or_default()),
            )
        };
        Ok(entries.into_iter().map(pack).collect())
    };
    let mut piece = next_piece()?;
    loop {
        shared.cluster_with(peers)?;
        peers.tell(lost, &piece)?;
        let was_last = piece.is_empty();
        // Made while the lost node stores the one before.
        piece = next_piece()?;
        peers.hear::<bool>(lost)?;
        if was_last {
            return files::remove_where(&shared.data, |name| name == APPROVAL_FILE);
        }
    }
}

/// The lost node's side. Until the last piece nothing is committed, so an interrupted repair just begins again.
pub(crate) fn receive(
    shared: &Shared,
    peers: &Peers,
    replica: &mut NodeReplica,
    masks: &RepairMasks<'_>,
    position: Position,
) -> Result<()> {
    replica.unload();
    let store = &mut replica.store;
    let mut secrets = Secrets::read(store)?;
    if let Some(carried) = &mut secrets.carried {
        carried.is_from_repaired_node = true;
        secrets.write(store)?;
    }
    store.reset()?;
    loop {
        let [first, second] = shared.me.peers().map(|peer| peers.hear(peer));
        let entries = join(&shared.parameters, masks, first?, second?)?;
        store.stage(position, &entries)?;
        if entries.is_empty() {
            store.prepare(position, &[])?;
            store.commit()?;
            return peers.tell_both(&true);
        }
        peers.tell_both(&true)?;
    }
}

/// The entries that two survivors' pieces stand for. All but the shares must be the same in both.
fn join(
    parameters: &Parameters,
    masks: &RepairMasks<'_>,
    first: RepairPiece,
    second: RepairPiece,
) -> Result<Vec<Entry>> {
    if first.len() != second.len() {
        return Err(PeerFault::SurvivorsDiffer.into());
    }
    let mut entries = Vec::new();
    for ((space, key, value), (_, other_key, other_value)) in first.into_iter().zip(second) {
        if key != other_key {
            return Err(PeerFault::SurvivorsDiffer.into());
        }
        let joined_record = || -> Result<_> {
            let (id, part) = read_sent_record(parameters, &value)?;
            let (_, other_part) = read_sent_record(parameters, &other_value)?;
            let record = masks.join(part, &other_part);
            Ok((id, record.ok_or(PeerFault::SurvivorsDiffer)?))
        };
        let value = match space {
            RECORDS => {
                let change = Change {
                    slot: slot_of(&key)?,
                    person: Some(joined_record()?),
                };
                entries.extend(entries_of(parameters, &change));
                continue;
            }
            CASE_RECORDS => record_value(parameters, "", &joined_record()?.1),
            CASE_SHORTLISTS if value.len() == other_value.len() => {
                let shares = [&value, &other_value].map(|bytes| XorShare::from_bytes(bytes));
                shortlist_value(&ReplicatedBits::repaired(shares))
            }
            _ if *value == *other_value => value.0,
            _ => return Err(PeerFault::SurvivorsDiffer.into()),
        };
        entries.push(Entry {
            space,
            key,
            value: Some(value),
        });
    }
    Ok(entries)
}

/// The end of a repair, once the new data is loaded.
pub(crate) fn forget_stale_keys(replica: &mut NodeReplica) -> Result<()> {
    let mut secrets = Secrets::read(&replica.store)?;
    secrets.forget_keys_unless_of(replica.state.public.calendar()?.epoch);
    secrets.write(&mut replica.store)
}
