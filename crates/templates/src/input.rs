//! Opening users' files, and saying where they are wrong.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use csv::{ReaderBuilder, StringRecord};
use serde_json::value::RawValue;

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
        Self { place: path.display().to_string(), cause: cause.to_string() }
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
    let size = path.metadata().ok().filter(|file| file.is_file() && file.len() <= MAX_FILE_BYTES)?.len();
    let (mut file, mut start) = (File::open(path).ok()?, [0; N]);
    (file.read_exact(&mut start).is_ok() && start == *magic)
        .then(|| (io::Cursor::new(start).chain(file), size as usize))
}

/// A file's contents.
pub(crate) fn read_bytes(path: &Path) -> Result<Wiped, InputError> {
    let read = || {
        let too_large =
            || io::Error::other(format!("the file is over {} GiB; split it", MAX_FILE_BYTES >> 30));
        let file = File::open(path)?;
        let size =
            Some(file.metadata()?.len()).filter(|&size| size <= MAX_FILE_BYTES).ok_or_else(too_large)?;
        let mut bytes = Wiped(Vec::with_capacity(size as usize + 1));
        let count = file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes.0)?;
        if count as u64 > MAX_FILE_BYTES { Err(too_large()) } else { Ok(bytes) }
    };
    read().map_err(|error| InputError::in_file(path, error))
}

/// A file's text, with its name for messages.
#[derive(Clone, Copy)]
pub(crate) struct Text<'a> {
    pub path: &'a Path,
    pub body: &'a str,
}

impl<'a> Text<'a> {
    pub fn new(path: &'a Path, bytes: &'a [u8]) -> Result<Self, InputError> {
        let body = str::from_utf8(bytes)
            .map_err(|_| InputError::in_file(path, "not UTF-8 text; save it as UTF-8"))?;
        match body.trim_start_matches('\u{feff}') {
            body if body.trim().is_empty() => Err(InputError::in_file(path, "the file is empty")),
            body => Ok(Self { path, body }),
        }
    }

    pub fn error_on_line(&self, line: usize, cause: impl ToString) -> InputError {
        InputError { place: format!("{}, line {line}", self.path.display()), cause: cause.to_string() }
    }

    /// An error on the line where `part`, a slice of this text, starts.
    pub fn error_at(&self, part: &str, cause: impl ToString) -> InputError {
        let offset = part.as_ptr().addr() - self.body.as_ptr().addr();
        self.error_on_line(self.body[..offset].matches('\n').count() + 1, cause)
    }

    /// The rows that are not blank, each with its line, and without empty cells at its end.
    pub fn table(&self, separator: char) -> Result<Vec<(usize, StringRecord)>, InputError> {
        let mut reader = ReaderBuilder::new();
        reader.delimiter(separator as u8).has_headers(false).flexible(true);
        let (mut reader, mut record, mut rows) =
            (reader.from_reader(self.body.as_bytes()), StringRecord::new(), Vec::new());
        while reader.read_record(&mut record).map_err(|error| InputError::in_file(self.path, error))? {
            if record.as_slice().bytes().fold(false, |found, byte| found | !byte.is_ascii_graphic()) {
                record.trim();
            }
            // The reader's position is from before any blank lines.
            let (line, byte) = record
                .position()
                .map_or((1, 0), |position| (position.line() as usize, position.byte() as usize));
            let blanks = self.body.as_bytes()[byte..]
                .iter()
                .take_while(|byte| b"\r\n".contains(byte))
                .filter(|&&byte| byte == b'\n')
                .count();
            if let Some(last) = (0..record.len()).rfind(|&column| !record[column].is_empty()) {
                let is_tidy = last + 1 == record.len() && separator != ' ';
                let cells = record.iter().take(last + 1).filter(|cell| separator != ' ' || !cell.is_empty());
                rows.push((line + blanks, if is_tidy { record.clone() } else { cells.collect() }));
            }
        }
        Ok(rows)
    }

    /// The JSON values that follow one another in the text, unparsed.
    pub fn json_values(&self) -> Result<Vec<&'a RawValue>, InputError> {
        let mut stream = serde_json::Deserializer::from_str(self.body).into_iter();
        let mut values = Vec::new();
        loop {
            let rest = self.body[stream.byte_offset()..].trim_start();
            match stream.next() {
                None => return Ok(values),
                Some(Ok(value)) => values.push(value),
                Some(Err(error)) => {
                    // Python writes these, though JSON has no such words.
                    let line = self.body.lines().nth(error.line().saturating_sub(1)).unwrap_or_default();
                    let word = ["NaN", "Infinity"].into_iter().find(|word| line.contains(word));
                    let cause = word.map_or(format!("not valid JSON: {error}"), |word| {
                        format!("{word} is not a usable number")
                    });
                    return Err(self.error_at(rest, cause));
                }
            }
        }
    }
}
