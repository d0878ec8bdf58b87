//! New shares of the same people: for all three parties, or for one that has lost its own.

use veilmatch_kernels::{Backend, Field, Prg};

use crate::link::{Link, closing_on_failure};
use crate::session::{Session, Wire};
use crate::{Error, Parameters, PartyId, Record};

/// Adds a random line through zero. Each party would learn its slope from its own point anyway.
pub(crate) fn refreshed(parameters: &Parameters, me: PartyId, mut record: Record, coins: &mut Prg) -> Record {
    let field = parameters.field();
    for eye in record.eyes.iter_mut().flatten() {
        let slopes = coins.below(field.prime(), eye.len());
        Backend::best().update(eye, &slopes, |value, slope| field.add(value, field.mul(slope, me.point())));
    }
    Record { sharing: coins.uniform(1)[0], ..record }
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
        let context = blake3::derive_key("veilmatch dedup protocol 1 repair", &lost.point().to_le_bytes());
        let wire = closing_on_failure(link, || Session::agree(link, me, &context, rng))?.wire();
        Ok(Self { wire, field: parameters.field(), lost })
    }

    /// A survivor's part of the lost record. Both survivors go through the records in one order.
    pub fn part(&mut self, mut record: Record) -> Record {
        let (field, me) = (self.field, self.wire.me());
        let (other, sign) =
            if me.next() == self.lost { (me.previous(), 1) } else { (me.next(), field.element(-1)) };
        let from_other = |party: PartyId| field.sub(party.point(), other.point());
        let weight = field.mul(from_other(self.lost), field.inverse(from_other(me)));
        for eye in record.eyes.iter_mut().flatten() {
            let pad = self.wire.pad_below(other, field.prime(), eye.len());
            Backend::best()
                .update(eye, &pad, |value, pad| field.add(field.mul(value, weight), field.mul(pad, sign)));
        }
        record
    }

    /// The lost record, unless the survivors' parts are not of one sharing.
    pub fn join(&self, mut first: Record, second: &Record) -> Option<Record> {
        let shape = |record: &Record| {
            (record.sharing, record.eyes.each_ref().map(|eye| eye.as_ref().map(|eye| eye.len())))
        };
        (shape(&first) == shape(second)).then(|| {
            for (sum, part) in first.eyes.iter_mut().flatten().zip(second.eyes.iter().flatten()) {
                Backend::best().update(sum, part, |sum, part| self.field.add(sum, part));
            }
            first
        })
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
        (parameters, shares.unwrap().map(|share| Record { eyes: share.eyes, sharing: 1 }))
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
        let new = PartyId::ALL
            .map(|me| refreshed(&parameters, me, old[me.index()].clone(), &mut Prg::from_key(&[2; 16])));
        let open = |first, second| -> Vec<u16> {
            left(first).iter().zip(left(second)).map(|(&a, &b)| field.sub(field.add(a, a), b)).collect()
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
                let [first, second] =
                    lost.peers().map(|me| masks[me.index()].part(records[me.index()].clone()));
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
