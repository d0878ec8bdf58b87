//! Crashes and damage end in right answers or a clear refusal, never in a wrong answer.

mod common;

use std::collections::BTreeSet;
use std::fs;
use std::process::{Command, Stdio};
use std::time::Duration;

use common::cluster::Cluster;
use common::postgres::Server;
use common::process::eventually;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use veilmatch::dedup::service::{Operation, Station};
use veilmatch::node::Error;

fn with_people(count: usize) -> Cluster {
    let cluster = Cluster::started(&[]);
    cluster.ask(
        "import",
        &(0..count)
            .map(|number| cluster.people.person(number))
            .collect::<Vec<_>>(),
    );
    cluster
}

/// Checks that, of the people numbered below `count`, exactly these are found.
fn assert_enrolled(cluster: &Cluster, enrolled: impl IntoIterator<Item = usize>, count: usize) {
    let enrolled = BTreeSet::from_iter(enrolled);
    let probes: Vec<_> = (0..count)
        .map(|number| cluster.people.again(number, 100_000 + number))
        .collect();
    let expected: Vec<_> = (0..count)
        .map(|number| {
            if enrolled.contains(&number) {
                "duplicate"
            } else {
                "unique"
            }
        })
        .collect();
    assert_eq!(cluster.ask("check", &probes), expected.join(" "));
    assert_eq!(cluster.status()["enrolled"], enrolled.len());
}

/// `VEILMATCH_KILLS=200` makes this the soak run.
#[test]
fn killing_nodes_at_random_loses_nothing() {
    let kills = std::env::var("VEILMATCH_KILLS").map_or(12, |kills| kills.parse().unwrap());
    let mut cluster = with_people(300);
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
    cluster.set_quota("answers_per_day", 1_000_000);
    let mut enrolled = BTreeSet::from_iter(0..300);
    let mut count = 300;
    let mut interrupted = 0;
    let mut usual = [Duration::ZERO; 3];
    for round in 0..kills + 3 {
        let mut arguments = vec![["enroll", "delete", "refresh"][round % 3].to_owned()];
        if round % 3 == 0 {
            cluster.write_people(
                "new.jsonl",
                &(count..count + 20)
                    .map(|number| cluster.people.person(number))
                    .collect::<Vec<_>>(),
            );
            enrolled.extend(count..count + 20);
            count += 20;
            arguments.push("new.jsonl".to_owned());
        } else if round % 3 == 1 {
            arguments.extend(
                enrolled
                    .extract_if(.., |_| rng.random_ratio(1, 15))
                    .map(|number| cluster.people.person(number).id),
            );
        }
        let mut client = cluster.command(&["dedup"]);
        client
            .args(&arguments)
            .args(["--config", "client.toml"])
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        let started = std::time::Instant::now();
        if round < 3 {
            assert!(client.status().unwrap().success());
            usual[round] = started.elapsed();
            continue;
        }
        // Half of the clients ride the crash out, and half give up and are run again.
        let mut running = client
            .args(["--timeout", ["0", "30"][round % 2]])
            .spawn()
            .unwrap();
        std::thread::sleep(usual[round % 3].mul_f64(rng.random_range(0.0..1.2)));
        interrupted += usize::from(running.try_wait().unwrap().is_none());
        cluster.start(rng.random_range(1..=3));
        if !running.wait().unwrap().success() {
            assert_eq!(round % 2, 0, "a patient client failed");
            cluster.wait_until_ready();
            eventually(|| {
                if !client.status().unwrap().success() {
                    return Err("sending again fails".to_owned());
                }
                Ok(())
            });
        }
        assert_eq!(
            cluster.wait_until_ready()["enrolled"],
            enrolled.len(),
            "round {round}"
        );
    }
    println!("{interrupted} of {kills} kills came while a request was under way");
    cluster.start_all();
    assert_enrolled(&cluster, enrolled, count);
}

