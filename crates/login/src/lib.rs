//! A device proves its owner's face or iris to a server that never sees it.
//!
//! Three [`Scheme`]s stand behind one interface. Enrolment gives the device a key and the server an
//! [`Account`]. At each login the server picks a nonce, the device answers with one message, and
//! the server decides. [`LocalLogin`] plays both in one process:
//!
//! ```
//! use veilmatch_login::{LocalLogin, Policy, Sample, Scheme};
//! use veilmatch_templates::embedding::FaceSynthesizer;
//!
//! let faces = FaceSynthesizer::new(128, 1);
//! let enrolled = faces.captures(0..1, 0)?;
//! let later = faces.captures(0..2, 1)?;
//! let login = LocalLogin::enrol(Scheme::Ristretto, Policy::face(128, 0.5)?, Sample::Face(&enrolled.row(0)))?;
//! assert!(login.attempt(Sample::Face(&later.row(0)))?);
//! assert!(!login.attempt(Sample::Face(&later.row(1)))?);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod attempt;
mod capture;
mod context;
mod decoy;
mod device;
mod face;
mod label;
mod lattice;
mod local;
mod policy;
mod seal;
mod server;
mod terms;

pub use attempt::Attempt;
pub use capture::CaptureKey;
pub use context::Context;
pub use device::Device;
pub use face::quantise::{face_cutoff, quantise};
pub use local::LocalLogin;
pub use policy::{Policy, Sample, Scheme};
pub use server::{Account, Server};
pub use terms::{CentreHash, Terms};

/// Why a step was refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// A sample, a setting or a key is not usable.
    #[error("{0}")]
    Input(String),
    /// The other side's message is malformed, or its proof does not hold. It says no more, on purpose.
    #[error("the message is not valid for this account and connection")]
    Invalid,
}

impl Error {
    fn input(cause: impl std::error::Error) -> Self {
        Self::Input(cause.to_string())
    }
}

impl From<veilmatch_templates::embedding::CentreError> for Error {
    fn from(error: veilmatch_templates::embedding::CentreError) -> Self {
        Self::input(error)
    }
}
