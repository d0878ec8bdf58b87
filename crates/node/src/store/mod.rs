//! Durable, checksummed keys and values in SQLite, changed in two phases so that several nodes can
//! change together.
//!
//! Every row carries the step that wrote it. Rows of a step past the committed one are *prepared*:
//! on disk, but not yet in force. Committing deletes what they supersede, so no value is written
//! twice. Deleted bytes are overwritten, and the journal is emptied after every transaction.

use std::fs::File;
use std::path::{Path, PathBuf};

use rusqlite::{Connection, OptionalExtension, ToSql, Transaction, params};
use serde::{Deserialize, Serialize};
use veilmatch_kernels::Secret;

use crate::encoding::{Bytes, Fixed, decode, digest, encode};
use crate::{Error, Result, files};

/// The file that a store's folder keeps its data in.
pub const FILE_NAME: &str = "data.sqlite";

/// Each takes the schema from the version that is its index to the next.
const MIGRATIONS: &[&str] = &["
    CREATE TABLE facts (name TEXT PRIMARY KEY, value BLOB NOT NULL);
    CREATE TABLE entries (
        space INTEGER NOT NULL, key BLOB NOT NULL, step INTEGER NOT NULL, checksum BLOB NOT NULL, value BLOB,
        UNIQUE (space, key, step)
    );
    CREATE INDEX entries_by_step ON entries (step);
"];

/// How far a store has come. Stores that took the same steps have the same position.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    /// How many steps were committed.
    pub step: u64,
    /// A hash of those steps' tags.
    pub history: Fixed<32>,
}

impl Position {
    /// Where a new store is.
    pub const START: Self = Self { step: 0, history: Bytes([0; 32]) };

    /// The position after one more step, which `tag` tells from any other attempt at it.
    pub fn next(&self, tag: &[u8]) -> Self {
        Self { step: self.step + 1, history: digest("veilmatch history 1", &[&self.history, tag]) }
    }
}

/// A key's value, or its removal.
#[derive(Clone, Debug)]
pub struct Entry {
    /// Which kind of thing this is.
    pub space: u8,
    /// Unique within the space.
    pub key: Vec<u8>,
    /// None removes the key.
    pub value: Option<Secret<u8>>,
}

impl Entry {
    /// An entry whose value is public and has a compact form.
    pub fn set(space: u8, key: &[u8], value: &impl Serialize) -> Self {
        Self { space, key: key.to_vec(), value: Some(encode(value)[..].into()) }
    }

    /// The removal of a key.
    pub fn removal(space: u8, key: &[u8]) -> Self {
        Self { space, key: key.to_vec(), value: None }
    }

    fn checksum(&self, step: u64) -> Fixed<32> {
        let kind = [self.space, self.value.is_some().into()];
        digest(
            "veilmatch stored entry 1",
            &[&kind, &self.key, &step.to_le_bytes(), self.value.as_deref().unwrap_or_default()],
        )
    }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        use rusqlite::ErrorCode::{DatabaseCorrupt, NotADatabase};
        match error.sqlite_error_code() {
            None | Some(DatabaseCorrupt | NotADatabase) => {
                Self::Corrupt(format!("the database is damaged: {error}"))
            }
            Some(_) => Self::Storage(format!("storage failed: {error}")),
        }
    }
}

/// One process's store.
pub struct Store {
    folder: PathBuf,
    owner: String,
    connection: Connection,
    _lock: File,
}

impl Store {
    /// Opens or makes the store in a folder. `owner` describes whose data it is and how that is
    /// laid out; a store that was made for another owner is refused.
    pub fn open(folder: &Path, owner: &str) -> Result<Self> {
        let lock = files::lock_folder(folder)?;
        let path = folder.join(FILE_NAME);
        if !path.exists() {
            files::create(&path, &[])?;
        }
        let open = || {
            let mut connection = Connection::open(&path)?;
            connection.execute_batch("PRAGMA page_size = 16384; PRAGMA journal_mode = TRUNCATE; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA secure_delete = ON; PRAGMA temp_store = MEMORY;")?;
            let transaction = connection.transaction()?;
            migrate(&transaction, MIGRATIONS)?;
            transaction.execute("INSERT OR IGNORE INTO facts VALUES ('owner', ?)", [encode(&owner)])?;
            check_owner(&transaction, owner)?;
            transaction.commit()?;
            Ok(connection)
        };
        let connection = open().map_err(|error| match error {
            Error::Input(cause) => files::input_error(&path, cause),
            other => Error::Storage(format!("{}: {other}", path.display())),
        })?;
        Ok(Self { folder: folder.to_owned(), owner: owner.to_owned(), connection, _lock: lock })
    }

