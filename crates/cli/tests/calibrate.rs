//! `veilmatch calibrate`.

mod common;

use common::{Sandbox, shared_data};
use serde_json::json;

#[test]
fn real_faces_give_the_known_error_counts() {
    let Some(data) = shared_data("face") else { return };
    let (sandbox, labels) = (Sandbox::new(), data.join("labels.csv").display().to_string());
    for (file, threshold, errors) in [("orl_128.npy", "0.94", [4, 31]), ("orl_512.npy", "0.47", [0, 8])] {
        let file = data.join(file).display().to_string();
        let arguments =
            ["calibrate", "face", &file, "--labels", &labels, "--threshold", threshold, "--plot", "plot.svg"];
        let report = sandbox.json(&arguments).remove(0);
        assert_eq!([&report["given"]["false_matches"], &report["given"]["false_non_matches"]], errors);
        assert_eq!(
            [&report["genuine_pairs"], &report["impostor_pairs"], &report["quantisation_changes"]["gate"]],
            [1125, 30_000, 0]
        );
        assert!((15..30).contains(&report["recommended"]["false_matches"].as_u64().unwrap()));
        assert!(
            sandbox.ok(&[&arguments[..], &["--gallery-size", "1000"]].concat()).contains("too small to tell")
        );
        assert!(std::fs::read_to_string(sandbox.path("plot.svg")).unwrap().contains("cosine similarity"));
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
        sandbox.json(&["dedup", "run", "people.jsonl", "--layout", "8x128x2", "--threshold", threshold])
    };
    let lines = run("0.345");
    let rows: String = lines
        .iter()
        .rev()
        .map(|line| line["id"].as_str().unwrap())
        .map(|id| format!("{id};{}\r\n", &id[id.len() - 4..]))
        .collect();
    sandbox.write("labels.csv", format!("\u{feff}Our sample\r\n\r\nID;Person\r\n{rows}"));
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
        [&report["given"]["threshold"], &report["recommended"]["false_matches"]],
        [&json!(0.345), &json!(0)]
    );
    assert_eq!(run(&report["recommended"]["threshold"].to_string()), lines);

    sandbox.write("labels.csv", "id,person\nsomeone,1\n");
    assert!(sandbox.fails(2, &arguments).contains("no row starts with the id synthetic-0001"));
}

#[test]
fn one_face_under_two_labels_is_named_as_the_cause() {
    let sandbox = Sandbox::new();
    sandbox.write("faces.csv", "0.5,0.1\n0.5,0.1\n0.4,0.2\n-0.3,0.9\n0.1,-0.7\n");
    sandbox.write("labels.csv", "a\nb\na\nc\nd\n");
    assert!(
        sandbox
            .line("calibrate face faces.csv --labels labels.csv --false-match-rate 0.4")
            .contains("under two labels")
    );
}
