//! Taking away the part that all of a model's embeddings have in common.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use veilmatch_kernels::Secret;

use super::unit_vector;

/// Above this cosine threshold, a model's embeddings need a centre.
const HIGHEST_UNCENTRED_THRESHOLD: f64 = 0.8;

/// What is subtracted from each embedding, at length 1, before cosines are taken. Where a model's
/// embeddings share a large common part, an average face otherwise matches many people.
///
/// It is public. Its entries are 32-bit floats, which every text format carries exactly.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Vec<f32>", into = "Vec<f32>")]
pub struct Centre(Arc<[f32]>);

/// Why a centre cannot be made, used or done without.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum CentreError {
    /// It is no share of a mean of unit vectors.
    #[error(
        "a centre is a share of the mean unit vector, so its entries are finite and its length is below 1"
    )]
    TooLong,
    /// It is for other embeddings.
    #[error("mixed lengths: the embedding has {embedding} entries, and the centre has {centre}")]
    MixedLengths {
        /// The embedding's.
        embedding: usize,
        /// The centre's.
        centre: usize,
    },
    /// The embedding is all zeros, or is not finite.
    #[error("the vector has no direction, so it has no cosine")]
    NoDirection,
    /// The threshold shows that the model needs a centre.
    #[error(
        "a cosine threshold of {0} needs a centre: above {HIGHEST_UNCENTRED_THRESHOLD}, a model's embeddings \
         have so much in common that an average face matches many people. Make a profile with \
         `veilmatch calibrate face SAMPLE --labels FILE --save profile.toml` and give it as --profile, \
         or give --profile dlib for dlib's model"
    )]
    Needed(f64),
}

impl Centre {
    /// Refuses to set up a service at a cosine threshold that is safe only with a centre, if there is none.
    pub fn check_present(centre: Option<&Self>, threshold: f64) -> Result<(), CentreError> {
        if centre.is_none() && threshold > HIGHEST_UNCENTRED_THRESHOLD {
            return Err(CentreError::Needed(threshold));
        }
        Ok(())
    }

    /// Its entries.
    pub fn entries(&self) -> &[f32] {
        &self.0
    }

    /// Refuses embeddings of another length.
    pub fn check_length(&self, length: usize) -> Result<(), CentreError> {
        if length != self.0.len() {
            return Err(CentreError::MixedLengths {
                embedding: length,
                centre: self.0.len(),
            });
        }
        Ok(())
    }

    /// A model's raw embedding as it is matched: scaled to length 1, less the centre, and scaled again.
    pub fn apply(&self, raw: &[f64]) -> Result<Secret<f64>, CentreError> {
        self.check_length(raw.len())?;
        if !raw.iter().all(|entry| entry.is_finite()) {
            return Err(CentreError::NoDirection);
        }
        let mut moved = unit_vector(raw).map_err(|_| CentreError::NoDirection)?;
        for (entry, &common) in moved.iter_mut().zip(self.entries()) {
            *entry -= f64::from(common);
        }
        unit_vector(&moved).map_err(|_| CentreError::NoDirection)
    }
}

impl TryFrom<Vec<f32>> for Centre {
    type Error = CentreError;

    fn try_from(entries: Vec<f32>) -> Result<Self, CentreError> {
        let square: f64 = entries.iter().map(|&entry| f64::from(entry).powi(2)).sum();
        if square < 1.0 {
            Ok(Self(entries.into()))
        } else {
            Err(CentreError::TooLong)
        }
    }
}

impl From<Centre> for Vec<f32> {
    fn from(centre: Centre) -> Self {
        centre.0.to_vec()
    }
}
