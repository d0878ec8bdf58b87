//! The arithmetic that veilmatch spends its time in, and its `unsafe` for the CPU.
//!
//! A [`Backend`] names an instruction set that this CPU has. Every kernel is written once and
//! compiled for each of them; the portable form is the one that the others are tested against.

#[cfg(target_endian = "big")]
compile_error!("veilmatch's wire and storage formats assume a little-endian CPU");

mod arena;
mod backend;
mod bitslice;
mod checksum;
mod correlate;
pub mod device;
mod field;
mod gaussian;
pub mod ntt;
mod permutation;
mod prg;
mod product;
mod secret;
mod spill;
pub mod threads;

pub use backend::Backend;
pub use bitslice::transpose;
pub use checksum::{Checksums, Damaged};
pub use correlate::{Correlator, Planes, Probes, Recipe, Scratch, Tile};
pub use field::Field;
pub use gaussian::{gaussian, round};
pub use permutation::permute;
pub use prg::{Prg, WidePrg};
pub use product::{LANES, Line};
pub use secret::Secret;
pub use spill::{Spill, Spilled, Unreadable};
