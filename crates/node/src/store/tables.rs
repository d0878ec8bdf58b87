//! What a store needs of a database.

use std::ops::Range;
use std::path::Path;

use veilmatch_kernels::Secret;

use super::Entry;
use crate::progress::Progress;
use crate::{Error, Result};

pub(super) enum Selection<'a> {
    /// Some spaces' rows of this step or an earlier one, in order.
    Spaces(u64, Range<u16>),
    /// The same for some keys of one space.
    Keys(u64, u8, Range<&'a [u8]>),
    /// The rows of later steps.
    After(u64),
}

#[derive(Clone)]
pub(super) enum Write<'a> {
    /// Rows for a step. Of two entries with one key, the later counts.
    Insert(u64, &'a [Entry]),
    /// Deletes this step's removals, and the earlier rows of all its keys.
    Supersede(u64),
    /// Deletes the rows of later steps.
    DropAfter(u64),
    /// Sets or removes a named value.
    Fact(&'static str, Option<Vec<u8>>),
}

/// Takes a row's entry, step and checksum.
pub(super) type Visitor<'a> = dyn FnMut(Entry, u64, &[u8]) -> Result<()> + 'a;

pub(super) trait Tables: Send {
    fn fact(&self, name: &str) -> Result<Option<Vec<u8>>>;
    fn read(&self, selection: Selection<'_>, visit: &mut Visitor<'_>) -> Result<()>;
    fn last_key(&self, space: u8) -> Result<Option<Vec<u8>>>;
    /// All or nothing, and durably.
    fn write(&mut self, writes: &[Write<'_>]) -> Result<()>;
    /// Erases every row and both positions, and perhaps other facts, but not the secret.
    fn reset(&mut self) -> Result<()>;
    fn secret(&self) -> Result<Option<Secret<u8>>>;
    fn set_secret(&mut self, secret: &[u8]) -> Result<()>;
    fn tidy(&mut self, now: u64, progress: &Progress) -> Result<()>;
    /// The SQLite file that holds the rows and facts, if one does.
    fn file(&self) -> Option<&Path>;
}

/// The migrations that a schema of this version has yet to have, each with the version it reaches.
pub(super) fn pending<'a>(
    migrations: &'a [&'a str],
    version: u32,
) -> Result<impl Iterator<Item = (&'a str, u32)>> {
    let Some(pending) = migrations.get(version as usize..) else {
        return Err(Error::input(format!(
            "its format is version {version}, from a newer release of veilmatch"
        )));
    };
    Ok(pending.iter().copied().zip(version + 1..))
}
