//! `veilmatch gate`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use clap::{Args, Subcommand};
use serde::Serialize;
use serde_json::json;
use veilmatch_gate::{Decision, LocalGate, Reveal, Setup};
use veilmatch_gate_service::DoorSensor;
use veilmatch_node::process;
use veilmatch_templates::embedding::{Embeddings, Metric, MetricKind, MetricSpec, Role, StandardMetric};

use crate::choice::one_of;
use crate::failure::{Failure, in_file};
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
    /// The references: npy, npz, CSV, TSV, JSON or JSON Lines.
    #[arg(long, value_name = "FILE")]
    gallery: PathBuf,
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
struct Line {
    probe: usize,
    #[serde(flatten)]
    decision: Decision,
}

impl Terms {
    fn read(&self) -> Result<(Embeddings, MetricSpec), Failure> {
        let gallery = Embeddings::read(&self.gallery)?;
        let matrix = self
            .matrix
            .as_deref()
            .map(Embeddings::read)
            .transpose()?
            .map(|matrix| matrix.rows().map(|row| row.to_vec()).collect());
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
                veilmatch_gate_service::init_local(
                    &folder,
                    spec,
                    terms.threshold,
                    terms.reveal,
                    &terms.gallery,
                    model.as_deref(),
                    base_port,
                )?;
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
            Self::Probe { sensor: SensorArguments { config, agent, format }, probes: path, model } => {
                let (sensor, probes) =
                    (DoorSensor::open(&config, model.as_deref())?, Embeddings::read(&path)?);
                probes.rows().enumerate().try_for_each(|(row, probe)| {
                    sensor.check(&probe).map_err(|error| in_file(&path, format!("row {row}: {error}")))
                })?;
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
    let ((gallery, spec), probes) = (terms.read()?, Embeddings::read(path)?);
    let metric =
        StandardMetric::new(&spec.fitted(&[&gallery, &probes], terms.threshold)).map_err(Failure::Input)?;
    metric.cutoff(terms.threshold).map_err(Failure::Input)?;
    for (row, probe) in probes.rows().enumerate() {
        metric.encode(Role::Probe, &probe).map_err(|cause| in_file(path, format!("row {row}: {cause}")))?;
    }
    let mut gate = LocalGate::new(&metric, terms.threshold, &gallery, terms.reveal, setup)
        .map_err(|error| in_file(&terms.gallery, error))?;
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
        let count = decision.count.map(|count| count.to_string()).unwrap_or_default();
        let rows = decision.matches.iter().flatten().map(usize::to_string).collect::<Vec<_>>().join(", ");
        let text =
            format!("{probe:<5}  {:5}  {count:5}  {rows}", if decision.matched { "yes" } else { "no" });
        bar.suspend(|| format.result(&Line { probe, decision }, &text))?;
    }
    Ok(())
}
