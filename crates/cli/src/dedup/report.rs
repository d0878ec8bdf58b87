//! A line for each person, and a count at the end.

use std::collections::BTreeMap;
use std::io;

use indicatif::ProgressBar;
use veilmatch::dedup::service::{Answer, Status};

use crate::failure::Failure;
use crate::output::{Format, progress};

pub struct Report {
    format: Format,
    id_width: usize,
    counts: BTreeMap<Status, usize>,
    bar: ProgressBar,
}

impl Report {
    pub fn new<'a>(
        format: Format,
        ids: impl ExactSizeIterator<Item = &'a str>,
    ) -> io::Result<Self> {
        let total = ids.len();
        let id_width = ids.map(|id| id.chars().count()).fold(2, usize::max);
        format.remark(&format!("{:id_width$}  {:9}  DETAIL", "ID", "STATUS"))?;
        Ok(Self {
            format,
            id_width,
            counts: BTreeMap::new(),
            bar: progress(total, "people"),
        })
    }

    pub fn add(&mut self, answer: &Answer) -> io::Result<()> {
        let named = answer
            .matches
            .as_ref()
            .filter(|ids| !ids.is_empty())
            .map(|ids| format!("matches {}", ids.join(", ")));
        let more = answer.more_matches.map(|count| format!("and {count} more"));
        let details: Vec<_> = [named, more, answer.reason.clone()]
            .into_iter()
            .flatten()
            .collect();
        let detail = details.join("; ");
        let text = format!(
            "{:width$}  {:9}  {detail}",
            answer.id,
            answer.status,
            width = self.id_width
        );
        *self.counts.entry(answer.status).or_default() += 1;
        self.bar.inc(1);
        self.bar.suspend(|| self.format.result(answer, &text))
    }

    /// A request that the cluster refused was not carried out, so it fails the command.
    pub fn finish(self) -> Result<(), Failure> {
        self.bar.finish_and_clear();
        let counts: Vec<String> = self
            .counts
            .iter()
            .map(|(status, count)| format!("{count} {status}"))
            .collect();
        self.format.remark(&format!("\n{}", counts.join(", ")))?;
        if let Some(count) = self.counts.get(&Status::Refused) {
            let cause = format!("the cluster refused {count} of the requests");
            return Err(Failure::Other(cause));
        }
        Ok(())
    }
}
