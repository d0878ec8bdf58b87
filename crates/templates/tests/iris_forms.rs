//! Known people, written in the forms that people use, come back exactly or are refused.

use std::fs;
use std::path::Path;

use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};
use veilmatch_templates::iris::{
    FaceField, IdFrom, Layout, Person, ReadOptions, Side, Synthesizer, Template, parse_records,
    read_people,
};

type Rng = Xoshiro256PlusPlus;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Form {
    PersonPerRecord,
    EyePerRecord,
    FilePerPerson,
    FolderWithSideNames,
    FolderWithSideFolders,
    FolderWithOneFileName,
    SideInFileName,
    FolderPerSide,
}

impl Form {
    const ALL: [Self; 8] = [
        Self::PersonPerRecord,
        Self::EyePerRecord,
        Self::FilePerPerson,
        Self::FolderWithSideNames,
        Self::FolderWithSideFolders,
        Self::FolderWithOneFileName,
        Self::SideInFileName,
        Self::FolderPerSide,
    ];

    /// The option that a form needs, if its paths can be read in two ways.
    fn id_from(self) -> Option<IdFrom> {
        match self {
            Self::FolderWithSideFolders | Self::FolderWithOneFileName => Some(IdFrom::Folder),
            Self::SideInFileName => Some(IdFrom::FileWithoutSide),
            Self::FolderPerSide => Some(IdFrom::File),
            _ => None,
        }
    }
}

fn write(path: &Path, text: &str) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}

fn side_word(side: Side, rng: &mut Rng) -> &'static str {
    let words = [
        ["left", "Left", "L", "left_eye", "OS"],
        ["right", "RIGHT", "r", "RightEye", "od"],
    ];
    words[side as usize].choose(rng).unwrap()
}

fn template(eye: &Template, rng: &mut Rng) -> Value {
    let spell = |(name, text): &(&str, _)| {
        let text: &str = std::ops::Deref::deref(text);
        match rng.random_range(0..4) {
            0 => (name.to_uppercase(), text.trim_end_matches('=').to_owned()),
            1 => (
                name.replace("_c", "C"),
                format!("{}\n{}\n", &text[..76], &text[76..]),
            ),
            _ => ((*name).to_owned(), text.to_owned()),
        }
    };
    Value::from_iter(eye.fields().iter().map(spell))
}

fn result(side: Side, eye: &Template, rng: &mut Rng) -> Value {
    let metadata = json!({"eye_side": side.name(), "offgaze_score": 1.5e-3, "note": "é } \"", "size": [640, 480]});
    json!({"error": null, "iris_template": template(eye, rng), "metadata": metadata})
}

fn any_eye(side: Side, eye: &Template, rng: &mut Rng) -> Value {
    if rng.random() {
        template(eye, rng)
    } else {
        result(side, eye, rng)
    }
}

fn both_eyes(person: &Person, rng: &mut Rng) -> Value {
    let mut record = if rng.random() {
        json!({"left": null, "right": null})
    } else {
        json!({"age": 31.5})
    };
    for (side, eye) in person.present_eyes() {
        record[side.name()] = any_eye(side, eye, rng);
    }
    record
}

fn text_of(records: &[Value], rng: &mut Rng) -> String {
    let each = |show: fn(&Value) -> String| records.iter().map(show).collect::<Vec<_>>();
    let text = match rng.random_range(0..4) {
        0 => each(Value::to_string).join("\n"),
        1 => each(|record| format!("{record:#}")).join("\n\n"),
        2 => json!(records).to_string(),
        _ => format!("{:#}\n", json!(records)),
    };
    match rng.random_range(0..6) {
        0 => format!("\u{feff}{text}"),
        1 => text.replace('\n', "\r\n"),
        2 => text.replace('/', "\\/"),
        _ => text,
    }
}

