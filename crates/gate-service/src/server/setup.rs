//! Making keys and configuration files.

use std::path::{Path, PathBuf};

use veilmatch_gate::Reveal;
use veilmatch_node::keys::SecretKey;
use veilmatch_node::{Error, Result, config, files};
use veilmatch_templates::embedding::{
    Centre, Columns, Metric, MetricKind, MetricSpec, StandardMetric,
};

use super::dealer::threshold_tag;
use crate::door::{Door, Format, MemberConfig, SensorEntry, Service};

/// What a new door matches, and how.
pub struct NewDoor {
    /// How vectors are compared.
    pub metric: MetricSpec,
    /// The dealer's.
    pub threshold: f64,
    /// What a result says.
    pub reveal: Reveal,
    /// The agent's file.
    pub references: PathBuf,
    /// Which of its columns are read.
    pub columns: Columns,
    /// The model that made the references.
    pub model: Option<String>,
    /// The model that the sensor has unless it is told of another.
    pub sensor_model: Option<String>,
}

/// Writes a whole door on three loopback ports: a dealer, a verifier, one agent and one sensor.
pub fn init_local(folder: &Path, door: NewDoor, base_port: u16) -> Result<()> {
    let NewDoor {
        metric,
        threshold,
        reveal,
        references,
        columns,
        model,
        sensor_model,
    } = door;
    let standard = StandardMetric::new(&metric).map_err(Error::input)?;
    standard.cutoff(threshold).map_err(Error::input)?;
    if metric.kind == MetricKind::Cosine {
        Centre::check_present(metric.centre.as_ref(), threshold).map_err(Error::input)?;
    }
    let references =
        std::path::absolute(&references).map_err(|error| files::input_error(&references, error))?;
    files::create_folder(folder)?;

    let address = |offset| format!("127.0.0.1:{}", base_port.saturating_add(offset));
    let dealer = MemberConfig {
        listen: Some(address(0)),
        threshold: Some(threshold),
        ..MemberConfig::default()
    };
    let verifier = MemberConfig {
        listen: Some(address(1)),
        data: Some("verifier-data".into()),
        ..MemberConfig::default()
    };
    let agent = MemberConfig {
        listen: Some(address(2)),
        references: Some(references),
        id_column: columns.id,
        vector_columns: columns.vector,
        model: model.clone(),
        stock: Some("agent-stock".into()),
        ..MemberConfig::default()
    };
    let sensor = MemberConfig {
        stock: Some("sensor-stock".into()),
        model: sensor_model,
        ..MemberConfig::default()
    };
    let dealer_key = write_member(folder, "dealer", dealer)?;
    let verifier_key = write_member(folder, "verifier", verifier)?;
    let agent_key = write_member(folder, "agent", agent)?;
    let sensor_key = write_member(folder, "sensor", sensor)?;

    let service = |name: &str, offset, key: &SecretKey| Service {
        name: name.to_owned(),
        address: address(offset),
        key: key.public(),
    };
    let door = Door {
        format: Format::of(&metric),
        model,
        reveal,
        threshold_tag: threshold_tag(&dealer_key, threshold),
        stock_days: None,
        metric,
        dealer: service("dealer", 0, &dealer_key),
        verifier: service("verifier", 1, &verifier_key),
        agents: vec![service("agent", 2, &agent_key)],
        sensors: vec![SensorEntry {
            name: "sensor".to_owned(),
            key: sensor_key.public(),
            verdicts_per_day: None,
        }],
        derived: Default::default(),
    };
    let text = config::to_text("Every role keeps a copy. It holds no secret.", &door);
    files::create(&folder.join("door.toml"), text.as_bytes())
}

/// Writes a new key and the settings that name it, and gives the key.
fn write_member(folder: &Path, name: &str, own: MemberConfig) -> Result<SecretKey> {
    let settings = MemberConfig {
        door: "door.toml".into(),
        key: format!("{name}.key").into(),
        ..own
    };
    let key = SecretKey::create(&folder.join(&settings.key))?;
    let text = config::to_text("Paths are relative to this file.", &settings);
    files::create(&folder.join(format!("{name}.toml")), text.as_bytes())?;
    Ok(key)
}
