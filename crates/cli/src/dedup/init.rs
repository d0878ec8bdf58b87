//! `veilmatch dedup init`.

use std::io::{self, Write};
use std::path::PathBuf;

use clap::{ArgGroup, Args};
use veilmatch::dedup::Reveal;
use veilmatch::dedup::service::setup::{self, Eye, Permission, Terms};

use super::arguments::{Setup, reveal_parser};
use crate::choice::one_of;
use crate::failure::Failure;

#[derive(Args)]
#[command(group(ArgGroup::new("kind").required(true).args(["local", "cluster", "node", "station"])))]
#[command(group(ArgGroup::new("irises").args(["layout", "profile"])))]
pub struct Init {
    /// The folder to write to. Nothing in it is overwritten.
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// Three nodes and a station on this machine, for trying and testing.
    #[arg(long, requires = "irises")]
    local: bool,
    /// The first of the local nodes' three ports.
    #[arg(long, value_name = "P", default_value_t = 7400, value_parser = clap::value_parser!(u16).range(1..=65533))]
    base_port: u16,
    /// Start a cluster file with these rules, for the members' entries to be added to.
    #[arg(long, requires = "irises")]
    cluster: bool,
    /// Make node N's key and configuration, and print its entry for the cluster file.
    #[arg(long, value_name = "N", requires = "address", conflicts_with_all = ["EyeRules", "threshold", "eyes", "sides", "profile"])]
    node: Option<u16>,
    /// Where the others reach this node. Give it once for each shard, in order.
    #[arg(long, value_name = "HOST:PORT", requires = "node")]
    address: Vec<String>,
    /// Make a station's key and configuration, and print its entry for the cluster file.
    #[arg(long, value_name = "NAME", conflicts_with_all = ["EyeRules", "threshold", "eyes", "sides", "profile"])]
    station: Option<String>,
    /// What the station may do. `check` searches everyone without enrolling, and `exception` stores a
    /// person who lacks an eye. A courier needs `nothing`.
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "enrol,verify",
        requires = "station"
    )]
    #[arg(value_parser = one_of([("enrol", Some(Permission::Enrol)), ("verify", Some(Permission::Verify)), ("check", Some(Permission::Check)), ("administer", Some(Permission::Administer)), ("exception", Some(Permission::Exception)), ("nothing", None)]))]
    may: Vec<Option<Permission>>,
    /// What stations learn of a duplicate: one bit, or also the ids it matches.
    #[arg(long, default_value = "bit", value_parser = reveal_parser(), conflicts_with_all = ["node", "station"])]
    reveal: Reveal,
    /// The eyes that a record must have. Unlike --eyes, it has no bearing on who matches.
    #[arg(long, value_name = "EYES", value_delimiter = ',', default_value = "left,right", conflicts_with_all = ["node", "station"])]
    #[arg(value_parser = one_of([("left", Eye::Left), ("right", Eye::Right)]))]
    require: Vec<Eye>,
    /// The model that makes the templates. Stations must then name it.
    #[arg(long, value_name = "NAME", conflicts_with_all = ["node", "station", "profile"])]
    model: Option<String>,
    #[command(flatten)]
    setup: Setup,
}

impl Init {
    pub fn run(self) -> Result<(), Failure> {
        let settings = self.setup.settings()?;
        let text = if let Some(layout) = settings.layout {
            let terms = Terms {
                parameters: settings.parameters(layout, self.reveal)?,
                model: self.model.clone().or(settings.model),
                requires: self.require.clone(),
            };
            self.write_cluster(&terms)?
        } else if let Some(number) = self.node {
            setup::node(&self.folder, number, &self.address)?
        } else {
            let name = self.station.unwrap_or_default();
            let may: Vec<_> = self.may.into_iter().flatten().collect();
            setup::station(&self.folder, &name, &may)?
        };
        Ok(io::stdout().write_all(text.as_bytes())?)
    }

    /// Writes a cluster file, or a whole local cluster, and says what to do next.
    fn write_cluster(&self, terms: &Terms) -> Result<String, Failure> {
        let folder = self.folder.display();
        if !self.local {
            setup::cluster(&self.folder, terms, "")?;
            return Ok(format!(
                "Add each node's and station's entry to {folder}/cluster.toml, and give every member a copy.\n"
            ));
        }
        setup::local(&self.folder, terms, self.base_port)?;
        let serve = [1, 2, 3]
            .map(|node| format!("  veilmatch dedup serve --config {folder}/node{node}.toml &\n"))
            .concat();
        Ok(format!(
            "Start the nodes, then enrol people:\n{serve}  veilmatch dedup enroll --config {folder}/client.toml FILE\n"
        ))
    }
}
