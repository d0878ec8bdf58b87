//! Stations on bad links, on none, and on Windows.

mod common;

use std::fs;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread;
use std::time::{Duration, Instant};

use common::cluster::{Cluster, statuses};
use common::field_link::{FieldLink, Quality};
use common::outcome;
use common::programme::Programme;

/// A cluster whose station `far.toml` is across the link, and has `count` people in `all.jsonl`, of
/// whom the last is a duplicate. It gives the size of their envelopes.
fn across(link: &Arc<FieldLink>, count: usize) -> (Cluster, usize) {
    let mut cluster = Cluster::configured("16x256x4", &["--reveal", "ids"]);
    cluster.start_all();
    let mut text = fs::read_to_string(cluster.path("cluster.toml")).unwrap();
    for port in cluster.base_port..cluster.base_port + 3 {
        text = text.replace(&format!(":{port}\""), &format!(":{}\"", link.lead_to(port)));
    }
    cluster.write("far-cluster.toml", text);
    cluster.write(
        "far.toml",
        "cluster = \"far-cluster.toml\"\nkey = \"client.key\"\n",
    );

    let mut people: Vec<_> = (1..count)
        .map(|number| cluster.people.person(number))
        .collect();
    people.push(cluster.people.again(1, count));
    cluster.write_people("all.jsonl", &people);
    cluster.line("dedup seal --config client.toml all.jsonl -o all.sealed");
    let bytes = cluster.path("all.sealed").metadata().unwrap().len();
    (cluster, bytes as usize)
}

fn assert_all_are_answered(cluster: &Cluster, count: usize) {
    let answers = cluster.answers(&["dedup", "enroll", "--config", "far.toml", "all.jsonl"]);
    assert_eq!(
        statuses(&answers),
        "enrolled ".repeat(count - 1) + "duplicate"
    );
    assert_eq!(answers[count - 1]["matches"][0], "synthetic-0001");
    assert_eq!(cluster.status()["enrolled"], count - 1);
}

/// Gives the bytes that went up, as a multiple of the envelopes'.
fn gets_through(quality: Quality, drops_every: Duration, count: usize) -> f64 {
    let link = FieldLink::new(quality);
    let (cluster, bytes) = across(&link, count);
    let dropping = link.clone();
    thread::spawn(move || {
        loop {
            thread::sleep(drops_every);
            dropping.drop_connections();
        }
    });
    let started = Instant::now();
    assert_all_are_answered(&cluster, count);
    let [up, down] = link.carried();
    eprintln!(
        "{count} people, {bytes} bytes sealed: {up} up and {down} down in {:?}",
        started.elapsed()
    );
    assert!(started.elapsed() > drops_every, "the link never dropped");
    up as f64 / bytes as f64
}

#[test]
fn people_get_through_a_link_that_drops_before_one_batch_could() {
    let quality = Quality {
        bytes_per_second: 128e3,
        round_trip: Duration::from_millis(200),
    };
    assert!(gets_through(quality, Duration::from_secs(9), 80) < 3.0);
}

#[test]
#[ignore = "it takes eight minutes"]
fn five_hundred_people_get_through_256_kilobits_that_drop_every_minute() {
    let quality = Quality {
        bytes_per_second: 32e3,
        round_trip: Duration::from_millis(600),
    };
    assert!(gets_through(quality, Duration::from_secs(60), 500) < 1.25);
}

#[test]
fn a_command_that_gave_up_resumes_unless_the_cluster_was_restored() {
    const COUNT: usize = 200;
    let link = FieldLink::new(Quality {
        bytes_per_second: 1e8,
        round_trip: Duration::ZERO,
    });
    let (mut cluster, bytes) = across(&link, COUNT);
    let give_up = |cluster: &Cluster| {
        link.fails_after
            .store(link.carried()[0] + bytes * 3 / 4, Ordering::Relaxed);
        let error = cluster.fails(
            1,
            &[
                "dedup",
                "enroll",
                "--config",
                "far.toml",
                "all.jsonl",
                "--timeout",
                "1",
            ],
        );
        assert!(error.contains("Sending again is safe"), "{error}");
        link.fails_after.store(usize::MAX, Ordering::Relaxed);
    };
    let backup = cluster
        .json_of("dedup backup --config client.toml")
        .remove(0);
    give_up(&cluster);
    for node in 1..=3 {
        cluster.kill(node);
        let file = backup["file"].as_str().unwrap();
        cluster.line(&format!(
            "dedup restore --config node{node}.toml node{node}-data/{file}"
        ));
    }
    cluster.start_all();

    give_up(&cluster);
    let [before, _] = link.carried();
    assert_all_are_answered(&cluster, COUNT);
    assert!(link.carried()[0] - before < bytes / 2);

    // Once it has ended, the same command sends everything.
    let [before, _] = link.carried();
    assert_all_are_answered(&cluster, COUNT);
    assert!(link.carried()[0] - before > bytes);
}