fn write_people(root: &Path, people: &[Person], form: Form, rng: &mut Rng) {
    let mut records = Vec::new();
    for person in people {
        let id = &person.id;
        let mut with_id = |mut record: Value, is_number: bool| {
            record["id"] = if is_number {
                id.parse().unwrap()
            } else {
                json!(id)
            };
            records.push(record);
        };
        let mut files = Vec::new();
        match form {
            Form::PersonPerRecord => with_id(both_eyes(person, rng), rng.random()),
            Form::FilePerPerson => files.push((format!("{id}.json"), both_eyes(person, rng))),
            Form::FolderWithOneFileName => {
                files.push((format!("{id}/irises.json"), both_eyes(person, rng)))
            }
            _ => {}
        }
        for (side, eye) in person.present_eyes() {
            let word = side_word(side, rng);
            let path = match form {
                Form::EyePerRecord => {
                    with_id(result(side, eye, rng), rng.random());
                    continue;
                }
                Form::FolderWithSideNames => format!("{id}/{word}.json"),
                Form::FolderWithSideFolders => format!("{id}/{word}/scan.json"),
                Form::SideInFileName => format!("{id}_{word}.json"),
                Form::FolderPerSide => format!("{}/{id}.json", side.name()),
                _ => continue,
            };
            files.push((path, any_eye(side, eye, rng)));
        }
        for (path, record) in files {
            write(&root.join(path), &text_of(&[record], rng));
        }
    }
    if !records.is_empty() {
        write(&root.join("people.json"), &text_of(&records, rng));
    }
}

fn assert_same(mut found: Vec<Person>, expected: &[Person], case: &str) {
    found.sort_by(|first, second| first.id.cmp(&second.id));
    let parts = |people: &[Person]| {
        Vec::from_iter(
            people
                .iter()
                .cloned()
                .map(|person| (person.id, person.eyes)),
        )
    };
    assert_eq!(parts(&found), parts(expected), "{case}");
}

#[test]
fn known_people_in_random_forms_come_back_exactly_or_are_refused() {
    for seed in 0..240 {
        let rng = &mut Rng::seed_from_u64(seed);
        let form = Form::ALL[seed as usize % Form::ALL.len()];
        let layout: Layout = ["16x256x4", "16x200x4", "20x240x2", "8x128x3"]
            .choose(rng)
            .unwrap()
            .parse()
            .unwrap();
        // The long files are read in several pieces.
        let is_long =
            matches!(form, Form::PersonPerRecord | Form::EyePerRecord) && rng.random_bool(0.3);
        let count = if is_long { 150 } else { rng.random_range(2..6) };
        let synthesizer = Synthesizer::new(layout, seed);
        let person = |number: usize| {
            let mut eyes = synthesizer.person(number).eyes;
            if number > 0 && rng.random_bool(0.3) {
                eyes[rng.random_range(0..2)] = None;
            }
            Person {
                id: (1000 + number).to_string(),
                eyes,
                face: None,
            }
        };
        let people: Vec<Person> = (0..count).map(person).collect();
        let folder = tempfile::tempdir().unwrap();
        write_people(folder.path(), &people, form, rng);

        let case = format!("seed {seed}, {form:?}");
        let paths = match rng.random() {
            true => vec![folder.path().to_owned()],
            false => fs::read_dir(folder.path())
                .unwrap()
                .map(|entry| entry.unwrap().path())
                .collect(),
        };
        let options = ReadOptions::from(Some(layout));
        match read_people(&paths, options) {
            Ok((_, found)) => assert_same(found, &people, &case),
            Err(error) => {
                assert!(
                    form.id_from().is_some() && error.to_string().contains("--id-from"),
                    "{case}: {error}"
                );
            }
        }
        let settled = read_people(
            &paths,
            ReadOptions {
                id_from: form.id_from(),
                ..options
            },
        );
        assert_same(settled.expect(&case).1, &people, &case);
    }
}

