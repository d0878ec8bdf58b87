//! Durable, checksummed keys and values in SQLite or PostgreSQL, changed in two phases so that
//! several nodes can change together.
//!
//! Every row carries the step that wrote it. Rows of a step past the committed one are *prepared*:
//! on disk, but not yet in force. Committing deletes what they supersede, so no value is written twice.

mod copy;
mod entry;
mod error;
#[cfg(feature = "postgres")]
mod postgres;
mod settings;
mod sqlite;
mod tables;
mod watched;

use std::fs::File;
use std::ops::Range;
use std::path::Path;

use serde::de::DeserializeOwned;
use veilmatch_kernels::Secret;

pub use self::copy::Backup;
pub use self::entry::{Entry, Position};
use self::error::{Damage, Failure};
use self::settings::Access;
pub use self::settings::PostgresSettings;
use self::sqlite::Sqlite;
use self::tables::{Selection, Tables, Write};
use self::watched::Watched;
use crate::encoding::{decode, encode};
use crate::progress::Progress;
use crate::{Error, Result, files};

/// The file that a store's folder keeps its data in, unless that is in PostgreSQL.
const FILE_NAME: &str = "data.sqlite";

const OWNER: &str = "owner";
const COMMITTED: &str = "committed";
const PREPARED: &str = "prepared";
/// Set once the store has been erased in order to be filled again.
const ERASED: &str = "erased";

/// One process's store.
pub struct Store {
    owner: String,
    tables: Watched,
    _lock: Option<File>,
}

impl Store {
    /// Opens or makes a store, in PostgreSQL or else in a folder, and keeps other writers out.
    /// `owner` describes whose data it is and how that is laid out; another owner's store is refused.
    pub fn open(folder: &Path, postgres: Option<&PostgresSettings>, owner: &str) -> Result<Self> {
        let Some(settings) = postgres else {
            let lock = Some(files::lock_folder(folder)?);
            return Ok(Self {
                _lock: lock,
                ..Self::in_file(&folder.join(FILE_NAME), owner)?
            });
        };
        Self::in_postgres(settings, Access::Write, owner)
    }

    /// Whether a folder has a store of its own.
    pub fn is_in(folder: &Path) -> bool {
        folder.join(FILE_NAME).exists()
    }

    /// Opens a store that another process writes.
    pub fn open_to_read(settings: &PostgresSettings, owner: &str) -> Result<Self> {
        Self::in_postgres(settings, Access::Read, owner)
    }

    #[cfg(feature = "postgres")]
    fn in_postgres(settings: &PostgresSettings, access: Access, owner: &str) -> Result<Self> {
        Self::claim(self::postgres::Postgres::open(settings, access)?, owner)
    }

    #[cfg(not(feature = "postgres"))]
    fn in_postgres(_: &PostgresSettings, _: Access, _: &str) -> Result<Self> {
        Err(Error::input(
            "this build of veilmatch has no PostgreSQL support",
        ))
    }

    fn in_file(path: &Path, owner: &str) -> Result<Self> {
        Self::in_copy_of(path, path, owner)
    }

    /// Errors name the original, which is the file that the user knows.
    fn in_copy_of(original: &Path, path: &Path, owner: &str) -> Result<Self> {
        if !path.exists() {
            files::create(path, &[])?;
        }
        let open = || Self::claim(Sqlite::open(path)?, owner);
        open().map_err(|error| match error {
            Error::Input(cause) => files::input_error(original, cause),
            source => Error::storage(Failure::Opening {
                path: original.to_owned(),
                source,
            }),
        })
    }

    fn claim(tables: impl Tables + 'static, owner: &str) -> Result<Self> {
        let tables = Watched {
            tables: Box::new(tables),
            progress: Progress::new(owner.to_owned()),
        };
        let mut store = Self {
            owner: owner.to_owned(),
            tables,
            _lock: None,
        };
        match store.fact::<String>(OWNER)? {
            Some(found) if found == owner => {}
            Some(found) => {
                return Err(Error::input(format!(
                    "it holds the data of {found}, not of {owner}"
                )));
            }
            None => store
                .tables
                .write(&[Write::Fact(OWNER, Some(encode(&owner)))])?,
        }
        Ok(store)
    }

    /// The same store, whose calls now show in this progress.
    pub fn watched_by(mut self, progress: &Progress) -> Self {
        self.tables.progress = progress.clone();
        self
    }

