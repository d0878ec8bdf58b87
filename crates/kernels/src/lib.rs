//! The arithmetic that veilmatch spends its time in, and its `unsafe` for the CPU.
//!
//! A [`Kernel`] names an instruction set that this CPU has. Every kernel is written once and
//! compiled for each of them; the portable form is the one that the others are tested against.

#[cfg(target_endian = "big")]
compile_error!("veilmatch's wire and storage formats assume a little-endian CPU");

mod arena;
mod bitslice;
mod checksum;
mod correlate;
pub mod device;
mod field;
mod gaussian;
mod kernel;
pub mod ntt;
mod permutation;
mod prg;
mod product;
mod secret;
mod spill;
pub mod threads;

pub use bitslice::transpose;
pub use checksum::{Checksums, Damaged};
pub use correlate::{Correlator, Planes, Probes, Recipe, Scratch, Tile};
pub use field::Field;
pub use gaussian::{gaussian, round};
pub use kernel::{Kernel, NoSuchKernel};
pub use permutation::permute;
pub use prg::{Prg, WidePrg};
pub use product::{LANES, Line};
pub use secret::Secret;
pub use spill::{Spill, Spilled, Unreadable};
