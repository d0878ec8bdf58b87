//! Faces as dedup matches them: embeddings as whole numbers, of one length, under cosine.

mod read;
mod rounding;
mod settings;

use serde::{Deserialize, Serialize};
use veilmatch_kernels::{Prg, Secret};

pub use self::read::{FaceChoice, People};
pub use self::settings::{FaceError, FaceSettings};
use crate::Proportion;
use crate::embedding::unit_vector;

/// The most entries that a face may have.
pub const MAX_FACE_LENGTH: usize = 4096;
/// What a face's squared length is rounded towards: that of a vector of length 1,024.
pub const SQUARED_LENGTH: i32 = 1 << 20;
/// A squared length is admitted from this far below [`SQUARED_LENGTH`] to just under this far above it.
pub const LENGTH_TOLERANCE: i32 = 1 << 11;

/// An embedding that is ready to be matched. [`FaceSettings::face`] makes one.
#[derive(Clone, Debug)]
pub struct Face {
    entries: Secret<i16>,
    space: FaceSpace,
}

/// Names an embedding's length and the centre that was taken from it. Only faces of one space compare.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FaceSpace(pub [u8; 8]);

/// How a face and irises decide together. A kind that either person lacks is left out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Fuse {
    /// The face or the irises match.
    #[default]
    Either,
    /// Both match, in one record.
    Both,
}

/// What the parties need of [`FaceSettings`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FaceRules {
    length: usize,
    threshold: Proportion,
    fuse: Fuse,
    space: FaceSpace,
}

impl Face {
    /// Each is from −1,024 to 1,024.
    pub fn entries(&self) -> &[i16] {
        &self.entries
    }

    /// The inner product: the cosine, times about [`SQUARED_LENGTH`].
    pub fn score(&self, other: &Self) -> i32 {
        let pairs = self.entries.iter().zip(other.entries());
        pairs.map(|(&a, &b)| i32::from(a) * i32::from(b)).sum()
    }
}

impl PartialEq for Face {
    fn eq(&self, other: &Self) -> bool {
        self.space == other.space && self.entries() == other.entries()
    }
}

impl FaceRules {
    /// How many entries a face has.
    pub fn length(&self) -> usize {
        self.length
    }

    /// How a face and irises decide together.
    pub fn fuse(&self) -> Fuse {
        self.fuse
    }

    /// That of every face that these rules take.
    pub fn space(&self) -> FaceSpace {
        self.space
    }

    /// The least score that is a match. It is positive, so a vector of zeros matches nothing.
    pub fn cutoff(&self) -> i32 {
        self.threshold.of(SQUARED_LENGTH as usize) as i32
    }

    /// Whether a face was made under these rules' length and centre.
    pub fn takes(&self, face: &Face) -> bool {
        face.space == self.space
    }

    /// A face of no real person, which these rules take. Each number gives another.
    pub fn synthetic_face(&self, number: u64) -> Face {
        let mut key = [0; 16];
        key[..8].copy_from_slice(&number.to_le_bytes());
        let mut raw = vec![0i16; self.length];
        Prg::from_key(&key).fill(&mut raw);
        let raw: Vec<f64> = raw.iter().map(|&entry| f64::from(entry) + 0.5).collect();
        Face {
            entries: rounding::round(&unit_vector(&raw).expect("no entry is zero")),
            space: self.space,
        }
    }

    /// Whether two faces match.
    pub fn faces_match(&self, probe: &Face, record: &Face) -> bool {
        probe.score(record) >= self.cutoff()
    }
}
