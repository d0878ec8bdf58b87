//! Sending envelopes until each has its answer.
//!
//! A retry is the very same envelope, so the nodes know it, count it once and repeat their answer.

use std::time::Instant;

use serde::{Deserialize, Serialize};
use veilmatch_dedup::MAX_BATCH;
use veilmatch_kernels::threads;
use veilmatch_node::{Error, Problem, Result};

use super::Station;
use super::sealing::{Sealed, Sealing};
use crate::envelope::{Envelope, Header};
use crate::operation::Answer;
use crate::problem::ProblemKind;
use crate::reply::Receipt;

/// Where the envelopes come from.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Source {
    /// They are sealed now, and can be sealed again if the nodes' keys change.
    Station,
    /// They were sealed earlier, perhaps by several stations.
    File,
}

/// How a request ended, in a form that anyone may carry and only its own station can read.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SealedReceipt {
    pub(super) header: Header,
    pub(super) receipt: Receipt,
}

/// An envelope that has its receipt.
pub(super) struct Delivered {
    pub sealed: SealedReceipt,
    envelope: Envelope,
    /// Whether any earlier handling of it was this very call's. One from a file may have been long before.
    is_own_retry: bool,
}

/// An envelope that has no receipt yet.
struct Waiting {
    index: usize,
    envelope: Envelope,
    is_retry: bool,
}

impl Station {
    /// Sends each item's envelope, and again for as long as the cluster may come back.
    pub(super) fn send_each<T: Sync>(
        &self,
        items: &[T],
        seal: impl Fn(&T, &Sealing) -> Result<Sealed> + Sync,
    ) -> Result<Vec<Answer>> {
        let mut answers = Vec::new();
        for batch in items.chunks(MAX_BATCH) {
            answers.extend(self.answers(&self.deliver(batch, Source::Station, &seal)?)?);
        }
        Ok(answers)
    }

    /// What each receipt says.
    pub(super) fn answers(&self, outcomes: &[Result<Delivered, Answer>]) -> Result<Vec<Answer>> {
        let opened = threads::map(outcomes, |outcome| match outcome {
            Ok(Delivered {
                sealed,
                is_own_retry,
                ..
            }) => self.agreed_answer(&sealed.header, &sealed.receipt, *is_own_retry),
            Err(unfit) => Ok(unfit.clone()),
        });
        let mut answers = Vec::new();
        for (outcome, answer) in outcomes.iter().zip(opened) {
            let mut answer = answer?;
            if let Ok(Delivered { envelope, .. }) = outcome
                && answer.has_more_matches
                && let Some(whole) = self.with_all_matches(envelope)
            {
                answer = whole;
            }
            answers.push(answer);
        }
        Ok(answers)
    }

    /// Asks again, for the matches of a duplicate that has too many for a brief reply.
    fn with_all_matches(&self, envelope: &Envelope) -> Option<Answer> {
        let envelopes = [envelope];
        let posting = self.while_ready(self.post(&envelopes, false));
        let (receipts, _) = self.runtime.block_on(posting).flatten().ok()?;
        let answer = self
            .agreed_answer(&envelope.header, &receipts[0], true)
            .ok()?;
        answer.matches.is_some().then_some(answer)
    }

    /// For each of up to a batch of items, its receipt or why it is unfit to be sent.
    pub(super) fn deliver<T: Sync>(
        &self,
        items: &[T],
        source: Source,
        seal: &(impl Fn(&T, &Sealing) -> Result<Sealed> + Sync),
    ) -> Result<Vec<Result<Delivered, Answer>>> {
        let (_, mut sealing) = self
            .runtime
            .block_on(self.when_ready(Instant::now(), None))?;
        let first_step = sealing.step;
        let mut outcomes: Vec<_> = items.iter().map(|_| None).collect();
        let mut unsealed: Vec<usize> = (0..items.len()).collect();
        let mut waiting = Vec::new();
        let mut troubled_since = None;
        while !unsealed.is_empty() || !waiting.is_empty() {
            let sealed = threads::map(unsealed.drain(..), |index| {
                (index, seal(&items[index], &sealing))
            });
            for (index, sealed) in sealed {
                match sealed? {
                    Ok(envelope) => waiting.push(Waiting {
                        index,
                        envelope,
                        is_retry: false,
                    }),
                    Err(answer) => outcomes[index] = Some(Err(answer)),
                }
            }
            waiting.sort_by_key(|request| request.index);

            let post: Vec<_> = waiting.drain(..self.fitting(&waiting)).collect();
            let receipts = self.attempt(&post, source)?;
            let mut trouble = None;
            for (request, receipt) in post.into_iter().zip(receipts) {
                match receipt {
                    Receipt::Problem(problem) if problem.is_transient() => {
                        waiting.push(Waiting {
                            is_retry: true,
                            ..request
                        });
                        trouble = Some(problem.detail);
                    }
                    Receipt::Problem(problem)
                        if source == Source::Station && problem.is_of(ProblemKind::Stale) =>
                    {
                        unsealed.push(request.index);
                        trouble = Some(problem.detail);
                    }
                    receipt => {
                        let header = request.envelope.header.clone();
                        outcomes[request.index] = Some(Ok(Delivered {
                            sealed: SealedReceipt { header, receipt },
                            envelope: request.envelope,
                            is_own_retry: request.is_retry && source == Source::Station,
                        }));
                        troubled_since = None;
                    }
                }
            }
            if trouble.is_some() {
                let since = *troubled_since.get_or_insert_with(Instant::now);
                (_, sealing) = self.runtime.block_on(self.when_ready(since, trouble))?;
                // A request is no newer than its first attempt, and must not undo a change since then.
                sealing.step = first_step;
            }
        }
        Ok(outcomes.into_iter().flatten().collect())
    }

    /// How many of the first envelopes make the next post. One always does.
    fn fitting(&self, waiting: &[Waiting]) -> usize {
        let budget = self.pace.budget();
        let mut bytes = 0;
        let fits = |request: &&Waiting| {
            let is_first = bytes == 0;
            bytes += request.envelope.size();
            is_first || bytes <= budget
        };
        waiting.iter().take_while(fits).count()
    }

    fn attempt(&self, post: &[Waiting], source: Source) -> Result<Vec<Receipt>> {
        let envelopes: Vec<_> = post.iter().map(|request| &request.envelope).collect();
        let bytes = envelopes.iter().map(|envelope| envelope.size()).sum();
        let for_each = |problem: Problem| vec![Receipt::Problem(problem); post.len()];
        let started = Instant::now();
        let posted = self
            .runtime
            .block_on(self.while_ready(self.post(&envelopes, true)))?;
        match posted {
            Ok((receipts, nodes_time)) => {
                self.pace
                    .note_post(bytes, started.elapsed().saturating_sub(nodes_time));
                Ok(receipts)
            }
            Err(cause) if is_lost(&cause) => {
                self.pace.note_loss(bytes, started.elapsed());
                Ok(for_each(Problem::unavailable(cause)))
            }
            Err(Error::Refused(problem)) if source == Source::File => Ok(for_each(problem)),
            Err(error) => Err(error),
        }
    }
}

/// Whether a post may get through if it is sent again. Node 1 gives up on one that stalls on its way.
fn is_lost(error: &Error) -> bool {
    match error {
        Error::Refused(problem) => problem.is("timeout"),
        other => matches!(other, Error::Unavailable(_)),
    }
}
