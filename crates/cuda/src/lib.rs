//! The dedup scan and threshold on NVIDIA cards.
//!
//! The driver, NVRTC and NCCL are loaded when first wanted, so this builds and runs without them.
//! A [`Queue`] is a [`Device`](veilmatch_kernels::device::Device) whose words are the CPU's, to the bit.

mod card;
mod compile;
mod correlate;
mod memory;
mod nccl;
mod queue;
mod seal;
mod steps;

pub use card::{Card, Unusable, cards};
pub use compile::compile;
pub use correlate::{CardProbes, CardTile, ScanFailure};
pub use memory::{Buffer, CardSpan, Parcel};
pub use nccl::{Communicator, CommunicatorId};
pub use queue::Queue;
pub use seal::SealKey;
