//! Tiles that memory has no room for.

use std::fs::File;
use std::io;
#[cfg(unix)]
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use crate::{Checksums, Damaged, Tile};

/// What is read and then checked at a time, while it is in cache.
const PIECE: usize = 256 << 10;

/// Tiles in a scratch file, which any number of threads can read at once.
pub struct Spill(Arc<Disk>);

struct Disk {
    file: File,
    on_read: Box<dyn Fn() + Send + Sync>,
}

/// A tile that was written to a [`Spill`].
pub struct Spilled {
    disk: Arc<Disk>,
    offset: u64,
    /// A disk can garble a whole sector, which a CRC is surer to show than the tile's own checksums.
    crc: u32,
    checksums: Checksums,
}

/// Why a tile was not read back.
#[derive(Debug, thiserror::Error)]
pub enum Unreadable {
    /// The file could not be read.
    #[error(transparent)]
    Disk(#[from] io::Error),
    /// It no longer holds what was written.
    #[error(transparent)]
    Damaged(#[from] Damaged),
}

impl Spill {
    /// Takes over a file that nothing else uses. It will hold shares.
    pub fn new(file: File) -> Self {
        Self::watched(file, || ())
    }

    /// The same, but `on_read` is told of each piece that is read, since a slow disk is not a stalled one.
    pub fn watched(file: File, on_read: impl Fn() + Send + Sync + 'static) -> Self {
        Self(Arc::new(Disk {
            file,
            on_read: Box::new(on_read),
        }))
    }

    /// Writes a tile at this many bytes into the file.
    pub fn write(&self, offset: usize, tile: &Tile) -> io::Result<Spilled> {
        let bytes: &[u8] = bytemuck::cast_slice(tile.words());
        let offset = offset as u64;
        self.0.file.write_all_at(bytes, offset)?;
        Ok(Spilled {
            disk: self.0.clone(),
            offset,
            crc: crc32fast::hash(bytes),
            checksums: tile.checksums.clone(),
        })
    }
}

/// Nodes are for Linux. This lets a station's command build for Windows.
#[cfg(not(unix))]
trait FileExt {
    fn write_all_at(&self, _: &[u8], _: u64) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn read_exact_at(&self, _: &mut [u8], _: u64) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

#[cfg(not(unix))]
impl FileExt for File {}

impl Spilled {
    /// Fills `tile` with what was written.
    pub fn read(&self, tile: &mut Tile) -> Result<(), Unreadable> {
        let mut crc = crc32fast::Hasher::new();
        let pieces = bytemuck::cast_slice_mut(tile.words_mut()).chunks_mut(PIECE);
        for (piece, offset) in pieces.zip((self.offset..).step_by(PIECE)) {
            self.disk.file.read_exact_at(piece, offset)?;
            (self.disk.on_read)();
            crc.update(piece);
        }
        tile.checksums = self.checksums.clone();
        if crc.finalize() == self.crc {
            Ok(())
        } else {
            Err(Damaged.into())
        }
    }
}
