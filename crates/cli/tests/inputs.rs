//! Files of embeddings through the command: what is refused, and what the options settle.

mod common;

use common::Sandbox;
use serde_json::json;
use veilmatch::templates::embedding::FaceSynthesizer;

const RUN: &str =
    "gate run --gallery gallery --probes probe --reveal matches --setup none --metric";

/// A sandbox whose probe is of person 2, and whose gallery has a line for each of four people.
fn door(line: impl Fn(usize, &[f64]) -> String) -> Sandbox {
    let faces = FaceSynthesizer::new(128, 1);
    let sandbox = Sandbox::new();
    let gallery = faces.captures(0..4, 0).unwrap();
    let lines = gallery
        .rows()
        .enumerate()
        .map(|(person, face)| line(person, &face) + "\n");
    sandbox.write("gallery", lines.collect::<String>());
    sandbox.write(
        "probe",
        json!(*faces.captures(2..3, 1).unwrap().row(0)).to_string(),
    );
    sandbox
}

fn arguments(options: &str) -> Vec<&str> {
    RUN.split(' ').chain(options.split(' ')).collect()
}

fn spaced(face: &[f64]) -> String {
    face.iter().map(|entry| format!(" {entry}")).collect()
}

#[test]
fn the_options_settle_a_table_and_the_match_has_its_id() {
    let sandbox = door(|person, face| format!("{person}2.04 7{person}{}", spaced(face)));
    let message = sandbox.fails(2, &arguments("cosine --threshold 0.6"));
    assert!(
        message.contains("gallery, line 1: columns 1 and 2"),
        "{message}"
    );
    let decisions = sandbox.json(&arguments(
        "cosine --threshold 0.6 --id-column 2 --vector-columns 3-",
    ));
    assert_eq!(decisions[0]["ids"], json!(["72"]));
}

#[test]
fn what_is_no_embedding_is_refused_with_its_line() {
    let zero = door(|person, face| spaced(if person == 1 { &[0.0; 128] } else { face }));
    let message = zero.fails(2, &arguments("euclidean --threshold 1.04"));
    assert!(
        message.contains("gallery, line 2: it is a zero vector"),
        "{message}"
    );

    let quantise = |face: &[f64]| {
        face.iter()
            .map(|entry| (entry * 40.0).round() + 128.0)
            .collect::<Vec<_>>()
    };
    let message =
        door(|_, face| spaced(&quantise(face))).fails(2, &arguments("cosine --threshold 0.6"));
    assert!(
        message.contains("subtract the model's zero point"),
        "{message}"
    );
}

#[test]
#[cfg(target_os = "linux")]
fn a_file_beyond_the_address_space_is_refused_with_its_size() {
    let mut sandbox = door(|_, face| spaced(face));
    std::fs::File::options()
        .write(true)
        .open(sandbox.path("gallery"))
        .unwrap()
        .set_len(3 << 30)
        .unwrap();
    sandbox.run_through(
        ["sh", "-c", "ulimit -v 2000000; exec \"$@\"", "sh"]
            .map(String::from)
            .into(),
    );
    let message = sandbox.fails(2, &arguments("cosine --threshold 0.6"));
    assert!(
        message.contains("needs 3.0 GiB of memory, and the limit on address space"),
        "{message}"
    );
}
