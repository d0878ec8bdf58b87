//! A line for each person, and a count at the end.

use std::collections::BTreeMap;
use std::io;

use indicatif::ProgressBar;
use serde::Serialize;
use veilmatch_templates::iris::Outcome;

use crate::output::{Format, progress};

#[derive(Serialize)]
struct Line<'a> {
    id: &'a str,
    status: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    matches: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
}

pub struct Report {
    format: Format,
    id_width: usize,
    counts: BTreeMap<&'static str, usize>,
    bar: ProgressBar,
}

impl Report {
    pub fn new<'a>(format: Format, ids: impl ExactSizeIterator<Item = &'a str>) -> io::Result<Self> {
        let total = ids.len();
        let id_width = ids.map(|id| id.chars().count()).fold(2, usize::max);
        format.remark(&format!("{:id_width$}  {:9}  DETAIL", "ID", "STATUS"))?;
        Ok(Self { format, id_width, counts: BTreeMap::new(), bar: progress(total, "people") })
    }

    pub fn outcome(&mut self, id: &str, outcome: Outcome) -> io::Result<()> {
        let (status, matches, reason) = match outcome {
            Outcome::Enrolled => ("enrolled", Some(Vec::new()), None),
            Outcome::Duplicate(matches) => ("duplicate", Some(matches).filter(|ids| !ids.is_empty()), None),
            Outcome::Rejected(refusal) => ("rejected", Some(Vec::new()), Some(refusal.to_string())),
        };
        let named =
            matches.as_ref().filter(|ids| !ids.is_empty()).map(|ids| format!("matches {}", ids.join(", ")));
        let text =
            format!("{id:0$}  {status:9}  {1}", self.id_width, reason.clone().or(named).unwrap_or_default());
        *self.counts.entry(status).or_default() += 1;
        self.bar.inc(1);
        self.bar.suspend(|| self.format.result(&Line { id, status, matches, reason }, &text))
    }

    pub fn finish(self) -> io::Result<()> {
        self.bar.finish_and_clear();
        let counts: Vec<String> =
            self.counts.iter().map(|(status, count)| format!("{count} {status}")).collect();
        self.format.remark(&format!("\n{}", counts.join(", ")))
    }
}
