//! Files that say whose each template is.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use csv::StringRecord;
use unicode_normalization::UnicodeNormalization;

use crate::input::{InputError, Text, read_bytes};

/// What a column of people is called, alone or before `id` or `name`.
const PERSON_HEADINGS: [&str; 5] = ["person", "label", "subject", "identity", "name"];
/// What tools write where they have no value. All such rows would pass for one person.
pub(crate) const NOBODY: [&str; 11] = [
    "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None", "\\N", "<NA>",
];
/// How far down a header may be, under titles.
pub(crate) const HEADER_ROWS: usize = 10;

/// A row's line and its cells.
type Row = (usize, StringRecord);

/// A table that gives a person for each template.
pub struct Labels {
    path: PathBuf,
    header: Option<StringRecord>,
    rows: Vec<Row>,
    /// The people's, from 0.
    column: usize,
}

impl Labels {
    /// Reads a table whose people are in `column`: a name, or a number from 1. By default that is the
    /// column with a heading such as `person`, or else the last, unless another could as well be meant.
    pub fn read(path: &Path, column: Option<&str>) -> Result<Self, InputError> {
        let bytes = read_bytes(path)?;
        let text = Text::new(path, &bytes)?;
        let mut rows = read_table(text)?;
        let number = column
            .and_then(|column| column.parse::<usize>().ok())
            .filter(|&number| number > 0);
        let name = column.filter(|_| number.is_none());
        let is_wanted = |heading: &str| match name {
            Some(name) => plain_heading(heading) == plain_heading(name),
            None => is_person_heading(heading),
        };

        let width = rows.iter().map(|(_, cells)| cells.len()).max().unwrap_or(0);
        // A title may hold such a word too, so the last row that does is the header.
        let header = rows
            .iter()
            .take(HEADER_ROWS)
            .rposition(|(_, cells)| cells.iter().any(is_wanted))
            .and_then(|index| rows.drain(..=index).next_back())
            .map(|(_, cells)| cells);
        if rows.is_empty() {
            return Err(InputError::in_file(path, "the file has no rows of labels"));
        }
        if header.is_none()
            && let Some(name) = name
        {
            let cause = format!("no column is named {name}");
            return Err(InputError::in_file(path, cause));
        }
        let candidates: Vec<usize> = match &header {
            Some(header) => (0..header.len())
                .filter(|&column| is_wanted(&header[column]))
                .collect(),
            None => (0..width).collect(),
        };

        let mut labels = Self {
            path: path.to_owned(),
            header,
            rows,
            column: width - 1,
        };
        labels.column = match number {
            Some(number) => number - 1,
            None => labels.choose_column(&candidates)?,
        };
        labels.check_people(text)?;
        Ok(labels)
    }

    /// The column that the people are taken from, as in `column 2 (person_id)`.
    pub fn column(&self) -> String {
        self.describe(self.column)
    }

    /// The person of each of `count` templates: by id where a column holds most of their `ids`, and
    /// otherwise row for row.
    pub fn people(&self, count: usize, ids: Option<&[String]>) -> Result<Vec<String>, InputError> {
        if let Some(ids) = ids
            && ids.iter().collect::<HashSet<_>>().len() == count
            && 2 * self.count_found(self.id_column(ids), ids) > count
        {
            return self.people_by_id(ids);
        }
        if self.rows.len() != count {
            let advice = if self.header.is_none() && self.rows.len() > count {
                "; if it has a header, name the people's column with --label-column"
            } else {
                ""
            };
            return Err(self.error(format!(
                "{} holds {} labels, for {count} embeddings{advice}",
                self.column(),
                self.rows.len()
            )));
        }
        Ok(self.cells(self.column).map(str::to_owned).collect())
    }

    /// The person of each id, which some column must hold.
    pub fn people_by_id(&self, ids: &[String]) -> Result<Vec<String>, InputError> {
        let id_column = self.id_column(ids);
        let mut owners = HashMap::new();
        for (id, person) in self.cells(id_column).zip(self.cells(self.column)) {
            if let Some(other) = owners.insert(id, person).filter(|&other| other != person) {
                return Err(
                    self.error(format!("the id {id} is given to both {other} and {person}"))
                );
            }
        }
        let owner = |id: &String| match owners.get(id.as_str()) {
            Some(&person) => Ok(person.to_owned()),
            None => Err(self.error(format!(
                "no row has the id {id} in {}",
                self.describe(id_column)
            ))),
        };
        ids.iter().map(owner).collect()
    }

