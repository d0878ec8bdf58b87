//! Tables that go to a spreadsheet, and come back from one.

use std::io::{self, Write};
use std::path::Path;

use csv::{ReaderBuilder, StringRecord, Terminator, Trim, WriterBuilder};

use crate::cells::line_ends;
use crate::input::{Text, read_bytes};
use crate::{InputError, workbook};

/// A row's line and its cells.
pub type Row = (usize, StringRecord);

/// Writes CSV that Excel opens as UTF-8, and in which it finds no formula.
pub struct SheetWriter<W: Write>(csv::Writer<W>);

impl<W: Write> SheetWriter<W> {
    /// Starts a table with these headings.
    pub fn new(mut output: W, headings: &[&str]) -> io::Result<Self> {
        output.write_all("\u{feff}".as_bytes())?;
        let mut writer = Self(
            WriterBuilder::new()
                .terminator(Terminator::CRLF)
                .from_writer(output),
        );
        writer.row(headings)?;
        Ok(writer)
    }

    /// Adds a row, with a cell for each heading.
    pub fn row(&mut self, cells: &[impl AsRef<str>]) -> io::Result<()> {
        let cells = cells.iter().map(|cell| as_text(cell.as_ref()));
        self.0
            .write_record(cells)
            .map_err(|error| match error.into_kind() {
                csv::ErrorKind::Io(error) => error,
                other => io::Error::other(format!("{other:?}")),
            })
    }

    /// Writes out the rows so far.
    pub fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// Where lists are separated by semicolons, Excel starts a cell after each, so those count as starts too.
fn as_text(cell: &str) -> String {
    let mut text = String::with_capacity(cell.len());
    for part in cell.split_inclusive([';', '\t', '\r', '\n']) {
        if part
            .trim_start_matches([' ', '"'])
            .starts_with(['=', '+', '-', '@'])
        {
            text.push('\'');
        }
        text.push_str(part);
    }
    text
}

/// Each table that a file could be: every sheet of a workbook, or its text under every usual separator.
/// The caller knows the one that it wants by its headings.
pub fn tables(path: &Path) -> Result<Vec<Vec<Row>>, InputError> {
    let bytes = read_bytes(path)?;
    if let Some(sheets) = workbook::sheets_in(&bytes) {
        let sheets = sheets.map_err(|fault| InputError::in_file(path, fault))?;
        return Ok(sheets.into_iter().map(|sheet| sheet.rows).collect());
    }
    let text = Text::new(path, &bytes)?.body;
    let table = |separator: u8| {
        let mut reader = ReaderBuilder::new();
        reader
            .delimiter(separator)
            .has_headers(false)
            .flexible(true)
            .trim(Trim::All);
        let mut rows = Vec::new();
        let mut line = 1;
        let mut counted = 0;
        for cells in reader.from_reader(text.as_bytes()).into_records() {
            let cells = cells.map_err(|error| InputError::in_file(path, error))?;
            // The reader's position is before any line ends that it has skipped.
            let position = cells
                .position()
                .map_or(0, |position| position.byte() as usize);
            let start = text.len() - text[position..].trim_start_matches(['\r', '\n']).len();
            line += line_ends(&text[counted..start]);
            counted = start;
            rows.push((line, cells));
        }
        Ok(rows)
    };
    b",;\t|".iter().copied().map(table).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_cell_is_a_formula_under_any_separator() {
        let mut bytes = Vec::new();
        let mut sheet = SheetWriter::new(&mut bytes, &["a", "b"]).unwrap();
        for row in [
            ["=1+1", "+1"],
            ["-1", "@SUM(A1)"],
            ["é;=1", " =1"],
            ["00123", "a-b, \"c\""],
        ] {
            sheet.row(&row).unwrap();
        }
        drop(sheet);
        assert_eq!(
            String::from_utf8(bytes).unwrap(),
            "\u{feff}a,b\r\n'=1+1,'+1\r\n'-1,'@SUM(A1)\r\né;'=1,' =1\r\n00123,\"a-b, \"\"c\"\"\"\r\n"
        );
    }
}
