//! Whole stores: backing one up, restoring one, and moving one to another database.

use std::fs::File;
use std::io;
use std::path::Path;

use super::{COMMITTED, FILE_NAME, Position, PostgresSettings, Store, committing, preparing};
use crate::{Error, Result, files};

/// How much is written in one transaction.
const PIECE_BYTES: usize = 16 << 20;

impl Store {
    /// Writes the store to a new SQLite file, and checks every entry of that before naming it.
    pub fn back_up(&self, path: &Path) -> Result<()> {
        files::write_with(path, true, |file| {
            if let Some(own) = self.tables.file() {
                io::copy(&mut File::open(own)?, file.as_file_mut())?;
            }
            let write = || {
                let mut backup = Self::in_file(file.path(), &self.owner)?;
                if self.tables.file().is_some() { backup.check() } else { self.copy_to(&mut backup) }
            };
            write().and_then(|()| remove_journal(file.path())).map_err(io::Error::other)
        })
    }

    /// Puts a backup in place of a stopped store's data, once every entry of it has been checked.
    pub fn restore(
        folder: &Path,
        postgres: Option<&PostgresSettings>,
        owner: &str,
        backup: &Path,
    ) -> Result<()> {
        let mut source = File::open(backup).map_err(|error| files::input_error(backup, error))?;
        // Opening may migrate it, so that is done to a copy.
        let mut checked_copy = |file: &mut tempfile::NamedTempFile| {
            io::copy(&mut source, file.as_file_mut()).map_err(|error| files::storage_error(backup, error))?;
            let copy = Self::in_copy_of(backup, file.path(), owner)?;
            if copy.committed()? == Position::START {
                return Err(files::input_error(backup, "it holds no data"));
            }
            copy.check().map(|()| copy)
        };
        let (_lock, path) = (files::lock_folder(folder)?, folder.join(FILE_NAME));
        if postgres.is_some() {
            let mut store = Self::open(folder, postgres, owner)?;
            let mut file = files::unfinished(folder).map_err(|error| files::storage_error(folder, error))?;
            return checked_copy(&mut file)?.copy_to(&mut store);
        }
        // The file is replaced unopened, since it may be past opening.
        files::write_with(&path, true, |file| {
            // A journal from a crash would be rolled back into the wrong file.
            checked_copy(file).and_then(|_| remove_journal(&path)).map_err(io::Error::other)
        })
    }

    /// Copies everything to a store that has committed nothing. If that is interrupted, the other
    /// store counts as damaged, and it can be done again.
    pub fn move_to(&self, target: &mut Self) -> Result<()> {
        if target.tables.fact(COMMITTED)?.is_some() {
            return Err(Error::Input("the new store holds data already, and is left as it is".to_owned()));
        }
        self.secret()?.map_or(Ok(()), |secret| target.set_secret(&secret))?;
        self.copy_to(target)
    }

    fn copy_to(&self, target: &mut Self) -> Result<()> {
        let (position, prepared) = (self.committed()?, self.prepared()?);
        target.reset()?;
        let (mut piece, mut bytes) = (Vec::new(), 0);
        self.read_spaces(0..256, |entry| {
            bytes += entry.key.len() + entry.value.as_deref().map_or(0, <[u8]>::len);
            piece.push(entry);
            if bytes >= PIECE_BYTES {
                bytes = 0;
                target.stage(position, &std::mem::take(&mut piece))?;
            }
            Ok(())
        })?;
        target.stage(position, &piece)?;
        let open_step = prepared.iter().flat_map(|(position, entries)| preparing(*position, entries));
        target.tables.write(&committing(position).into_iter().chain(open_step).collect::<Vec<_>>())?;
        target.check()
    }

    fn check(&self) -> Result<()> {
        self.read_spaces(0..256, |_| Ok(()))
    }
}

fn remove_journal(database: &Path) -> Result<()> {
    let journal = format!("{}-journal", database.file_name().unwrap_or_default().display());
    files::remove_where(files::folder_of(database), |name| name == journal)
}
