//! A store's tables in one file. Deleted bytes are overwritten, and the journal is emptied after
//! every transaction.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use rusqlite::config::DbConfig;
use rusqlite::{Connection, OptionalExtension, params};
use veilmatch_kernels::Secret;

use super::Entry;
use super::tables::{Selection, Tables, Visitor, Write, pending};
use crate::progress::Progress;
use crate::{Result, files};

/// Each takes the schema from the version that is its index to the next.
const MIGRATIONS: &[&str] = &["
    CREATE TABLE facts (name TEXT PRIMARY KEY, value BLOB NOT NULL);
    CREATE TABLE entries (
        space INTEGER NOT NULL, key BLOB NOT NULL, step INTEGER NOT NULL, checksum BLOB NOT NULL, value BLOB,
        UNIQUE (space, key, step)
    );
    CREATE INDEX entries_by_step ON entries (step);
"];

/// It lies beside the database, so that a copy of that does not have it.
const SECRET_FILE: &str = "secret";

pub(super) fn read_secret(folder: &Path) -> Result<Option<Secret<u8>>> {
    let path = folder.join(SECRET_FILE);
    match std::fs::read(&path) {
        Ok(secret) => Ok(Some(secret.into())),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(files::storage_error(&path, error)),
    }
}

pub(super) fn write_secret(folder: &Path, secret: &[u8]) -> Result<()> {
    files::replace(&folder.join(SECRET_FILE), secret)
}

pub(super) struct Sqlite {
    path: PathBuf,
    connection: Connection,
}

impl Sqlite {
    pub fn open(path: &Path) -> Result<Self> {
        let connection = Connection::open(path)?;
        connection.execute_batch(
            "PRAGMA page_size = 16384; PRAGMA journal_mode = TRUNCATE; PRAGMA synchronous = FULL;
             PRAGMA fullfsync = ON; PRAGMA secure_delete = ON; PRAGMA temp_store = MEMORY;",
        )?;
        let mut tables = Self {
            path: path.to_owned(),
            connection,
        };
        tables.migrate()?;
        Ok(tables)
    }

    fn migrate(&mut self) -> Result<()> {
        let transaction = self.connection.transaction()?;
        let version = transaction.pragma_query_value(None, "user_version", |row| row.get(0))?;
        for (migration, reached) in pending(MIGRATIONS, version)? {
            transaction.execute_batch(migration)?;
            transaction.pragma_update(None, "user_version", reached)?;
        }
        Ok(transaction.commit()?)
    }
}

impl Tables for Sqlite {
    fn fact(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let mut select = self
            .connection
            .prepare_cached("SELECT value FROM facts WHERE name = ?")?;
        Ok(select.query_row([name], |row| row.get(0)).optional()?)
    }

    fn read(&self, selection: Selection<'_>, visit: &mut Visitor<'_>) -> Result<()> {
        let filter = match selection {
            Selection::Spaces(..) => "+step <= ? AND space >= ? AND space < ? ORDER BY space, key",
            Selection::Keys(..) => "+step <= ? AND space = ? AND key >= ? AND key < ? ORDER BY key",
            Selection::After(_) => "step > ?",
        };
        let mut select = self.connection.prepare_cached(&format!(
            "SELECT space, key, step, checksum, value FROM entries WHERE {filter}"
        ))?;
        let mut rows = match selection {
            Selection::Spaces(step, spaces) => {
                select.query(params![step.cast_signed(), spaces.start, spaces.end])?
            }
            Selection::Keys(step, space, keys) => {
                select.query(params![step.cast_signed(), space, keys.start, keys.end])?
            }
            Selection::After(step) => select.query([step.cast_signed()])?,
        };
        while let Some(row) = rows.next()? {
            let value = row
                .get_ref(4)?
                .as_blob_or_null()
                .ok()
                .flatten()
                .map(Secret::from);
            let entry = Entry {
                space: row.get(0)?,
                key: row.get(1)?,
                value,
            };
            visit(
                entry,
                row.get::<_, i64>(2)?.cast_unsigned(),
                &row.get::<_, [u8; 32]>(3)?,
            )?;
        }
        Ok(())
    }

    fn last_key(&self, space: u8) -> Result<Option<Vec<u8>>> {
        Ok(self.connection.query_row(
            "SELECT max(key) FROM entries WHERE space = ?",
            [space],
            |row| row.get(0),
        )?)
    }

    fn write(&mut self, writes: &[Write<'_>]) -> Result<()> {
        let transaction = self.connection.transaction()?;
        for write in writes {
            match write {
                Write::Insert(step, entries) => {
                    let mut insert = transaction
                        .prepare_cached("INSERT OR REPLACE INTO entries VALUES (?, ?, ?, ?, ?)")?;
                    entries.iter().try_fold(0, |_, entry| {
                        let checksum = entry.checksum(*step).0;
                        insert.execute(params![
                            entry.space,
                            entry.key,
                            step.cast_signed(),
                            checksum,
                            entry.value.as_deref()
                        ])
                    })
                }
                Write::Supersede(step) => transaction.execute(
                    "DELETE FROM entries WHERE rowid IN (
                        SELECT old.rowid FROM entries AS new CROSS JOIN entries AS old USING (space, key)
                        WHERE new.step = ?1 AND (old.step < ?1 OR typeof(old.value) = 'null'))",
                    [step.cast_signed()],
                ),
                Write::DropAfter(step) => {
                    transaction.execute("DELETE FROM entries WHERE step > ?", [step.cast_signed()])
                }
                Write::Fact(name, Some(value)) => {
                    transaction.execute("INSERT OR REPLACE INTO facts VALUES (?, ?)", params![name, value])
                }
                Write::Fact(name, None) => transaction.execute("DELETE FROM facts WHERE name = ?", [name]),
            }?;
        }
        Ok(transaction.commit()?)
    }

    fn reset(&mut self) -> Result<()> {
        let reset = |on| {
            self.connection
                .set_db_config(DbConfig::SQLITE_DBCONFIG_RESET_DATABASE, on)
        };
        reset(true)?;
        let emptied = self.connection.execute_batch("VACUUM");
        reset(false)?;
        emptied?;
        self.migrate()
    }

    fn secret(&self) -> Result<Option<Secret<u8>>> {
        read_secret(files::folder_of(&self.path))
    }

    fn set_secret(&mut self, secret: &[u8]) -> Result<()> {
        write_secret(files::folder_of(&self.path), secret)
    }

    fn tidy(&mut self, _: u64, _: &Progress) -> Result<()> {
        Ok(())
    }

    fn file(&self) -> Option<&Path> {
        Some(&self.path)
    }
}
