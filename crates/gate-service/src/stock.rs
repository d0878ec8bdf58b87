//! One-time material on disk.
//!
//! Each piece is a file, which is durably emptied and removed before its contents are used. It is tied
//! to that very file, so a copy or a restored backup of it is refused. So is a piece that has outlived
//! its term, which bounds how long a dealer that cannot be heard goes on opening the door.

use std::fs::{self, DirEntry, File, Metadata};
use std::io::{self, Read, Write};
#[cfg(unix)]
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use veilmatch_kernels::Secret;
use veilmatch_node::encoding::{Bytes, Fixed, Hidden, digest};
use veilmatch_node::{Result, files, process};

use crate::messages::SessionId;

/// A piece is this, a checksum, the second at which it came, and the material.
const MAGIC: &[u8] = b"veilmatch-stock-2\n";
/// Format 1 has no date.
const UNDATED_MAGIC: &[u8] = b"veilmatch-stock-1\n";
const HEADER_BYTES: usize = MAGIC.len() + 32 + 8;
/// The file that says from which second the term of undated pieces runs.
const UNDATED_SINCE: &str = "undated-since";

/// The material for one peer and one edition of the references.
pub(crate) struct Stock {
    folder: PathBuf,
    undated_since: u64,
    /// Pieces that came before this second have expired.
    oldest: u64,
}

/// A piece's file, or the start of it.
struct Piece<'a> {
    checksum: &'a [u8; 32],
    date: Option<u64>,
    material: &'a [u8],
}

impl<'a> Piece<'a> {
    fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (magic, rest) = bytes.split_at_checked(MAGIC.len())?;
        let (checksum, rest) = rest.split_first_chunk()?;
        match magic {
            MAGIC => {
                let (date, material) = rest.split_first_chunk()?;
                Some(Self {
                    checksum,
                    date: Some(u64::from_le_bytes(*date)),
                    material,
                })
            }
            UNDATED_MAGIC => Some(Self {
                checksum,
                date: None,
                material: rest,
            }),
            _ => None,
        }
    }

    fn belongs_in(&self, file: &Metadata, id: &SessionId) -> bool {
        *self.checksum == checksum(file, id, self.date, self.material).0
    }
}

fn checksum(file: &Metadata, id: &SessionId, date: Option<u64>, material: &[u8]) -> Fixed<32> {
    match date {
        Some(date) => digest(
            "veilmatch gate stock 2",
            &[&identity(file), id, &date.to_le_bytes(), material],
        ),
        None => digest("veilmatch gate stock 1", &[&identity(file), id, material]),
    }
}

/// When the term of a stock folder's undated pieces began, which is when this was first asked.
pub(crate) fn undated_since(root: &Path) -> Result<u64> {
    let path = root.join(UNDATED_SINCE);
    if !path.exists() {
        files::create_folder(root)?;
        let created = files::create(&path, format!("{}\n", process::now()).as_bytes());
        // Another process may have been first.
        if !path.exists() {
            created?;
        }
    }
    let text = fs::read(&path).map_err(|error| files::storage_error(&path, error))?;
    // A date that is damaged must not start the term again.
    Ok(String::from_utf8_lossy(&text).trim().parse().unwrap_or(0))
}

/// What tells a file from any copy of it, or any other that takes its name.
#[cfg(unix)]
pub(crate) fn identity(file: &Metadata) -> Fixed<32> {
    digest(
        "veilmatch file identity 1",
        &[
            &veilmatch_node::encoding::encode(&file.created().ok()),
            &file.ino().to_le_bytes(),
        ],
    )
}

/// Windows gives a file no such number, so every file there counts as a copy.
#[cfg(not(unix))]
pub(crate) fn identity(_: &Metadata) -> Fixed<32> {
    Fixed::random()
}

/// As much of a folder as can be listed.
fn entries(folder: &Path) -> impl Iterator<Item = DirEntry> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten()
}

impl Stock {
    /// Pieces last for `term` seconds. Also erases what the peer had for any other version.
    pub fn open(root: &Path, peer: &Fixed<32>, version: &Fixed<32>, term: u64) -> Result<Self> {
        let peers = root.join(peer.hex());
        let own = version.hex();
        files::create_folder(&peers.join(&own))?;
        for version in entries(&peers) {
            if version.file_name() != *own {
                fs::remove_dir_all(version.path()).ok();
            }
        }
        let oldest = process::now().saturating_sub(term);
        Ok(Self {
            folder: peers.join(own),
            undated_since: undated_since(root)?,
            oldest,
        })
    }

    fn has_expired(&self, piece: &Piece<'_>) -> bool {
        piece.date.unwrap_or(self.undated_since) < self.oldest
    }

    pub fn erase_expired(&self) -> Result<()> {
        for id in self.ids() {
            let mut header = Secret::<u8>::zeroed(HEADER_BYTES);
            let read = File::open(self.folder.join(id.hex()))
                .and_then(|mut file| file.read_exact(&mut header));
            if read.is_ok() && Piece::parse(&header).is_some_and(|piece| self.has_expired(&piece)) {
                self.reserve(&id)?;
            }
        }
        Ok(())
    }

    pub fn ids(&self) -> Vec<SessionId> {
        let parse = |name: &str| {
            u128::from_str_radix(name, 16)
                .ok()
                .map(|id| Bytes(id.to_be_bytes()))
        };
        entries(&self.folder)
            .filter_map(|entry| parse(entry.file_name().to_str()?))
            .collect()
    }

