//! Reading the file that `dedup seal` writes: a request on each line.

use std::fs::File;
use std::io::{BufRead, BufReader, Seek};
use std::path::Path;

use veilmatch::dedup::service::Envelope;

use crate::failure::{Failure, in_file};

pub struct SealedFile<'a> {
    path: &'a Path,
    file: File,
}

impl<'a> SealedFile<'a> {
    pub fn open(path: &'a Path) -> Result<Self, Failure> {
        Ok(Self {
            path,
            file: File::open(path).map_err(|error| in_file(path, error))?,
        })
    }

    /// The requests, from the first. A pipe would give none the second time, so it is refused.
    pub fn envelopes(
        &mut self,
    ) -> Result<impl Iterator<Item = Result<Envelope, Failure>>, Failure> {
        let path = self.path;
        self.file.rewind().map_err(|_| {
            in_file(
                path,
                "it is read twice, so it must be a file and not a pipe",
            )
        })?;
        let lines = (1..).zip(BufReader::new(&self.file).lines());
        Ok(lines.filter_map(move |(number, line)| {
            let envelope = line.and_then(|line| Ok(parse(&line)?)).map_err(|error| {
                Failure::Input(format!(
                    "{}, line {number}: not a sealed request: {error}; send the file as `dedup seal` wrote it",
                    path.display()
                ))
            });
            envelope.transpose()
        }))
    }
}

/// Nothing, for a blank line.
fn parse(line: &str) -> serde_json::Result<Option<Envelope>> {
    match line.trim_start_matches('\u{feff}').trim() {
        "" => Ok(None),
        request => serde_json::from_str(request).map(Some),
    }
}
