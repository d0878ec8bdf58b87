//! Iris codes in the form that open-iris gives them.

mod layout;
mod packing;
mod read;
mod registry;
mod rules;
mod synth;
mod template;

pub use layout::Layout;
pub use read::{ReadOptions, read_eyes, read_people};
pub use registry::{Outcome, PlainRegistry, Refusal};
pub use rules::{EyeRule, Rules, SideRule};
pub use synth::Synthesizer;
pub use template::{Distance, MAX_ID_BYTES, Person, Side, Template, check_id};
