//! A node's own files.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use veilmatch_dedup::Backend;
use veilmatch_node::keys::PublicKey;
use veilmatch_node::metrics::Monitors;
use veilmatch_node::store::{PostgresSettings, Store};
use veilmatch_node::{Result, config};

use crate::cluster::Cluster;

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct NodeConfig {
    pub node: u16,
    pub listen: String,
    pub cluster: PathBuf,
    pub key: PathBuf,
    pub data: PathBuf,
    /// Where `/metrics` is served, if anywhere.
    pub metrics: Option<String>,
    pub monitors: Option<Monitors>,
    #[serde(default)]
    pub backend: Backend,
    #[serde(default)]
    pub transport: Transport,
    /// The most shares that a shard keeps in memory. The rest are streamed from `data`.
    pub memory_mb: Option<usize>,
    pub postgres: Option<PostgresSettings>,
    /// Other ways to reach a node's shard 0, by its number, such as a private network's.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub dial: BTreeMap<u16, String>,
}

/// How cards' messages get to the other nodes.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Transport {
    #[default]
    Tls,
    Nccl,
}

impl NodeConfig {
    /// The file's settings, with its paths resolved.
    pub fn read(path: &Path) -> Result<Self> {
        let settings: Self = config::read(path)?;
        let [cluster, key, data] = [&settings.cluster, &settings.key, &settings.data]
            .map(|relative| config::beside(path, relative));
        Ok(Self {
            cluster,
            key,
            data,
            postgres: settings.postgres.map(|postgres| postgres.beside(path)),
            ..settings
        })
    }

    pub fn open_store(&self, cluster: &Cluster) -> Result<Store> {
        Store::open(
            &self.data,
            self.postgres.as_ref(),
            &cluster.store_owner(self.node),
        )
    }
}

pub(crate) const APPROVAL_FILE: &str = "repair-approval.toml";

/// An operator's consent to rebuilding a node for the holder of a key.
#[derive(Serialize, Deserialize)]
pub(crate) struct Approval {
    pub node: u16,
    pub key: PublicKey,
}
