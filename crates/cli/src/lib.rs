//! The `veilmatch` command line: arguments in, results out.

mod bench;
mod calibrate;
mod capture;
mod choice;
mod columns;
mod dedup;
mod embed;
mod embeddings;
mod eye_rules;
mod failure;
mod gate;
mod list;
mod login;
mod output;
mod synth;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use clap::Parser;
use veilmatch::node::keys::SecretKey;

use crate::failure::Failure;

/// Match irises and faces without any one machine seeing them.
#[derive(Parser)]
#[command(name = "veilmatch", version, max_term_width = 100)]
enum Command {
    /// Check that nobody enrols twice, among three organisations that each hold only shares.
    #[command(subcommand)]
    Dedup(dedup::Command),
    /// Match a face against references, between a sensor and their holder, neither seeing the other's.
    #[command(subcommand)]
    Gate(gate::Command),
    /// Prove a device's owner to a server that never sees their face or iris.
    #[command(subcommand)]
    Login(login::Command),
    /// Turn photographs into a file of people, by dlib's face model.
    Embed(embed::Command),
    /// Find error rates and a threshold from a labelled sample.
    #[command(subcommand)]
    Calibrate(calibrate::Command),
    /// Make a secret key in a new file, and print its public key.
    Keygen {
        /// The file to make.
        file: PathBuf,
    },
    /// Write seeded synthetic sample data.
    #[command(subcommand)]
    Synth(synth::Command),
    /// Measure a job on this machine, beside its baseline and targets.
    #[command(subcommand)]
    Bench(bench::Command),
}

/// Runs a command line. The exit status is 0 if the job ran, 2 for bad input or usage, 3 for a
/// rejected login, and 1 otherwise.
pub fn run(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let result = match Command::try_parse_from(arguments) {
        Ok(Command::Dedup(command)) => command.run(),
        Ok(Command::Gate(command)) => command.run(),
        Ok(Command::Login(command)) => command.run(),
        Ok(Command::Embed(command)) => command.run(),
        Ok(Command::Calibrate(command)) => command.run(),
        Ok(Command::Keygen { file }) => keygen(&file),
        Ok(Command::Synth(command)) => command.run(),
        Ok(Command::Bench(command)) => command.run(),
        Err(usage) => return print_usage(&usage),
    };
    match result {
        Ok(()) => 0,
        Err(failure) => failure.report(),
    }
}

/// Prints a usage error, or the help or version that was asked for, and gives the exit status.
fn print_usage(usage: &clap::Error) -> u8 {
    if usage.print().is_err() {
        return 1;
    }
    if usage.use_stderr() { 2 } else { 0 }
}

fn keygen(file: &Path) -> Result<(), Failure> {
    let key = SecretKey::create(file)?;
    Ok(writeln!(io::stdout(), "{}", key.public())?)
}
