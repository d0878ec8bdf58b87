//! A known gallery, written in random ordinary forms, comes back exactly or is refused.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use serde_json::{Map, Value, json};

use crate::{gallery, ids, joined, read, rows};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Id {
    None,
    Name,
    Number,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Vector {
    Columns,
    List,
    QuotedList,
}

#[derive(Clone, Debug)]
struct Form {
    id: Id,
    vector: Vector,
    separator: &'static str,
    has_header: bool,
    has_title: bool,
    has_decimal_commas: bool,
    has_age: bool,
    is_reversed: bool,
    is_upper_case: bool,
    has_byte_order_mark: bool,
    line_end: &'static str,
    blank_row: Option<Index>,
}

prop_compose! {
    fn form()(
        id in select(&[Id::None, Id::Name, Id::Number][..]),
        vector in select(&[Vector::Columns, Vector::List, Vector::QuotedList][..]),
        separator in select(&[",", ", ", ";", "\t", "|", " "][..]),
        line_end in select(&["\n", "\r\n", "\r"][..]),
        [has_header, has_title, has_decimal_commas, has_age, is_reversed, is_upper_case, has_byte_order_mark] in any::<[bool; 7]>(),
        blank_row in any::<Option<Index>>(),
    ) -> Form {
        Form { id, vector, separator, has_header, has_title, has_decimal_commas, has_age, is_reversed, is_upper_case, has_byte_order_mark, line_end, blank_row }
    }
}

impl Form {
    fn id(&self, person: usize) -> Option<String> {
        match self.id {
            Id::None => None,
            Id::Name => Some(format!("p{person}")),
            Id::Number => Some((1001 + 7 * person).to_string()),
        }
    }

    fn line(&self, id: Option<String>, age: String, vector: Vec<String>) -> String {
        let mut cells: Vec<String> = id
            .into_iter()
            .chain(self.has_age.then_some(age))
            .chain(vector)
            .collect();
        if self.is_reversed && self.has_header {
            cells.reverse();
        }
        cells.join(self.separator)
    }

    fn header(&self, length: usize) -> String {
        let vector = match self.vector {
            Vector::Columns => (0..length).map(|number| format!("e{number}")).collect(),
            _ => vec!["embedding".to_owned()],
        };
        let header = self.line(
            self.id(0).map(|_| "id".to_owned()),
            "age".to_owned(),
            vector,
        );
        if self.is_upper_case {
            header.to_uppercase()
        } else {
            header
        }
    }

    /// The table, in which the person `absent` has no vector.
    fn write(&self, faces: &[Vec<f64>], absent: Option<usize>) -> String {
        let mut lines = Vec::new();
        for (person, face) in faces.iter().enumerate() {
            let point = if self.has_decimal_commas { "," } else { "." };
            let entries: Vec<String> = face
                .iter()
                .map(|entry| format!("{entry:.6}").replace('.', point))
                .collect();
            let mut vector = match self.vector {
                Vector::Columns => entries,
                Vector::List => vec![format!("[{}]", entries.join(","))],
                Vector::QuotedList => vec![format!("\"[{}]\"", entries.join(", "))],
            };
            if absent == Some(person) {
                vector.fill("NA".to_owned());
            }
            lines.push(self.line(self.id(person), (30 + 9 * person).to_string(), vector));
        }
        if let Some(blank) = self.blank_row {
            lines.insert(blank.index(lines.len() + 1), String::new());
        }
        let title = self
            .has_title
            .then(|| format!("Faces at the north gate{}", self.line_end));
        let header = self.has_header.then(|| self.header(faces[0].len()));
        let mark = if self.has_byte_order_mark {
            "\u{feff}"
        } else {
            ""
        };
        mark.to_owned() + &joined(title.into_iter().chain(header).chain(lines), self.line_end)
    }

    /// Whether the file says all that is needed to read it.
    fn is_plain(&self) -> bool {
        let commas_clash = self.vector != Vector::Columns || self.separator.starts_with(',');
        let is_one_column = self.vector != Vector::Columns && self.id(0).is_none() && !self.has_age;
        let may_have_null = is_one_column && self.blank_row.is_some();
        self.has_header && !may_have_null && !(self.has_decimal_commas && commas_clash)
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 3000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_table_comes_back_exactly_or_is_refused(form in form(), people in 1..6usize, length in select(&[16, 64, 100, 128][..]), seed: u64) {
        let faces = gallery(people, length, seed);
        match read(form.write(&faces, None)) {
            Ok(found) => {
                prop_assert!(rows(&found) == faces);
                let expected: Vec<String> = (0..people).filter_map(|person| form.id(person)).collect();
                // With no header, nothing tells an age from an id.
                prop_assert!(ids(&found) == expected || form.has_age && !form.has_header);
            }
            Err(error) => prop_assert!(!form.is_plain(), "{}", error),
        }
    }

    #[test]
    fn a_table_with_a_missing_vector_is_refused(form in form(), people in 1..6usize, absent: Index, seed: u64) {
        prop_assume!(people > 1 || form.has_header);
        prop_assert!(read(form.write(&gallery(people, 32, seed), Some(absent.index(people)))).is_err());
    }

    #[test]
    fn records_come_back_exactly(
        id_key in select(&["id", "ID", "name", "label", "person_id"][..]),
        vector_key in select(&["embedding", "Embedding", "descriptor", "vector", "values", "face_encoding"][..]),
        wrapper in select(&["", "lines", "results", "data", "points"][..]),
        [is_batched, is_indented, has_box]: [bool; 3],
        people in 1..6usize,
        length in select(&[2, 16, 128][..]),
        seed: u64,
    ) {
        let faces = gallery(people, length, seed);
        let names: Vec<String> = (0..people).map(|person| format!("p{person}")).collect();
        let record = |(name, face): (&String, &Vec<f64>)| {
            let mut fields = Map::from_iter([(id_key.to_owned(), json!(name))]);
            fields.insert(vector_key.to_owned(), if is_batched { json!([face]) } else { json!(face) });
            fields.extend(has_box.then(|| ("bbox".to_owned(), json!([50, 200, 210, 40]))));
            Value::Object(fields)
        };
        let records: Vec<Value> = names.iter().zip(&faces).map(record).collect();
        let documents = match wrapper {
            "" => vec![json!(records)],
            "lines" => records,
            key => vec![json!({key: records, "status": "ok"})],
        };
        let write = |document| if is_indented { format!("{document:#}") } else { format!("{document}") };
        let found = read(joined(documents.iter().map(write), "\r\n")).map_err(TestCaseError::fail)?;
        prop_assert!(rows(&found) == faces);
        prop_assert_eq!(ids(&found), names);
    }
}
