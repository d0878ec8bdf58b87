//! `veilmatch calibrate`.

mod common;

use common::faces::{alike_faces, write_sample};
use common::{Sandbox, shared_data};
use serde_json::json;
use veilmatch::templates::{FaceProfile, IrisProfile};

#[test]
#[ignore = "needs the real templates in ../shared/data"]
fn real_faces_give_the_known_error_counts() {
    let data = shared_data("face");
    let sandbox = Sandbox::new();
    let labels = data.join("labels.csv").display().to_string();
    for (file, threshold, errors) in [
        ("orl_128.npy", "0.94", [4, 31]),
        ("orl_512.npy", "0.47", [0, 8]),
    ] {
        let file = data.join(file).display().to_string();
        let arguments = [
            "calibrate",
            "face",
            &file,
            "--labels",
            &labels,
            "--threshold",
            threshold,
            "--plot",
            "plot.svg",
        ];
        let report = sandbox.json(&arguments).remove(0);
        assert_eq!(
            [
                &report["given"]["false_matches"],
                &report["given"]["false_non_matches"]
            ],
            errors
        );
        assert_eq!(
            [
                &report["genuine_pairs"],
                &report["impostor_pairs"],
                &report["quantisation_changes"]["gate"]
            ],
            [1125, 30_000, 0]
        );
        assert!((15..30).contains(&report["recommended"]["false_matches"].as_u64().unwrap()));
        assert!(
            sandbox
                .ok(&[&arguments[..], &["--gallery-size", "1000"]].concat())
                .contains("too small to tell")
        );
        assert!(
            std::fs::read_to_string(sandbox.path("plot.svg"))
                .unwrap()
                .contains("cosine similarity")
        );
    }
}

#[test]
fn irises_are_labelled_by_id_and_the_threshold_works_in_dedup() {
    let sandbox = Sandbox::new();
    sandbox.ok(&[
        "synth",
        "iris",
        "--people",
        "120",
        "--duplicates",
        "20",
        "--layout",
        "8x128x2",
        "-o",
        "people.jsonl",
    ]);
    let run = |threshold: &str| {
        sandbox.json(&[
            "dedup",
            "run",
            "people.jsonl",
            "--layout",
            "8x128x2",
            "--threshold",
            threshold,
        ])
    };
    let lines = run("0.345");
    let rows: String = lines
        .iter()
        .rev()
        .map(|line| line["id"].as_str().unwrap())
        .map(|id| format!("{id};{}\r\n", &id[id.len() - 4..]))
        .collect();
    sandbox.write(
        "labels.csv",
        format!("\u{feff}Our sample\r\n\r\nID;Person\r\n{rows}"),
    );
    let arguments = [
        "calibrate",
        "iris",
        "people.jsonl",
        "--labels",
        "labels.csv",
        "--layout",
        "8x128x2",
        "--false-match-rate",
        "0.0005",
    ];
    let report = sandbox.json(&arguments).remove(0);
    assert_eq!(
        [
            &report["given"]["threshold"],
            &report["recommended"]["false_matches"]
        ],
        [&json!(0.345), &json!(0)]
    );
    assert_eq!(run(&report["recommended"]["threshold"].to_string()), lines);

    sandbox.ok(&[
        &arguments[..],
        &["--save", "iris.toml", "--model", "encoder"],
    ]
    .concat());
    let profile = IrisProfile::load(sandbox.path("iris.toml")).unwrap();
    assert_eq!(profile.model.unwrap(), "encoder");
    assert_eq!(profile.layout.to_string(), "8x128x2");
    assert_eq!(json!(profile.threshold), report["recommended"]["threshold"]);

    sandbox.write("labels.csv", "id,person\nsomeone,1\n");
    assert!(
        sandbox
            .fails(2, &arguments)
            .contains("no row has the id synthetic-0001")
    );
}

#[test]
fn one_face_under_two_labels_is_named_as_the_cause() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "faces.csv",
        "0.5,0.1\n0.5,0.1\n0.4,0.2\n-0.3,0.9\n0.1,-0.7\n",
    );
    sandbox.write("labels.csv", "a\nb\na\nc\nd\n");
    assert!(
        sandbox
            .line("calibrate face faces.csv --labels labels.csv --false-match-rate 0.4")
            .contains("under two labels")
    );
}

