//! A file's records: JSON values one after another, or the items of a list.

use std::fs::File;
use std::io::{Read, Seek};
use std::path::Path;

use memchr::{memchr_iter, memrchr};
use veilmatch_kernels::Secret;

use super::fault::Fault;
use super::json::{Value, first_value};
use crate::input::{Text, read_bytes};
use crate::{InputError, MAX_FILE_BYTES, check_memory};

/// A longer file is read in pieces of this size, which stay in the cache while they are parsed.
const PIECE: usize = 256 << 10;

pub(super) fn error_on_line(path: &Path, line: usize, fault: Fault) -> InputError {
    Text { path, body: "" }.error_on_line(line, fault)
}

/// Calls `visit` with each record and the line that it starts on. There is at least one.
pub(super) fn for_each_record(
    path: &Path,
    visit: impl FnMut(&Value<'_>, usize) -> Result<(), Fault>,
) -> Result<(), InputError> {
    let mut records = Records {
        path,
        visit,
        line: 1,
        count: 0,
        place: Place::Outside,
    };
    match open_long_json(path) {
        Some(file) => records.read_in_pieces(file)?,
        None => _ = records.read(Text::new(path, &read_bytes(path)?)?.body, true)?,
    }
    if records.place != Place::Outside {
        return Err(records.error(Fault::Syntax("the list does not end".to_owned())));
    }
    if records.count == 0 {
        return Err(InputError::in_file(path, "the list is empty"));
    }
    Ok(())
}

/// An ordinary file of more than one piece, if it starts as JSON in UTF-8 does.
fn open_long_json(path: &Path) -> Option<File> {
    let metadata = path.metadata().ok()?;
    if !metadata.is_file() || !(PIECE as u64..=MAX_FILE_BYTES).contains(&metadata.len()) {
        return None;
    }
    let mut file = File::open(path).ok()?;
    let mut start = [0; 2];
    file.read_exact(&mut start).ok()?;
    file.rewind().ok()?;
    matches!(start, [b'{' | b'[', b'"' | b'{' | b' ' | b'\r' | b'\n']).then_some(file)
}

/// Where the reader stands in a list of records.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    Outside,
    BeforeItem,
    AfterItem,
}

struct Records<'a, V> {
    path: &'a Path,
    visit: V,
    line: usize,
    count: usize,
    place: Place,
}

impl<V: FnMut(&Value<'_>, usize) -> Result<(), Fault>> Records<'_, V> {
    fn error(&self, fault: Fault) -> InputError {
        error_on_line(self.path, self.line, fault)
    }

    fn read_in_pieces(&mut self, mut file: File) -> Result<(), InputError> {
        let mut buffer = Secret::<u8>::zeroed(PIECE);
        let mut filled = 0;
        loop {
            let count = file
                .read(&mut buffer[filled..])
                .map_err(|error| InputError::in_file(self.path, error))?;
            filled += count;
            let is_last = count == 0;
            // A record ends with a brace, and to stop at one cuts no character or number in two.
            let end = if is_last {
                filled
            } else {
                memrchr(b'}', &buffer[..filled]).map_or(0, |at| at + 1)
            };
            let text = str::from_utf8(&buffer[..end]).map_err(|error| {
                let line = self.line + line_ends(&buffer[..error.valid_up_to()]);
                error_on_line(
                    self.path,
                    line,
                    Fault::Syntax("it is not UTF-8 text".to_owned()),
                )
            })?;
            let used = self.read(text, is_last)?;
            if is_last {
                return Ok(());
            }
            buffer.copy_within(used..filled, 0);
            filled -= used;
            if filled == buffer.len() {
                check_memory(
                    2 * filled as u64,
                    &format!("{}, line {}", self.path.display(), self.line),
                )?;
                let mut larger = Secret::zeroed(2 * filled);
                larger[..filled].copy_from_slice(&buffer);
                buffer = larger;
            }
        }
    }

    /// Visits the whole records in `text`, and returns how many bytes they take.
    fn read(&mut self, text: &str, is_last: bool) -> Result<usize, InputError> {
        let mut rest = text;
        while let Some(next) = rest.chars().next() {
            let length = match self.place.after(next) {
                Some(place) => {
                    self.place = place;
                    next.len_utf8()
                }
                None if self.place == Place::AfterItem => {
                    return Err(self.error(Fault::Syntax("expected `,` or `]`".to_owned())));
                }
                None => match self
                    .record(rest, is_last)
                    .map_err(|fault| self.error(fault))?
                {
                    Some(length) => length,
                    None => break,
                },
            };
            self.line += line_ends(&rest.as_bytes()[..length]);
            rest = &rest[length..];
        }
        Ok(text.len() - rest.len())
    }

    /// Visits the record that `text` starts with and returns its length, unless its end is still to come.
    fn record(&mut self, text: &str, is_last: bool) -> Result<Option<usize>, Fault> {
        let (value, length) = match first_value(text) {
            Ok(found) => found,
            Err(error) if error.is_eof() && !is_last => return Ok(None),
            Err(error) => return Err(syntax_fault(text, &error, self.line)),
        };
        (self.visit)(&value, self.line)?;
        self.count += 1;
        if self.place == Place::BeforeItem {
            self.place = Place::AfterItem;
        }
        Ok(Some(length))
    }
}

impl Place {
    /// The place after this character, if it may stand here between records.
    fn after(self, next: char) -> Option<Self> {
        match (self, next) {
            // Files that are joined end to end keep their byte order marks.
            (_, ' ' | '\t' | '\r' | '\n' | '\u{feff}') => Some(self),
            (Self::Outside, '[') | (Self::AfterItem, ',') => Some(Self::BeforeItem),
            (Self::BeforeItem | Self::AfterItem, ']') => Some(Self::Outside),
            _ => None,
        }
    }
}

/// Where lines are long, finding each end is several times faster than the iterator's own `count`.
fn line_ends(text: &[u8]) -> usize {
    memchr_iter(b'\n', text).fold(0, |count, _| count + 1)
}

/// The parser counts lines from the start of `record`, which is on `first_line` of the file.
fn syntax_fault(record: &str, error: &serde_json::Error, first_line: usize) -> Fault {
    let lines_before = error.line().saturating_sub(1);
    let line = record.lines().nth(lines_before).unwrap_or_default();
    let from_error = line
        .get(error.column().saturating_sub(1)..)
        .unwrap_or_default();
    // Python writes these, though JSON has no such words.
    if let Some(word) = ["NaN", "Infinity"]
        .into_iter()
        .find(|word| from_error.starts_with(word))
    {
        return Fault::NotANumber(word);
    }
    if error.is_syntax() && from_error.starts_with(['/', '#', '`']) {
        let line = first_line + lines_before;
        return Fault::Syntax(format!(
            "take out the comment or the Markdown fence on line {line}"
        ));
    }
    let counted = format!("at line {} column {}", error.line(), error.column());
    let position = match lines_before {
        0 => format!("at byte {} of the record", error.column()),
        _ => format!(
            "at line {} column {}",
            first_line + lines_before,
            error.column()
        ),
    };
    Fault::Syntax(error.to_string().replace(&counted, &position))
}
