//! Biometric templates: reading them, validating them, and matching them in the clear.
//!
//! The plaintext matchers here define the right answer for every protocol in veilmatch.

mod cells;
mod decimal;
pub mod embedding;
pub mod face;
mod formats;
mod input;
pub mod iris;
mod labels;
mod memory;
mod model;
mod profile;
mod proportion;
mod settings;
pub mod spreadsheet;
mod workbook;

pub use input::{InputError, MAX_FILE_BYTES};
pub use labels::Labels;
pub use memory::check_memory;
pub use model::{ModelError, check_model};
pub use profile::{FaceProfile, IrisProfile, Profile};
pub use proportion::{Proportion, ProportionError};
pub use settings::{Settings, Stated, UnusableSettings};
