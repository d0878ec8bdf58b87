//! `veilmatch dedup`.

pub mod arguments;
mod init;
mod report;
mod station;

use std::io::{self, Write};
use std::path::PathBuf;

use clap::Subcommand;
use veilmatch_dedup::{LocalCluster, MAX_BATCH, Parameters, Reveal};
use veilmatch_dedup_service::{Answer, setup};
use veilmatch_node::keys::PublicKey;
use veilmatch_node::process;

use self::arguments::{PeopleFiles, RuleArguments, reveal_parser};
use self::init::Init;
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
    /// Make keys and configuration: for a whole cluster on this machine, or for one member of a real one.
    Init(Init),
    /// Run one of the three nodes.
    Serve {
        /// The node's configuration file.
        #[arg(long, value_name = "FILE")]
        config: PathBuf,
    },
    #[command(flatten)]
    Station(station::Command),
    /// Put a backup in place of a stopped node's data. All three nodes must restore the same step.
    Restore {
        /// The node's configuration file.
        #[arg(long, value_name = "FILE")]
        config: PathBuf,
        /// This node's backup.
        backup: PathBuf,
    },
    /// Approve rebuilding a lost node from the other two. Both surviving operators run this.
    Repair {
        /// Your own node's configuration file.
        #[arg(long, value_name = "FILE")]
        config: PathBuf,
        /// The node to rebuild.
        #[arg(long, value_name = "N")]
        node: u16,
        /// Its public key, which you have confirmed with its operator.
        #[arg(long)]
        key: PublicKey,
    },
}

impl Command {
    pub fn run(self) -> Result<(), Failure> {
        match self {
            Self::Run { files, reveal, format, rules } => run(&files, reveal, format, &rules),
            Self::Init(init) => init.run(),
            Self::Serve { config } => {
                process::log_to_stderr();
                Ok(veilmatch_dedup_service::serve(&config)?)
            }
            Self::Station(command) => command.run(),
            Self::Restore { config, backup } => Ok(setup::restore(&config, &backup)?),
            Self::Repair { config, node, key } => {
                setup::approve_repair(&config, node, key)?;
                Ok(writeln!(
                    io::stdout(),
                    "Approved. Node {node} is rebuilt once the other operator approves too."
                )?)
            }
        }
    }
}

fn run(files: &PeopleFiles, reveal: Reveal, format: Format, rules: &RuleArguments) -> Result<(), Failure> {
    let parameters = |layout| Parameters::new(layout, rules.rules(), reveal).map_err(Failure::Input);
    // A layout that cannot work is the first thing to say, whatever the files hold.
    rules.each_eye.layout.map(parameters).transpose()?;
    let (layout, people) = files.read(rules.each_eye.layout)?;
    let mut cluster = LocalCluster::new(parameters(layout)?);
    let mut report = Report::new(format, people.iter().map(|person| person.id.as_str()))?;
    for batch in people.chunks(MAX_BATCH) {
        for (person, outcome) in batch.iter().zip(cluster.enrol(batch)?) {
            report.add(&Answer::of(&person.id, outcome, reveal == Reveal::Ids))?;
        }
    }
    report.finish()
}
