//! Old envelopes, lost replies, refreshes and restores, with real processes.

mod common;

use std::fs;
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use common::cluster::{Cluster, named, statuses};
use serde_json::{Value, json};
use veilmatch::node::encoding::digest;
use veilmatch::templates::iris::Person;

fn person(cluster: &Cluster, id: &str, number: usize) -> Person {
    named(id, cluster.people.person(number))
}

fn seal(cluster: &Cluster, operation: &str, people: &[Person], file: &str) {
    cluster.write_people("to-seal.jsonl", people);
    cluster.line(&format!(
        "dedup seal --config client.toml to-seal.jsonl --operation {operation} -o {file}"
    ));
}

fn submit(cluster: &Cluster, file: &str) -> Vec<Value> {
    cluster.answers(&["dedup", "submit", "--config", "client.toml", file])
}

#[track_caller]
fn assert_refused(answers: &[Value], reason: &str) {
    let is_refused =
        |answer: &Value| answer["status"] == "refused" && answer.to_string().contains(reason);
    assert!(
        !answers.is_empty() && answers.iter().all(is_refused),
        "{answers:?}"
    );
}

/// Backs up, and moves node N's file to `backupN`.
fn back_up(cluster: &Cluster) {
    let file = cluster
        .json(&["dedup", "backup", "--config", "client.toml"])
        .remove(0)["file"]
        .clone();
    for node in 1..=3 {
        let written = cluster.path(&format!("node{node}-data/{}", file.as_str().unwrap()));
        fs::rename(written, cluster.path(&format!("backup{node}"))).unwrap();
    }
}

/// Restores all three nodes, of which those in `wiped` have lost their data. Gives what each said.
fn restore(cluster: &mut Cluster, wiped: &[usize]) -> [String; 3] {
    (1..=3).for_each(|node| cluster.kill(node));
    for node in wiped {
        fs::remove_dir_all(cluster.path(&format!("node{node}-data"))).unwrap();
    }
    let said = [1, 2, 3].map(|node| {
        cluster.line(&format!(
            "dedup restore --config node{node}.toml backup{node}"
        ))
    });
    cluster.start_all();
    said
}

#[test]
fn an_older_replacement_never_overwrites_a_newer_one() {
    let cluster = Cluster::started(&[]);
    let [first, older, newer] = [1, 2, 3].map(|number| [person(&cluster, "a", number)]);
    cluster.ask("enroll", &first);
    seal(&cluster, "replace", &older, "older");
    seal(&cluster, "replace", &newer, "newer");
    seal(&cluster, "replace", &newer, "newer-again");

    cluster.line("dedup refresh --config client.toml");
    assert_eq!(statuses(&submit(&cluster, "newer")), "replaced");
    assert_refused(
        &submit(&cluster, "older"),
        "sealed before this id's record last changed",
    );
    assert_eq!(statuses(&submit(&cluster, "newer")), "replaced");
    assert_eq!(statuses(&submit(&cluster, "newer-again")), "replaced");
    assert_eq!(
        cluster.ask("verify", &[newer[0].clone(), older[0].clone()]),
        "verified mismatch"
    );

    assert_eq!(
        cluster.ask("replace", &[older[0].clone(), first[0].clone()]),
        "replaced replaced"
    );
    assert_refused(&submit(&cluster, "newer"), "the record has changed since");
    assert_eq!(cluster.ask("verify", &first), "verified");
}

#[test]
fn a_sealed_file_outlives_one_refresh_unless_its_keys_are_dropped() {
    let mut cluster = Cluster::started(&[]);
    seal(&cluster, "enroll", &[cluster.people.person(1)], "one");
    seal(&cluster, "enroll", &[cluster.people.person(2)], "two");
    cluster.line("dedup refresh --config client.toml");
    cluster.start_all();
    assert_eq!(cluster.status().get("reseal_before"), None);
    assert_eq!(statuses(&submit(&cluster, "one")), "enrolled");

    cluster.line("dedup refresh --config client.toml");
    assert_refused(&submit(&cluster, "two"), "a refresh dropped its keys");
    seal(&cluster, "enroll", &[cluster.people.person(3)], "three");
    assert!(
        cluster
            .line("dedup refresh --config client.toml --drop-keys")
            .contains("must be sealed again")
    );
    assert_refused(&submit(&cluster, "three"), "a refresh dropped its keys");
}

