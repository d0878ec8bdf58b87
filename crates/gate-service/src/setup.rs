//! Making keys and configuration files.

use std::path::{Path, PathBuf};

use veilmatch_gate::Reveal;
use veilmatch_node::keys::SecretKey;
use veilmatch_node::{Error, Result, config, files};
use veilmatch_templates::embedding::{
    Centre, Columns, Metric, MetricKind, MetricSpec, StandardMetric,
};

use crate::door::{Door, Format, RoleConfig, SensorEntry, Service, threshold_tag};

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
    StandardMetric::new(&metric)
        .and_then(|metric| metric.cutoff(threshold))
        .map_err(Error::input)?;
    if metric.kind == MetricKind::Cosine {
        Centre::check_present(metric.centre.as_ref(), threshold)
            .map_err(|error| Error::Input(error.to_string()))?;
    }
    let references =
        std::path::absolute(&references).map_err(|error| files::input_error(&references, error))?;
    files::create_folder(folder)?;
    let role = |name: &str, offset: u16, own: RoleConfig| {
        let key = SecretKey::create(&folder.join(format!("{name}.key")))?;
        let address = format!("127.0.0.1:{}", base_port.saturating_add(offset));
        let settings = RoleConfig {
            door: "door.toml".into(),
            key: format!("{name}.key").into(),
            listen: (name != "sensor").then(|| address.clone()),
            ..own
        };
        files::create(
            &folder.join(format!("{name}.toml")),
            config::to_text("Paths are relative to this file.", &settings).as_bytes(),
        )?;
        Ok::<_, Error>((
            Service {
                name: name.to_owned(),
                address,
                key: key.public(),
            },
            key,
        ))
    };
    let (dealer, dealer_key) = role(
        "dealer",
        0,
        RoleConfig {
            threshold: Some(threshold),
            ..RoleConfig::default()
        },
    )?;
    let (verifier, _) = role(
        "verifier",
        1,
        RoleConfig {
            data: Some("verifier-data".into()),
            ..RoleConfig::default()
        },
    )?;
    let (agent, _) = role(
        "agent",
        2,
        RoleConfig {
            references: Some(references),
            id_column: columns.id,
            vector_columns: columns.vector,
            model: model.clone(),
            stock: Some("agent-stock".into()),
            ..RoleConfig::default()
        },
    )?;
    let (Service { name, key, .. }, _) = role(
        "sensor",
        0,
        RoleConfig {
            stock: Some("sensor-stock".into()),
            model: sensor_model,
            ..RoleConfig::default()
        },
    )?;
    let threshold_tag = threshold_tag(&dealer_key, threshold);
    let door = Door {
        format: Format::of(&metric),
        model,
        reveal,
        threshold_tag,
        stock_days: None,
        metric,
        dealer,
        verifier,
        agents: vec![agent],
        sensors: vec![SensorEntry {
            name,
            key,
            verdicts_per_day: None,
        }],
        derived: Default::default(),
    };
    files::create(
        &folder.join("door.toml"),
        config::to_text("Every role keeps a copy. It holds no secret.", &door).as_bytes(),
    )
}