    pub fn put(&self, pieces: &[(SessionId, Hidden)], date: u64) -> Result<()> {
        for (id, material) in pieces {
            files::place(&self.folder.join(id.hex()), false, |file| {
                let checksum = checksum(&file.as_file().metadata()?, id, Some(date), material);
                [MAGIC, &checksum, &date.to_le_bytes(), material]
                    .into_iter()
                    .try_for_each(|part| file.write_all(part))
            })?;
        }
        files::sync_folder(&self.folder).map_err(|error| files::storage_error(&self.folder, error))
    }

    /// Takes a piece out, without waiting for the disk. None if it is gone, damaged, expired or a copy.
    /// One taker at most gets it.
    pub fn reserve(&self, id: &SessionId) -> Result<Option<Reserved<'_>>> {
        let path = self.folder.join(id.hex());
        match self.take_out(&path, id) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            outcome => outcome.map_err(|error| files::storage_error(&path, error)),
        }
    }

    fn take_out(&self, path: &Path, id: &SessionId) -> io::Result<Option<Reserved<'_>>> {
        let mut file = File::options().read(true).write(true).open(path)?;
        file.lock()?;
        let metadata = file.metadata()?;
        let mut bytes = Secret::<u8>::zeroed(metadata.len() as usize);
        file.read_exact(&mut bytes)?;
        // Emptying spends it under any other name. Removal keeps a backup from being copied into it.
        file.set_len(0)?;
        fs::remove_file(path)?;
        file.unlock()?;
        let Some(piece) = Piece::parse(&bytes) else {
            return Ok(None);
        };
        if !piece.belongs_in(&metadata, id) || self.has_expired(&piece) {
            return Ok(None);
        }
        Ok(Some(Reserved {
            folder: &self.folder,
            file,
            material: piece.material.into(),
        }))
    }
}

/// A piece that no other taker can get, but that a power cut could still bring back.
pub(crate) struct Reserved<'a> {
    folder: &'a Path,
    file: File,
    material: Secret<u8>,
}

impl Reserved<'_> {
    /// Gives the material, once its removal is on disk.
    pub fn spend(self) -> Result<Secret<u8>> {
        let failed = |error| files::storage_error(self.folder, error);
        self.file.sync_all().map_err(failed)?;
        files::sync_folder(self.folder).map_err(failed)?;
        Ok(self.material)
    }
}

#[cfg(all(test, feature = "server"))]
mod tests {
    use super::*;

    const TERM: u64 = 1000;

    #[test]
    fn a_piece_expires_and_cannot_be_given_a_later_date() {
        let root = tempfile::tempdir().unwrap();
        let stock = Stock::open(root.path(), &Bytes([1; 32]), &Bytes([2; 32]), TERM).unwrap();
        let put = |date| {
            let id = SessionId::random();
            stock
                .put(&[(id, Bytes(b"material"[..].into()))], date)
                .unwrap();
            id
        };
        let live = put(stock.oldest);
        assert!(stock.take(&put(stock.oldest - 1)).unwrap().is_none());

        let redated = put(stock.oldest - 1);
        let path = stock.folder.join(redated.hex());
        let mut bytes = fs::read(&path).unwrap();
        bytes[HEADER_BYTES - 8..HEADER_BYTES].copy_from_slice(&process::now().to_le_bytes());
        fs::write(path, bytes).unwrap();
        assert!(stock.take(&redated).unwrap().is_none());

        put(stock.oldest - 1);
        stock.erase_expired().unwrap();
        assert_eq!(stock.ids(), [live]);
        assert!(stock.take(&live).unwrap().is_some());
    }

    #[test]
    fn a_piece_comes_out_once_and_never_from_a_copy() {
        let root = tempfile::tempdir().unwrap();
        let id = SessionId::random();
        let stock = Stock::open(root.path(), &Bytes([1; 32]), &Bytes([2; 32]), TERM).unwrap();
        stock
            .put(&[(id, Bytes(b"material"[..].into()))], process::now())
            .unwrap();
        assert_eq!(stock.ids(), [id]);
        let path = stock.folder.join(id.hex());
        let backup = root.path().join("backup");
        fs::copy(&path, &backup).unwrap();

        let takes =
            veilmatch_kernels::threads::map_on(8, vec![(); 8], |()| stock.take(&id).unwrap());
        assert_eq!(
            takes
                .iter()
                .flatten()
                .map(|material| &**material)
                .collect::<Vec<_>>(),
            [b"material"]
        );
        fs::rename(&backup, &path).unwrap();
        assert!(stock.take(&id).unwrap().is_none() && stock.ids().is_empty());

        stock
            .put(&[(id, Bytes(b"material"[..].into()))], process::now())
            .unwrap();
        fs::hard_link(&path, &backup).unwrap();
        assert!(stock.take(&id).unwrap().is_some());
        fs::rename(&backup, &path).unwrap();
        assert!(stock.take(&id).unwrap().is_none());

        stock
            .put(&[(id, Bytes(b"material"[..].into()))], process::now())
            .unwrap();
        Stock::open(root.path(), &Bytes([1; 32]), &Bytes([3; 32]), TERM).unwrap();
        assert!(!path.exists());
    }
}
