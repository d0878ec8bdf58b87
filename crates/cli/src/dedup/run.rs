//! `veilmatch dedup run`.

use std::io::{self, Write};

use clap::Args;
use veilmatch::dedup::service::Answer;
use veilmatch::dedup::{LocalCluster, MAX_BATCH, MAX_SHARDS, Reveal};

use super::arguments::{PeopleFiles, Setup, reveal_parser};
use super::backend::BackendChoice;
use super::report::Report;
use crate::failure::Failure;
use crate::list::ListFormat;

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    files: PeopleFiles,
    /// What is said of a duplicate: one bit, or also the ids it matches.
    #[arg(long, default_value = "ids", value_parser = reveal_parser())]
    reveal: Reveal,
    /// How many shards each party has. The results are the same for any number.
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=MAX_SHARDS as i64))]
    shards: u16,
    #[command(flatten)]
    backend: BackendChoice,
    #[command(flatten)]
    format: ListFormat,
    #[command(flatten)]
    setup: Setup,
}

impl Run {
    pub fn run(self) -> Result<(), Failure> {
        let settings = self.setup.settings()?;
        // A layout that cannot work is the first thing to say, whatever the files hold.
        if settings.layout.is_some() {
            settings.parameters(settings.layout, None, self.reveal)?;
        }
        let all = self.files.read(settings.layout, &settings.faces)?;
        let parameters = settings.parameters(all.layout, all.faces.as_ref(), self.reveal)?;
        let people = &all.people;
        parameters.check_local_room(people.len(), all.sides())?;
        if let Some(faces) = &all.faces {
            writeln!(io::stderr(), "{}", faces.false_match_notice(people.len()))?;
        }
        let mut cluster = LocalCluster::sharded(
            parameters,
            self.backend.workers(parameters)?,
            self.shards.into(),
        );
        let mut report = Report::new(self.format, people.iter().map(|person| person.id.as_str()))?;
        for batch in people.chunks(MAX_BATCH) {
            let outcomes = batch.iter().zip(cluster.enrol(batch)?);
            let answers: Vec<_> = outcomes
                .map(|(person, outcome)| {
                    Answer::of(&person.id, outcome, self.reveal == Reveal::Ids)
                })
                .collect();
            report.add(&answers)?;
        }
        report.finish()
    }
}
