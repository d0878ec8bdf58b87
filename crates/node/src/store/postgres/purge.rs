//! Rewriting the small tables, so that nothing is left of the rows that were deleted from them.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use postgres::Client;
use postgres::error::SqlState;

use super::{Access, PostgresSettings};
use crate::progress::Progress;
use crate::{Error, Result};

const WATCH_EVERY: Duration = Duration::from_secs(2);

/// A purge that is due. It covers what was deleted before it fell due.
pub(super) struct Purge {
    pub due: u64,
    /// A transaction from then.
    mark: String,
}

impl Purge {
    pub fn new(client: &mut Client, due: u64) -> Result<Self> {
        Ok(Self {
            due,
            mark: client
                .query_one("SELECT pg_current_xact_id()::xid::text", &[])?
                .try_get(0)?,
        })
    }

    /// Says what is in the way, if it could not be done.
    pub fn attempt(
        &self,
        client: &mut Client,
        settings: &PostgresSettings,
        progress: &Progress,
    ) -> Result<Option<&'static str>> {
        // The server would copy into the new tables whatever these might still want to see.
        let older = "SELECT EXISTS (SELECT FROM (
                SELECT backend_xid FROM pg_stat_activity
                UNION ALL SELECT backend_xmin FROM pg_stat_activity
                    WHERE coalesce(datname, current_database()) = current_database() AND pid <> pg_backend_pid()
                UNION ALL SELECT xmin FROM pg_replication_slots
                UNION ALL SELECT transaction FROM pg_prepared_xacts
            ) AS held (id) WHERE age(id) > age($1::text::xid))";
        if client.query_one(older, &[&self.mark])?.try_get(0)? {
            return Ok(Some(
                "an older transaction, standby or replication slot holds deleted rows back",
            ));
        }
        let files = |client: &mut Client| -> Result<[u32; 2]> {
            let select = "SELECT pg_relation_filenode('veilmatch_entries'), pg_relation_filenode('veilmatch_facts')";
            let row = client.query_one(select, &[])?;
            Ok([row.try_get(0)?, row.try_get(1)?])
        };
        let before = files(client)?;
        client.batch_execute("SET lock_timeout = '1s'")?;
        let rewritten = thread::scope(|scope| {
            let (_running, ended) = mpsc::channel();
            scope.spawn(move || watch_rewrite(settings, progress, &ended));
            client.batch_execute("VACUUM FULL veilmatch_entries, veilmatch_facts")
        });
        client.batch_execute("RESET lock_timeout")?;
        match rewritten {
            Err(error) if error.code() == Some(&SqlState::LOCK_NOT_AVAILABLE) => {
                Ok(Some("another session is using the tables"))
            }
            Err(error) => Err(error.into()),
            Ok(())
                if before
                    .iter()
                    .zip(files(client)?)
                    .all(|(&old, new)| old != new) =>
            {
                Ok(None)
            }
            Ok(()) => Err(Error::input(
                "PostgreSQL's user must own veilmatch's tables, in order to purge them",
            )),
        }
    }
}

/// A large table takes minutes in one call, so a second session asks the server how far it has come.
fn watch_rewrite(
    settings: &PostgresSettings,
    progress: &Progress,
    ended: &Receiver<()>,
) -> Result<()> {
    let select = "SELECT coalesce(string_agg(rewrite::text, ''), '') FROM pg_stat_progress_cluster AS rewrite
        WHERE datname = current_database()";
    let mut session = None;
    let mut last = String::new();
    while ended.recv_timeout(WATCH_EVERY) == Err(RecvTimeoutError::Timeout) {
        let client = match &mut session {
            Some(client) => client,
            None => session.insert(settings.connect(Access::Read)?),
        };
        let latest: String = client.query_one(select, &[])?.try_get(0)?;
        if latest != last {
            progress.advance();
            last = latest;
        }
    }
    Ok(())
}
