//! What every role has.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use veilmatch_node::client::Pool;
use veilmatch_node::config::{self, Watched};
use veilmatch_node::keys::SecretKey;
use veilmatch_node::tls::Endpoint;
use veilmatch_node::{Result, files};

use crate::door::{Door, RoleConfig, Service};

pub(crate) struct Member {
    path: PathBuf,
    pub settings: RoleConfig,
    pub key: SecretKey,
    door: Watched<Door>,
    pub endpoint: Endpoint,
    pool: Pool,
    #[cfg(feature = "server")]
    pub intake: crate::listener::Intake,
}

impl Member {
    pub fn open(path: &Path) -> Result<Self> {
        let settings: RoleConfig = config::read(path)?;
        let key = SecretKey::load(&config::beside(path, &settings.key))?;
        let endpoint = Endpoint::new(&key).with_socks(settings.socks.clone());
        let door = Watched::new(config::beside(path, &settings.door));
        let pool = Pool::new(endpoint.clone());
        Ok(Self {
            path: path.to_owned(),
            settings,
            key,
            door,
            endpoint,
            pool,
            #[cfg(feature = "server")]
            intake: Default::default(),
        })
    }

    /// The door file as it is now. Any two roles together could learn what neither may.
    pub fn door(&self) -> Result<Arc<Door>> {
        let door = self.door.current()?;
        let mut seen = HashSet::new();
        let mut names = HashSet::new();
        if !door.keys().all(|key| seen.insert(key)) {
            Err(files::input_error(
                &self.settings.door,
                "two roles have one key",
            ))
        } else if !door
            .agents
            .iter()
            .all(|agent| names.insert(agent.name.clone()))
        {
            Err(files::input_error(
                &self.settings.door,
                "two agents have one name",
            ))
        } else {
            Ok(door)
        }
    }

    /// A setting that this role cannot do without.
    pub fn needs<T>(&self, name: &str, setting: Option<T>) -> Result<T> {
        setting.ok_or_else(|| files::input_error(&self.path, format!("this role needs `{name}`")))
    }

    pub fn needs_path(&self, name: &str, setting: &Option<PathBuf>) -> Result<PathBuf> {
        Ok(config::beside(
            &self.path,
            self.needs(name, setting.as_ref())?,
        ))
    }

    /// The folder that `data` names, or else one that is named after the configuration file.
    pub fn data_folder(&self) -> PathBuf {
        let named_after_file = || {
            format!(
                "{}-data",
                self.path.file_stem().unwrap_or_default().display()
            )
            .into()
        };
        config::beside(
            &self.path,
            &self.settings.data.clone().unwrap_or_else(named_after_file),
        )
    }

    pub async fn call<T: DeserializeOwned>(
        &self,
        service: &Service,
        path: &str,
        message: &impl Serialize,
    ) -> Result<T> {
        self.pool
            .exchange(&service.address, service.key, path, message)
            .await
    }
}
