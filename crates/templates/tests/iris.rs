//! Reading iris files, and matching them as open-iris does.

use std::path::Path;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use veilmatch_templates::iris::{
    Distance, Layout, Person, ReadOptions, Rules, Synthesizer, Template, read_people,
};

fn read_with(text: impl AsRef<[u8]>, options: ReadOptions) -> Result<Vec<Person>, String> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("scan.json");
    std::fs::write(&path, text).unwrap();
    read_people(&[path], options)
        .map(|(_, people)| people)
        .map_err(|error| error.to_string())
}

fn read(text: impl AsRef<[u8]>) -> Result<Vec<Person>, String> {
    read_with(text, ReadOptions::default())
}

fn eye(layout: Layout, number: usize) -> (Option<Template>, String) {
    let [eye, _] = Synthesizer::new(layout, 1).person(number).eyes;
    let json = serde_json::to_string(&eye).unwrap();
    (eye, json)
}

#[test]
#[ignore = "reads real templates from ../shared/data"]
fn distances_equal_those_of_open_iris() {
    let data = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/data/iris");
    let table = std::fs::read_to_string(data.join("expected_distances.csv")).unwrap();
    let load = |name: &str| {
        read_people(&[data.join(format!("{name}.json"))], ReadOptions::default())
            .unwrap()
            .1
            .remove(0)
            .eyes[0]
            .take()
            .unwrap()
    };
    let ratio = |distance: Distance| f64::from(distance.differing) / f64::from(distance.common);
    let rows: Vec<Vec<&str>> = table
        .lines()
        .skip(1)
        .map(|row| row.split(',').collect())
        .collect();
    assert_eq!(rows.len(), 29);
    for row in rows {
        let probe = load(row[0]);
        let record = load(row[1]);
        let least = |probe: &Template| {
            (-15..=15)
                .map(|shift| ratio(probe.distance(&record, shift)))
                .fold(1.0, f64::min)
        };
        assert_eq!(
            probe.distance(&record, row[3].parse().unwrap()),
            Distance {
                differing: row[4].parse().unwrap(),
                common: row[5].parse().unwrap()
            }
        );
        assert_eq!(
            [least(&probe), least(&probe.mirrored())],
            [row[2], row[6]].map(|value| value.parse::<f64>().unwrap()),
            "{row:?}"
        );
    }
}

#[test]
fn packing_is_most_significant_bit_first_by_row_then_column() {
    let eye = Template::from_packed(
        "2x3x2".parse().unwrap(),
        &[0b0001_0000, 0b0010_0000],
        &[0xff, 0xf0],
    )
    .unwrap();
    let set: Vec<_> = (0..3)
        .flat_map(|column| (0..4).map(move |channel| (column, channel)))
        .filter(|&(c, k)| eye.bit(c, k).0)
        .collect();
    assert_eq!(set, [(1, 1), (2, 2)]);
    assert_eq!(*eye.to_packed()[0], [0b0001_0000, 0b0010_0000]);
}