#[test]
fn a_saved_profile_stops_the_mean_face_for_other_people() {
    let sandbox = Sandbox::new();
    write_sample(&sandbox, "fitted", 0..40);
    write_sample(&sandbox, "others", 40..140);
    let raw = sandbox
        .json_of("calibrate face others.csv --labels others.labels")
        .remove(0);
    assert!(
        raw["recommended"]["mean_face_match_rate"].as_f64().unwrap() > 0.5,
        "{raw}"
    );

    let text = sandbox
        .line("calibrate face fitted.csv --labels fitted.labels --save p.toml --model alike");
    assert!(
        text.contains("MEAN FACE PASSES") && text.contains("centred cosine"),
        "{text}"
    );
    let profile = FaceProfile::load(sandbox.path("p.toml")).unwrap();
    assert_eq!(profile.model.unwrap(), "alike");
    let report = sandbox
        .json_of("calibrate face others.csv --labels others.labels --profile p.toml")
        .remove(0);
    let given = &report["given"];
    assert_eq!(given["threshold"], profile.threshold);
    assert_eq!(given["false_non_matches"], 0);
    assert!(
        given["false_match_rate"].as_f64().unwrap() < 0.002,
        "{given}"
    );
    assert!(
        given["mean_face_match_rate"].as_f64().unwrap() < 0.05,
        "{given}"
    );
}

#[test]
#[ignore = "needs the ORL embeddings in shared/data"]
fn the_dlib_profile_holds_on_people_that_it_was_not_fitted_to() {
    let data = shared_data("face");
    let [sample, labels] =
        ["orl_128.npy", "labels.csv"].map(|name| data.join(name).display().to_string());
    let arguments = [
        "calibrate",
        "face",
        &sample,
        "--labels",
        &labels,
        "--profile",
        "dlib",
    ];
    let given = &Sandbox::new().json(&arguments)[0]["given"];
    assert!(
        given["mean_face_match_rate"].as_f64().unwrap() <= 1.0 / 200.0,
        "{given}"
    );
    assert!(
        given["false_non_match_rate"].as_f64().unwrap() <= 0.05,
        "{given}"
    );
    assert!(
        given["false_match_rate"].as_f64().unwrap() <= 0.0003,
        "{given}"
    );
}

#[test]
fn no_profile_is_saved_from_too_small_a_sample() {
    let sandbox = Sandbox::new();
    for (people, cause) in [(4, "at least 5 people"), (8, "--false-match-rate")] {
        write_sample(&sandbox, "few", 0..people);
        let arguments = [
            "calibrate",
            "face",
            "few.csv",
            "--labels",
            "few.labels",
            "--save",
            "p.toml",
        ];
        assert!(sandbox.fails(2, &arguments).contains(cause));
        assert!(!sandbox.path("p.toml").exists());
    }
}

#[test]
fn a_hamming_threshold_is_a_count() {
    let sandbox = Sandbox::new();
    write_sample(&sandbox, "bits", 0..40);
    let bits = |occasion| {
        let row = |face: Vec<f64>| {
            face.iter()
                .map(|&entry| u8::from(entry > 0.2))
                .collect::<Vec<_>>()
        };
        alike_faces(0..40, occasion).into_iter().map(row)
    };
    sandbox.write(
        "bits.json",
        json!((0..3).flat_map(bits).collect::<Vec<_>>()).to_string(),
    );
    let line = "calibrate face bits.json --labels bits.labels --metric hamming";
    sandbox.line(&format!("{line} --save p.toml"));
    assert_eq!(
        FaceProfile::load(sandbox.path("p.toml"))
            .unwrap()
            .threshold
            .fract(),
        0.0
    );
    for line in [
        line,
        "gate run --gallery bits.json --probes bits.json --metric hamming",
    ] {
        let line = format!("{line} --threshold 0.35");
        assert!(sandbox.refuses(&line).contains("is a count"));
    }
}

#[test]
fn a_fault_in_the_labels_names_their_file_and_column() {
    let sandbox = Sandbox::new();
    write_sample(&sandbox, "sample", 0..2);
    for (labels, cause) in [
        ("a\nb\nc\nd\ne\nf\n", "column 1: the sample needs"),
        ("a\nb\na\n", "column 1 holds 3"),
    ] {
        sandbox.write("labels.csv", labels);
        let message = sandbox.fails(
            2,
            &["calibrate", "face", "sample.csv", "--labels", "labels.csv"],
        );
        assert!(
            message.contains(&format!("error: labels.csv: {cause}")),
            "{message}"
        );
    }
}
