//! The spreadsheet in which cases are reviewed.
//!
//! A spreadsheet makes `123` of the id `00123`, so a row's decision goes by its token alone.

use std::collections::HashMap;
use std::path::Path;

use veilmatch_node::files::input_error;
use veilmatch_node::{Error, Result};
use veilmatch_templates::spreadsheet::{self, Row};

use super::{Case, Finding, Ruling, Station};
use crate::case::{BadReason, CaseKey, check_reason};

#[derive(Debug, thiserror::Error)]
enum SheetError {
    #[error(
        "no row has the headings case, decision and reason; start from the file that `cases --csv` writes"
    )]
    NoHeadings,
    #[error(
        "more than one sheet has the headings case, decision and reason; save the one that is meant as CSV"
    )]
    SeveralSheets,
    #[error("two columns have the heading {0}")]
    RepeatedHeading(&'static str),
}

#[derive(Debug, thiserror::Error)]
enum BadRow {
    #[error(
        "{0:?} is not the token of a case of this cluster; leave the column case as it was written"
    )]
    Token(String),
    #[error("the decision {0:?} is neither same nor different")]
    Decision(String),
    #[error(transparent)]
    Reason(#[from] BadReason),
    #[error("line {0} decides this case too")]
    Repeated(usize),
    #[error(
        "it has more cells than there are headings; put quotes around a reason that has a separator in it"
    )]
    TooWide,
}

/// What a reviewer has filled in.
#[derive(Debug)]
pub struct Review {
    /// In the order of the rows.
    pub rulings: Vec<Ruling>,
    /// How many cases have no decision yet.
    pub undecided: usize,
}

impl Case {
    /// Those of [`Self::cells`].
    pub const HEADINGS: [&str; 8] = [
        "case", "id", "station", "opened", "expires", "matches", "decision", "reason",
    ];

    /// Its row. The last two cells are for the reviewer.
    pub fn cells(&self) -> [String; 8] {
        [
            self.token.clone(),
            self.id.clone(),
            self.station.clone(),
            self.opened.to_string(),
            self.expires.to_string(),
            self.matches_in_words(),
            String::new(),
            String::new(),
        ]
    }

    /// Whom it matches, as one text.
    pub fn matches_in_words(&self) -> String {
        let mut words = self.matches.clone();
        if self.has_more_matches {
            words.push("(more than can be named)".to_owned());
        }
        words.join(", ")
    }
}

const WANTED: [&str; 3] = ["case", "decision", "reason"];

fn columns_under(heading: &str, (_, cells): &Row) -> Vec<usize> {
    let columns = 0..cells.len();
    columns
        .filter(|&column| cells[column].eq_ignore_ascii_case(heading))
        .collect()
}

/// The one table that has the headings, from that row on.
fn from_headings(tables: &[Vec<Row>]) -> Result<&[Row], SheetError> {
    let is_headings = |row: &Row| {
        WANTED
            .iter()
            .all(|heading| !columns_under(heading, row).is_empty())
    };
    let mut found = tables
        .iter()
        .filter_map(|rows| Some(&rows[rows.iter().position(is_headings)?..]));
    let rows = found.next().ok_or(SheetError::NoHeadings)?;
    if found.next().is_some() {
        return Err(SheetError::SeveralSheets);
    }
    match WANTED
        .iter()
        .find(|heading| columns_under(heading, &rows[0]).len() > 1)
    {
        Some(heading) => Err(SheetError::RepeatedHeading(heading)),
        None => Ok(rows),
    }
}

impl Station {
    /// Reads a CSV file or an Excel workbook that was made from rows of [`Case::cells`]. It contacts nobody.
    pub fn read_review(&self, path: &Path) -> Result<Review> {
        let tables = spreadsheet::tables(path).map_err(Error::input)?;
        let rows = from_headings(&tables).map_err(|fault| input_error(path, fault))?;
        let columns = WANTED.map(|heading| columns_under(heading, &rows[0])[0]);
        let width = rows[0].1.len();

        let mut review = Review {
            rulings: Vec::new(),
            undecided: 0,
        };
        let mut lines = HashMap::new();
        for (line, cells) in &rows[1..] {
            let [token, decision, reason] =
                columns.map(|column| cells.get(column).unwrap_or_default());
            if decision.is_empty() {
                review.undecided += usize::from(!token.is_empty());
                continue;
            }
            let mut ruling = || {
                if CaseKey::from_token(token, &self.cluster).is_none() {
                    return Err(BadRow::Token(token.to_owned()));
                }
                let finding = match &*decision.to_lowercase() {
                    "same" => Finding::Same,
                    "different" => Finding::Different,
                    _ => return Err(BadRow::Decision(decision.to_owned())),
                };
                check_reason(reason)?;
                if columns[2] + 1 == width && cells.get(width).is_some_and(|cell| !cell.is_empty())
                {
                    return Err(BadRow::TooWide);
                }
                let case = token.to_lowercase();
                if let Some(earlier) = lines.insert(case.clone(), *line) {
                    return Err(BadRow::Repeated(earlier));
                }
                Ok(Ruling {
                    case,
                    finding,
                    reason: reason.to_owned(),
                })
            };
            let on_line = |fault| Error::input(format!("{}, line {line}: {fault}", path.display()));
            review.rulings.push(ruling().map_err(on_line)?);
        }
        Ok(review)
    }
}
