//! Wherever an embedding enters the gate or login, it meets the same reader and the same checks.

mod common;

use common::Sandbox;
use common::door::Door;
use common::faces::write_faces;
use common::login::Login;
use serde_json::json;

/// What a quantised model gives before its zero point is subtracted.
fn write_uncentred(sandbox: &Sandbox) {
    let face = (0..512).map(|entry| f64::from(120 + entry % 17)).collect();
    write_faces(sandbox, "bytes.csv", &[face]);
}

#[test]
fn no_gate_command_takes_what_is_no_embedding() {
    let door = Door::configured("any");
    write_uncentred(&door);
    for line in [
        "gate run --gallery bytes.csv --probes probes.npy --metric cosine --threshold 0.6",
        "gate run --gallery gallery.npy --probes bytes.csv --metric cosine --threshold 0.6",
        "gate init other --local --gallery bytes.csv --metric cosine --threshold 0.6",
        "gate probe --config sensor.toml bytes.csv",
    ] {
        let message = door.refuses(line);
        assert!(
            message.contains("bytes.csv") && message.contains("zero point"),
            "{line}: {message}"
        );
    }
    door.edit("agent.toml", |text| {
        text.replace("gallery.npy", "bytes.csv")
    });
    let message = door.refuses("gate serve --config agent.toml");
    assert!(
        message.contains("bytes.csv") && message.contains("zero point"),
        "{message}"
    );
}

#[test]
fn no_login_command_takes_what_is_no_embedding() {
    let login = Login::for_faces();
    write_uncentred(&login);
    login.enrol("owner", &["enrolled.npy"]);
    for message in [
        login.refuses("login run --template bytes.csv --probes owner.npy --threshold 0.6"),
        login.refuses("login run --template owner.npy --probes bytes.csv --threshold 0.6"),
        login.enrol_with("other", &login.operator("invite", "other"), &["bytes.csv"]),
        login.verify("owner", &["bytes.csv"]),
    ] {
        assert!(
            message.contains("bytes.csv") && message.contains("zero point"),
            "{message}"
        );
    }
}

#[test]
fn a_door_with_a_fraction_of_a_hamming_count_still_starts() {
    let mut door = Door::unconfigured();
    door.write("gallery.csv", "0,1,1\n1,1,0\n");
    let init = format!(
        "gate init . --local --base-port {} --gallery gallery.csv --metric hamming",
        door.base_port
    );
    assert!(
        door.refuses(&format!("{init} --threshold 1.5"))
            .contains("is a count")
    );
    door.line(&format!("{init} --threshold 1"));
    door.edit("dealer.toml", |text| {
        text.replace("threshold = 1.0", "threshold = 1.5")
    });
    door.start("dealer");
    assert!(door.text("dealer.log").contains("for this threshold"));
}

#[test]
fn named_columns_serve_run_and_reach_the_agent() {
    let door = Door::unconfigured();
    door.write("staff.csv", "badge,age,x,y\n71,30,1,0\n72,31,0,1\n");
    door.write("probes.npy", "[[0.1, 2]]");
    let terms = "--gallery staff.csv --id-column badge --vector-columns x,y --metric cosine --threshold 0.8 --reveal matches";
    let lines = door.json_of(&format!("gate run --probes probes.npy {terms}"));
    assert_eq!(
        lines,
        [json!({"probe": 0, "match": true, "count": 1, "matches": [1], "ids": ["72"]})]
    );
    door.line(&format!(
        "gate init . --local --base-port {} {terms}",
        door.base_port
    ));
    assert_eq!(door.start_all().probe()[0]["matches"], json!([1]));
}

#[test]
fn work_that_would_not_fit_in_memory_is_refused() {
    let mut sandbox = Sandbox::new();
    sandbox.line("synth face --people 2000000 --length 2 -o gallery.npy");
    sandbox.line("synth face --people 10000 --length 2 -o sample.npy");
    sandbox.write("labels.csv", "a\nb\n".repeat(5000));
    sandbox.run_through(["prlimit", "--data=600000000"].map(String::from).into());
    for line in [
        "gate run --gallery gallery.npy --probes sample.npy --metric cosine --threshold 0.6",
        "calibrate face sample.npy --labels labels.csv",
    ] {
        let message = sandbox.refuses(line);
        assert!(message.contains("iB of memory"), "{message}");
    }
}
