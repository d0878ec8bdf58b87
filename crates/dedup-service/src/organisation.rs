//! Organisations, and the ids that they own.
//!
//! The nodes list a record under its owner's name and then its id. The default organisation's are listed
//! under the id alone, so a cluster that names no organisation is all one.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use veilmatch_dedup::ID_SEPARATOR;

const DEFAULT: &str = "default";
const MAX_BYTES: usize = 32;

/// The name of an organisation that has stations.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Organisation(String);

/// Why some text is not an [`Organisation`].
#[derive(Debug, thiserror::Error)]
#[error(
    "an organisation's name is 1 to {MAX_BYTES} of the lower-case letters a to z, digits and hyphens"
)]
pub struct BadOrganisation;

impl Organisation {
    pub(crate) fn is_default(&self) -> bool {
        self.0 == DEFAULT
    }

    /// What the nodes list one of this organisation's ids as.
    #[cfg(feature = "server")]
    pub(crate) fn listed(&self, id: &str) -> String {
        if self.is_default() {
            id.to_owned()
        } else {
            format!("{self}{ID_SEPARATOR}{id}")
        }
    }

    #[cfg(feature = "server")]
    pub(crate) fn owns(&self, listed: &str) -> bool {
        owner_and_id(listed).0 == self.0
    }

    /// A listed id as this organisation's stations write it: their own bare, and any other as
    /// `organisation/id`. An own id that could be taken for one of the `known` is written in full.
    pub(crate) fn written(&self, listed: &str, known: &[Self]) -> String {
        let (owner, id) = owner_and_id(listed);
        let is_other = |name: &str| name != self.0 && known.iter().any(|other| other.0 == name);
        let is_mistakable = id.split_once('/').is_some_and(|(name, _)| is_other(name));
        if owner == self.0 && !is_mistakable {
            id.to_owned()
        } else {
            format!("{owner}/{id}")
        }
    }
}

/// The two parts of a listed id.
pub(crate) fn owner_and_id(listed: &str) -> (&str, &str) {
    listed.split_once(ID_SEPARATOR).unwrap_or((DEFAULT, listed))
}

impl Default for Organisation {
    fn default() -> Self {
        Self(DEFAULT.to_owned())
    }
}

impl TryFrom<String> for Organisation {
    type Error = BadOrganisation;

    fn try_from(name: String) -> Result<Self, BadOrganisation> {
        let is_plain = |byte: u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-');
        if (1..=MAX_BYTES).contains(&name.len()) && name.bytes().all(is_plain) {
            Ok(Self(name))
        } else {
            Err(BadOrganisation)
        }
    }
}

impl FromStr for Organisation {
    type Err = BadOrganisation;

    fn from_str(name: &str) -> Result<Self, BadOrganisation> {
        name.to_owned().try_into()
    }
}

impl fmt::Display for Organisation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[cfg(all(test, feature = "server"))]
mod tests {
    use super::*;

    #[test]
    fn no_two_listed_ids_are_written_alike() {
        let known = ["default", "north", "south"].map(|name| name.parse::<Organisation>().unwrap());
        let [default, north, south] = &known;
        let listed = [
            default.listed("7"),
            north.listed("7"),
            south.listed("7"),
            north.listed("south/7"),
            north.listed("camp/7"),
        ];
        assert_eq!(listed[0], "7");
        assert_eq!(
            listed.map(|id| north.written(&id, &known)),
            ["default/7", "7", "south/7", "north/south/7", "camp/7"]
        );
    }

    #[test]
    fn a_name_has_one_spelling_and_no_separator() {
        for name in ["", "North", "a/b", "a b", "a\u{1f}b", &"a".repeat(33)] {
            assert!(name.parse::<Organisation>().is_err(), "{name}");
        }
    }
}
