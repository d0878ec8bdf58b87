//! A spreadsheet with a row for each person. The photographs' column is told by what it holds, and so
//! may have a heading in any language.

use std::collections::HashMap;
use std::path::Path;

use super::{Photograph, PhotographList, SheetChoices, names_a_photograph};
use crate::InputError;
use crate::embedding::cell::Content;
use crate::embedding::columns::{Column, describe, id_candidates, inventory, select};
use crate::embedding::fault::{Fault, listed};
use crate::input::{Text, read_bytes};
use crate::iris::{IdError, check_id};
use crate::labels::{HEADER_ROWS, NOBODY, read_table};
use crate::spreadsheet::Row;
use crate::workbook::{self, DATE, Sheet, WorkbookError};

#[derive(Debug, thiserror::Error)]
enum SheetError {
    #[error(transparent)]
    Workbook(#[from] WorkbookError),
    #[error(transparent)]
    Column(#[from] Fault),
    #[error("say which sheet is meant with --sheet; the workbook has {0}")]
    WhichSheet(String),
    #[error("no cell names a photograph, as face.jpg does; give their column with --photo-column")]
    NoPhotographs,
    #[error("no column is plainly the id; give one with --id-column ({0})")]
    NoIds(String),
    #[error("{columns} could each be meant; choose one with {option}")]
    WhichColumn {
        option: &'static str,
        columns: String,
    },
    #[error("there is no row below the header")]
    NoRows,
}

#[derive(Debug, thiserror::Error)]
enum BadId {
    #[error(transparent)]
    Unusable(#[from] IdError),
    #[error("{0} is no id")]
    Nobody(String),
    #[error("the id has become a date; format the column as text, and type it again")]
    Date,
    #[error(
        "the id {id} is on line {line} too; give each row its own, or choose another --id-column"
    )]
    Repeated { id: String, line: usize },
}

/// The rows of people, and which columns are wanted.
struct Table<'a> {
    columns: Vec<Column>,
    rows: &'a [Row],
    id: usize,
    photo: usize,
}

pub(super) fn read(path: &Path, choices: &SheetChoices) -> Result<PhotographList, InputError> {
    let in_file = |fault: SheetError| InputError::in_file(path, fault);
    let bytes = read_bytes(path)?;
    let rows = if let Some(sheets) = workbook::sheets_in(&bytes) {
        let sheets = sheets.map_err(|fault| in_file(fault.into()))?;
        chosen_sheet(sheets, choices).map_err(in_file)?
    } else if names_a_photograph(path) {
        let cause = "it is one photograph; give its folder, or a spreadsheet that lists it";
        return Err(InputError::in_file(path, cause));
    } else {
        read_table(Text::new(path, &bytes)?)?
    };
    let table = Table::of(&rows, choices).map_err(in_file)?;
    Ok(PhotographList {
        photographs: table.photographs(path)?,
        reading: format!(
            "the ids are in {}, and the photographs in {}",
            describe(&table.columns, table.id),
            describe(&table.columns, table.photo)
        ),
    })
}

/// The sheet that the user names, or the only one, or the only one that names photographs.
fn chosen_sheet(mut sheets: Vec<Sheet>, choices: &SheetChoices) -> Result<Vec<Row>, SheetError> {
    let names = listed(sheets.iter().map(|sheet| format!("{:?}", sheet.name)));
    if let Some(name) = &choices.sheet {
        sheets.retain(|sheet| sheet.name.to_lowercase() == name.to_lowercase());
    } else if sheets.len() > 1 {
        sheets.retain(|sheet| sheet.rows.iter().any(has_photograph));
    }
    match <[_; 1]>::try_from(sheets) {
        Ok([sheet]) => Ok(sheet.rows),
        Err(_) => Err(SheetError::WhichSheet(names)),
    }
}

fn is_photograph(cell: &str) -> bool {
    names_a_photograph(Path::new(cell))
}

fn has_photograph((_, cells): &Row) -> bool {
    cells.iter().any(is_photograph)
}

