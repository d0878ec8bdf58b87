//! `veilmatch gate`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use clap::{Args, Subcommand};
use serde::Serialize;
use serde_json::json;
use veilmatch_gate::{Decision, LocalGate, Reveal, Setup};
use veilmatch_gate_service::{DoorSensor, NewDoor};
use veilmatch_node::process;
use veilmatch_templates::embedding::{Embeddings, Metric, MetricKind, MetricSpec, Role, StandardMetric};

use crate::choice::one_of;
use crate::columns::ColumnArguments;
use crate::embeddings::{admit_each, read_embeddings, read_probes};
use crate::failure::Failure;
use crate::output::{Format, progress};

pub const METRICS: [(&str, MetricKind); 5] = [
    ("cosine", MetricKind::Cosine),
    ("dot", MetricKind::Dot),
    ("euclidean", MetricKind::Euclidean),
    ("hamming", MetricKind::Hamming),
    ("mahalanobis", MetricKind::Mahalanobis),
];

#[derive(Subcommand)]
pub enum Command {
    /// Match probes against a gallery, running every role in this process.
    ///
    /// This is the real protocol, but one process sees both sides, so it protects nothing: use it
    /// for trying and testing.
    Run {
        #[command(flatten)]
        terms: Terms,
        /// The vectors to look for.
        #[arg(long, value_name = "FILE")]
        probes: PathBuf,
        /// Where one-time material comes from: a third party, or oblivious transfer between the two.
        #[arg(long, default_value = "dealer", value_parser = one_of([("dealer", Setup::Dealer), ("none", Setup::None)]))]
        setup: Setup,
        #[command(flatten)]
        format: Format,
    },
    /// Make keys and configuration for a dealer, a verifier, an agent and a sensor on this machine.
    Init {
        /// The folder to write to. Nothing in it is overwritten.
        #[arg(value_name = "DIR")]
        folder: PathBuf,
        /// Use loopback addresses. For a real door, edit the files and give each role a key of its own making.
        #[arg(long, required = true)]
        local: bool,
        /// The first of three ports.
        #[arg(long, value_name = "P", default_value_t = 7500, value_parser = clap::value_parser!(u16).range(1..=65533))]
        base_port: u16,
        /// The model that made the gallery. Sensors must then name it.
        #[arg(long, value_name = "NAME")]
        model: Option<String>,
        #[command(flatten)]
        terms: Terms,
    },
    /// Run a dealer, an identity agent or a verifier. A verifier prints each result as a JSON line.
    Serve {
        /// The role's configuration file.
        #[arg(long, value_name = "FILE")]
        config: PathBuf,
    },
    /// As a sensor, match each vector of a file against an agent's. Only the verifier learns the results.
    Probe {
        #[command(flatten)]
        sensor: SensorArguments,
        /// The vectors to look for.
        #[arg(value_name = "FILE")]
        probes: PathBuf,
        /// The model that made them, which must be the door's.
        #[arg(long, value_name = "NAME")]
        model: Option<String>,
        #[command(flatten)]
        columns: ColumnArguments,
    },
    /// As a sensor, fetch material ahead of time, so that the door can work without its dealer.
    Stock {
        #[command(flatten)]
        sensor: SensorArguments,
        /// How many queries to be ready for.
        #[arg(long, default_value_t = 256)]
        queries: usize,
    },
}

#[derive(Args)]
pub struct Terms {
    /// The references: a file of embeddings.
    #[arg(long, value_name = "FILE")]
    gallery: PathBuf,
    #[command(flatten)]
    columns: ColumnArguments,
    /// How vectors are compared.
    #[arg(long, value_parser = one_of(METRICS))]
    metric: MetricKind,
    /// Cosine similarity and dot match at or above T; distances at or below T, not squared.
    ///
    /// DeepFace publishes cosine distances: for its D, pass 1 - D.
    #[arg(long, value_name = "T", allow_negative_numbers = true)]
    threshold: f64,
    /// What a result says: whether any reference matches, how many, or which.
    #[arg(long, default_value = "any", value_parser = one_of([("any", Reveal::Any), ("count", Reveal::Count), ("matches", Reveal::Matches)]))]
    reveal: Reveal,
    /// Mahalanobis's matrix: the inverse of the covariance.
    #[arg(long, value_name = "FILE")]
    matrix: Option<PathBuf>,
    /// The public limit on an entry's size. `run` takes it from its inputs if it is not given.
    #[arg(long, value_name = "B")]
    bound: Option<f64>,
}

#[derive(Args)]
pub struct SensorArguments {
    /// The sensor's configuration file.
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// The agent's name in the door file.
    #[arg(long, default_value = "agent")]
    agent: String,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Line<'a> {
    probe: usize,
    #[serde(flatten)]
    decision: &'a Decision,
    #[serde(skip_serializing_if = "Option::is_none")]
    ids: Option<Vec<&'a str>>,
}

