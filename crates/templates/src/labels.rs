//! Files that say whose each template is.

use std::path::Path;

use crate::input::{InputError, Text, read_bytes};

const PERSON_COLUMNS: [&str; 5] = ["person", "label", "subject", "identity", "name"];

/// Each row's first cell and its person: the column with such a name, or else the last one.
pub fn read_labels(path: &Path) -> Result<Vec<(String, String)>, InputError> {
    let bytes = read_bytes(path)?;
    let text = Text::new(path, &bytes)?;
    let last = text.body.trim_end().lines().next_back().unwrap_or_default();
    let rows =
        text.table(['\t', ';', '|'].into_iter().find(|&separator| last.contains(separator)).unwrap_or(','))?;
    let person_column = |record: &csv::StringRecord| {
        PERSON_COLUMNS.iter().find_map(|name| record.iter().position(|cell| cell.eq_ignore_ascii_case(name)))
    };
    let header = rows
        .iter()
        .enumerate()
        .take(10)
        .find_map(|(index, (_, record))| Some((index + 1, person_column(record)?)));
    let (start, column) = header.unwrap_or((0, rows.last().map_or(0, |(_, record)| record.len() - 1)));
    let label = |(line, record): &(usize, csv::StringRecord)| match record.get(column) {
        Some(person) if !person.is_empty() => Ok((record[0].to_owned(), person.to_owned())),
        _ => Err(text.error_on_line(*line, "the row names no person")),
    };
    rows[start..].iter().map(label).collect()
}
