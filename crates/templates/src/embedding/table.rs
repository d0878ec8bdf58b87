//! Reading the rows of a table, whatever format it came in.

use veilmatch_kernels::Secret;
use zeroize::Zeroizing;

use super::cell::{Cell, Content};
use super::choice::{check_short_vector, declared_vector, remaining_vector};
use super::columns::{Column, describe, id_candidates, select};
use super::fault::{CellFault, Fault, listed};
use super::gather::{Gatherer, Label};
use super::origin::Place;
use super::sideways::{check_not_transposed, check_not_wrapped};
use super::strays::Sample;
use super::{Columns, Embeddings};
use crate::InputError;

/// A table's columns, and which of them are read.
pub(super) struct Table {
    columns: Vec<Column>,
    vector: Vec<usize>,
    /// More than one if the id is in doubt.
    ids: Vec<usize>,
    confidence: Option<usize>,
    entries: Zeroizing<Vec<f64>>,
    /// Whether commas separate the cells, and so may have split numbers.
    pub has_commas: bool,
}

/// What each column of these rows holds.
pub(super) fn survey<C: Cell>(names: Option<&[&str]>, rows: &[&[C]]) -> Vec<Column> {
    let width = names.map_or_else(
        || rows.iter().map(|row| row.len()).max().unwrap_or(0),
        <[_]>::len,
    );
    let content = |index: usize| {
        let mut greatest = Content::Missing;
        for cell in rows.iter().filter_map(|row| row.get(index)) {
            greatest = greatest.max(cell.content());
            if matches!(greatest, Content::Fraction | Content::List(1..)) {
                break;
            }
        }
        greatest
    };
    let mut columns: Vec<Column> = (0..width)
        .map(|index| Column::new(names.map(|names| names[index]), content(index)))
        .collect();
    // Among whole numbers alone, a word in a column of them is a mistake to report, not a name.
    if !columns
        .iter()
        .any(|column| column.content >= Content::Fraction)
    {
        for (index, column) in columns.iter_mut().enumerate() {
            if rows
                .iter()
                .any(|row| row.get(index).is_some_and(|cell| cell.number().is_some()))
            {
                column.content = Content::Whole;
            }
        }
    }
    columns
}

/// The one column that `--id-column` names.
fn named_id(columns: &[Column], wanted: &str) -> Result<usize, Fault> {
    match select(columns, "--id-column", wanted)?[..] {
        [id] => Ok(id),
        _ => Err(Fault::SeveralIds),
    }
}

/// The columns that `--vector-columns` names. A range passes over the id.
pub(super) fn named_vector(
    columns: &[Column],
    wanted: &str,
    id: Option<usize>,
) -> Result<Vec<usize>, Fault> {
    let mut vector = select(columns, "--vector-columns", wanted)?;
    if vector.len() > 1 {
        vector.retain(|&index| Some(index) != id);
    }
    let mut all: Vec<usize> = vector.iter().copied().chain(id).collect();
    all.sort_unstable();
    match all.array_windows().find(|[before, index]| before == index) {
        Some(&[twice, _]) => Err(Fault::NamedTwice(describe(columns, twice))),
        None => Ok(vector),
    }
}

/// Refuses the columns at a vector's edges that are not the model's. `numbers` gives each its number.
pub(super) fn check_strays(sample: &Sample, number: impl Fn(usize) -> usize) -> Result<(), Fault> {
    match &sample.strays()[..] {
        [] => Ok(()),
        [stray] => Err(Fault::StrayColumns(format!(
            "the numbers in column {}",
            number(*stray)
        ))),
        strays => Err(Fault::StrayColumns(format!(
            "columns {}",
            listed(strays.iter().map(|&at| number(at)))
        ))),
    }
}

impl Table {
    /// Settles the columns by the user's options, their names and the first rows.
    pub fn new<C: Cell>(
        columns: Vec<Column>,
        rows: &[&[C]],
        wanted: &Columns,
    ) -> Result<Self, Fault> {
        let id = wanted
            .id
            .as_ref()
            .map(|id| named_id(&columns, id))
            .transpose()?;
        let vector = match &wanted.vector {
            Some(vector) => named_vector(&columns, vector, id)?,
            None => match declared_vector(&columns)? {
                Some(declared) => declared
                    .into_iter()
                    .filter(|&index| Some(index) != id)
                    .collect(),
                None => without_ids(
                    &columns,
                    remaining_vector(&columns, id)?,
                    rows,
                    id.is_some(),
                )?,
            },
        };
        if wanted.vector.is_none() {
            check_short_vector(&columns, &vector, rows.len())?;
        }
        let ids = id.map_or_else(|| id_candidates(&columns, &vector), |id| vec![id]);
        let confidence = columns.iter().position(Column::is_confidence);
        let entries = Zeroizing::new(Vec::with_capacity(vector.len()));
        Ok(Self {
            columns,
            vector,
            ids,
            confidence,
            entries,
            has_commas: false,
        })
    }

