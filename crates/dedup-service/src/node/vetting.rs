//! Each node's own judgement of the requests that are proposed to it.

use std::collections::HashMap;

use veilmatch_dedup::{Action, Batch};
use veilmatch_node::encoding::{Fixed, digest};
use veilmatch_node::keys::PublicKey;
use veilmatch_node::{Problem, Result};

use super::ledger::Ledger;
use crate::cluster::Cluster;
use crate::envelope::{Header, MAX_LIFETIME, Part};
use crate::operation::Operation;

/// For as many of the first `parts` as can share a batch, why each is refused, if it is.
pub(super) fn vet(
    ledger: &Ledger,
    cluster: &Cluster,
    parts: &[&Part],
    time: u64,
) -> Result<Vec<Option<Problem>>> {
    let mut refusals = Vec::new();
    let mut accepted: Vec<&Header> = Vec::new();
    let mut pending = HashMap::<PublicKey, u64>::new();
    for part in parts {
        let header = &part.header;
        let refusal = match part.sender(cluster) {
            Err(problem) => Some(problem),
            Ok(_) if !shares_batch(&accepted, header) => break,
            Ok(_) if let Some(problem) = untimely(ledger, header, time)? => Some(problem),
            Ok(station) if is_metered(header.operation) => {
                let usage = ledger.usage(&header.station, time)?;
                let (matches_left, answers_left) = (
                    station.matches.saturating_sub(usage.matches),
                    station.answers_per_day.saturating_sub(usage.answers_today),
                );
                let pending = pending.entry(header.station).or_default();
                let quota =
                    |what| Some(Problem::new(429, "quota", format!("station {} {what}", station.name)));
                if matches_left == 0 {
                    quota(format!(
                        "is stopped after {} matches, until the operators raise its limit",
                        usage.matches
                    ))
                } else if answers_left == 0 {
                    quota(format!("has had its {} answers for today", usage.answers_today))
                } else if *pending == matches_left.min(answers_left) {
                    // Whether this one fits the quota depends on how the earlier ones end.
                    break;
                } else {
                    *pending += 1;
                    None
                }
            }
            Ok(_) => None,
        };
        if refusal.is_none() {
            accepted.push(header);
        }
        refusals.push(refusal);
    }
    Ok(refusals)
}

/// Whether the operation can tell a station something about those who are enrolled.
pub(super) fn is_metered(operation: Operation) -> bool {
    matches!(operation, Operation::Enrol | Operation::Check | Operation::Verify | Operation::Replace)
}

fn shares_batch(earlier: &[&Header], header: &Header) -> bool {
    let Some(first) = earlier.first() else { return true };
    let same_kind = match header.operation {
        Operation::Delete => first.operation == Operation::Delete,
        operation => operation.action().and(first.operation.action()).is_some(),
    };
    let actions = earlier
        .iter()
        .map(|earlier| (earlier.operation.action().unwrap_or(Action::Check), earlier.id.as_str()));
    same_kind
        && Batch::has_room(actions, &header.id)
        && earlier.iter().all(|earlier| earlier.request != header.request)
}

fn untimely(ledger: &Ledger, header: &Header, time: u64) -> Result<Option<Problem>> {
    let stale = |name, since| {
        Problem::new(409, name, format!("the envelope was sealed before {since}; seal the request again"))
    };
    let stores = matches!(header.operation, Operation::Enrol | Operation::Replace | Operation::Import);
    Ok(if header.expires < time {
        Some(Problem::new(
            410,
            "expired",
            "the envelope has expired; seal it again, and check the station's clock",
        ))
    } else if header.expires - time > MAX_LIFETIME {
        Some(Problem::malformed("the envelope expires too far ahead; check the station's clock"))
    } else if ledger.handled(header)?.is_some() {
        Some(Problem::new(409, "replayed", "this envelope was handled before"))
    } else if header.operation.action().is_some() && header.epoch != ledger.calendar()?.epoch {
        Some(stale("stale", "a refresh"))
    } else if stores && ledger.deleted_since(header)? {
        Some(stale("deleted", "this id was deleted"))
    } else if header.operation == Operation::Backup && ledger.calendar()?.refresh_from.is_some() {
        Some(Problem::new(409, "refreshing", "a backup must wait until the refresh is done"))
    } else {
        None
    })
}

/// What a node was proposed, to compare with what the others were.
pub(super) fn proposal_digest(ledger: &Ledger, parts: &[&Part], time: u64, nonce: &Fixed<16>) -> Fixed<32> {
    let envelopes: Vec<u8> = parts.iter().flat_map(|part| part.digest().0).collect();
    digest("veilmatch dedup proposal 1", &[&ledger.position.history, &time.to_le_bytes(), nonce, &envelopes])
}