    fn choose_column(&self, candidates: &[usize]) -> Result<usize, InputError> {
        let groups_rows =
            |&column: &usize| (2..self.rows.len()).contains(&self.count_distinct(column));
        let grouping: Vec<usize> = candidates.iter().copied().filter(groups_rows).collect();
        let last = *candidates.last().expect("a table has a column");
        let chosen = if self.header.is_some() {
            grouping.first().copied().unwrap_or(last)
        } else {
            last
        };
        match grouping
            .into_iter()
            .find(|&other| !self.group_alike(chosen, other))
        {
            Some(other) => Err(self.error(format!(
                "{} would be taken for the person, but {} groups the rows otherwise; \
                 say which is meant with --label-column",
                self.describe(chosen),
                self.describe(other)
            ))),
            None => Ok(chosen),
        }
    }

    fn check_people(&self, text: Text<'_>) -> Result<(), InputError> {
        let column = self.column();
        let mut spellings = HashMap::new();
        for (&(line, _), person) in self.rows.iter().zip(self.cells(self.column)) {
            if person.is_empty() || NOBODY.contains(&person) {
                return Err(
                    text.error_on_line(line, format!("the row names no person in {column}"))
                );
            }
            let (first_line, first) = *spellings
                .entry(plain_label(person))
                .or_insert((line, person));
            if first != person {
                let cause = format!(
                    "{person:?} in {column} may or may not be the {first:?} of line {first_line}; \
                     spell one person alike, or two people apart"
                );
                return Err(text.error_on_line(line, cause));
            }
        }
        // With a row missing elsewhere, a header taken for a row would shift every label.
        let is_number = |cell: &str| cell.parse::<f64>().is_ok();
        let mut people = self.cells(self.column);
        if self.header.is_none()
            && self.rows.len() > 2
            && let Some(first) = people.next().filter(|first| !is_number(first))
            && people.all(is_number)
        {
            let cause = format!(
                "{first:?} in {column} looks like a heading; if so, give it as --label-column"
            );
            return Err(text.error_on_line(self.rows[0].0, cause));
        }
        Ok(())
    }

    /// The first column, other than the people's, that holds the most of these ids.
    fn id_column(&self, ids: &[String]) -> usize {
        let others = (0..self.rows[0].1.len()).filter(|&column| column != self.column);
        others
            .rev()
            .max_by_key(|&column| self.count_found(column, ids))
            .unwrap_or(self.column + 1)
    }

    fn count_found(&self, column: usize, ids: &[String]) -> usize {
        let cells: HashSet<&str> = self.cells(column).collect();
        ids.iter().filter(|id| cells.contains(id.as_str())).count()
    }

    fn count_distinct(&self, column: usize) -> usize {
        self.cells(column).collect::<HashSet<_>>().len()
    }

    fn group_alike(&self, first: usize, second: usize) -> bool {
        let pairs = self
            .cells(first)
            .zip(self.cells(second))
            .collect::<HashSet<_>>()
            .len();
        pairs == self.count_distinct(first) && pairs == self.count_distinct(second)
    }

    fn cells(&self, column: usize) -> impl Iterator<Item = &str> {
        self.rows
            .iter()
            .map(move |(_, cells)| cells.get(column).unwrap_or_default())
    }

    fn describe(&self, column: usize) -> String {
        match self.header.as_ref().and_then(|header| header.get(column)) {
            Some(heading) => format!("column {} ({heading})", column + 1),
            None => format!("column {}", column + 1),
        }
    }

    fn error(&self, cause: String) -> InputError {
        InputError::in_file(&self.path, cause)
    }
}

/// The rows, split at the separator that most lines have.
pub(crate) fn read_table(text: Text<'_>) -> Result<Vec<Row>, InputError> {
    for separator in ['\t', ';', '|'] {
        let rows = text.table(separator)?;
        if 2 * rows.iter().filter(|(_, cells)| cells.len() > 1).count() > rows.len() {
            return Ok(rows);
        }
    }
    text.table(',')
}

fn plain_heading(heading: &str) -> String {
    heading
        .chars()
        .filter(|letter| letter.is_alphanumeric())
        .flat_map(char::to_lowercase)
        .collect()
}

fn is_person_heading(heading: &str) -> bool {
    let plain = plain_heading(heading);
    PERSON_HEADINGS
        .iter()
        .any(|word| matches!(plain.strip_prefix(word), Some("" | "s" | "id" | "name")))
}

/// A label without what typing and spreadsheets change: case, spacing, the form of accents, and a
/// number's zeros.
fn plain_label(label: &str) -> String {
    let whole = label.strip_suffix(".0").unwrap_or(label);
    if whole.bytes().all(|byte| byte.is_ascii_digit()) {
        return whole.trim_start_matches('0').to_owned();
    }
    label
        .nfkc()
        .filter(|letter| !letter.is_whitespace())
        .flat_map(char::to_lowercase)
        .collect()
}
