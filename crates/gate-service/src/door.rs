//! The door file, which is public, and each role's own configuration.

use std::num::NonZeroU16;
use std::path::PathBuf;
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};
use veilmatch_gate::{Plan, Reveal};
use veilmatch_node::encoding::{Fixed, digest, encode};
use veilmatch_node::keys::PublicKey;
#[cfg(feature = "server")]
use veilmatch_node::metrics::Monitors;
use veilmatch_node::{Error, Problem, Result};
use veilmatch_templates::embedding::{MetricError, MetricSpec, StandardMetric};

const STOCK_DAYS: u16 = 30;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Door {
    pub format: Format,
    pub reveal: Reveal,
    /// The model that makes every embedding, if one is named.
    pub model: Option<String>,
    /// The dealer's secret hash of its threshold. Changing it retires all material dealt before.
    pub threshold_tag: Fixed<32>,
    /// How long material may be kept.
    pub stock_days: Option<NonZeroU16>,
    pub metric: MetricSpec,
    pub dealer: Service,
    pub verifier: Service,
    #[serde(default, rename = "agent")]
    pub agents: Vec<Service>,
    #[serde(default, rename = "sensor")]
    pub sensors: Vec<SensorEntry>,
    #[serde(skip)]
    pub derived: Derived,
}

/// Worked out once for each edit of the file, since a matrix makes both costly.
#[derive(Default)]
pub(crate) struct Derived {
    terms: OnceLock<Fixed<32>>,
    metric: OnceLock<Result<StandardMetric, MetricError>>,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub(crate) enum Format {
    #[serde(rename = "veilmatch-door-1")]
    First,
    /// The metric has a centre.
    #[serde(rename = "veilmatch-door-2")]
    Centred,
}

impl Format {
    pub fn of(metric: &MetricSpec) -> Self {
        if metric.centre.is_some() {
            Self::Centred
        } else {
            Self::First
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Service {
    pub name: String,
    pub address: String,
    pub key: PublicKey,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct SensorEntry {
    pub name: String,
    pub key: PublicKey,
    pub verdicts_per_day: Option<u32>,
}

/// One role's settings. Which role it is follows from where the door file has its key.
#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct MemberConfig {
    pub door: PathBuf,
    pub key: PathBuf,
    pub listen: Option<String>,
    /// Tor's SOCKS port, for onion addresses.
    pub socks: Option<String>,
    /// Where a sensor or an agent keeps its material.
    pub stock: Option<PathBuf>,
    /// Where the verifier keeps its store.
    pub data: Option<PathBuf>,
    /// The dealer's.
    pub threshold: Option<f64>,
    /// An agent's.
    pub references: Option<PathBuf>,
    /// Where a table of references has its ids and its vectors.
    pub id_column: Option<String>,
    pub vector_columns: Option<String>,
    /// The model that made an agent's references, or that a sensor has unless it is told of another.
    pub model: Option<String>,
    /// Where `/metrics` is served, if anywhere.
    pub metrics: Option<String>,
    #[cfg(feature = "server")]
    pub monitors: Option<Monitors>,
}

pub(crate) fn forbidden(role: &str) -> Problem {
    Problem::new(
        403,
        "forbidden",
        format!("the caller is not {role} of this door"),
    )
}

impl Door {
    /// What material and masks depend on. Roles whose door files differ in it refuse each other.
    pub fn terms(&self) -> Fixed<32> {
        let terms = (
            self.reveal,
            self.threshold_tag,
            &self.metric,
            &self.model,
            self.dealer.key,
        );
        *self
            .derived
            .terms
            .get_or_init(|| digest("veilmatch gate terms 1", &[&encode(&terms)]))
    }

    /// How many seconds material may be kept.
    pub fn stock_term(&self) -> u64 {
        u64::from(self.stock_days.map_or(STOCK_DAYS, NonZeroU16::get)) * 24 * 3600
    }

    pub fn check_model(&self, model: Option<&str>) -> Result<()> {
        veilmatch_templates::check_model(self.model.as_deref(), model).map_err(Error::input)
    }

    pub fn metric(&self) -> Result<&StandardMetric> {
        // Without its centre, a centred threshold would let strangers in.
        if self.format != Format::of(&self.metric) {
            let cause =
                "a door file of format 2 has a centre under [metric], and one of format 1 has none";
            return Err(Error::input(cause));
        }
        self.derived
            .metric
            .get_or_init(|| StandardMetric::new(&self.metric))
            .as_ref()
            .map_err(|cause| Error::input(format!("the door file's metric: {cause}")))
    }

    pub fn plan(&self, references: usize) -> Result<Plan, Problem> {
        Plan::new(self.metric()?, references, self.reveal).map_err(Problem::malformed)
    }

    pub fn agent(&self, name: &str) -> Result<&Service, Problem> {
        let Some(agent) = self.agents.iter().find(|agent| agent.name == name) else {
            let detail = "the door file has no agent of that name";
            return Err(Problem::new(404, "unknown-agent", detail));
        };
        Ok(agent)
    }

    pub fn sensor(&self, key: PublicKey) -> Result<&SensorEntry, Problem> {
        self.sensors
            .iter()
            .find(|sensor| sensor.key == key)
            .ok_or_else(|| forbidden("a sensor"))
    }

    pub fn keys(&self) -> impl Iterator<Item = PublicKey> {
        [&self.dealer, &self.verifier]
            .into_iter()
            .chain(&self.agents)
            .map(|service| service.key)
            .chain(self.sensors.iter().map(|sensor| sensor.key))
    }
}
