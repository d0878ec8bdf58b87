//! What the three parties and every station must agree on.

use serde::{Deserialize, Serialize};
use veilmatch_kernels::{Field, Planes};
use veilmatch_templates::iris::{Layout, Rules};

/// What the requester learns about a duplicate. The parties learn one bit either way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Reveal {
    /// Only that it is one.
    Bit,
    /// Also whom it matches.
    Ids,
}

/// A layout and rules that the protocol can serve, with the field that they imply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Parameters {
    layout: Layout,
    rules: Rules,
    reveal: Reveal,
    field: Field,
}

impl Parameters {
    /// Checks the rules, and finds the smallest prime above twice the bits that has a root of
    /// unity for the columns.
    pub fn new(layout: Layout, rules: Rules, reveal: Reveal) -> Result<Self, String> {
        rules.check(layout)?;
        let candidates = (2 * layout.bits() + 1..).step_by(layout.columns());
        let field = candidates.map_while(|candidate| u16::try_from(candidate).ok()).find_map(Field::new);
        let field = field.ok_or_else(|| {
            format!(
                "layout {layout} is not supported: it needs a prime above {} that is 1 modulo {}, and none fits 16 bits",
                2 * layout.bits(),
                layout.columns()
            )
        })?;
        Ok(Self { layout, rules, reveal, field })
    }

    /// The layout of every template.
    pub fn layout(&self) -> Layout {
        self.layout
    }

    /// What counts as a match.
    pub fn rules(&self) -> &Rules {
        &self.rules
    }

    /// What the requester learns.
    pub fn reveal(&self) -> Reveal {
        self.reveal
    }

    /// The field that shares are in.
    pub fn field(&self) -> Field {
        self.field
    }

    /// The number of 16-bit residues in one party's share of one eye.
    pub fn share_len(&self) -> usize {
        self.layout.bits() + self.layout.bits() / self.mask_weight()
    }

    /// How many code bits one stored mask bit covers.
    pub(crate) fn mask_weight(&self) -> usize {
        if self.rules.paired_masks { 2 } else { 1 }
    }

    /// Channels of the code, then of the mask.
    pub(crate) fn channels(&self) -> Planes<usize> {
        [self.layout.channels(), self.layout.channels() / self.mask_weight()]
    }

    /// Every setting, in a form that is the same on every host and in every release.
    pub fn fingerprint(&self) -> [u32; 12] {
        let Rules { threshold, rotations, eyes, sides, min_valid, min_overlap, mirror, paired_masks } =
            self.rules;
        [
            self.layout.rows() as u32,
            self.layout.columns() as u32,
            self.layout.cell_bits() as u32,
            threshold.millionths(),
            rotations,
            eyes as u32,
            sides as u32,
            min_valid.millionths(),
            min_overlap.millionths(),
            mirror.into(),
            paired_masks.into(),
            self.reveal as u32,
        ]
    }
}