/// The narrowest moments of a crash, set up by hand: each node has the step prepared, or committed.
#[test]
fn an_open_step_commits_exactly_if_some_node_committed_it() {
    for committed in [false, true] {
        let mut cluster = with_people(2);
        let database = |cluster: &Cluster, node| {
            rusqlite::Connection::open(cluster.path(&format!("node{node}-data/data.sqlite")))
                .unwrap()
        };
        (1..=3).for_each(|node| {
            drop(fs::copy(
                cluster.path(&format!("node{node}-data/data.sqlite")),
                cluster.path(&format!("before{node}")),
            ))
        });
        cluster.ask("enroll", &[cluster.people.person(2)]);
        (1..=3).for_each(|node| cluster.kill(node));
        for node in (1..=3).filter(|&node| node != 2 || !committed) {
            let database = database(&cluster, node);
            database
                .execute(
                    "ATTACH ? AS before",
                    [cluster.path(&format!("before{node}")).to_str()],
                )
                .unwrap();
            let reopen = "UPDATE facts SET name = 'prepared' WHERE name = 'committed';
                INSERT OR IGNORE INTO facts SELECT * FROM before.facts;
                INSERT OR IGNORE INTO entries SELECT * FROM before.entries;";
            database.execute_batch(reopen).unwrap();
        }
        cluster.start_all();
        assert_enrolled(&cluster, 0..2 + usize::from(committed), 3);
    }
}

#[test]
fn a_wiped_node_is_rebuilt_only_when_both_other_operators_approve() {
    let mut cluster = with_people(300);
    cluster.ok(&[
        "dedup",
        "delete",
        "--config",
        "client.toml",
        &cluster.people.person(0).id,
    ]);
    for lost in 1..=3 {
        cluster.kill(lost);
        let shares = cluster.records(lost);
        fs::remove_dir_all(cluster.path(&format!("node{lost}-data"))).unwrap();
        fs::remove_file(cluster.path(&format!("node{lost}.key"))).unwrap();
        let old = cluster.key_of(lost);
        let new = cluster.ok(&["keygen", &format!("node{lost}.key")]);
        cluster.edit("cluster.toml", |text| text.replace(&old, new.trim()));
        cluster.start(lost);
        cluster.approve_repair(lost % 3 + 1, lost);
        cluster.wait_for_problem(&format!("node {lost} needs a repair"));
        assert!(
            cluster
                .refusal()
                .contains("both other operators must approve")
        );

        cluster.approve_repair((lost + 1) % 3 + 1, lost);
        // A crash in the middle only starts the repair again.
        eventually(|| {
            let log = fs::read_to_string(cluster.path(&format!("node{lost}.log"))).unwrap();
            if !log.contains(&format!("node {lost} is being")) {
                return Err(log);
            }
            Ok(())
        });
        cluster.start(lost);
        cluster.wait_until_ready();
        assert!(cluster.records(lost) == shares);
        assert_enrolled(&cluster, 1..300, 301);
    }
}

#[test]
fn an_old_backup_is_refused_alone_and_works_on_all_three() {
    let mut cluster = with_people(5);
    let file = cluster.json(&["dedup", "backup", "--config", "client.toml"])[0]["file"]
        .as_str()
        .unwrap()
        .to_owned();
    cluster.ask("enroll", &[cluster.people.person(5)]);
    let refresh = ["dedup", "refresh", "--config", "client.toml"];
    for node in 1..=3 {
        assert!(cluster.fails(1, &refresh).contains("move them offline"));
        fs::rename(
            cluster.path(&format!("node{node}-data/{file}")),
            cluster.path(&format!("offline{node}")),
        )
        .unwrap();
    }
    cluster.ok(&refresh);
    let expected = [
        "node 1 needs a repair",
        "node 3 is at step 6, ahead of the others at 2",
        "\"ready\":true",
    ];
    for (node, expected) in (1..=3).zip(expected) {
        let config = format!("node{node}.toml");
        let own = format!("offline{node}");
        let other = format!("offline{}", node % 3 + 1);
        assert!(
            cluster
                .fails(1, &["dedup", "restore", "--config", &config, &own])
                .contains("in use")
        );
        cluster.kill(node);
        assert!(
            cluster
                .fails(2, &["dedup", "restore", "--config", &config, &other])
                .contains(&format!("{other}: it holds the data of"))
        );
        cluster.ok(&["dedup", "restore", "--config", &config, &own]);
        cluster.start(node);
        cluster.wait_for_problem(expected);
        assert!(node == 3 || cluster.refusal().contains(expected));
    }
    assert_enrolled(&cluster, 0..5, 6);
}