#[test]
fn after_a_repair_stations_are_told_what_to_seal_again() {
    let mut cluster = Cluster::started(&[]);
    cluster.ask("enroll", &[person(&cluster, "gone", 1)]);
    seal(&cluster, "enroll", &[cluster.people.person(2)], "early");
    cluster.line("dedup delete --config client.toml gone");
    cluster.kill(2);
    fs::remove_dir_all(cluster.path("node2-data")).unwrap();
    [1, 3]
        .into_iter()
        .for_each(|by| cluster.approve_repair(by, 2));
    cluster.start_all();
    assert!(
        cluster
            .line("dedup status --config client.toml")
            .contains("must be sealed again")
    );
    assert_refused(
        &submit(&cluster, "early"),
        "node 2: the envelope was sealed to a key that has been lost",
    );
    assert_eq!(
        cluster.ask("enroll", &[person(&cluster, "gone", 1)]),
        "refused"
    );
    assert_eq!(
        cluster.ask("enroll --anew", &[person(&cluster, "gone", 1)]),
        "enrolled"
    );
}

#[test]
fn a_restore_brings_back_no_deleted_person_quota_or_envelope() {
    let mut cluster = Cluster::started(&[]);
    cluster.set_quota("matches", 3);
    let people = [("kept", 1), ("gone", 2), ("returned", 3)]
        .map(|(id, number)| person(&cluster, id, number));
    cluster.ask("enroll", &people);
    cluster.line("dedup delete --config client.toml returned");
    cluster.ask("enroll --anew", &people[2..]);
    back_up(&cluster);

    seal(&cluster, "enroll", &[cluster.people.person(4)], "handled");
    assert_eq!(statuses(&submit(&cluster, "handled")), "enrolled");
    cluster.line("dedup delete --config client.toml gone");
    assert_eq!(cluster.ask("check", &people[..2]), "duplicate unique");
    seal(&cluster, "import", &people[1..2], "withheld");

    let said = restore(&mut cluster, &[1, 2]);
    assert!(
        said[0].contains("no longer has") && said[2].contains("and 1 deletions"),
        "{said:?}"
    );
    assert_eq!(cluster.status()["enrolled"], 2);
    for file in ["handled", "withheld"] {
        assert_refused(&submit(&cluster, file), "restored from a backup");
    }
    assert_eq!(cluster.ask("verify", &people), "verified rejected verified");
    assert_eq!(cluster.ask("check", &people[..2]), "duplicate refused");

    // What one restore carried over, the next does too.
    restore(&mut cluster, &[3]);
    assert_eq!(cluster.ask("verify", &people), "verified rejected verified");
    assert_eq!(cluster.ask("check", &people[..1]), "refused");
}

#[test]
fn a_restore_with_nothing_to_go_by_says_so_and_still_voids_every_envelope() {
    let mut cluster = Cluster::started(&[]);
    cluster.ask(
        "enroll",
        &[person(&cluster, "before", 1), person(&cluster, "after", 2)],
    );
    cluster.line("dedup delete --config client.toml before");
    back_up(&cluster);
    cluster.line("dedup delete --config client.toml after");
    cluster.line("dedup refresh --config client.toml");
    seal(&cluster, "enroll", &[cluster.people.person(3)], "late");

    let said = restore(&mut cluster, &[1, 2, 3]);
    assert!(
        said.iter()
            .all(|said| said.contains("people deleted since will be back")),
        "{said:?}"
    );
    assert_eq!(cluster.status()["enrolled"], 1);
    assert_refused(&submit(&cluster, "late"), "restored from a backup");
}

#[test]
fn a_deletion_is_applied_again_only_on_an_administrators_signature() {
    let mut cluster = Cluster::started(&[]);
    let entry = cluster.add_station("head", "administer");
    cluster.ask(
        "enroll",
        &[person(&cluster, "a", 1), person(&cluster, "b", 2)],
    );
    back_up(&cluster);
    cluster.line("dedup delete --config client.toml a");
    cluster.line("dedup delete --config head/client.toml b");

    // To the third operator, that station is no administrator.
    let third = fs::read_to_string(cluster.path("cluster.toml")).unwrap();
    cluster.write(
        "third.toml",
        third.replace(&entry, &entry.replace("administer", "enrol")),
    );
    cluster.edit("node3.toml", |text| {
        text.replace("cluster.toml", "third.toml")
    });
    restore(&mut cluster, &[]);
    assert_eq!(
        cluster.ask(
            "verify",
            &[person(&cluster, "a", 1), person(&cluster, "b", 2)]
        ),
        "rejected verified"
    );
    let log = fs::read_to_string(cluster.path("node1.log")).unwrap();
    assert!(log.contains("for want of a present administrator's signature"));
}

