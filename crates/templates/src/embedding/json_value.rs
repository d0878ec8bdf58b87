//! JSON values seen as a table's cells and columns, without parsing more of them than is needed.

use std::borrow::Cow;

use super::Columns;
use super::cell::{self, Cell, Content};
use super::check::EMBEDDING_WIDTH;
use super::choice::declared_vector;
use super::columns::{Column, id_candidates, inventory};
use super::fault::{CellFault, Fault};
use super::json_text::Json;
use super::table::named_vector;

/// The keys under which services and databases wrap what they return.
const WRAPPERS: [&str; 14] = [
    "result",
    "results",
    "data",
    "faces",
    "labeleddescriptors",
    "points",
    "objects",
    "matches",
    "hits",
    "source",
    "rows",
    "records",
    "items",
    "entities",
];

/// An object's keys and values, in order and with any repeats.
pub(super) struct Object<'a> {
    pub columns: Vec<Column>,
    pub values: Vec<Json<'a>>,
}

impl<'a> Object<'a> {
    /// An option may reach into an inner object, as `payload.name` does.
    pub fn parse(value: Json<'a>, wanted: &Columns) -> Option<Self> {
        let mut fields = value.fields()?;
        for path in [&wanted.id, &wanted.vector]
            .into_iter()
            .flatten()
            .filter(|path| path.contains('.'))
        {
            if let Some(inner) = path.split('.').try_fold(value, field) {
                fields.push((path.clone(), inner));
            }
        }
        let columns = fields
            .iter()
            .map(|(name, value)| Column::new(Some(name), value.content()))
            .collect();
        Some(Self {
            columns,
            values: fields.into_iter().map(|(_, value)| value).collect(),
        })
    }

    /// The key or keys that hold the vector.
    pub fn vector(&self, wanted: Option<&str>) -> Result<Vec<usize>, Fault> {
        if let Some(wanted) = wanted {
            return named_vector(&self.columns, wanted, None);
        }
        // Records have too many kinds of list for one to be taken that has some other name.
        let is_declared =
            |keys: &Vec<usize>| keys.len() > 1 || self.columns[keys[0]].has_vector_name();
        match declared_vector(&self.columns) {
            Ok(Some(keys)) if is_declared(&keys) => Ok(keys),
            Err(fault @ (Fault::BrokenNumbering(_) | Fault::Cell { .. })) => Err(fault),
            Err(fault) if self.columns.iter().any(Column::has_vector_name) => Err(fault),
            _ => Err(Fault::NoVector(inventory(&self.columns))),
        }
    }

    pub fn id(&self, vector: &[usize], wanted: &Columns) -> Option<usize> {
        if let Some(wanted) = &wanted.id {
            let is_wanted = |column: &Column| {
                column
                    .name
                    .as_ref()
                    .is_some_and(|name| name.eq_ignore_ascii_case(wanted))
            };
            return self.columns.iter().position(is_wanted);
        }
        match id_candidates(&self.columns, vector)[..] {
            [id] if self.columns[id].has_id_name() => Some(id),
            _ => None,
        }
    }

    /// What a reply's one wrapping key holds.
    pub fn wrapped(&self) -> Option<Json<'a>> {
        let fields = self.columns.iter().zip(&self.values);
        let mut found =
            fields.filter(|(column, value)| WRAPPERS.contains(&&*column.key) && is_nested(**value));
        let (_, &first) = found.next()?;
        found.next().is_none().then_some(first)
    }

    /// Whether every value is a record or an embedding, so that the keys can only be ids.
    pub fn is_directory(&self) -> bool {
        self.columns.iter().all(|column| {
            matches!(
                column.content,
                Content::List(0 | EMBEDDING_WIDTH..) | Content::Missing
            ) && !column.has_geometry_name()
        })
    }
}

fn field<'a>(object: Json<'a>, key: &str) -> Option<Json<'a>> {
    object
        .fields()?
        .into_iter()
        .find(|(name, _)| name.eq_ignore_ascii_case(key))
        .map(|(_, value)| value)
}

pub(super) fn is_nested(value: Json<'_>) -> bool {
    value.written().starts_with(['[', '{'])
}

fn holds_nested(value: Json<'_>) -> bool {
    value.written().starts_with('[')
        && memchr::memchr2(b'[', b'{', &value.written().as_bytes()[1..]).is_some()
}

/// A list's items, or the values of an object in which pandas has numbered them.
pub(super) fn items(value: Json<'_>) -> Option<Vec<Json<'_>>> {
    match value.fields() {
        Some(fields) => fields
            .into_iter()
            .map(|(key, item)| key.parse::<u64>().ok().map(|_| item))
            .collect(),
        None => Json::items_in(value.written()),
    }
}

/// The items of a list of vectors or records, as opposed to a list of numbers.
pub(super) fn members(value: Json<'_>) -> Option<Vec<Json<'_>>> {
    if !holds_nested(value) {
        return None;
    }
    items(value).filter(|items| {
        items
            .iter()
            .all(|&item| is_nested(item) || item.written() == "null")
    })
}

/// The values of an object whose keys are row numbers or ids, and whose values are vectors or records.
pub(super) fn keyed_members(value: Json<'_>) -> Option<Vec<Json<'_>>> {
    let fields = value
        .fields()
        .filter(|fields| fields.len() > 1 || items(value).is_some())?;
    let values: Vec<Json<'_>> = fields.into_iter().map(|(_, value)| value).collect();
    let are_numbered = items(value).is_some() && values.iter().any(|&value| is_nested(value));
    (are_numbered || values.iter().all(|value| value.written().starts_with('{'))).then_some(values)
}

impl Cell for Json<'_> {
    fn number(&self) -> Option<f64> {
        self.written().parse().ok()
    }

    fn other_content(&self) -> Content {
        match self.written().as_bytes() {
            b"null" => Content::Missing,
            [b'{', ..] => Content::List(0),
            [b'[', ..] if holds_nested(*self) => Content::List(0),
            list @ [b'[', ..] => Content::List(memchr::memchr_iter(b',', list).count() + 1),
            _ => self
                .string()
                .map_or(Content::Text, |text| text.other_content()),
        }
    }

    fn append_list(&self, vector: &mut Vec<f64>) -> Result<(), CellFault> {
        match self.string() {
            Some(text) => text.append_list(vector),
            None if holds_nested(*self) => Err(CellFault::NotAllNumbers),
            None => cell::append_list(self.written(), vector),
        }
    }

    fn id(&self) -> Option<String> {
        match self.string() {
            Some(text) => Cow::from(text.trim()).id(),
            None => self.number().map(|_| self.written().to_owned()),
        }
    }
}
