//! How a sharded cluster on PostgreSQL grows: six real shards, over TLS. Linux only.
//! It needs PostgreSQL, 10 GB of memory and 20 GB of disk.

#[path = "../tests/common/mod.rs"]
mod common;

use common::measure::{enrolled, import, latency, memory, seconds, throughput};
use common::sharded::Sharded;

fn measure(cluster: &Sharded) {
    latency(cluster);
    throughput(cluster, cluster.processes.values(), 128, "enrolling");
    memory(cluster.processes.values());
}

fn restart(cluster: &mut Sharded, shards: usize) {
    let megabytes = enrolled(cluster) as f64 * 0.0768;
    let time = seconds(|| cluster.restart_with(shards));
    println!(
        "restart with {shards} shards a party: {time:.1} s, {:.0} MB a second in all",
        3.0 * megabytes / time
    );
}

fn main() {
    let mut cluster = Sharded::configured("16x200x4", &["--paired-masks", "--min-overlap", "0"])
        .expect("PostgreSQL");
    cluster.move_to_postgres();
    cluster.restart_with(2);
    for people in [3000, 10_000, 30_000] {
        import(&cluster, enrolled(&cluster)..people);
        measure(&cluster);
    }
    println!(
        "database of node 1: {}",
        cluster
            .database
            .sql("node1", "SELECT pg_size_pretty(pg_database_size('node1'))")
    );
    let purge = || {
        drop(
            cluster
                .database
                .sql("node1", "VACUUM FULL veilmatch_entries, veilmatch_facts"),
        )
    };
    println!("purge: {:.2} s", seconds(purge));
    for shards in [1, 4] {
        restart(&mut cluster, shards);
        measure(&cluster);
    }

    println!("with memory_mb = 200:");
    (1..=3).for_each(|node| {
        cluster.edit(&format!("node{node}.toml"), |text| {
            format!("memory_mb = 200\n{text}")
        })
    });
    restart(&mut cluster, 1);
    measure(&cluster);
}
