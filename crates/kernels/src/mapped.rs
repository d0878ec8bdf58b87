//! Files read through the page cache, with no copy.

use std::fs::File;
use std::io;
use std::ops::Deref;
use std::path::Path;

/// A file's contents. It is for files that veilmatch only ever replaces whole.
pub struct MappedFile(memmap2::Mmap);

impl MappedFile {
    /// Maps a file for reading.
    pub fn open(path: &Path) -> io::Result<Self> {
        // SAFETY: such a file is written once, under another name, and never changed in place.
        unsafe { memmap2::Mmap::map(&File::open(path)?) }.map(Self)
    }
}

impl Deref for MappedFile {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}
