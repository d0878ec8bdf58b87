//! Vectors in JSON, as face libraries, their services and vector databases save them.
//!
//! A document is a list of records, perhaps inside a reply's wrapping. A record holds exactly one vector.

use zeroize::Zeroizing;

use super::cell::{Cell, Content};
use super::columns::Column;
use super::fault::{CellFault, Fault};
use super::gather::{Gatherer, Label};
use super::json_text::Json;
use super::json_value::{Object, is_nested, items, keyed_members, members};
use super::origin::Place;
use super::table::append_list;
use super::{Columns, Embeddings};
use crate::cells::line_ends;
use crate::input::{InputError, Text};

const MAX_DEPTH: usize = 8;

pub(super) fn read(text: Text<'_>, columns: &Columns) -> Result<Embeddings, InputError> {
    let gatherer = Gatherer::new(text.path, columns);
    let mut reader = Reader {
        text,
        gatherer,
        offset: 0,
        line: 1,
        record: 0,
        entries: Zeroizing::default(),
    };
    // The usual file is one list, which is then scanned only once before its numbers are read.
    match Json::items_in(text.body) {
        Some(records) if records.first().is_some_and(|&first| is_nested(first)) => {
            reader.records(&records)?
        }
        _ => match Json::all_in(text)?[..] {
            [document] => reader.document(document, 0)?,
            ref records => reader.records(records)?,
        },
    }
    reader.gatherer.finish()
}

struct Reader<'a> {
    text: Text<'a>,
    gatherer: Gatherer<'a>,
    /// The place of the record being read.
    offset: usize,
    line: usize,
    record: usize,
    entries: Zeroizing<Vec<f64>>,
}

impl<'a> Reader<'a> {
    fn move_to(&mut self, value: Json<'_>) {
        let offset = value.written().as_ptr().addr() - self.text.body.as_ptr().addr();
        if offset > self.offset {
            self.line += line_ends(&self.text.body[self.offset..offset]);
            self.offset = offset;
        }
    }

    fn place(&self) -> Place {
        Place::Record {
            line: self.line,
            record: self.record,
        }
    }

    fn error(&self, fault: Fault) -> InputError {
        self.gatherer.error(self.place(), fault)
    }

    fn document(&mut self, value: Json<'a>, depth: usize) -> Result<(), InputError> {
        self.move_to(value);
        if depth > MAX_DEPTH {
            return Err(self.error(Fault::TooDeep));
        }
        let Some(object) = Object::parse(value, self.gatherer.columns) else {
            return self.records(&members(value).unwrap_or_else(|| vec![value]));
        };
        let vector = object.vector(self.gatherer.columns.vector.as_deref());
        if let Ok(&[key]) = vector.as_deref()
            && let Some(vectors) =
                members(object.values[key]).or_else(|| keyed_members(object.values[key]))
        {
            return self.side_by_side(value, &object, key, &vectors);
        }
        let Err(fault) = vector else {
            return self.records(&[value]);
        };
        if object.columns.iter().any(|column| column.key == "columns") {
            return Err(self.error(Fault::PandasSplit));
        }
        match object.wrapped() {
            Some(_) if object.id(&[], self.gatherer.columns).is_some() => self.records(&[value]),
            Some(inner) => {
                if let Some(faces) = members(inner)
                    && let Some(key) = self.box_key(&faces)
                {
                    let count = faces.len();
                    return Err(self.error(Fault::FacesInReply { count, key }));
                }
                self.document(inner, depth + 1)
            }
            None if object.is_directory() && self.gatherer.columns.id.is_none() => {
                self.directory(&object)
            }
            None => Err(self.error(fault)),
        }
    }

    /// The key of the boxes, if these are a detector's faces: nameless, and in different places.
    fn box_key(&self, faces: &[Json<'a>]) -> Option<String> {
        let wanted = self.gatherer.columns;
        let placed = |face: Json<'a>| {
            let face = Object::parse(face, wanted).filter(|face| face.id(&[], wanted).is_none())?;
            let at = face.columns.iter().position(Column::has_box_name)?;
            Some((face.columns[at].name.clone()?, face.values[at].written()))
        };
        let (key, first) = placed(*faces.first()?)?;
        let (_, second) = placed(*faces.get(1)?)?;
        (first != second).then_some(key)
    }

