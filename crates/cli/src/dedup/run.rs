//! `veilmatch dedup run`.

use clap::Args;
use veilmatch::dedup::service::Answer;
use veilmatch::dedup::{LocalCluster, MAX_BATCH, MAX_SHARDS, Reveal};

use super::arguments::{PeopleFiles, Setup, reveal_parser};
use super::backend::BackendChoice;
use super::report::Report;
use crate::failure::Failure;
use crate::output::Format;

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
    format: Format,
    #[command(flatten)]
    setup: Setup,
}

impl Run {
    pub fn run(self) -> Result<(), Failure> {
        let settings = self.setup.settings()?;
        let parameters = |layout| settings.parameters(layout, self.reveal);
        // A layout that cannot work is the first thing to say, whatever the files hold.
        if let Some(layout) = settings.layout {
            parameters(layout)?;
        }
        let (layout, people) = self.files.read(settings.layout)?;
        let parameters = parameters(layout)?;
        let sides = (0..2)
            .filter(|&side| people.iter().any(|person| person.eyes[side].is_some()))
            .count();
        parameters.check_local_room(people.len(), sides)?;
        let mut cluster = LocalCluster::sharded(
            parameters,
            self.backend.workers(parameters)?,
            self.shards.into(),
        );
        let mut report = Report::new(self.format, people.iter().map(|person| person.id.as_str()))?;
        for batch in people.chunks(MAX_BATCH) {
            for (person, outcome) in batch.iter().zip(cluster.enrol(batch)?) {
                report.add(&Answer::of(&person.id, outcome, self.reveal == Reveal::Ids))?;
            }
        }
        report.finish()
    }
}
