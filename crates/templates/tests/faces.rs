//! Rounding faces for dedup, and reading them beside irises.

use std::path::PathBuf;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use veilmatch_templates::embedding::{Columns, unit_vector};
use veilmatch_templates::face::{FaceChoice, FaceSettings, Fuse, People, SQUARED_LENGTH};
use veilmatch_templates::iris::{Layout, ReadOptions, Synthesizer};
use veilmatch_templates::{InputError, Proportion};

const HALF: Proportion = Proportion::from_thousandths(500);

#[test]
fn every_honest_face_has_a_length_in_the_band() {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
    let entries: [fn(&mut Xoshiro256PlusPlus, usize) -> f64; 5] = [
        |rng, _| rng.random_range(-1.0..1.0),
        |rng, _| if rng.random() { 1.0 } else { -1.0 },
        |_, _| 0.25,
        |_, index| if index == 1 { -3e200 } else { 0.0 },
        |rng, index| {
            if index % 3 == 0 {
                rng.random_range(0.0..1e-200)
            } else {
                0.0
            }
        },
    ];
    for length in (2..70).chain([127, 128, 512, 1000, 1024, 4095, 4096]) {
        for entry in entries.repeat(4) {
            let raw: Vec<f64> = (0..length).map(|index| entry(&mut rng, index)).collect();
            let face = FaceSettings::new(length, HALF).face(&raw).unwrap();
            let excess = face.score(&face) - SQUARED_LENGTH;
            assert!(excess.abs() <= 1025, "{length}: {excess}");
            for (&rounded, exact) in face.entries().iter().zip(unit_vector(&raw).unwrap().iter()) {
                assert!((f64::from(rounded) - 1024.0 * exact).abs() < 1.01);
            }
        }
    }
}

#[test]
fn scores_are_within_two_thousandths_of_the_cosine() {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(2);
    for length in [64, 128, 512, 4096] {
        let settings = FaceSettings::new(length, HALF);
        for _ in 0..300 {
            let noise = rng.random_range(0.0..3.0);
            let first: Vec<f64> = (0..length).map(|_| rng.random_range(-1.0..1.0)).collect();
            let second: Vec<f64> = first
                .iter()
                .map(|entry| entry + noise * rng.random_range(-1.0..1.0))
                .collect();
            let [a, b] = [&first, &second].map(|raw| unit_vector(raw).unwrap());
            let cosine: f64 = a.iter().zip(b.iter()).map(|(a, b)| a * b).sum();
            let [a, b] = [first, second].map(|raw| settings.face(&raw).unwrap());
            let error = f64::from(a.score(&b)) / f64::from(SQUARED_LENGTH) - cosine;
            assert!(error.abs() < 0.002, "{length}: {error}");
        }
    }
}

#[test]
fn the_notice_gives_the_share_of_newcomers_who_are_flagged() {
    let mut settings = FaceSettings::new(128, HALF);
    assert!(
        settings
            .false_match_notice(10)
            .contains("Nobody has measured")
    );
    settings.false_match_rate = Some(1e-4);
    assert!(
        settings
            .false_match_notice(10_000)
            .contains("1 false match in 10000 pairs of faces, about 63% of")
    );
    assert!(settings.false_match_notice(100).contains("about 1.00% of"));
}

fn read(files: &[(&str, String)], choice: &FaceChoice) -> Result<People, InputError> {
    let folder = tempfile::tempdir().unwrap();
    let write = |(name, text): &(&str, String)| {
        std::fs::write(folder.path().join(name), text).unwrap();
        folder.path().join(name)
    };
    let paths: Vec<PathBuf> = files.iter().map(write).collect();
    People::read(&paths, ReadOptions::default(), &Columns::default(), choice)
}

fn open(threshold: Option<Proportion>) -> FaceChoice {
    FaceChoice::Open {
        threshold,
        fuse: Fuse::Either,
    }
}

fn vector(length: usize) -> String {
    let entries: Vec<_> = (0..length)
        .map(|index| format!("{:.2}", (index as f64).sin()))
        .collect();
    entries.join(",")
}

/// A person's two eyes, with these other fields before them.
fn with_eyes(fields: &str) -> String {
    let person = Synthesizer::new(Layout::OPEN_IRIS, 1).person(1);
    format!(
        "{{{fields}{}\n",
        &serde_json::to_string(&person).unwrap()[1..]
    )
}

