//! Arguments that several dedup commands share.

use std::path::PathBuf;

use clap::Args;
use clap::builder::TypedValueParser;
use veilmatch_dedup::Reveal;
use veilmatch_templates::iris::{EyeRule, Layout, Person, ReadOptions, Rules, SideRule, read_people};
use veilmatch_templates::{InputError, Proportion};

use crate::choice::one_of;
use crate::eye_rules::EyeRules;

#[derive(Args)]
pub struct PeopleFiles {
    /// JSON lines of people, open-iris templates or results, or folders of such files.
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Read templates without ids as left eye, right eye, and so on, as iris-mpc writes them.
    #[arg(long)]
    alternating_eyes: bool,
}

impl PeopleFiles {
    pub fn read(&self, layout: Option<Layout>) -> Result<(Layout, Vec<Person>), InputError> {
        read_people(&self.paths, ReadOptions { layout, alternating_eyes: self.alternating_eyes })
    }
}

#[derive(Args)]
#[command(next_help_heading = "Iris rules")]
pub struct RuleArguments {
    /// Match where differing / common bits is below T; at most 0.5, with up to three decimals.
    #[arg(long, value_name = "T", default_value_t = Rules::default().threshold, allow_negative_numbers = true)]
    threshold: Proportion,
    /// With both, two eyes must match two different eyes of one record, unless either person has one.
    #[arg(long, default_value = "either", value_parser = one_of([("either", EyeRule::Either), ("both", EyeRule::Both)]))]
    eyes: EyeRule,
    /// With any, left is compared with right too.
    #[arg(long, default_value = "any", value_parser = one_of([("any", SideRule::Any), ("same", SideRule::Same)]))]
    sides: SideRule,
    #[command(flatten)]
    pub each_eye: EyeRules,
}

impl RuleArguments {
    pub fn rules(&self) -> Rules {
        Rules { eyes: self.eyes, sides: self.sides, ..self.each_eye.rules(self.threshold) }
    }
}

pub fn reveal_parser() -> impl TypedValueParser<Value = Reveal> {
    one_of([("bit", Reveal::Bit), ("ids", Reveal::Ids)])
}
