//! From version 1 of the state to version 2.
//!
//! Version 1 counted steps as its store did, kept a request's status as a word, marked a deleted id
//! by its plain hash, and did not note when a record changed.

use serde::Deserialize;
use veilmatch_node::Result;
use veilmatch_node::encoding::Bytes;
use veilmatch_node::store::Entry;

use super::space::{ANSWERS, CALENDAR, CHANGES, DELETIONS};
use super::{Calendar, Deletion, FirstAnswer, MarkerKey, PublicState};
use crate::node::error::Inconsistency;

#[derive(Deserialize)]
struct FirstCalendar {
    time: u64,
    epoch: u64,
    refresh_from: Option<usize>,
}

impl PublicState {
    pub fn is_version_1(&self) -> bool {
        self.0.contains_key(&(CALENDAR, Vec::new()))
    }

    /// The deletions of a state of version 1. Each value starts with its step.
    pub fn version_1_deletions(&self) -> Result<Vec<Deletion>> {
        let deletion = |(key, step): (Vec<u8>, u64)| {
            let hash = key.try_into().map_err(|_| Inconsistency::DeletionHash)?;
            Ok(Deletion {
                step,
                id_hash: Bytes(hash),
                order: None,
            })
        };
        self.all(DELETIONS)?.into_iter().map(deletion).collect()
    }
}

/// The entries that upgrade a state whose store is at `step`. For each listed slot's key,
/// `written` has a step that is no earlier than the record's last change.
pub(crate) fn entries(
    state: &PublicState,
    step: u64,
    written: &[(Vec<u8>, u64)],
    key: &MarkerKey,
) -> Result<Vec<Entry>> {
    let Some(FirstCalendar {
        time,
        epoch,
        refresh_from,
    }) = state.get(CALENDAR, &[])?
    else {
        return Ok(Vec::new());
    };
    let marker_key_tag = Some(key.tag());
    let calendar = Calendar {
        step,
        time,
        epoch,
        refresh_from,
        marker_key_tag,
        ..Calendar::default()
    };
    let mut entries = vec![Entry::removal(CALENDAR, &[]), calendar.entry()];

    for (request, word) in state.all::<String>(ANSWERS)? {
        let status = serde_json::from_value(word.into()).map_err(Inconsistency::UnknownStatus)?;
        entries.push(Entry::set(
            ANSWERS,
            &request,
            &FirstAnswer {
                status,
                reason: None,
                step,
                time,
                envelope: None,
            },
        ));
    }
    entries.extend(state.forget_markers());
    entries.extend(
        state
            .version_1_deletions()?
            .iter()
            .map(|deletion| deletion.entry(key)),
    );
    entries.extend(
        written
            .iter()
            .map(|(slot, step)| Entry::set(CHANGES, slot, step)),
    );
    Ok(entries)
}
