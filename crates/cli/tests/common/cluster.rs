//! Three dedup nodes as real processes.

use std::fs::{self, File};
use std::ops::Deref;
use std::process::Command;
use std::time::Duration;

use serde_json::Value;
use veilmatch::templates::iris::{Layout, Person, Synthesizer};

use super::Sandbox;
use super::process::{Relay, Running, eventually, free_ports};

pub struct Cluster {
    pub nodes: [Option<Running>; 3],
    pub base_port: u16,
    pub people: Synthesizer,
    sandbox: Sandbox,
}

impl Deref for Cluster {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

impl Cluster {
    /// An empty folder, with ports set aside.
    pub fn unconfigured(layout: &str) -> Self {
        let people = Synthesizer::new(layout.parse::<Layout>().unwrap(), 1);
        Self {
            nodes: [None, None, None],
            base_port: free_ports(),
            people,
            sandbox: Sandbox::new(),
        }
    }

    pub fn configured(layout: &str, options: &[&str]) -> Self {
        let cluster = Self::unconfigured(layout);
        cluster.ok(&[
            &[
                "dedup",
                "init",
                ".",
                "--local",
                "--layout",
                layout,
                "--base-port",
                &cluster.base_port.to_string(),
            ],
            options,
        ]
        .concat());
        cluster
    }

    pub fn started(options: &[&str]) -> Self {
        let mut cluster = Self::configured("8x128x2", options);
        cluster.start_all();
        cluster
    }

    pub fn run_through(&mut self, prefix: Vec<String>) {
        self.sandbox.run_through(prefix);
    }

    pub fn start_all(&mut self) {
        (1..=3).for_each(|node| self.start(node));
        self.wait_until_ready();
    }

    pub fn start(&mut self, node: usize) {
        self.start_as(
            node,
            self.command(&["dedup", "serve", "--config", &format!("node{node}.toml")]),
        );
    }

    pub fn start_as(&mut self, node: usize, mut command: Command) {
        self.kill(node);
        let log = File::options()
            .create(true)
            .append(true)
            .open(self.path(&format!("node{node}.log")))
            .unwrap();
        self.nodes[node - 1] = Some(Running(command.stderr(log).spawn().unwrap()));
    }

    pub fn kill(&mut self, node: usize) {
        self.nodes[node - 1] = None;
    }

    /// Routes each link between nodes through a relay: 2 to 1, 3 to 1, and 3 to 2.
    pub fn relay_links(&self, delay: Duration) -> [Relay; 3] {
        let relays = [0, 0, 1].map(|target| Relay::to(self.base_port + target, delay));
        let [first, second, third] = relays
            .each_ref()
            .map(|relay| format!("\"127.0.0.1:{}\"", relay.port));
        self.edit("node2.toml", |text| format!("{text}[dial]\n1 = {first}\n"));
        self.edit("node3.toml", |text| {
            format!("{text}[dial]\n1 = {second}\n2 = {third}\n")
        });
        relays
    }

    pub fn status(&self) -> Value {
        let (exit, output, errors) =
            self.run(&["dedup", "status", "--config", "client.toml", "--json"]);
        let status: Value = serde_json::from_str(&output).expect(&errors);
        assert_eq!(
            exit,
            Some(if status["ready"] == true { 0 } else { 1 }),
            "{status}"
        );
        status
    }

    /// A station command's answers. It must fail exactly if one of them is a refusal.
    pub fn answers(&self, arguments: &[&str]) -> Vec<Value> {
        let (exit, output, errors) = self.run(&[arguments, &["--json"]].concat());
        let answers: Vec<Value> = output
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect();
        let any_refused = answers.iter().any(|answer| answer["status"] == "refused");
        assert_eq!(exit, Some(any_refused.into()), "{arguments:?}: {errors}");
        answers
    }

    /// Makes a station in the folder of its name, and gives its entry in the cluster file.
    pub fn add_station(&self, name: &str, may: &str) -> String {
        let entry = self.ok(&["dedup", "init", name, "--station", name, "--may", may]);
        self.add_entry(name, entry)
    }