#[test]
fn a_long_file_names_the_line_and_is_not_taken_for_whole_when_it_is_cut_short() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("people.json");
    let mut record = json!(Synthesizer::new(Layout::OPEN_IRIS, 1).person(1));
    let plain = record.to_string();
    record["photograph"] = json!("A".repeat(1 << 20));
    let start = format!("[\n{record},\n{}", format!("{plain},\n").repeat(98));
    let read = |text: &str| {
        write(&path, text);
        read_people(&[&path], ReadOptions::default()).map(|(_, people)| people.len())
    };
    assert_eq!(read(&format!("{start}{plain}]")).unwrap(), 100);
    for (end, expected) in [
        (&*plain, "line 101: not valid JSON: the list does not end"),
        (
            &plain[..3000],
            "line 101: not valid JSON: EOF while parsing a string at byte 3000 of",
        ),
        ("// more", "line 101: not valid JSON: take out the comment"),
        (
            "{\n\"id\" 1}",
            "line 101: not valid JSON: expected `:` at line 102 column 6",
        ),
        ("{\"id\":1}]", "line 101: expected a person"),
    ] {
        let error = read(&format!("{start}{end}")).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn paths_and_sides_that_disagree_are_refused() {
    let rng = &mut Rng::seed_from_u64(1);
    let eye = Synthesizer::new(Layout::OPEN_IRIS, 1).person(1).eyes[0]
        .clone()
        .unwrap();
    let bare = template(&eye, rng);
    let right = result(Side::Right, &eye, rng);
    let by_folder = ReadOptions {
        id_from: Some(IdFrom::Folder),
        ..ReadOptions::default()
    };
    let alternating = ReadOptions {
        alternating_eyes: true,
        ..ReadOptions::default()
    };
    let usual = ReadOptions::default();
    let cases = [
        (
            &["1/left.json"][..],
            right.clone(),
            usual,
            "stands as the left eye, but says that it is the right",
        ),
        (
            &["a.json"],
            json!({"left": right}),
            usual,
            "pass --ignore-eye-side",
        ),
        (
            &["a.json"],
            json!([right, right]),
            alternating,
            "pass --ignore-eye-side",
        ),
        (
            &["a.json"],
            json!({"iris_template": bare, "eye_side": 1}),
            usual,
            "eye_side is neither",
        ),
        (
            &["1/a.json", "1/b.json"],
            bare.clone(),
            by_folder,
            "are both the left eye of \"1\"",
        ),
        (
            &["1/L.json", "1/left.json"],
            bare.clone(),
            usual,
            "are both the left eye of \"1\"",
        ),
        (
            &["north/1/left.json", "south/1/right.json"],
            bare.clone(),
            usual,
            "is called \"1\" too",
        ),
        (
            &["k.json", "l.json"],
            bare.clone(),
            usual,
            "pass --id-from file or --id-from folder",
        ),
    ];
    for (files, record, options, expected) in cases {
        let folder = tempfile::tempdir().unwrap();
        files
            .iter()
            .for_each(|file| write(&folder.path().join(file), &record.to_string()));
        let error = read_people(&[folder.path()], options)
            .unwrap_err()
            .to_string();
        assert!(
            error.contains(expected) && error.contains(".json, line 1"),
            "{error}"
        );
    }
}

/// An eye of 4,096 bits whose first `ones` bytes of mask are set.
fn record(id: usize, code: &[u8], ones: usize) -> String {
    use base64::Engine;
    let encode = |bytes: &[u8]| base64::engine::general_purpose::STANDARD.encode(bytes);
    let mask = [vec![255; ones], vec![0; code.len() - ones]].concat();
    json!({"id": id, "left": {"iris_codes": encode(code), "mask_codes": encode(&mask)}}).to_string()
}

#[test]
fn masks_look_inverted_only_where_they_select_a_fill() {
    let rng = &mut Rng::seed_from_u64(1);
    let [first, second, fill]: [[u8; 512]; 3] = rng.random();
    let filled = |fill: &[u8], code: &[u8]| [&fill[..240], &code[240..]].concat();
    let noisy = first.map(|byte| byte ^ 1 << rng.random_range(0..8));
    let cases = [
        (
            "a shared fill",
            filled(&fill, &first),
            filled(&fill, &second),
            240,
            true,
        ),
        (
            "a blank fill",
            first.to_vec(),
            filled(&[0; 512], &second),
            240,
            true,
        ),
        ("strangers", first.to_vec(), second.to_vec(), 240, false),
        ("a copy", first.to_vec(), first.to_vec(), 240, false),
        (
            "a copy with masked bits cleared",
            first.to_vec(),
            filled(&first, &[0; 512]),
            240,
            false,
        ),
        (
            "another capture",
            first.to_vec(),
            filled(&noisy, &second),
            240,
            false,
        ),
        (
            "a mostly valid copy",
            first.to_vec(),
            [&first[..400], &second[400..]].concat(),
            400,
            false,
        ),
    ];
    for (case, first, second, ones, is_refused) in cases {
        let records = [record(1, &first, ones), record(2, &second, ones)];
        let options = ReadOptions::from("16x128x2".parse().ok());
        match parse_records(&records, options, FaceField::Ignored) {
            Ok(_) => assert!(!is_refused, "{case}"),
            Err(error) => {
                assert!(
                    is_refused && error.to_string().contains("may be inverted"),
                    "{case}: {error}"
                )
            }
        }
        for (invert_mask, valid_bytes) in [(false, ones), (true, 512 - ones)] {
            let mut people = parse_records(
                &records,
                ReadOptions {
                    invert_mask: Some(invert_mask),
                    ..options
                },
                FaceField::Ignored,
            )
            .unwrap()
            .people;
            assert_eq!(people[1].1[0].take().unwrap().valid_bits(), 8 * valid_bytes);
        }
    }
}
