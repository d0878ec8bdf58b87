//! What is matched, and how closely.

use serde::{Deserialize, Serialize};
use veilmatch_templates::embedding::{MetricError, MetricKind, check_vector};
use veilmatch_templates::iris::{Layout, Rules, Template};

use crate::{CentreHash, Error};

/// A way of logging in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Scheme {
    /// Faces, by ElGamal on Ristretto255 under a key that device and server share between them.
    Ristretto,
    /// Faces, by two-level encryption on BLS12-381.
    Pairing,
    /// Irises, by lattice functional encryption. It needs a trusted capture device.
    Lattice,
}

/// What an account's samples are, and when two match.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase", deny_unknown_fields)]
pub enum Policy {
    /// Embeddings.
    Face {
        /// How many entries they have.
        length: usize,
        /// The least cosine similarity that is accepted.
        threshold: f64,
        /// Names the centre that is taken from each embedding first, if there is one.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        centre_hash: Option<CentreHash>,
    },
    /// Iris codes.
    Iris {
        /// Their shape.
        layout: Layout,
        /// What counts as a match. The eye and side rules play no part.
        #[serde(default)]
        rules: Rules,
    },
}

/// One capture.
#[derive(Clone, Copy)]
pub enum Sample<'a> {
    /// An embedding, of any length as a vector.
    Face(&'a [f64]),
    /// An iris code.
    Iris(&'a Template),
}

impl Policy {
    /// A checked policy for faces.
    pub fn face(length: usize, threshold: f64) -> Result<Self, Error> {
        let policy = Self::Face {
            length,
            threshold,
            centre_hash: None,
        };
        policy.check(Scheme::Ristretto)?;
        Ok(policy)
    }

    pub(crate) fn centre_hash(&self) -> Option<CentreHash> {
        if let Self::Face { centre_hash, .. } = *self {
            centre_hash
        } else {
            None
        }
    }

    /// The scheme that serves this policy unless another is asked for.
    pub fn default_scheme(&self) -> Scheme {
        match self {
            Self::Face { .. } => Scheme::Ristretto,
            Self::Iris { .. } => Scheme::Lattice,
        }
    }

    /// Checks that a scheme can serve this policy.
    pub fn check(&self, scheme: Scheme) -> Result<(), Error> {
        match *self {
            Self::Iris { layout, rules } if scheme == Scheme::Lattice => check_iris(layout, rules),
            Self::Face {
                length, threshold, ..
            } if scheme != Scheme::Lattice => check_face(length, threshold),
            _ => refuse("the lattice scheme is for irises, and the others for embeddings"),
        }
    }

    /// Checks that a sample is fit to enrol or log in with.
    pub fn admit(&self, sample: Sample<'_>) -> Result<(), Error> {
        match *self {
            Self::Face { length, .. } => {
                let Sample::Face(vector) = sample else {
                    return refuse("the account takes embeddings");
                };
                if vector.len() != length {
                    return Err(Error::input(MetricError::MixedLengths {
                        found: vector.len(),
                        in_use: length,
                    }));
                }
                check_vector(MetricKind::Cosine, vector).map_err(Error::input)
            }
            Self::Iris { layout, rules } => {
                let Sample::Iris(eye) = sample else {
                    return refuse("the account takes iris codes");
                };
                rules
                    .admit_eye(layout, eye)
                    .map_err(|fault| Error::Input(format!("the eye {fault}")))
            }
        }
    }

    /// More bytes than any enrolment or login under this policy has.
    pub fn largest_message(&self) -> usize {
        let for_entries = match *self {
            Self::Face { length, .. } => 144 * length,
            Self::Iris { layout, rules } => {
                (8 * layout.bits() * rules.shifts(layout).len()) << u8::from(rules.mirror)
            }
        };
        for_entries.saturating_add(256 << 10)
    }

    /// What is fixed at enrolment, and bound into every proof. The server may change the rest.
    pub fn shape(&self) -> [u64; 5] {
        match *self {
            Self::Face {
                length,
                centre_hash,
                ..
            } => {
                let hash = centre_hash.map_or([0; 32], |hash| hash.0);
                let mut shape = [length as u64; 5];
                for (word, bytes) in shape[1..].iter_mut().zip(hash.as_chunks().0) {
                    *word = u64::from_le_bytes(*bytes);
                }
                shape
            }
            Self::Iris { layout, rules } => [
                layout.rows(),
                layout.columns(),
                layout.cell_bits(),
                rules.shifts(layout).len(),
                rules.mirror.into(),
            ]
            .map(|size| size as u64),
        }
    }
}

fn check_face(length: usize, threshold: f64) -> Result<(), Error> {
    if !(64..=4096).contains(&length) {
        return refuse(format!(
            "an embedding must have 64 to 4,096 entries, not {length}"
        ));
    }
    if !(-1.0..=1.0).contains(&threshold) {
        return Err(Error::input(MetricError::NotACosine(threshold)));
    }
    Ok(())
}

fn check_iris(layout: Layout, rules: Rules) -> Result<(), Error> {
    if layout.bits() > 1 << 15 {
        return refuse(format!("layout {layout} has over 32,768 bits"));
    }
    if rules.shifts(layout).len() > 255 {
        return refuse("a login tries at most 127 rotations each way");
    }
    rules.check(layout).map_err(Error::input)
}

fn refuse(cause: impl Into<String>) -> Result<(), Error> {
    Err(Error::Input(cause.into()))
}
