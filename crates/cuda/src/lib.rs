//! The dedup scan and threshold on NVIDIA cards.
//!
//! The driver, NVRTC and NCCL are loaded when first wanted, so this builds and runs without them.
//! A [`Queue`] is a [`Device`](veilmatch_kernels::device::Device) whose words are the CPU's, to the bit.

mod accelerator;
mod card;
mod compile;
mod correlate;
mod error;
mod libraries;
mod memory;
mod nccl;
mod queue;
mod seal;
mod steps;

pub use accelerator::{unchecked_workers, workers};
pub use card::{Card, cards};
pub use compile::compile;
pub use error::Error;
pub use memory::{Buffer, CardSpan};
pub use nccl::{Communicator, CommunicatorId};
pub use queue::Queue;
pub use seal::SealKey;
