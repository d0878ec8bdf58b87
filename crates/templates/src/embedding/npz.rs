//! NumPy's npz archives: an array of vectors, and perhaps one of ids.

use std::io::{Cursor, Read};
use std::path::Path;

use npyz::{DType, Endianness, TypeChar};

use super::cell::Content;
use super::columns::{Column, id_candidates, select};
use super::fault::{Fault, listed};
use super::{Columns, Embeddings, npy};
use crate::input::{InputError, MAX_FILE_BYTES, Wiped};
use crate::{check_memory, formats};

const MAX_ARRAYS: usize = 256;

struct Array {
    name: String,
    shape: Vec<u64>,
    bytes: Wiped,
}

pub(super) fn read(path: &Path, bytes: &[u8], wanted: &Columns) -> Result<Embeddings, InputError> {
    let arrays = unpack(path, bytes)?;
    if arrays.is_empty() {
        return Err(InputError::in_file(path, formats::refusal(bytes)));
    }
    let refuse = |fault| InputError::in_file(path, fault);
    let columns: Vec<Column> = arrays
        .iter()
        .map(|array| Column::new(Some(&array.name), Content::Whole))
        .collect();
    let by_name = |option: &Option<String>| {
        arrays
            .iter()
            .position(|array| Some(&array.name) == option.as_ref())
    };

    // An option that names no array is for the columns of the array of vectors.
    let mut within = wanted.clone();
    let vectors = match by_name(&wanted.vector) {
        Some(named) => {
            within.vector = None;
            named
        }
        None => find_vectors(&arrays, &columns).map_err(refuse)?,
    };
    let named_ids = by_name(&wanted.id);
    if named_ids.is_some() {
        within.id = None;
    }
    for (option, name) in [
        ("--id-column", &within.id),
        ("--vector-columns", &within.vector),
    ] {
        if let Some(name) = name
            .as_ref()
            .filter(|name| name.contains(char::is_alphabetic))
        {
            select(&columns, option, name).map_err(refuse)?;
        }
    }
    let array = &arrays[vectors].bytes;
    let mut embeddings = npy::read(path, &array[..], array.len())?.select(path, &within)?;

    let ids_in = |index: usize| ids(&arrays[index]).filter(|ids| ids.len() == embeddings.count());
    if let Some(named) = named_ids {
        let ids = ids_in(named).ok_or_else(|| refuse(Fault::NoId(arrays[named].name.clone())))?;
        embeddings.origin.ids = Some(ids);
    } else if let [only] = id_candidates(&columns, &[vectors])[..]
        && within.id.is_none()
    {
        embeddings.origin.ids = ids_in(only);
    }
    Ok(embeddings)
}

fn unpack(path: &Path, bytes: &[u8]) -> Result<Vec<Array>, InputError> {
    let damaged = |error: &dyn std::fmt::Display| {
        InputError::in_file(path, format!("not a readable npz file: {error}"))
    };
    let mut archive = zip::ZipArchive::new(Cursor::new(bytes)).map_err(|error| damaged(&error))?;
    let mut arrays = Vec::new();
    let mut room = MAX_FILE_BYTES;
    for index in 0..archive.len() {
        let file = archive.by_index(index).map_err(|error| damaged(&error))?;
        let name = String::from_utf8_lossy(file.name_raw()).into_owned();
        let Some(name) = name.strip_suffix(".npy") else {
            continue;
        };
        let size = file.size();
        if size > room || arrays.len() == MAX_ARRAYS {
            let limit = format!(
                "it unpacks to over {} GiB or {MAX_ARRAYS} arrays; split it",
                MAX_FILE_BYTES >> 30
            );
            return Err(InputError::in_file(path, limit));
        }
        room -= size;
        check_memory(2 * size, &format!("reading {}", path.display()))?;
        let mut bytes = Wiped(Vec::with_capacity(size as usize + 1));
        file.take(size)
            .read_to_end(&mut bytes.0)
            .map_err(|error| damaged(&error))?;
        let shape = npy::header(&bytes)
            .map(|(header, _)| header.shape().to_vec())
            .unwrap_or_default();
        arrays.push(Array {
            name: name.to_owned(),
            shape,
            bytes,
        });
    }
    Ok(arrays)
}

/// The one array, the one named as an embedding, or the one table that the others are labels of.
fn find_vectors(arrays: &[Array], columns: &[Column]) -> Result<usize, Fault> {
    let is_labelled_table = |index: usize| {
        let shape = &arrays[index].shape;
        let mut others = arrays
            .iter()
            .enumerate()
            .filter(|(other, _)| *other != index);
        arrays.len() == 1 || shape.len() > 1 && others.all(|(_, other)| other.shape == shape[..1])
    };
    let tests: [&dyn Fn(usize) -> bool; 3] = [
        &|index| matches!(&*columns[index].key, "embedding" | "embeddings"),
        &|index| {
            columns[index].has_vector_name()
                && !arrays[index].shape.is_empty()
                && columns[index].key != "face"
        },
        &is_labelled_table,
    ];
    for test in tests {
        if let [only] = (0..arrays.len())
            .filter(|&index| test(index))
            .collect::<Vec<_>>()[..]
        {
            return Ok(only);
        }
    }
    let names = listed(arrays.iter().map(|array| format!("{:?}", array.name)));
    Err(Fault::SeveralVectors(format!("several arrays, {names}")))
}

/// The entries of an array of text or integers.
fn ids(array: &Array) -> Option<Vec<String>> {
    let (header, data) = npy::header(&array.bytes).ok()?;
    let DType::Plain(dtype) = header.dtype() else {
        return None;
    };
    let size = dtype.num_bytes().filter(|&size| size > 0)?;
    let is_big = dtype.endianness() == Endianness::Big;
    let id = |entry: &[u8]| {
        let text = match dtype.type_char() {
            TypeChar::Uint if size <= 8 => npy::bits(entry, is_big).to_string(),
            TypeChar::Int if size <= 8 => npy::signed(npy::bits(entry, is_big), size).to_string(),
            TypeChar::ByteStr => str::from_utf8(entry).ok()?.to_owned(),
            TypeChar::UnicodeStr => entry
                .chunks(4)
                .map(|unit| char::from_u32(npy::bits(unit, is_big) as u32))
                .collect::<Option<_>>()?,
            _ => return None,
        };
        Some(text.trim_end_matches('\0').to_owned())
    };
    data.chunks_exact(size).map(id).collect()
}
