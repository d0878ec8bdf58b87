//! Vectors in CSV and TSV, one to a row, as spreadsheets, pandas and NumPy save them.

use csv::{ReaderBuilder, StringRecord, Trim};

use super::{Embeddings, Rows};
use crate::input::{InputError, Text};

/// From this many columns on, a column of whole numbers beside fractions is no coordinate.
const EMBEDDING_WIDTH: usize = 16;
const ID_NAMES: [&str; 12] = [
    "", "index", "idx", "row", "name", "label", "class", "person", "subject", "identity", "file", "filename",
];

struct Table<'a> {
    text: Text<'a>,
    decimal_commas: bool,
    header: Option<Vec<String>>,
    /// Each with its line.
    rows: Vec<(usize, StringRecord)>,
}

pub(super) fn read(text: Text<'_>) -> Result<Embeddings, InputError> {
    let table = Table::parse(text)?;
    let coordinates = table.coordinates()?;
    let mut rows = Rows { text, rows: Vec::new() };
    for (line, record) in &table.rows {
        let mut vector = Vec::new();
        let mut read = || {
            for (column, cell) in
                record.iter().enumerate().filter(|&(column, _)| coordinates.get(column) != Some(&false))
            {
                match (table.number(cell), list_in(cell)) {
                    (Some(number), _) => vector.push(number),
                    (_, Some(list)) => vector.extend(list),
                    _ if cell.is_empty() => {
                        return Err(format!("column {} is empty, as for NaN or mixed lengths", column + 1));
                    }
                    _ => return Err(format!("column {} is not a number", column + 1)),
                }
            }
            rows.push(&vector)
        };
        read().map_err(|cause| text.error_on_line(*line, cause))?;
    }
    rows.finish()
}

/// A whole vector in one cell, as pandas writes a column of lists.
fn list_in(cell: &str) -> Option<Vec<f64>> {
    let entries = cell.strip_prefix('[')?.strip_suffix(']')?.split([',', ' ', '\n', '\r']);
    entries.filter(|entry| !entry.is_empty()).map(|entry| entry.parse().ok()).collect()
}

fn is_whole(cell: &str) -> bool {
    cell.parse::<i64>().is_ok()
}

impl<'a> Table<'a> {
    fn parse(text: Text<'a>) -> Result<Self, InputError> {
        // The last line is data, where the first may be a title. Quoted text does not count.
        let last =
            text.body.lines().rfind(|line| line.contains(|c: char| c.is_ascii_digit())).unwrap_or_default();
        let unquoted: String = last.split('"').step_by(2).collect();
        let is_listed = text.body.contains("\"[");
        let separator = ['\t', ';', '|', ',', ' ']
            .into_iter()
            .find(|&separator| !is_listed && unquoted.trim().contains(separator));
        let separator = separator
            .or_else(|| text.body.split("\"[").next()?.chars().next_back().filter(|c| "\t;".contains(*c)))
            .unwrap_or(',');

        let mut reader = ReaderBuilder::new();
        reader.delimiter(separator as u8).has_headers(false).flexible(true).trim(Trim::All);
        let mut rows = Vec::new();
        for record in reader.from_reader(text.body.as_bytes()).into_records() {
            let record = record.map_err(|error| InputError::in_file(text.path, error))?;
            let start = record
                .position()
                .map_or((1, 0), |position| (position.line() as usize, position.byte() as usize));
            let line = start.0
                + text
                    .body
                    .bytes()
                    .skip(start.1)
                    .take_while(|byte| b"\r\n".contains(byte))
                    .filter(|&byte| byte == b'\n')
                    .count();
            let width =
                (0..record.len()).rposition(|column| !record[column].is_empty()).map_or(0, |last| last + 1);
            if width > 0 {
                rows.push((
                    line,
                    record.iter().take(width).filter(|cell| separator != ' ' || !cell.is_empty()).collect(),
                ));
            }
        }
        let mut table =
            Self { text, decimal_commas: separator != ',' || last.contains('"'), header: None, rows };
        table.take_header()?;
        Ok(table)
    }

    fn number(&self, cell: &str) -> Option<f64> {
        cell.parse().ok().or_else(|| cell.replace(',', ".").parse().ok().filter(|_| self.decimal_commas))
    }

    fn is_numeric(&self, cell: &str) -> bool {
        self.number(cell).is_some() || list_in(cell).is_some()
    }

    fn has_fractions(&self) -> bool {
        self.rows
            .iter()
            .flat_map(|(_, record)| record)
            .any(|cell| self.number(cell).is_some() && !is_whole(cell))
    }