#[test]
fn a_backup_confirms_no_guess_of_who_was_deleted() {
    let cluster = Cluster::started(&[]);
    cluster.ask(
        "enroll",
        &[
            person(&cluster, "kept-person", 1),
            person(&cluster, "gone-person", 2),
        ],
    );
    cluster.line("dedup delete --config client.toml gone-person");
    cluster.line("dedup forget --config client.toml gone-person");
    back_up(&cluster);
    let backup = fs::read(cluster.path("backup1")).unwrap();
    let holds = |bytes: &[u8]| backup.windows(bytes.len()).any(|window| window == bytes);
    assert!(holds(b"kept-person") && !holds(b"gone-person"));
    assert!(!holds(&digest(
        "veilmatch dedup deleted id 1",
        &[b"gone-person"]
    )));
    let secrets = fs::read(cluster.path("node1-data/secret")).unwrap();
    assert!(!secrets[30..].windows(24).any(holds));
}

#[test]
fn a_backup_that_fails_at_one_node_leaves_nothing_at_the_others() {
    let cluster = Cluster::started(&[]);
    cluster.ask("enroll", &[cluster.people.person(1)]);
    cluster.write("node2-data/backups", "a file, where a folder is needed");
    let error = cluster.fails(1, &["dedup", "backup", "--config", "client.toml"]);
    assert!(
        error.contains("node 2 could not write its backup"),
        "{error}"
    );
    let files = |node| {
        fs::read_dir(cluster.path(&format!("node{node}-data/backups")))
            .unwrap()
            .count()
    };
    assert_eq!([files(1), files(3)], [0, 0]);

    fs::remove_file(cluster.path("node2-data/backups")).unwrap();
    cluster.line("dedup backup --config client.toml");
    assert_eq!([1, 2, 3].map(files), [1; 3]);
}

/// Puts a relay before node 1, for the station "desk". It hangs up in place of the first reply that
/// follows each batch, and counts those.
fn lose_each_first_reply(cluster: &Cluster) -> Arc<AtomicUsize> {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let node = format!("127.0.0.1:{}", cluster.base_port);
    let relay = listener.local_addr().unwrap().to_string();
    cluster.edit("desk/cluster.toml", |text| text.replace(&node, &relay));
    let log = cluster.path("node1.log");
    let last_step = move || {
        let log = fs::read_to_string(&log).unwrap();
        let batch = log
            .lines()
            .rfind(|line| line.contains("\"batch\""))
            .unwrap();
        serde_json::from_str::<Value>(batch).unwrap()["step"]
            .as_u64()
            .unwrap() as usize
    };
    let lost = Arc::new(AtomicUsize::new(0));
    let seen = Arc::new(AtomicUsize::new(last_step()));
    let counter = lost.clone();
    thread::spawn(move || {
        for mut near in listener.incoming().flatten() {
            let Ok(mut far) = TcpStream::connect(&node) else {
                return;
            };
            let mut upstream = [&near, &far].map(|end| end.try_clone().unwrap());
            thread::spawn(move || {
                let [from, to] = &mut upstream;
                io::copy(from, to)
            });
            let last_step = last_step.clone();
            let seen = seen.clone();
            let lost = counter.clone();
            thread::spawn(move || {
                let mut buffer = vec![0; 1 << 16];
                while let Ok(count @ 1..) = far.read(&mut buffer) {
                    // A status is shorter than any receipt.
                    let step = last_step();
                    if count > 2000 && seen.swap(step, Ordering::Relaxed) != step {
                        lost.fetch_add(1, Ordering::Relaxed);
                        break;
                    }
                    near.write_all(&buffer[..count]).ok();
                }
                near.shutdown(Shutdown::Both)
            });
        }
    });
    lost
}

#[test]
fn a_lost_reply_is_given_again_whole_and_counted_once() {
    let cluster = Cluster::started(&["--reveal", "ids"]);
    cluster.add_station("desk", "enrol,administer");
    cluster.set_quota("matches", 2);
    cluster.ask(
        "enroll",
        &[person(&cluster, "a", 1), person(&cluster, "b", 2)],
    );
    let lost = lose_each_first_reply(&cluster);
    let desk = |command, argument| {
        cluster.answers(&["dedup", command, "--config", "desk/client.toml", argument])
    };

    assert_eq!(
        desk("delete", "b"),
        [json!({"id": "b", "status": "deleted"})]
    );
    cluster.write_people("again.jsonl", &[named("c", cluster.people.again(1, 3))]);
    for _ in 0..2 {
        assert_eq!(
            desk("enroll", "again.jsonl"),
            [json!({"id": "c", "status": "duplicate", "matches": ["a"]})]
        );
    }
    assert_eq!(lost.load(Ordering::Relaxed), 3);
    assert_refused(&desk("enroll", "again.jsonl"), "stopped after 2 answers");
}
