//! `veilmatch dedup init`.

use std::io::{self, Write};
use std::path::PathBuf;

use clap::{ArgGroup, Args};
use veilmatch::dedup::Reveal;
use veilmatch::dedup::service::Organisation;
use veilmatch::dedup::service::setup::{self, Biometric, Permission, Terms};
use veilmatch::templates::face::FaceChoice;

use super::arguments::{Setup, reveal_parser};
use crate::choice::one_of;
use crate::failure::Failure;

#[derive(Args)]
#[command(group(ArgGroup::new("kind").required(true).args(["local", "cluster", "node", "station", "faces"])))]
#[command(group(ArgGroup::new("templates").multiple(true).args(["layout", "profile", "face_length"])))]
pub struct Init {
    /// The folder to write to. Nothing in it is overwritten.
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// Three nodes, a station and a reviewer on this machine, for trying and testing.
    #[arg(long, requires = "templates")]
    local: bool,
    /// The first of the local nodes' three ports.
    #[arg(long, value_name = "P", default_value_t = 7400, value_parser = clap::value_parser!(u16).range(1..=65533))]
    base_port: u16,
    /// Start a cluster file with these rules, for the members' entries to be added to.
    #[arg(long, requires = "templates")]
    cluster: bool,
    /// Print what to add to the file of a cluster of irises, for it to take faces too.
    #[arg(long, conflicts_with_all = ["EyeRules", "threshold", "eyes", "sides", "require", "reveal", "model"])]
    faces: bool,
    /// How many people the list will hold, for saying how many of them faces will flag wrongly.
    #[arg(long, value_name = "N", default_value_t = 10_000, conflicts_with_all = ["node", "station"])]
    people: usize,
    /// Make node N's key and configuration, and print its entry for the cluster file.
    #[arg(long, value_name = "N", requires = "address", conflicts_with_all = ["EyeRules", "FaceArguments", "threshold", "eyes", "sides", "profile"])]
    node: Option<u16>,
    /// Where the others reach this node. Give it once for each shard, in order.
    #[arg(long, value_name = "HOST:PORT", requires = "node")]
    address: Vec<String>,
    /// Make a station's key and configuration, and print its entry for the cluster file.
    #[arg(long, value_name = "NAME", conflicts_with_all = ["EyeRules", "FaceArguments", "threshold", "eyes", "sides", "profile"])]
    station: Option<String>,
    /// What the station may do. `check` searches everyone without enrolling, and `exception` stores a
    /// person who lacks a required part. `review` decides cases, and `audit` reads the log. A courier needs `nothing`.
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "enrol,verify",
        requires = "station"
    )]
    #[arg(value_parser = one_of([("enrol", Some(Permission::Enrol)), ("verify", Some(Permission::Verify)), ("check", Some(Permission::Check)), ("administer", Some(Permission::Administer)), ("exception", Some(Permission::Exception)), ("review", Some(Permission::Review)), ("audit", Some(Permission::Audit)), ("nothing", None)]))]
    may: Vec<Option<Permission>>,
    /// The station's organisation, which owns the records that it enrols.
    #[arg(
        long,
        alias = "organization",
        value_name = "NAME",
        requires = "station"
    )]
    organisation: Option<Organisation>,
    /// What stations learn of a duplicate: one bit, or also the ids it matches.
    #[arg(long, default_value = "bit", value_parser = reveal_parser(), conflicts_with_all = ["node", "station"])]
    reveal: Reveal,
    /// What a record must have. By default that is every kind that has settings here: both eyes, the
    /// face, or all three. Unlike --eyes, it has no bearing on who matches.
    #[arg(long, value_name = "PARTS", value_delimiter = ',', conflicts_with_all = ["node", "station"])]
    #[arg(value_parser = one_of([("left", Biometric::Left), ("right", Biometric::Right), ("face", Biometric::Face)]))]
    require: Vec<Biometric>,
    /// The model that makes the templates. Stations must then name it.
    #[arg(long, value_name = "NAME", conflicts_with_all = ["node", "station", "profile"])]
    model: Option<String>,
    #[command(flatten)]
    setup: Setup,
}

impl Init {
    pub fn run(self) -> Result<(), Failure> {
        let settings = self.setup.settings()?;
        let faces = match &settings.faces {
            FaceChoice::Settled(faces) => Some(faces),
            FaceChoice::Open {
                threshold: None, ..
            } if !self.faces => None,
            _ => {
                let advice =
                    "faces need --face-length and --face-threshold, or a --profile for them";
                return Err(Failure::Input(advice.to_owned()));
            }
        };
        if let Some(faces) = faces {
            writeln!(io::stderr(), "{}", faces.false_match_notice(self.people))?;
        }
        let text = if let Some(faces) = faces
            && self.faces
        {
            setup::faces(faces)?
        } else if self.local || self.cluster {
            let terms = Terms {
                parameters: settings.parameters(settings.layout, faces, self.reveal)?,
                model: self.model.clone().or(settings.model.clone()),
                requires: self.requires(settings.layout.is_some(), faces.is_some()),
                faces: faces.cloned(),
            };
            self.write_cluster(&terms)?
        } else if let Some(number) = self.node {
            setup::node(&self.folder, number, &self.address)?
        } else {
            let name = self.station.unwrap_or_default();
            let may: Vec<_> = self.may.into_iter().flatten().collect();
            setup::station_of(
                &self.organisation.unwrap_or_default(),
                &self.folder,
                &name,
                &may,
            )?
        };
        Ok(io::stdout().write_all(text.as_bytes())?)
    }

    fn requires(&self, takes_irises: bool, takes_faces: bool) -> Vec<Biometric> {
        let mut parts = self.require.clone();
        if self.require.is_empty() && takes_irises {
            parts.extend([Biometric::Left, Biometric::Right]);
        }
        if self.require.is_empty() && takes_faces {
            parts.push(Biometric::Face);
        }
        parts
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