    fn fact<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let Some(bytes) = self.tables.fact(name)? else {
            return Ok(None);
        };
        decode(&bytes).map(Some)
    }

    /// The position of what is in force.
    pub fn committed(&self) -> Result<Position> {
        match self.fact(COMMITTED)? {
            Some(position) => Ok(position),
            // Passing for a new store would let everyone enrol again.
            None if self.tables.fact(ERASED)?.is_some() => Err(Damage::Interrupted.into()),
            None => Ok(Position::START),
        }
    }

    /// The position that [`Self::commit`] would reach, and its entries, if a step is prepared.
    pub fn prepared(&self) -> Result<Option<(Position, Vec<Entry>)>> {
        let Some(position) = self.fact(PREPARED)? else {
            return Ok(None);
        };
        let mut entries = Vec::new();
        self.read(Selection::After(self.committed()?.step), |entry| {
            entries.push(entry);
            Ok(())
        })?;
        Ok(Some((position, entries)))
    }

    /// Visits what is in force in some spaces, in order of space and key.
    pub fn read_spaces(
        &self,
        spaces: Range<u16>,
        visit: impl FnMut(Entry) -> Result<()>,
    ) -> Result<()> {
        self.read(Selection::Spaces(self.committed()?.step, spaces), visit)
    }

    /// Visits what is in force under some keys of one space, in order.
    pub fn read_keys(
        &self,
        space: u8,
        keys: Range<&[u8]>,
        visit: impl FnMut(Entry) -> Result<()>,
    ) -> Result<()> {
        self.read(Selection::Keys(self.committed()?.step, space, keys), visit)
    }

    /// What is in force under some keys of one space, in order.
    pub fn range(&self, space: u8, keys: Range<&[u8]>) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        self.read_keys(space, keys, |entry| {
            entries.push(entry);
            Ok(())
        })?;
        Ok(entries)
    }

    /// One key's value that is in force.
    pub fn get(&self, space: u8, key: &[u8]) -> Result<Option<Secret<u8>>> {
        let next_key = [key, &[0]].concat();
        let Some(entry) = self.range(space, key..&next_key)?.pop() else {
            return Ok(None);
        };
        Ok(entry.value)
    }

    /// Each key that is in force in a space, with a step that is no earlier than its last change.
    pub fn written_at(&self, space: u8) -> Result<Vec<(Vec<u8>, u64)>> {
        let selection =
            Selection::Spaces(self.committed()?.step, space.into()..u16::from(space) + 1);
        let mut steps = Vec::new();
        self.tables.read(selection, &mut |entry, step, _| {
            steps.push((entry.key, step));
            Ok(())
        })?;
        Ok(steps)
    }

    /// A key that none in the space comes after, unless the space is empty.
    pub fn last_key(&self, space: u8) -> Result<Option<Vec<u8>>> {
        self.tables.last_key(space)
    }

    fn read(
        &self,
        selection: Selection<'_>,
        mut visit: impl FnMut(Entry) -> Result<()>,
    ) -> Result<()> {
        self.tables.read(selection, &mut |entry, step, checksum| {
            if entry.checksum(step).0 != checksum {
                return Err(Damage::Checksum.into());
            }
            visit(entry)
        })
    }

    /// Writes part of a step that is too large for memory. Only [`Self::prepare`] makes it count.
    /// A key may be in one part only.
    pub fn stage(&mut self, position: Position, entries: &[Entry]) -> Result<()> {
        self.tables.write(&[Write::Insert(position.step, entries)])
    }

    /// Writes a step durably, without putting it in force.
    pub fn prepare(&mut self, position: Position, entries: &[Entry]) -> Result<()> {
        self.tables.write(&preparing(position, entries))
    }

    /// Puts the prepared step in force, and erases what it supersedes.
    pub fn commit(&mut self) -> Result<()> {
        let Some(position) = self.fact(PREPARED)? else {
            return Err(Damage::NothingPrepared.into());
        };
        self.tables.write(&committing(position))
    }

    /// Prepares and commits in one transaction, for a store that has no peers.
    pub fn write(&mut self, entries: &[Entry]) -> Result<()> {
        let position = self.committed()?.next(&[]);
        self.tables.write(
            &[
                &[Write::Insert(position.step, entries)],
                &committing(position)[..],
            ]
            .concat(),
        )
    }

    /// Erases whatever is staged or prepared.
    pub fn abort(&mut self) -> Result<()> {
        self.tables.write(&[
            Write::DropAfter(self.committed()?.step),
            Write::Fact(PREPARED, None),
        ])
    }

    /// Erases every entry, even from a damaged database. The store counts as damaged until its next commit.
    pub fn reset(&mut self) -> Result<()> {
        self.tables.reset()?;
        self.tables.write(&[
            Write::Fact(OWNER, Some(encode(&self.owner))),
            Write::Fact(ERASED, Some(Vec::new())),
        ])
    }

    /// The one secret that is this store's alone. [`Self::back_up`] leaves it out.
    pub fn secret(&self) -> Result<Option<Secret<u8>>> {
        self.tables.secret()
    }

    /// Replaces that secret.
    pub fn set_secret(&mut self, secret: &[u8]) -> Result<()> {
        self.tables.set_secret(secret)
    }

    /// Fails unless the database answers.
    pub fn ping(&self) -> Result<()> {
        self.tables.fact(COMMITTED).map(drop)
    }

    /// Gets rid of what deleted entries have left in the database's files, if that is due.
    pub fn tidy(&mut self, now: u64) -> Result<()> {
        let progress = self.tables.progress.clone();
        self.tables.tidy(now, &progress)
    }
}

fn preparing(position: Position, entries: &[Entry]) -> [Write<'_>; 2] {
    [
        Write::Insert(position.step, entries),
        Write::Fact(PREPARED, Some(encode(&position))),
    ]
}

fn committing(position: Position) -> [Write<'static>; 3] {
    [
        Write::Supersede(position.step),
        Write::Fact(PREPARED, None),
        Write::Fact(COMMITTED, Some(encode(&position))),
    ]
}
