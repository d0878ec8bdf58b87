//! The `veilmatch` command line: arguments in, results out.

mod bench;
mod dedup;
mod failure;
mod output;
mod synth;

use std::ffi::OsString;

use clap::Parser;

/// Match irises and faces without any one machine seeing them.
#[derive(Parser)]
#[command(name = "veilmatch", version, max_term_width = 100)]
enum Command {
    /// Check that nobody enrols twice, among three organisations that each hold only shares.
    #[command(subcommand)]
    Dedup(dedup::Command),
    /// Write seeded synthetic sample data.
    #[command(subcommand)]
    Synth(synth::Command),
    /// Measure a job on this machine, beside its baseline and targets.
    #[command(subcommand)]
    Bench(bench::Command),
}

/// Runs a command line. The exit status is 0 if the job ran, 2 for bad input or usage, 1 otherwise.
pub fn run(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let result = match Command::try_parse_from(arguments) {
        Ok(Command::Dedup(command)) => command.run(),
        Ok(Command::Synth(command)) => command.run(),
        Ok(Command::Bench(command)) => command.run(),
        Err(usage) => return usage.print().map_or(1, |()| if usage.use_stderr() { 2 } else { 0 }),
    };
    result.map_or_else(failure::Failure::report, |()| 0)
}