#[test]
fn a_flipped_byte_or_a_lost_row_is_noticed_and_repaired() {
    let mut cluster = with_people(5);
    let path = cluster.path("node2-data/data.sqlite");
    for expected in ["fails its checksum", "not those that are listed"] {
        cluster.kill(2);
        if expected.contains("checksum") {
            let share = cluster.records(2).remove(3);
            let mut bytes = fs::read(&path).unwrap();
            let at = bytes
                .windows(16)
                .position(|window| window == &share[9000..9016])
                .unwrap();
            bytes[at] ^= 1;
            fs::write(&path, bytes).unwrap();
        } else {
            rusqlite::Connection::open(&path)
                .unwrap()
                .execute(
                    "DELETE FROM entries WHERE space = 1 AND key = x'00000001'",
                    [],
                )
                .unwrap();
        }
        cluster.start(2);
        cluster.wait_for_problem(expected);
        assert!(cluster.refusal().contains(expected));
        [1, 3]
            .into_iter()
            .for_each(|by| cluster.approve_repair(by, 2));
        assert_enrolled(&cluster, 0..5, 6);
    }
}

#[test]
fn a_full_disk_refuses_and_loses_nothing() {
    let mut cluster = with_people(5);
    let mut limited = Command::new("sh");
    let script = "trap '' XFSZ; ulimit -f 2000; exec \"$0\" dedup serve --config node3.toml";
    limited
        .args(["-c", script, env!("CARGO_BIN_EXE_veilmatch")])
        .current_dir(cluster.path(""));
    cluster.start_as(3, limited);
    cluster.wait_until_ready();
    cluster.write_people(
        "many.jsonl",
        &(5..130)
            .map(|number| cluster.people.person(number))
            .collect::<Vec<_>>(),
    );
    let enrol = [
        "dedup",
        "enroll",
        "--config",
        "client.toml",
        "many.jsonl",
        "--timeout",
        "2",
    ];
    let error = cluster.fails(1, &enrol);
    assert!(error.contains("storage failed"), "{error}");
    assert_enrolled(&cluster, 0..5, 8);

    cluster.start(3);
    cluster.wait_until_ready();
    cluster.ok(&enrol);
    assert_enrolled(&cluster, 0..130, 131);
}

#[test]
fn a_cut_link_or_a_frozen_node_times_out_and_heals() {
    let mut cluster = Cluster::configured("8x128x2", &[]);
    let [.., third_to_second] = cluster.relay_links(Duration::ZERO);
    cluster.start_all();
    cluster.ask("enroll", &[cluster.people.person(0)]);
    third_to_second.set_cut(true);
    assert!(cluster.refusal().contains("Sending again is safe"));
    third_to_second.set_cut(false);
    assert_enrolled(&cluster, 0..1, 2);

    cluster.nodes[0].as_ref().unwrap().signal("STOP");
    assert!(cluster.refusal().contains("node 1: it does not answer"));
    cluster.nodes[0].as_ref().unwrap().signal("CONT");
    assert_enrolled(&cluster, 0..1, 2);
}

