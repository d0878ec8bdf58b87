//! Why a card cannot be used, or has failed.

use std::sync::Arc;

use cudarc::driver::result::DriverError;
use cudarc::nvrtc::result::NvrtcError;

/// Why a card cannot be used, or has failed.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// This machine has no driver.
    #[error("no NVIDIA driver is installed (libcuda was not found)")]
    NoDriver,
    /// It has no card.
    #[error("the NVIDIA driver sees no card")]
    NoCard,
    /// The driver is too old.
    #[error("the NVIDIA driver is older than CUDA 12")]
    OldDriver,
    /// The card of this name is too old.
    #[error("the {0} is older than compute capability 8.0")]
    OldCard(String),
    /// The compiler is missing. This release of it would suit the driver.
    #[error("libnvrtc was not found; `pip install 'cuda-toolkit[nvrtc]=={0}.*'` installs it")]
    NoCompiler(i32),
    /// The compiler is of this release, whose code the driver cannot load.
    #[error("libnvrtc is of CUDA {0}, which is newer than the NVIDIA driver")]
    NewerCompiler(i32),
    /// The kernels did not compile.
    #[error("NVRTC failed with {:?}: {log}", source.0)]
    Compiler {
        /// Its status.
        source: NvrtcError,
        /// What it printed.
        log: String,
    },
    /// A call to the driver failed.
    #[error("CUDA: {}", .0.error_string().unwrap_or(c"unknown error").to_string_lossy())]
    Driver(#[from] DriverError),
    /// The card of this name failed its check.
    #[error("the {0} does not give the CPU's results")]
    WrongResults(String),
    /// The run that checks a card did not finish.
    #[error(transparent)]
    CheckFailed(veilmatch_dedup::Error),
    /// NCCL is missing.
    #[error("libnccl.so.2 could not be loaded: {0}")]
    NoNccl(#[source] Arc<libloading::Error>),
    /// A call to NCCL failed with this status.
    #[error("NCCL failed with error {0}; NCCL_DEBUG=WARN makes it say more")]
    Nccl(i32),
    /// An exchange took longer than this many seconds.
    #[error("NCCL moved nothing for {0} seconds")]
    NcclStalled(u64),
    /// The link that an exchange was part of has ended.
    #[error(transparent)]
    LinkClosed(veilmatch_dedup::Error),
    /// A payload is not as its peer sealed it.
    #[error("a payload failed its authentication")]
    Forged,
}

impl Error {
    /// Whether the machine simply has no card, which is no fault.
    pub fn is_absence(&self) -> bool {
        matches!(self, Self::NoDriver | Self::NoCard)
    }
}

impl From<Error> for veilmatch_dedup::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::LinkClosed(reason) => reason,
            failure => Self::device(failure),
        }
    }
}
