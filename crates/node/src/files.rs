//! Files that only their owner can read, written whole or not at all. On Windows, a file has its folder's permissions.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::{AnyError, Error, Result};

/// What a file's name starts with until it is complete.
pub const UNFINISHED: &str = ".unfinished-";

#[derive(Debug, thiserror::Error)]
enum FileError {
    #[error("{}: {source}", path.display())]
    Unfit { path: PathBuf, source: AnyError },
    #[error("{}: {source}", path.display())]
    Disk { path: PathBuf, source: io::Error },
    #[error("{} is in use by another process", .0.display())]
    InUse(PathBuf),
}

/// Names the path in an error that the user can fix.
pub fn input_error(path: &Path, cause: impl Into<AnyError>) -> Error {
    let path = path.to_owned();
    let source = cause.into();
    Error::input(FileError::Unfit { path, source })
}

/// Names the path in a failure of the disk.
pub fn storage_error(path: &Path, source: io::Error) -> Error {
    let path = path.to_owned();
    Error::storage(FileError::Disk { path, source })
}

/// The folder that a file is in.
pub fn folder_of(path: &Path) -> &Path {
    path.parent()
        .filter(|folder| !folder.as_os_str().is_empty())
        .unwrap_or(Path::new("."))
}

/// Makes a folder, with any missing parents, for its owner alone.
pub fn create_folder(path: &Path) -> Result<()> {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder
        .recursive(true)
        .create(path)
        .map_err(|error| input_error(path, error))
}

/// Durably removes the files of a folder whose names are chosen.
pub fn remove_where(folder: &Path, chosen: impl Fn(&str) -> bool) -> Result<()> {
    let remove = || {
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            if chosen(&entry.file_name().to_string_lossy()) {
                fs::remove_file(entry.path())?;
            }
        }
        sync_folder(folder)
    };
    remove().map_err(|error| storage_error(folder, error))
}

/// Removes what a crash left half written in a folder.
pub fn remove_unfinished(folder: &Path) -> Result<()> {
    remove_where(folder, |name| name.starts_with(UNFINISHED))
}

/// Makes the removal or renaming of a folder's files durable. Windows cannot open a folder for that.
pub fn sync_folder(folder: &Path) -> io::Result<()> {
    if cfg!(windows) {
        return Ok(());
    }
    File::open(folder)?.sync_all()
}

/// Opens a file to read it and add to it, or makes it with mode 0600.
pub fn open_to_append(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.read(true).append(true).create(true).open(path)
}

/// A file with mode 0600 that is removed when dropped, or else after a crash.
pub(crate) fn unfinished(folder: &Path) -> io::Result<NamedTempFile> {
    NamedTempFile::with_prefix_in(UNFINISHED, folder)
}

/// A file on a folder's disk that has no name, and is gone once it is closed.
pub fn scratch(folder: &Path) -> Result<File> {
    let file = unfinished(folder).map(NamedTempFile::into_file);
    file.map_err(|error| storage_error(folder, error))
}

/// Has `fill` write a file with mode 0600, which then durably takes the name `path`.
pub fn write_with(
    path: &Path,
    replace: bool,
    fill: impl FnOnce(&mut NamedTempFile) -> io::Result<()>,
) -> Result<()> {
    place(path, replace, fill)?;
    sync_folder(folder_of(path)).map_err(|error| storage_error(path, error))
}

/// Like [`write_with`], but the name is not durable before [`sync_folder`].
pub fn place(
    path: &Path,
    replace: bool,
    fill: impl FnOnce(&mut NamedTempFile) -> io::Result<()>,
) -> Result<()> {
    let write = || {
        let mut file = unfinished(folder_of(path))?;
        fill(&mut file)?;
        file.as_file().sync_all()?;
        if replace {
            file.persist(path)
        } else {
            file.persist_noclobber(path)
        }?;
        Ok(())
    };
    write().map_err(|error: io::Error| match error.kind() {
        io::ErrorKind::AlreadyExists => already_exists(path),
        io::ErrorKind::NotFound => input_error(path, "its folder does not exist"),
        _ => error
            .downcast()
            .unwrap_or_else(|error| storage_error(path, error)),
    })
}

/// The error for a file that must not be overwritten.
pub fn already_exists(path: &Path) -> Error {
    input_error(path, "it exists already, and is left as it is")
}

/// Writes a file that must not exist yet.
pub fn create(path: &Path, contents: &[u8]) -> Result<()> {
    write_with(path, false, |file| file.write_all(contents))
}

/// Writes a file in place of any earlier one.
pub fn replace(path: &Path, contents: &[u8]) -> Result<()> {
    write_with(path, true, |file| file.write_all(contents))
}

/// Keeps other processes out of a folder for as long as the returned file is open.
pub fn lock_folder(folder: &Path) -> Result<File> {
    create_folder(folder)?;
    let path = folder.join("lock");
    let lock = File::create(&path).map_err(|error| storage_error(&path, error))?;
    if lock.try_lock().is_err() {
        return Err(Error::storage(FileError::InUse(folder.to_owned())));
    }
    remove_unfinished(folder)?;
    Ok(lock)
}
