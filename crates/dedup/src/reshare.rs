//! New shares of the same people: for all three parties, or for one that has lost its own.

use veilmatch_kernels::{Field, Prg};
use veilmatch_mpc::{Error, Link, Message, PartyId, Session, Wire, closing_on_failure};

use crate::{Case, Change, Listing, Parameters, Party, Record};

impl Party<'_> {
    /// Fresh shares for these slots, which do not combine with the old ones.
    pub fn refresh(
        &self,
        slots: &[(usize, &Listing)],
        rng: &mut Prg,
    ) -> Result<Vec<Change>, Error> {
        closing_on_failure(self.link, || {
            let mut wire = self.session(&[], rng)?.wire();
            let numbers: Vec<_> = slots.iter().map(|&(slot, _)| slot).collect();
            let records = self.gallery.records_at(self.shards, &numbers)?;
            let field = self.parameters().field();
            let me = wire.me();
            let jobs = slots
                .iter()
                .zip(records)
                .map(|(listed, record)| (listed, record, wire.coins().fork()));
            Ok(self
                .workers()
                .map(jobs, |(&(slot, listing), record, mut coins)| {
                    let record = refreshed(field, me, record, &mut coins);
                    Change {
                        slot,
                        person: Some((listing.id().to_owned(), record)),
                    }
                }))
        })
    }

    /// The same for cases.
    pub fn refresh_cases(&self, cases: Vec<Case>, rng: &mut Prg) -> Result<Vec<Case>, Error> {
        closing_on_failure(self.link, || {
            let mut wire = self.session(&[], rng)?.wire();
            // A party with an older share would otherwise make it look new.
            let sharings: Vec<u64> = cases.iter().map(|case| case.record.sharing).collect();
            let sharings = Message::from(bytemuck::cast_slice(&sharings));
            if wire
                .exchange(&sharings)?
                .iter()
                .any(|theirs| **theirs != *sharings)
            {
                return Err(Error::Stale(0));
            }
            let (records, shortlists): (Vec<_>, Vec<_>) = cases
                .into_iter()
                .map(|case| (case.record, case.shortlist.own))
                .unzip();
            let shortlists = wire.replicate(shortlists)?;
            let field = self.parameters().field();
            let me = wire.me();
            let renew = |(record, shortlist)| Case {
                record: refreshed(field, me, record, wire.coins()),
                shortlist,
            };
            Ok(records.into_iter().zip(shortlists).map(renew).collect())
        })
    }
}

pub(crate) fn refreshed(field: Field, me: PartyId, mut record: Record, coins: &mut Prg) -> Record {
    for (share, field) in record.shares_mut(field) {
        share.refresh(field, me, coins);
    }
    Record {
        sharing: coins.uniform(1)[0],
        ..record
    }
}

/// Rebuilds a lost party's records from the other two, so that it learns only its own shares.
pub struct RepairMasks<'a> {
    wire: Wire<'a>,
    field: Field,
    lost: PartyId,
}

impl<'a> RepairMasks<'a> {
    /// All three parties call this together.
    pub fn agree(
        link: &'a dyn Link,
        parameters: &Parameters,
        me: PartyId,
        lost: PartyId,
        rng: &mut Prg,
    ) -> Result<Self, Error> {
        let context = blake3::derive_key(
            "veilmatch dedup protocol 1 repair",
            &lost.point().to_le_bytes(),
        );
        let wire = closing_on_failure(link, || Session::agree(link, me, &context, rng))?.wire();
        Ok(Self {
            wire,
            field: parameters.field(),
            lost,
        })
    }

    /// A survivor's part of the lost record. Both survivors go through the records in one order.
    pub fn part(&mut self, mut record: Record) -> Record {
        for (share, field) in record.shares_mut(self.field) {
            share.mask_for_repair(field, &mut self.wire, self.lost);
        }
        record
    }

    /// The lost record, unless the survivors' parts are not of one sharing.
    pub fn join(&self, mut first: Record, second: &Record) -> Option<Record> {
        let lengths = |record: &Record| record.shares().map(|share| share.map(|share| share.len()));
        if first.sharing != second.sharing || lengths(&first) != lengths(second) {
            return None;
        }
        let parts = second.shares().into_iter().flatten();
        for ((share, field), part) in first.shares_mut(self.field).zip(parts) {
            share.join_repair(field, part);
        }
        Some(first)
    }
}

#[cfg(test)]
mod tests {
    use veilmatch_templates::iris::{Layout, Rules, Synthesizer};

    use super::*;
    use crate::{MemoryLink, PersonShare, Reveal, on_each_party};

    fn records() -> (Parameters, [Record; 3]) {
        let parameters = Parameters::new(Layout::IRIS_MPC, Rules::default(), Reveal::Bit).unwrap();
        let shares = PersonShare::split(
            &parameters,
            &Synthesizer::new(Layout::IRIS_MPC, 1).person(1),
            &mut Prg::from_key(&[1; 16]),
        );
        (
            parameters,
            shares.unwrap().map(|share| Record {
                eyes: share.eyes,
                face: None,
                sharing: 1,
            }),
        )
    }

    fn left(record: &Record) -> &[u16] {
        record.eyes[0].as_ref().unwrap()
    }

    fn agreeing(a: &[u16], b: &[u16]) -> usize {
        a.iter().zip(b).filter(|(a, b)| a == b).count()
    }

    #[test]
    fn a_share_stolen_before_a_refresh_is_worthless_after_it() {
        let (parameters, old) = records();
        let field = parameters.field();
        let new = PartyId::ALL.map(|me| {
            refreshed(
                field,
                me,
                old[me.index()].clone(),
                &mut Prg::from_key(&[2; 16]),
            )
        });
        let open = |first, second| -> Vec<u16> {
            left(first)
                .iter()
                .zip(left(second))
                .map(|(&a, &b)| field.sub(field.add(a, a), b))
                .collect()
        };
        assert_eq!(open(&new[0], &new[1]), open(&old[0], &old[1]));
        assert!(agreeing(&open(&old[0], &new[1]), &open(&old[0], &old[1])) < 10);
    }

    #[test]
    fn repair_gives_the_lost_share_from_parts_that_are_freshly_masked() {
        let (parameters, records) = records();
        for lost in PartyId::ALL {
            let repair = || {
                let links = MemoryLink::triple();
                let mut masks = on_each_party(links.each_ref(), |me, link| {
                    RepairMasks::agree(link, &parameters, me, lost, &mut Prg::from_os())
                })
                .unwrap();
                let [first, second] = lost
                    .peers()
                    .map(|me| masks[me.index()].part(records[me.index()].clone()));
                assert_eq!(
                    left(&masks[lost.index()].join(first.clone(), &second).unwrap()),
                    left(&records[lost.index()])
                );
                first
            };
            assert!(agreeing(left(&repair()), left(&repair())) < 20);
        }
    }
}
