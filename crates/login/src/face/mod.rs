//! The two face schemes, and the proof and search that they share.

mod curve;
pub(crate) mod pairing;
mod proof;
pub(crate) mod quantise;
pub(crate) mod ristretto;
mod schnorr;
mod search;
#[cfg(test)]
mod tests;
#[cfg(test)]
mod vectors;
