//! The server's configuration, and the files of a new server.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use veilmatch_login::{Policy, Scheme, Terms};
use veilmatch_node::keys::{PublicKey, SecretKey};
use veilmatch_node::metrics::Monitors;
use veilmatch_node::{Error, Problem, Result, config, files};
use veilmatch_templates::check_model;
use veilmatch_templates::embedding::Centre;

use crate::client::ClientConfig;

/// All but `name`, `listen`, `key`, `data`, `metrics`, `monitors` and the policy's shape take effect
/// without a restart.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ServerConfig {
    pub name: String,
    pub listen: String,
    pub key: PathBuf,
    pub data: PathBuf,
    pub operators: Vec<PublicKey>,
    /// Without one, the lattice scheme is not offered.
    #[serde(default)]
    pub capture_devices: Vec<PublicKey>,
    /// Failed attempts in a row that lock an account.
    #[serde(default = "default_max_failures")]
    pub max_failures: u32,
    /// Failed attempts in any 30 days that lock an account, whatever succeeds between them.
    #[serde(default = "default_failure_budget")]
    pub failure_budget: u32,
    #[serde(default = "default_token_seconds")]
    pub token_seconds: u32,
    /// Where `/metrics` is served, if anywhere.
    pub metrics: Option<String>,
    pub monitors: Option<Monitors>,
    /// The model that makes every sample, so that devices need not name it.
    pub model: Option<String>,
    /// The centre that the policy names.
    pub centre: Option<Centre>,
    pub policy: Policy,
}

fn default_max_failures() -> u32 {
    5
}

fn default_failure_budget() -> u32 {
    100
}

fn default_token_seconds() -> u32 {
    300
}

/// Checks the terms of a server that is yet to enrol anyone.
fn check_new(terms: &Terms) -> Result<(), veilmatch_login::Error> {
    terms.check_for_setup()?;
    if let Policy::Face { threshold, .. } = terms.policy {
        Centre::check_present(terms.centre.as_ref(), threshold)?;
    }
    Ok(())
}

impl ServerConfig {
    /// Whose data the store must hold.
    pub fn store_owner(&self, key: &SecretKey) -> String {
        format!("login server {} with key {}", self.name, key.public())
    }

    pub fn terms(&self) -> Terms {
        Terms {
            policy: self.policy,
            centre: self.centre.clone(),
        }
    }

    /// The model that a device named, or else the server's own.
    pub fn model_of<'a>(&'a self, named: Option<&'a str>) -> Option<&'a str> {
        named.or(self.model.as_deref())
    }

    /// Refuses to enrol a sample from another model than the server's.
    pub fn check_model(&self, named: Option<&str>) -> Result<(), Problem> {
        let Some(own) = &self.model else {
            return Ok(());
        };
        check_model(Some(own), self.model_of(named))
            .map_err(|cause| Problem::new(400, "other-model", cause))
    }

    /// The scheme that was asked for, or the policy's own, if this server offers it.
    pub fn offer(&self, scheme: Option<Scheme>) -> Result<Scheme, Problem> {
        let scheme = scheme.unwrap_or(self.policy.default_scheme());
        let refusal = |cause: &dyn std::fmt::Display| Problem::new(400, "not-offered", cause);
        self.policy.check(scheme).map_err(|error| refusal(&error))?;
        self.terms()
            .check_centre()
            .map_err(|error| refusal(&error))?;
        if scheme == Scheme::Lattice && self.capture_devices.is_empty() {
            return Err(refusal(
                &"the lattice scheme needs a trusted capture device, and the operator has registered none",
            ));
        }
        Ok(scheme)
    }
}

/// Writes a server's keys and configuration, with files for its devices and for one operator.
pub fn init(
    folder: &Path,
    name: &str,
    address: &str,
    terms: impl Into<Terms>,
    model: Option<&str>,
) -> Result<()> {
    let terms = terms.into();
    check_new(&terms).map_err(Error::input)?;
    let listen = config::listen_address(address)?;
    files::create_folder(folder)?;
    let server_key = SecretKey::create(&folder.join("server.key"))?.public();
    let operator = SecretKey::create(&folder.join("operator.key"))?.public();
    let server = ServerConfig {
        name: name.to_owned(),
        listen,
        key: "server.key".into(),
        data: "server-data".into(),
        operators: vec![operator],
        capture_devices: Vec::new(),
        max_failures: default_max_failures(),
        failure_budget: default_failure_budget(),
        token_seconds: default_token_seconds(),
        metrics: None,
        monitors: None,
        model: model.map(str::to_owned),
        centre: terms.centre,
        policy: terms.policy,
    };
    let client = |key: Option<&str>| ClientConfig {
        name: name.to_owned(),
        address: address.to_owned(),
        server_key,
        key: key.map(PathBuf::from),
    };
    let texts = [
        (
            "server.toml",
            config::to_text("Paths are relative to this file.", &server),
        ),
        (
            "operator.toml",
            config::to_text(
                "For inviting, unlocking, revoking and deleting.",
                &client(Some("operator.key")),
            ),
        ),
        (
            "client.toml",
            config::to_text("For every device. It holds no secret.", &client(None)),
        ),
    ];
    texts
        .into_iter()
        .try_for_each(|(name, text)| files::create(&folder.join(name), text.as_bytes()))
}
