//! Parties of several shards, on PostgreSQL.

mod common;

use std::thread;
use std::time::Duration;

use common::cluster::{named, statuses};
use common::sharded::Sharded;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use serde_json::Value;

/// Enough for two blocks on each of three shards.
const ENROLLED: usize = 170;

fn started(shards: usize) -> Option<Sharded> {
    let mut cluster = Sharded::configured("8x128x2", &["--reveal", "ids"])?;
    cluster.restart_with(1);
    cluster.ask(
        "import",
        &(0..ENROLLED)
            .map(|number| cluster.people.person(number))
            .collect::<Vec<_>>(),
    );
    cluster.move_to_postgres();
    cluster.restart_with(shards);
    Some(cluster)
}

/// Everyone in `numbers` must be found, as themselves alone, and a stranger must not be.
#[track_caller]
fn finds(cluster: &Sharded, numbers: impl Iterator<Item = usize> + Clone) {
    let again = numbers
        .clone()
        .map(|number| cluster.people.again(number, 5000 + number));
    cluster.write_people(
        "again.jsonl",
        &again
            .chain([cluster.people.person(9999)])
            .collect::<Vec<_>>(),
    );
    let answers = cluster.json(&["dedup", "check", "--config", "client.toml", "again.jsonl"]);
    let found: Vec<Value> = answers
        .iter()
        .filter(|answer| answer["status"] != "unique")
        .map(|answer| answer["matches"].clone())
        .collect();
    assert_eq!(
        found,
        numbers
            .map(|number| Value::from([cluster.people.person(number).id]))
            .collect::<Vec<_>>()
    );
}

#[test]
fn two_shards_answer_as_one_does_and_a_change_to_three_loses_nothing() {
    let Some(mut cluster) = started(2) else {
        return;
    };
    finds(&cluster, 0..ENROLLED);
    let registry = (0..ENROLLED).map(|number| cluster.people.person(number));
    let again = (0..230)
        .step_by(23)
        .map(|number| cluster.people.again(number, 1000 + number));
    cluster.write_people(
        "all.jsonl",
        &registry
            .chain((ENROLLED..230).map(|number| cluster.people.person(number)))
            .chain(again)
            .collect::<Vec<_>>(),
    );
    let answers = cluster.json(&["dedup", "enroll", "--config", "client.toml", "all.jsonl"]);
    for shards in ["1", "2", "5"] {
        assert_eq!(
            answers,
            cluster.json(&[
                "dedup",
                "run",
                "all.jsonl",
                "--layout",
                "8x128x2",
                "--shards",
                shards
            ])
        );
    }

    // Slots 32 to 63 are on shard 1.
    let id = |number| cluster.people.person(number).id;
    let claims = [
        named(&id(40), cluster.people.again(40, 1)),
        named(&id(41), cluster.people.again(40, 2)),
    ];
    assert_eq!(cluster.ask("verify", &claims), "verified mismatch");
    assert_eq!(cluster.ask("replace", &claims), "replaced duplicate");
    assert_eq!(
        cluster.ask("replace", &[cluster.people.person(40)]),
        "replaced"
    );
    cluster.ok(&["dedup", "delete", "--config", "client.toml", &id(42)]);
    cluster.ok(&["dedup", "refresh", "--config", "client.toml"]);
    assert_eq!(
        cluster.ask("check", &[cluster.people.again(42, 3)]),
        "unique"
    );

    cluster.write_people("offline.jsonl", &[cluster.people.person(42)]);
    cluster.ok(&[
        "dedup",
        "seal",
        "--config",
        "client.toml",
        "offline.jsonl",
        "--anew",
        "-o",
        "offline.sealed",
    ]);
    // With no memory for shares, node 2 streams them all from disk.
    cluster.edit("node2.toml", |text| format!("memory_mb = 0\n{text}"));
    cluster.restart_with(3);
    assert_eq!(
        statuses(&cluster.json(&[
            "dedup",
            "submit",
            "--config",
            "client.toml",
            "offline.sealed"
        ])),
        "enrolled"
    );
    finds(&cluster, 0..230);
}

