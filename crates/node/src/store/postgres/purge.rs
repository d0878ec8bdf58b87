//! Rewriting the small tables, so that nothing is left of the rows that were deleted from them.

use postgres::Client;
use postgres::error::SqlState;

use crate::{Error, Result};

/// A purge that is due. It covers what was deleted before it fell due.
pub(super) struct Purge {
    pub due: u64,
    /// A transaction from then.
    mark: String,
}

impl Purge {
    pub fn new(client: &mut Client, due: u64) -> Result<Self> {
        Ok(Self { due, mark: client.query_one("SELECT pg_current_xact_id()::xid::text", &[])?.try_get(0)? })
    }

    /// Says what is in the way, if it could not be done.
    pub fn attempt(&self, client: &mut Client) -> Result<Option<&'static str>> {
        // The server would copy into the new tables whatever these might still want to see.
        let older = "SELECT EXISTS (SELECT FROM (
                SELECT backend_xid FROM pg_stat_activity
                UNION ALL SELECT backend_xmin FROM pg_stat_activity
                    WHERE coalesce(datname, current_database()) = current_database() AND pid <> pg_backend_pid()
                UNION ALL SELECT xmin FROM pg_replication_slots
                UNION ALL SELECT transaction FROM pg_prepared_xacts
            ) AS held (id) WHERE age(id) > age($1::text::xid))";
        if client.query_one(older, &[&self.mark])?.try_get(0)? {
            return Ok(Some("an older transaction, standby or replication slot holds deleted rows back"));
        }
        let files = |client: &mut Client| -> Result<[u32; 2]> {
            let select =
                "SELECT pg_relation_filenode('veilmatch_entries'), pg_relation_filenode('veilmatch_facts')";
            let row = client.query_one(select, &[])?;
            Ok([row.try_get(0)?, row.try_get(1)?])
        };
        let before = files(client)?;
        client.batch_execute("SET lock_timeout = '1s'")?;
        let rewritten = client.batch_execute("VACUUM FULL veilmatch_entries, veilmatch_facts");
        client.batch_execute("RESET lock_timeout")?;
        match rewritten {
            Err(error) if error.code() == Some(&SqlState::LOCK_NOT_AVAILABLE) => {
                Ok(Some("another session is using the tables"))
            }
            Err(error) => Err(error.into()),
            Ok(()) if before.iter().zip(files(client)?).all(|(&old, new)| old != new) => Ok(None),
            Ok(()) => Err(Error::Input(
                "PostgreSQL's user must own veilmatch's tables, in order to purge them".to_owned(),
            )),
        }
    }
}
