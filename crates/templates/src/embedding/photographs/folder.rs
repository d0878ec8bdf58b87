//! A folder of photographs, in which each one's path is its id.

use std::collections::HashMap;
use std::path::Path;

use walkdir::{DirEntry, WalkDir};

use super::{Photograph, PhotographList, names_a_photograph};
use crate::InputError;
use crate::iris::check_id;

pub(super) fn read(folder: &Path) -> Result<PhotographList, InputError> {
    let walk = WalkDir::new(folder).follow_links(true).sort_by_file_name();
    let mut photographs = Vec::new();
    let mut owners = HashMap::new();
    let mut others = 0;
    for entry in walk.into_iter().filter_entry(|entry| !is_hidden(entry)) {
        let entry = entry.map_err(|error| InputError::in_file(folder, error))?;
        if entry.file_type().is_dir() {
            continue;
        }
        let path = entry.into_path();
        if !names_a_photograph(&path) {
            others += 1;
            continue;
        }
        let id = id_of(&path, folder)?;
        if let Some(other) = owners.insert(id.clone(), path.clone()) {
            let cause = format!("it and {} would both have the id {id}", other.display());
            return Err(InputError::in_file(&path, cause));
        }
        photographs.push(Photograph {
            id,
            path: Some(path),
        });
    }
    if photographs.is_empty() {
        return Err(InputError::in_file(folder, "the folder has no photographs"));
    }
    let mut reading = "each id is a photograph's path in the folder".to_owned();
    if others > 0 {
        reading += &format!("; files that are not named as photographs: {others}");
    }
    Ok(PhotographList {
        photographs,
        reading,
    })
}

/// Such as the `._` twin that macOS gives each file on a memory stick.
fn is_hidden(entry: &DirEntry) -> bool {
    entry.depth() > 0 && entry.file_name().as_encoded_bytes().starts_with(b".")
}

fn id_of(path: &Path, folder: &Path) -> Result<String, InputError> {
    let within = path.strip_prefix(folder).unwrap_or(path).with_extension("");
    let Some(id) = within.to_str() else {
        return Err(InputError::in_file(path, "its name is not UTF-8"));
    };
    check_id(id).map_err(|fault| InputError::in_file(path, fault))?;
    Ok(id.to_owned())
}
