//! Telling a table's titles and header from its rows.
//!
//! A row whose vector is missing must pass for neither, or every later match would name the wrong row.

use std::collections::HashSet;

use super::Columns;
use super::cell::{Cell, Content, is_missing};
use super::check::EMBEDDING_WIDTH;
use super::columns::{Column, select};
use super::fault::Fault;
use crate::cells::Row;

/// What is above a table's data.
pub(super) struct Head {
    pub header: Option<Vec<String>>,
    /// The first row that is neither title nor header.
    pub start: usize,
    /// The line of a title that nothing sets off from the rows.
    pub bare_title: Option<usize>,
}

/// What a row of data looks like.
struct Shape {
    contents: Vec<Content>,
    numbers: usize,
    has_list: bool,
}

impl Shape {
    fn of(row: &Row<'_>) -> Self {
        let contents: Vec<Content> = row.cells.iter().map(Cell::content).collect();
        let numbers = contents
            .iter()
            .filter(|content| content.is_number())
            .count();
        let has_list = contents.iter().any(|&content| content >= Content::Encoded);
        Self {
            contents,
            numbers,
            has_list,
        }
    }

    /// That of the fullest of the last rows, since any one might lack its vector.
    fn usual(rows: &[Row<'_>]) -> Option<Self> {
        let fullness = |shape: &Self| (shape.has_list, shape.numbers);
        let mut best: Option<Self> = None;
        for shape in rows.iter().rev().map(Self::of) {
            if shape.has_list || shape.numbers >= EMBEDDING_WIDTH {
                return Some(shape);
            }
            if fullness(&shape) > best.as_ref().map(fullness).unwrap_or_default() {
                best = Some(shape);
            }
        }
        best
    }

    fn fits(&self, row: &Row<'_>) -> bool {
        let own = Self::of(row);
        let is_all_numbers = own.numbers > 0 && own.numbers == own.contents.len();
        own.has_list || !self.has_list && (is_all_numbers || 2 * own.numbers > self.numbers)
    }
}

fn is_comment(row: &Row<'_>) -> bool {
    row.cells
        .first()
        .is_some_and(|cell| cell.starts_with('#') && !is_missing(cell))
}

/// Finds the header among a table's first rows. A fault comes with its line.
pub(super) fn find(
    rows: &[Row<'_>],
    separator: u8,
    wanted: &Columns,
) -> Result<Head, (usize, Fault)> {
    let usual =
        Shape::usual(rows).ok_or((rows.first().map_or(1, |row| row.line), Fault::NoNumbers))?;
    let is_remark = |row: &Row<'_>| is_comment(row) && row.cells.len() != usual.contents.len();
    let data = rows
        .iter()
        .position(|row| !is_remark(row) && usual.fits(row))
        .unwrap_or(0);
    let stands_apart = |at: usize| {
        is_remark(&rows[at])
            || rows[at + 1].cells.is_empty()
            || rows[at + 1].line > rows[at].line + 1
    };
    let headers =
        (0..data).filter_map(|at| Some((at, as_header(&rows[at], &usual, separator, wanted)?)));
    // Of two that could be, one with a gap under it is a title.
    let mut header = headers.min_by_key(|&(at, _)| stands_apart(at));
    if header.as_ref().is_none_or(|&(at, _)| stands_apart(at))
        && is_numbered_header(&rows[data], &rows[data + 1..])
            .map_err(|fault| (rows[data].line, fault))?
    {
        header = Some((data, names(&rows[data])));
    }
    if let Some((at, names)) = header {
        return Ok(Head {
            header: Some(names),
            start: at + 1,
            bare_title: None,
        });
    }

    let mut head = Head {
        header: None,
        start: 0,
        bare_title: None,
    };
    for (at, row) in rows[..data]
        .iter()
        .enumerate()
        .filter(|(_, row)| !row.cells.is_empty())
    {
        let lacks_value = row
            .cells
            .iter()
            .any(|cell| !cell.is_empty() && is_missing(cell));
        if !is_comment(row) && (row.cells[0].content() != Content::Text || lacks_value) {
            break;
        }
        let is_set_off =
            is_comment(row) || (at..data).any(stands_apart) || row.cells[0].starts_with("sep=");
        let could_be_row = !usual.contents[0].is_number() || usual.contents.len() == 1;
        if could_be_row && !is_set_off {
            return Err((row.line, Fault::TitleOrMissing));
        }
        if !is_set_off {
            head.bare_title = Some(row.line);
        }
        // The empty rows under a title belong to it.
        head.start = at
            + 1
            + rows[at + 1..]
                .iter()
                .take_while(|row| row.cells.is_empty())
                .count();
    }
    Ok(head)
}

fn names(row: &Row<'_>) -> Vec<String> {
    row.cells
        .iter()
        .map(|cell| cell.trim_start_matches(['#', ' ']).to_owned())
        .collect()
}

/// The names in this row, if it can only be a header for such data.
fn as_header(row: &Row<'_>, usual: &Shape, separator: u8, wanted: &Columns) -> Option<Vec<String>> {
    let mut names = names(row);
    if separator == b' ' && is_comment(row) && names[0].is_empty() {
        names.remove(0);
    }
    // pandas calls a series' one column 0.
    if names == ["", "0"] && usual.contents.len() == 2 {
        return Some(names);
    }
    if row.cells.iter().any(|cell| cell.number().is_some()) {
        return None;
    }
    let mut seen = HashSet::new();
    let is_name = |name: &&String| !is_missing(name) && !name.eq_ignore_ascii_case("nan");
    let distinct = names
        .iter()
        .filter(is_name)
        .filter(|name| seen.insert(*name))
        .count();
    let empty = names.iter().filter(|name| name.is_empty()).count();
    if distinct + empty < names.len() || empty > distinct {
        return None;
    }

    let columns: Vec<Column> = names
        .iter()
        .map(|name| Column::new(Some(name), Content::Text))
        .collect();
    let width = usual.contents.len();
    // R leaves out the cell above its row names.
    let numbered = columns
        .iter()
        .filter(|column| column.numbered().is_some())
        .count();
    if names.len() + 1 == width
        && !usual.has_list
        && usual.contents[0] != Content::Fraction
        && numbered + 1 >= names.len().max(3)
    {
        names.insert(0, String::new());
        return Some(names);
    }
    let is_asked_for = |option: &Option<String>| {
        let by_name = option
            .as_ref()
            .filter(|option| option.contains(char::is_alphabetic));
        by_name.is_some_and(|option| select(&columns, "", option).is_ok())
    };
    let is_usual_name = |column: &Column| {
        let is_word = !column.key.is_empty() && !column.key.contains(char::is_numeric);
        column.has_vector_name() || is_word && (column.has_id_name() || column.has_geometry_name())
    };
    let is_known = columns.iter().any(is_usual_name)
        || is_asked_for(&wanted.id)
        || is_asked_for(&wanted.vector);
    // Where the vector is one cell, any word in its place could be a note that it is missing.
    let has_one_cell = usual.has_list || usual.numbers == 1 && width > 1;
    let fits = names.len() == width
        || names.len() > width && separator != b' ' && (is_known || numbered > 1);

    let could_be_data = has_one_cell || empty >= 2;
    if !fits || could_be_data && !is_known {
        return None;
    }
    Some(names)
}

/// pandas numbers unnamed columns from 0, and people from 1.
fn is_numbered_header(row: &Row<'_>, below: &[Row<'_>]) -> Result<bool, Fault> {
    let mut numbers = Vec::new();
    let mut words = Vec::new();
    for cell in &row.cells {
        match cell.parse::<usize>() {
            Ok(number) if number.to_string() == **cell => numbers.push(number),
            _ if cell.content() > Content::Text || cell.number().is_some() => return Ok(false),
            _ => words.push(Column::new(Some(cell), Content::Text)),
        }
    }
    if numbers.len() >= EMBEDDING_WIDTH || numbers.last() == Some(&0) && !words.is_empty() {
        // A sorted table has them in another order.
        numbers.sort_unstable();
    }
    let counts_from = |start: usize| numbers.iter().copied().eq(start..start + numbers.len());
    if numbers.is_empty() || below.is_empty() || !(counts_from(0) || counts_from(1)) {
        return Ok(false);
    }
    if numbers.len() >= EMBEDDING_WIDTH || words.iter().any(Column::has_id_name) {
        return Ok(true);
    }
    if !counts_from(0) || !words.is_empty() {
        return Ok(false);
    }
    // pandas writes every float with a point, which sets its header apart.
    let all_have_points = below
        .iter()
        .flat_map(|row| &row.cells)
        .all(|cell| cell.contains(['.', ',', 'e']));
    match numbers.len() {
        3.. if all_have_points => Ok(true),
        ..3 if !all_have_points => Ok(false),
        _ => Err(Fault::HeaderOrVector),
    }
}
