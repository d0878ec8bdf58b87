//! `veilmatch dedup`.

mod arguments;
mod report;

use clap::Subcommand;
use veilmatch_dedup::{LocalCluster, MAX_BATCH, Parameters, Reveal};

use self::arguments::{PeopleFiles, RuleArguments, reveal_parser};
use self::report::Report;
use crate::failure::Failure;
use crate::output::Format;

#[derive(Subcommand)]
pub enum Command {
    /// Find who enrolled twice in some files, running all three parties in this process.
    ///
    /// Each person is checked against all who were enrolled before, and enrolled if unique. This is
    /// the real protocol, but one process holds all three shares, so it protects nothing: use it for
    /// trying and testing.
    Run {
        #[command(flatten)]
        files: PeopleFiles,
        /// What is said of a duplicate: one bit, or also the ids it matches.
        #[arg(long, default_value = "ids", value_parser = reveal_parser())]
        reveal: Reveal,
        #[command(flatten)]
        format: Format,
        #[command(flatten)]
        rules: RuleArguments,
    },
}

impl Command {
    pub fn run(self) -> Result<(), Failure> {
        let Self::Run { files, reveal, format, rules } = self;
        let parameters = |layout| Parameters::new(layout, rules.rules(), reveal).map_err(Failure::Input);
        // A layout that cannot work is the first thing to say, whatever the files hold.
        rules.layout.map(parameters).transpose()?;
        let (layout, people) = files.read(rules.layout)?;
        let mut cluster = LocalCluster::new(parameters(layout)?);
        let mut report = Report::new(format, people.iter().map(|person| person.id.as_str()))?;
        for batch in people.chunks(MAX_BATCH) {
            for (person, outcome) in batch.iter().zip(cluster.enrol(batch)?) {
                report.outcome(&person.id, outcome)?;
            }
        }
        Ok(report.finish()?)
    }
}
