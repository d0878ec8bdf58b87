//! A job's settings as a caller gives them: a profile, or else what a profile stands in for.

use std::path::Path;

use serde::Deserialize;

use crate::embedding::MetricKind;
use crate::face::{FaceChoice, FaceError, Fuse};
use crate::iris::{Layout, Rules};
use crate::{
    FaceProfile, InputError, IrisProfile, ModelError, Profile, Proportion, ProportionError,
    check_model,
};

/// What a caller states, one setting at a time.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Stated {
    /// The name of the model that makes every template.
    pub model: Option<String>,
    /// The shape of iris codes.
    pub layout: Option<Layout>,
    /// How embeddings are compared. The default is cosine.
    pub metric: Option<MetricKind>,
    /// Where a match starts. Only irises have a default.
    pub threshold: Option<f64>,
    /// The other rules for irises, which no profile holds.
    pub rules: Option<Rules>,
    /// For dedup, the cosine at which faces match.
    pub face_threshold: Option<Proportion>,
    /// For dedup, how many entries a face has.
    pub face_length: Option<usize>,
    /// For dedup, how a face and irises decide together.
    pub fuse: Fuse,
}

/// A profile or stated settings, but never both for one setting.
#[derive(Clone, Debug)]
pub struct Settings {
    stated: Stated,
    profile: Option<Loaded>,
}

#[derive(Clone, Debug)]
struct Loaded {
    source: Box<Path>,
    profile: Profile,
}

/// Why some settings do not make a job.
#[derive(Debug, thiserror::Error)]
pub enum UnusableSettings {
    /// These are stated beside a profile.
    #[error("a profile stands in for {}; give one or the other", .0.join(" and "))]
    BesideProfile(Vec<&'static str>),
    /// The profile cannot be read, or is for the other kind of template.
    #[error(transparent)]
    Profile(#[from] InputError),
    /// Embeddings have no default threshold.
    #[error("faces need a profile, or a threshold, which depends on the model")]
    NoThreshold,
    /// The threshold is no share of an iris's bits.
    #[error("the threshold {0}")]
    Threshold(#[from] ProportionError),
    /// Rules are stated for embeddings.
    #[error("rules such as rotations are for irises, not for embeddings")]
    RulesForFaces,
    /// Dedup cannot take these faces.
    #[error(transparent)]
    Faces(#[from] FaceError),
}

impl Settings {
    /// Loads the profile, if there is one, as [`Profile::load`] does.
    pub fn new(profile: Option<&Path>, stated: Stated) -> Result<Self, UnusableSettings> {
        let Some(source) = profile else {
            return Ok(Self {
                stated,
                profile: None,
            });
        };
        let replaced = [
            ("threshold", stated.threshold.is_some()),
            ("metric", stated.metric.is_some()),
            ("layout", stated.layout.is_some()),
            ("model", stated.model.is_some()),
        ];
        let beside: Vec<&str> = replaced
            .into_iter()
            .filter(|&(_, is_stated)| is_stated)
            .map(|(name, _)| name)
            .collect();
        if !beside.is_empty() {
            return Err(UnusableSettings::BesideProfile(beside));
        }
        let loaded = Loaded {
            source: source.into(),
            profile: Profile::load(source)?,
        };
        Ok(Self {
            stated,
            profile: Some(loaded),
        })
    }

    /// The profile, if one was given.
    pub fn profile(&self) -> Option<&Profile> {
        self.profile.as_ref().map(|loaded| &loaded.profile)
    }

    /// The model's name, if it is known.
    pub fn model(&self) -> Option<&str> {
        match self.profile() {
            Some(profile) => profile.model(),
            None => self.stated.model.as_deref(),
        }
    }

    /// Checks the model that a later template is said to be from. Under a profile it may go unsaid.
    pub fn check_model(&self, named: Option<&str>) -> Result<(), ModelError> {
        let assumed = self.profile().and_then(Profile::model);
        check_model(self.model(), named.or(assumed))
    }

    /// The shape of iris codes, if it is known.
    pub fn layout(&self) -> Option<Layout> {
        match self.profile() {
            Some(Profile::Iris(profile)) => Some(profile.layout),
            _ => self.stated.layout,
        }
    }

    /// How to match embeddings. They have `length` entries, unless a profile says otherwise.
    pub fn for_faces(&self, length: usize) -> Result<FaceProfile, UnusableSettings> {
        if self.stated.rules.is_some() {
            return Err(UnusableSettings::RulesForFaces);
        }
        if let Some(Loaded { source, profile }) = &self.profile {
            return Ok(profile.clone().into_face(source)?);
        }
        Ok(FaceProfile {
            model: self.stated.model.clone(),
            length,
            centre: None,
            metric: self.stated.metric.unwrap_or(MetricKind::Cosine),
            threshold: self.stated.threshold.ok_or(UnusableSettings::NoThreshold)?,
            false_match_rate: None,
        })
    }

    /// The profile, if one was given, where only irises will do.
    pub fn iris_profile(&self) -> Result<Option<IrisProfile>, InputError> {
        let Some(Loaded { source, profile }) = &self.profile else {
            return Ok(None);
        };
        profile.clone().into_iris(source).map(Some)
    }

    /// How dedup takes faces: by a profile for embeddings, or by what is stated.
    pub fn face_choice(&self) -> Result<FaceChoice, UnusableSettings> {
        let profile = match self.profile() {
            Some(Profile::Face(profile)) => Some(profile.clone()),
            _ => None,
        };
        let Stated {
            face_threshold,
            face_length,
            fuse,
            ..
        } = self.stated;
        Ok(FaceChoice::new(profile, face_threshold, face_length, fuse)?)
    }

    /// How dedup matches irises. A profile for embeddings leaves every rule for them as it is stated.
    pub fn dedup_rules(&self) -> Result<Rules, UnusableSettings> {
        match self.profile() {
            Some(Profile::Face(_)) => Ok(self.stated.rules.unwrap_or_default()),
            _ => self.iris_rules(),
        }
    }

    /// How to match irises.
    pub fn iris_rules(&self) -> Result<Rules, UnusableSettings> {
        let mut rules = self.stated.rules.unwrap_or_default();
        if let Some(profile) = self.iris_profile()? {
            rules.threshold = profile.threshold;
        } else if let Some(threshold) = self.stated.threshold {
            rules.threshold = threshold.try_into()?;
        }
        Ok(rules)
    }
}
