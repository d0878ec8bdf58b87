//! Running the real binary in a scratch folder.
#![allow(dead_code, reason = "each test file uses its own part")]

pub mod clock;
pub mod cluster;
pub mod door;
pub mod emulator;
pub mod faces;
pub mod field_link;
pub mod login;
pub mod measure;
#[path = "../../../node/tests/common/postgres.rs"]
pub mod postgres;
pub mod process;
pub mod programme;
pub mod sharded;

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

/// A folder, and what its commands are run through.
pub struct Sandbox(TempDir, Vec<String>);

impl Sandbox {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap(), Vec::new())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), contents).unwrap();
    }

    pub fn edit(&self, name: &str, change: impl FnOnce(String) -> String) {
        self.write(
            "edited",
            change(std::fs::read_to_string(self.path(name)).unwrap()),
        );
        std::fs::rename(self.path("edited"), self.path(name)).unwrap();
    }

    pub fn run_through(&mut self, prefix: Vec<String>) {
        self.1 = prefix;
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut words = self
            .1
            .iter()
            .map(String::as_str)
            .chain([env!("CARGO_BIN_EXE_veilmatch")]);
        let mut command = Command::new(words.next().unwrap());
        command
            .args(words)
            .args(arguments)
            .current_dir(self.0.path());
        command
    }

    pub fn run(&self, arguments: &[&str]) -> (Option<i32>, String, String) {
        outcome(self.command(arguments))
    }

    pub fn ok(&self, arguments: &[&str]) -> String {
        let (status, stdout, stderr) = self.run(arguments);
        assert_eq!(status, Some(0), "{arguments:?}: {stderr}");
        stdout
    }

    /// Like [`Self::ok`], for arguments without spaces in them.
    pub fn line(&self, line: &str) -> String {
        self.ok(&line.split(' ').collect::<Vec<_>>())
    }

    pub fn json(&self, arguments: &[&str]) -> Vec<Value> {
        self.ok(&[arguments, &["--json"]].concat())
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    /// The message of a command line that must be refused as bad input.
    pub fn refuses(&self, line: &str) -> String {
        self.fails(2, &line.split(' ').collect::<Vec<_>>())
    }

    /// Like [`Self::json`], for arguments without spaces in them.
    pub fn json_of(&self, line: &str) -> Vec<Value> {
        self.json(&line.split(' ').collect::<Vec<_>>())
    }

    /// The message of a command that must exit with this status.
    pub fn fails(&self, expected: i32, arguments: &[&str]) -> String {
        let (status, _, stderr) = self.run(arguments);
        assert_eq!(status, Some(expected), "{arguments:?}: {stderr}");
        stderr
    }
}

/// The exit status, standard output and standard error.
pub fn outcome(mut command: Command) -> (Option<i32>, String, String) {
    let output = command.output().unwrap();
    (
        output.status.code(),
        String::from_utf8(output.stdout).unwrap(),
        String::from_utf8(output.stderr).unwrap(),
    )
}

/// Real data that lives beside the repository.
pub fn shared_data(folder: &str) -> PathBuf {
    let path = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../../../shared/data")
        .join(folder);
    assert!(path.exists(), "no real data at {}", path.display());
    path
}
