//! The gate and login under a profile, with a model whose strangers all match unless it is centred.

mod common;

use std::fs;

use common::Sandbox;
use common::door::Door;
use common::faces::{alike_faces, write_faces, write_sample};
use common::login::Login;
use serde_json::Value;

/// Writes `p.toml`, `enrolled.csv`, and `probes.npy` with the owner, a stranger and the mean face.
/// Each probe also has a file of its own.
fn prepare(sandbox: &Sandbox) {
    write_sample(sandbox, "sample", 0..40);
    sandbox.line("calibrate face sample.csv --labels sample.labels --save p.toml --model alike");
    write_faces(sandbox, "enrolled.csv", &alike_faces(50..51, 0));
    let mut probes = alike_faces(50..52, 1);
    probes.push(vec![0.2; 128]);
    // Files are told apart by their contents, and a door's helper looks for this name.
    write_faces(sandbox, "probes.npy", &probes);
    for (name, probe) in ["owner.csv", "stranger.csv", "mean.csv"]
        .into_iter()
        .zip(probes)
    {
        write_faces(sandbox, name, &[probe]);
    }
}

fn flags(lines: &[Value], name: &str) -> Vec<bool> {
    lines.iter().map(|line| line[name] == true).collect()
}

#[test]
fn run_centres_raw_embeddings() {
    let sandbox = Sandbox::new();
    prepare(&sandbox);
    for (line, field) in [
        (
            "gate run --gallery enrolled.csv --probes probes.npy",
            "match",
        ),
        (
            "login run --template enrolled.csv --probes probes.npy",
            "accepted",
        ),
        (
            "login run --template enrolled.csv --probes probes.npy --scheme pairing",
            "accepted",
        ),
    ] {
        assert_eq!(
            flags(&sandbox.json_of(&format!("{line} --profile p.toml")), field),
            [true, false, false]
        );
        assert!(
            sandbox
                .refuses(&format!("{line} --profile p.toml --threshold 0.5"))
                .contains("cannot be used")
        );
    }
    let uncentred =
        sandbox.json_of("login run --template enrolled.csv --probes probes.npy --threshold 0.88");
    assert_eq!(flags(&uncentred, "accepted"), [true, false, true]);

    sandbox.line("synth face --people 1 -o long.npy");
    for line in [
        "gate run --gallery long.npy",
        "login run --template long.npy",
    ] {
        let message = sandbox.refuses(&format!("{line} --probes long.npy --profile dlib"));
        assert!(
            message.contains("long.npy") && message.contains("mixed lengths"),
            "{message}"
        );
    }
}

#[test]
fn a_door_centres_raw_embeddings_and_its_roles_agree_on_the_centre() {
    let door = Door::unconfigured();
    prepare(&door);
    door.line(&format!(
        "gate init . --local --base-port {} --gallery enrolled.csv --profile p.toml",
        door.base_port
    ));
    let door = door.start_all();
    assert_eq!(door.matches(), [true, false, false]);
    door.line("gate probe --config sensor.toml owner.csv --model alike");
    assert!(
        door.refuses("gate probe --config sensor.toml owner.csv --model other")
            .contains("from the model")
    );

    door.edit("sensor.toml", |text| text.replace("door.toml", "copy.toml"));
    let text = door.text("door.toml");
    let centre = text
        .lines()
        .find(|line| line.starts_with("centre"))
        .unwrap();
    let uncentred = text.replace(centre, "");
    for (copy, cause) in [
        (
            text.replace(centre, &format!("centre = {:?}", [0.01; 128])),
            "differ",
        ),
        (uncentred.replace("door-2", "door-1"), "differ"),
        (uncentred, "has a centre"),
    ] {
        door.write("copy.toml", copy);
        let (status, _, message) =
            door.run(&["gate", "probe", "--config", "sensor.toml", "stranger.csv"]);
        assert!(status != Some(0) && message.contains(cause), "{message}");
    }
    assert_eq!(door.events().len(), 4);
}

