//! `veilmatch dedup run`, as a user calls it.

mod common;

use common::{Sandbox, shared_data};
use serde_json::json;

const SAMPLE: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/../../samples/synthetic-irises.jsonl"
);

#[test]
fn the_sample_shows_who_enrolled_twice() {
    let sandbox = Sandbox::new();
    let lines = sandbox.json(&["dedup", "run", SAMPLE]);
    for line in &lines {
        let id = line["id"].as_str().unwrap();
        let expected = match id.split_once("-again-") {
            Some((_, original)) => {
                json!({"id": id, "status": "duplicate", "matches": [format!("synthetic-{original}")]})
            }
            None => json!({"id": id, "status": "enrolled", "matches": []}),
        };
        assert_eq!(*line, expected);
    }
    assert!(
        sandbox
            .ok(&["dedup", "run", SAMPLE])
            .ends_with("\n9 enrolled, 3 duplicate\n")
    );
    assert_eq!(
        sandbox.json(&["dedup", "run", SAMPLE, SAMPLE]),
        [&lines[..], &lines[..]].concat()
    );
    assert!(
        sandbox
            .json(&["dedup", "run", SAMPLE, "--reveal", "bit"])
            .iter()
            .all(|line| line["matches"][0].is_null())
    );
    assert_eq!(
        sandbox.ok(&["synth", "iris", "--people", "12", "--duplicates", "3"]),
        std::fs::read_to_string(SAMPLE).unwrap()
    );
}

#[test]
#[ignore = "needs the real templates in ../shared/data"]
fn real_templates_of_one_eye_are_one_person() {
    let data = shared_data("iris");
    let sandbox = Sandbox::new();
    std::fs::create_dir(sandbox.path("scans")).unwrap();
    sandbox.write("scans/.DS_Store", "x");
    for version in ["1.9.5", "1.0.0", "1.2.0"] {
        std::fs::copy(
            data.join(format!("openiris_pipeline_v{version}.json")),
            sandbox.path(&format!("scans/v{version}.json")),
        )
        .unwrap();
    }
    let statuses = |options: &[&str]| {
        let lines = sandbox.json(&[&["dedup", "run", "scans"], options].concat());
        lines
            .iter()
            .map(|line| line["status"].as_str().unwrap())
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(statuses(&[]), "enrolled duplicate duplicate");
    assert_eq!(
        statuses(&["--threshold", "0.046"]),
        "enrolled duplicate enrolled"
    );
    assert_eq!(
        statuses(&["--threshold", "0.045"]),
        "enrolled enrolled enrolled"
    );
    assert_eq!(statuses(&["--paired-masks"]), "enrolled rejected rejected");
    assert_eq!(
        statuses(&["--min-valid", "0.75"]),
        "enrolled rejected rejected"
    );
    assert_eq!(
        statuses(&["--min-overlap", "0.73"]),
        "enrolled enrolled duplicate"
    );
}

#[test]
fn bad_input_and_usage_exit_with_2_and_say_why() {
    let sandbox = Sandbox::new();
    sandbox.write("empty.json", "");
    for (arguments, expected) in [
        (&["empty.json"][..], "empty.json: the file is empty"),
        (&[SAMPLE, "missing.json"], "missing.json: No such file"),
        (&[SAMPLE, "--threshold", "0.6"], "at most 0.5"),
        (&[SAMPLE, "--threshold", "0.3451"], "three decimals"),
        (&[SAMPLE, "--min-valid", "40"], "not between 0 and 1"),
        (
            &[SAMPLE, "--layout", "32x256x4"],
            "layout 32x256x4 is not supported",
        ),
        (&[SAMPLE, "--layout", "8x128x2"], "line 1: left eye"),
        (
            &[SAMPLE, "--layout", "8x128x3", "--mirror"],
            "mirror images need",
        ),
    ] {
        let error = sandbox.fails(2, &[&["dedup", "run"], arguments].concat());
        assert!(error.contains(expected), "{error}");
    }
}
