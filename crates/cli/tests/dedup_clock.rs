//! A node whose clock is wrong.
#![cfg(target_os = "linux")]

mod common;

use std::fs;

use common::cluster::Cluster;
use common::process::eventually;

/// Starts the nodes, of which node 1 has a clock that can be put a year ahead.
fn start(cluster: &mut Cluster) {
    let mut serve = cluster.command(&["dedup", "serve", "--config", "node1.toml"]);
    serve.env("LD_PRELOAD", cluster.path("clock.so"));
    cluster.start_as(1, serve);
    cluster.start(2);
    cluster.start(3);
}

fn with_one_person() -> Cluster {
    let mut cluster = Cluster::configured("8x128x2", &[]);
    common::clock::build(&cluster, 365 * 24 * 3600);
    start(&mut cluster);
    cluster.wait_until_ready();
    cluster.ask("enroll", &[cluster.people.person(1)]);
    cluster
}

/// All three nodes must name the clock, and work again once it is right.
fn assert_not_ready_until_the_clock_is_set(cluster: &Cluster) {
    eventually(|| {
        let status = cluster.status().to_string();
        if status.matches("the clock of node 2 is").count() < 3 {
            return Err(status);
        }
        Ok(())
    });
    fs::remove_file(cluster.path("ahead")).unwrap();
    cluster.wait_until_ready();
    assert_eq!(
        cluster.ask("check", &[cluster.people.again(1, 2)]),
        "duplicate"
    );
}

#[test]
fn a_clock_that_leaps_decides_nothing_and_the_cluster_says_why() {
    let cluster = with_one_person();
    cluster.write("ahead", "");
    assert!(cluster.refusal().contains("Sending again is safe"));
    assert_not_ready_until_the_clock_is_set(&cluster);
}

#[test]
fn a_restore_does_not_take_the_time_from_a_wrong_clock() {
    let mut cluster = with_one_person();
    cluster.line("dedup backup --config client.toml");
    for node in 1..=3 {
        cluster.kill(node);
        let backup = format!("node{node}-data/backups/epoch-0-step-1.sqlite");
        cluster.line(&format!("dedup restore --config node{node}.toml {backup}"));
    }
    cluster.write("ahead", "");
    start(&mut cluster);
    assert_not_ready_until_the_clock_is_set(&cluster);
}

#[test]
fn a_case_is_erased_once_its_time_is_up_by_two_clocks_of_three() {
    let mut cluster = with_one_person();
    assert_eq!(
        cluster.ask("enroll", &[cluster.people.again(1, 2)]),
        "duplicate"
    );
    let open_cases =
        |cluster: &Cluster| cluster.json_of("dedup cases --config reviewer.toml").len();
    cluster.write("ahead", "");
    cluster.refusal();
    assert_not_ready_until_the_clock_is_set(&cluster);
    assert_eq!(open_cases(&cluster), 1);

    (1..=3).for_each(|node| cluster.kill(node));
    cluster.write("ahead", "");
    let preload = format!("LD_PRELOAD={}", cluster.path("clock.so").display());
    cluster.run_through(vec!["env".to_owned(), preload]);
    cluster.start_all();
    assert_eq!(open_cases(&cluster), 0);
    let last = cluster
        .json_of("dedup audit --config reviewer.toml")
        .pop()
        .unwrap();
    assert_eq!([&last["operation"], &last["outcome"]], ["expire", "closed"]);
}
