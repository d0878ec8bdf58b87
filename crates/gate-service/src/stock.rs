//! One-time material on disk.
//!
//! Each piece is a file, which is durably emptied and removed before its contents are used. It is tied
//! to that very file, so a copy or a restored backup of it is refused.

use std::fs::{self, File, Metadata};
use std::io::{Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use veilmatch_kernels::Secret;
use veilmatch_node::encoding::{Bytes, Fixed, Hidden, digest, encode};
use veilmatch_node::{Result, files};

use crate::messages::SessionId;

const MAGIC: &[u8] = b"veilmatch-stock-1\n";

/// The material for one peer and one edition of the references.
pub(crate) struct Stock {
    folder: PathBuf,
}

fn checksum(file: &Metadata, id: &SessionId, material: &[u8]) -> Fixed<32> {
    digest("veilmatch gate stock 1", &[&identity(file), id, material])
}

/// What tells a file from any copy of it, or any other that takes its name.
pub(crate) fn identity(file: &Metadata) -> Fixed<32> {
    digest("veilmatch file identity 1", &[&encode(&file.created().ok()), &file.ino().to_le_bytes()])
}

impl Stock {
    /// Also erases what the peer had for any other version.
    pub fn open(root: &Path, peer: &Fixed<32>, version: &Fixed<32>) -> Result<Self> {
        let (peers, own) = (root.join(peer.hex()), version.hex());
        files::create_folder(&peers.join(&own))?;
        for old in
            fs::read_dir(&peers).into_iter().flatten().flatten().filter(|entry| entry.file_name() != *own)
        {
            fs::remove_dir_all(old.path()).ok();
        }
        Ok(Self { folder: peers.join(own) })
    }

    pub fn ids(&self) -> Vec<SessionId> {
        let parse = |name: &str| u128::from_str_radix(name, 16).ok().map(|id| Bytes(id.to_be_bytes()));
        fs::read_dir(&self.folder)
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(|entry| parse(entry.file_name().to_str()?))
            .collect()
    }

    pub fn put(&self, pieces: &[(SessionId, Hidden)]) -> Result<()> {
        for (id, material) in pieces {
            files::place(&self.folder.join(id.hex()), false, |file| {
                let checksum = checksum(&file.as_file().metadata()?, id, material);
                [MAGIC, &checksum, material].into_iter().try_for_each(|part| file.write_all(part))
            })?;
        }
        files::sync_folder(&self.folder).map_err(|error| files::storage_error(&self.folder, error))
    }

    /// Spends a piece. None if it is gone, damaged or a copy. Of many takers, one at most gets it.
    pub fn take(&self, id: &SessionId) -> Result<Option<Secret<u8>>> {
        self.reserve(id)?.map(Reserved::spend).transpose()
    }

    /// The first half of [`Self::take`], which waits for no disk.
    pub fn reserve(&self, id: &SessionId) -> Result<Option<Reserved<'_>>> {
        let path = self.folder.join(id.hex());
        let reserve = || {
            let mut file = File::options().read(true).write(true).open(&path)?;
            file.lock()?;
            let metadata = file.metadata()?;
            let mut bytes = Secret::<u8>::zeroed(metadata.len() as usize);
            file.read_exact(&mut bytes)?;
            // Emptying spends it under any other name. Removal keeps a backup from being copied into it.
            file.set_len(0)?;
            fs::remove_file(&path)?;
            file.unlock()?;
            let parts = bytes.strip_prefix(MAGIC).and_then(|rest| rest.split_at_checked(32));
            Ok(parts
                .filter(|(sum, material)| **sum == *checksum(&metadata, id, material))
                .map(|(_, material)| Reserved { folder: &self.folder, file, material: material.into() }))
        };
        reserve().or_else(|error: std::io::Error| match error.kind() {
            std::io::ErrorKind::NotFound => Ok(None),
            _ => Err(files::storage_error(&path, error)),
        })
    }
}

/// A piece that no other taker can get, but that a power cut could still bring back.
pub(crate) struct Reserved<'a> {
    folder: &'a Path,
    file: File,
    material: Secret<u8>,
}

impl Reserved<'_> {
    pub fn spend(self) -> Result<Secret<u8>> {
        let synced = self.file.sync_all().and_then(|()| files::sync_folder(self.folder));
        synced.map(|()| self.material).map_err(|error| files::storage_error(self.folder, error))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_piece_comes_out_once_and_never_from_a_copy() {
        let (root, id) = (tempfile::tempdir().unwrap(), SessionId::random());
        let stock = Stock::open(root.path(), &Bytes([1; 32]), &Bytes([2; 32])).unwrap();
        stock.put(&[(id, Bytes(b"material"[..].into()))]).unwrap();
        assert_eq!(stock.ids(), [id]);
        let (path, backup) = (stock.folder.join(id.hex()), root.path().join("backup"));
        fs::copy(&path, &backup).unwrap();

        let takes = veilmatch_kernels::threads::map_on(8, vec![(); 8], |()| stock.take(&id).unwrap());
        assert_eq!(takes.iter().flatten().map(|material| &**material).collect::<Vec<_>>(), [b"material"]);
        fs::rename(&backup, &path).unwrap();
        assert!(stock.take(&id).unwrap().is_none() && stock.ids().is_empty());

        stock.put(&[(id, Bytes(b"material"[..].into()))]).unwrap();
        fs::hard_link(&path, &backup).unwrap();
        assert!(stock.take(&id).unwrap().is_some());
        fs::rename(&backup, &path).unwrap();
        assert!(stock.take(&id).unwrap().is_none());

        stock.put(&[(id, Bytes(b"material"[..].into()))]).unwrap();
        Stock::open(root.path(), &Bytes([1; 32]), &Bytes([3; 32])).unwrap();
        assert!(!path.exists());
    }
}
