//! Sending envelopes until each has its answer.
//!
//! A retry is the very same envelope, so the nodes know it, count it once and repeat their answer.

use std::time::Instant;

use veilmatch_dedup::MAX_BATCH;
use veilmatch_kernels::threads;
use veilmatch_node::{Error, Problem, Result};

use super::Station;
use super::sealing::{Sealed, Sealing};
use crate::envelope::Envelope;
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

/// An envelope that has no answer yet.
struct Waiting {
    index: usize,
    envelope: Envelope,
    is_retry: bool,
}

enum Outcome {
    Answered(Answer),
    SendAgain(String),
    SealAgain(String),
}

impl Station {
    /// Sends each item's envelope, and again for as long as the cluster may come back.
    pub(super) fn send_each<T: Sync>(
        &self,
        items: &[T],
        source: Source,
        seal: impl Fn(&T, &Sealing) -> Result<Sealed> + Sync,
    ) -> Result<Vec<Answer>> {
        let mut answers = Vec::new();
        for batch in items.chunks(MAX_BATCH) {
            answers.extend(self.send_batch(batch, source, &seal)?);
        }
        Ok(answers)
    }

    fn send_batch<T: Sync>(
        &self,
        items: &[T],
        source: Source,
        seal: &(impl Fn(&T, &Sealing) -> Result<Sealed> + Sync),
    ) -> Result<Vec<Answer>> {
        let (_, mut sealing) = self
            .runtime
            .block_on(self.when_ready(Instant::now(), None))?;
        let first_step = sealing.step;
        let mut answers = vec![None; items.len()];
        let mut unsealed: Vec<usize> = (0..items.len()).collect();
        let mut waiting = Vec::new();
        let mut troubled_since = None;
        loop {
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
                    Err(answer) => answers[index] = Some(answer),
                }
            }
            waiting.sort_by_key(|request| request.index);

            let outcomes = self.attempt(&waiting, source)?;
            let mut trouble = None;
            for (request, outcome) in std::mem::take(&mut waiting).into_iter().zip(outcomes) {
                match outcome {
                    Outcome::Answered(answer) => {
                        answers[request.index] = Some(answer);
                        troubled_since = None;
                    }
                    Outcome::SendAgain(cause) => {
                        waiting.push(Waiting {
                            is_retry: true,
                            ..request
                        });
                        trouble = Some(cause);
                    }
                    Outcome::SealAgain(cause) => {
                        unsealed.push(request.index);
                        trouble = Some(cause);
                    }
                }
            }
            if trouble.is_none() {
                return Ok(answers.into_iter().flatten().collect());
            }
            let since = *troubled_since.get_or_insert_with(Instant::now);
            (_, sealing) = self.runtime.block_on(self.when_ready(since, trouble))?;
            // A request is no newer than its first attempt, and must not undo a change since then.
            sealing.step = first_step;
        }
    }

    fn attempt(&self, waiting: &[Waiting], source: Source) -> Result<Vec<Outcome>> {
        let envelopes: Vec<_> = waiting.iter().map(|request| &request.envelope).collect();
        let for_each = |problem: Problem| {
            waiting
                .iter()
                .map(|_| Receipt::Problem(problem.clone()))
                .collect()
        };
        let posted = self
            .runtime
            .block_on(self.while_ready(self.post(&envelopes)))?;
        let receipts = match posted {
            Ok(receipts) => receipts,
            Err(Error::Unavailable(cause)) => for_each(Problem::unavailable(cause)),
            Err(Error::Refused(problem)) if source == Source::File => for_each(problem),
            Err(error) => return Err(error),
        };
        let outcome = |(request, receipt): (&Waiting, Receipt)| match receipt {
            Receipt::Problem(problem) if problem.is_transient() => {
                Ok(Outcome::SendAgain(problem.detail))
            }
            Receipt::Problem(problem)
                if source == Source::Station && problem.is_of(ProblemKind::Stale) =>
            {
                Ok(Outcome::SealAgain(problem.detail))
            }
            receipt => {
                // An envelope from a file may have been handled long before this call.
                let is_own_retry = request.is_retry && source == Source::Station;
                self.agreed_answer(&request.envelope.header, receipt, is_own_retry)
                    .map(Outcome::Answered)
            }
        };
        threads::map(waiting.iter().zip(receipts), outcome)
            .into_iter()
            .collect()
    }
}
