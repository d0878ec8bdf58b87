//! An operator's commands on a node's data.

use std::path::Path;

use veilmatch_node::keys::PublicKey;
use veilmatch_node::store::Position;
use veilmatch_node::{Error, Result, config, files};

use crate::cluster::{Cluster, party_numbered};
use crate::node::config::{APPROVAL_FILE, Approval, NodeConfig};
pub use crate::node::maintenance::restore::{Restored, restore};

/// Records this operator's consent to rebuilding node `number` for the holder of `key`.
pub fn approve_repair(config_path: &Path, number: u16, key: PublicKey) -> Result<()> {
    let settings = NodeConfig::read(config_path)?;
    let cluster_path = settings.cluster;
    let nodes = config::read::<Cluster>(&cluster_path)?
        .three_nodes()
        .map_err(|cause| files::input_error(&cluster_path, cause))?;
    if number == settings.node {
        return Err(Error::input(format!(
            "the repair of node {number} is approved by the other two nodes' operators"
        )));
    }
    if nodes[party_numbered(number)?.index()].key != key {
        return Err(files::input_error(
            &cluster_path,
            format!("node {number} has another key here; put the new key in first"),
        ));
    }
    let approval = config::to_text(
        "Removed once the repair is done.",
        &Approval { node: number, key },
    );
    files::replace(&settings.data.join(APPROVAL_FILE), approval.as_bytes())
}

/// Copies a stopped node's data from the store that one configuration file names to the empty one
/// that another names. The old store is left as it is.
pub fn move_store(from: &Path, to: &Path) -> Result<()> {
    let old = NodeConfig::read(from)?;
    let new = NodeConfig::read(to)?;
    let cluster: Cluster = config::read(&new.cluster)?;
    if old.node != new.node {
        return Err(files::input_error(
            to,
            format!(
                "it is for node {}, and the data is node {}'s",
                new.node, old.node
            ),
        ));
    }
    let source = old.open_store(&cluster)?;
    if source.committed()? == Position::START {
        return Err(files::input_error(from, "its store holds no data"));
    }
    source.move_to(&mut new.open_store(&cluster)?)
}