#[test]
fn an_offline_station_alone_reads_the_receipts_that_a_courier_brings() {
    let mut programme = Programme::started(&["--reveal", "ids"]);
    programme.join("north", "camp", "enrol");
    programme.join("north", "courier", "nothing");
    programme.send("client", "enroll", &[("known", &[1])]);
    programme.by("north-camp", &["status"]);
    programme.write_faces("today.jsonl", &[("new", &[2]), ("again", &[1])]);
    programme.by("north-camp", &["seal", "today.jsonl", "-o", "today.sealed"]);
    for _ in 0..2 {
        assert_eq!(
            statuses(&programme.by("north-courier", &["submit", "today.sealed"])),
            "done done"
        );
    }
    (1..=3).for_each(|node| programme.kill(node));

    let answers = programme.by("north-camp", &["receipts", "today.sealed.receipts"]);
    assert_eq!(statuses(&answers), "enrolled duplicate");
    assert_eq!(answers[1]["matches"][0], "default/known");
    let later = programme.by("north-camp", &["receipts", "today.sealed.2.receipts"]);
    assert_eq!(statuses(&later), "enrolled duplicate");

    let receipts = fs::read_to_string(programme.path("today.sealed.receipts")).unwrap();
    let lengths: Vec<_> = receipts
        .lines()
        .map(|line| line.split("\"receipt\"").nth(1).unwrap().len())
        .collect();
    assert_eq!(
        lengths[0], lengths[1],
        "a receipt's length shows its verdict"
    );
    let open = |station, file| {
        programme.refuses(&format!(
            "dedup receipts --config north-{station}/client.toml {file}"
        ))
    };
    assert!(open("courier", "today.sealed.receipts").contains("no receipt for this station"));
    programme.write("swapped", receipts.replace("\"again\"", "\"other\""));
    assert!(open("camp", "swapped").contains("altered"));
    assert!(open("camp", "today.sealed").contains("line 1: not a sealed receipt"));
}

#[test]
#[ignore = "it needs Wine, and a Windows build in VEILMATCH_EXE"]
fn a_station_runs_on_windows() {
    let program = std::env::var("VEILMATCH_EXE").expect("VEILMATCH_EXE names the Windows build");
    let programme = Programme::started(&[]);
    let windows = |line: &str| {
        let mut wine = Command::new("wine");
        wine.arg(&program)
            .arg("dedup")
            .args(line.split(' '))
            .current_dir(programme.path(""));
        let (status, output, errors) = outcome(wine);
        assert_eq!(status, Some(0), "{line}: {errors}");
        output
    };
    let entry = windows("init laptop --station laptop --may enrol,administer");
    programme.edit("cluster.toml", |text| text + &entry);
    fs::copy(
        programme.path("cluster.toml"),
        programme.path("laptop/cluster.toml"),
    )
    .unwrap();

    programme.write_faces("faces.jsonl", &[("é1", &[1]), ("twin", &[1, 2])]);
    let enrolled = windows(r"enroll --config laptop\client.toml faces.jsonl --csv");
    assert_eq!(
        enrolled,
        "\u{feff}id,status,matches,reason\r\né1,enrolled,,\r\ntwin,duplicate,,\r\n"
    );
    let sheet = windows("cases --config reviewer.toml --csv");
    programme.write(
        "reviewed.csv",
        sheet.replace(",,\r\n", ",different,twins\r\n"),
    );
    assert!(windows("decide --config reviewer.toml --from reviewed.csv").contains("1 enrolled"));

    programme.write_faces("later.jsonl", &[("later", &[3])]);
    windows(r"seal --config laptop\client.toml later.jsonl -o later.sealed");
    windows("submit --config reviewer.toml later.sealed");
    assert!(
        windows(r"receipts --config laptop\client.toml later.sealed.receipts")
            .contains("1 enrolled")
    );
    assert!(windows(r"delete --config laptop\client.toml é1").contains("1 deleted"));
    assert!(windows("audit --config reviewer.toml --station laptop").contains("5 of "));
}
