//! A bit flips in a running node's shares. It reloads them, and no answer or stored share is wrong.
#![cfg(target_os = "linux")]

mod common;

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;

use common::cluster::Cluster;
use common::emulator::emulated;
use common::process::eventually;
use veilmatch::templates::iris::Person;

/// Two full blocks, so that every word of a tile is someone's.
const ENROLLED: usize = 64;

fn registry(cluster: &Cluster) -> Vec<Person> {
    (0..ENROLLED)
        .map(|number| cluster.people.person(number))
        .collect()
}

/// Starts the nodes, the second by `start_second`, and imports the registry.
fn started(start_second: impl FnOnce(&mut Cluster)) -> Cluster {
    let mut cluster = Cluster::configured("8x128x2", &[]);
    cluster.start(1);
    start_second(&mut cluster);
    cluster.start(3);
    cluster.wait_until_ready();
    cluster.ask("import", &registry(&cluster));
    cluster
}

/// A file of the second node's process.
fn proc(cluster: &Cluster, name: &str) -> String {
    format!("/proc/{}/{name}", cluster.nodes[1].as_ref().unwrap().0.id())
}

/// Flips a bit in the first byte from `start` on that is not zero.
fn flip(path: impl AsRef<Path>, start: u64) -> bool {
    let file = File::options().read(true).write(true).open(path).unwrap();
    let mut bytes = vec![0; 1 << 20];
    file.read_exact_at(&mut bytes, start).unwrap();
    let Some(offset) = bytes.iter().position(|&byte| byte != 0) else {
        return false;
    };
    file.write_all_at(&[bytes[offset] ^ 4], start + offset as u64)
        .unwrap();
    true
}

/// Tiles are in the only large mappings that are kept out of core dumps.
fn damage_memory(cluster: &Cluster) {
    let addresses = |line: &str| {
        let (start, end) = line.split(' ').next()?.split_once('-')?;
        Some(u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?)
    };
    let mut mapping = 0..0;
    for line in fs::read_to_string(proc(cluster, "smaps")).unwrap().lines() {
        mapping = addresses(line).unwrap_or(mapping);
        let is_undumped = line.starts_with("VmFlags:") && line.contains(" dd");
        if is_undumped
            && mapping.end - mapping.start >= 64 << 20
            && flip(proc(cluster, "mem"), mapping.start)
        {
            return;
        }
    }
    panic!("the node has no tile in memory");
}

/// The streaming file is the only one in the data folder that has no name.
fn damage_file(cluster: &Cluster) {
    let is_nameless = |descriptor: &Path| {
        let target = fs::read_link(descriptor)
            .unwrap_or_default()
            .display()
            .to_string();
        target.contains("node2-data") && target.ends_with("(deleted)")
    };
    let mut descriptors = fs::read_dir(proc(cluster, "fd"))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    assert!(flip(
        descriptors
            .find(|descriptor| is_nameless(descriptor))
            .unwrap(),
        0
    ));
}

fn loads(cluster: &Cluster, node: usize) -> usize {
    let log = fs::read_to_string(cluster.path(&format!("node{node}.log"))).unwrap();
    log.lines()
        .filter(|line| line.contains("loaded") && line.contains("people"))
        .count()
}

fn answers_rightly(cluster: &Cluster) {
    let people = &cluster.people;
    let asked = [
        people.person(9000),
        people.again(0, 9001),
        people.person(9002),
        people.again(63, 9003),
    ];
    assert_eq!(
        cluster.ask("check", &asked),
        "unique duplicate unique duplicate"
    );
}

fn survives(mut cluster: Cluster, damage: fn(&Cluster)) {
    damage(&cluster);
    answers_rightly(&cluster);
    assert_eq!([1, 2, 3].map(|node| loads(&cluster, node)), [1, 2, 1]);

    let before = cluster.records(2);
    damage(&cluster);
    cluster.ok(&["dedup", "refresh", "--config", "client.toml"]);
    eventually(|| {
        let kept = cluster
            .records(2)
            .iter()
            .filter(|record| before.contains(record))
            .count();
        if kept == 0 {
            Ok(())
        } else {
            Err(format!("{kept} records are not refreshed"))
        }
    });
    assert_eq!(loads(&cluster, 2), 3);

    // Only shares that are right in every word pass as the same enrolment again.
    cluster.start_all();
    assert_eq!(
        cluster.ask("import", &registry(&cluster)),
        ["enrolled"; ENROLLED].join(" ")
    );
    answers_rightly(&cluster);
}

#[test]
fn a_bit_flips_in_memory() {
    survives(started(|cluster| cluster.start(2)), damage_memory);
}

#[test]
fn a_bit_flips_in_the_streaming_file() {
    let streaming = |cluster: &mut Cluster| {
        cluster.edit("node2.toml", |text| format!("memory_mb = 0\n{text}"));
        cluster.start(2);
    };
    survives(started(streaming), damage_file);
}

#[test]
fn a_bit_flips_on_a_card() {
    let cluster = started(|cluster| {
        let serve = cluster.command(&[
            "dedup",
            "serve",
            "--config",
            "node2.toml",
            "--backend",
            "cuda",
        ]);
        cluster.start_as(2, emulated(serve, "FLIP=flip"));
    });
    answers_rightly(&cluster);
    assert_eq!(loads(&cluster, 2), 1);
    cluster.write("flip", "");
    answers_rightly(&cluster);
    assert_eq!(loads(&cluster, 2), 2);
}
