//! The `veilmatch` command.

use std::process::ExitCode;

fn main() -> ExitCode {
    ExitCode::from(veilmatch::run(std::env::args_os()))
}
