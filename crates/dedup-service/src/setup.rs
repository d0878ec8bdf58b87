//! Making keys and configuration files. No secret key is ever written outside its owner's folder.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};
use veilmatch_dedup::{Parameters, PartyId};
use veilmatch_node::encoding::Fixed;
use veilmatch_node::keys::{PublicKey, SecretKey};
use veilmatch_node::server::Monitors;
use veilmatch_node::store::{Position, Store};
use veilmatch_node::{Error, Result, config, files};

pub use crate::cluster::Permission;
use crate::cluster::{
    Cluster, Format, NodeConfig, NodeEntry, StationConfig, StationEntry, default_answers_per_day,
    default_matches, party_numbered,
};

const CLUSTER_FILE: &str = "cluster.toml";
pub(crate) const APPROVAL_FILE: &str = "repair-approval.toml";

/// An operator's consent to rebuilding a node for the holder of a key.
#[derive(PartialEq, Serialize, Deserialize)]
pub(crate) struct Approval {
    pub node: u16,
    pub key: PublicKey,
}

fn create(folder: &Path, name: &str, text: &str) -> Result<()> {
    files::create_folder(folder)?;
    files::create(&folder.join(name), text.as_bytes())
}

fn create_key(folder: &Path, name: &str) -> Result<PublicKey> {
    files::create_folder(folder)?;
    Ok(SecretKey::create(&folder.join(name))?.public())
}

fn member(table: &str, entry: impl Serialize) -> String {
    format!("\n{}", config::to_text("Public.", &BTreeMap::from([(table, [entry])])))
}

/// Starts a cluster file, followed by these members' entries.
pub fn cluster(folder: &Path, parameters: &Parameters, model: Option<&str>, members: &str) -> Result<()> {
    let (layout, reveal, rules) = (parameters.layout(), parameters.reveal(), *parameters.rules());
    let cluster = Cluster {
        format: Format::First,
        id: Fixed::random(),
        model: model.map(str::to_owned),
        layout,
        reveal,
        rules,
        nodes: Vec::new(),
        stations: Vec::new(),
    };
    create(
        folder,
        CLUSTER_FILE,
        &(config::to_text("Every node and station keeps a copy. It holds no secret.", &cluster) + members),
    )
}

/// Makes a node's key and configuration, and returns its entry for the cluster file.
/// There is an address for each shard.
pub fn node(folder: &Path, number: u16, addresses: &[String]) -> Result<String> {
    party_numbered(number).map_err(Error::Input)?;
    let (address, shards) =
        addresses.split_first().ok_or_else(|| Error::Input("a node needs an address".to_owned()))?;
    let listen = shards
        .iter()
        .try_for_each(|shard| config::listen_address(shard).map(drop))
        .and(config::listen_address(address))?;
    let key = create_key(folder, &format!("node{number}.key"))?;
    let settings = NodeConfig {
        node: number,
        listen,
        cluster: CLUSTER_FILE.into(),
        key: format!("node{number}.key").into(),
        data: format!("node{number}-data").into(),
        monitors: Monitors::default(),
        backend: Default::default(),
        transport: Default::default(),
        memory_mb: None,
        postgres: None,
        dial: BTreeMap::new(),
    };
    create(
        folder,
        &format!("node{number}.toml"),
        &config::to_text("Paths are relative to this file.", &settings),
    )?;
    Ok(member("node", NodeEntry { number, address: address.clone(), shards: shards.to_vec(), key }))
}

/// Makes a station's key and configuration, and returns its entry for the cluster file.
pub fn station(folder: &Path, name: &str, may: &[Permission]) -> Result<String> {
    let key = create_key(folder, "client.key")?;
    let settings = StationConfig { cluster: CLUSTER_FILE.into(), key: "client.key".into() };
    create(folder, "client.toml", &config::to_text("Paths are relative to this file.", &settings))?;
    let (answers_per_day, matches) = (default_answers_per_day(), default_matches());
    Ok(member(
        "station",
        StationEntry { name: name.to_owned(), key, may: may.to_vec(), answers_per_day, matches },
    ))
}

/// A whole cluster on three loopback ports, with one station that may do everything.
pub fn local(folder: &Path, parameters: &Parameters, model: Option<&str>, base_port: u16) -> Result<()> {
    if folder.join(CLUSTER_FILE).exists() {
        return Err(files::input_error(folder, "it holds a cluster already, and is left as it is"));
    }
    let mut members = String::new();
    for party in PartyId::ALL {
        let address = format!("127.0.0.1:{}", usize::from(base_port) + party.index());
        members += &node(folder, party.point(), std::slice::from_ref(&address))?;
    }
    members += &station(folder, "local", &[Permission::Enrol, Permission::Check, Permission::Administer])?;
    cluster(folder, parameters, model, &members)
}

/// Records this operator's consent to rebuilding node `number` for the holder of `key`.
pub fn approve_repair(config_path: &Path, number: u16, key: PublicKey) -> Result<()> {
    let settings = NodeConfig::read(config_path)?;
    let cluster_path = settings.cluster;
    let nodes = config::read::<Cluster>(&cluster_path)?
        .three_nodes()
        .map_err(|cause| files::input_error(&cluster_path, cause))?;
    if number == settings.node {
        return Err(Error::Input(format!(
            "the repair of node {number} is approved by the other two nodes' operators"
        )));
    }
    if nodes[party_numbered(number).map_err(Error::Input)?.index()].key != key {
        return Err(files::input_error(
            &cluster_path,
            format!("node {number} has another key here; put the new key in first"),
        ));
    }
    let approval = config::to_text("Removed once the repair is done.", &Approval { node: number, key });
    files::replace(&settings.data.join(APPROVAL_FILE), approval.as_bytes())
}

/// Puts a backup in place of a stopped node's data.
pub fn restore(config_path: &Path, backup: &Path) -> Result<()> {
    let settings = NodeConfig::read(config_path)?;
    let owner = config::read::<Cluster>(&settings.cluster)?.store_owner(settings.node);
    Store::restore(&settings.data, settings.postgres.as_ref(), &owner, backup)
}

/// Copies a stopped node's data from the store that one configuration file names to the empty one
/// that another names. The old store is left as it is.
pub fn move_store(from: &Path, to: &Path) -> Result<()> {
    let (old, new) = (NodeConfig::read(from)?, NodeConfig::read(to)?);
    let cluster: Cluster = config::read(&new.cluster)?;
    if old.node != new.node {
        return Err(files::input_error(
            to,
            format!("it is for node {}, and the data is node {}'s", new.node, old.node),
        ));
    }
    let source = old.open_store(&cluster)?;
    if source.committed()? == Position::START {
        return Err(files::input_error(from, "its store holds no data"));
    }
    source.move_to(&mut new.open_store(&cluster)?)
}
