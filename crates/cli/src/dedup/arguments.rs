//! Arguments that several dedup commands share.

use std::path::PathBuf;

use clap::Args;
use clap::builder::TypedValueParser;
use veilmatch::dedup::{Parameters, Reveal};
use veilmatch::templates::iris::{
    EyeRule, IdFrom, Layout, Person, ReadOptions, Rules, SideRule, read_people,
};
use veilmatch::templates::{InputError, IrisProfile, Proportion};

use crate::choice::one_of;
use crate::eye_rules::{EyeRules, MaskReading};
use crate::failure::Failure;

#[derive(Args)]
pub struct PeopleFiles {
    /// JSON lines of people, open-iris templates or results, or folders of such files.
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Read templates without ids as left eye, right eye, and so on, as iris-mpc writes them.
    #[arg(long)]
    alternating_eyes: bool,
    /// What names a person who has no id. Without it, paths that can be read in two ways are refused.
    #[arg(long, value_name = "PART")]
    #[arg(value_parser = one_of([("file", IdFrom::File), ("file-without-side", IdFrom::FileWithoutSide), ("folder", IdFrom::Folder)]))]
    id_from: Option<IdFrom>,
    /// Disregard the side that a template states, as in open-iris's eye_side.
    #[arg(long)]
    ignore_eye_side: bool,
    #[command(flatten)]
    masks: MaskReading,
}

impl PeopleFiles {
    pub fn read(&self, layout: Option<Layout>) -> Result<(Layout, Vec<Person>), InputError> {
        let &Self {
            alternating_eyes,
            id_from,
            ignore_eye_side,
            ..
        } = self;
        let options = ReadOptions {
            alternating_eyes,
            id_from,
            ignore_eye_side,
            ..self.masks.options(layout)
        };
        read_people(&self.paths, options)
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
        Rules {
            eyes: self.eyes,
            sides: self.sides,
            ..self.each_eye.rules(self.threshold)
        }
    }
}

/// The rules of a new registry, some of which a profile may give.
#[derive(Args)]
pub struct Setup {
    /// A file from `calibrate iris --save`. It stands in for the model, the layout and the threshold.
    #[arg(long, value_name = "FILE", conflicts_with_all = ["layout", "threshold"])]
    profile: Option<PathBuf>,
    #[command(flatten)]
    rules: RuleArguments,
}

/// What [`Setup`] comes to.
pub struct Settings {
    pub model: Option<String>,
    pub layout: Option<Layout>,
    rules: Rules,
}

impl Setup {
    pub fn settings(&self) -> Result<Settings, Failure> {
        let rules = self.rules.rules();
        let Some(path) = &self.profile else {
            return Ok(Settings {
                model: None,
                layout: self.rules.each_eye.layout,
                rules,
            });
        };
        let IrisProfile {
            model,
            layout,
            threshold,
        } = IrisProfile::load(path)?;
        Ok(Settings {
            model,
            layout: Some(layout),
            rules: Rules { threshold, ..rules },
        })
    }
}

impl Settings {
    pub fn parameters(&self, layout: Layout, reveal: Reveal) -> Result<Parameters, Failure> {
        Parameters::for_setup(layout, self.rules, reveal).map_err(Failure::input)
    }
}

pub fn reveal_parser() -> impl TypedValueParser<Value = Reveal> {
    one_of([("bit", Reveal::Bit), ("ids", Reveal::Ids)])
}
