//! The dedup service's speed: three real nodes, over TLS, with durable writes. Linux only.
//! It needs 8 GB of memory and of disk.

#[path = "../tests/common/mod.rs"]
mod common;

use std::fs;
use std::ops::Range;
use std::time::{Duration, Instant};

use common::cluster::Cluster;
use veilmatch_dedup_service::{Operation, Station, Status};

/// Comparisons for one two-eyed person against one record.
const PER_PAIR: f64 = 4.0 * 31.0;

fn seconds(work: impl FnOnce()) -> f64 {
    let started = Instant::now();
    work();
    started.elapsed().as_secs_f64()
}

fn of_each_node(cluster: &Cluster, file: &str) -> impl Iterator<Item = String> {
    cluster
        .nodes
        .iter()
        .flatten()
        .map(move |node| fs::read_to_string(format!("/proc/{}/{file}", node.0.id())).unwrap())
}

/// Each node's user and system time so far.
fn cpu_seconds(cluster: &Cluster) -> Vec<f64> {
    let ticks = |stat: String| {
        stat.split(' ').skip(13).take(2).map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>()
    };
    of_each_node(cluster, "stat").map(|stat| ticks(stat) / 100.0).collect()
}

/// Runs a command on these people, who must all end up enrolled, and returns how long it took.
fn send(cluster: &Cluster, command: &str, numbers: Range<usize>) -> f64 {
    cluster.write_people(
        "people.jsonl",
        &numbers.clone().map(|number| cluster.people.person(number)).collect::<Vec<_>>(),
    );
    let summary = format!("\n{} enrolled\n", numbers.len());
    seconds(|| {
        assert!(
            cluster.ok(&["dedup", command, "--config", "client.toml", "people.jsonl"]).ends_with(&summary)
        )
    })
}

fn import(cluster: &Cluster, numbers: Range<usize>) {
    println!(
        "import {} people: {:.0} a second",
        numbers.len(),
        numbers.len() as f64 / send(cluster, "import", numbers)
    );
}

fn latency(cluster: &Cluster) {
    let station = Station::open(&cluster.path("client.toml"), Station::DEFAULT_PATIENCE).unwrap();
    let probe = [cluster.people.again(1, 0)];
    let mut times = [(); 7].map(|()| {
        seconds(|| assert_eq!(station.ask(Operation::Check, &probe).unwrap()[0].status, Status::Duplicate))
    });
    times.sort_by(f64::total_cmp);
    println!("one person against {}: {:.0} ms", cluster.status()["enrolled"], 1e3 * times[3]);
}

/// Enrols 512 people, and returns comparisons per second of real time.
fn throughput(cluster: &Cluster, label: &str) -> f64 {
    let enrolled = cluster.status()["enrolled"].as_u64().unwrap() as usize;
    let comparisons = PER_PAIR * (enrolled..enrolled + 512).sum::<usize>() as f64;
    let before = cpu_seconds(cluster);
    let wall = send(cluster, "enroll", enrolled..enrolled + 512);
    let rates: Vec<_> = cpu_seconds(cluster)
        .iter()
        .zip(before)
        .map(|(after, before)| (comparisons / (after - before) / 1e6).round())
        .collect();
    println!(
        "{label}: {rates:?} M comparisons per second of each node's CPU, {:.1} people a second",
        512.0 / wall
    );
    comparisons / wall
}

fn memory(cluster: &Cluster) {
    let peak = |status: String| {
        status
            .lines()
            .find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next()?.parse::<usize>().ok())
    };
    println!(
        "peak memory of each node: {:?} MB",
        of_each_node(cluster, "status")
            .filter_map(peak)
            .map(|peak| peak * 1024 / 1_000_000)
            .collect::<Vec<_>>()
    );
}

fn restart(cluster: &mut Cluster) {
    let megabytes = cluster.status()["enrolled"].as_f64().unwrap() * 0.0768;
    cluster.kill(2);
    let time = seconds(|| {
        cluster.start(2);
        cluster.wait_until_ready();
    });
    println!("restart with {megabytes:.0} MB of shares: {:.0} MB a second", megabytes / time);
}

fn main() {
    println!(
        "target, scaled by the yardstick: {:.0} M comparisons per CPU second",
        25.0 * veilmatch_bench::yardstick::dot_product().scale
    );
    let mut cluster = Cluster::configured("16x200x4", &["--paired-masks", "--min-overlap", "0"]);
    cluster.start_all();
    import(&cluster, 0..1000);
    latency(&cluster);
    import(&cluster, 1000..10_000);
    throughput(&cluster, "direct");
    memory(&cluster);
    restart(&mut cluster);

    // Both runs go through relays, which cost CPU of their own.
    let direct = [2, 3].map(|node| {
        (format!("node{node}.toml"), fs::read(cluster.path(&format!("node{node}.toml"))).unwrap())
    });
    let [near, far] = [0, 10].map(|round_trip| {
        let _relays = cluster.relay_links(Duration::from_millis(round_trip) / 2);
        cluster.start_all();
        direct.iter().for_each(|(name, text)| cluster.write(name, text));
        throughput(&cluster, &format!("relayed, {round_trip} ms of round trip"))
    });
    println!("throughput kept at 10 ms: {:.0}%", 100.0 * far / near);
    memory(&cluster);

    cluster.start_all();
    import(&cluster, 10_000 + 3 * 512..30_000);
    latency(&cluster);
    memory(&cluster);
    restart(&mut cluster);
    for command in ["refresh", "backup"] {
        println!(
            "{command}: {:.1} s",
            seconds(|| drop(cluster.ok(&["dedup", command, "--config", "client.toml"])))
        );
    }
}
