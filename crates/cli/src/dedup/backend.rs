//! The choice between CPU and GPU, and `veilmatch dedup selftest`.

use std::io::{self, Write};

use clap::Args;
use veilmatch::dedup::{Backend, Parameters, Workers};

use crate::choice::one_of;
use crate::failure::Failure;

#[derive(Args)]
pub struct BackendChoice {
    /// What scans. auto, the default, uses NVIDIA cards if they give the CPU's results on a small case.
    #[arg(long, value_parser = one_of([("auto", Backend::Auto), ("cpu", Backend::Cpu), ("cuda", Backend::Cuda)]))]
    pub backend: Option<Backend>,
}

impl BackendChoice {
    pub fn workers(&self, parameters: Parameters) -> Result<Workers, Failure> {
        let warn = |cause| {
            drop(writeln!(
                io::stderr(),
                "warning: using the CPU, not the GPU: {cause}"
            ))
        };
        veilmatch::cuda::workers(self.backend.unwrap_or_default(), parameters, warn)
            .map_err(|cause| Failure::Input(format!("the cuda back end cannot be used: {cause}")))
    }
}

pub fn selftest() -> Result<(), Failure> {
    let cards = veilmatch::cuda::cards()
        .map_err(|cause| Failure::Other(format!("there is no GPU to test: {cause}")))?;
    veilmatch::bench::dedup::selftest(cards, &mut |check| {
        drop(writeln!(io::stdout(), "ok  {check}"))
    })
    .map_err(|error| Failure::Other(error.to_string()))
}