    /// An object with many vectors under one key, and perhaps as many ids under another.
    fn side_by_side(
        &mut self,
        value: Json<'a>,
        object: &Object<'a>,
        key: usize,
        vectors: &[Json<'a>],
    ) -> Result<(), InputError> {
        let wanted = self.gatherer.columns;
        let lists: Vec<Option<Vec<Json<'_>>>> = object
            .values
            .iter()
            .enumerate()
            .map(|(at, &value)| items(value).filter(|_| at != key))
            .collect();
        let as_columns = object.columns.iter().zip(&lists).map(|(column, list)| {
            Column::new(
                column.name.as_deref(),
                if list.is_some() {
                    Content::Whole
                } else {
                    Content::Missing
                },
            )
        });
        let listed = Object {
            columns: as_columns.collect(),
            values: object.values.clone(),
        };
        let Some(ids) = listed.id(&[key], wanted).and_then(|at| lists[at].as_ref()) else {
            return if object.id(&[key], wanted).is_some() {
                self.records(&[value])
            } else {
                match Object::parse(object.values[key], wanted) {
                    Some(directory) => self.directory(&directory),
                    None => self.records(vectors),
                }
            };
        };
        if ids.len() != vectors.len() {
            return Err(self.error(Fault::UnevenIds {
                ids: ids.len(),
                vectors: vectors.len(),
            }));
        }
        self.named_records(ids.iter().map(Cell::id).zip(vectors.iter().copied()))
    }

    /// An object whose keys are ids.
    fn directory(&mut self, object: &Object<'a>) -> Result<(), InputError> {
        let ids = object.columns.iter().map(|column| column.name.clone());
        self.named_records(ids.zip(object.values.iter().copied()))
    }

    fn records(&mut self, records: &[Json<'a>]) -> Result<(), InputError> {
        // One face from each of many photographs is saved just as all the faces in one are.
        if self.gatherer.columns.vector.is_none() && self.box_key(records).is_some() {
            return Err(self.error(Fault::FacesOrPhotographs(records.len())));
        }
        self.named_records(records.iter().map(|&record| (None, record)))
    }

    fn named_records(
        &mut self,
        records: impl ExactSizeIterator<Item = (Option<String>, Json<'a>)>,
    ) -> Result<(), InputError> {
        self.gatherer.expected_rows = records.len();
        let wanted = self.gatherer.columns.vector.as_deref();
        for (id, record) in records {
            self.move_to(record);
            let within = Within {
                label: Label {
                    id,
                    ..Label::default()
                },
                wanted,
                ..Within::default()
            };
            self.record(record, within)?;
            self.record += 1;
        }
        Ok(())
    }

    fn record(&mut self, value: Json<'a>, mut within: Within<'a>) -> Result<(), InputError> {
        within.depth += 1;
        if within.depth > MAX_DEPTH {
            return Err(self.error(Fault::TooDeep));
        }
        if let Some(object) = Object::parse(value, self.gatherer.columns) {
            return self.object(&object, within);
        }
        let Some(faces) = members(value) else {
            return self.vector(&[value], within);
        };
        let are_photographs = within.key.is_some() && within.label.id.is_some();
        let count = faces.len();
        let are_asked_for = are_photographs && self.gatherer.columns.id.is_some();
        if count != 1 && !are_asked_for {
            let fault = match within.id_key {
                Some(key) if are_photographs => Fault::SeveralPhotographs { count, key },
                _ => Fault::SeveralFaces(count),
            };
            return Err(self.error(fault));
        }
        for face in faces {
            self.record(face, within.clone())?;
        }
        Ok(())
    }

    fn object(&mut self, object: &Object<'a>, mut within: Within<'a>) -> Result<(), InputError> {
        let vector = object.vector(within.wanted);
        if within.id_key.is_none()
            && let Some(at) =
                object.id(vector.as_deref().unwrap_or_default(), self.gatherer.columns)
        {
            within.label.id = object.values[at].id();
            within.label.names_photograph = object.columns[at].has_photograph_name();
            within.id_key = object.columns[at].name.clone();
        }
        let mut fields = object.columns.iter().zip(&object.values);
        within.label.has_no_confidence |=
            fields.any(|(column, value)| column.is_confidence() && value.number() == Some(0.0));
        let keys = match vector {
            Ok(keys) => keys,
            Err(fault) => {
                // A database's one named vector may have any name.
                let only = object
                    .values
                    .first()
                    .filter(|_| object.values.len() == 1 && within.key.is_some());
                let inner = object
                    .wrapped()
                    .or(only.copied())
                    .ok_or_else(|| self.error(fault))?;
                return self.record(inner, within);
            }
        };
        if let [key] = keys[..] {
            within.key = object.columns[key].name.clone();
            within.wanted = None;
            return self.record(object.values[key], within);
        }
        self.vector(
            &keys
                .iter()
                .map(|&key| object.values[key])
                .collect::<Vec<_>>(),
            within,
        )
    }

    /// One list, or a value for each entry.
    fn vector(&mut self, values: &[Json<'_>], within: Within<'_>) -> Result<(), InputError> {
        self.entries.clear();
        let read = match values {
            [list] => append_list(list, &mut self.entries),
            _ => values.iter().try_for_each(|value| {
                value
                    .number()
                    .map(|entry| self.entries.push(entry))
                    .ok_or(CellFault::NotAllNumbers)
            }),
        };
        let Err(fault) = read else {
            let place = self.place();
            return self.gatherer.push(place, within.label, &self.entries);
        };
        let column = match within.key {
            Some(key) => format!("{key:?}"),
            None if matches!(fault, CellFault::Missing) => return Err(self.error(Fault::NoFace)),
            None => "the vector".to_owned(),
        };
        Err(self.error(Fault::Cell { column, fault }))
    }
}

/// What the objects around a value have said.
#[derive(Clone, Default)]
struct Within<'a> {
    label: Label,
    id_key: Option<String>,
    /// The key that the vector is under, once it is found.
    key: Option<String>,
    /// `--vector-columns`, until then.
    wanted: Option<&'a str>,
    depth: usize,
}
