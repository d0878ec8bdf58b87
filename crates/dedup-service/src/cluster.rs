//! The cluster file, which is public.

use std::collections::HashSet;
use std::path::Path;

use serde::{Deserialize, Serialize};
use veilmatch_dedup::{MAX_SHARDS, Parameters, PartyId, Reveal};
use veilmatch_node::encoding::Fixed;
use veilmatch_node::files::input_error;
use veilmatch_node::keys::PublicKey;
use veilmatch_node::{Problem, Result};
use veilmatch_templates::iris::{Layout, Rules};

/// What the cluster is. Its members follow in the same file.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Cluster {
    pub format: Format,
    pub id: Fixed<16>,
    /// The model that makes every template, if one is named.
    pub model: Option<String>,
    pub layout: Layout,
    pub reveal: Reveal,
    pub rules: Rules,
    #[serde(default, rename = "node", skip_serializing_if = "Vec::is_empty")]
    pub nodes: Vec<NodeEntry>,
    #[serde(default, rename = "station", skip_serializing_if = "Vec::is_empty")]
    pub stations: Vec<StationEntry>,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Format {
    #[serde(rename = "veilmatch-dedup-cluster-1")]
    First,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct NodeEntry {
    pub number: u16,
    /// Of shard 0.
    pub address: String,
    /// The addresses of the shards from 1 on.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub shards: Vec<String>,
    pub key: PublicKey,
}

impl NodeEntry {
    pub fn address_of(&self, shard: usize) -> Option<&str> {
        std::iter::once(&self.address).chain(&self.shards).nth(shard).map(String::as_str)
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct StationEntry {
    pub name: String,
    pub key: PublicKey,
    pub may: Vec<Permission>,
    /// Over checks, verifications and duplicates, by the day in UTC.
    #[serde(default = "default_answers_per_day")]
    pub answers_per_day: u64,
    /// Over the key's whole life. Operators lift a stop by raising it.
    #[serde(default = "default_matches")]
    pub matches: u64,
}

pub(crate) fn default_answers_per_day() -> u64 {
    10_000
}

pub(crate) fn default_matches() -> u64 {
    1_000
}

/// What a station may be allowed to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Permission {
    /// Enrol people.
    #[serde(alias = "enroll")]
    Enrol,
    /// Check people, and verify claimed ids.
    Check,
    /// Import, replace, delete, refresh and back up.
    Administer,
}

pub(crate) fn party_numbered(number: u16) -> Result<PartyId, String> {
    PartyId::ALL
        .into_iter()
        .find(|party| party.point() == number)
        .ok_or_else(|| format!("nodes are 1, 2 and 3, not {number}"))
}

impl Cluster {
    pub fn parameters(&self, path: &Path) -> Result<Parameters> {
        Parameters::new(self.layout, self.rules, self.reveal).map_err(|cause| input_error(path, cause))
    }

    /// What a node's store is marked with: all that its shares depend on.
    pub fn store_owner(&self, node: u16) -> String {
        let masks = if self.rules.paired_masks { "paired" } else { "whole" };
        format!("dedup node {node} of cluster {} ({}, {masks} masks)", self.id, self.layout)
    }

    /// The three nodes, in order.
    pub fn three_nodes(&self) -> Result<[NodeEntry; 3], String> {
        let mut nodes = self.nodes.clone();
        nodes.sort_by_key(|node| node.number);
        if !nodes.iter().map(|node| node.number).eq(1..=3) {
            return Err(
                "the cluster file must have one [[node]] for each of the numbers 1, 2 and 3".to_owned()
            );
        }
        if nodes.iter().map(|node| node.key).collect::<HashSet<_>>().len() < 3 {
            return Err(
                "two nodes in the cluster file have one key, whose holder would see every iris".to_owned()
            );
        }
        if nodes
            .iter()
            .any(|node| node.shards.len() != nodes[0].shards.len() || node.shards.len() >= MAX_SHARDS)
        {
            return Err(format!("every node must have the same number of shards, and at most {MAX_SHARDS}"));
        }
        Ok(std::array::from_fn(|index| nodes[index].clone()))
    }

    pub fn station(&self, key: Option<PublicKey>) -> Result<&StationEntry, Problem> {
        let station = self.stations.iter().find(|station| Some(station.key) == key);
        station
            .ok_or_else(|| Problem::new(401, "unknown-station", "the station is unknown or has been revoked"))
    }
}