#[test]
fn a_device_keeps_its_servers_centre_and_is_bound_to_it() {
    let mut login = Login::unconfigured();
    prepare(&login);
    login.line(&format!(
        "login init . --address {} --profile p.toml",
        login.address
    ));
    login.start();
    for scheme in ["ristretto", "pairing"] {
        login.enrol(scheme, &["enrolled.csv", "--scheme", scheme]);
        let verdicts =
            ["owner.csv", "stranger.csv", "mean.csv"].map(|probe| login.verify(scheme, &[probe]));
        assert_eq!(verdicts, ["accepted", "rejected", "rejected"]);
    }
    assert_eq!(
        login.verify("ristretto", &["owner.csv", "--model", "alike"]),
        "accepted"
    );
    assert!(
        login
            .verify("ristretto", &["owner.csv", "--model", "other"])
            .contains("from the model")
    );
    let token = login.operator("invite", "other");
    assert!(
        login
            .enrol_with("other", &token, &["owner.csv", "--model", "other"])
            .contains("from the model")
    );

    // The centre follows the file's head and the key's label.
    let mut key = fs::read(login.path("ristretto")).unwrap();
    key[4096 + 1024] ^= 1;
    login.write("damaged", key);
    assert!(login.verify("damaged", &["owner.csv"]).contains("damaged"));

    let without = |name: &str, text: String| {
        text.lines()
            .filter(|line| !line.starts_with(name))
            .map(|line| format!("{line}\n"))
            .collect()
    };
    login.edit("server.toml", |text| without("centre =", text));
    assert!(
        login
            .enrol_with("other", &token, &["owner.csv"])
            .contains("centre is missing")
    );
    login.edit("server.toml", |text| without("centre_hash", text));
    login.start();
    assert!(
        login
            .verify("ristretto", &["owner.csv"])
            .contains("not valid")
    );
}

#[test]
fn an_iris_profile_gives_login_its_layout_and_threshold() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "p.toml",
        "format = 'veilmatch-profile-1'\nlayout = '8x128x2'\nthreshold = 0.3\n",
    );
    sandbox.line("login init . --profile p.toml --rotations 3");
    let settings = fs::read_to_string(sandbox.path("server.toml")).unwrap();
    assert!(
        ["8x128x2", "threshold = 0.3\n", "rotations = 3\n"]
            .iter()
            .all(|part| settings.contains(part))
    );
    assert!(
        sandbox
            .refuses("gate init door --local --gallery none --profile p.toml")
            .contains("for irises")
    );
}

#[test]
fn login_refuses_more_rotations_than_the_columns_hold_with_or_without_a_profile() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "p.toml",
        "format = 'veilmatch-profile-1'\nlayout = '10x2x512'\nthreshold = 0.3\n",
    );
    for line in [
        "login init site --layout 10x2x512",
        "login init site --profile p.toml",
        "login run --template none --probes none --profile p.toml",
    ] {
        let refusal = sandbox.refuses(line);
        assert!(refusal.contains("too few for 15 rotations"), "{refusal}");
    }
    sandbox.line("login init site --profile p.toml --rotations 1");
}

#[test]
fn init_refuses_a_high_cosine_threshold_with_no_centre() {
    let sandbox = Sandbox::new();
    write_faces(&sandbox, "gallery.csv", &alike_faces(0..2, 0));
    for (folder, line) in [
        (
            "door",
            "gate init door --local --gallery gallery.csv --metric cosine",
        ),
        ("site", "login init site --length 128"),
    ] {
        assert!(
            sandbox
                .refuses(&format!("{line} --threshold 0.81"))
                .contains("veilmatch calibrate")
        );
        assert!(!sandbox.path(folder).exists());
        sandbox.line(&format!("{line} --threshold 0.8"));
    }
    sandbox
        .line("gate init dots --local --gallery gallery.csv --metric dot --threshold 5 --bound 1");
}

#[test]
fn a_server_that_has_a_high_threshold_keeps_working() {
    let mut login = Login::configured(&["--length", "512", "--threshold", "0.5"]);
    login.edit("server.toml", |text| {
        text.replace("threshold = 0.5", "threshold = 0.94")
    });
    login.start();
    login.enrol("account", &["enrolled.npy"]);
    assert_eq!(login.verify("account", &["enrolled.npy"]), "accepted");
}
