//! `veilmatch gate`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use clap::{Args, Subcommand};
use serde::Serialize;
use serde_json::json;
use veilmatch::gate::service::{DoorSensor, NewDoor};
use veilmatch::gate::{Decision, LocalGate, Reveal, Setup};
use veilmatch::node::process;
use veilmatch::templates::FaceProfile;
use veilmatch::templates::embedding::{
    Embeddings, Metric, MetricKind, MetricSpec, Role, StandardMetric,
};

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
        #[arg(long, value_name = "NAME", conflicts_with = "profile")]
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
    /// A model's settings, as `calibrate --save` writes them, or dlib for that model's raw embeddings.
    #[arg(long, value_name = "FILE|dlib", conflicts_with_all = ["metric", "threshold", "matrix"])]
    profile: Option<PathBuf>,
    /// How vectors are compared.
    #[arg(long, value_parser = one_of(METRICS), required_unless_present = "profile")]
    metric: Option<MetricKind>,
    /// Cosine similarity and dot match at or above T; distances at or below T, not squared.
    ///
    /// DeepFace publishes cosine distances: for its D, pass 1 - D.
    #[arg(
        long,
        value_name = "T",
        allow_negative_numbers = true,
        required_unless_present = "profile"
    )]
    threshold: Option<f64>,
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
        let Decision {
            matched,
            count,
            matches,
        } = self.decision;
        let count = count.map(|count| count.to_string()).unwrap_or_default();
        let references = match &self.ids {
            Some(ids) => ids.join(", "),
            None => matches
                .iter()
                .flatten()
                .map(usize::to_string)
                .collect::<Vec<_>>()
                .join(", "),
        };
        format!(
            "{:<5}  {:5}  {count:5}  {references}",
            self.probe,
            if *matched { "yes" } else { "no" }
        )
    }
}

/// The gallery, and how it is matched.
struct Settled {
    gallery: Embeddings,
    spec: MetricSpec,
    threshold: f64,
    /// The profile's.
    model: Option<String>,
}

impl Terms {
    fn read(&self) -> Result<Settled, Failure> {
        let profile = self.profile.as_ref().map(FaceProfile::load).transpose()?;
        let (kind, threshold) = match &profile {
            Some(profile) => (profile.metric, profile.threshold),
            None => self
                .metric
                .zip(self.threshold)
                .expect("clap requires both, or a profile"),
        };
        let gallery = read_embeddings(&self.gallery, &self.columns, kind)?;
        let mut spec = MetricSpec::new(kind, gallery.length());
        if let Some(profile) = &profile {
            profile.check_length(&gallery)?;
            spec = profile.spec();
        }
        spec.bound = self.bound;
        spec.matrix = self
            .matrix
            .as_deref()
            .map(Embeddings::read_matrix)
            .transpose()?;
        Ok(Settled {
            gallery,
            spec,
            threshold,
            model: profile.and_then(|profile| profile.model),
        })
    }
}

fn describe_rule(spec: &MetricSpec, threshold: f64) -> String {
    let rule = match spec.kind {
        MetricKind::Cosine if spec.centre.is_some() => "centred cosine similarity is at least",
        MetricKind::Cosine => "cosine similarity (not distance) is at least",
        MetricKind::Dot => "inner product is at least",
        _ => "distance is at most",
    };
    format!("A reference matches where the {rule} {threshold}.\n")
}

impl Command {
    pub fn run(self) -> Result<(), Failure> {
        match self {
            Self::Run {
                terms,
                probes,
                setup,
                format,
            } => run(&terms, &probes, setup, format),
            Self::Init {
                folder,
                base_port,
                model,
                terms,
                ..
            } => init(&folder, base_port, model, terms),
            Self::Serve { config } => {
                process::log_to_stderr();
                Ok(veilmatch::gate::service::serve(&config, |event| {
                    Format { json: true }.result(&event, "")
                })?)
            }
            Self::Probe {
                sensor,
                probes,
                model,
                columns,
            } => sensor.probe(&probes, model.as_deref(), &columns),
            Self::Stock { sensor, queries } => sensor.stock(queries),
        }
    }
}