    /// The folder that the store is in, and has locked.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// The position of what is in force.
    pub fn committed(&self) -> Result<Position> {
        committed(&self.connection)
    }

    /// The position that [`Self::commit`] would reach, if a step is prepared.
    pub fn prepared(&self) -> Result<Option<Position>> {
        fact(&self.connection, "prepared")
    }

    /// Visits what is in force, in order of space and key.
    pub fn read_committed(&self, visit: impl FnMut(Entry) -> Result<()>) -> Result<()> {
        read(&self.connection, "WHERE +step <= ? ORDER BY space, key", &[], visit)
    }

    /// Visits what is prepared.
    pub fn read_prepared(&self, visit: impl FnMut(Entry) -> Result<()>) -> Result<()> {
        read(&self.connection, "WHERE step > ?", &[], visit)
    }

    /// Writes part of a step that is too large for memory. Only [`Self::prepare`] makes it count.
    pub fn stage(&mut self, position: Position, entries: &[Entry]) -> Result<()> {
        self.transact(|transaction| insert(transaction, position, entries))
    }

    /// Writes a step durably, without putting it in force.
    pub fn prepare(&mut self, position: Position, entries: &[Entry]) -> Result<()> {
        self.transact(|transaction| {
            insert(transaction, position, entries)?;
            set_fact(transaction, "prepared", &position)
        })
    }

    /// Puts the prepared step in force, and erases what it supersedes.
    pub fn commit(&mut self) -> Result<()> {
        let position = self.prepared()?.ok_or_else(|| Error::Corrupt("no step is prepared".to_owned()))?;
        self.transact(|transaction| put_in_force(transaction, position))
    }

    /// Prepares and commits in one transaction, for a store that has no peers.
    pub fn write(&mut self, entries: &[Entry]) -> Result<()> {
        let position = self.committed()?.next(&[]);
        self.transact(|transaction| {
            insert(transaction, position, entries).and_then(|()| put_in_force(transaction, position))
        })
    }

    /// One key's value that is in force.
    pub fn get(&self, space: u8, key: &[u8]) -> Result<Option<Secret<u8>>> {
        let mut found = None;
        read(&self.connection, "WHERE +step <= ? AND space = ? AND key = ?", &[&space, &key], |entry| {
            found = entry.value;
            Ok(())
        })?;
        Ok(found)
    }

    /// Erases whatever is staged or prepared.
    pub fn abort(&mut self) -> Result<()> {
        self.transact(|transaction| {
            transaction.execute(
                "DELETE FROM entries WHERE step > ?",
                [committed(transaction)?.step.cast_signed()],
            )?;
            transaction.execute("DELETE FROM facts WHERE name = 'prepared'", [])?;
            Ok(())
        })
    }

    /// Erases everything, even from a damaged file, and goes back to the start.
    pub fn reset(&mut self) -> Result<()> {
        let reset = |on| {
            self.connection.set_db_config(rusqlite::config::DbConfig::SQLITE_DBCONFIG_RESET_DATABASE, on)
        };
        reset(true)?;
        let emptied = self.connection.execute_batch("VACUUM");
        reset(false)?;
        emptied?;
        let owner = self.owner.clone();
        self.transact(|transaction| {
            migrate(transaction, MIGRATIONS)?;
            set_fact(transaction, "owner", &owner)
        })
    }

    /// Copies the store to a new file, and checks every entry of the copy before naming it.
    pub fn back_up(&self, path: &Path) -> Result<()> {
        files::write_with(path, true, |file| {
            std::io::copy(&mut File::open(self.folder.join(FILE_NAME))?, file.as_file_mut())?;
            check_copy(file.path(), &self.owner).map_err(std::io::Error::other)
        })
    }

    /// Puts a backup in place of a stopped store's data, once every entry of it has been checked.
    pub fn restore(folder: &Path, owner: &str, backup: &Path) -> Result<()> {
        let _lock = files::lock_folder(folder)?;
        let mut source = File::open(backup).map_err(|error| files::input_error(backup, error))?;
        files::write_with(&folder.join(FILE_NAME), true, |file| {
            std::io::copy(&mut source, file.as_file_mut())?;
            check_copy(file.path(), owner).map_err(std::io::Error::other)?;
            // A journal from a crash would be rolled back into the wrong file.
            files::remove_where(folder, |name| name.strip_prefix(FILE_NAME) == Some("-journal"))
                .map_err(std::io::Error::other)
        })
    }

