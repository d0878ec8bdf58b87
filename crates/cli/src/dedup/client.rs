//! What every command that talks to a cluster is given.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use veilmatch::dedup::MAX_BATCH;
use veilmatch::dedup::service::{Answer, Station};

use super::report::Report;
use super::upload::remove_old_notes;
use crate::failure::Failure;
use crate::list::ListFormat;

#[derive(Args)]
pub struct Client {
    /// The station's configuration file.
    #[arg(long, value_name = "FILE")]
    pub config: PathBuf,
    /// Give up once the cluster has been unavailable for this many seconds.
    #[arg(long, value_name = "SECONDS", default_value_t = Station::DEFAULT_PATIENCE.as_secs() as u32)]
    timeout: u32,
}

/// The same, for a command that prints people.
#[derive(Args)]
pub struct ListingClient {
    #[command(flatten)]
    pub client: Client,
    #[command(flatten)]
    pub format: ListFormat,
}

impl Client {
    pub fn station(&self) -> Result<Station, Failure> {
        remove_old_notes(&self.config).ok();
        let patience = Duration::from_secs(self.timeout.into());
        Ok(Station::open(&self.config, patience)?)
    }
}

impl ListingClient {
    pub fn station(&self) -> Result<Station, Failure> {
        self.client.station()
    }

    /// Prints the answers a batch at a time, as they come.
    pub fn report<T>(
        &self,
        items: &[T],
        id: impl Fn(&T) -> &str,
        answer: impl Fn(&[T]) -> veilmatch::node::Result<Vec<Answer>>,
    ) -> Result<(), Failure> {
        let mut report = Report::new(self.format, items.iter().map(id))?;
        for batch in items.chunks(MAX_BATCH) {
            report.add(&answer(batch)?)?;
        }
        report.finish()
    }
}
