//! Why a command stopped, and the exit status that says so.

use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;

use veilmatch::templates::InputError;

pub enum Failure {
    /// The user can fix it by changing a file or an argument.
    Input(String),
    Other(String),
    /// Whatever was reading the output has stopped, as `head` does.
    OutputClosed,
    /// A login was rejected, which the output has said.
    Rejected,
}

impl Failure {
    pub fn input(cause: impl std::error::Error) -> Self {
        Self::Input(cause.to_string())
    }

    pub fn report(self) -> u8 {
        let (status, message) = match self {
            Self::Input(message) => (2, message),
            Self::Other(message) => (1, message),
            Self::OutputClosed => return 1,
            Self::Rejected => return 3,
        };
        writeln!(io::stderr(), "error: {message}").ok();
        status
    }
}

impl From<InputError> for Failure {
    fn from(error: InputError) -> Self {
        Self::Input(error.to_string())
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::BrokenPipe {
            Self::OutputClosed
        } else {
            Self::Other(error.to_string())
        }
    }
}

impl From<veilmatch::dedup::Error> for Failure {
    fn from(error: veilmatch::dedup::Error) -> Self {
        Self::Other(error.to_string())
    }
}

impl From<veilmatch::node::Error> for Failure {
    fn from(error: veilmatch::node::Error) -> Self {
        match error {
            veilmatch::node::Error::Input(cause) => Self::Input(cause.to_string()),
            other => Self::Other(other.to_string()),
        }
    }
}

impl From<veilmatch::gate::Error> for Failure {
    fn from(error: veilmatch::gate::Error) -> Self {
        match error {
            veilmatch::gate::Error::Input(message) => Self::Input(message),
            other => Self::Other(other.to_string()),
        }
    }
}

impl From<veilmatch::login::Error> for Failure {
    fn from(error: veilmatch::login::Error) -> Self {
        match error {
            veilmatch::login::Error::Input(message) => Self::Input(message),
            other => Self::Other(other.to_string()),
        }
    }
}

/// Bad input in a file.
pub fn in_file(path: &Path, cause: impl Display) -> Failure {
    veilmatch::node::files::input_error(path, cause.to_string()).into()
}
