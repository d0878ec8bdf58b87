//! Three parties of several shards each, as real processes on a real PostgreSQL server.
//!
//! As root, every shard is in a network namespace of its own, bridged to one that has the station
//! and the database. Otherwise each has its own loopback address.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::ops::Deref;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::cluster::Cluster;
use super::postgres::Server;
use super::process::Running;

pub const MOST_SHARDS: usize = 4;

pub struct Sharded {
    /// By node and shard.
    pub processes: BTreeMap<(usize, usize), Running>,
    pub database: Server,
    cluster: Cluster,
    network: Option<Namespaces>,
}

impl Deref for Sharded {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

/// The prefix of their names.
struct Namespaces(String);

fn ip(arguments: &str) -> bool {
    Command::new("ip")
        .args(arguments.split(' '))
        .output()
        .is_ok_and(|output| output.status.success())
}

/// The last byte of each shard's address. The hub has 1.
fn hosts() -> impl Iterator<Item = usize> {
    (1..=3).flat_map(|node| (0..MOST_SHARDS).map(move |shard| 10 * node + shard))
}

impl Namespaces {
    fn new() -> Option<Self> {
        static MADE: AtomicUsize = AtomicUsize::new(0);
        let name = format!(
            "veilmatch-{}-{}",
            std::process::id(),
            MADE.fetch_add(1, Ordering::Relaxed)
        );
        let hub = format!("-n {name}-1");
        let namespaces = Self(name.clone());
        let mut steps = vec![
            format!("netns add {name}-1"),
            format!("{hub} link add hub type bridge"),
            format!("{hub} address add 10.77.0.1/24 dev hub"),
            format!("{hub} link set hub up"),
            format!("{hub} link set lo up"),
        ];
        for host in hosts() {
            steps.extend([
                format!("netns add {name}-{host}"),
                format!("{hub} link add port{host} type veth peer name uplink netns {name}-{host}"),
                format!("{hub} link set port{host} master hub up"),
                format!("-n {name}-{host} address add 10.77.0.{host}/24 dev uplink"),
                format!("-n {name}-{host} link set uplink up"),
            ]);
        }
        let made = steps.iter().all(|step| ip(step));
        if !made {
            writeln!(
                std::io::stderr(),
                "SKIPPED network namespaces, which need root and iproute2: using loopback"
            )
            .ok();
        }
        made.then_some(namespaces)
    }

    fn inside(&self, host: usize) -> Vec<String> {
        ["ip", "netns", "exec", &format!("{}-{host}", self.0)]
            .map(str::to_owned)
            .into()
    }
}

impl Drop for Namespaces {
    fn drop(&mut self) {
        hosts()
            .chain([1])
            .for_each(|host| _ = ip(&format!("netns delete {}-{host}", self.0)));
    }
}

impl Sharded {
    /// One shard a party, on SQLite, not yet started. None where PostgreSQL is not installed.
    pub fn configured(layout: &str, options: &[&str]) -> Option<Self> {
        let mut cluster = Cluster::configured(layout, options);
        let network = Namespaces::new();
        let database = match &network {
            Some(network) => Server::start("10.77.0.1", 5432, network.inside(1)),
            None => Server::on_loopback(),
        }?;
        cluster.run_through(
            network
                .iter()
                .flat_map(|network| network.inside(1))
                .collect(),
        );
        let sharded = Self {
            processes: BTreeMap::new(),
            database,
            cluster,
            network,
        };
        for node in 1..=3 {
            let local = format!("127.0.0.1:{}", usize::from(sharded.base_port) + node - 1);
            for file in ["cluster.toml", &format!("node{node}.toml")] {
                sharded.edit(file, |text| text.replace(&local, &sharded.address(node, 0)));
            }
        }
        Some(sharded)
    }

    fn address(&self, node: usize, shard: usize) -> String {
        let network = if self.network.is_some() {
            "10.77.0"
        } else {
            "127.0.0"
        };
        format!("{network}.{}:{}", 10 * node + shard, self.base_port)
    }

    /// Stops everything, and moves each node's data to a database of its own.
    pub fn move_to_postgres(&mut self) {
        self.processes.clear();
        for node in 1..=3 {
            let file = format!("node{node}.toml");
            std::fs::copy(self.path(&file), self.path("sqlite.toml")).unwrap();
            self.edit(&file, |text| {
                format!(
                    "{text}[postgres]\n{}",
                    self.database.database(&format!("node{node}"))
                )
            });
            if self.path(&format!("node{node}-data")).exists() {
                assert!(
                    self.fails(2, &["dedup", "serve", "--config", &file])
                        .contains("dedup move")
                );
                self.ok(&["dedup", "move", "--from", "sqlite.toml", "--to", &file]);
            }
        }
    }

    /// Stops everything, and starts again with this many shards. On PostgreSQL, nothing local is kept.
    pub fn restart_with(&mut self, shards: usize) {
        self.processes.clear();
        self.edit("cluster.toml", |text| {
            let mut text: String = text
                .split_inclusive('\n')
                .filter(|line| !line.starts_with("shards"))
                .collect();
            for node in 1..=3 {
                let others: Vec<_> = (1..shards).map(|shard| self.address(node, shard)).collect();
                text = text.replace(
                    &format!("number = {node}\n"),
                    &format!("number = {node}\nshards = {others:?}\n"),
                );
            }
            text
        });
        for node in 1..=3 {
            if std::fs::read_to_string(self.path(&format!("node{node}.toml")))
                .unwrap()
                .contains("[postgres]")
            {
                std::fs::remove_dir_all(self.path(&format!("node{node}-data"))).ok();
            }
            (0..shards).for_each(|shard| self.start(node, shard));
        }
        self.wait_until_ready();
    }

    pub fn start(&mut self, node: usize, shard: usize) {
        self.processes.remove(&(node, shard));
        let log = File::options()
            .create(true)
            .append(true)
            .open(self.path(&format!("node{node}-{shard}.log")))
            .unwrap();
        let mut command = Command::new("env");
        command.args(
            self.network
                .iter()
                .flat_map(|network| network.inside(10 * node + shard)),
        );
        command
            .args([
                env!("CARGO_BIN_EXE_veilmatch"),
                "dedup",
                "serve",
                "--config",
            ])
            .arg(self.path(&format!("node{node}.toml")));
        command.args([
            "--shard",
            &shard.to_string(),
            "--listen",
            &self.address(node, shard),
        ]);
        self.processes
            .insert((node, shard), Running(command.stderr(log).spawn().unwrap()));
    }
}
