//! Rebuilding one node's data from the other two.

use veilmatch_dedup::{Change, Link, MAX_BATCH, PartyId, RepairMasks};
use veilmatch_node::encoding::{Bytes, Hidden};
use veilmatch_node::store::{Entry, Position};
use veilmatch_node::{Error, Result, files};

use super::engine::Engine;
use super::link_error;
use super::mesh::Mesh;
use crate::config::APPROVAL_FILE;
use crate::records::{entries_of, read_record, slot_of};
use crate::secrets::Secrets;
use crate::state::space::RECORDS;

/// How many entries that are not records, and so are small, go in one parcel.
const SMALL_ENTRIES: usize = 4096;

/// Entries on their way to a node under repair. Records in it are masked.
pub(super) type Parcel = Vec<(u8, Vec<u8>, Hidden)>;

impl Engine {
    pub fn repair(&mut self, mesh: &Mesh, mut masks: RepairMasks<'_>, lost: PartyId) -> Result<()> {
        let party = &self.replica.party;
        let (mut listed, mut public) = (party.catalogue.listed_from(0), self.replica.public.entries());
        let mut next_parcel = || -> Result<Parcel> {
            let (slots, listings): (Vec<_>, Vec<_>) = listed.by_ref().take(MAX_BATCH).unzip();
            let records =
                party.records_at(&self.others(), &slots).inspect_err(|error| mesh.close(error.clone()));
            let masked = slots.into_iter().zip(listings).zip(records.map_err(link_error)?).map(
                |((slot, listing), record)| {
                    let [record, _listing] = entries_of(&Change {
                        slot,
                        person: Some((listing.id().to_owned(), masks.part(record))),
                    });
                    record
                },
            );
            let entries = masked.chain(public.by_ref().take(SMALL_ENTRIES));
            Ok(entries
                .map(|entry| (entry.space, entry.key, Bytes(entry.value.unwrap_or_default())))
                .collect())
        };
        let mut parcel: Parcel = next_parcel()?;
        loop {
            self.cluster(mesh)?;
            mesh.tell(lost, &parcel)?;
            let was_last = parcel.is_empty();
            // Made while the lost node stores the one before.
            parcel = next_parcel()?;
            mesh.hear::<bool>(lost)?;
            if was_last {
                return files::remove_where(&self.shared.data, |name| name == APPROVAL_FILE);
            }
        }
    }

    /// Until the last parcel the store stays at the start, so an interrupted repair just begins again.
    pub fn be_repaired(&mut self, mesh: &Mesh, masks: &RepairMasks<'_>, position: Position) -> Result<()> {
        self.loaded = false;
        let mut secrets = Secrets::read(&self.store)?;
        if let Some(carried) = &mut secrets.carried {
            carried.is_from_repaired_node = true;
            secrets.write(&mut self.store)?;
        }
        self.store.reset()?;
        loop {
            let [first, second] = self.shared.me.peers().map(|peer| mesh.hear::<Parcel>(peer));
            let (first, second) = (first?, second?);
            let differ = || Error::Unavailable("the surviving nodes sent different data".to_owned());
            let count = Some(first.len()).filter(|&count| count == second.len()).ok_or_else(differ)?;
            let entries = first.into_iter().zip(second).map(|parts| {
                let [first, second] = <[_; 2]>::from(parts).map(|(space, key, value)| Entry {
                    space,
                    key,
                    value: Some(value.0),
                });
                if first.key != second.key {
                    return Err(differ());
                }
                if first.space != RECORDS {
                    return (first.value.as_deref() == second.value.as_deref())
                        .then(|| vec![first])
                        .ok_or_else(differ);
                }
                let [own, other] = [&first, &second].map(|part| {
                    read_record(&self.shared.parameters, part.value.as_deref().unwrap_or_default())
                });
                let ((id, own), (_, other)) = (own?, other?);
                let person = Some((id, masks.join(own, &other).ok_or_else(differ)?));
                Ok(entries_of(&Change { slot: slot_of(&first.key)?, person }).into())
            });
            let entries: Vec<Entry> = entries.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect();
            self.store.stage(position, &entries)?;
            if count == 0 {
                self.store.prepare(position, &[])?;
                self.store.commit()?;
            }
            self.shared.me.peers().into_iter().try_for_each(|peer| mesh.tell(peer, &true))?;
            if count == 0 {
                self.load()?;
                secrets.forget_keys_unless_of(self.replica.public.calendar()?.epoch);
                return secrets.write(&mut self.store);
            }
        }
    }
}
