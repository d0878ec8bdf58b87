//! Carrying out a batch of requests.

use std::collections::BTreeMap;
use std::time::Instant;

use veilmatch_dedup::{Batch, Decision, PersonShare, Request, Verdict};
use veilmatch_kernels::{Prg, threads};
use veilmatch_node::encoding::Fixed;
use veilmatch_node::process::now;
use veilmatch_node::store::Entry;
use veilmatch_node::{Error, Problem, Result};

use super::engine::{Engine, Results};
use super::ledger::{Calendar, calendar_entry, handled_entry, usage_entry};
use super::link_error;
use super::mesh::Mesh;
use super::records::entries_of;
use super::upkeep::old_shares;
use super::vetting::{is_metered, proposal_digest, vet};
use crate::cluster::Cluster;
use crate::envelope::{Header, Part};
use crate::operation::{Operation, Status};
use crate::reply::Reply;

/// How far node 1's clock may be from another node's, in seconds.
const MAX_CLOCK_SKEW: u64 = 300;
/// A request that all three nodes accept.
type Accepted<'a> = (&'a Header, Option<PersonShare>);

impl Engine {
    /// Results for as many of the first `parts` as every node can take in one batch.
    pub fn run_batch(
        &mut self,
        mesh: &Mesh,
        cluster: &Cluster,
        parts: &[&Part],
        time: u64,
        nonce: &Fixed<16>,
    ) -> Result<Results> {
        let started = Instant::now();
        if time.abs_diff(now()) > MAX_CLOCK_SKEW {
            return Err(Error::Input(format!(
                "its clock is {} seconds from that of node 1",
                time.abs_diff(now())
            )));
        }
        let mut calendar = self.ledger.calendar()?;
        calendar.time = calendar.time.max(time);
        let tag = proposal_digest(&self.ledger, parts, time, nonce);
        let (refusals, accepted) = self.agree_on_requests(mesh, cluster, parts, calendar.time, tag)?;
        let headers: Vec<&Header> = accepted.iter().map(|&(header, _)| header).collect();

        let mut entries = self.ledger.forgettable(calendar.time)?;
        let replies = match headers.first().map(|header| header.operation) {
            None => Vec::new(),
            Some(Operation::Delete) => {
                headers.iter().map(|header| self.delete(header, calendar.time, &mut entries)).collect()
            }
            Some(Operation::Backup) => {
                vec![Reply { reason: Some(self.back_up(calendar.epoch)?), ..Reply::new(Status::Done) }]
            }
            Some(Operation::Refresh) => {
                calendar = Calendar { epoch: calendar.epoch + 1, refresh_from: Some(0), ..calendar };
                vec![Reply::new(Status::Done)]
            }
            Some(_) => self.decide(mesh, accepted, calendar.time, &mut entries)?,
        };
        if !headers.is_empty() {
            entries.extend(
                headers.iter().zip(&replies).map(|(header, reply)| handled_entry(header, reply.status)),
            );
            entries.push(calendar_entry(&calendar));
            self.take_step(mesh, &tag, &entries, started)?;
        }
        let (step, refused) = (self.ledger.position.step, refusals.len() - headers.len());
        tracing::info!(
            step,
            handled = headers.len(),
            refused,
            milliseconds = started.elapsed().as_millis() as u64,
            "batch"
        );

        let shared = &self.shared;
        let sealed = threads::map(headers.iter().zip(replies), |(header, reply)| {
            shared.metrics.count(header.operation, reply.status);
            reply.seal(header, &shared.key)
        });
        let mut sealed = sealed.into_iter();
        let result = |(part, refusal): (&&Part, Option<Problem>)| match refusal {
            None => Ok(sealed.next().expect("a reply for each accepted request")),
            Some(problem) => {
                shared.metrics.count(part.header.operation, Status::Refused);
                tracing::warn!(station = %part.header.station, problem = problem.kind, "refused");
                // How it ended before is for its station alone, so that refusal is sealed.
                let earlier = self
                    .ledger
                    .handled(&part.header)
                    .ok()
                    .flatten()
                    .filter(|_| problem.is("replayed") && part.sender(cluster).is_ok());
                let reason =
                    earlier.map(|status| format!("this envelope was handled before, and ended as {status}"));
                earlier
                    .map(|_| {
                        Reply { earlier, reason, ..Reply::new(Status::Refused) }
                            .seal(&part.header, &shared.key)
                    })
                    .ok_or(problem)
            }
        };
        Ok(parts.iter().zip(refusals).map(result).collect())
    }

