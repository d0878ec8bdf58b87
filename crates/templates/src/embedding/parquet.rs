//! Vectors in Parquet: a column of lists, or a column for each entry.

use std::borrow::Cow;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use bytes::Bytes;
use parquet::errors::ParquetError;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::Field;

use super::cell::{Cell, Content};
use super::fault::{CellFault, Fault};
use super::gather::Gatherer;
use super::origin::Place;
use super::strays::SAMPLE_ROWS;
use super::table::{Table, survey};
use super::{Columns, Embeddings};
use crate::check_memory;
use crate::input::{InputError, Wiped};

pub(super) const MAGIC: &[u8; 4] = b"PAR1";

pub(super) fn read(path: &Path, bytes: Wiped, columns: &Columns) -> Result<Embeddings, InputError> {
    // The library panics on some damaged files and rare types.
    catch_unwind(AssertUnwindSafe(|| read_rows(path, bytes, columns))).unwrap_or_else(|_| {
        let error =
            ParquetError::General("it is damaged, or has a column of an unusual type".to_owned());
        Err(InputError::in_file(path, Fault::Parquet(error)))
    })
}

fn read_rows(path: &Path, bytes: Wiped, columns: &Columns) -> Result<Embeddings, InputError> {
    let unreadable = |error| InputError::in_file(path, Fault::Parquet(error));
    let file = SerializedFileReader::new(Bytes::from_owner(bytes)).map_err(unreadable)?;
    let chunks = file
        .metadata()
        .row_groups()
        .iter()
        .flat_map(|group| group.columns());
    let values = chunks.fold(0u64, |sum, chunk| {
        sum.saturating_add(chunk.num_values().unsigned_abs())
    });
    check_memory(
        values.saturating_mul(8),
        &format!("reading {}", path.display()),
    )?;

    let about = file.metadata().file_metadata();
    let names: Vec<&str> = about
        .schema()
        .get_fields()
        .iter()
        .map(|field| field.name())
        .collect();
    let mut rows = file.get_row_iter(None).map_err(unreadable)?.map(|row| {
        let fields = row.map_err(unreadable)?.into_columns();
        Ok::<Vec<Field>, InputError>(fields.into_iter().map(|(_, field)| field).collect())
    });
    let first_rows = rows
        .by_ref()
        .take(SAMPLE_ROWS)
        .collect::<Result<Vec<_>, _>>()?;
    let sample: Vec<&[Field]> = first_rows.iter().map(Vec::as_slice).collect();
    let mut table = Table::new(survey(Some(&names), &sample), &sample, columns)
        .map_err(|fault| InputError::in_file(path, fault))?;

    let mut gatherer = Gatherer::new(path, columns);
    gatherer.expected_rows = about.num_rows().unsigned_abs().min(values) as usize;
    for (index, row) in first_rows.into_iter().map(Ok).chain(rows).enumerate() {
        table.read_row(Place::Row(index), &row?, &mut gatherer)?;
    }
    table.finish(gatherer)
}

impl Cell for Field {
    fn number(&self) -> Option<f64> {
        Some(match *self {
            Self::Byte(value) => value.into(),
            Self::Short(value) => value.into(),
            Self::Int(value) => value.into(),
            Self::Long(value) => value as f64,
            Self::UByte(value) => value.into(),
            Self::UShort(value) => value.into(),
            Self::UInt(value) => value.into(),
            Self::ULong(value) => value as f64,
            Self::Float16(value) => value.into(),
            Self::Float(value) => value.into(),
            Self::Double(value) => value,
            Self::Decimal(_) => self.to_string().parse().ok()?,
            _ => return None,
        })
    }

    fn other_content(&self) -> Content {
        match self {
            Self::Null => Content::Missing,
            Self::Str(text) => Cow::from(text).other_content(),
            Self::Bytes(bytes) if bytes.len() > 64 => Content::Encoded,
            Self::ListInternal(list) => match list.elements() {
                [Self::Str(_) | Self::Group(_), ..] => Content::Text,
                [inner @ Self::ListInternal(_), ..] => inner.other_content(),
                entries => Content::List(entries.len()),
            },
            _ => Content::Text,
        }
    }

    fn append_list(&self, vector: &mut Vec<f64>) -> Result<(), CellFault> {
        let entries = match self {
            Self::Str(text) => return Cow::from(text).append_list(vector),
            Self::ListInternal(list) => list.elements(),
            _ => return Err(CellFault::NotANumber),
        };
        match entries {
            [] => Err(CellFault::Missing),
            [only @ Self::ListInternal(_)] => only.append_list(vector),
            [Self::ListInternal(_), ..] => Err(CellFault::SeveralLists),
            _ => entries.iter().try_for_each(|entry| {
                let bit = if let Self::Bool(bit) = *entry {
                    Some(f64::from(bit))
                } else {
                    None
                };
                bit.or(entry.number())
                    .map(|entry| vector.push(entry))
                    .ok_or(CellFault::NotAllNumbers)
            }),
        }
    }

    fn id(&self) -> Option<String> {
        match self {
            Self::Null => None,
            Self::Str(text) => Cow::from(text.trim()).id(),
            Self::Bytes(bytes) => Some(match str::from_utf8(bytes.data()) {
                Ok(text) => text.to_owned(),
                Err(_) => bytes
                    .data()
                    .iter()
                    .map(|byte| format!("{byte:02x}"))
                    .collect(),
            }),
            other => Some(other.to_string()),
        }
    }
}
