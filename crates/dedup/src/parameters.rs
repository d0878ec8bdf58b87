//! What the three parties and every station must agree on.

use serde::{Deserialize, Serialize};
use veilmatch_kernels::{Field, LANES, Planes};
use veilmatch_templates::face::FaceRules;
use veilmatch_templates::iris::{Layout, Rules, RulesError, TooFewColumns};
use veilmatch_templates::{InputError, IrisProfile, Proportion, check_memory};

use crate::MAX_BATCH;
use crate::modality::face;

/// What a party needs while it decides a batch, as measured in copies of the batch's shares.
const COPIES_OF_A_BATCH: usize = 8;

/// Why some settings cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum SettingsError {
    /// The rules make no sense for the layout.
    #[error(transparent)]
    Rules(#[from] RulesError),
    /// No 16-bit field serves the layout.
    #[error(
        "layout {0} is not supported: {cause}. No layout may have over 32,760 bits",
        cause = why_too_long(*.0)
    )]
    TooLong(Layout),
    /// The rotations do not fit.
    #[error(transparent)]
    TooFewColumns(#[from] TooFewColumns),
    /// A profile is for other templates.
    #[error("the profile's layout is {given}, and the cluster's is {in_use}")]
    OtherLayout {
        /// The profile's.
        given: Layout,
        /// The cluster's.
        in_use: Layout,
    },
    /// A station cannot choose its own threshold.
    #[error("the profile's threshold is {given}, and the cluster's is {in_use}")]
    OtherThreshold {
        /// The profile's.
        given: Proportion,
        /// The cluster's.
        in_use: Proportion,
    },
}

/// The 16-bit fields with a root of unity for the columns, from a multiple of the columns up.
fn fields_above(start: usize, layout: Layout) -> impl Iterator<Item = Field> {
    let candidates = (start + 1..).step_by(layout.columns());
    candidates
        .map_while(|candidate| u16::try_from(candidate).ok())
        .filter_map(Field::new)
}

fn why_too_long(layout: Layout) -> String {
    let columns = layout.columns();
    match fields_above(0, layout).last() {
        Some(largest) => {
            let most = usize::from(largest.prime() / 2) / columns * columns;
            format!(
                "it has {} bits, and dedup takes at most {most} bits in {columns} columns",
                layout.bits()
            )
        }
        None => format!("dedup takes no code of {columns} columns"),
    }
}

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
    faces: Option<FaceRules>,
}

impl Parameters {
    /// Checks the rules, and finds the smallest prime above twice the bits that has a root of
    /// unity for the columns.
    pub fn new(layout: Layout, rules: Rules, reveal: Reveal) -> Result<Self, SettingsError> {
        rules.check(layout)?;
        let Some(field) = fields_above(2 * layout.bits(), layout).next() else {
            return Err(SettingsError::TooLong(layout));
        };
        Ok(Self {
            layout,
            rules,
            reveal,
            field,
            faces: None,
        })
    }

    /// As [`Self::new`], for a registry that does not exist yet. Its columns must also hold the rotations.
    pub fn for_setup(layout: Layout, rules: Rules, reveal: Reveal) -> Result<Self, SettingsError> {
        let parameters = Self::new(layout, rules, reveal)?;
        rules.check_rotations(layout)?;
        Ok(parameters)
    }

    /// The same, for a registry that takes faces too.
    pub fn with_faces(self, faces: FaceRules) -> Self {
        Self {
            faces: Some(faces),
            ..self
        }
    }

    /// Checks that a profile's layout and threshold are the ones in use.
    pub fn check_profile(&self, profile: &IrisProfile) -> Result<(), SettingsError> {
        if profile.layout != self.layout {
            return Err(SettingsError::OtherLayout {
                given: profile.layout,
                in_use: self.layout,
            });
        }
        if profile.threshold != self.rules.threshold {
            return Err(SettingsError::OtherThreshold {
                given: profile.threshold,
                in_use: self.rules.threshold,
            });
        }
        Ok(())
    }

    /// Checks that this process has the memory to be all three parties for `people` more, who have eyes
    /// on this many `sides` between them.
    pub fn check_local_room(&self, people: usize, sides: usize) -> Result<(), InputError> {
        let held = people.next_multiple_of(LANES) + COPIES_OF_A_BATCH * people.min(MAX_BATCH);
        let residues = sides * self.share_len() + 2 * self.face_share_len();
        let bytes = 3 * held as u64 * (residues * size_of::<u16>()) as u64;
        check_memory(
            bytes,
            &format!("holding three parties' shares of {people} people"),
        )
    }

    /// The layout of every template.
    pub fn layout(&self) -> Layout {
        self.layout
    }

    /// What counts as a match.
    pub fn rules(&self) -> &Rules {
        &self.rules
    }

    /// How faces are matched, if they are taken.
    pub fn faces(&self) -> Option<&FaceRules> {
        self.faces.as_ref()
    }

    /// The number of 16-bit residues in one party's share of a face, modulo each of its two primes.
    pub fn face_share_len(&self) -> usize {
        self.faces().map_or(0, face::stored_len)
    }

    /// The number of masked bytes that a station sends for an eye.
    pub fn masked_eye_len(&self) -> usize {
        self.share_len().div_ceil(16) * 2
    }

    /// The number of masked bytes that a station sends for a face.
    pub fn masked_face_len(&self) -> usize {
        self.faces().map_or(0, face::sent_bytes)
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
        [
            self.layout.channels(),
            self.layout.channels() / self.mask_weight(),
        ]
    }

    /// Every setting, in a form that is the same on every host and in every release.
    pub fn fingerprint(&self) -> [u32; 12] {
        let Rules {
            threshold,
            rotations,
            eyes,
            sides,
            min_valid,
            min_overlap,
            mirror,
            paired_masks,
        } = self.rules;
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
            self.reveal as u32 | self.faces().map_or(0, face_fingerprint),
        ]
    }
}

/// A hash of the rules for faces, with its lowest bit clear and the next one set.
fn face_fingerprint(rules: &FaceRules) -> u32 {
    let fields = [
        &rules.space().0[..],
        &rules.cutoff().to_le_bytes(),
        &[rules.fuse() as u8],
    ];
    let hash: [u32; 8] = bytemuck::cast(*blake3::hash(&fields.concat()).as_bytes());
    hash[0] << 2 | 0b10
}