    /// A request goes ahead only if no node refuses it.
    fn agree_on_requests<'a>(
        &self,
        mesh: &Mesh,
        cluster: &Cluster,
        parts: &[&'a Part],
        time: u64,
        tag: Fixed<32>,
    ) -> Result<(Vec<Option<Problem>>, Vec<Accepted<'a>>)> {
        let (shared, (_, key)) = (&self.shared, self.sealing.as_ref().expect("a node in step has its key"));
        let opened =
            threads::map(parts.iter().zip(vet(&self.ledger, cluster, parts, time)?), |(part, refusal)| {
                let refusal = refusal
                    .or_else(|| (part.header.operation == Operation::Refresh).then(|| old_shares(shared))?);
                refusal.map_or_else(|| part.open(&shared.parameters, shared.me.index(), key), Err)
            });
        let own: Vec<Option<Problem>> = opened.iter().map(|opened| opened.as_ref().err().cloned()).collect();
        let [(first_tag, first), (second_tag, second), (third_tag, third)] = mesh.exchange((tag, own))?;
        if [first_tag, second_tag, third_tag] != [tag; 3] {
            return Err(Error::Unavailable("the nodes were proposed different batches".to_owned()));
        }
        let by = |number: u16, refusal: Option<Problem>| {
            refusal.map(|problem| Problem { detail: format!("node {number}: {problem}"), ..problem })
        };
        let refusals: Vec<_> = first
            .into_iter()
            .zip(second)
            .zip(third)
            .map(|((first, second), third)| first.or(by(2, second)).or(by(3, third)))
            .collect();
        let accepted = parts.iter().zip(opened).zip(&refusals).filter(|(_, refusal)| refusal.is_none());
        let accepted = accepted.map(|((part, share), _)| (&part.header, share.ok().flatten())).collect();
        Ok((refusals, accepted))
    }

    fn decide(
        &self,
        mesh: &Mesh,
        accepted: Vec<Accepted<'_>>,
        time: u64,
        entries: &mut Vec<Entry>,
    ) -> Result<Vec<Reply>> {
        let (mut batch, mut headers) = (Batch::default(), Vec::new());
        for (header, share) in accepted {
            let (action, share) =
                header.operation.action().zip(share).expect("vetting keeps kinds of request apart");
            batch
                .push(Request { action, id: header.id.clone(), share })
                .expect("vetting cut the batch to fit");
            headers.push(header);
        }
        let decisions = self
            .ledger
            .party
            .decide(mesh, &self.others(), &batch, &mut Prg::from_os())
            .map_err(link_error)?;
        drop(batch);

        let (mut replies, mut usages) = (Vec::new(), BTreeMap::new());
        for (header, Decision { verdict, change, matches }) in headers.into_iter().zip(decisions) {
            entries.extend(change.iter().flat_map(entries_of));
            if is_metered(header.operation) && !matches!(verdict, Verdict::Stored | Verdict::AlreadyStored) {
                let usage = usages.entry(header.station).or_insert(self.ledger.usage(&header.station, time)?);
                usage.answers_today += 1;
                usage.matches += u64::from(verdict == Verdict::Match);
            }
            replies.push(reply_to(header.operation, verdict).with_matches(matches));
        }
        entries.extend(usages.iter().map(|(station, usage)| usage_entry(station, usage)));
        Ok(replies)
    }

    fn delete(&self, header: &Header, time: u64, entries: &mut Vec<Entry>) -> Reply {
        entries.extend(self.ledger.deletion(&header.id, time));
        Reply::new(if self.ledger.party.catalogue.slot_of(&header.id).is_some() {
            Status::Deleted
        } else {
            Status::Absent
        })
    }
}

fn reply_to(operation: Operation, verdict: Verdict) -> Reply {
    Reply::new(match (verdict, operation) {
        (Verdict::Rejected(refusal), _) => {
            return Reply { reason: Some(refusal.to_string()), ..Reply::new(Status::Rejected) };
        }
        (Verdict::Match, Operation::Verify) => Status::Verified,
        (Verdict::NoMatch, Operation::Verify) => Status::Mismatch,
        (Verdict::Match, _) => Status::Duplicate,
        (Verdict::NoMatch, _) => Status::Unique,
        (Verdict::Stored, Operation::Replace) => Status::Replaced,
        (Verdict::Stored | Verdict::AlreadyStored, _) => Status::Enrolled,
    })
}
