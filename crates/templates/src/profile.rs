//! A model's settings, kept together so that a threshold never travels without them.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::embedding::{
    Centre, Embeddings, Metric, MetricError, MetricKind, MetricSpec, StandardMetric,
};
use crate::input::{InputError, Text, read_bytes};
use crate::iris::{Layout, Rules, RulesError};
use crate::{Proportion, ProportionError};

const DLIB: &str = include_str!("../profiles/dlib.toml");

/// What is known of a model, as `veilmatch calibrate --save` writes it.
///
/// ```
/// use veilmatch_templates::FaceProfile;
///
/// let profile = FaceProfile::load("dlib")?;
/// assert_eq!(profile.length, 128);
/// # Ok::<(), veilmatch_templates::InputError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(into = "File")]
pub enum Profile {
    /// For embeddings.
    Face(FaceProfile),
    /// For iris codes.
    Iris(IrisProfile),
}

/// How one model's embeddings are matched.
#[derive(Clone, Debug, PartialEq)]
pub struct FaceProfile {
    /// The model's name.
    pub model: Option<String>,
    /// How many entries an embedding has.
    pub length: usize,
    /// What is taken from each raw embedding first. Only cosine has one.
    pub centre: Option<Centre>,
    /// How two are compared.
    pub metric: MetricKind,
    /// Where a match starts, once they are centred.
    pub threshold: f64,
    /// The share of pairs of different people that match there, if it was measured.
    pub false_match_rate: Option<f64>,
}

/// How one encoder's iris codes are matched.
#[derive(Clone, Debug, PartialEq)]
pub struct IrisProfile {
    /// The encoder's name.
    pub model: Option<String>,
    /// The codes' shape.
    pub layout: Layout,
    /// The share of differing bits to stay below.
    pub threshold: Proportion,
}

#[derive(Serialize, Deserialize)]
enum Format {
    #[serde(rename = "veilmatch-profile-1")]
    First,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    format: Format,
    model: Option<String>,
    layout: Option<Layout>,
    length: Option<usize>,
    metric: Option<MetricKind>,
    threshold: f64,
    false_match_rate: Option<f64>,
    centre: Option<Centre>,
}

