//! The cells of an Excel workbook, as text.

use std::collections::BTreeMap;
use std::io::Cursor;

use calamine::{DataRef, Reader, Xlsx, XlsxError};
use zip::ZipArchive;

use crate::spreadsheet::Row;

/// A million rows of a few columns take under half of this.
const MOST_UNPACKED_BYTES: u128 = 1 << 30;
/// The columns from A to ZZ.
const MOST_COLUMNS: usize = 702;
/// What stands for a date. Excel turns ids such as 1-12 into dates, and what was typed is then lost.
pub(crate) const DATE: &str = "#DATE";

#[derive(Debug, thiserror::Error)]
pub(crate) enum WorkbookError {
    #[error("it cannot be read as an xlsx workbook; save it as one, or as CSV ({0})")]
    Unreadable(#[from] XlsxError),
    #[error("it is an old or encrypted Excel workbook; save it as plain xlsx, or as CSV")]
    Old,
    #[error("the workbook unpacks to over {} GiB; save it as CSV", MOST_UNPACKED_BYTES >> 30)]
    TooLarge,
    #[error("the sheet {0:?} has cells past column ZZ")]
    TooWide(String),
}

pub(crate) struct Sheet {
    pub name: String,
    pub rows: Vec<Row>,
}

/// Every sheet, without its empty rows, unless the bytes are of no workbook.
pub(crate) fn sheets_in(bytes: &[u8]) -> Option<Result<Vec<Sheet>, WorkbookError>> {
    if bytes.starts_with(b"\xd0\xcf\x11\xe0") {
        return Some(Err(WorkbookError::Old));
    }
    bytes.starts_with(b"PK\x03\x04").then(|| sheets(bytes))
}

fn sheets(bytes: &[u8]) -> Result<Vec<Sheet>, WorkbookError> {
    let mut archive = ZipArchive::new(Cursor::new(bytes)).map_err(XlsxError::from)?;
    let mut unpacked = 0;
    for index in 0..archive.len() {
        unpacked += u128::from(archive.by_index_raw(index).map_err(XlsxError::from)?.size());
    }
    if unpacked > MOST_UNPACKED_BYTES {
        return Err(WorkbookError::TooLarge);
    }
    let mut workbook = Xlsx::new(Cursor::new(bytes))?;
    let mut sheets = Vec::new();
    for name in workbook.sheet_names() {
        // Cell by cell, since one stray cell far away would make a whole range enormous.
        let mut cells = match workbook.worksheet_cells_reader(&name) {
            Err(XlsxError::NotAWorksheet(_)) => continue,
            cells => cells?,
        };
        let mut rows = BTreeMap::<usize, Vec<String>>::new();
        while let Some(cell) = cells.next_cell()? {
            let text = text_of(cell.get_value());
            if text.is_empty() {
                continue;
            }
            let (row, column) = cell.get_position();
            let column = column as usize;
            if column >= MOST_COLUMNS {
                return Err(WorkbookError::TooWide(name));
            }
            let row = rows.entry(row as usize + 1).or_default();
            row.resize(row.len().max(column + 1), String::new());
            row[column] = text;
        }
        let rows = rows.into_iter().map(|(line, cells)| (line, cells.into()));
        sheets.push(Sheet {
            name,
            rows: rows.collect(),
        });
    }
    Ok(sheets)
}

fn text_of(value: &DataRef<'_>) -> String {
    match value {
        DataRef::Int(number) => number.to_string(),
        DataRef::Float(number) => number.to_string(),
        DataRef::String(text) => text.trim().to_owned(),
        DataRef::SharedString(text) => text.trim().to_owned(),
        DataRef::Bool(truth) => truth.to_string(),
        DataRef::DateTime(_) | DataRef::DateTimeIso(_) | DataRef::DurationIso(_) => DATE.to_owned(),
        DataRef::Error(error) => error.to_string(),
        DataRef::Empty => String::new(),
    }
}
