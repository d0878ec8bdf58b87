//! A service's process: its runtime, limits, logs, clock and signals.

use std::time::{SystemTime, UNIX_EPOCH};

use tokio::runtime::{Builder, Runtime};

use crate::Result;
use crate::error::Outage;

/// A runtime on every core, for a service.
pub fn runtime() -> Result<Runtime> {
    start(&mut Builder::new_multi_thread())
}

/// A runtime on the calling thread, for a client.
pub fn client_runtime() -> Result<Runtime> {
    start(&mut Builder::new_current_thread())
}

/// A runtime with one thread of its own, for a client whose callers compute while others wait.
pub fn shared_client_runtime() -> Result<Runtime> {
    start(Builder::new_multi_thread().worker_threads(1))
}

fn start(builder: &mut Builder) -> Result<Runtime> {
    builder
        .enable_all()
        .build()
        .map_err(|error| Outage::Threads(error).into())
}

/// Lets the process open as many files as it may ask for, and returns how many that is.
#[cfg(feature = "server")]
pub fn raise_open_file_limit() -> u64 {
    const COMMON_LIMIT: u64 = 1024;
    let raised = rlimit::increase_nofile_limit(u64::MAX);
    #[cfg(unix)]
    let raised = raised.or_else(|_| rlimit::Resource::NOFILE.get_soft());
    raised.unwrap_or(COMMON_LIMIT)
}

/// Sends logs to standard error, one JSON object a line.
#[cfg(feature = "server")]
pub fn log_to_stderr() {
    let logs = tracing_subscriber::fmt()
        .json()
        .flatten_event(true)
        .with_target(false)
        .log_internal_errors(false);
    logs.with_writer(std::io::stderr).try_init().ok();
}

/// Seconds since 1970.
pub fn now() -> u64 {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default()
        .as_secs()
}

/// Completes on Ctrl-C or SIGTERM.
pub async fn stop_signal() {
    #[cfg(unix)]
    if let Ok(mut terminate) =
        tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate())
    {
        tokio::select! {
            _ = terminate.recv() => return,
            _ = tokio::signal::ctrl_c() => return,
        }
    }
    tokio::signal::ctrl_c().await.ok();
}
