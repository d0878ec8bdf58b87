//! The file of people, and the notes from which an interrupted run resumes.
//!
//! The file appears only when it is whole, so nobody deduplicates half a list. Until then each face is
//! noted in a second file beside it. A face is found again by the hash of its photograph.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use veilmatch::node::files;
use veilmatch::templates::embedding::Photograph;

use crate::failure::{Failure, in_file};

#[derive(Serialize, Deserialize)]
enum Profile {
    #[serde(rename = "dlib")]
    Dlib,
}

/// One line of either file.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Entry {
    id: String,
    profile: Profile,
    digest: String,
    face: Vec<f32>,
}

impl Entry {
    pub fn new(id: &str, face: Vec<f32>, digest: String) -> Self {
        Self {
            id: id.to_owned(),
            profile: Profile::Dlib,
            digest,
            face,
        }
    }
}

pub fn digest(photograph: &[u8]) -> String {
    blake3::hash(photograph).to_hex().to_string()
}

pub struct PeopleFile {
    path: PathBuf,
    notes_path: PathBuf,
    notes: File,
    /// Who is in the file already.
    earlier_ids: Vec<String>,
    /// By their photographs' digests.
    earlier_faces: HashMap<String, Vec<f32>>,
}

impl PeopleFile {
    /// It refuses a file that something else wrote, and one that would lose anybody.
    pub fn open(path: &Path, photographs: &[Photograph]) -> Result<Self, Failure> {
        let mut earlier = finished_entries(path)?;
        let earlier_ids: Vec<String> = earlier.iter().map(|entry| entry.id.clone()).collect();
        let listed = photographs.iter().map(|person| &*person.id);
        check_nobody_is_lost(path, &earlier_ids, listed)?;

        let notes_path = path.with_added_extension("unfinished");
        let failed = |error| in_file(&notes_path, error);
        let mut notes = files::open_to_append(&notes_path).map_err(failed)?;
        if notes.try_lock().is_err() {
            return Err(in_file(path, "another run is writing it"));
        }
        for line in BufReader::new(&notes).split(b'\n') {
            // A crash may have cut a line short. That face is simply found again.
            earlier.extend(serde_json::from_slice(&line.map_err(failed)?).ok());
        }
        notes.write_all(b"\n").map_err(failed)?;

        let faces = earlier.into_iter().map(|entry| (entry.digest, entry.face));
        Ok(Self {
            path: path.to_owned(),
            earlier_ids,
            earlier_faces: faces.collect(),
            notes_path,
            notes,
        })
    }

    pub fn earlier_face(&self, digest: &str) -> Option<&[f32]> {
        self.earlier_faces.get(digest).map(Vec::as_slice)
    }

    /// One write, so that the lines of two threads do not mix.
    pub fn note(&self, entry: &Entry) -> Result<(), Failure> {
        (&self.notes)
            .write_all(&line(entry)?)
            .map_err(|error| files::storage_error(&self.notes_path, error).into())
    }

    /// Writes the file, unless there is nobody to put in it, and removes the notes.
    pub fn finish(self, entries: &[&Entry]) -> Result<(), Failure> {
        let embedded = entries.iter().map(|entry| &*entry.id);
        check_nobody_is_lost(&self.path, &self.earlier_ids, embedded)?;
        if !entries.is_empty() {
            files::write_with(&self.path, true, |file| {
                let mut file = BufWriter::new(file);
                for entry in entries {
                    file.write_all(&line(entry)?)?;
                }
                file.flush()
            })?;
        }
        Ok(fs::remove_file(&self.notes_path)?)
    }
}

fn check_nobody_is_lost<'a>(
    path: &Path,
    earlier: &[String],
    now: impl Iterator<Item = &'a str>,
) -> Result<(), Failure> {
    let now: HashSet<&str> = now.collect();
    let Some(id) = earlier.iter().find(|id| !now.contains(id.as_str())) else {
        return Ok(());
    };
    let cause =
        format!("it has {id}, who has no photograph here that can be used, and is left as it is");
    Err(in_file(path, cause))
}

fn line(entry: &Entry) -> io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(entry)?;
    line.push(b'\n');
    Ok(line)
}

fn finished_entries(path: &Path) -> Result<Vec<Entry>, Failure> {
    if !path.exists() {
        return Ok(Vec::new());
    }
    if !path.is_file() {
        return Err(files::already_exists(path).into());
    }
    let file = BufReader::new(File::open(path).map_err(|error| in_file(path, error))?);
    let entries = serde_json::Deserializer::from_reader(file).into_iter();
    entries
        .collect::<Result<_, _>>()
        .map_err(|_| files::already_exists(path).into())
}
