//! Arguments that several dedup commands share.

use std::path::PathBuf;

use clap::Args;
use clap::builder::TypedValueParser;
use veilmatch_dedup::Reveal;
use veilmatch_templates::iris::{EyeRule, Layout, Person, ReadOptions, Rules, SideRule, read_people};
use veilmatch_templates::{InputError, Proportion};

use crate::choice::one_of;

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
#[command(next_help_heading = "Rules")]
pub struct RuleArguments {
    /// Match where differing / common bits is below T; at most 0.5, with up to three decimals.
    #[arg(long, value_name = "T", default_value_t = Rules::default().threshold, allow_negative_numbers = true)]
    threshold: Proportion,
    /// Try column shifts from -R to R.
    #[arg(long, value_name = "R", default_value_t = Rules::default().rotations)]
    rotations: u32,
    /// With both, two eyes must match two different eyes of one record, unless either person has one.
    #[arg(long, default_value = "either", value_parser = one_of([("either", EyeRule::Either), ("both", EyeRule::Both)]))]
    eyes: EyeRule,
    /// With any, left is compared with right too.
    #[arg(long, default_value = "any", value_parser = one_of([("any", SideRule::Any), ("same", SideRule::Same)]))]
    sides: SideRule,
    /// Refuse an eye with a smaller share of valid bits.
    #[arg(long, value_name = "F", default_value_t = Rules::default().min_valid)]
    min_valid: Proportion,
    /// A shift with a smaller share of common bits never matches.
    #[arg(long, value_name = "F", default_value_t = Rules::default().min_overlap)]
    min_overlap: Proportion,
    /// Also try the mirror image.
    #[arg(long)]
    mirror: bool,
    /// Store one mask bit per real/imaginary pair, and refuse an eye whose pairs differ.
    #[arg(long)]
    paired_masks: bool,
    /// Rows, columns and bits per cell. 16x256x4 and 16x200x4 are recognised by their length.
    #[arg(long, value_name = "RxCxK")]
    pub layout: Option<Layout>,
}

impl RuleArguments {
    pub fn rules(&self) -> Rules {
        let &Self {
            threshold,
            rotations,
            eyes,
            sides,
            min_valid,
            min_overlap,
            mirror,
            paired_masks,
            layout: _,
        } = self;
        Rules { threshold, rotations, eyes, sides, min_valid, min_overlap, mirror, paired_masks }
    }
}

pub fn reveal_parser() -> impl TypedValueParser<Value = Reveal> {
    one_of([("bit", Reveal::Bit), ("ids", Reveal::Ids)])
}
