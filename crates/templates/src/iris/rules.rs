//! What counts as a match, and the plaintext matcher that says so.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{Distance, Layout, Person, Refusal, Template};
use crate::Proportion;

/// How many of a person's eyes must match.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum EyeRule {
    /// One eye is enough.
    Either,
    /// Two eyes match two different eyes of one record. Where either person has one eye, it decides.
    Both,
}

/// Which eyes are compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SideRule {
    /// Left with right too, since real registrations swap them.
    Any,
    /// Left with left and right with right.
    Same,
}

/// The rules of a registry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rules {
    /// Eyes match where differing bits over common bits is strictly below this.
    pub threshold: Proportion,
    /// How many columns an eye is turned each way.
    pub rotations: u32,
    /// How many eyes must match.
    pub eyes: EyeRule,
    /// Which eyes are compared.
    pub sides: SideRule,
    /// An eye with a smaller share of valid bits is refused.
    pub min_valid: Proportion,
    /// A rotation with a smaller share of common bits never matches.
    pub min_overlap: Proportion,
    /// Whether the mirror image is tried too.
    pub mirror: bool,
    /// Whether one mask bit stands for each real/imaginary pair.
    pub paired_masks: bool,
}

/// Why some rules make no sense, or none for a layout.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RulesError {
    /// The threshold is out of range, or too fine.
    #[error("the threshold {0} must be above 0 and at most 0.5, with up to three decimals")]
    Threshold(Proportion),
    /// The layout's cells hold no pairs to share a mask bit.
    #[error("paired masks need an even number of bits per cell, and the layout is {0}")]
    PairedMasks(Layout),
    /// The layout has no mirror image.
    #[error("mirror images need even columns and bits per cell, and the layout is {0}")]
    Mirror(Layout),
}

/// What an eye has that keeps it from being matched. The message follows "the eye".
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum UnfitEye {
    /// Another layout.
    #[error("has layout {own}, not {in_use}")]
    OtherLayout {
        /// The eye's.
        own: Layout,
        /// The one that it should have.
        in_use: Layout,
    },
    /// A mask that is not in pairs.
    #[error("has real and imaginary mask bits that differ, which paired masks forbid")]
    UnpairedMask,
    /// Too much of it masked.
    #[error(
        "has too few valid bits: {valid} of {bits}, where {needed} are needed{}",
        inversion_hint(*valid, *bits, *needed)
    )]
    TooFewValidBits {
        /// How many are valid.
        valid: usize,
        /// How many there are.
        bits: usize,
        /// How many must be valid.
        needed: usize,
    },
}

fn inversion_hint(valid: usize, bits: usize, needed: usize) -> &'static str {
    if bits - valid >= needed.max(valid) {
        "; if 1 means noise in its mask, the mask is inverted: read it with --invert-mask"
    } else {
        ""
    }
}

/// A layout whose columns cannot hold the rotations.
#[derive(Debug, thiserror::Error)]
#[error(
    "layout {layout} has {} columns, too few for {rotations} rotations each way. The columns must be what runs \
     round the eye: if that is the last number, the layout is {}x{}x1. If the layout is right, pass --rotations \
     {} or fewer",
    layout.columns(), layout.rows() * layout.columns(), layout.cell_bits(), layout.columns() / 2
)]
pub struct TooFewColumns {
    layout: Layout,
    rotations: u32,
}

impl Default for Rules {
    fn default() -> Self {
        Self {
            threshold: Proportion::from_thousandths(345),
            rotations: 15,
            eyes: EyeRule::Either,
            sides: SideRule::Any,
            min_valid: Proportion::from_thousandths(400),
            min_overlap: Proportion::from_thousandths(125),
            mirror: false,
            paired_masks: false,
        }
    }
}

impl Rules {
    /// Checks that the rules make sense, and do so for this layout.
    pub fn check(&self, layout: Layout) -> Result<(), RulesError> {
        let millionths = self.threshold.millionths();
        let has_pairs = layout.cell_bits().is_multiple_of(2);
        if !(1..=Proportion::ONE / 2).contains(&millionths) || !millionths.is_multiple_of(1000) {
            Err(RulesError::Threshold(self.threshold))
        } else if self.paired_masks && !has_pairs {
            Err(RulesError::PairedMasks(layout))
        } else if self.mirror && !(has_pairs && layout.columns().is_multiple_of(2)) {
            Err(RulesError::Mirror(layout))
        } else {
            Ok(())
        }
    }

