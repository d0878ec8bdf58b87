//! Iris files as users bring them, and the settings that go with them.

mod common;

use std::fs;

use common::Sandbox;
use common::cluster::Cluster;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};
use veilmatch::templates::iris::{Layout, Synthesizer, Template};

const PROFILE: &str =
    "format = 'veilmatch-profile-1'\nmodel = 'mine'\nlayout = '8x128x2'\nthreshold = 0.3\n";

fn eye(layout: &str, number: usize) -> Template {
    Synthesizer::new(layout.parse().unwrap(), 1)
        .person(number)
        .eyes[0]
        .take()
        .unwrap()
}

fn write_people(sandbox: &Sandbox, name: &str, people: &[(&str, Value)]) {
    sandbox.write(
        name,
        String::from_iter(
            people
                .iter()
                .map(|(id, eye)| format!("{}\n", json!({"id": id, "left": eye}))),
        ),
    );
}

fn words(line: &str) -> Vec<&str> {
    line.split(' ').collect()
}

/// Each person's id, with the id that they match or else their status.
fn outcomes(sandbox: &Sandbox, line: &str) -> String {
    let outcome = |answer: &Value| {
        let said = answer["matches"][0].as_str().or(answer["status"].as_str());
        format!("{}:{}", answer["id"].as_str().unwrap(), said.unwrap())
    };
    Vec::from_iter(sandbox.json(&words(line)).iter().map(outcome)).join(" ")
}

fn assert_refused(sandbox: &Sandbox, line: &str, expected: &str) {
    let error = sandbox.fails(2, &words(line));
    assert!(error.contains(expected), "{line}: {error}");
}

#[test]
fn a_folder_names_the_person_whose_eyes_it_holds() {
    let sandbox = Sandbox::new();
    for (folder, number) in [(1, 1), (2, 2), (3, 1)] {
        for (root, file) in [("people", "left"), ("other", "scan")] {
            fs::create_dir_all(sandbox.path(&format!("{root}/{folder}"))).unwrap();
            sandbox.write(
                &format!("{root}/{folder}/{file}.json"),
                json!(eye("16x256x4", number)).to_string(),
            );
        }
    }
    for paths in [
        "people",
        "people/1 people/2/ people/3/.",
        "people/1/left.json people/2/left.json people/3/left.json",
        "other --id-from folder",
    ] {
        assert_eq!(
            outcomes(&sandbox, &format!("dedup run {paths}")),
            "1:enrolled 2:enrolled 3:1"
        );
    }
    for paths in ["other", "other/1 other/2"] {
        assert_refused(&sandbox, &format!("dedup run {paths}"), "--id-from folder");
    }
}

#[test]
fn a_result_is_filed_under_the_side_that_it_states() {
    let sandbox = Sandbox::new();
    let eye = eye("16x256x4", 1);
    sandbox.write(
        "person.jsonl",
        json!({"id": "p1", "right": eye}).to_string(),
    );
    let result = json!({"error": null, "iris_template": eye, "metadata": {"eye_side": "right"}});
    sandbox.write("result.json", result.to_string());
    let line = "dedup run person.jsonl result.json --sides same";
    assert_eq!(outcomes(&sandbox, line), "p1:enrolled result:p1");
    assert_eq!(
        outcomes(&sandbox, &format!("{line} --ignore-eye-side")),
        "p1:enrolled result:enrolled"
    );
}

#[test]
fn a_new_layout_must_hold_the_rotations() {
    let sandbox = Sandbox::new();
    let eye = eye("20x512x1", 1);
    write_people(
        &sandbox,
        "usit",
        &[("a", json!(eye)), ("turned", json!(eye.rotated(7)))],
    );
    for command in ["run usit", "init . --local", "init . --cluster"] {
        let line = format!("dedup {command} --layout 10x2x512");
        assert_refused(&sandbox, &line, "has 2 columns, too few for 15 rotations");
        assert_refused(&sandbox, &line, "the layout is 20x512x1");
    }
    assert_eq!(
        outcomes(&sandbox, "dedup run usit --layout 20x512x1"),
        "a:enrolled turned:a"
    );
}

#[test]
fn a_cluster_that_has_more_rotations_than_columns_still_runs() {
    let mut cluster = Cluster::configured("32x8x2", &["--rotations", "4"]);
    cluster.edit("cluster.toml", |text| {
        text.replace("rotations = 4", "rotations = 15")
    });
    assert!(
        fs::read_to_string(cluster.path("cluster.toml"))
            .unwrap()
            .contains("rotations = 15")
    );
    cluster.start_all();
    cluster.line("synth iris --layout 32x8x2 --people 1 -o people");
    assert_eq!(
        outcomes(&cluster, "dedup enroll --config client.toml people"),
        "synthetic-0001:enrolled"
    );
}

#[test]
fn a_layout_that_is_too_long_is_told_the_limit_in_bits() {
    let sandbox = Sandbox::new();
    let expected = "it has 122880 bits, and dedup takes at most 32256 bits in 512 columns";
    assert_refused(&sandbox, "dedup run people --layout 48x512x5", expected);
    sandbox.line("dedup init . --cluster --layout 63x512x1");
}

/// As Masek's code writes it: 1 marks the noise, whose bits are the same for everyone.
fn with_noise_mask(iris: u64, noisy_columns: usize) -> Value {
    let layout: Layout = "20x240x2".parse().unwrap();
    let mut fill = Xoshiro256PlusPlus::seed_from_u64(0);
    let mut texture = Xoshiro256PlusPlus::seed_from_u64(iris);
    let as_text = |bit: &mut dyn FnMut(bool) -> bool| {
        json!(Template::from_fn(layout, |column, _| (
            bit(column < noisy_columns),
            true
        )))["iris_codes"]
            .take()
    };
    json!({
        "iris_codes": as_text(&mut |is_noise| if is_noise { fill.random() } else { texture.random() }),
        "mask_codes": as_text(&mut |is_noise| is_noise),
    })
}