impl Line<'_> {
    fn describe(&self) -> String {
        let Decision { matched, count, matches } = self.decision;
        let count = count.map(|count| count.to_string()).unwrap_or_default();
        let references = match &self.ids {
            Some(ids) => ids.join(", "),
            None => matches.iter().flatten().map(usize::to_string).collect::<Vec<_>>().join(", "),
        };
        format!("{:<5}  {:5}  {count:5}  {references}", self.probe, if *matched { "yes" } else { "no" })
    }
}

impl Terms {
    fn read(&self) -> Result<(Embeddings, MetricSpec), Failure> {
        let gallery = read_embeddings(&self.gallery, &self.columns, self.metric)?;
        let matrix = self.matrix.as_deref().map(Embeddings::read_matrix).transpose()?;
        let spec = MetricSpec { bound: self.bound, matrix, ..MetricSpec::new(self.metric, gallery.length()) };
        Ok((gallery, spec))
    }

    fn describe(&self) -> String {
        let rule = match self.metric {
            MetricKind::Cosine => "cosine similarity (not distance) is at least",
            MetricKind::Dot => "inner product is at least",
            _ => "distance is at most",
        };
        format!("A reference matches where the {rule} {}.\n", self.threshold)
    }
}

impl Command {
    pub fn run(self) -> Result<(), Failure> {
        match self {
            Self::Run { terms, probes, setup, format } => run(&terms, &probes, setup, format),
            Self::Init { folder, base_port, model, terms, .. } => {
                let (_, spec) = terms.read()?;
                // The scale is public, so it takes only the threshold's order of size.
                let is_distance = matches!(terms.metric, MetricKind::Euclidean | MetricKind::Mahalanobis)
                    && terms.threshold > 0.0;
                let spec = MetricSpec {
                    finest_threshold: is_distance.then(|| 10f64.powf(terms.threshold.log10().floor())),
                    ..spec
                };
                let door = NewDoor {
                    metric: spec,
                    threshold: terms.threshold,
                    reveal: terms.reveal,
                    references: terms.gallery,
                    columns: terms.columns.columns(),
                    model,
                };
                veilmatch_gate_service::init_local(&folder, door, base_port)?;
                let serve = ["dealer", "agent", "verifier"]
                    .map(|role| {
                        format!("  veilmatch gate serve --config {}/{role}.toml &\n", folder.display())
                    })
                    .concat();
                Ok(writeln!(
                    io::stdout(),
                    "Start the roles, then show a face:\n{serve}  veilmatch gate probe --config {}/sensor.toml FILE",
                    folder.display()
                )?)
            }
            Self::Serve { config } => {
                process::log_to_stderr();
                Ok(veilmatch_gate_service::serve(&config, |event| Format { json: true }.result(&event, ""))?)
            }
            Self::Probe {
                sensor: SensorArguments { config, agent, format },
                probes: path,
                model,
                columns,
            } => {
                let sensor = DoorSensor::open(&config, model.as_deref())?;
                let probes = read_embeddings(&path, &columns, sensor.metric()?)?;
                admit_each(&probes, |probe| sensor.check(probe))?;
                for (row, probe) in probes.rows().enumerate() {
                    let session = sensor.probe(&agent, &probe)?;
                    format.result(
                        &json!({"probe": row, "session": session}),
                        &format!("probe {row}: sent to the verifier as session {session}"),
                    )?;
                }
                Ok(())
            }
            Self::Stock { sensor: SensorArguments { config, agent, format }, queries } => {
                let pieces = DoorSensor::open(&config, None)?.stock_up(&agent, queries)?;
                Ok(format.result(&json!({"queries": pieces}), &format!("Ready for {pieces} queries."))?)
            }
        }
    }
}

fn run(terms: &Terms, path: &Path, setup: Setup, format: Format) -> Result<(), Failure> {
    let (gallery, spec) = terms.read()?;
    let probes = read_probes(path, &terms.columns, spec.kind, spec.length)?;
    let metric =
        StandardMetric::new(&spec.fitted(&[&gallery, &probes], terms.threshold)).map_err(Failure::Input)?;
    metric.cutoff(terms.threshold).map_err(Failure::Input)?;
    admit_each(&probes, |probe| metric.encode(Role::Probe, probe))?;
    let mut gate = LocalGate::new(&metric, terms.threshold, &gallery, terms.reveal, setup)?;
    let ids = gallery.ids().map(<[String]>::to_vec);
    drop(gallery);

    format.remark(&terms.describe())?;
    format.remark(match terms.reveal {
        Reveal::Any => "PROBE  MATCH",
        Reveal::Count => "PROBE  MATCH  COUNT",
        Reveal::Matches => "PROBE  MATCH  COUNT  REFERENCES",
    })?;
    let bar = progress(probes.count(), "probes");
    for (probe, vector) in bar.wrap_iter(probes.rows().enumerate()) {
        let decision = gate.query(&vector)?;
        let matched_ids = ids.as_ref().zip(decision.matches.as_ref());
        let matched_ids = matched_ids.map(|(ids, rows)| rows.iter().map(|&row| &*ids[row]).collect());
        let line = Line { probe, decision: &decision, ids: matched_ids };
        bar.suspend(|| format.result(&line, &line.describe()))?;
    }
    Ok(())
}
