//! NumPy's npy and npz files.

use std::io::{Cursor, Read};

use npyz::{DType, Endianness, NpyHeader, Order, TypeChar};
use veilmatch_kernels::Secret;
use zeroize::Zeroizing;

use super::{Embeddings, Values};
use crate::MAX_FILE_BYTES;

pub(super) const MAGIC: &[u8; 6] = b"\x93NUMPY";
pub(super) const PICKLED: &str = "it holds pickled Python objects, which are unsafe to load and often vectors of mixed lengths; save a numeric array";

/// Sizes that multiply past this are refused before the header's parser can overflow on them.
const MAX_HEADER_DIGITS: usize = 18;
const MAX_HEADER_BYTES: usize = 1024;

/// The header, and the data after it.
fn header(mut bytes: &[u8]) -> Result<(NpyHeader, &[u8]), String> {
    let text = bytes.get(10..).unwrap_or_default().split(|&byte| byte == b'\n').next().unwrap_or_default();
    let digits = text.iter().filter(|byte| byte.is_ascii_digit()).count();
    if text.len() > MAX_HEADER_BYTES
        || digits > MAX_HEADER_DIGITS
        || text.iter().filter(|byte| b"([{".contains(byte)).count() > 3
    {
        return Err("the npy header is not that of a plain array of numbers".to_owned());
    }
    let header =
        NpyHeader::from_reader(&mut bytes).map_err(|error| format!("the npy header is damaged: {error}"))?;
    Ok((header, bytes))
}

/// Reads an array whose file has this many bytes.
pub(super) fn read(mut source: impl Read, file_bytes: usize) -> Result<Embeddings, String> {
    let mut start = Zeroizing::new(Vec::new());
    source
        .by_ref()
        .take(2 * MAX_HEADER_BYTES as u64)
        .read_to_end(&mut start)
        .map_err(|error| error.to_string())?;
    let (header, first_data) = header(&start)?;
    let (data_bytes, mut source) =
        (file_bytes.saturating_sub(start.len() - first_data.len()), first_data.chain(source));
    if header.uses_pickled_array() {
        return Err(PICKLED.to_owned());
    }
    let DType::Plain(dtype) = header.dtype() else {
        return Err("the array holds records, not numbers".to_owned());
    };
    // Models often give a batch of one around each vector.
    let (count, length) = match header.shape().iter().map(|&size| size as usize).collect::<Vec<_>>()[..] {
        [length] => (1, length),
        [count, length] | [count, 1, length] | [1, count, length] => (count, length),
        _ => {
            return Err(format!(
                "the array has shape {:?}, where one vector or a table of them is needed",
                header.shape()
            ));
        }
    };
    let size = dtype.num_bytes().unwrap_or(0);
    if count.checked_mul(length).and_then(|entries| entries.checked_mul(size)) != Some(data_bytes) {
        return Err(format!(
            "{data_bytes} bytes of data do not make {count} by {length} entries of type {dtype}"
        ));
    }

    // The usual floats go straight to where they are kept.
    let is_row_major = header.order() == Order::C;
    if is_row_major
        && dtype.endianness() != Endianness::Big
        && dtype.type_char() == TypeChar::Float
        && matches!(size, 4 | 8)
    {
        let values = if size == 4 {
            Values::Single(take(&mut source, count * length)?)
        } else {
            Values::Double(take(&mut source, count * length)?)
        };
        return Embeddings::new(length, values);
    }
    let data = take::<u8>(&mut source, data_bytes)?;
    let bits = |index: usize| {
        let place = if is_row_major { index } else { index % length * count + index / length };
        let (entry, push) =
            (data[place * size..][..size].iter(), |bits: u64, &byte: &u8| bits << 8 | u64::from(byte));
        if dtype.endianness() == Endianness::Big { entry.fold(0, push) } else { entry.rfold(0, push) }
    };
    let doubles = |value: &dyn Fn(u64) -> f64| {
        Values::Double(Secret::from_fn(count * length, |index| value(bits(index))))
    };
    let singles = |value: &dyn Fn(u64) -> f32| {
        Values::Single(Secret::from_fn(count * length, |index| value(bits(index))))
    };

    let values = match (dtype.type_char(), size) {
        (TypeChar::Float, 2) => singles(&|bits| half::f16::from_bits(bits as u16).into()),
        (TypeChar::Float, 4) => singles(&|bits| f32::from_bits(bits as u32)),
        (TypeChar::Float, 8) => doubles(&f64::from_bits),
        (TypeChar::Uint | TypeChar::Bool, 1..=8) => doubles(&|bits| bits as f64),
        (TypeChar::Int, 1..=8) => {
            doubles(&|bits| ((bits << (64 - 8 * size)).cast_signed() >> (64 - 8 * size)) as f64)
        }
        _ => return Err(format!("entries of type {dtype} are not floats of up to 64 bits or integers")),
    };
    Embeddings::new(length, values)
}

fn take<T: bytemuck::Pod>(source: &mut impl Read, count: usize) -> Result<Secret<T>, String> {
    let mut values = Secret::zeroed(count);
    source.read_exact(values.view_mut()).map(|()| values).map_err(|error| error.to_string())
}

/// Reads an archive's one array, or its one table where labels are stored beside it.
pub(super) fn read_archive(bytes: &[u8]) -> Result<Embeddings, String> {
    let damaged = |error: &dyn std::fmt::Display| format!("not a readable npz file: {error}");
    let mut archive = zip::ZipArchive::new(Cursor::new(bytes)).map_err(|error| damaged(&error))?;
    if archive.len() > 256 {
        return Err("the archive holds over 256 files".to_owned());
    }
    let (mut arrays, mut room) = (Vec::new(), MAX_FILE_BYTES);
    for index in 0..archive.len() {
        let file = archive.by_index(index).map_err(|error| damaged(&error))?;
        let (name, size) = (String::from_utf8_lossy(file.name_raw()).into_owned(), file.size());
        let Some(name) = name.strip_suffix(".npy") else { continue };
        room = room
            .checked_sub(size)
            .ok_or(format!("it unpacks to over {} GiB; split it", MAX_FILE_BYTES >> 30))?;
        let mut array = Zeroizing::new(Vec::new());
        file.take(size).read_to_end(&mut array).map_err(|error| damaged(&error))?;
        arrays.push((name.to_owned(), array));
    }
    let shape = |array: &[u8]| header(array).map(|(header, _)| header.shape().to_vec()).unwrap_or_default();
    let labels_rows = |table: &[u8], (_, other): &(String, Zeroizing<Vec<u8>>)| {
        std::ptr::eq(table, &other[..]) || shape(other) == shape(table)[..1]
    };
    let tables: Vec<_> = arrays
        .iter()
        .filter(|(_, table)| shape(table).len() > 1 && arrays.iter().all(|other| labels_rows(table, other)))
        .collect();
    let named = arrays
        .iter()
        .find(|(name, _)| matches!(name.as_str(), "embedding" | "embeddings" | "normed_embedding"));
    match (named, &arrays[..], &tables[..]) {
        (Some((_, array)), ..) | (_, [(_, array)], _) | (.., &[(_, array)]) => read(&array[..], array.len()),
        (_, [], _) => {
            Err("the archive holds no array; save a spreadsheet as CSV, and a PyTorch tensor as npy"
                .to_owned())
        }
        _ => {
            let names: Vec<&str> = arrays.iter().map(|(name, _)| name.as_str()).collect();
            Err(format!("the archive holds several arrays, {names:?}; name the vectors \"embeddings\""))
        }
    }
}
