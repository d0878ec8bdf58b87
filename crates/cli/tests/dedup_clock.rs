//! A node whose clock is wrong.
#![cfg(target_os = "linux")]

mod common;

use std::fs;
use std::process::Command;

use common::cluster::Cluster;
use common::process::eventually;

/// A library that puts the time a year ahead, for as long as there is a file called `ahead`.
const WRONG_CLOCK: &str = r#"
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

extern "C" int clock_gettime(clockid_t clock, timespec *time) noexcept {
    long result = syscall(SYS_clock_gettime, clock, time);
    if (clock == CLOCK_REALTIME && access("ahead", F_OK) == 0) time->tv_sec += 365 * 24 * 3600;
    return static_cast<int>(result);
}
"#;

/// Starts the nodes, of which node 1 has that clock.
fn start(cluster: &mut Cluster) {
    let mut serve = cluster.command(&["dedup", "serve", "--config", "node1.toml"]);
    serve.env("LD_PRELOAD", cluster.path("clock.so"));
    cluster.start_as(1, serve);
    cluster.start(2);
    cluster.start(3);
}

fn with_one_person() -> Cluster {
    let mut cluster = Cluster::configured("8x128x2", &[]);
    cluster.write("clock.cpp", WRONG_CLOCK);
    let built = Command::new("c++")
        .args([
            "-std=c++23",
            "-shared",
            "-fPIC",
            "clock.cpp",
            "-o",
            "clock.so",
        ])
        .current_dir(cluster.path(""))
        .status();
    assert!(built.expect("these tests need a C++ compiler").success());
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