    /// Drops titles, and keeps the header if there is one.
    fn take_header(&mut self) -> Result<(), InputError> {
        let numbers = |record: &StringRecord| record.iter().filter(|cell| self.is_numeric(cell)).count();
        let (usual, width) = self.rows.last().map_or((0, 0), |(_, last)| (numbers(last), last.len()));
        let is_data = |record: &StringRecord| {
            numbers(record) == record.len() || 2 * numbers(record) > usual.min(record.len())
        };
        let start = self.rows.iter().position(|(_, record)| is_data(record));
        let start = start.ok_or_else(|| InputError::in_file(self.text.path, "no row holds numbers"))?;
        let mut header = self
            .rows
            .drain(..start)
            .next_back()
            .map(|(_, record)| record)
            .filter(|record| record.len() == width);

        // pandas names unnamed columns 0, 1, 2 and so on.
        let (line, first) = &self.rows[0];
        let counted: Vec<&str> = first.iter().filter(|cell| self.is_numeric(cell)).collect();
        if header.is_none()
            && self.rows.len() > 1
            && counted.iter().enumerate().all(|(index, cell)| *cell == index.to_string())
        {
            let is_named = counted.len() < first.len()
                && first.iter().all(|cell| self.is_numeric(cell) || is_id_name(cell));
            if is_named || counted.len() >= EMBEDDING_WIDTH || counted.len() > 1 && self.has_fractions() {
                header = Some(self.rows.remove(0).1);
            } else if counted.len() > 2 {
                return Err(self.text.error_on_line(
                    *line,
                    "this could be a header or a vector; put names such as x0, x1 above the data",
                ));
            }
        }
        self.header = header.map(|record| record.iter().map(str::to_lowercase).collect());
        Ok(())
    }

    /// For each column, whether it is part of the vector.
    fn coordinates(&self) -> Result<Vec<bool>, InputError> {
        let (line, first) = &self.rows[0];
        let cells = |column: usize| self.rows.iter().filter_map(move |(_, record)| record.get(column));
        if first.iter().any(|cell| list_in(cell).is_some()) {
            return Ok(first.iter().map(|cell| list_in(cell).is_some()).collect());
        }
        let is_text = |column: usize| {
            cells(column).any(|cell| !cell.is_empty())
                && !cells(column).all(|cell| self.is_numeric(cell) || cell.is_empty())
        };
        // A stray word among numbers is a mistake to report, not a column of names.
        let is_names = |column: usize| {
            is_text(column) && cells(column).all(|cell| self.number(cell).is_none() || is_whole(cell))
        };
        let mut kept: Vec<bool> = (0..first.len())
            .map(|column| !is_names(column) || !self.has_fractions() && cells(column).any(is_whole))
            .collect();
        if let Some(header) = &self.header {
            let is_numbered = |name: &String| name.ends_with(|c: char| c.is_ascii_digit());
            let mostly_numbered = 2 * header.iter().filter(|name| is_numbered(name)).count() > header.len();
            for (kept, name) in kept.iter_mut().zip(header) {
                *kept &= !is_id_name(name) && (is_numbered(name) || !mostly_numbered);
            }
            return Ok(kept);
        }

        let has_fractions = self.has_fractions();
        let is_counter = |column: usize| {
            let from =
                |first: usize| cells(column).zip(first..).all(|(cell, number)| cell == number.to_string());
            self.rows.len() > 2 && (from(0) || from(1))
        };
        if has_fractions && kept.len() >= EMBEDDING_WIDTH {
            // Sparse vectors have whole zeros anywhere, so those alone do not mark an id.
            let is_id = |column: usize| cells(column).all(is_whole) || is_names(column);
            let inner_wholes = (2..kept.len() - 2).any(is_id);
            for column in (0..kept.len())
                .filter(|&column| is_id(column) && (!inner_wholes || column == 0 && is_counter(0)))
            {
                kept[column] = false;
            }
        } else if kept.len() > 1 && is_counter(0) {
            return Err(self.text.error_on_line(
                *line,
                "the first column could be an index or a coordinate; add a header that names it id, or x0",
            ));
        }
        Ok(kept)
    }
}

fn is_id_name(name: &str) -> bool {
    let name = name.to_lowercase();
    ID_NAMES.contains(&name.trim_start_matches(['#', ' ']))
        || name.starts_with("unnamed:")
        || name.split(['_', ' ', '-']).any(|word| word == "id")
}
