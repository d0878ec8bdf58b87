//! Iris codes in the form that open-iris gives them.

mod decoder;
mod fault;
mod json;
mod layout;
mod masks;
mod naming;
mod packed;
mod packing;
mod person;
mod read;
mod records;
mod registry;
mod rules;
mod synth;
mod template;

pub use decoder::{FaceField, RawFace};
pub use layout::{Layout, LayoutError};
pub use naming::IdFrom;
pub use packed::{Base64, PackedEye};
pub use person::{IdError, MAX_ID_BYTES, Person, Side, check_id};
pub use read::{
    PeopleOf, ReadOptions, Records, parse_eye, parse_records, read_eyes, read_people, read_records,
};
pub use registry::{Outcome, PlainRegistry, Refusal};
pub use rules::{EyeRule, Rules, RulesError, SideRule, TooFewColumns, UnfitEye};
pub use synth::Synthesizer;
pub use template::{Distance, Template};