#[test]
fn killed_shards_and_a_crashed_database_lose_nothing_and_let_nobody_pass() {
    let Some(mut cluster) = started(2) else {
        return;
    };
    cluster.processes.remove(&(3, 1));
    cluster.wait_for_problem("node 3, shard 1 has not connected");
    assert!(cluster.refusal().contains("shard 1"));
    cluster.start(3, 1);

    let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
    let mut enrolled = ENROLLED;
    for victim in [
        Some((1, 1)),
        None,
        Some((2, 0)),
        Some((2, 1)),
        None,
        Some((1, 0)),
    ] {
        cluster.wait_until_ready();
        let newcomers = (enrolled..enrolled + 140).map(|number| cluster.people.person(number));
        cluster.write_people(
            "new.jsonl",
            &newcomers
                .chain([cluster.people.again(40, 7000 + enrolled)])
                .collect::<Vec<_>>(),
        );
        let station = cluster.command(&[
            "dedup",
            "enroll",
            "--config",
            "client.toml",
            "new.jsonl",
            "--timeout",
            "60",
        ]);
        let station = thread::spawn(|| common::outcome(station));
        thread::sleep(Duration::from_millis(rng.random_range(50..400)));
        match victim {
            Some((node, shard)) => cluster.start(node, shard),
            None => {
                cluster.database.crash();
                cluster.database.resume();
            }
        }
        let (status, table, errors) = station.join().unwrap();
        assert!(
            status == Some(0) && table.ends_with("140 enrolled, 1 duplicate\n"),
            "{victim:?}: {table}{errors}"
        );
        enrolled += 140;
    }
    cluster.restart_with(2);
    finds(&cluster, 0..enrolled);
}

#[test]
fn a_record_that_one_shard_finds_missing_is_repaired_and_a_backup_restores() {
    let Some(mut cluster) = started(2) else {
        return;
    };
    cluster.database.sql(
        "node2",
        r"DELETE FROM veilmatch_entries WHERE space = 1 AND key = '\x00000028'",
    );
    cluster.start(2, 1);
    cluster.wait_for_problem("node 2 needs a repair");
    [1, 3]
        .into_iter()
        .for_each(|by| cluster.approve_repair(by, 2));
    cluster.wait_until_ready();
    finds(&cluster, 30..70);

    cluster.ok(&["dedup", "backup", "--config", "client.toml"]);
    cluster.ok(&[
        "dedup",
        "delete",
        "--config",
        "client.toml",
        &cluster.people.person(40).id,
    ]);
    cluster.processes.clear();
    for node in 1..=3 {
        let backup = cluster
            .path(&format!("node{node}-data/backups"))
            .read_dir()
            .unwrap()
            .next()
            .unwrap()
            .unwrap()
            .path();
        cluster.ok(&[
            "dedup",
            "restore",
            "--config",
            &format!("node{node}.toml"),
            backup.to_str().unwrap(),
        ]);
    }
    cluster.restart_with(2);
    finds(&cluster, (30..70).filter(|&number| number != 40));
    assert_eq!(cluster.ask("check", &[cluster.people.person(40)]), "unique");
}

#[test]
fn only_shard_0_takes_requests() {
    let Some(mut cluster) = Sharded::configured("8x128x2", &[]) else {
        return;
    };
    cluster.move_to_postgres();
    cluster.restart_with(2);
    let text = std::fs::read_to_string(cluster.path("cluster.toml")).unwrap();
    let first_after = |label| text.split(label).nth(1).unwrap().split('"').next().unwrap();
    let misdirected = text.replacen(first_after("address = \""), first_after("shards = [\""), 1);
    cluster.write("misdirected.toml", misdirected);
    cluster.edit("client.toml", |text| {
        text.replace("cluster.toml", "misdirected.toml")
    });
    let error = cluster.fails(
        1,
        &["dedup", "delete", "--config", "client.toml", "someone"],
    );
    assert!(error.contains("requests go to shard 0"), "{error}");
}

#[test]
fn shards_that_are_set_up_wrongly_are_refused_by_name() {
    let cluster = common::cluster::Cluster::configured("8x128x2", &[]);
    let serve = |shard| {
        cluster.fails(
            2,
            &["dedup", "serve", "--config", "node1.toml", "--shard", shard],
        )
    };
    assert!(serve("1").contains("its shards are 0 to 0"));
    cluster.edit("cluster.toml", |text| {
        text.replace("number = 1\n", "number = 1\nshards = [\"127.0.0.1:1\"]\n")
    });
    assert!(serve("0").contains("the same number of shards"));
    cluster.edit("cluster.toml", |text| {
        [2, 3].iter().fold(text, |text, node| {
            text.replace(
                &format!("number = {node}\n"),
                &format!("number = {node}\nshards = [\"127.0.0.1:1\"]\n"),
            )
        })
    });
    assert!(serve("0").contains("needs a [postgres] section"));
}
