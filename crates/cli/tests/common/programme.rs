//! A cluster of faces, with the stations of several organisations.

use std::ops::{Deref, DerefMut};

use serde_json::{Value, json};

use super::cluster::{Cluster, statuses};

pub struct Programme(Cluster);

impl Deref for Programme {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.0
    }
}

impl DerefMut for Programme {
    fn deref_mut(&mut self) -> &mut Cluster {
        &mut self.0
    }
}

/// A face that is an even blend of some of 64 unrelated ones. At a threshold of 0.6, a blend of two
/// matches each of them, and does not match another blend that shares one.
pub fn blend(parts: &[usize]) -> Vec<f64> {
    let sign = |row: usize, column: usize| 1.0 - 2.0 * f64::from((row & column).count_ones() % 2);
    let entry = |column| parts.iter().map(|&row| 0.1 * sign(row + 1, column)).sum();
    (0..128).map(entry).collect()
}

impl Programme {
    /// The local station and reviewer of the default organisation, on a running cluster.
    pub fn started(options: &[&str]) -> Self {
        let faces = [
            "--face-length",
            "128",
            "--face-threshold",
            "0.6",
            "--require",
            "face",
        ];
        let mut cluster = Cluster::configured("8x128x2", &[&faces, options].concat());
        cluster.start_all();
        Self(cluster)
    }

    /// Makes the station `organisation-role`, whose configuration is `organisation-role/client.toml`.
    pub fn join(&self, organisation: &str, role: &str, may: &str) -> String {
        let name = format!("{organisation}-{role}");
        let entry = self.line(&format!(
            "dedup init {name} --station {name} --organisation {organisation} --may {may}"
        ));
        self.add_entry(&name, entry)
    }

    pub fn write_faces(&self, file: &str, people: &[(&str, &[usize])]) {
        let line = |(id, parts): &(&str, &[usize])| {
            format!("{}\n", json!({"id": id, "face": blend(parts)}))
        };
        self.write(file, people.iter().map(line).collect::<String>());
    }

    /// The answers to a command of `client`, `reviewer` or a station that has joined.
    pub fn by(&self, station: &str, words: &[&str]) -> Vec<Value> {
        self.answers(&[&["dedup"], words, &["--config", &config(station)]].concat())
    }

    /// The statuses that a command gives these people.
    pub fn send(&self, station: &str, command: &str, people: &[(&str, &[usize])]) -> String {
        self.write_faces("faces.jsonl", people);
        let words: Vec<_> = command.split(' ').chain(["faces.jsonl"]).collect();
        statuses(&self.by(station, &words))
    }

    pub fn decide(&self, station: &str, id: &str, finding: &str) -> Value {
        self.by(
            station,
            &["decide", id, finding, "--reason", "seen in person"],
        )
        .remove(0)
    }

    /// Each open case as `id: matches`.
    pub fn cases(&self, station: &str) -> Vec<String> {
        let brief = |case: &Value| format!("{}: {}", text(&case["id"]), text(&case["matches"]));
        self.by(station, &["cases"]).iter().map(brief).collect()
    }

    /// Each entry of the audit log that is not about members or rules, as its station, operation, id and outcome.
    pub fn audit(&self, station: &str, filter: &[&str]) -> Vec<String> {
        let mut entries = self.by(station, &[&["audit"], filter].concat());
        entries.retain(|entry| entry["operation"] != "members" && entry["operation"] != "rules");
        let brief = |entry: &Value| {
            let fields = ["station", "operation", "id", "outcome"].map(|field| text(&entry[field]));
            fields.join(" ")
        };
        entries.iter().map(brief).collect()
    }
}

fn config(station: &str) -> String {
    match station {
        "client" | "reviewer" => format!("{station}.toml"),
        _ => format!("{station}/client.toml"),
    }
}

fn text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(values) => values.iter().map(text).collect::<Vec<_>>().join(" "),
        _ => "-".to_owned(),
    }
}
