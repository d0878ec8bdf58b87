//! Reading the files that a courier carries: a sealed request or receipt on each line.

use std::fs::File;
use std::io::{BufRead, BufReader, Seek};
use std::path::Path;

use serde::de::DeserializeOwned;

use crate::failure::{Failure, in_file};

pub struct SealedFile<'a> {
    path: &'a Path,
    file: File,
    /// What a line is, and the command that writes such files.
    kind: &'static str,
    command: &'static str,
}

impl<'a> SealedFile<'a> {
    pub fn open(
        path: &'a Path,
        kind: &'static str,
        command: &'static str,
    ) -> Result<Self, Failure> {
        let file = File::open(path).map_err(|error| in_file(path, error))?;
        Ok(Self {
            path,
            file,
            kind,
            command,
        })
    }

    /// The lines, from the first. A pipe would give none the second time, so it is refused.
    pub fn lines<T: DeserializeOwned>(
        &mut self,
    ) -> Result<impl Iterator<Item = Result<T, Failure>>, Failure> {
        let Self {
            path,
            file,
            kind,
            command,
        } = self;
        file.rewind().map_err(|_| {
            in_file(
                path,
                "it is read twice, so it must be a file and not a pipe",
            )
        })?;
        let lines = (1..).zip(BufReader::new(file).lines());
        Ok(lines.filter_map(move |(number, line)| {
            let value = line.and_then(|line| Ok(parse(&line)?)).map_err(|error| {
                Failure::Input(format!(
                    "{}, line {number}: not a sealed {kind}: {error}; send the file as `dedup {command}` wrote it",
                    path.display()
                ))
            });
            value.transpose()
        }))
    }
}

/// Nothing, for a blank line.
fn parse<T: DeserializeOwned>(line: &str) -> serde_json::Result<Option<T>> {
    match line.trim_start_matches('\u{feff}').trim() {
        "" => Ok(None),
        json => serde_json::from_str(json).map(Some),
    }
}
