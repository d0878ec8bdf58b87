//! A line for each person, and a count at the end.

use std::collections::BTreeMap;
use std::io;

use indicatif::ProgressBar;
use veilmatch::dedup::service::{Answer, Status};

use crate::failure::Failure;
use crate::list::{List, ListFormat};
use crate::output::progress;

pub struct Report {
    list: List,
    id_width: usize,
    counts: BTreeMap<Status, usize>,
    bar: ProgressBar,
}

impl Report {
    pub fn new<'a>(
        format: ListFormat,
        ids: impl ExactSizeIterator<Item = &'a str>,
    ) -> io::Result<Self> {
        let total = ids.len();
        let id_width = ids.map(|id| id.chars().count()).fold(2, usize::max);
        let title = format!("{:id_width$}  {:9}  DETAIL", "ID", "STATUS");
        Ok(Self {
            list: format.start(&["id", "status", "matches", "reason"], &title)?,
            id_width,
            counts: BTreeMap::new(),
            bar: progress(total, "people"),
        })
    }

    /// Prints some answers at once.
    pub fn add(&mut self, answers: &[Answer]) -> io::Result<()> {
        self.bar.suspend(|| {
            for answer in answers {
                self.list
                    .add(answer, || cells(answer), || line(answer, self.id_width))?;
                *self.counts.entry(answer.status).or_default() += 1;
            }
            self.list.flush()
        })?;
        self.bar.inc(answers.len() as u64);
        Ok(())
    }

    /// A request that the cluster refused was not carried out, so it fails the command.
    pub fn finish(self) -> Result<(), Failure> {
        self.bar.finish_and_clear();
        let mut counts: Vec<String> = self
            .counts
            .iter()
            .map(|(status, count)| format!("{count} {status}"))
            .collect();
        if counts.is_empty() {
            counts.push("nothing to do".to_owned());
        }
        self.list.finish(&format!("\n{}", counts.join(", ")))?;
        if let Some(count) = self.counts.get(&Status::Refused) {
            let cause = format!("the cluster refused {count} of the requests");
            return Err(Failure::Other(cause));
        }
        Ok(())
    }
}

fn matches(answer: &Answer) -> String {
    let mut words = answer.matches.clone().unwrap_or_default();
    words.extend(answer.more_matches.map(|count| format!("and {count} more")));
    if answer.has_more_matches {
        words.push("(more than can be named)".to_owned());
    }
    words.join(", ")
}

fn cells(answer: &Answer) -> [String; 4] {
    [
        answer.id.clone(),
        answer.status.to_string(),
        matches(answer),
        answer.reason.clone().unwrap_or_default(),
    ]
}

fn line(answer: &Answer, id_width: usize) -> String {
    let mut details = Vec::new();
    let matches = matches(answer);
    if !matches.is_empty() {
        details.push(format!("matches {matches}"));
    }
    details.extend(answer.reason.clone());
    format!(
        "{:id_width$}  {:9}  {}",
        answer.id,
        answer.status,
        details.join("; ")
    )
}