    /// Checks that the columns can hold the rotations. A layout that fails was most likely written in the
    /// wrong order, and then a turned eye is missed. It is for setting up: what exists is not held to it.
    pub fn check_rotations(&self, layout: Layout) -> Result<(), TooFewColumns> {
        if self.rotations as usize > layout.columns() / 2 {
            return Err(TooFewColumns {
                layout,
                rotations: self.rotations,
            });
        }
        Ok(())
    }

    /// The shifts to try, none of them twice.
    pub fn shifts(&self, layout: Layout) -> Range<isize> {
        let reach = (self.rotations as usize).min(layout.columns() / 2);
        let count = (2 * reach + 1).min(layout.columns());
        -(reach as isize)..(count - reach) as isize
    }

    /// Checks that a person's eyes are fit to be matched.
    pub fn admit(&self, layout: Layout, person: &Person) -> Result<(), Refusal> {
        super::check_id(&person.id).map_err(|fault| Refusal::Unfit(fault.to_string()))?;
        if person.present_eyes().next().is_none() {
            return Err(Refusal::Unfit("there is no eye".to_owned()));
        }
        for (side, eye) in person.present_eyes() {
            self.admit_eye(layout, eye)
                .map_err(|fault| Refusal::Unfit(format!("the {} eye {fault}", side.name())))?;
        }
        Ok(())
    }

    /// Checks one eye.
    pub fn admit_eye(&self, layout: Layout, eye: &Template) -> Result<(), UnfitEye> {
        let valid = eye.valid_bits();
        let bits = layout.bits();
        let needed = self.min_valid.of(bits);
        if eye.layout() != layout {
            Err(UnfitEye::OtherLayout {
                own: eye.layout(),
                in_use: layout,
            })
        } else if self.paired_masks && !eye.has_paired_mask() {
            Err(UnfitEye::UnpairedMask)
        } else if valid < needed {
            Err(UnfitEye::TooFewValidBits {
                valid,
                bits,
                needed,
            })
        } else {
            Ok(())
        }
    }

    /// Whether one rotation's counts are a match.
    pub fn accepts(&self, layout: Layout, Distance { differing, common }: Distance) -> bool {
        u64::from(differing) * u64::from(Proportion::ONE)
            < u64::from(common) * u64::from(self.threshold.millionths())
            && common as usize >= self.min_overlap.of(layout.bits())
    }

    /// Whether two eyes match at some rotation.
    pub fn eyes_match(&self, probe: &Template, record: &Template) -> bool {
        self.shifts(probe.layout())
            .any(|shift| self.accepts(probe.layout(), probe.distance(record, shift)))
    }

    /// Whether `probe` is the person in `record`.
    pub fn people_match(&self, probe: &Person, record: &Person) -> bool {
        self.combine_eyes(probe, record, |probe, record| {
            if self.eyes_match(probe, record) {
                0.0
            } else {
                1.0
            }
        }) == 0.0
    }

    /// The share of differing bits that a threshold must exceed for two people to match.
    pub fn people_distance(&self, probe: &Person, record: &Person) -> f64 {
        self.combine_eyes(probe, record, |probe, record| {
            let least = self.min_overlap.of(probe.layout().bits()).max(1);
            let distances = self
                .shifts(probe.layout())
                .map(|shift| probe.distance(record, shift))
                .filter(|distance| distance.common as usize >= least);
            distances
                .map(|distance| f64::from(distance.differing) / f64::from(distance.common))
                .fold(f64::INFINITY, f64::min)
        })
    }

    /// The eye, side and mirror rules over a distance between eyes: either is the least, and both the most.
    fn combine_eyes(
        &self,
        probe: &Person,
        record: &Person,
        distance: impl Fn(&Template, &Template) -> f64,
    ) -> f64 {
        let needs_two = self.eyes == EyeRule::Both
            && probe.present_eyes().chain(record.present_eyes()).count() == 4;
        let pairing = |view: &Person, crossed: usize| {
            let on_side = |side: usize| {
                if let Some(ours) = &view.eyes[side]
                    && let Some(theirs) = &record.eyes[side ^ crossed]
                {
                    return distance(ours, theirs);
                }
                f64::INFINITY
            };
            let left = on_side(0);
            let right = on_side(1);
            if needs_two {
                left.max(right)
            } else {
                left.min(right)
            }
        };
        let of_view = |view: &Person| {
            if self.sides == SideRule::Any {
                pairing(view, 0).min(pairing(view, 1))
            } else {
                pairing(view, 0)
            }
        };
        if self.mirror {
            of_view(probe).min(of_view(&probe.mirrored()))
        } else {
            of_view(probe)
        }
    }
}