impl SensorArguments {
    fn probe(
        &self,
        path: &Path,
        model: Option<&str>,
        columns: &ColumnArguments,
    ) -> Result<(), Failure> {
        let sensor = DoorSensor::open(&self.config, model)?;
        let probes = read_embeddings(path, columns, sensor.metric()?)?;
        admit_each(&probes, |probe| sensor.check(probe))?;
        for (row, probe) in probes.rows().enumerate() {
            let session = sensor.probe(&self.agent, &probe)?;
            self.format.result(
                &json!({"probe": row, "session": session}),
                &format!("probe {row}: sent to the verifier as session {session}"),
            )?;
        }
        Ok(())
    }

    fn stock(&self, queries: usize) -> Result<(), Failure> {
        let sensor = DoorSensor::open(&self.config, None)?;
        let pieces = sensor.stock_up(&self.agent, queries)?;
        let text = format!("Ready for {pieces} queries.");
        Ok(self.format.result(&json!({"queries": pieces}), &text)?)
    }
}

fn init(folder: &Path, base_port: u16, model: Option<String>, terms: Terms) -> Result<(), Failure> {
    let Settled {
        mut spec,
        threshold,
        model: profile_model,
        ..
    } = terms.read()?;
    let is_distance = matches!(spec.kind, MetricKind::Euclidean | MetricKind::Mahalanobis);
    if is_distance && threshold > 0.0 {
        // The scale is public, so it takes only the threshold's order of size.
        spec.finest_threshold = Some(10f64.powf(threshold.log10().floor()));
    }
    let door = NewDoor {
        metric: spec,
        threshold,
        reveal: terms.reveal,
        references: terms.gallery,
        columns: terms.columns.columns(),
        model: model.or(profile_model.clone()),
        sensor_model: profile_model,
    };
    veilmatch::gate::service::init_local(folder, door, base_port)?;
    let folder = folder.display();
    let serve = ["dealer", "agent", "verifier"]
        .map(|role| format!("  veilmatch gate serve --config {folder}/{role}.toml &\n"))
        .concat();
    Ok(writeln!(
        io::stdout(),
        "Start the roles, then show a face:\n{serve}  veilmatch gate probe --config {folder}/sensor.toml FILE"
    )?)
}

fn run(terms: &Terms, path: &Path, setup: Setup, format: Format) -> Result<(), Failure> {
    let Settled {
        gallery,
        spec,
        threshold,
        ..
    } = terms.read()?;
    let rule = describe_rule(&spec, threshold);
    let probes = read_probes(path, &terms.columns, spec.kind, spec.length)?;
    let metric = StandardMetric::new(&spec.fitted(&[&gallery, &probes], threshold))
        .map_err(Failure::input)?;
    metric.cutoff(threshold).map_err(Failure::input)?;
    admit_each(&probes, |probe| metric.encode(Role::Probe, probe))?;
    let mut gate = LocalGate::new(&metric, threshold, &gallery, terms.reveal, setup)?;
    let ids = gallery.ids().map(<[String]>::to_vec);
    drop(gallery);

    format.remark(&rule)?;
    format.remark(match terms.reveal {
        Reveal::Any => "PROBE  MATCH",
        Reveal::Count => "PROBE  MATCH  COUNT",
        Reveal::Matches => "PROBE  MATCH  COUNT  REFERENCES",
    })?;
    let bar = progress(probes.count(), "probes");
    for (probe, vector) in bar.wrap_iter(probes.rows().enumerate()) {
        let decision = gate.query(&vector)?;
        let matched_ids = ids.as_ref().zip(decision.matches.as_ref());
        let matched_ids =
            matched_ids.map(|(ids, rows)| rows.iter().map(|&row| &*ids[row]).collect());
        let line = Line {
            probe,
            decision: &decision,
            ids: matched_ids,
        };
        bar.suspend(|| format.result(&line, &line.describe()))?;
    }
    Ok(())
}
