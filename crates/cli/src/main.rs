//! The `veilmatch` command.

use std::process::ExitCode;

/// The protocols pass megabyte buffers between threads, which the system's allocator keeps mapping afresh.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    ExitCode::from(veilmatch_cli::run(std::env::args_os()))
}
