//! The cluster file, which is public.

use std::collections::HashSet;
use std::path::Path;

use serde::{Deserialize, Serialize};
#[cfg(feature = "server")]
use veilmatch_dedup::PartyId;
use veilmatch_dedup::{MAX_SHARDS, Parameters, Reveal};
#[cfg(feature = "server")]
use veilmatch_node::Problem;
use veilmatch_node::encoding::Fixed;
use veilmatch_node::files::input_error;
use veilmatch_node::keys::PublicKey;
use veilmatch_node::{Error, Result};
use veilmatch_templates::face::FaceSettings;
use veilmatch_templates::iris::{Layout, Rules};

use crate::organisation::Organisation;
#[cfg(feature = "server")]
use crate::problem::ProblemKind;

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
    /// What a record must have, unless its station may make exceptions.
    #[serde(default = "both_eyes")]
    pub requires: Vec<Biometric>,
    pub rules: Rules,
    /// How faces are taken, if they are.
    pub faces: Option<FaceSettings>,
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
    #[cfg(feature = "server")]
    pub fn address_of(&self, shard: usize) -> Option<&str> {
        std::iter::once(&self.address)
            .chain(&self.shards)
            .nth(shard)
            .map(String::as_str)
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct StationEntry {
    pub name: String,
    /// The owner of what it enrols.
    #[serde(default, skip_serializing_if = "Organisation::is_default")]
    pub organisation: Organisation,
    pub key: PublicKey,
    pub may: Vec<Permission>,
    /// Answers of every kind but `enrolled`, by the day in UTC.
    #[serde(default = "default_answers_per_day")]
    pub answers_per_day: u64,
    /// The same for searches alone, over the key's whole life. Operators lift a stop by raising it.
    #[serde(default = "default_matches")]
    pub matches: u64,
    /// Of any one id, in each period of [`crate::node::state::VERIFICATION_DAYS`].
    #[serde(default = "default_verifications")]
    pub verifications: u64,
}

impl StationEntry {
    /// An entry with the default quotas.
    pub fn new(name: &str, key: PublicKey, may: &[Permission]) -> Self {
        Self {
            name: name.to_owned(),
            organisation: Organisation::default(),
            key,
            may: may.to_vec(),
            answers_per_day: default_answers_per_day(),
            matches: default_matches(),
            verifications: default_verifications(),
        }
    }

    #[cfg(feature = "server")]
    pub fn has(&self, permission: Permission) -> bool {
        // Whoever may search everyone learns no more from comparing with one.
        let is_implied = permission == Permission::Verify && self.may.contains(&Permission::Check);
        is_implied || self.may.contains(&permission)
    }
}

fn default_answers_per_day() -> u64 {
    10_000
}

/// `SECURITY.md` derives this and the next.
fn default_matches() -> u64 {
    250
}

fn default_verifications() -> u64 {
    100
}

/// A part of a record that a cluster can require.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Biometric {
    /// The left iris.
    Left,
    /// The right iris.
    Right,
    /// The face.
    Face,
}

fn both_eyes() -> Vec<Biometric> {
    vec![Biometric::Left, Biometric::Right]
}

/// What a station may be allowed to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Permission {
    /// Enrol people.
    #[serde(alias = "enroll")]
    Enrol,
    /// Compare people with the ids that they claim.
    Verify,
    /// Search everyone without enrolling. It implies [`Self::Verify`].
    Check,
    /// Import, replace, delete and forget its organisation's people, refresh, back up, and see how many are enrolled.
    Administer,
    /// Store a person who lacks a part that the cluster requires.
    Exception,
    /// See whom its organisation's duplicates match, and decide their cases.
    Review,
    /// Read the audit log, with every organisation's ids.
    Audit,
}

/// What is wrong with a cluster's nodes.
#[derive(Debug, thiserror::Error)]
pub(crate) enum NodesError {
    #[cfg(feature = "server")]
    #[error("nodes are 1, 2 and 3, not {0}")]
    NoSuchNumber(u16),
    #[error("the cluster file must have one [[node]] for each of the numbers 1, 2 and 3")]
    NotThree,
    #[error("two nodes in the cluster file have one key, whose holder would see every iris")]
    SharedKey,
    #[error("every node must have the same number of shards, and at most {MAX_SHARDS}")]
    Shards,
}

impl From<NodesError> for Error {
    fn from(error: NodesError) -> Self {
        Self::input(error)
    }
}

#[cfg(feature = "server")]
pub(crate) fn party_numbered(number: u16) -> Result<PartyId, NodesError> {
    let party = PartyId::ALL
        .into_iter()
        .find(|party| party.point() == number);
    party.ok_or(NodesError::NoSuchNumber(number))
}

impl Cluster {
    pub fn parameters(&self, path: &Path) -> Result<Parameters> {
        let irises = Parameters::new(self.layout, self.rules, self.reveal)
            .map_err(|cause| input_error(path, cause))?;
        let Some(faces) = &self.faces else {
            if self.requires.contains(&Biometric::Face) {
                return Err(input_error(
                    path,
                    "it requires a face, and has no [faces] table",
                ));
            }
            return Ok(irises);
        };
        let rules = faces.rules().map_err(|cause| input_error(path, cause))?;
        Ok(irises.with_faces(rules))
    }

    /// What a node's store is marked with: all that its irises' shares depend on. A face says so itself.
    #[cfg(feature = "server")]
    pub fn store_owner(&self, node: u16) -> String {
        let masks = if self.rules.paired_masks {
            "paired"
        } else {
            "whole"
        };
        format!(
            "dedup node {node} of cluster {} ({}, {masks} masks)",
            self.id, self.layout
        )
    }

    /// The three nodes, in order.
    pub fn three_nodes(&self) -> Result<[NodeEntry; 3], NodesError> {
        let mut nodes = self.nodes.clone();
        nodes.sort_by_key(|node| node.number);
        if !nodes.iter().map(|node| node.number).eq(1..=3) {
            return Err(NodesError::NotThree);
        }
        let keys: HashSet<_> = nodes.iter().map(|node| node.key).collect();
        if keys.len() < 3 {
            return Err(NodesError::SharedKey);
        }
        let shards = nodes[0].shards.len();
        if shards >= MAX_SHARDS || nodes.iter().any(|node| node.shards.len() != shards) {
            return Err(NodesError::Shards);
        }
        Ok(std::array::from_fn(|index| nodes[index].clone()))
    }

    #[cfg(feature = "server")]
    pub fn station(&self, key: Option<PublicKey>) -> Result<&StationEntry, Problem> {
        let station = self
            .stations
            .iter()
            .find(|station| Some(station.key) == key);
        station.ok_or_else(|| {
            Problem::of(
                ProblemKind::UnknownStation,
                "the station is unknown or has been revoked",
            )
        })
    }
}
