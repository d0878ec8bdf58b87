//! The choice between CPU and GPU, and `veilmatch dedup selftest`.

use std::io::{self, Write};

use clap::Args;
use veilmatch_dedup::{Hardware, Parameters, Workers};

use crate::choice::one_of;
use crate::failure::Failure;

#[derive(Args)]
pub struct BackendChoice {
    /// What scans. auto, the default, uses NVIDIA cards if they give the CPU's results on a small case.
    #[arg(long, value_parser = one_of([("auto", Hardware::Auto), ("cpu", Hardware::Cpu), ("cuda", Hardware::Cuda)]))]
    pub backend: Option<Hardware>,
}

impl BackendChoice {
    pub fn workers(&self, parameters: Parameters) -> Result<Workers, Failure> {
        let warn = |warning| drop(writeln!(io::stderr(), "warning: {warning}"));
        self.backend.unwrap_or_default().workers(parameters, warn).map_err(Failure::Input)
    }
}

pub fn selftest() -> Result<(), Failure> {
    let cards = veilmatch_cuda::cards()
        .map_err(|cause| Failure::Other(format!("there is no GPU to test: {cause}")))?;
    veilmatch_bench::dedup::selftest(cards, &mut |check| drop(writeln!(io::stdout(), "ok  {check}")))
        .map_err(|error| Failure::Other(error.to_string()))
}
