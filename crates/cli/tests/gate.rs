//! `veilmatch gate`, in one process and as four.

mod common;

use std::collections::HashSet;
use std::fs;
use std::process::Command;

use common::door::{Door, SERVICES};
use serde_json::{Value, json};

const PROBE: [&str; 5] = ["gate", "probe", "--config", "sensor.toml", "probes.npy"];
const RETIRED: &str = "the dealer has changed its threshold";

#[test]
fn run_reveals_what_is_asked_and_refuses_bad_input_by_name() {
    let door = Door::configured("any");
    let run = |probes, metric, threshold| {
        [
            "gate",
            "run",
            "--gallery",
            "gallery.npy",
            "--probes",
            probes,
            "--metric",
            metric,
            "--threshold",
            threshold,
        ]
    };
    let first = |options: &[&str]| {
        door.json(&[&run("probes.npy", "cosine", "0.6")[..], options].concat())
            .remove(0)
    };
    assert_eq!(first(&[]), json!({"probe": 0, "match": true}));
    assert_eq!(
        first(&["--reveal", "count", "--setup", "none"]),
        json!({"probe": 0, "match": true, "count": 1})
    );
    assert_eq!(
        first(&["--reveal", "matches"]),
        json!({"probe": 0, "match": true, "count": 1, "matches": [2]})
    );
    assert!(
        door.ok(&run("probes.npy", "euclidean", "12"))
            .ends_with("0      yes\n1      no\n")
    );

    door.write("short.csv", "0.5,0.5\n");
    door.write("zero.json", json!(vec![0; 512]).to_string());
    for (arguments, expected) in [
        (&run("short.csv", "cosine", "0.6")[..], "mixed lengths"),
        (&run("zero.json", "cosine", "0.6"), "a zero vector"),
        (
            &run("probes.npy", "cosine", "-1.5"),
            "a similarity from -1 to 1",
        ),
        (
            &run("zero.json", "hamming", "3"),
            "gallery.npy, row 0: Hamming distance needs entries of 0 or 1",
        ),
        (&run("probes.npy", "mahalanobis", "3"), "needs a matrix"),
        (
            &[&run("probes.npy", "dot", "3")[..], &["--bound", "1"]].concat(),
            "outside the bound 1",
        ),
    ] {
        let error = door.fails(2, arguments);
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn the_verifier_alone_learns_results_of_many_sessions_at_once() {
    for (reveal, count, matches) in [
        ("any", json!(null), json!(null)),
        ("count", json!(1), json!(null)),
        ("matches", json!(1), json!([2])),
    ] {
        let door = Door::configured(reveal).start_all();
        let event = door.probe().remove(0);
        assert_eq!(
            [
                &event["match"],
                &event["count"],
                &event["matches"],
                &event["agent"]
            ],
            [&json!(true), &count, &matches, &json!("agent")]
        );
        // Together these use more than one stock's worth.
        std::thread::scope(|scope| {
            (0..8).for_each(|_| {
                drop(scope.spawn(|| (0..3).for_each(|_| assert_eq!(door.matches(), [true, false]))))
            })
        });
        assert_eq!(
            door.events()
                .iter()
                .map(|event| event["session"].to_string())
                .collect::<HashSet<_>>()
                .len(),
            50
        );
    }
}

#[test]
fn material_is_never_used_twice_after_crashes_and_restored_backups() {
    let mut door = Door::configured("any").start_all();
    assert_eq!(
        door.json(&["gate", "stock", "--config", "sensor.toml", "--queries", "4"]),
        [json!({"queries": 4})]
    );
    door.roles.remove("dealer");
    let shell = |door: &Door, script: &str| {
        assert!(
            Command::new("sh")
                .args(["-c", script])
                .current_dir(door.path(""))
                .status()
                .unwrap()
                .success()
        )
    };
    shell(
        &door,
        "cp -Rp sensor-stock sensor-copy && cp -Rp agent-stock agent-copy && cp -Rl sensor-stock sensor-links",
    );
    assert_eq!(door.matches(), [true, false]);
    door.start("agent");
    assert_eq!(door.matches(), [true, false]);

    for restore in [
        "rm -r sensor-stock && mv sensor-links sensor-stock",
        "rm -r *-stock && mv sensor-copy sensor-stock && mv agent-copy agent-stock",
    ] {
        door.roles.remove("agent");
        shell(&door, restore);
        door.start("agent");
        assert!(
            door.fails(1, &PROBE).contains("cannot reach"),
            "with nothing to use, it needs the dealer"
        );
    }
    assert_eq!(door.events().len(), 4);
    door.start("dealer");
    assert_eq!(door.matches(), [true, false]);

    // As after a snapshot of the sensor's whole disk: it has pieces that the agent has spent.
    shell(&door, "rm agent-stock/*/*/*");
    assert_eq!(door.matches(), [true, false]);
}

#[test]
fn changed_references_and_thresholds_retire_old_material() {
    let mut door = Door::configured("any").start_all();
    assert_eq!(door.matches(), [true, false]);
    door.ok(&[
        "synth", "face", "--people", "3", "--first", "3", "-o", "next.npy",
    ]);
    let date = fs::metadata(door.path("gallery.npy"))
        .unwrap()
        .modified()
        .unwrap();
    fs::File::open(door.path("next.npy"))
        .unwrap()
        .set_modified(date)
        .unwrap();
    fs::rename(door.path("next.npy"), door.path("gallery.npy")).unwrap();
    assert_eq!(door.matches(), [false, true]);

    tighten(&mut door);
    let error = door.fails(2, &["gate", "serve", "--config", "dealer.toml"]);
    // The sensor and the agent still have stock, and no door file has been edited.
    assert!(door.fails(1, &PROBE).contains(RETIRED));
    door.await_readiness("agent", "would not take a report");
    door.start("verifier");
    assert!(door.fails(1, &PROBE).contains(RETIRED));
    door.await_readiness("verifier", "threshold tag");
    assert_eq!(door.events().len(), 4);

    adopt_tag(&door, error.split('"').nth(1).unwrap());
    door.start("dealer");
    assert_eq!(door.matches(), [false, false]);
}

/// Stops the dealer, and gives it a threshold that no probe reaches.
fn tighten(door: &mut Door) {
    door.roles.remove("dealer");
    door.edit("dealer.toml", |text| {
        text.replace("threshold = 0.6", "threshold = 0.95")
    });
}

fn adopt_tag(door: &Door, tag: &str) {
    door.edit("door.toml", |text| {
        let old = text
            .lines()
            .find(|line| line.starts_with("threshold_tag"))
            .unwrap();
        text.replace(old, &format!("threshold_tag = \"{tag}\""))
    });
}

#[test]
fn a_verifier_that_was_down_learns_the_new_threshold_before_it_listens() {
    let mut door = Door::configured("any").start_all();
    assert_eq!(door.matches(), [true, false]);
    door.roles.remove("verifier");
    tighten(&mut door);
    // The dealer's own announcements go astray, so only the verifier's question can help.
    door.write(
        "dealer-door.toml",
        misdirect_verifier(&door, &door.text("door.toml")),
    );
    door.edit("dealer.toml", |text| {
        text.replace("door.toml", "dealer-door.toml")
    });
    door.start("dealer");
    door.start("verifier");
    assert!(door.fails(1, &PROBE).contains(RETIRED));
}

#[test]
fn a_dealer_keeps_trying_to_tell_a_verifier_that_it_cannot_reach() {
    let mut door = Door::configured("any").start_all();
    assert_eq!(door.matches(), [true, false]);
    tighten(&mut door);
    let intact = door.text("door.toml");
    door.edit("door.toml", |text| misdirect_verifier(&door, &text));
    door.start("dealer");
    door.await_readiness("dealer", "threshold tag");
    door.edit("door.toml", |_| intact);
    door.await_readiness("verifier", "threshold tag");
    assert!(door.fails(1, &PROBE).contains(RETIRED));

    let warning: Value =
        serde_json::from_str(door.text("dealer.log").lines().next().unwrap()).unwrap();
    adopt_tag(&door, warning["threshold_tag"].as_str().unwrap());
    assert_eq!(door.matches(), [false, false]);
}

/// A door file that has the verifier at the agent's port.
fn misdirect_verifier(door: &Door, text: &str) -> String {
    text.replace(
        &format!(":{}\"", door.base_port + 1),
        &format!(":{}\"", door.base_port + 2),
    )
}

#[test]
fn a_sensors_budget_counts_every_verdict_and_outlasts_a_crash() {
    let mut door = Door::configured("any").start_all();
    door.edit("door.toml", |text| text + "verdicts_per_day = 3\n");
    assert_eq!(door.matches(), [true, false]);
    door.start("verifier");
    assert!(door.fails(1, &PROBE).contains("has had its 3 verdicts"));
    let aborted: Vec<_> = door
        .events()
        .iter()
        .map(|event| event["aborted"] == true)
        .collect();
    assert_eq!(aborted, [false, false, false, true]);
    door.edit("door.toml", |text| {
        text.replace("per_day = 3", "per_day = 5")
    });
    assert_eq!(door.matches(), [true, false]);
}

#[test]
fn each_role_is_ready_only_with_what_a_request_needs() {
    let mut door = Door::configured("any").start_all();
    SERVICES
        .into_iter()
        .for_each(|role| door.await_readiness(role, "ready"));
    for (name, role, expected) in [
        ("gallery.npy", "agent", "references are unusable"),
        ("agent-stock", "agent", "stock folder cannot be written"),
        ("verifier-data", "verifier", "data folder is unusable"),
        ("door.toml", "dealer", "door file is unusable"),
    ] {
        fs::rename(door.path(name), door.path("aside")).unwrap();
        door.write(name, "junk");
        door.await_readiness(role, expected);
        fs::remove_file(door.path(name)).unwrap();
        fs::rename(door.path("aside"), door.path(name)).unwrap();
        door.await_readiness(role, "ready");
    }

    door.roles["verifier"].signal("STOP");
    door.await_readiness("agent", "yet to answer");
    door.roles.remove("verifier");
    door.await_readiness("agent", "would not take a report");
    door.edit("door.toml", |text| {
        format!(
            "{}{}",
            &text[..text.find("[[agent]]").unwrap()],
            &text[text.find("[[sensor]]").unwrap()..]
        )
    });
    door.await_readiness("agent", "does not give this role's key");
}

#[test]
fn a_broken_session_is_aborted_and_strangers_are_refused() {
    let mut door = Door::configured("any");
    // The agent looks for the verifier at the dealer's port, so it cannot report.
    let dealer = door.base_port.to_string();
    let verifier = (door.base_port + 1).to_string();
    door.write(
        "broken.toml",
        fs::read_to_string(door.path("door.toml"))
            .unwrap()
            .replace(&verifier, &dealer),
    );
    door.edit("agent.toml", |text| {
        text.replace("door.toml", "broken.toml")
    });
    door = door.start_all();
    assert!(
        door.fails(1, &PROBE)
            .contains("its key is not the one on file")
    );
    assert_eq!(
        [&door.events()[0]["aborted"], &door.events()[0]["match"]],
        [true, false]
    );

    door.edit("broken.toml", |text| text.replace("\"any\"", "\"matches\""));
    assert!(door.fails(1, &PROBE).contains("door files differ"));
    door.edit("broken.toml", |text| {
        text[..text.find("[[sensor]]").unwrap()].to_owned()
    });
    assert!(door.fails(1, &PROBE).contains("not a member of this door"));
    door.edit("door.toml", |text| {
        text.replace("127.0.0.1", "example.onion")
    });
    assert!(door.fails(2, &PROBE).contains("set socks"));
}

#[test]
fn a_gallery_travels_in_parts_and_a_result_that_reaches_no_lock_is_a_failure() {
    let mut door = Door::configured("matches");
    door.line("synth face --people 9000 -o many.npy");
    door.line("synth face --people 1 --first 8999 --occasion 1 -o last.npy");
    door.edit("agent.toml", |text| text.replace("gallery.npy", "many.npy"));
    door = door.start_all();
    door.line("gate probe --config sensor.toml last.npy");
    assert_eq!(door.events()[0]["matches"], serde_json::json!([8999]));
    assert!(
        door.fails(
            2,
            &[
                "gate",
                "stock",
                "--config",
                "sensor.toml",
                "--queries",
                "1025"
            ]
        )
        .contains("at most 1024")
    );

    fs::remove_file(door.path("events")).unwrap();
    std::os::unix::fs::symlink("/dev/full", door.path("events")).unwrap();
    door.start("verifier");
    assert!(door.fails(1, &PROBE).contains("cannot pass results on"));
    door.await_readiness("verifier", "could not be passed on");
}
