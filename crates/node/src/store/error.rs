//! How a store fails.

use std::path::PathBuf;

use crate::Error;

/// Why a store cannot be used.
#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error("storage failed: {0}")]
    Sqlite(#[source] rusqlite::Error),
    #[error("{}: {source}", path.display())]
    Opening { path: PathBuf, source: Error },
}

/// What is wrong with the data in a store.
#[derive(Debug, thiserror::Error)]
pub(super) enum Damage {
    #[error("the database is damaged: {0}")]
    Sqlite(#[source] rusqlite::Error),
    #[error("the database is damaged: an entry fails its checksum")]
    Checksum,
    #[error("a restore, move or repair of it was interrupted")]
    Interrupted,
    #[error("no step is prepared")]
    NothingPrepared,
}

impl From<Damage> for Error {
    fn from(damage: Damage) -> Self {
        Self::corrupt(damage)
    }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        use rusqlite::ErrorCode::{DatabaseCorrupt, NotADatabase};
        match error.sqlite_error_code() {
            None | Some(DatabaseCorrupt | NotADatabase) => Damage::Sqlite(error).into(),
            Some(_) => Self::storage(Failure::Sqlite(error)),
        }
    }
}