/// The header's place: the first row before any photograph that has a known heading, under any titles.
/// Where there is none, every row is a person's, so that nobody is dropped unseen.
fn header_of(rows: &[Row], choices: &SheetChoices) -> Option<usize> {
    let named = [&choices.id_column, &choices.photo_column];
    let is_heading = |cell: &str| {
        let is_word = cell.contains(char::is_alphabetic);
        let is_named = |name: &String| name.to_lowercase() == cell.to_lowercase();
        let is_known = Column::new(Some(cell), Content::Text).has_id_name();
        is_word && (is_known || named.into_iter().flatten().any(is_named))
    };
    let above = rows.iter().take(HEADER_ROWS);
    let above: Vec<&Row> = above.take_while(|row| !has_photograph(row)).collect();
    // A person with no photograph may have an id such as "ID-7", but then has no heading over the paths.
    let paths = rows.iter().find(|row| has_photograph(row));
    let paths = paths.and_then(|(_, cells)| cells.iter().position(is_photograph));
    above.iter().position(|(_, cells)| {
        let over_paths = cells.get(paths.unwrap_or(1)).unwrap_or_default();
        !over_paths.is_empty() && !NOBODY.contains(&over_paths) && cells.iter().any(is_heading)
    })
}

impl<'a> Table<'a> {
    fn of(rows: &'a [Row], choices: &SheetChoices) -> Result<Self, SheetError> {
        let width = rows.iter().map(|(_, cells)| cells.len()).max().unwrap_or(0);
        let header = header_of(rows, choices);
        let heading = |column| header.map(|header| rows[header].1.get(column).unwrap_or_default());
        let columns: Vec<_> = (0..width)
            .map(|column| Column::new(heading(column), Content::Text))
            .collect();
        let rows = &rows[header.map_or(0, |header| header + 1)..];
        if rows.is_empty() {
            return Err(SheetError::NoRows);
        }

        let photos = match &choices.photo_column {
            Some(wanted) => select(&columns, "--photo-column", wanted)?,
            None => (0..width)
                .filter(|&column| rows.iter().any(|row| is_photograph(cell(row, column))))
                .collect(),
        };
        let photo = only(&columns, &photos, "--photo-column")?.ok_or(SheetError::NoPhotographs)?;
        let ids = match &choices.id_column {
            Some(wanted) => select(&columns, "--id-column", wanted)?,
            None => likeliest_ids(&columns, photo),
        };
        let Some(id) = only(&columns, &ids, "--id-column")? else {
            return Err(SheetError::NoIds(inventory(&columns)));
        };
        Ok(Self {
            columns,
            rows,
            id,
            photo,
        })
    }

    /// Paths start from the spreadsheet's own folder.
    fn photographs(&self, sheet: &Path) -> Result<Vec<Photograph>, InputError> {
        let folder = sheet.parent().unwrap_or(sheet);
        let mut lines = HashMap::new();
        let mut photographs = Vec::new();
        for row @ &(line, _) in self.rows {
            let id = cell(row, self.id);
            check(id, lines.insert(id, line)).map_err(|fault| {
                let column = describe(&self.columns, self.id);
                InputError {
                    place: format!("{}, line {line}, {column}", sheet.display()),
                    cause: fault.to_string(),
                }
            })?;
            let written = cell(row, self.photo);
            let is_given = !written.is_empty() && !NOBODY.contains(&written);
            photographs.push(Photograph {
                id: id.to_owned(),
                // As it is typed on Windows.
                path: is_given.then(|| folder.join(written.replace('\\', "/"))),
            });
        }
        Ok(photographs)
    }
}

/// Every party sees the ids, so people's names are taken only where no other column has a claim.
fn likeliest_ids(columns: &[Column], photo: usize) -> Vec<usize> {
    let is_name =
        |&column: &usize| ["name", "person", "label", "class"].contains(&&*columns[column].key);
    let passed_over: Vec<usize> = (0..columns.len()).filter(is_name).chain([photo]).collect();
    let others = id_candidates(columns, &passed_over);
    if others.iter().any(|&column| columns[column].has_id_name()) {
        return others;
    }
    id_candidates(columns, &[photo])
}

fn cell((_, cells): &Row, column: usize) -> &str {
    cells.get(column).unwrap_or_default()
}

/// The one candidate, if there is any.
fn only(
    columns: &[Column],
    candidates: &[usize],
    option: &'static str,
) -> Result<Option<usize>, SheetError> {
    if candidates.len() > 1 {
        let columns = listed(candidates.iter().map(|&index| describe(columns, index)));
        return Err(SheetError::WhichColumn { option, columns });
    }
    Ok(candidates.first().copied())
}

fn check(id: &str, earlier_line: Option<usize>) -> Result<(), BadId> {
    check_id(id)?;
    if id == DATE {
        return Err(BadId::Date);
    }
    if NOBODY.contains(&id) {
        return Err(BadId::Nobody(id.to_owned()));
    }
    match earlier_line {
        Some(line) => Err(BadId::Repeated {
            id: id.to_owned(),
            line,
        }),
        None => Ok(()),
    }
}
