//! Where a store is in PostgreSQL. A build without PostgreSQL reads this too, in order to refuse it.

use std::num::NonZero;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::config;

/// Where a store is in PostgreSQL.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PostgresSettings {
    /// As in `postgresql://user@host:5432/database`.
    pub url: String,
    /// The PEM certificates of the authorities that vouch for the server.
    pub ca: PathBuf,
    /// A file that holds the user's password.
    pub password_file: PathBuf,
    /// How often what deleted entries have left is erased.
    #[serde(default = "default_purge_hours")]
    pub purge_hours: NonZero<u16>,
    /// Accepts a server whose log may keep deleted entries indefinitely.
    #[serde(default)]
    pub allow_unbounded_log: bool,
}

fn default_purge_hours() -> NonZero<u16> {
    NonZero::new(24).expect("not zero")
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Access {
    Read,
    /// By one connection at a time.
    Write,
}

impl PostgresSettings {
    /// The same, with paths that were relative to a configuration file resolved.
    pub fn beside(self, file: &Path) -> Self {
        Self {
            ca: config::beside(file, &self.ca),
            password_file: config::beside(file, &self.password_file),
            ..self
        }
    }
}