    /// The rows that were read, unless they could as well be embeddings laid out in another way.
    pub fn finish(&self, gatherer: Gatherer<'_>) -> Result<Embeddings, InputError> {
        let path = gatherer.path;
        let first = &self.columns[self.vector[0]];
        let is_settled =
            gatherer.columns.vector.is_some() || first.content.is_list() || first.has_axis_name();
        let embeddings = gatherer.finish()?;
        if is_settled {
            return Ok(embeddings);
        }
        let in_file = |fault| InputError::in_file(path, fault);
        check_not_transposed(&embeddings).map_err(in_file)?;
        if first.name.is_none() && embeddings.ids().is_none() {
            check_not_wrapped(&embeddings).map_err(in_file)?;
        }
        Ok(embeddings)
    }

    pub fn read_row<C: Cell>(
        &mut self,
        place: Place,
        cells: &[C],
        gatherer: &mut Gatherer<'_>,
    ) -> Result<(), InputError> {
        self.read_entries(cells)
            .map_err(|fault| gatherer.error(place, fault))?;
        let mut label = Label::default();
        match self.ids[..] {
            [id] => {
                label.id = cells.get(id).and_then(Cell::id);
                label.names_photograph = self.columns[id].has_photograph_name();
            }
            [_, _, ..] if gatherer.count() == 0 => {
                let candidates = listed(self.ids.iter().map(|&id| describe(&self.columns, id)));
                let warning = format!(
                    "the id could be in {candidates}, so rows go by number; give --id-column"
                );
                gatherer.warn(place, &warning);
            }
            _ => {}
        }
        label.has_no_confidence =
            self.confidence.and_then(|index| cells.get(index)?.number()) == Some(0.0);
        gatherer.push(place, label, &self.entries)
    }

    fn read_entries<C: Cell>(&mut self, cells: &[C]) -> Result<(), Fault> {
        let ragged = Fault::Ragged {
            found: cells.len(),
            width: self.columns.len(),
        };
        if cells.len() > self.columns.len() {
            return Err(ragged);
        }
        self.entries.clear();
        for &index in &self.vector {
            let column = &self.columns[index];
            let read = match cells.get(index) {
                None if self.entries.is_empty() => Err(CellFault::Missing),
                None => return Err(ragged),
                Some(cell) if column.content.is_list() => append_list(cell, &mut self.entries),
                Some(cell) => cell
                    .number()
                    .map(|entry| self.entries.push(entry))
                    .ok_or_else(|| cell.fault()),
            };
            read.map_err(|fault| Fault::Cell {
                column: describe(&self.columns, index),
                fault,
            })?;
        }
        if self.has_commas
            && self.vector.len() > 1
            && C::are_halves(self.vector.iter().map(|&at| &cells[at]))
        {
            return Err(Fault::DecimalCommas);
        }
        Ok(())
    }
}

/// Appends a cell's list, or says what it holds instead.
pub(super) fn append_list(cell: &impl Cell, vector: &mut Vec<f64>) -> Result<(), CellFault> {
    cell.append_list(vector).map_err(|fault| match fault {
        CellFault::NotANumber => cell.fault(),
        fault => fault,
    })
}

/// Sets aside a nameless column of ids at either edge, and refuses what might be one.
fn without_ids<C: Cell>(
    columns: &[Column],
    mut vector: Vec<usize>,
    rows: &[&[C]],
    has_id: bool,
) -> Result<Vec<usize>, Fault> {
    let numbers = |row: &&[C]| -> Option<Secret<f64>> {
        let mut numbers = Secret::zeroed(vector.len());
        for (number, &index) in numbers.iter_mut().zip(&vector) {
            *number = row
                .get(index)?
                .number()
                .filter(|number| number.is_finite())?;
        }
        Some(numbers)
    };
    // Parsing the rows twice would double the time for a small file, so this goes by the edges first.
    let is_plain = vector.len().is_multiple_of(64)
        && [&vector[..2], &vector[vector.len() - 2..]]
            .concat()
            .iter()
            .all(|&at| columns[at].content == Content::Fraction);
    if is_plain {
        return Ok(vector);
    }
    let sample = Sample::new(rows.iter().filter_map(numbers));
    let last = vector.len() - 1;
    let strays = sample.strays();
    let is_id = |&at: &usize| {
        (at == 0 || at == last) && columns[vector[at]].name.is_none() && sample.holds_ids(at)
    };
    if has_id || !strays.iter().all(is_id) {
        check_strays(&sample, |at| vector[at] + 1)?;
    }
    let doubtful = [0, last]
        .into_iter()
        .find(|at| !strays.contains(at) && sample.may_hold_ids(*at));
    if let Some(at) = doubtful.filter(|&at| !has_id && columns[vector[at]].name.is_none()) {
        return Err(Fault::IndexOrCoordinate(describe(columns, vector[at])));
    }
    for at in strays.into_iter().rev() {
        vector.remove(at);
    }
    Ok(vector)
}