#[test]
fn an_inverted_mask_is_named_and_can_be_inverted() {
    let sandbox = Sandbox::new();
    let line = "dedup run masek --layout 20x240x2";
    for (noisy_columns, as_written) in [
        (108, "a:enrolled b:a again:a"),
        (48, "a:rejected b:rejected again:rejected"),
    ] {
        let people = [("a", 1), ("b", 2), ("again", 1)]
            .map(|(id, iris)| (id, with_noise_mask(iris, noisy_columns)));
        write_people(&sandbox, "masek", &people);
        assert_refused(
            &sandbox,
            line,
            "masek, line 2: left eye: the mask may be inverted",
        );
        assert_eq!(
            outcomes(&sandbox, &format!("{line} --invert-mask")),
            "a:enrolled b:enrolled again:a"
        );
        assert_eq!(
            outcomes(&sandbox, &format!("{line} --keep-mask")),
            as_written
        );
    }
    write_people(&sandbox, "masek", &[("alone", with_noise_mask(1, 48))]);
    assert!(sandbox.line(line).contains("--invert-mask"));
}

#[test]
fn binary_files_are_named_by_their_format() {
    let sandbox = Sandbox::new();
    let starts: [(&[u8], &str); 3] = [
        (b"\x89PNG\r\n\x1a\n", "PNG"),
        (b"\x93NUMPY\x01\0", "npy"),
        (b"MATLAB 5.0 MAT-file", "MATLAB"),
    ];
    for (start, format) in starts {
        sandbox.write("code", [start, &[0, 255, 128, 0].repeat(100)].concat());
        let error = sandbox.fails(2, &["dedup", "run", "code"]);
        assert!(
            error.contains(format) && error.contains("from JSON") && !error.contains("UTF-8"),
            "{error}"
        );
    }
}

#[test]
#[cfg(target_os = "linux")]
fn work_that_will_not_fit_is_refused_with_the_size_that_it_needs() {
    let mut sandbox = Sandbox::new();
    let line = format!("{}\n", json!({"id": "a", "left": eye("16x256x4", 1)}));
    sandbox.write("people", line.repeat(12_000));
    fs::File::create(sandbox.path("long"))
        .unwrap()
        .set_len(3 << 30)
        .unwrap();
    sandbox.run_through(
        ["sh", "-c", "ulimit -v 2000000; exec \"$@\"", "sh"]
            .map(String::from)
            .into(),
    );
    assert_refused(
        &sandbox,
        "dedup run people",
        "shares of 12000 people: this needs 2.",
    );
    assert_refused(&sandbox, "dedup run long", "irises: this needs 3.");
}

#[test]
fn a_profile_stands_in_for_the_model_the_layout_and_the_threshold() {
    let sandbox = Sandbox::new();
    sandbox.write("profile", PROFILE);
    sandbox.write("strict", PROFILE.replace("0.3", "0.01"));
    sandbox.write("wider", PROFILE.replace("128", "256"));
    sandbox.write("renamed", PROFILE.replace("mine", "theirs"));
    sandbox.line("synth iris --layout 8x128x2 --people 2 --duplicates 1 -o people");
    assert!(
        sandbox
            .line("dedup run people --profile profile")
            .ends_with("1 enrolled, 1 duplicate\n")
    );
    assert!(
        sandbox
            .line("dedup run people --profile strict")
            .ends_with("2 enrolled\n")
    );
    assert_refused(
        &sandbox,
        "dedup run people --profile profile --threshold 0.2",
        "cannot be used with",
    );

    sandbox.line("dedup init by-profile --cluster --profile profile");
    sandbox.line("dedup init by-options --cluster --model mine --layout 8x128x2 --threshold 0.3");
    let terms = |folder: &str| {
        let text = fs::read_to_string(sandbox.path(&format!("{folder}/cluster.toml"))).unwrap();
        Vec::from_iter(
            text.lines()
                .filter(|line| !line.starts_with("id "))
                .map(str::to_owned),
        )
    };
    assert_eq!(terms("by-profile"), terms("by-options"));

    let mut cluster = Cluster::configured("8x128x2", &["--model", "mine", "--threshold", "0.3"]);
    cluster.start_all();
    let enroll = format!(
        "dedup enroll --config {} people --profile",
        cluster.path("client.toml").display()
    );
    assert!(
        sandbox
            .line(&format!("{enroll} profile"))
            .ends_with("1 enrolled, 1 duplicate\n")
    );
    for (profile, expected) in [
        ("strict", "threshold is 0.01"),
        ("wider", "layout is 8x256x2"),
        ("renamed", "theirs"),
    ] {
        assert_refused(&sandbox, &format!("{enroll} {profile}"), expected);
    }
    assert_refused(&sandbox, &format!("{enroll} dlib"), "is not the cluster's");
}

#[test]
#[cfg(unix)]
fn a_sealed_file_in_a_pipe_is_not_taken_for_sent() {
    let mut cluster = Cluster::started(&[]);
    cluster.line("synth iris --layout 8x128x2 --people 2 -o people");
    cluster.line("dedup seal --config client.toml people -o sealed");
    cluster.run_through(
        ["sh", "-c", "cat sealed | \"$@\"", "sh"]
            .map(String::from)
            .into(),
    );
    assert_refused(
        &cluster,
        "dedup submit --config client.toml /dev/stdin",
        "not a pipe",
    );
    assert!(
        cluster
            .line("dedup submit --config client.toml sealed")
            .ends_with("2 enrolled\n")
    );
}
