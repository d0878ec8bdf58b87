//! Benchmarks, each run beside its baseline and the yardstick that scales its targets.

pub mod dedup;
pub mod gate;
pub mod login;
mod measure;
pub mod yardstick;

pub use measure::Figure;
