//! A person's id, two eyes and face.

use serde::ser::{Serialize, SerializeMap, Serializer};

use super::{Layout, Refusal, Rules, Template};
use crate::face::{Face, FaceRules};

/// The longest id, in bytes of UTF-8.
pub const MAX_ID_BYTES: usize = 255;

/// Left or right.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// Index 0 of a person's eyes.
    Left,
    /// Index 1 of a person's eyes.
    Right,
}

/// Someone to enrol or check.
#[derive(Clone, Debug)]
pub struct Person {
    /// The name that results are reported under.
    pub id: String,
    /// Left, then right.
    pub eyes: [Option<Template>; 2],
    /// Beside the eyes, or in their place.
    pub face: Option<Face>,
}

impl Side {
    /// In the order of [`Person::eyes`].
    pub(crate) const BOTH: [Self; 2] = [Self::Left, Self::Right];

    /// `left` or `right`.
    pub fn name(self) -> &'static str {
        ["left", "right"][self as usize]
    }

    /// The side that a word names in any letter case: in full, by its initial, or as eye doctors do.
    pub(super) fn from_word(word: &str) -> Option<Self> {
        match &*word.trim().to_ascii_lowercase() {
            "left" | "l" | "os" => Some(Self::Left),
            "right" | "r" | "od" => Some(Self::Right),
            _ => None,
        }
    }
}

impl Person {
    /// The eyes that the person has.
    pub fn present_eyes(&self) -> impl Iterator<Item = (Side, &Template)> {
        Side::BOTH
            .into_iter()
            .zip(&self.eyes)
            .filter_map(|(side, eye)| Some((side, eye.as_ref()?)))
    }

    /// Checks that the person is fit to be matched under these rules.
    pub fn check_fit(
        &self,
        layout: Layout,
        rules: &Rules,
        faces: Option<&FaceRules>,
    ) -> Result<(), Refusal> {
        let unfit = |cause: &str| Err(Refusal::Unfit(cause.to_owned()));
        let Some(face) = &self.face else {
            return rules.admit(layout, self);
        };
        let Some(faces) = faces else {
            return unfit("the registry takes no faces");
        };
        if !faces.takes(face) {
            return unfit("the face has another length or centre than the registry's");
        }
        if self.present_eyes().next().is_some() {
            return rules.admit(layout, self);
        }
        check_id(&self.id).or_else(|fault| unfit(&fault.to_string()))
    }

    /// The person's eyes as a mirror shows them.
    pub fn mirrored(&self) -> Self {
        let eyes = [1, 0].map(|side| self.eyes[side].as_ref().map(Template::mirrored));
        Self {
            id: self.id.clone(),
            eyes,
            face: None,
        }
    }
}

impl From<(String, [Option<Template>; 2])> for Person {
    fn from((id, eyes): (String, [Option<Template>; 2])) -> Self {
        Self {
            id,
            eyes,
            face: None,
        }
    }
}

/// The id and the eyes. A face is left out, since it is no longer the raw embedding that files hold.
impl Serialize for Person {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("id", &self.id)?;
        self.present_eyes()
            .try_for_each(|(side, eye)| map.serialize_entry(side.name(), eye))?;
        map.end()
    }
}

/// Why an id cannot be stored or printed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum IdError {
    /// It has nothing but spaces.
    #[error("the id is empty")]
    Empty,
    /// It is over [`MAX_ID_BYTES`].
    #[error("the id is longer than {MAX_ID_BYTES} bytes")]
    TooLong,
    /// It has a line end, a tab or the like.
    #[error("the id holds a control character")]
    ControlCharacter,
}

/// Checks that an id can be stored and printed.
pub fn check_id(id: &str) -> Result<(), IdError> {
    if id.trim().is_empty() {
        Err(IdError::Empty)
    } else if id.len() > MAX_ID_BYTES {
        Err(IdError::TooLong)
    } else if id.contains(char::is_control) {
        Err(IdError::ControlCharacter)
    } else {
        Ok(())
    }
}
