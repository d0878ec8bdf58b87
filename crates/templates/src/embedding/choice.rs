//! Finding the vector among a table's columns, where only one reading is possible.

use std::collections::BTreeMap;

use super::cell::Content;
use super::check::EMBEDDING_WIDTH;
use super::columns::{Column, describe, family, inventory};
use super::fault::{CellFault, Fault, listed};

/// The columns that say they hold the vector: one of lists, or many numbered ones.
pub(super) fn declared_vector(table: &[Column]) -> Result<Option<Vec<usize>>, Fault> {
    let find = |test: &dyn Fn(&Column) -> bool| -> Vec<usize> {
        (0..table.len())
            .filter(|&index| test(&table[index]))
            .collect()
    };
    let only = |found: Vec<usize>| match found[..] {
        [_] => Ok(Some(found)),
        _ => Err(Fault::SeveralVectors(listed(
            found.iter().map(|&index| describe(table, index)),
        ))),
    };

    // A column with such a name is the vector whatever it holds, so that nothing stands in for it.
    let exact = find(&|column| {
        matches!(&*column.key, "embedding" | "embeddings") && !column.content.is_number()
    });
    let named = find(&|column| column.has_vector_name() && column.content.is_list());
    if let Some(found) = [exact, named].into_iter().find(|found| !found.is_empty()) {
        return only(found);
    }

    let numbers = find(&|column| column.content.is_number() && !column.has_id_name());
    let lists = find(&|column| column.content.is_list() && !column.has_geometry_name());
    let mut long = lists.clone();
    long.retain(|&index| !matches!(table[index].content, Content::List(1..EMBEDDING_WIDTH)));
    if numbers.len() >= EMBEDDING_WIDTH {
        return match long.first() {
            Some(&list) => only(vec![list, numbers[0]]),
            None => numbered_vector(table, numbers.len()),
        };
    }
    if !long.is_empty() {
        return only(long);
    }
    if let Some(&index) = find(&|column| column.content == Content::Encoded).first() {
        return Err(Fault::Cell {
            column: describe(table, index),
            fault: CellFault::Encoded,
        });
    }
    let unreadable = find(&|column| column.has_vector_name() && !column.content.is_number());
    let numbered = numbered_vector(table, numbers.len())?;
    match [unreadable, lists]
        .into_iter()
        .find(|found| !found.is_empty())
    {
        Some(found) if numbered.is_none() => only(found),
        _ => Ok(numbered),
    }
}

/// The columns with names like e0 to e127, if they are many, or most of the columns of numbers.
fn numbered_vector(table: &[Column], numbers: usize) -> Result<Option<Vec<usize>>, Fault> {
    let mut sizes = BTreeMap::<&str, usize>::new();
    for (stem, _) in table.iter().filter_map(Column::numbered) {
        *sizes.entry(stem).or_default() += 1;
    }
    sizes.retain(|_, &mut size| size >= EMBEDDING_WIDTH || size > 1 && 2 * size > numbers);
    let mut families: Vec<Vec<usize>> = sizes.keys().map(|stem| family(table, stem)).collect();
    families.retain(|members| {
        members
            .iter()
            .any(|&index| table[index].content.is_number())
    });
    if families.len() > 1 {
        let starts = families
            .iter()
            .map(|members| format!("the columns from {}", describe(table, members[0])));
        return Err(Fault::SeveralVectors(listed(starts)));
    }
    let Some(members) = families.pop() else {
        return Ok(None);
    };
    let number = |index: usize| table[index].numbered().map_or(0, |(_, number)| number);
    let must_be_whole =
        members.len() >= EMBEDDING_WIDTH || table[members[0]].key.starts_with(char::is_numeric);
    for &[before, index] in members.array_windows() {
        let step = number(index) - number(before);
        if step == 0 || step > 1 && must_be_whole {
            return Err(Fault::BrokenNumbering(describe(table, index)));
        }
    }
    Ok(Some(members))
}

/// Where no column says that it is the vector: all but the ids and the text.
pub(super) fn remaining_vector(table: &[Column], id: Option<usize>) -> Result<Vec<usize>, Fault> {
    let is_aside = |index: usize| {
        let column = &table[index];
        Some(index) == id
            || column.has_id_name()
            || column.content == Content::Text
            || column.content > Content::Fraction
    };
    let first = (0..table.len()).find(|&index| !is_aside(index));
    let last = (0..table.len()).rfind(|&index| !is_aside(index));
    let (first, last) = first
        .zip(last)
        .ok_or_else(|| Fault::NoVector(inventory(table)))?;
    // Nameless text among the numbers is a fault to report, so it stays in.
    let is_entry =
        |&index: &usize| !is_aside(index) || table[index].name.is_none() && Some(index) != id;
    Ok((first..=last).filter(is_entry).collect())
}

/// A few columns of numbers may be points, but also a detector's output or one vector on its side.
pub(super) fn check_short_vector(
    table: &[Column],
    vector: &[usize],
    rows: usize,
) -> Result<(), Fault> {
    let are_numbers = vector.iter().all(|&index| table[index].content.is_number());
    if !are_numbers || vector.len() >= EMBEDDING_WIDTH {
        return Ok(());
    }
    if vector.len() == 1 && rows >= EMBEDDING_WIDTH {
        return Err(Fault::ColumnOrRows);
    }
    if vector.iter().any(|&index| table[index].has_measure_name()) {
        return Err(Fault::NoVector(inventory(table)));
    }
    Ok(())
}
