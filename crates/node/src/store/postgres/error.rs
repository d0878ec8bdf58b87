//! How PostgreSQL fails.

use postgres::error::SqlState;

use crate::Error;

#[derive(Debug, thiserror::Error)]
pub(super) enum PostgresError {
    /// The server's message alone. Its detail line can quote a row, so the whole error is not kept.
    #[error("PostgreSQL: {0}")]
    Server(String),
    /// The same, where it tells of damage.
    #[error("the database is damaged: {0}")]
    Damaged(String),
    #[error("PostgreSQL: {}", with_source(.0))]
    Client(#[source] postgres::Error),
    #[error("PostgreSQL is recovering, or is a standby")]
    Recovering,
    #[error("the database is in use by another process")]
    InUse,
    #[error("the database is waiting for shard 0 to upgrade it")]
    NotUpgraded,
}

fn with_source(error: &postgres::Error) -> String {
    match std::error::Error::source(error) {
        Some(source) => format!("{error}: {source}"),
        None => error.to_string(),
    }
}

impl From<postgres::Error> for PostgresError {
    fn from(error: postgres::Error) -> Self {
        let Some(refusal) = error.as_db_error() else {
            return Self::Client(error);
        };
        let message = refusal.message().to_owned();
        match refusal.code() {
            &SqlState::DATA_CORRUPTED | &SqlState::INDEX_CORRUPTED => Self::Damaged(message),
            _ => Self::Server(message),
        }
    }
}

impl From<postgres::Error> for Error {
    fn from(error: postgres::Error) -> Self {
        match PostgresError::from(error) {
            damage @ PostgresError::Damaged(_) => Self::corrupt(damage),
            failure => Self::storage(failure),
        }
    }
}
