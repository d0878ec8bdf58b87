//! A policy, with what a profile adds to it.

use std::fmt;

use serde::{Deserialize, Serialize};
use veilmatch_templates::embedding::{Centre, MetricKind};
use veilmatch_templates::iris::{Layout, Rules};
use veilmatch_templates::{FaceProfile, IrisProfile, Profile};

use crate::{Error, Policy};

/// What stands for a centre in a [`Policy`], and so in every proof under it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct CentreHash(pub(crate) [u8; 32]);

/// What a device enrols under. A bare [`Policy`] converts to it, and so does a [`Profile`]:
///
/// ```
/// use veilmatch_login::{LocalLogin, Sample, Scheme, Terms};
/// use veilmatch_templates::Profile;
/// use veilmatch_templates::embedding::FaceSynthesizer;
///
/// let face = FaceSynthesizer::new(128, 1).captures(0..1, 0)?.row(0);
/// let terms = Terms::try_from(Profile::load("dlib")?)?;
/// let login = LocalLogin::enrol(Scheme::Ristretto, terms, Sample::Face(&face))?;
/// assert!(login.attempt(Sample::Face(&face))?);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Terms {
    /// What is matched, and how closely.
    pub policy: Policy,
    /// The centre whose hash the policy has. The device keeps it, and takes it from every raw embedding.
    pub centre: Option<Centre>,
}

impl Terms {
    /// Checked terms for faces.
    pub fn face(length: usize, threshold: f64, centre: Option<Centre>) -> Result<Self, Error> {
        let policy = Policy::Face {
            length,
            threshold,
            centre_hash: centre.as_ref().map(CentreHash::of),
        };
        let terms = Self { policy, centre };
        terms.check_for_setup()?;
        Ok(terms)
    }

    /// Checked terms for irises.
    pub fn iris(layout: Layout, rules: Rules) -> Result<Self, Error> {
        let terms = Self::from(Policy::Iris { layout, rules });
        terms.check_for_setup()?;
        Ok(terms)
    }

    /// Checks terms that nobody is enrolled under yet. A server that exists is not held to the
    /// limit on rotations, since its accounts would all have to enrol again.
    pub fn check_for_setup(&self) -> Result<(), Error> {
        if let Policy::Iris { layout, rules } = self.policy {
            rules.check_rotations(layout).map_err(Error::input)?;
        }
        self.policy.check(self.policy.default_scheme())?;
        self.check_centre()
    }

    /// Checks that the centre is the one that the policy names.
    pub fn check_centre(&self) -> Result<(), Error> {
        let hash = self.centre.as_ref().map(CentreHash::of);
        if hash != self.policy.centre_hash() {
            return Err(Error::Input(match hash {
                Some(hash) => {
                    format!("this centre needs a face policy with centre_hash = \"{hash}\"")
                }
                None => "the policy has a centre_hash, but its centre is missing".to_owned(),
            }));
        }
        if let Some(centre) = &self.centre {
            centre.check_length(self.policy.shape()[0] as usize)?;
        }
        Ok(())
    }
}

impl From<Policy> for Terms {
    fn from(policy: Policy) -> Self {
        Self {
            policy,
            centre: None,
        }
    }
}

impl TryFrom<Profile> for Terms {
    type Error = Error;

    /// For irises, every rule but the threshold is the default.
    fn try_from(profile: Profile) -> Result<Self, Error> {
        match profile {
            Profile::Face(FaceProfile {
                metric: MetricKind::Cosine,
                length,
                threshold,
                centre,
                ..
            }) => Self::face(length, threshold, centre),
            Profile::Face(_) => Err(Error::Input(
                "login takes only a profile whose metric is cosine".to_owned(),
            )),
            Profile::Iris(IrisProfile {
                layout, threshold, ..
            }) => {
                let rules = Rules {
                    threshold,
                    ..Rules::default()
                };
                Self::iris(layout, rules)
            }
        }
    }
}

/// A centre as a device key holds it.
pub(crate) fn centre_to_bytes(centre: &Centre) -> Vec<u8> {
    centre
        .entries()
        .iter()
        .flat_map(|entry| entry.to_le_bytes())
        .collect()
}

pub(crate) fn centre_from_bytes(bytes: &[u8]) -> Option<Centre> {
    let (entries, _) = bytes.as_chunks();
    entries
        .iter()
        .copied()
        .map(f32::from_le_bytes)
        .collect::<Vec<_>>()
        .try_into()
        .ok()
}

impl CentreHash {
    pub(crate) fn of(centre: &Centre) -> Self {
        Self(blake3::derive_key(
            "veilmatch login centre 1",
            &centre_to_bytes(centre),
        ))
    }
}

impl fmt::Display for CentreHash {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        blake3::Hash::from_bytes(self.0).fmt(formatter)
    }
}

impl TryFrom<String> for CentreHash {
    type Error = blake3::HexError;

    fn try_from(hex: String) -> Result<Self, Self::Error> {
        Ok(Self(blake3::Hash::from_hex(hex)?.into()))
    }
}

impl From<CentreHash> for String {
    fn from(hash: CentreHash) -> Self {
        hash.to_string()
    }
}
