//! The rules for one iris against another, which dedup and login share.

use clap::Args;
use veilmatch_templates::Proportion;
use veilmatch_templates::iris::{Layout, Rules};

#[derive(Args)]
#[command(next_help_heading = "Iris rules")]
pub struct EyeRules {
    /// Try column shifts from -R to R.
    #[arg(long, value_name = "R", default_value_t = Rules::default().rotations)]
    rotations: u32,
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

impl EyeRules {
    pub fn rules(&self, threshold: Proportion) -> Rules {
        let &Self { rotations, min_valid, min_overlap, mirror, paired_masks, layout: _ } = self;
        Rules { threshold, rotations, min_valid, min_overlap, mirror, paired_masks, ..Rules::default() }
    }
}
