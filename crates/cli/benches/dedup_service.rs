//! The dedup service's speed: three real nodes, over TLS, with durable writes. Linux only.
//! It needs 8 GB of memory and of disk.

#[path = "../tests/common/mod.rs"]
mod common;

use std::fs;
use std::time::Duration;

use common::cluster::Cluster;
use common::measure::{self, enrolled, import, latency, seconds};

fn throughput(cluster: &Cluster, label: &str) -> f64 {
    measure::throughput(cluster, cluster.nodes.iter().flatten(), 512, label)
}

fn memory(cluster: &Cluster) {
    measure::memory(cluster.nodes.iter().flatten());
}

fn restart(cluster: &mut Cluster) {
    let megabytes = enrolled(cluster) as f64 * 0.0768;
    cluster.kill(2);
    let time = seconds(|| {
        cluster.start(2);
        cluster.wait_until_ready();
    });
    println!(
        "restart with {megabytes:.0} MB of shares: {:.0} MB a second",
        megabytes / time
    );
}

fn main() {
    println!(
        "target, scaled by the yardstick: {:.0} M comparisons per CPU second",
        25.0 * veilmatch::bench::yardstick::dot_product().scale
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
        (
            format!("node{node}.toml"),
            fs::read(cluster.path(&format!("node{node}.toml"))).unwrap(),
        )
    });
    let [near, far] = [0, 10].map(|round_trip| {
        let _relays = cluster.relay_links(Duration::from_millis(round_trip) / 2);
        cluster.start_all();
        direct
            .iter()
            .for_each(|(name, text)| cluster.write(name, text));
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
