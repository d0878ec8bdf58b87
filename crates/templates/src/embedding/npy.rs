//! NumPy's npy files.

use std::io::{self, Read};
use std::path::Path;

use npyz::{DType, Endianness, NpyHeader, Order, TypeChar};
use veilmatch_kernels::Secret;
use zeroize::Zeroizing;

use super::{Embeddings, Values};
use crate::{InputError, check_memory};

pub(super) const MAGIC: &[u8; 6] = b"\x93NUMPY";

/// Sizes that multiply past this are refused before the header's parser can overflow on them.
const MAX_HEADER_DIGITS: usize = 18;
const MAX_HEADER_BYTES: usize = 1024;

/// An array that is neither one vector nor a table of them.
#[derive(Debug, thiserror::Error)]
#[error(
    "the array has shape {0:?}, where one vector or a table of them is needed; \
     perhaps it has several faces in a photograph, or several photographs of a person"
)]
pub struct BadShape(Vec<usize>);

#[derive(Debug, thiserror::Error)]
pub(super) enum NpyFault {
    #[error("the npy header is not that of a plain array of numbers")]
    NotPlain,
    #[error("the npy header is damaged: {0}")]
    Damaged(io::Error),
    #[error(
        "it holds pickled Python objects, which are unsafe to load and often vectors of mixed lengths; \
         save a numeric array"
    )]
    Pickled,
    #[error("the array holds records, not numbers")]
    Records,
    #[error(transparent)]
    Shape(#[from] BadShape),
    #[error("{bytes} bytes of data do not make {count} by {length} entries of type {dtype}")]
    Size {
        bytes: usize,
        count: usize,
        length: usize,
        dtype: String,
    },
    #[error("entries of type {0} are not floats of up to 64 bits or integers")]
    Type(String),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Memory(InputError),
}

/// How many vectors an array of this shape holds, and of what length.
pub fn table_shape(shape: &[usize]) -> Result<[usize; 2], BadShape> {
    match *shape {
        [length] => Ok([1, length]),
        // Models give a batch of one around each vector, or leave a map of one pixel.
        [count, length] | [count, 1, length] | [count, length, 1, 1] => Ok([count, length]),
        _ => Err(BadShape(shape.to_vec())),
    }
}

/// The header, and the data after it.
pub(super) fn header(mut bytes: &[u8]) -> Result<(NpyHeader, &[u8]), NpyFault> {
    let text = bytes
        .get(10..)
        .unwrap_or_default()
        .split(|&byte| byte == b'\n')
        .next()
        .unwrap_or_default();
    let digits = text.iter().filter(|byte| byte.is_ascii_digit()).count();
    if text.len() > MAX_HEADER_BYTES
        || digits > MAX_HEADER_DIGITS
        || text.iter().filter(|byte| b"([{".contains(byte)).count() > 3
    {
        return Err(NpyFault::NotPlain);
    }
    let header = NpyHeader::from_reader(&mut bytes).map_err(NpyFault::Damaged)?;
    Ok((header, bytes))
}

/// Reads an array whose file has this many bytes.
pub(super) fn read(
    path: &Path,
    source: impl Read,
    file_bytes: usize,
) -> Result<Embeddings, InputError> {
    let (length, values) = read_values(path, source, file_bytes).map_err(|fault| match fault {
        NpyFault::Memory(error) => error,
        fault => InputError::in_file(path, fault),
    })?;
    let mut embeddings =
        Embeddings::new(length, values).map_err(|cause| InputError::in_file(path, cause))?;
    embeddings.origin.source = Some(path.display().to_string());
    Ok(embeddings)
}

fn read_values(
    path: &Path,
    mut source: impl Read,
    file_bytes: usize,
) -> Result<(usize, Values), NpyFault> {
    let mut start = Zeroizing::new(Vec::new());
    source
        .by_ref()
        .take(2 * MAX_HEADER_BYTES as u64)
        .read_to_end(&mut start)?;
    let (header, first_data) = header(&start)?;
    let bytes = file_bytes.saturating_sub(start.len() - first_data.len());
    let mut source = first_data.chain(source);
    if header.uses_pickled_array() {
        return Err(NpyFault::Pickled);
    }
    let DType::Plain(dtype) = header.dtype() else {
        return Err(NpyFault::Records);
    };
    let [count, length] = table_shape(
        &header
            .shape()
            .iter()
            .map(|&size| size as usize)
            .collect::<Vec<_>>(),
    )?;
    let size = dtype.num_bytes().unwrap_or(0);
    if count
        .checked_mul(length)
        .and_then(|entries| entries.checked_mul(size))
        != Some(bytes)
    {
        return Err(NpyFault::Size {
            bytes,
            count,
            length,
            dtype: dtype.to_string(),
        });
    }

    // The usual floats go straight to where they are kept.
    let is_row_major = header.order() == Order::C;
    let is_big = dtype.endianness() == Endianness::Big;
    let is_float = dtype.type_char() == TypeChar::Float;
    let is_direct = is_row_major && !is_big && is_float && matches!(size, 4 | 8);
    let kept_size = if is_float && size < 8 { 4 } else { 8 };
    let converted = if is_direct {
        0
    } else {
        (count * length).saturating_mul(kept_size)
    };
    check_memory(
        bytes.saturating_add(converted) as u64,
        &format!("reading {}", path.display()),
    )
    .map_err(NpyFault::Memory)?;
    if is_direct {
        let values = if size == 4 {
            Values::Single(take(&mut source, count * length)?)
        } else {
            Values::Double(take(&mut source, count * length)?)
        };
        return Ok((length, values));
    }

    let data = take::<u8>(&mut source, bytes)?;
    let entry = |index: usize| {
        let place = if is_row_major {
            index
        } else {
            index % length * count + index / length
        };
        bits(&data[place * size..][..size], is_big)
    };
    let doubles = |value: &dyn Fn(u64) -> f64| {
        Values::Double(Secret::from_fn(count * length, |index| value(entry(index))))
    };
    let singles = |value: &dyn Fn(u64) -> f32| {
        Values::Single(Secret::from_fn(count * length, |index| value(entry(index))))
    };
    let values = match (dtype.type_char(), size) {
        (TypeChar::Float, 2) => singles(&|bits| half::f16::from_bits(bits as u16).into()),
        (TypeChar::Float, 4) => singles(&|bits| f32::from_bits(bits as u32)),
        (TypeChar::Float, 8) => doubles(&f64::from_bits),
        (TypeChar::Uint | TypeChar::Bool, 1..=8) => doubles(&|bits| bits as f64),
        (TypeChar::Int, 1..=8) => doubles(&|bits| signed(bits, size) as f64),
        _ => return Err(NpyFault::Type(dtype.to_string())),
    };
    Ok((length, values))
}

/// An entry of up to eight bytes.
pub(super) fn bits(entry: &[u8], is_big_endian: bool) -> u64 {
    let push = |bits: u64, &byte: &u8| bits << 8 | u64::from(byte);
    if is_big_endian {
        entry.iter().fold(0, push)
    } else {
        entry.iter().rfold(0, push)
    }
}

/// The integer in an entry of this many bytes.
pub(super) fn signed(bits: u64, size: usize) -> i64 {
    (bits << (64 - 8 * size)).cast_signed() >> (64 - 8 * size)
}

fn take<T: bytemuck::Pod>(source: &mut impl Read, count: usize) -> io::Result<Secret<T>> {
    let mut values = Secret::zeroed(count);
    source.read_exact(values.view_mut()).map(|()| values)
}
