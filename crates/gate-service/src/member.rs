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

use crate::door::{Door, MemberConfig, Service};

pub(crate) struct Member {
    /// Its configuration file.
    pub path: PathBuf,
    pub settings: MemberConfig,
    pub key: SecretKey,
    door: Watched<Door>,
    pool: Pool,
}

impl Member {
    pub fn open(path: &Path) -> Result<Self> {
        let settings: MemberConfig = config::read(path)?;
        let key = SecretKey::load(&config::beside(path, &settings.key))?;
        let endpoint = Endpoint::new(&key).with_socks(settings.socks.clone());
        let door = Watched::new(config::beside(path, &settings.door));
        let pool = Pool::new(endpoint);
        Ok(Self {
            path: path.to_owned(),
            settings,
            key,
            door,
            pool,
        })
    }

    /// The door file as it is now. Any two roles together could learn what neither may.
    pub fn door(&self) -> Result<Arc<Door>> {
        let door = self.door.current()?;
        let fault = |cause| files::input_error(&self.settings.door, cause);
        let mut keys = HashSet::new();
        if !door.keys().all(|key| keys.insert(key)) {
            return Err(fault("two roles have one key"));
        }
        let mut names = HashSet::new();
        if !door.agents.iter().all(|agent| names.insert(&agent.name)) {
            return Err(fault("two agents have one name"));
        }
        Ok(door)
    }

    /// A setting that this role cannot do without.
    pub fn needs<T>(&self, name: &str, setting: Option<T>) -> Result<T> {
        setting.ok_or_else(|| files::input_error(&self.path, format!("this role needs `{name}`")))
    }

    pub fn needs_path(&self, name: &str, setting: &Option<PathBuf>) -> Result<PathBuf> {
        let path = self.needs(name, setting.as_ref())?;
        Ok(config::beside(&self.path, path))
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
