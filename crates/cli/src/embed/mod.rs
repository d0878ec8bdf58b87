//! `veilmatch embed`: from photographs to a file of people.

mod model;
mod people_file;

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock, PoisonError};

use clap::Args;
use serde::Serialize;
use veilmatch::kernels::threads;
use veilmatch::templates::embedding::{Photograph, PhotographList, SheetChoices};

use self::model::{Finding, Model};
use self::people_file::{Entry, PeopleFile};
use crate::failure::{Failure, in_file};
use crate::list::ListFormat;
use crate::output::progress;

const MOST_PHOTOGRAPH_BYTES: u64 = 100 << 20;

#[derive(Args)]
pub struct Command {
    /// A folder of photographs, or a CSV or Excel sheet with an id and a photograph's path in each row.
    source: PathBuf,
    /// The file of people to write. Run the same command again to resume it, or to add to it.
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// The sheet's column of ids: a name, or a number from 1.
    #[arg(long, value_name = "COLUMN")]
    id_column: Option<String>,
    /// Its column of paths.
    #[arg(long, value_name = "COLUMN")]
    photo_column: Option<String>,
    /// Which sheet of a workbook.
    #[arg(long, value_name = "NAME")]
    sheet: Option<String>,
    #[command(flatten)]
    format: ListFormat,
}

/// A person's entry, or why their photograph gives none.
type Outcome = Result<Entry, String>;

#[derive(Serialize)]
struct Line<'a> {
    id: &'a str,
    status: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<&'a str>,
}

impl Command {
    pub fn run(self) -> Result<(), Failure> {
        let choices = SheetChoices {
            id_column: self.id_column,
            photo_column: self.photo_column,
            sheet: self.sheet,
        };
        let list = PhotographList::read(&self.source, &choices)?;
        writeln!(io::stderr(), "{}: {}", self.source.display(), list.reading)?;
        // Before any file is made, since it may not be installed.
        let first = Model::start()?;
        let file = PeopleFile::open(&self.output, &list.photographs)?;
        let outcomes = embed_all(&list.photographs, first, &file)?;

        let entries: Vec<&Entry> = outcomes.iter().flatten().collect();
        let written = file.finish(&entries);
        report(self.format, &list.photographs, &outcomes)?;
        written?;
        if entries.is_empty() {
            return Err(in_file(&self.source, "no photograph could be used"));
        }
        Ok(())
    }
}

/// On every core, each with a model of its own.
fn embed_all(
    photographs: &[Photograph],
    first: Model,
    file: &PeopleFile,
) -> Result<Vec<Outcome>, Failure> {
    let bar = progress(photographs.len(), "photographs");
    let idle = Mutex::new(vec![first]);
    let idle = || idle.lock().unwrap_or_else(PoisonError::into_inner);
    let find = |bytes: &[u8]| {
        let spare = idle().pop();
        let mut model = spare.map_or_else(Model::start, Ok)?;
        let finding = model.find_face(bytes)?;
        idle().push(model);
        Ok(finding)
    };

    let failure = OnceLock::new();
    let outcomes = threads::map_on(threads::cores(), photographs.iter().collect(), |person| {
        if failure.get().is_some() {
            return None;
        }
        let outcome = embed_one(person, file, find);
        bar.inc(1);
        outcome.map_err(|error| failure.set(error)).ok()
    });
    match failure.into_inner() {
        Some(failure) => Err(failure),
        None => Ok(outcomes.into_iter().flatten().collect()),
    }
}

fn embed_one(
    person: &Photograph,
    file: &PeopleFile,
    find: impl Fn(&[u8]) -> Result<Finding, Failure>,
) -> Result<Outcome, Failure> {
    let Some(path) = &person.path else {
        return Ok(Err("no photograph is given".to_owned()));
    };
    let bytes = match read_photograph(path) {
        Ok(bytes) => bytes,
        Err(error) => return Ok(Err(format!("{}: {error}", path.display()))),
    };
    let digest = people_file::digest(&bytes);
    if let Some(face) = file.earlier_face(&digest) {
        return Ok(Ok(Entry::new(&person.id, face.to_vec(), digest)));
    }
    match find(&bytes)? {
        Finding::Face(face) => {
            let entry = Entry::new(&person.id, face, digest);
            file.note(&entry)?;
            Ok(Ok(entry))
        }
        Finding::Unusable(cause) => Ok(Err(format!("{}: {cause}", path.display()))),
    }
}

fn read_photograph(path: &Path) -> io::Result<Vec<u8>> {
    // Opening a pipe would wait for ever.
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("it is not a file"));
    }
    let mut bytes = Vec::new();
    File::open(path)?
        .take(MOST_PHOTOGRAPH_BYTES + 1)
        .read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MOST_PHOTOGRAPH_BYTES {
        let most = MOST_PHOTOGRAPH_BYTES >> 20;
        return Err(io::Error::other(format!("it is over {most} MiB")));
    }
    Ok(bytes)
}

/// JSON and CSV have a line for everyone, and text only for those who are left out.
fn report(format: ListFormat, photographs: &[Photograph], outcomes: &[Outcome]) -> io::Result<()> {
    let mut list = format.start(&["id", "status", "reason"], "")?;
    let mut unusable = 0;
    for (Photograph { id, .. }, outcome) in photographs.iter().zip(outcomes) {
        let reason = outcome.as_ref().err().map(String::as_str);
        let status = if reason.is_some() {
            "unusable"
        } else {
            "embedded"
        };
        unusable += usize::from(reason.is_some());
        if !list.is_text() || reason.is_some() {
            let cause = reason.unwrap_or_default();
            let cells = || [id, status, cause].map(str::to_owned);
            list.add(&Line { id, status, reason }, cells, || {
                format!("{id}  {cause}")
            })?;
        }
    }
    let embedded = outcomes.len() - unusable;
    list.finish(&format!("{embedded} embedded, {unusable} unusable"))
}
