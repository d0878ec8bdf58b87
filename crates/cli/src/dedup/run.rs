//! `veilmatch dedup run`.

use clap::Args;
use veilmatch_dedup::{LocalCluster, MAX_BATCH, MAX_SHARDS, Parameters, Reveal};
use veilmatch_dedup_service::Answer;

use super::arguments::{PeopleFiles, RuleArguments, reveal_parser};
use super::hardware::BackendChoice;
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
    rules: RuleArguments,
}

impl Run {
    pub fn run(self) -> Result<(), Failure> {
        let parameters =
            |layout| Parameters::new(layout, self.rules.rules(), self.reveal).map_err(Failure::Input);
        // A layout that cannot work is the first thing to say, whatever the files hold.
        self.rules.each_eye.layout.map(parameters).transpose()?;
        let (layout, people) = self.files.read(self.rules.each_eye.layout)?;
        let parameters = parameters(layout)?;
        let mut cluster =
            LocalCluster::sharded(parameters, self.backend.workers(parameters)?, self.shards.into());
        let mut report = Report::new(self.format, people.iter().map(|person| person.id.as_str()))?;
        for batch in people.chunks(MAX_BATCH) {
            for (person, outcome) in batch.iter().zip(cluster.enrol(batch)?) {
                report.add(&Answer::of(&person.id, outcome, self.reveal == Reveal::Ids))?;
            }
        }
        report.finish()
    }
}