    /// Adds a station's entry to the cluster file, copies that to the station's folder, and gives the entry back.
    pub fn add_entry(&self, name: &str, entry: String) -> String {
        self.edit("cluster.toml", |text| text + &entry);
        fs::copy(
            self.path("cluster.toml"),
            self.path(&format!("{name}/cluster.toml")),
        )
        .unwrap();
        entry
    }

    /// Sets one quota of every station.
    pub fn set_quota(&self, name: &str, limit: u64) {
        let prefix = format!("{name} = ");
        let set = |line: &str| {
            if line.starts_with(&prefix) {
                format!("{prefix}{limit}\n")
            } else {
                format!("{line}\n")
            }
        };
        self.edit("cluster.toml", |text| text.lines().map(set).collect());
    }

    pub fn wait_until_ready(&self) -> Value {
        eventually(|| {
            Some(self.status())
                .filter(|status| status["ready"] == true)
                .ok_or_else(|| self.status().to_string())
        })
    }

    pub fn wait_for_problem(&self, text: &str) {
        eventually(|| {
            Some(self.status().to_string())
                .filter(|status| !status.contains(text))
                .map_or(Ok(()), Err)
        });
    }

    pub fn write_people(&self, name: &str, people: &[Person]) {
        self.write(
            name,
            people
                .iter()
                .map(|person| serde_json::to_string(person).unwrap() + "\n")
                .collect::<String>(),
        );
    }

    /// The statuses that a command of the local station gives these people.
    pub fn ask(&self, command: &str, people: &[Person]) -> String {
        self.write_people("people.jsonl", people);
        let line = format!("dedup {command} --config client.toml people.jsonl");
        statuses(&self.answers(&line.split(' ').collect::<Vec<_>>()))
    }

    /// The error of a check that must get no answer.
    pub fn refusal(&self) -> String {
        self.write_people("people.jsonl", &[self.people.person(1)]);
        self.fails(
            1,
            &[
                "dedup",
                "check",
                "--config",
                "client.toml",
                "people.jsonl",
                "--timeout",
                "1",
            ],
        )
    }

    pub fn key_of(&self, node: usize) -> String {
        let text = fs::read_to_string(self.path("cluster.toml")).unwrap();
        text.lines()
            .filter_map(|line| line.strip_prefix("key = "))
            .nth(node - 1)
            .unwrap()
            .replace('"', "")
    }

    pub fn approve_repair(&self, by: usize, of: usize) {
        self.ok(&[
            "dedup",
            "repair",
            "--config",
            &format!("node{by}.toml"),
            "--node",
            &of.to_string(),
            "--key",
            &self.key_of(of),
        ]);
    }

    /// A node's stored records.
    pub fn records(&self, node: usize) -> Vec<Vec<u8>> {
        self.stored(node, 1)
    }

    /// The values in one space of a node's store, by key.
    pub fn stored(&self, node: usize, space: u8) -> Vec<Vec<u8>> {
        let database =
            rusqlite::Connection::open(self.path(&format!("node{node}-data/data.sqlite"))).unwrap();
        let mut select = database
            .prepare("SELECT value FROM entries WHERE space = ? ORDER BY key")
            .unwrap();
        select
            .query_map([space], |row| row.get(0))
            .unwrap()
            .map(Result::unwrap)
            .collect()
    }

    /// Whether any node's files or log hold these bytes.
    pub fn holds(&self, bytes: &[u8]) -> bool {
        let data = (1..=3).flat_map(|node| {
            fs::read_dir(self.path(&format!("node{node}-data")))
                .unwrap()
                .map(|file| file.unwrap().path())
        });
        let mut files = data.chain((1..=3).map(|node| self.path(&format!("node{node}.log"))));
        files.any(|file| {
            fs::read(file)
                .unwrap()
                .windows(bytes.len())
                .any(|window| window == bytes)
        })
    }
}

pub fn statuses(lines: &[Value]) -> String {
    lines
        .iter()
        .map(|line| line["status"].as_str().unwrap())
        .collect::<Vec<_>>()
        .join(" ")
}

pub fn named(id: &str, person: Person) -> Person {
    Person {
        id: id.to_owned(),
        ..person
    }
}
