//! Vectors in CSV and TSV, one to a row, as spreadsheets, databases, pandas and NumPy save them.

use std::borrow::Cow;
use std::cmp::Reverse;

use zeroize::Zeroizing;

use super::cell::{Cell, Content};
use super::check::EMBEDDING_WIDTH;
use super::fault::{CellFault, Fault};
use super::gather::{Gatherer, Label};
use super::header::{self, Head};
use super::origin::Place;
use super::strays::SAMPLE_ROWS;
use super::table::{Table, survey};
use super::{Columns, Embeddings};
use crate::cells::{Row, Rows, TextCell, line_ends};
use crate::input::{InputError, Text};

const SEPARATORS: [u8; 5] = *b"\t;|, ";
/// Stands for the separator of a table that has one column.
const NO_SEPARATOR: u8 = 0x1f;

pub(super) fn read(text: Text<'_>, columns: &Columns) -> Result<Embeddings, InputError> {
    if let Some(line) = sql_statement(text.body) {
        return Err(text.error_at(line, Fault::SqlDump));
    }
    let separator = separator(text.body);
    let mut rest = Rows::new(text.body, separator);
    let first_rows: Vec<Row<'_>> = rest.by_ref().take(2 * SAMPLE_ROWS).collect();
    let Head {
        header,
        start,
        bare_title,
    } = header::find(&first_rows, separator, columns)
        .map_err(|(line, fault)| text.error_on_line(line, fault))?;
    let names: Option<Vec<&str>> = header
        .as_ref()
        .map(|names| names.iter().map(String::as_str).collect());
    let filled: Vec<&Row<'_>> = first_rows[start..]
        .iter()
        .filter(|row| !row.cells.is_empty())
        .collect();
    let Some(first) = filled.first() else {
        return Err(InputError::in_file(text.path, Fault::NoNumbers));
    };
    let sample: Vec<&[TextCell<'_>]> = filled.iter().map(|row| &row.cells[..]).collect();
    let surveyed = survey(names.as_deref(), &sample);

    let mut gatherer = Gatherer::new(text.path, columns);
    if let Some(line) = bare_title {
        gatherer.warn(
            Place::Line(line),
            "this is taken for a title, and is not counted as a row",
        );
    }
    let is_one_column = surveyed.len() == 1;
    let is_one_vector =
        is_one_column && surveyed[0].content.is_number() && *columns == Columns::default();
    let rows = first_rows[start..]
        .iter()
        .map(Cow::Borrowed)
        .chain(rest.map(Cow::Owned));
    if is_one_vector {
        return read_column(first.line, rows, gatherer);
    }
    let mut table = Table::new(surveyed, &sample, columns)
        .map_err(|fault| text.error_on_line(first.line, fault))?;
    table.has_commas = separator == b',';
    let lines = line_ends(text.body.trim_end()) + 2;
    let lines_a_row = filled
        .array_windows()
        .map(|[row, next]| next.line - row.line)
        .min()
        .unwrap_or(lines);
    gatherer.expected_rows = lines.saturating_sub(first.line).div_ceil(lines_a_row);

    let mut empty_line = None;
    let mut passed_line = None;
    for row in rows {
        if row.cells.is_empty() {
            empty_line = empty_line.or(Some(row.line));
            continue;
        }
        // A database writes NULL in a table's only column as a blank line.
        if is_one_column && header.is_some() {
            empty_line = empty_line.or(row.blank_above);
        }
        passed_line = passed_line.or(empty_line);
        table.read_row(Place::Line(row.line), &row.cells, &mut gatherer)?;
    }
    let embeddings = table.finish(gatherer)?;
    // A spreadsheet's empty row looks the same as pandas' row of NaN, which would have had a number.
    match passed_line {
        Some(line) if is_one_column => Err(text.error_on_line(line, Fault::BlankOrNull)),
        Some(line) if embeddings.ids().is_none() => {
            Err(text.error_on_line(line, Fault::GapOrMissing))
        }
        _ => Ok(embeddings),
    }
}

/// One vector with an entry on each line, as `numpy.savetxt` writes it.
fn read_column<'a, 'b: 'a>(
    first_line: usize,
    rows: impl Iterator<Item = Cow<'a, Row<'b>>>,
    mut gatherer: Gatherer<'_>,
) -> Result<Embeddings, InputError> {
    let mut vector = Zeroizing::new(Vec::with_capacity(1024));
    for row in rows {
        let in_cell = |fault| Fault::Cell {
            column: "column 1".to_owned(),
            fault,
        };
        let entry = match &row.cells[..] {
            [] => Err(in_cell(CellFault::Missing)),
            [cell] => cell.number().ok_or_else(|| in_cell(cell.fault())),
            cells => Err(Fault::Ragged {
                found: cells.len(),
                width: 1,
            }),
        };
        vector.push(entry.map_err(|fault| gatherer.error(Place::Line(row.line), fault))?);
    }
    let place = Place::Line(first_line);
    if (2..EMBEDDING_WIDTH).contains(&vector.len()) {
        return Err(gatherer.error(place, Fault::ColumnOrRows));
    }
    gatherer.push(place, Label::default(), &vector)?;
    gatherer.finish()
}

fn start_of(text: &str) -> &str {
    &text[..text.floor_char_boundary(1 << 16)]
}

fn sql_statement(text: &str) -> Option<&str> {
    start_of(text).lines().find(|line| {
        line.starts_with("INSERT INTO ")
            || line.starts_with("COPY ") && line.trim_end().ends_with("stdin;")
    })
}

/// The separator under which the first rows hold the most numbers, and then the least other text.
fn separator(text: &str) -> u8 {
    let start = start_of(text).as_bytes();
    let present: Vec<u8> = SEPARATORS
        .into_iter()
        .filter(|&byte| memchr::memchr(byte, start).is_some())
        .collect();
    if let [only] = present[..] {
        return only;
    }
    let score = |separator: u8| {
        let mut numbers = 0;
        let mut words = 0;
        let mut is_used = false;
        for row in Rows::new(text, separator).take(SAMPLE_ROWS) {
            let before = numbers;
            for cell in &row.cells {
                match cell.content() {
                    Content::Whole | Content::Fraction => numbers += 1,
                    // A line of numbers with other separators is a list too, but says nothing for this one.
                    Content::List(_)
                        if row.cells.len() == 1 && !cell.starts_with(['[', '{', '(']) => {}
                    Content::List(0) if cell.ends_with([']', '}']) => {
                        numbers += cell.split(',').count()
                    }
                    Content::List(0) => words += 1,
                    Content::List(length) => numbers += length,
                    _ => words += 1,
                }
            }
            is_used |= row.cells.len() > 1 && numbers > before;
        }
        (numbers, is_used, Reverse(words))
    };
    // The last of equals wins.
    present
        .into_iter()
        .rev()
        .max_by_key(|&separator| score(separator))
        .unwrap_or(NO_SEPARATOR)
}
