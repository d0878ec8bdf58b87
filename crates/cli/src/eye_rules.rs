//! The rules for one iris against another, which dedup and login share.

use clap::Args;
use veilmatch::templates::Proportion;
use veilmatch::templates::iris::{Layout, ReadOptions, Rules};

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

/// What a mask's ones mean.
#[derive(Args)]
pub struct MaskReading {
    /// Read a mask bit of 1 as noise, as Masek's code writes it.
    #[arg(long, conflicts_with = "keep_mask")]
    invert_mask: bool,
    /// Read a mask bit of 1 as valid, even where the mask looks inverted.
    #[arg(long)]
    keep_mask: bool,
}

impl MaskReading {
    pub fn options(&self, layout: Option<Layout>) -> ReadOptions {
        let invert_mask = (self.invert_mask || self.keep_mask).then_some(self.invert_mask);
        ReadOptions {
            layout,
            invert_mask,
            ..ReadOptions::default()
        }
    }
}

impl EyeRules {
    pub fn rules(&self, threshold: Proportion) -> Rules {
        let &Self {
            rotations,
            min_valid,
            min_overlap,
            mirror,
            paired_masks,
            layout: _,
        } = self;
        Rules {
            threshold,
            rotations,
            min_valid,
            min_overlap,
            mirror,
            paired_masks,
            ..Rules::default()
        }
    }
}
