//! Timing a dedup cluster of real processes, for the benchmarks.

use std::fs;
use std::ops::Range;
use std::time::Instant;

use super::cluster::Cluster;
use super::process::Running;

/// Comparisons for one two-eyed person against one record.
const PER_PAIR: f64 = 4.0 * 31.0;

pub fn seconds(work: impl FnOnce()) -> f64 {
    let started = Instant::now();
    work();
    started.elapsed().as_secs_f64()
}

pub fn enrolled(cluster: &Cluster) -> usize {
    cluster.status()["enrolled"].as_u64().unwrap() as usize
}

fn proc_file(process: &Running, name: &str) -> String {
    fs::read_to_string(format!("/proc/{}/{name}", process.0.id())).unwrap()
}

/// User and system time so far.
fn cpu_seconds(process: &Running) -> f64 {
    proc_file(process, "stat")
        .split(' ')
        .skip(13)
        .take(2)
        .map(|ticks| ticks.parse::<f64>().unwrap())
        .sum::<f64>()
        / 100.0
}

/// Runs a command on these people, who must all end up enrolled, and returns how long it took.
fn send(cluster: &Cluster, command: &str, numbers: Range<usize>) -> f64 {
    cluster.write_people(
        "people.jsonl",
        &numbers
            .clone()
            .map(|number| cluster.people.person(number))
            .collect::<Vec<_>>(),
    );
    let summary = format!("\n{} enrolled\n", numbers.len());
    seconds(|| {
        assert!(
            cluster
                .ok(&["dedup", command, "--config", "client.toml", "people.jsonl"])
                .ends_with(&summary)
        )
    })
}

pub fn import(cluster: &Cluster, numbers: Range<usize>) {
    println!(
        "import {} people: {:.0} a second",
        numbers.len(),
        numbers.len() as f64 / send(cluster, "import", numbers)
    );
}

/// The whole of a `dedup check` command.
pub fn latency(cluster: &Cluster) {
    cluster.write_people("one.jsonl", &[cluster.people.again(1, 0)]);
    let check = || {
        assert!(
            cluster
                .ok(&["dedup", "check", "--config", "client.toml", "one.jsonl"])
                .ends_with("1 duplicate\n")
        )
    };
    let mut times = [(); 7].map(|()| seconds(check));
    times.sort_by(f64::total_cmp);
    println!(
        "one person against {}: {:.0} ms",
        enrolled(cluster),
        1e3 * times[3]
    );
}

/// Enrols some more people, and returns comparisons per second of real time.
pub fn throughput<'a>(
    cluster: &Cluster,
    processes: impl Iterator<Item = &'a Running> + Clone,
    people: usize,
    label: &str,
) -> f64 {
    let numbers = enrolled(cluster)..enrolled(cluster) + people;
    let comparisons = PER_PAIR * numbers.clone().sum::<usize>() as f64;
    let cpu = || processes.clone().map(cpu_seconds).sum::<f64>();
    let before = cpu();
    let wall = send(cluster, "enroll", numbers);
    let rate = 3e-6 * comparisons / (cpu() - before);
    println!(
        "{label}: {rate:.0} M comparisons per second of a party's CPU, {:.1} ms a person",
        1e3 * wall / people as f64
    );
    comparisons / wall
}

pub fn memory<'a>(processes: impl Iterator<Item = &'a Running>) {
    let peak = |process| {
        let status = proc_file(process, "status");
        status.lines().find_map(|line| {
            line.strip_prefix("VmHWM:")?
                .split_whitespace()
                .next()?
                .parse::<usize>()
                .ok()
        })
    };
    println!(
        "peak memory of each process: {:?} MB",
        processes
            .filter_map(peak)
            .map(|peak| peak * 1024 / 1_000_000)
            .collect::<Vec<_>>()
    );
}
