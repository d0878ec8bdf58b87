//! Finding the files in folders, and what their names say of a person who has no id.

use std::collections::HashMap;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::Side;
use super::fault::Fault;
use crate::InputError;

/// What names a person who has no id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum IdFrom {
    /// `day1/alice.json` is `alice`.
    File,
    /// `alice_left.json` and `alice_R.json` are the eyes of `alice`.
    FileWithoutSide,
    /// `alice/scan.json` and `alice/right/scan.json` are `alice`.
    Folder,
}

/// A file to read.
pub(super) struct Source {
    pub path: PathBuf,
    /// Whether it lies in a folder inside the one that was named.
    is_nested: bool,
}

/// The files that `paths` stand for. A folder stands for all under it in name order, less what is hidden.
pub(super) fn sources(paths: &[impl AsRef<Path>]) -> Result<Vec<Source>, InputError> {
    let mut found = Vec::new();
    paths
        .iter()
        .try_for_each(|path| find(path.as_ref().to_owned(), 0, &mut found))?;
    Ok(found)
}

fn find(path: PathBuf, depth: usize, found: &mut Vec<Source>) -> Result<(), InputError> {
    if !path.is_dir() {
        found.push(Source {
            path,
            is_nested: depth > 1,
        });
        return Ok(());
    }
    let entries = visible_entries(&path).map_err(|error| InputError::in_file(&path, error))?;
    if entries.is_empty() {
        return Err(InputError::in_file(&path, "the folder has no files"));
    }
    entries
        .into_iter()
        .try_for_each(|entry| find(entry, depth + 1, found))
}

fn visible_entries(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if !entry.file_name().as_encoded_bytes().starts_with(b".") {
            paths.push(entry.path());
        }
    }
    paths.sort();
    Ok(paths)
}

pub(super) fn is_same_place(first: &Path, second: &Path) -> bool {
    first == second
        || first
            .canonicalize()
            .is_ok_and(|first| second.canonicalize().is_ok_and(|second| first == second))
}

/// A name with one word in it that is a side, as `alice_left` and `R` have.
struct SidedName {
    side: Side,
    /// The name less that word, and less `eye` or `iris` beside it.
    rest: String,
    /// A single letter may be an initial.
    is_spelt_out: bool,
}

impl SidedName {
    fn parse(name: &str) -> Option<Self> {
        const SEPARATORS: [char; 4] = ['_', '-', '.', ' '];
        let words: Vec<String> = name
            .split(SEPARATORS)
            .map(|word| word.to_lowercase())
            .collect();
        let side_of = |word: &str| Side::from_word(word.trim_end_matches("eye"));
        let mut sided = words
            .iter()
            .enumerate()
            .filter_map(|(at, word)| Some((at, side_of(word)?)));
        let (at, side) = sided.next()?;
        if sided.next().is_some() {
            return None;
        }
        let is_kept = |index: usize| {
            index != at && !(index.abs_diff(at) == 1 && matches!(&*words[index], "eye" | "iris"))
        };
        let kept = name
            .split_inclusive(SEPARATORS)
            .enumerate()
            .filter(|&(index, _)| is_kept(index));
        let rest: String = kept.map(|(_, word)| word).collect();
        Some(Self {
            side,
            rest: rest.trim_matches(SEPARATORS).to_owned(),
            is_spelt_out: words[at].len() > 2,
        })
    }
}

/// What a file's path says.
pub(super) struct Name {
    pub id: String,
    pub side: Option<Side>,
    pub is_from_folder: bool,
}

/// Names people after their paths, and refuses where those can be read in two ways.
#[derive(Default)]
pub(super) struct Namer {
    /// The file or folder that each id came from.
    origins: HashMap<String, PathBuf>,
    /// For each folder, whether it names the people in it.
    folders: HashMap<PathBuf, bool>,
    /// A file for each path that is left when a side is taken out of a file's name.
    halves: HashMap<PathBuf, (Side, PathBuf)>,
}

impl Namer {
    pub fn name(&mut self, source: &Source, id_from: Option<IdFrom>) -> Result<Name, Fault> {
        let path = &*source.path;
        let stem = path
            .file_stem()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned();
        let sided = SidedName::parse(&stem);
        let (folder, folder_side) = owning_folder(path);
        let is_only_a_side = sided.as_ref().is_some_and(|name| name.rest.is_empty());

        let choice = match id_from {
            Some(choice) => choice,
            None if is_only_a_side && !folder.as_os_str().is_empty() => IdFrom::Folder,
            None if source.is_nested => return Err(Fault::FileOrFolder),
            None => IdFrom::File,
        };
        let is_from_folder = choice == IdFrom::Folder;
        let id = match choice {
            IdFrom::Folder => folder_name(folder),
            IdFrom::FileWithoutSide if let Some(name) = &sided => name.rest.clone(),
            _ => stem,
        };
        if id_from.is_none() {
            if *self
                .folders
                .entry(folder.to_owned())
                .or_insert(is_from_folder)
                != is_from_folder
            {
                return Err(Fault::FileOrFolder);
            }
            if let Some(name) = sided.as_ref().filter(|_| !is_from_folder) {
                self.refuse_other_half(path, name)?;
            }
        }
        if is_from_folder {
            self.claim(&id, folder)
                .map_err(|other| Fault::SameFolderName {
                    id: id.clone(),
                    other,
                })?;
        } else if id_from.is_none() {
            self.claim(&id, path).map_err(|other| Fault::SameFileName {
                id: id.clone(),
                other,
            })?;
        }
        let file_side = sided
            .filter(|name| name.is_spelt_out || choice != IdFrom::File)
            .map(|name| name.side);
        Ok(Name {
            id,
            side: file_side.or(folder_side),
            is_from_folder,
        })
    }

    /// The error is the other place that has this id.
    fn claim(&mut self, id: &str, origin: &Path) -> Result<(), PathBuf> {
        let first = self
            .origins
            .entry(id.to_owned())
            .or_insert_with(|| origin.to_owned());
        if is_same_place(first, origin) {
            Ok(())
        } else {
            Err(first.clone())
        }
    }

    fn refuse_other_half(&mut self, path: &Path, name: &SidedName) -> Result<(), Fault> {
        let half = self.halves.entry(path.with_file_name(&name.rest));
        let (side, first) = half.or_insert_with(|| (name.side, path.to_owned()));
        if *side == name.side {
            Ok(())
        } else {
            Err(Fault::OtherEye(first.clone()))
        }
    }
}

/// The folder that a file is in. If that is named for a side, it is the one above, with the side.
fn owning_folder(file: &Path) -> (&Path, Option<Side>) {
    let parent = file.parent().unwrap_or(file);
    let sided = parent
        .file_name()
        .and_then(|name| SidedName::parse(&name.to_string_lossy()));
    match sided.filter(|name| name.rest.is_empty()) {
        Some(name) => (parent.parent().unwrap_or(parent), Some(name.side)),
        None => (parent, None),
    }
}

fn folder_name(folder: &Path) -> String {
    let name = |folder: &Path| Some(folder.file_name()?.to_string_lossy().into_owned());
    // `.` and `..` have no names of their own.
    name(folder)
        .or_else(|| name(&folder.join(".").canonicalize().ok()?))
        .unwrap_or_default()
}
