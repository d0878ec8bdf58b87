//! Tables whose every call shows in a process's progress.

use std::path::Path;

use veilmatch_kernels::Secret;

use super::tables::{Selection, Tables, Visitor, Write};
use crate::Result;
use crate::progress::{Activity, Progress};

pub(super) struct Watched {
    pub tables: Box<dyn Tables>,
    pub progress: Progress,
}

impl Tables for Watched {
    fn fact(&self, name: &str) -> Result<Option<Vec<u8>>> {
        self.progress
            .during(Activity::UsingStorage, || self.tables.fact(name))
    }

    fn read(&self, selection: Selection<'_>, visit: &mut Visitor<'_>) -> Result<()> {
        self.progress.during(Activity::UsingStorage, || {
            self.tables.read(selection, &mut |entry, step, checksum| {
                self.progress.advance_reading();
                visit(entry, step, checksum)
            })
        })
    }

    fn last_key(&self, space: u8) -> Result<Option<Vec<u8>>> {
        self.progress
            .during(Activity::UsingStorage, || self.tables.last_key(space))
    }

    fn write(&mut self, writes: &[Write<'_>]) -> Result<()> {
        self.progress
            .during(Activity::UsingStorage, || self.tables.write(writes))
    }

    fn reset(&mut self) -> Result<()> {
        self.progress
            .during(Activity::UsingStorage, || self.tables.reset())
    }

    fn secret(&self) -> Result<Option<Secret<u8>>> {
        self.progress
            .during(Activity::UsingStorage, || self.tables.secret())
    }

    fn set_secret(&mut self, secret: &[u8]) -> Result<()> {
        self.progress
            .during(Activity::UsingStorage, || self.tables.set_secret(secret))
    }

    fn tidy(&mut self, now: u64, progress: &Progress) -> Result<()> {
        self.progress
            .during(Activity::UsingStorage, || self.tables.tidy(now, progress))
    }

    fn file(&self) -> Option<&Path> {
        self.tables.file()
    }
}