#[test]
fn every_input_form_gives_the_same_person() {
    let (left, l) = eye(Layout::OPEN_IRIS, 1);
    let (right, r) = eye(Layout::OPEN_IRIS, 2);
    let whole = |eye: &str| {
        let side = if eye == l { "left" } else { "right" };
        format!(
            r#"{{"error": null, "iris_template": {eye}, "metadata": {{"eye_side": "{side}"}}}}"#
        )
    };
    let clean = format!(r#"{{"id":"7","left":{l},"right":{r}}}"#);
    let forms = [
        format!("\u{feff}\r\n{clean}\r\n\r\n"),
        format!("[\n {clean}\n]"),
        clean
            .replace(',', ",\n  ")
            .replace('/', "\\/")
            .replace('=', ""),
        format!(
            r#"{{"Right":{r}, "ID":7, "site":"north", "LEFT":{}}}"#,
            l.replace("iris_codes", "Iris_Codes")
        ),
        format!(r#"{{"id":"7","left":{},"right":{}}}"#, whole(&l), whole(&r)),
    ];
    for form in forms {
        let [person] = &read(form).unwrap()[..] else {
            panic!("not one person")
        };
        assert_eq!(
            (person.id.as_str(), &person.eyes),
            ("7", &[left.clone(), right.clone()])
        );
    }
    for bare in [
        l.clone(),
        whole(&l),
        format!(r#"{{"left":{l},"right":null}}"#),
    ] {
        let person = read(bare).unwrap().remove(0);
        assert_eq!(
            (person.id.as_str(), person.eyes),
            ("scan", [left.clone(), None])
        );
    }
    let people = read_with(
        format!("{l}\n{r}\n{r}\n{l}\n"),
        ReadOptions {
            alternating_eyes: true,
            ..ReadOptions::default()
        },
    )
    .unwrap();
    assert_eq!(
        (people[1].id.as_str(), &people[1].eyes),
        ("scan-2", &[right, left])
    );
}

#[test]
fn errors_name_the_place_and_the_cause() {
    let good = eye(Layout::OPEN_IRIS, 1).1;
    let other = eye(Layout::IRIS_MPC, 1).1;
    let short = r#"{"iris_codes":"AAAA","mask_codes":"AAAA"}"#;
    let person = |eye: &str| format!(r#"{{"id":"b","right":{eye}}}"#);
    let cases = [
        (
            person(&good.replacen(":\"", ":\"!!!!", 1)),
            "right eye: iris_codes is not valid base64",
        ),
        (
            person(short),
            "right eye: wrong length: 3 bytes, where layout 16x256x4 has 2048",
        ),
        (
            person(&good.replacen(":\"", ":\"AAAA", 1)),
            "right eye: wrong length: iris_codes has 2051 bytes",
        ),
        (
            person(&other),
            "right eye: mixed layouts: this template is 16x200x4",
        ),
        (
            person(
                r#"{"error":{"error_type":"OcclusionError","message":"eye shut"},"iris_template":null}"#,
            ),
            "right eye: the capture failed: OcclusionError: eye shut",
        ),
        (
            person(r#"{"iris_codes":[[true]],"mask_codes":"AA"}"#),
            "right eye: iris_codes must be base64 text",
        ),
        (
            person(&good).replace("right", "rigth"),
            "\"rigth\" holds a template",
        ),
        (
            format!(r#"{{"id":"b","left":{good},"Left":{good}}}"#),
            "\"left\" is given twice",
        ),
        (
            person(&good).replace("\"b\"", "\"a\\u001b\""),
            "the id holds a control character",
        ),
        (format!(r#"{{"left":{good}}}"#), "the person has no \"id\""),
        (
            format!(r#"{{"id":"b","left":{good},"more":[{{"scan":{good}}}]}}"#),
            "\"more\" holds a template",
        ),
        (
            good.replacen('{', &format!(r#"{{"id":"b","right":{good},"#), 1),
            "\"iris_codes\" holds a template",
        ),
        (
            person(&good).replace("\"b\"", "NaN"),
            "NaN is not a usable number",
        ),
        (
            format!("[{} {}]", person(&good), person(&good)),
            "not valid JSON: expected `,` or `]`",
        ),
        (r#"{"id":"b"}"#.to_owned(), "expected a person"),
        (good.clone(), "the file has several templates without ids"),
        (person(&good)[..100].to_owned(), "not valid JSON"),
        ("[".repeat(100_000), "not valid JSON"),
    ];
    for (line, expected) in cases {
        let error = read(format!("{{\"id\":\"a\",\"left\":{good}}}\n\n{line}\n")).unwrap_err();
        assert!(
            error.contains(&format!("scan.json, line 3: {expected}")),
            "{error}"
        );
    }
    assert!(
        read(" \n")
            .unwrap_err()
            .ends_with("scan.json: the file is empty")
    );
    assert!(
        read(short)
            .unwrap_err()
            .contains("give the layout with --layout")
    );
    assert!(
        read_with(
            &good,
            ReadOptions {
                alternating_eyes: true,
                ..ReadOptions::default()
            }
        )
        .unwrap_err()
        .contains("no right one")
    );
}

#[test]
fn planted_duplicates_are_turned_noisy_and_found() {
    let layout = Layout::OPEN_IRIS;
    let rules = Rules {
        paired_masks: true,
        ..Rules::default()
    };
    let people: Vec<_> = Synthesizer::new(layout, 5).enrolments(60, 20).collect();
    let mut unturned = 0;
    for person in people
        .iter()
        .inspect(|person| rules.admit(layout, person).unwrap())
    {
        let Some((_, original)) = person.id.split_once("-again-") else {
            continue;
        };
        let original = &people[original.parse::<usize>().unwrap() - 1];
        assert!(rules.people_match(person, original));
        assert!(
            !Rules {
                threshold: "0.05".parse().unwrap(),
                ..rules
            }
            .people_match(person, original)
        );
        unturned += usize::from(
            Rules {
                rotations: 0,
                ..rules
            }
            .people_match(person, original),
        );
    }
    assert_eq!(
        people
            .iter()
            .filter(|person| person.id.contains("again"))
            .count(),
        20
    );
    assert!(unturned < 10);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_damaged_file_is_read_or_refused_by_name(at in 0..90usize, cut in 0..8usize, noise in r#"[\[\]{}",:\\ a-z0-9é\n]{0,6}"#) {
        let mut text = r#"{"id":"a","left":{"error":null,"iris_template":{"iris_codes":"AAA=","mask_codes":"//8="}}}        "#.to_owned();
        text.replace_range(at..at + cut, &noise);
        match read_with(text, ReadOptions { layout: "2x4x2".parse().ok(), ..ReadOptions::default() }) {
            Ok(people) => prop_assert!(people.iter().all(|person| person.present_eyes().count() == 1)),
            Err(error) => prop_assert!(error.contains("scan.json")),
        }
    }
}

#[test]
fn a_code_is_read_alike_with_or_without_escapes() {
    let (expected, json) = eye(Layout::OPEN_IRIS, 1);
    assert!(json.contains('/'));
    for text in [&json, &json.replace('/', "\\/"), &json.replace('/', "\\n/")] {
        assert_eq!(read(text).unwrap()[0].eyes[0], expected);
    }
    let error = read(json.replace('/', "\t/")).unwrap_err();
    assert!(error.contains("control character"), "{error}");
    let error = read(r#"{"iris_codes": 5, "mask_codes": "AA=="}"#).unwrap_err();
    assert!(error.contains("iris_codes must be base64 text"), "{error}");
}
