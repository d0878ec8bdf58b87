//! Whole stores: backing one up, restoring one, and moving one to another database.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use tempfile::NamedTempFile;
use veilmatch_kernels::Secret;

use super::tables::Tables;
use super::{
    COMMITTED, FILE_NAME, Position, PostgresSettings, Store, committing, preparing, sqlite,
};
use crate::progress::Activity;
use crate::{Error, Result, files};

/// How much is written in one transaction.
const PIECE_BYTES: usize = 16 << 20;
/// How much of a file is copied between marks of progress.
const COPY_BYTES: u64 = 128 << 20;

/// A checked copy of a backup, and the stopped store whose data it is to replace.
pub struct Backup<'a> {
    folder: &'a Path,
    contents: Store,
    copy: NamedTempFile,
    /// A SQLite file may be past opening, and is then replaced all the same.
    present: Option<Store>,
    _lock: File,
}

impl<'a> Backup<'a> {
    /// Checks every entry of the backup at `path`. Nothing changes before [`Self::restore`].
    pub fn open(
        folder: &'a Path,
        postgres: Option<&PostgresSettings>,
        owner: &str,
        path: &Path,
    ) -> Result<Self> {
        let mut source = File::open(path).map_err(|error| files::input_error(path, error))?;
        let lock = files::lock_folder(folder)?;
        let present = match postgres {
            Some(_) => Some(Store::open(folder, postgres, owner)?),
            None if Store::is_in(folder) => Store::in_file(&folder.join(FILE_NAME), owner).ok(),
            None => None,
        };
        // Opening may migrate it, so that is done to a copy.
        let mut copy =
            files::unfinished(folder).map_err(|error| files::storage_error(folder, error))?;
        io::copy(&mut source, copy.as_file_mut())
            .map_err(|error| files::storage_error(path, error))?;
        let contents = Store::in_copy_of(path, copy.path(), owner)?;
        if contents.committed()? == Position::START {
            return Err(files::input_error(path, "it holds no data"));
        }
        contents.check()?;
        Ok(Self {
            folder,
            contents,
            copy,
            present,
            _lock: lock,
        })
    }

    /// What the backup holds.
    pub fn contents(&self) -> &Store {
        &self.contents
    }

    /// The store that is to be replaced, if there is one that opens.
    pub fn present(&self) -> Option<&Store> {
        self.present.as_ref()
    }

    /// The secret of the store that is to be replaced.
    pub fn secret(&self) -> Result<Option<Secret<u8>>> {
        match &self.present {
            Some(store) => store.secret(),
            None => sqlite::read_secret(self.folder),
        }
    }

    /// Gives the store this secret, and then the backup's data.
    pub fn restore(mut self, secret: &[u8]) -> Result<()> {
        if let Some(mut store) = self.present.take()
            && store.tables.file().is_none()
        {
            store.set_secret(secret)?;
            return self.contents.copy_to(&mut store);
        }
        sqlite::write_secret(self.folder, secret)?;
        drop(self.contents);
        let path = self.folder.join(FILE_NAME);
        // A journal from a crash would be rolled back into the wrong file.
        remove_journal(&path)?;
        let install = || {
            self.copy.as_file().sync_all()?;
            self.copy.persist(&path)?;
            files::sync_folder(self.folder)
        };
        install().map_err(|error| files::storage_error(&path, error))
    }
}

impl Store {
    /// Writes the store to a new SQLite file, and checks every entry of that before naming it.
    pub fn back_up(&self, path: &Path) -> Result<()> {
        let progress = &self.tables.progress;
        let fill = |file: &mut NamedTempFile| {
            if let Some(own) = self.tables.file() {
                let source = File::open(own)?;
                while io::copy(&mut (&source).take(COPY_BYTES), file.as_file_mut())? > 0 {
                    file.as_file().sync_data()?;
                    progress.advance();
                }
            }
            let write = || {
                let mut backup = Self::in_file(file.path(), &self.owner)?.watched_by(progress);
                if self.tables.file().is_some() {
                    backup.check()?;
                } else {
                    self.copy_to(&mut backup)?;
                }
                drop(backup);
                remove_journal(file.path())
            };
            write().map_err(io::Error::other)
        };
        progress.during(Activity::UsingStorage, || {
            files::write_with(path, true, fill)
        })
    }

    /// Copies everything to a store that has committed nothing. If that is interrupted, the other
    /// store counts as damaged, and it can be done again.
    pub fn move_to(&self, target: &mut Self) -> Result<()> {
        if target.tables.fact(COMMITTED)?.is_some() {
            return Err(Error::input(
                "the new store holds data already, and is left as it is",
            ));
        }
        if let Some(secret) = self.secret()? {
            target.set_secret(&secret)?;
        }
        self.copy_to(target)
    }

    fn copy_to(&self, target: &mut Self) -> Result<()> {
        let position = self.committed()?;
        let prepared = self.prepared()?;
        target.reset()?;
        let mut piece = Vec::new();
        let mut bytes = 0;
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
        let open_step = prepared
            .iter()
            .flat_map(|(position, entries)| preparing(*position, entries));
        target.tables.write(
            &committing(position)
                .into_iter()
                .chain(open_step)
                .collect::<Vec<_>>(),
        )?;
        target.check()
    }

    fn check(&self) -> Result<()> {
        self.read_spaces(0..256, |_| Ok(()))
    }
}

fn remove_journal(database: &Path) -> Result<()> {
    let journal = format!(
        "{}-journal",
        database.file_name().unwrap_or_default().display()
    );
    files::remove_where(files::folder_of(database), |name| name == journal)
}
