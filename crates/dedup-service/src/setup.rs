//! Making keys and configuration files. No secret key is ever written outside its owner's folder.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Serialize;
use veilmatch_dedup::Parameters;
use veilmatch_node::encoding::Fixed;
use veilmatch_node::keys::{PublicKey, SecretKey};
use veilmatch_node::{Result, config, files};
use veilmatch_templates::embedding::Centre;
use veilmatch_templates::face::FaceSettings;

pub use crate::cluster::{Biometric, Permission};
use crate::cluster::{Cluster, Format, StationEntry};
#[cfg(feature = "server")]
use crate::cluster::{NodeEntry, party_numbered};
#[cfg(feature = "server")]
use crate::node::config::NodeConfig;
use crate::organisation::Organisation;
use crate::station::StationConfig;

const CLUSTER_FILE: &str = "cluster.toml";

/// What all of a cluster's members agree on.
pub struct Terms {
    /// The layout, the rules and what is revealed.
    pub parameters: Parameters,
    /// The model that makes every template, if one is named.
    pub model: Option<String>,
    /// What a record must have, unless its station has [`Permission::Exception`].
    pub requires: Vec<Biometric>,
    /// How faces are taken, if they are.
    pub faces: Option<FaceSettings>,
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
    format!(
        "\n{}",
        config::to_text("Public.", &BTreeMap::from([(table, [entry])]))
    )
}

fn check_faces(faces: &FaceSettings) -> Result<()> {
    Centre::check_present(faces.centre.as_ref(), faces.threshold.into())
        .map_err(veilmatch_node::Error::input)
}

/// What to add to the file of a cluster of irises, for it to take faces too.
pub fn faces(faces: &FaceSettings) -> Result<String> {
    check_faces(faces)?;
    let table = BTreeMap::from([("faces", faces)]);
    Ok(format!("\n{}", config::to_text("Public.", &table)))
}

/// Starts a cluster file, followed by these members' entries.
pub fn cluster(folder: &Path, terms: &Terms, members: &str) -> Result<()> {
    let cluster = Cluster {
        format: Format::First,
        id: Fixed::random(),
        model: terms.model.clone(),
        layout: terms.parameters.layout(),
        reveal: terms.parameters.reveal(),
        requires: terms.requires.clone(),
        rules: *terms.parameters.rules(),
        faces: terms.faces.clone(),
        nodes: Vec::new(),
        stations: Vec::new(),
    };
    terms.faces.iter().try_for_each(check_faces)?;
    cluster.parameters(&folder.join(CLUSTER_FILE))?;
    create(
        folder,
        CLUSTER_FILE,
        &(config::to_text(
            "Every node and station keeps a copy. It holds no secret.",
            &cluster,
        ) + members),
    )
}

/// Makes a node's key and configuration, and returns its entry for the cluster file.
/// There is an address for each shard.
#[cfg(feature = "server")]
pub fn node(folder: &Path, number: u16, addresses: &[String]) -> Result<String> {
    party_numbered(number)?;
    let Some((address, shards)) = addresses.split_first() else {
        return Err(veilmatch_node::Error::input("a node needs an address"));
    };
    for shard in shards {
        config::host_and_port(shard)?;
    }
    let listen = config::listen_address(address)?;
    let key = create_key(folder, &format!("node{number}.key"))?;
    let settings = NodeConfig {
        node: number,
        listen,
        cluster: CLUSTER_FILE.into(),
        key: format!("node{number}.key").into(),
        data: format!("node{number}-data").into(),
        metrics: None,
        monitors: None,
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
    Ok(member(
        "node",
        NodeEntry {
            number,
            address: address.clone(),
            shards: shards.to_vec(),
            key,
        },
    ))
}

/// Makes a station's key and configuration, and returns its entry for the cluster file.
pub fn station(folder: &Path, name: &str, may: &[Permission]) -> Result<String> {
    station_of(&Organisation::default(), folder, name, may)
}

/// The same, for a station of one of several organisations.
pub fn station_of(
    organisation: &Organisation,
    folder: &Path,
    name: &str,
    may: &[Permission],
) -> Result<String> {
    let entry = StationEntry {
        organisation: organisation.clone(),
        ..StationEntry::new(name, create_station(folder, "client")?, may)
    };
    Ok(member("station", entry))
}

/// Makes `stem.key` and `stem.toml`.
fn create_station(folder: &Path, stem: &str) -> Result<PublicKey> {
    let key_file = format!("{stem}.key");
    let key = create_key(folder, &key_file)?;
    let settings = StationConfig {
        cluster: CLUSTER_FILE.into(),
        key: key_file.into(),
    };
    create(
        folder,
        &format!("{stem}.toml"),
        &config::to_text("Paths are relative to this file.", &settings),
    )?;
    Ok(key)
}

/// A whole cluster on three loopback ports, with one station that may do everything, and a reviewer.
#[cfg(feature = "server")]
pub fn local(folder: &Path, terms: &Terms, base_port: u16) -> Result<()> {
    if folder.join(CLUSTER_FILE).exists() {
        return Err(files::input_error(
            folder,
            "it holds a cluster already, and is left as it is",
        ));
    }
    let mut members = String::new();
    for party in veilmatch_dedup::PartyId::ALL {
        let address = format!("127.0.0.1:{}", usize::from(base_port) + party.index());
        members += &node(folder, party.point(), std::slice::from_ref(&address))?;
    }
    let may = [
        Permission::Enrol,
        Permission::Check,
        Permission::Administer,
        Permission::Exception,
        Permission::Review,
        Permission::Audit,
    ];
    // It is for trying, where a quota would only be in the way.
    let station = StationEntry {
        matches: 1_000_000_000,
        verifications: 1_000_000,
        ..StationEntry::new("local", create_station(folder, "client")?, &may)
    };
    let reviewer = create_station(folder, "reviewer")?;
    members += &member(
        "station",
        StationEntry::new(
            "reviewer",
            reviewer,
            &[Permission::Review, Permission::Audit],
        ),
    );
    members += &member("station", station);
    cluster(folder, terms, &members)
}
