//! Iris codes in the form that open-iris gives them.

mod layout;
mod packing;
mod person;
mod read;
mod registry;
mod rules;
mod synth;
mod template;

pub use layout::Layout;
pub use person::{MAX_ID_BYTES, Person, Side, check_id};
pub use read::{ReadOptions, read_eyes, read_people};
pub use registry::{Outcome, PlainRegistry, Refusal};
pub use rules::{EyeRule, Rules, SideRule};
pub use synth::Synthesizer;
pub use template::{Distance, Template};