#[test]
fn faces_come_beside_irises_alone_or_as_a_table() {
    let face = vector(32);
    let files = [
        (
            "people.jsonl",
            format!(
                "{{\"ID\":\"a\",\"Face\":[{face}]}}\n{}",
                with_eyes(&format!("\"face\":[{face}],"))
            ),
        ),
        ("named.csv", format!("id,embedding\nc,\"[{face}]\"\n")),
        ("bare.json", format!("[[{face}],[{face}]]")),
        ("eyes.jsonl", with_eyes("\"face\":null,")),
    ];
    let all = read(&files, &open(Some(HALF))).unwrap();
    let parts: Vec<_> = all
        .people
        .iter()
        .map(|person| {
            (
                &*person.id,
                person.present_eyes().count(),
                person.face.is_some(),
            )
        })
        .collect();
    let both = "synthetic-0001";
    assert_eq!(
        parts,
        [
            ("a", 0, true),
            (both, 2, true),
            ("c", 0, true),
            ("0", 0, true),
            ("1", 0, true),
            (both, 2, false)
        ]
    );
    assert!(
        all.people[..5]
            .iter()
            .all(|person| person.face == all.people[0].face)
    );
}

#[test]
fn no_face_and_no_iris_is_dropped_or_matched_by_a_guess() {
    let face = vector(32);
    let beside_eyes = with_eyes(&format!("\"face\":[{face}],"));
    let cases = [
        (
            beside_eyes.clone(),
            open(None),
            "line 1: faces need a cosine threshold",
        ),
        (
            format!("{face}\n{face}\n"),
            open(None),
            "faces need a cosine threshold",
        ),
        (beside_eyes.clone(), FaceChoice::Refused, "takes no faces"),
        (
            with_eyes("\"face\":\"me.jpg\","),
            open(Some(HALF)),
            "must be a flat list of numbers",
        ),
        (
            format!("{beside_eyes}{{\"id\":\"b\",\"face\":[{}]}}", vector(31)),
            open(Some(HALF)),
            "line 2: mixed lengths",
        ),
        (
            r#"{"id":"b","face":[0,0,0]}"#.to_owned(),
            open(Some(HALF)),
            "line 1",
        ),
        (
            format!("{{\"id\":\"b\",\"face\":[{}]}}", vector(4097)),
            open(Some(HALF)),
            "2 to 4096 entries",
        ),
        (
            format!("{{\"id\":\"b\",\"profile\":\"/etc/other\",\"face\":[{face}]}}"),
            open(None),
            "need a cosine threshold",
        ),
        (
            format!("{{\"id\":\"b\",\"profile\":\"dlib\",\"face\":[{face}]}}"),
            open(Some(HALF)),
            "without whose centre",
        ),
        (
            format!("{{\"id\":\"b\",\"face\":[{face}]}}\n{{\"face\":[{face}]}}"),
            open(Some(HALF)),
            "has no id",
        ),
        (
            format!("id,mask_codes,embedding\nb,AAAA,\"[{face}]\"\n"),
            open(Some(HALF)),
            "not valid JSON",
        ),
        // As embeddings this could be read, but without its irises.
        (
            beside_eyes.replacen("\"left\"", "\"other\"", 1),
            open(Some(HALF)),
            "holds a template",
        ),
    ];
    for (text, choice, cause) in cases {
        let error = read(&[("people", text)], &choice).unwrap_err().to_string();
        assert!(error.contains(cause), "{cause}: {error}");
    }
}

#[test]
fn a_file_may_name_the_built_in_profile() {
    let text = format!(
        "{{\"id\":\"a\",\"profile\":\"dlib\",\"face\":[{}]}}",
        vector(128)
    );
    let files = [("people.jsonl", text)];
    let dlib = read(&files, &open(None)).unwrap().faces.unwrap();
    assert!(dlib.centre.is_some() && dlib.threshold == Proportion::from_thousandths(647));

    let other = FaceSettings {
        model: Some("facenet".to_owned()),
        ..dlib
    };
    let error = read(&files, &FaceChoice::Settled(other)).unwrap_err();
    assert!(
        error.to_string().contains("the model in use is facenet"),
        "{error}"
    );
}
