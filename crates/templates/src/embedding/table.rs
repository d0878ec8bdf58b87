//! Vectors in CSV and TSV, one to a row, as spreadsheets, pandas and NumPy save them.

use csv::StringRecord;

use super::Embeddings;
use super::check::EMBEDDING_WIDTH;
use super::read::Rows;
use crate::input::{InputError, Text};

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
    let kept = table.coordinates()?;
    let order = table.order(&kept);
    let mut rows = Rows { text, rows: Vec::new() };
    for (line, record) in &table.rows {
        let mut vector = Vec::with_capacity(order.len());
        let mut read = || {
            for (column, cell) in order
                .iter()
                .copied()
                .chain(kept.len()..record.len())
                .filter_map(|column| Some((column, record.get(column)?)))
            {
                match table.number(cell) {
                    Some(number) => vector.push(number),
                    None if let Some(list) = list_in(cell) => vector.extend(list),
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

        // A lone column of lists is left unquoted, and its commas separate no cells.
        let rows = text.table(if list_in(last.trim()).is_some() { '\t' } else { separator })?;
        let is_broken_list = |cell: &str| {
            cell.starts_with('[') && cell.contains(|c: char| c.is_ascii_digit()) && list_in(cell).is_none()
        };
        if let Some((line, _)) = rows.last().filter(|(_, record)| record.iter().any(is_broken_list)) {
            return Err(text.error_on_line(
                *line,
                "a list in a cell must be whole and hold plain numbers, as from tolist()",
            ));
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

    fn whole(&self, cell: &str) -> Option<f64> {
        self.number(cell).filter(|number| number.fract() == 0.0)
    }

    fn has_fractions(&self) -> bool {
        self.rows
            .iter()
            .flat_map(|(_, record)| record)
            .any(|cell| self.number(cell).is_some() && self.whole(cell).is_none())
    }

    fn cells(&self, column: usize) -> impl Iterator<Item = &str> {
        self.rows.iter().filter_map(move |(_, record)| record.get(column))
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
        // A row of missing values must not pass for a title or a header: later rows would shift.
        let is_header = |(_, record): &(usize, StringRecord)| {
            record.len() == width
                && (width <= 2 || record.iter().skip(1).any(|cell| cell != &record[width - 1]))
        };
        let above: Vec<_> = self.rows.drain(..start).collect();
        let at =
            above.iter().position(|row| is_header(row) && width > 3).or(above.iter().rposition(is_header));
        if let Some((line, _)) = at
            .map_or_else(|| above.last().filter(|(_, record)| record.len() == width), |at| above.get(at + 1))
        {
            return Err(self.text.error_on_line(*line, "the row has no numbers, as for NaN"));
        }
        let mut header = at.map(|at| above[at].1.clone());

        // pandas numbers unnamed columns from 0, and people from 1.
        let (line, first) = &self.rows[0];
        let counted: Vec<&str> = first.iter().filter(|cell| self.is_numeric(cell)).collect();
        let counts_from =
            |start: usize| counted.iter().zip(start..).all(|(cell, number)| *cell == number.to_string());
        let is_named =
            counted.len() < first.len() && first.iter().all(|cell| self.is_numeric(cell) || is_id_name(cell));
        let is_sure = is_named || counted.len() >= EMBEDDING_WIDTH;
        if header.is_none() && self.rows.len() > 1 && (counts_from(0) || is_sure && counts_from(1)) {
            if is_sure || counted.len() > 1 && self.has_fractions() {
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
        let (first, has_fractions) = (&self.rows[0].1, self.has_fractions());
        let columns = 0..first.len();
        // The embedding is the longest list, where a bounding box or landmarks come with it.
        if let Some((_, longest)) =
            columns.clone().filter_map(|column| Some((list_in(&first[column])?.len(), column))).max()
        {
            return Ok(columns.map(|column| column == longest).collect());
        }
        // A stray word among numbers is a mistake to report, not a column of names.
        let is_names = |column: usize| {
            self.cells(column)
                .all(|cell| !self.is_numeric(cell) || has_fractions && self.whole(cell).is_some())
                && self.cells(column).any(|cell| !cell.is_empty() && !self.is_numeric(cell))
        };
        let mut kept: Vec<bool> = columns.map(|column| !is_names(column)).collect();
        match &self.header {
            Some(header) => drop_by_name(header, &mut kept),
            None => self.drop_unnamed_ids(has_fractions, &mut kept)?,
        }
        Ok(kept)
    }

    /// The kept columns. Those with names like e0 to e127 go by their numbers, however they were sorted.
    fn order(&self, kept: &[bool]) -> Vec<usize> {
        let mut order: Vec<usize> = (0..kept.len()).filter(|&column| kept[column]).collect();
        let number = |column: usize| {
            let name = self.header.as_ref()?.get(column)?;
            let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
            Some((stem, name[stem.len()..].parse::<u64>().ok()?))
        };
        if order
            .iter()
            .all(|&column| number(column).zip(number(order[0])).is_some_and(|(own, first)| own.0 == first.0))
        {
            order.sort_by_key(|&column| number(column));
        }
        order
    }

    fn drop_unnamed_ids(&self, has_fractions: bool, kept: &mut [bool]) -> Result<(), InputError> {
        let wholes =
            |column: usize| self.cells(column).map(|cell| self.whole(cell)).collect::<Option<Vec<f64>>>();
        let counts_up = |ids: &[f64]| ids.len() > 2 && ids.windows(2).all(|pair| pair[1] == pair[0] + 1.0);
        let (width, is_wide) = (kept.len(), kept.len() >= EMBEDDING_WIDTH);
        if has_fractions && is_wide && !(2..width - 2).any(|column| wholes(column).is_some()) {
            // A column of zeros may be a dead dimension or the first index, and only the width can say.
            let is_id = |ids: Vec<f64>| ids.iter().any(|&id| id != 0.0) || width % EMBEDDING_WIDTH == 1;
            kept.iter_mut()
                .enumerate()
                .for_each(|(column, kept)| *kept &= !wholes(column).is_some_and(is_id));
            return Ok(());
        }
        let inner = || {
            (1..width - 1)
                .flat_map(|column| self.cells(column))
                .filter_map(|cell| self.number(cell))
                .fold(0.0, |largest, entry| entry.abs().max(largest))
        };
        let towers =
            |ids: &[f64]| is_wide && ids.iter().sum::<f64>() > 2.0 * inner().max(1.0) * ids.len() as f64;
        let is_doubtful = |column: usize| {
            wholes(column).is_some_and(|ids| {
                towers(&ids) || counts_up(&ids) && (is_wide || column == 0 && (0.0..=1.0).contains(&ids[0]))
            })
        };
        match [0, width - 1].into_iter().find(|&column| width > 1 && is_doubtful(column)) {
            Some(column) => Err(self.text.error_on_line(
                self.rows[0].0,
                format!(
                    "column {} could be an index or a coordinate; add a header that names it id, or x0",
                    column + 1
                ),
            )),
            None => Ok(()),
        }
    }
}

/// Where most names are one stem and a number, those are the coordinates. Otherwise, all but ids.
fn drop_by_name(header: &[String], kept: &mut [bool]) {
    let stems: Vec<Option<&str>> = header
        .iter()
        .map(|name| Some(name.trim_end_matches(|c: char| c.is_ascii_digit())).filter(|stem| stem != name))
        .collect();
    let usual = stems[stems.len() / 2]
        .filter(|&usual| 2 * stems.iter().filter(|&&stem| stem == Some(usual)).count() > stems.len());
    for ((kept, name), stem) in kept.iter_mut().zip(header).zip(&stems) {
        *kept &= !is_id_name(name) && (usual.is_none() || *stem == usual);
    }
}

fn is_id_name(name: &str) -> bool {
    let name = name.to_lowercase();
    ID_NAMES.contains(&name.trim_start_matches(['#', ' ']))
        || name.starts_with("unnamed:")
        || name.split(['_', ' ', '-']).any(|word| word == "id")
}