    fn transact(&mut self, work: impl FnOnce(&Transaction<'_>) -> Result<()>) -> Result<()> {
        let transaction = self.connection.transaction()?;
        work(&transaction)?;
        Ok(transaction.commit()?)
    }
}

fn check_copy(path: &Path, owner: &str) -> Result<()> {
    let connection = Connection::open(path)?;
    check_owner(&connection, owner)?;
    read(&connection, "WHERE +step <= ?", &[], |_| Ok(()))
}

fn check_owner(connection: &Connection, owner: &str) -> Result<()> {
    match fact::<String>(connection, "owner")?.unwrap_or_default() {
        found if found == owner => Ok(()),
        found => Err(Error::Input(format!("it holds the data of {found}, not of {owner}"))),
    }
}

fn migrate(transaction: &Transaction<'_>, migrations: &[&str]) -> Result<()> {
    let version: u32 = transaction.pragma_query_value(None, "user_version", |row| row.get(0))?;
    let newer =
        || Error::Input(format!("its format is version {version}, from a newer release of veilmatch"));
    for (migration, reached) in
        migrations.get(version as usize..).ok_or_else(newer)?.iter().zip(version + 1..)
    {
        transaction.execute_batch(migration)?;
        transaction.pragma_update(None, "user_version", reached)?;
    }
    Ok(())
}

fn fact<T: serde::de::DeserializeOwned>(connection: &Connection, name: &str) -> Result<Option<T>> {
    let value: Option<Vec<u8>> = connection
        .query_row("SELECT value FROM facts WHERE name = ?", [name], |row| row.get(0))
        .optional()?;
    value.map(|bytes| decode(&bytes)).transpose()
}

fn set_fact(connection: &Connection, name: &str, value: &impl Serialize) -> Result<()> {
    connection.execute("INSERT OR REPLACE INTO facts VALUES (?, ?)", params![name, encode(value)])?;
    Ok(())
}

fn committed(connection: &Connection) -> Result<Position> {
    Ok(fact(connection, "committed")?.unwrap_or(Position::START))
}

fn insert(connection: &Connection, position: Position, entries: &[Entry]) -> Result<()> {
    let mut insert = connection.prepare_cached("INSERT OR REPLACE INTO entries VALUES (?, ?, ?, ?, ?)")?;
    for entry in entries {
        let checksum = entry.checksum(position.step).0;
        insert.execute(params![
            entry.space,
            entry.key,
            position.step.cast_signed(),
            checksum,
            entry.value.as_deref()
        ])?;
    }
    Ok(())
}

fn put_in_force(connection: &Connection, position: Position) -> Result<()> {
    let superseded = "DELETE FROM entries WHERE rowid IN (
        SELECT old.rowid FROM entries AS new CROSS JOIN entries AS old USING (space, key)
        WHERE new.step = ?1 AND (old.step < ?1 OR typeof(old.value) = 'null'))";
    connection.execute(superseded, [position.step.cast_signed()])?;
    connection.execute("DELETE FROM facts WHERE name = 'prepared'", [])?;
    set_fact(connection, "committed", &position)
}

/// Visits the rows that `filter` selects, given the committed step and `more`.
fn read(
    connection: &Connection,
    filter: &str,
    more: &[&dyn ToSql],
    mut visit: impl FnMut(Entry) -> Result<()>,
) -> Result<()> {
    let mut select =
        connection.prepare(&format!("SELECT space, key, step, checksum, value FROM entries {filter}"))?;
    let step = committed(connection)?.step.cast_signed();
    let mut rows = select.query(&[&[&step as &dyn ToSql], more].concat()[..])?;
    while let Some(row) = rows.next()? {
        let value = row.get_ref(4)?.as_blob_or_null().ok().flatten().map(Secret::from);
        let entry = Entry { space: row.get(0)?, key: row.get(1)?, value };
        if entry.checksum(row.get::<_, i64>(2)?.cast_unsigned()).0 != row.get::<_, [u8; 32]>(3)? {
            return Err(Error::Corrupt("the database is damaged: an entry fails its checksum".to_owned()));
        }
        visit(entry)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests;
