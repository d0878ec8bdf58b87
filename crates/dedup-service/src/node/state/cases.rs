//! Open cases. What is public about each is in memory, and its shares are on disk alone.

use serde::{Deserialize, Serialize};
use veilmatch_dedup::{Case, Catalogue, Parameters, Record, ReplicatedBits, XorShare};
use veilmatch_kernels::{LANES, Secret};
use veilmatch_node::Result;
use veilmatch_node::encoding::{Bytes, Hidden, decode, encode_padded};
use veilmatch_node::keys::PublicKey;
use veilmatch_node::store::{Entry, Store};

use super::records::{read_record, record_value};
use super::space::{CASE_IDS, CASE_RECORDS, CASE_REFRESH, CASE_SHORTLISTS, CASES, FOUND_SAME};
use super::{DAY, Marker, PublicState};
use crate::case::{CASE_DAYS, CaseKey};
use crate::node::error::Inconsistency;

/// What is public about a case.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct OpenCase {
    pub key: CaseKey,
    /// As it would be listed.
    pub id: String,
    /// The station that opened it, and its name at that time.
    pub station: PublicKey,
    pub station_name: String,
    pub opened: u64,
    /// The slots that its own step had filled before it.
    pub earlier_in_step: Vec<usize>,
    /// The fingerprint of the rules that it was compared under.
    pub rules: [u32; 12],
    /// Whether a decision has opened it again, with matches that an earlier listing does not show.
    pub is_reopened: bool,
}

impl OpenCase {
    pub fn has_expired(&self, time: u64) -> bool {
        self.opened + CASE_DAYS * DAY <= time
    }

    pub fn opening(&self, parameters: &Parameters, shares: &Case) -> Vec<Entry> {
        let mut entries = vec![
            Entry::set(CASES, &self.key.bytes(), self),
            Entry::set(CASE_IDS, self.id.as_bytes(), &self.key),
        ];
        entries.extend(share_entries(parameters, self.key, shares));
        entries
    }

    /// The entries that leave nothing of it.
    pub fn closing(&self) -> Vec<Entry> {
        let mut entries = vec![Entry::removal(CASE_IDS, self.id.as_bytes())];
        let key = self.key.bytes();
        entries.extend(
            [CASES, CASE_RECORDS, CASE_SHORTLISTS].map(|space| Entry::removal(space, &key)),
        );
        entries
    }

    /// A bit for each slot, set where the case was compared with the record that is there now, under these rules.
    pub fn reviewed(&self, parameters: &Parameters, changed_at: &[u64]) -> Vec<u32> {
        if self.rules != parameters.fingerprint() {
            return Vec::new();
        }
        let mut bits = vec![0; changed_at.len().div_ceil(LANES)];
        for (slot, &step) in changed_at.iter().enumerate() {
            let was_there = step < self.key.step
                || step == self.key.step && self.earlier_in_step.contains(&slot);
            bits[slot / LANES] |= u32::from(was_there) << (slot % LANES);
        }
        bits
    }
}

pub(crate) fn share_entries(parameters: &Parameters, key: CaseKey, shares: &Case) -> [Entry; 2] {
    let entry = |space, value| Entry {
        space,
        key: key.bytes(),
        value: Some(value),
    };
    [
        entry(CASE_RECORDS, record_value(parameters, "", &shares.record)),
        entry(CASE_SHORTLISTS, shortlist_value(&shares.shortlist)),
    ]
}

pub(crate) fn shortlist_value(ReplicatedBits { own, previous }: &ReplicatedBits) -> Secret<u8> {
    encode_padded(&[own, previous].map(|share| Bytes(Secret::<u8>::from(share.view()))))
}

fn stored(store: &Store, space: u8, key: CaseKey) -> Result<Secret<u8>> {
    let value = store.get(space, &key.bytes())?;
    value.ok_or_else(|| Inconsistency::MissingCase.into())
}

pub(crate) fn stored_record(
    store: &Store,
    parameters: &Parameters,
    key: CaseKey,
) -> Result<Record> {
    let (_, record) = read_record(parameters, &stored(store, CASE_RECORDS, key)?)?;
    Ok(record)
}

