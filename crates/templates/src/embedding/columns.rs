//! Which of a table's columns hold the vector, and which the id.

use serde::{Deserialize, Serialize};

use super::cell::Content;
use super::fault::{Fault, listed};

/// What settles a table that could be read in two ways. In JSON, the columns are a record's keys.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Columns {
    /// The column of ids: its name, or its number from 1.
    pub id: Option<String>,
    /// The vector's columns: names, numbers from 1 and ranges, as in `embedding`, `e0-e127` or `3-`.
    pub vector: Option<String>,
}

/// What marks the name of a column of embeddings, anywhere in it.
const VECTOR_WORDS: [&str; 4] = ["embedding", "encoding", "descriptor", "vector"];
const VECTOR_NAMES: [&str; 8] = [
    "emb",
    "embed",
    "vec",
    "values",
    "feature",
    "features",
    "face",
    "representation",
];
/// What marks a list of numbers that is something else.
const GEOMETRY_WORDS: [&str; 8] = [
    "box", "landmark", "kps", "keypoint", "rect", "location", "area", "pose",
];
/// Where detectors say that they found a face.
const BOX_NAMES: [&str; 5] = ["box", "bbox", "boundingbox", "facialarea", "detection"];
/// What detectors and pandas call numbers that are no part of a vector.
const MEASURE_NAMES: [&str; 14] = [
    "w",
    "h",
    "width",
    "height",
    "left",
    "top",
    "right",
    "bottom",
    "age",
    "score",
    "confidence",
    "quality",
    "dim",
    "dimension",
];
/// What the first coordinate of a point is called.
const AXIS_NAMES: [&str; 3] = ["x", "x0", "x1"];

/// Names of id columns. The first that a table has is its id.
const ID_NAMES: [&str; 14] = [
    "id",
    "personid",
    "subjectid",
    "userid",
    "faceid",
    "uuid",
    "pk",
    "key",
    "person",
    "name",
    "subject",
    "identity",
    "label",
    "class",
];
const PHOTOGRAPH_NAMES: [&str; 10] = [
    "file",
    "filename",
    "path",
    "filepath",
    "image",
    "imagepath",
    "img",
    "imgpath",
    "photo",
    "picture",
];
const INDEX_NAMES: [&str; 6] = ["index", "idx", "row", "", "unnamed0", "indexlevel0"];

/// How surely a column is the id. Less is surer.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum IdRank {
    Named(usize),
    EndsInId,
    Photograph(usize),
    Unnamed,
    Index(usize),
}

/// A column of a table, or a key of a record.
pub(super) struct Column {
    pub name: Option<String>,
    /// The name's letters and digits, in lower case.
    pub key: String,
    pub content: Content,
}

impl Column {
    pub fn new(name: Option<&str>, content: Content) -> Self {
        Self {
            name: name.map(str::to_owned),
            key: name.map(key).unwrap_or_default(),
            content,
        }
    }

    pub fn has_vector_name(&self) -> bool {
        if self.name.is_none() {
            return false;
        }
        VECTOR_WORDS.iter().any(|word| self.key.contains(word))
            || VECTOR_NAMES.contains(&&*self.key)
    }

    pub fn has_geometry_name(&self) -> bool {
        !self.has_vector_name() && GEOMETRY_WORDS.iter().any(|word| self.key.contains(word))
    }

    pub fn has_box_name(&self) -> bool {
        BOX_NAMES.contains(&&*self.key)
    }

    pub fn has_measure_name(&self) -> bool {
        MEASURE_NAMES.contains(&&*self.key) || self.has_geometry_name() || self.is_confidence()
    }

    pub fn has_axis_name(&self) -> bool {
        AXIS_NAMES.contains(&&*self.key)
    }

    pub fn has_id_name(&self) -> bool {
        self.id_rank().is_some()
    }

    pub fn has_photograph_name(&self) -> bool {
        matches!(self.id_rank(), Some(IdRank::Photograph(_)))
    }

    pub fn is_confidence(&self) -> bool {
        matches!(&*self.key, "faceconfidence" | "confidence")
    }

    fn id_rank(&self) -> Option<IdRank> {
        let name = self.name.as_ref()?;
        let is_named = |own: &&str| *own == self.key || Some(*own) == self.key.strip_suffix('s');
        let position = |names: &[&str]| names.iter().position(is_named);
        let ends_in_id = name.ends_with("Id")
            || name
                .split(['_', ' ', '-', '.'])
                .any(|word| word.eq_ignore_ascii_case("id"));
        let named = position(&ID_NAMES)
            .map(IdRank::Named)
            .or(ends_in_id.then_some(IdRank::EndsInId));
        let index = || {
            INDEX_NAMES
                .iter()
                .position(|own| *own == self.key)
                .map(IdRank::Index)
        };
        named
            .or(position(&PHOTOGRAPH_NAMES).map(IdRank::Photograph))
            .or_else(index)
    }