#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error(
        "a profile has `length` and `metric` for faces, or else `layout` and no `centre` for irises"
    )]
    Kind,
    #[error(
        "a profile cannot hold Mahalanobis's matrix; whiten the embeddings, and use Euclidean distance"
    )]
    Mahalanobis,
    #[error("this profile is for irises, not for embeddings")]
    ForIrises,
    #[error("this profile is for embeddings, not for irises")]
    ForEmbeddings,
    #[error(transparent)]
    Metric(#[from] MetricError),
    #[error("the threshold {0}")]
    Threshold(#[from] ProportionError),
    #[error(transparent)]
    Rules(#[from] RulesError),
}

impl Profile {
    /// Reads a file, or gives the built-in profile `dlib`. A file of that name is `./dlib`.
    pub fn load(source: impl AsRef<Path>) -> Result<Self, InputError> {
        let path = source.as_ref();
        if path.as_os_str().eq_ignore_ascii_case("dlib") {
            return Self::parse(Text { path, body: DLIB });
        }
        if !path.exists() {
            return Err(InputError::in_file(
                path,
                "there is no such file, and the only built-in profile is dlib",
            ));
        }
        Self::parse(Text::new(path, &read_bytes(path)?)?)
    }

    fn parse(text: Text<'_>) -> Result<Self, InputError> {
        let file: File = toml::from_str(text.body).map_err(|error| {
            let cause = format!("not a valid profile: {}", error.message());
            match error.span().and_then(|span| text.body.get(span)) {
                Some(part) => text.error_at(part, cause),
                None => InputError::in_file(text.path, cause),
            }
        })?;
        Self::from_file(file).map_err(|fault| InputError::in_file(text.path, fault))
    }

    fn from_file(file: File) -> Result<Self, Fault> {
        match file {
            File {
                metric: Some(MetricKind::Mahalanobis),
                ..
            } => Err(Fault::Mahalanobis),
            File {
                model,
                layout: None,
                length: Some(length),
                metric: Some(metric),
                threshold,
                centre,
                false_match_rate,
                ..
            } => {
                let profile = FaceProfile {
                    model,
                    length,
                    centre,
                    metric,
                    threshold,
                    false_match_rate,
                };
                let bound = Some(threshold.abs().max(1e-9));
                let metric = StandardMetric::new(&MetricSpec {
                    bound,
                    ..profile.spec()
                })?;
                metric.cutoff(threshold)?;
                Ok(Self::Face(profile))
            }
            File {
                model,
                layout: Some(layout),
                length: None,
                metric: None,
                threshold,
                centre: None,
                ..
            } => {
                let threshold = Proportion::try_from(threshold)?;
                let rules = Rules {
                    threshold,
                    rotations: 0,
                    ..Rules::default()
                };
                rules.check(layout)?;
                Ok(Self::Iris(IrisProfile {
                    model,
                    layout,
                    threshold,
                }))
            }
            _ => Err(Fault::Kind),
        }
    }

    pub(crate) fn into_face(self, source: &Path) -> Result<FaceProfile, InputError> {
        match self {
            Self::Face(profile) => Ok(profile),
            Self::Iris(_) => Err(InputError::in_file(source, Fault::ForIrises)),
        }
    }

    pub(crate) fn into_iris(self, source: &Path) -> Result<IrisProfile, InputError> {
        match self {
            Self::Iris(profile) => Ok(profile),
            Self::Face(_) => Err(InputError::in_file(source, Fault::ForEmbeddings)),
        }
    }

    /// The text of its file.
    pub fn to_toml(&self) -> String {
        toml::to_string(self).expect("a profile is plain data")
    }

    /// The model's name, if it has one.
    pub fn model(&self) -> Option<&str> {
        match self {
            Self::Face(profile) => profile.model.as_deref(),
            Self::Iris(profile) => profile.model.as_deref(),
        }
    }
}

impl FaceProfile {
    /// As [`Profile::load`], where only embeddings will do.
    pub fn load(source: impl AsRef<Path>) -> Result<Self, InputError> {
        Profile::load(&source)?.into_face(source.as_ref())
    }

    /// Refuses embeddings of another length than the model's.
    pub fn check_length(&self, embeddings: &Embeddings) -> Result<(), InputError> {
        if embeddings.length() != self.length {
            let cause = format!(
                "mixed lengths: it has {} entries, where the profile's model gives {}",
                embeddings.length(),
                self.length
            );
            return Err(InputError {
                place: embeddings.place(0),
                cause,
            });
        }
        Ok(())
    }

    /// Its metric, which takes the model's raw embeddings and centres them itself.
    pub fn spec(&self) -> MetricSpec {
        MetricSpec {
            centre: self.centre.clone(),
            ..MetricSpec::new(self.metric, self.length)
        }
    }
}

impl IrisProfile {
    /// As [`Profile::load`], where only irises will do.
    pub fn load(source: impl AsRef<Path>) -> Result<Self, InputError> {
        Profile::load(&source)?.into_iris(source.as_ref())
    }
}

impl From<Profile> for File {
    fn from(profile: Profile) -> Self {
        match profile {
            Profile::Face(FaceProfile {
                model,
                length,
                centre,
                metric,
                threshold,
                false_match_rate,
            }) => Self {
                format: Format::First,
                model,
                layout: None,
                length: Some(length),
                metric: Some(metric),
                threshold,
                false_match_rate,
                centre,
            },
            Profile::Iris(IrisProfile {
                model,
                layout,
                threshold,
            }) => Self {
                format: Format::First,
                model,
                layout: Some(layout),
                length: None,
                metric: None,
                threshold: threshold.into(),
                false_match_rate: None,
                centre: None,
            },
        }
    }
}
