//! What a crate that scans on other hardware implements, and is given.
//!
//! An accelerator supplies a [`Counter`] and its [`Device`](veilmatch_kernels::device::Device). The
//! protocol itself is the same code on every one, and sends the same bytes.

use std::fmt::Debug;

use serde::{Deserialize, Serialize};
use veilmatch_mpc::{Error, XorShare};

pub use crate::gallery::StoredTile;
pub use crate::modality::{Counter, CountsWanted, ProbesAndTiles, Scan};

/// Some cards, each of which scans its own part of the gallery.
pub trait Accelerator: Debug + Sync {
    /// How many there are.
    fn cards(&self) -> usize;

    /// Runs a scan with a counter of its own.
    fn scan(&self, scan: Scan<'_, '_>) -> Result<Vec<XorShare>, Error>;
}

/// What a user asks a party to scan on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Backend {
    /// The cards, if there are any and they pass their check. Otherwise the CPU.
    #[default]
    Auto,
    /// The CPU.
    Cpu,
    /// Every visible NVIDIA card.
    Cuda,
}