pub(crate) fn stored_shortlist(store: &Store, key: CaseKey) -> Result<ReplicatedBits> {
    let shares: [Hidden; 2] = decode(&stored(store, CASE_SHORTLISTS, key)?)?;
    let [own, previous] = shares.map(|bytes| XorShare::from_bytes(&bytes));
    Ok(ReplicatedBits { own, previous })
}

pub(crate) fn stored_shares(store: &Store, parameters: &Parameters, key: CaseKey) -> Result<Case> {
    Ok(Case {
        record: stored_record(store, parameters, key)?,
        shortlist: stored_shortlist(store, key)?,
    })
}

/// Notes that a reviewer found an id to be of someone who is enrolled already, or takes that back.
pub(crate) fn found_same_entry(marker: &Marker, is_same: bool) -> Entry {
    if is_same {
        Entry::set(FOUND_SAME, marker, &())
    } else {
        Entry::removal(FOUND_SAME, marker)
    }
}

/// Notes the first case that the epoch's refresh has yet to reach, or that it has reached them all.
pub(crate) fn refresh_entry(next: Option<CaseKey>) -> Entry {
    match next {
        Some(key) => Entry::set(CASE_REFRESH, &[], &key),
        None => Entry::removal(CASE_REFRESH, &[]),
    }
}

impl PublicState {
    pub fn case(&self, key: CaseKey) -> Result<Option<OpenCase>> {
        self.get(CASES, &key.bytes())
    }

    pub fn case_of(&self, id: &str) -> Result<Option<OpenCase>> {
        match self.get(CASE_IDS, id.as_bytes())? {
            Some(key) => self.case(key),
            None => Ok(None),
        }
    }

    /// Oldest first.
    pub fn cases_from(&self, first: CaseKey) -> impl Iterator<Item = Result<OpenCase>> {
        self.in_space_from(CASES, first.bytes())
            .map(|(_, value)| decode(value))
    }

    pub fn was_found_same(&self, marker: &Marker) -> Result<bool> {
        Ok(self.get::<()>(FOUND_SAME, marker)?.is_some())
    }

    pub fn next_case_to_refresh(&self) -> Result<Option<CaseKey>> {
        self.get(CASE_REFRESH, &[])
    }

    /// For each slot up to the last that is occupied, the step at which its record last changed.
    pub fn changes_by_slot(&self, catalogue: &Catalogue) -> Result<Vec<u64>> {
        let mut steps = Vec::new();
        for (slot, _) in catalogue.listed_from(0) {
            steps.resize(slot, 0);
            steps.push(self.changed_at(slot)?);
        }
        Ok(steps)
    }
}

#[cfg(test)]
mod tests {
    use veilmatch_dedup::Reveal;
    use veilmatch_templates::iris::{Layout, Rules};

    use super::*;

    #[test]
    fn a_review_covers_the_records_that_the_case_was_compared_with_and_no_others() {
        let parameters = |rotations| {
            let rules = Rules {
                rotations,
                ..Rules::default()
            };
            Parameters::new(Layout::IRIS_MPC, rules, Reveal::Bit).unwrap()
        };
        let case = OpenCase {
            rules: parameters(5).fingerprint(),
            is_reopened: false,
            key: CaseKey { step: 9, place: 0 },
            id: "twin".to_owned(),
            station: Bytes([0; 32]),
            station_name: String::new(),
            opened: 5,
            earlier_in_step: vec![1, 4],
        };
        // Slot 2 was filled later in the same step, and slot 4 has been replaced since.
        assert_eq!(
            case.reviewed(&parameters(5), &[8, 9, 9, 10, 10, 0]),
            [0b100011]
        );
        assert!(case.reviewed(&parameters(6), &[8]).is_empty());
        let end = 5 + CASE_DAYS * DAY;
        assert_eq!(
            [end - 1, end].map(|time| case.has_expired(time)),
            [false, true]
        );
    }
}