#[test]
fn a_cluster_that_stalls_during_a_request_is_unavailable_and_has_refused_nothing() {
    let mut cluster = Cluster::configured("8x128x2", &[]);
    let [.., third_to_second] = cluster.relay_links(Duration::ZERO);
    cluster.start_all();
    let station = Station::open(&cluster.path("client.toml"), Duration::from_secs(1)).unwrap();
    let person = cluster.people.person(0);
    // The nodes take a while to notice this, so the request gets in and then waits.
    third_to_second.set_cut(true);
    let asking = std::thread::spawn(move || station.ask(Operation::Enrol, &[person]));
    std::thread::sleep(Duration::from_secs(2));
    cluster.nodes[0].as_ref().unwrap().signal("STOP");
    let outcome = asking.join().unwrap();
    assert!(matches!(outcome, Err(Error::Unavailable(_))), "{outcome:?}");
}

/// A cluster whose node 2 keeps its data in PostgreSQL, not yet started.
fn on_postgres(server: &Server) -> Cluster {
    let cluster = Cluster::configured("8x128x2", &[]);
    cluster.edit("node2.toml", |text| {
        format!("{text}[postgres]\n{}", server.database("node2"))
    });
    cluster
}

#[test]
fn a_frozen_database_makes_the_cluster_not_ready_until_it_thaws() {
    let Some(server) = Server::on_loopback() else {
        return;
    };
    let mut cluster = on_postgres(&server);
    cluster.start_all();
    cluster.ask("enroll", &[cluster.people.person(0)]);
    let session = server.sql(
        "postgres",
        "SELECT pid FROM pg_stat_activity WHERE datname = 'node2' AND usename = 'veilmatch'",
    );
    let signal = |name| {
        assert!(
            Command::new("sh")
                .args(["-c", &format!("kill -{name} {session}")])
                .status()
                .unwrap()
                .success()
        )
    };

    signal("STOP");
    let error = cluster.refusal();
    cluster.wait_for_problem("node 1: node 2 has made no progress");
    signal("CONT");
    assert!(
        error.contains("node 2 has made no progress")
            && error.contains("its storage does not answer"),
        "{error}"
    );
    assert_enrolled(&cluster, 0..1, 2);
}

#[test]
fn a_refresh_waits_until_the_store_that_a_node_was_moved_from_is_erased() {
    let Some(server) = Server::on_loopback() else {
        return;
    };
    let mut cluster = on_postgres(&server);
    cluster.start_all();
    cluster.write("node2-data/data.sqlite", "old shares");
    let refresh = ["dedup", "refresh", "--config", "client.toml"];
    assert!(cluster.fails(1, &refresh).contains("erase it first"));
    fs::remove_file(cluster.path("node2-data/data.sqlite")).unwrap();
    cluster.ok(&refresh);
}

#[test]
fn a_node_waits_for_a_database_that_is_not_up_yet() {
    let Some(server) = Server::on_loopback() else {
        return;
    };
    let mut cluster = on_postgres(&server);
    server.crash();
    (1..=3).for_each(|node| cluster.start(node));
    cluster.wait_for_problem("node 2: waiting for its database");
    server.resume();
    cluster.wait_until_ready();
    assert_eq!(
        cluster.ask("enroll", &[cluster.people.person(0)]),
        "enrolled"
    );
}

#[test]
fn a_node_with_other_rules_or_another_nodes_data_does_not_answer() {
    let mut cluster = with_people(2);
    cluster.write(
        "lax.toml",
        fs::read_to_string(cluster.path("cluster.toml"))
            .unwrap()
            .replace("0.345", "0.5"),
    );
    cluster.edit("node2.toml", |text| {
        text.replace("cluster.toml", "lax.toml")
    });
    cluster.start(2);
    cluster.wait_for_problem("node 2 has other rules");
    assert!(cluster.refusal().contains("node 2 has other rules"));

    cluster.kill(2);
    cluster.kill(3);
    cluster.edit("node2.toml", |text| {
        text.replace("lax.toml", "cluster.toml")
            .replace("node2-data", "node3-data")
    });
    assert!(
        cluster
            .fails(2, &["dedup", "serve", "--config", "node2.toml"])
            .contains("it holds the data of dedup node 3")
    );
    cluster.edit("node2.toml", |text| {
        text.replace("node3-data", "node2-data")
    });
    cluster.start_all();
    assert_enrolled(&cluster, 0..2, 3);
}