    /// The stem and the number of a name like e12.
    pub fn numbered(&self) -> Option<(&str, u64)> {
        split_number(&self.key).filter(|_| !self.has_id_name())
    }
}

fn key(name: &str) -> String {
    name.chars()
        .filter(|c| c.is_alphanumeric())
        .flat_map(char::to_lowercase)
        .collect()
}

fn split_number(key: &str) -> Option<(&str, u64)> {
    let stem = key.trim_end_matches(|c: char| c.is_ascii_digit());
    Some((stem, key[stem.len()..].parse().ok()?))
}

/// A column as messages call it.
pub(super) fn describe(table: &[Column], index: usize) -> String {
    match table[index].name.as_deref() {
        None | Some("") => format!("column {}", index + 1),
        Some(name) => format!("column {} ({name})", index + 1),
    }
}

/// What columns a table has, for a user who has to choose among them.
pub(super) fn inventory(table: &[Column]) -> String {
    match listed(
        table
            .iter()
            .filter_map(|column| Some(format!("{:?}", column.name.as_ref()?))),
    ) {
        names if names.is_empty() => {
            format!(
                "there are {} columns with no names, counted from 1",
                table.len()
            )
        }
        names => format!("the names here are {names}"),
    }
}

/// The columns that an option names, in its order.
pub(super) fn select(
    table: &[Column],
    option: &'static str,
    wanted: &str,
) -> Result<Vec<usize>, Fault> {
    if let Some(columns) = select_part(table, wanted.trim()) {
        return Ok(columns);
    }
    let mut selected = Vec::new();
    for part in wanted.split(',').map(str::trim) {
        let missing = || Fault::NoSuchColumn {
            option,
            name: part.to_owned(),
            found: inventory(table),
        };
        selected.extend(select_part(table, part).ok_or_else(missing)?);
    }
    Ok(selected)
}

fn select_part(table: &[Column], part: &str) -> Option<Vec<usize>> {
    let by_number = |text: &str| {
        text.parse::<usize>()
            .ok()?
            .checked_sub(1)
            .filter(|&at| at < table.len())
    };
    let by_name = |text: &str| {
        let is_called = |name: &String| name.to_lowercase() == text.to_lowercase();
        table
            .iter()
            .position(|column| column.name.as_ref().is_some_and(is_called))
    };
    if let Some(column) = by_number(part).or_else(|| by_name(part)) {
        return Some(vec![column]);
    }
    if let Some(stem) = part.strip_suffix('*') {
        return Some(family(table, &key(stem))).filter(|family| !family.is_empty());
    }
    let (first, last) = ["..", ":", "-"]
        .into_iter()
        .find_map(|dash| part.split_once(dash))?;
    let span = |find: &dyn Fn(&str) -> Option<usize>| {
        let end = if last.is_empty() {
            table.len().checked_sub(1)
        } else {
            find(last)
        };
        Some((find(first)?, end?))
    };
    if let Some((start, end)) = span(&by_number) {
        return (start <= end).then(|| (start..=end).collect());
    }
    let (start, end) = span(&by_name)?;
    // Numbered names go by their numbers, however the table was sorted.
    if let Some((stem, from)) = table[start].numbered()
        && let Some((_, to)) = table[end].numbered().filter(|(other, _)| *other == stem)
    {
        let to = if last.is_empty() { u64::MAX } else { to };
        let mut members = family(table, stem);
        members.retain(|&index| {
            table[index]
                .numbered()
                .is_some_and(|(_, at)| (from..=to).contains(&at))
        });
        return Some(members).filter(|members| !members.is_empty());
    }
    (start <= end).then(|| (start..=end).collect())
}

/// The columns whose names are this stem and a number, in the order of their numbers.
pub(super) fn family(table: &[Column], stem: &str) -> Vec<usize> {
    let number = |index: usize| {
        table[index]
            .numbered()
            .filter(|(own, _)| *own == stem)
            .map(|(_, at)| at)
    };
    let mut members: Vec<usize> = (0..table.len())
        .filter(|&index| number(index).is_some())
        .collect();
    members.sort_by_cached_key(|&index| number(index));
    members
}

/// The columns outside the vector that have the best claim to be the id.
pub(super) fn id_candidates(table: &[Column], vector: &[usize]) -> Vec<usize> {
    let mut is_free = vec![true; table.len()];
    vector.iter().for_each(|&index| is_free[index] = false);
    let rank = |index: usize| {
        let column = &table[index];
        let is_unnamed_id = match column.name {
            None => matches!(column.content, Content::Text | Content::Whole),
            Some(_) => index == 0 && column.content == Content::Text,
        };
        let rank = column
            .id_rank()
            .or(is_unnamed_id.then_some(IdRank::Unnamed));
        rank.filter(|_| column.content != Content::Missing && !column.content.is_list())
    };
    let free = (0..table.len()).filter(|&index| is_free[index]);
    let Some(best) = free.clone().filter_map(rank).min() else {
        return Vec::new();
    };
    free.filter(|&index| rank(index) == Some(best)).collect()
}
