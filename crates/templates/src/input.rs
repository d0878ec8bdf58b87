//! Opening users' files, and saying where they are wrong.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use csv::StringRecord;

use crate::cells::{Rows, line_ends};
use crate::{check_memory, formats};

/// The largest file that is read.
pub const MAX_FILE_BYTES: u64 = 4 << 30;

/// What is wrong with a user's input, and where.
#[derive(Debug, thiserror::Error)]
#[error("{place}: {cause}")]
pub struct InputError {
    /// The file, with the line if there is one.
    pub(crate) place: String,
    /// What is wrong there.
    pub(crate) cause: String,
}

impl InputError {
    pub(crate) fn in_file(path: &Path, cause: impl ToString) -> Self {
        Self {
            place: path.display().to_string(),
            cause: cause.to_string(),
        }
    }
}

/// Bytes of a length that is not known beforehand, wiped on drop at the speed of memory.
pub(crate) struct Wiped(pub Vec<u8>);

impl std::ops::Deref for Wiped {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl AsRef<[u8]> for Wiped {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl Drop for Wiped {
    fn drop(&mut self) {
        self.0.fill(0);
        zeroize::optimization_barrier(&self.0[..]);
    }
}

/// An ordinary file within the size limit, and its size, if it starts with `magic`.
pub(crate) fn open_if_starts_with<const N: usize>(
    path: &Path,
    magic: &[u8; N],
) -> Option<(impl Read + use<N>, usize)> {
    let metadata = path.metadata().ok()?;
    if !metadata.is_file() || metadata.len() > MAX_FILE_BYTES {
        return None;
    }
    let mut file = File::open(path).ok()?;
    let mut start = [0; N];
    file.read_exact(&mut start).ok()?;
    if start != *magic {
        return None;
    }
    Some((io::Cursor::new(start).chain(file), metadata.len() as usize))
}

/// A file's contents. Text in UTF-16, as Excel and PowerShell save it, comes as UTF-8.
pub(crate) fn read_bytes(path: &Path) -> Result<Wiped, InputError> {
    let failed = |error: io::Error| InputError::in_file(path, error);
    let too_large = || {
        InputError::in_file(
            path,
            format!("the file is over {} GiB; split it", MAX_FILE_BYTES >> 30),
        )
    };
    let file = File::open(path).map_err(failed)?;
    let size = file.metadata().map_err(failed)?.len();
    if size > MAX_FILE_BYTES {
        return Err(too_large());
    }
    check_memory(size, &format!("reading {}", path.display()))?;
    let mut bytes = Wiped(Vec::with_capacity(size as usize + 1));
    if file
        .take(MAX_FILE_BYTES + 1)
        .read_to_end(&mut bytes.0)
        .map_err(failed)? as u64
        > MAX_FILE_BYTES
    {
        return Err(too_large());
    }
    let text = match &bytes[..] {
        [0xff, 0xfe, text @ ..] => String::from_utf16le(text).ok(),
        [0xfe, 0xff, text @ ..] => String::from_utf16be(text).ok(),
        _ => None,
    };
    Ok(text.map_or(bytes, |text| Wiped(text.into_bytes())))
}

/// A file's text, with its name for messages.
#[derive(Clone, Copy)]
pub(crate) struct Text<'a> {
    pub path: &'a Path,
    pub body: &'a str,
}

impl<'a> Text<'a> {
    pub fn new(path: &'a Path, bytes: &'a [u8]) -> Result<Self, InputError> {
        let decoded = str::from_utf8(bytes);
        if formats::is_binary(bytes, decoded.is_ok()) {
            return Err(InputError::in_file(path, formats::refusal(bytes)));
        }
        let body = decoded.map_err(|error| {
            let line = memchr::memchr_iter(b'\n', &bytes[..error.valid_up_to()]).count() + 1;
            Self { path, body: "" }
                .error_on_line(line, "the text is in another encoding; save it as UTF-8")
        })?;
        match body.trim_start_matches('\u{feff}') {
            body if body.trim().is_empty() => Err(InputError::in_file(path, "the file is empty")),
            body if body.starts_with("```") => Err(InputError::in_file(
                path,
                "it is inside a Markdown code fence; remove the lines of backticks",
            )),
            body if body.starts_with("// ") => Err(InputError::in_file(
                path,
                "it starts with a // comment; remove that line",
            )),
            body => Ok(Self { path, body }),
        }
    }

    pub fn error_on_line(&self, line: usize, cause: impl ToString) -> InputError {
        InputError {
            place: format!("{}, line {line}", self.path.display()),
            cause: cause.to_string(),
        }
    }

    /// An error on the line where `part`, a slice of this text, starts.
    pub fn error_at(&self, part: &str, cause: impl ToString) -> InputError {
        let offset = part.as_ptr().addr() - self.body.as_ptr().addr();
        self.error_on_line(line_ends(&self.body[..offset]) + 1, cause)
    }

    /// The rows that are not blank, each with its line, and without empty cells at its end.
    pub fn table(&self, separator: char) -> Result<Vec<(usize, StringRecord)>, InputError> {
        let rows = Rows::new(self.body, separator as u8).filter(|row| !row.cells.is_empty());
        Ok(rows
            .map(|row| (row.line, row.cells.iter().map(|cell| &**cell).collect()))
            .collect())
    }
}
