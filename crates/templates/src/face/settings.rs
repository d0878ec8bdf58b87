//! How a registry takes and matches faces.

use serde::{Deserialize, Serialize};

use super::{Face, FaceRules, FaceSpace, Fuse, MAX_FACE_LENGTH, rounding};
use crate::embedding::{
    Centre, CentreError, MetricKind, NotAnEmbedding, check_vector, unit_vector,
};
use crate::{FaceProfile, Proportion, ProportionError};

/// How a registry takes and matches faces. All of it is public.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FaceSettings {
    /// The model's name, if a profile gave one.
    pub model: Option<String>,
    /// How many entries an embedding has.
    pub length: usize,
    /// Faces match at this cosine or above, once they are centred.
    pub threshold: Proportion,
    /// How a face and irises decide together.
    #[serde(default)]
    pub fuse: Fuse,
    /// The share of pairs of different people that match, if it was measured.
    pub false_match_rate: Option<f64>,
    /// What is taken from each raw embedding first.
    pub centre: Option<Centre>,
}

/// Why some settings cannot be used, or an embedding cannot be taken under them.
#[derive(Clone, Debug, thiserror::Error)]
pub enum FaceError {
    /// The length is out of range.
    #[error("dedup takes faces of 2 to {MAX_FACE_LENGTH} entries, not {0}")]
    Length(usize),
    /// There is no default, since it depends on the model.
    #[error("faces need a cosine threshold: give --face-threshold, or a --profile that has one")]
    NoThreshold,
    /// A threshold or a length is stated beside a profile.
    #[error("a profile stands in for the face threshold and length; give one or the other")]
    BesideProfile,
    /// A cosine of zero would match half of all strangers.
    #[error("the face threshold must be above 0")]
    ZeroThreshold,
    /// A profile's threshold is out of range.
    #[error("the face threshold {0}")]
    Threshold(#[from] ProportionError),
    /// A profile is for another metric.
    #[error("dedup matches faces by cosine, and this profile has another metric")]
    Metric,
    /// An embedding has another length than the settings.
    #[error("mixed lengths: the face has {own} entries, where {in_use} are expected")]
    OtherLength {
        /// The embedding's.
        own: usize,
        /// The settings'.
        in_use: usize,
    },
    /// A profile is not the one that the settings came from.
    #[error("the profile's model, length, centre or threshold is not the cluster's")]
    OtherProfile,
    /// It is no embedding.
    #[error(transparent)]
    NotAnEmbedding(#[from] NotAnEmbedding),
    /// The centre does not fit.
    #[error(transparent)]
    Centre(#[from] CentreError),
}

impl FaceSettings {
    /// For embeddings that need no centre.
    pub fn new(length: usize, threshold: Proportion) -> Self {
        Self {
            model: None,
            length,
            threshold,
            fuse: Fuse::default(),
            false_match_rate: None,
            centre: None,
        }
    }

    /// A profile's settings.
    pub fn from_profile(profile: FaceProfile) -> Result<Self, FaceError> {
        if profile.metric != MetricKind::Cosine {
            return Err(FaceError::Metric);
        }
        let millionths = f64::from(Proportion::ONE);
        let threshold = (profile.threshold * millionths).round() / millionths;
        Ok(Self {
            model: profile.model,
            false_match_rate: profile.false_match_rate,
            centre: profile.centre,
            ..Self::new(profile.length, threshold.try_into()?)
        })
    }

    /// Checks that a station's profile is the one that these settings came from.
    pub fn check_profile(&self, profile: FaceProfile) -> Result<(), FaceError> {
        let given = Self {
            fuse: self.fuse,
            false_match_rate: self.false_match_rate,
            ..Self::from_profile(profile)?
        };
        if given != *self {
            return Err(FaceError::OtherProfile);
        }
        Ok(())
    }

    /// Checks the settings, and gives what the parties need of them.
    pub fn rules(&self) -> Result<FaceRules, FaceError> {
        if !(2..=MAX_FACE_LENGTH).contains(&self.length) {
            return Err(FaceError::Length(self.length));
        }
        if self.threshold.millionths() == 0 {
            return Err(FaceError::ZeroThreshold);
        }
        let mut space = blake3::Hasher::new_derive_key("veilmatch face space 1");
        space.update(&(self.length as u64).to_le_bytes());
        if let Some(centre) = &self.centre {
            centre.check_length(self.length)?;
            space.update(bytemuck::cast_slice(centre.entries()));
        }
        let mut name = [0; 8];
        space.finalize_xof().fill(&mut name);
        Ok(FaceRules {
            length: self.length,
            threshold: self.threshold,
            fuse: self.fuse,
            space: FaceSpace(name),
        })
    }

    /// A model's raw embedding, checked, centred and rounded.
    pub fn face(&self, raw: &[f64]) -> Result<Face, FaceError> {
        let rules = self.rules()?;
        if raw.len() != self.length {
            return Err(FaceError::OtherLength {
                own: raw.len(),
                in_use: self.length,
            });
        }
        check_vector(MetricKind::Cosine, raw)?;
        let unit = match &self.centre {
            Some(centre) => centre.apply(raw)?,
            None => unit_vector(raw).map_err(|_| NotAnEmbedding::Zero)?,
        };
        Ok(Face {
            entries: rounding::round(&unit),
            space: rules.space,
        })
    }

    /// What to tell an operator of false matches, for a list of this many people.
    pub fn false_match_notice(&self, people: usize) -> String {
        let Some(rate) = self
            .false_match_rate
            .filter(|rate| (1e-15..1.0).contains(rate))
        else {
            return "Nobody has measured how often this face threshold matches strangers. \
                `veilmatch calibrate face --save` makes a profile that says."
                .to_owned();
        };
        // Pairs are taken as independent.
        let flagged = -100.0 * (people as f64 * (-rate).ln_1p()).exp_m1();
        let decimals = if flagged < 10.0 { 2 } else { 0 };
        let fused = match self.fuse {
            Fuse::Either => "",
            Fuse::Both => ", unless their irises tell them apart",
        };
        format!(
            "At 1 false match in {:.0} pairs of faces, about {flagged:.decimals$}% of honest newcomers \
             to a list of {people} will be flagged{fused}.",
            rate.recip()
        )
    }
}
