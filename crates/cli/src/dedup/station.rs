//! The dedup commands that talk to a cluster.

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{Args, Subcommand};
use veilmatch::dedup::MAX_BATCH;
use veilmatch::dedup::service::{Answer, ClusterStatus, MAX_LIFETIME, Operation, Station, Status};
use veilmatch::node::files;
use veilmatch::templates::Profile;
use veilmatch::templates::iris::{IdError, Person, Template, check_id};

use super::arguments::PeopleFiles;
use super::client::{Client, ListingClient};
use super::courier::{Receipts, Submit};
use super::report::Report;
use super::review::{self, Audit, Decide};
use super::upload::Upload;
use crate::choice::one_of;
use crate::failure::{Failure, in_file};
use crate::output::Format;

const DAY: u64 = 24 * 3600;

#[derive(Subcommand)]
pub enum Command {
    /// Enrol those who are not enrolled yet. Sending a file again is safe.
    #[command(alias = "enrol")]
    Enroll(Store),
    /// Say whether people are enrolled already. Stores nothing.
    Check(Ask),
    /// Compare each person with the record of the id that they claim.
    Verify(Ask),
    /// Put new templates in place of an id's, unless they match someone else.
    Replace(Ask),
    /// Load a registry that is already free of duplicates, without scanning.
    Import(Store),
    /// Erase people, and their open cases. Sending their old file again does not bring them back.
    Delete(Ids),
    /// Erase the ids of deleted people from the audit log.
    Forget(Ids),
    /// List the duplicates that wait for a reviewer, and whom each matched.
    Cases(ListingClient),
    /// Decide whether a duplicate is the same as one of their matches. A different person is enrolled.
    Decide(Decide),
    /// Check the audit log against all three nodes, and print it.
    Audit(Audit),
    /// Say whether the cluster is ready, and exit with 1 if not. An administrator also sees how many are enrolled.
    Status(Plain),
    /// Seal requests into a file, offline, for `submit` to send later.
    Seal {
        #[command(flatten)]
        store: Store,
        /// The file to make.
        #[arg(long, short, value_name = "FILE")]
        output: PathBuf,
        /// What to ask for.
        #[arg(long, default_value = "enroll")]
        #[arg(value_parser = one_of([("enroll", Operation::Enrol), ("check", Operation::Check), ("verify", Operation::Verify), ("replace", Operation::Replace), ("import", Operation::Import)]))]
        operation: Operation,
        /// How long the requests stay valid.
        #[arg(long, default_value_t = 14, value_parser = clap::value_parser!(u64).range(1..MAX_LIFETIME / DAY))]
        days: u64,
    },
    /// Send a file that `seal` made. For another station's, write a file of receipts to take back to it.
    Submit(Submit),
    /// Read the answers that a courier has brought back, offline.
    Receipts(Receipts),
    /// Give everyone new shares and change the sealing keys, so that a share stolen earlier is worthless.
    Refresh {
        #[command(flatten)]
        client: Plain,
        /// Erase the old sealing keys at once, as after a break-in. Files that are on their way must then be sealed again.
        #[arg(long)]
        drop_keys: bool,
    },
    /// Have each node write a backup in its data folder, all three at one step.
    Backup(Plain),
}

/// For a command that prints no people.
#[derive(Args)]
pub struct Plain {
    #[command(flatten)]
    client: Client,
    #[command(flatten)]
    format: Format,
}

#[derive(Args)]
pub struct Ids {
    #[command(flatten)]
    client: ListingClient,
    /// Whom to erase.
    #[arg(required = true, value_name = "ID", value_parser = id_parser)]
    ids: Vec<String>,
}

#[derive(Args)]
pub struct Store {
    #[command(flatten)]
    ask: Ask,
    /// Take people even if they were deleted, or a reviewer found them to be duplicates.
    #[arg(long)]
    anew: bool,
}

#[derive(Args)]
pub struct Ask {
    #[command(flatten)]
    client: ListingClient,
    #[command(flatten)]
    files: PeopleFiles,
    /// The model that made the templates, which must be the cluster's.
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
    /// A profile in place of --model. Its settings must be the cluster's too.
    #[arg(long, value_name = "FILE", conflicts_with = "model")]
    profile: Vec<PathBuf>,
}

pub fn id_parser(id: &str) -> Result<String, IdError> {
    check_id(id).map(|()| id.to_owned())
}

impl Store {
    fn operation(&self, operation: Operation) -> Result<Operation, Failure> {
        match operation {
            _ if !self.anew => Ok(operation),
            Operation::Enrol => Ok(Operation::EnrolAnew),
            Operation::Import => Ok(Operation::ImportAnew),
            _ => Err(Failure::Input("--anew is for enroll and import".to_owned())),
        }
    }
}

impl Plain {
    fn station(&self) -> Result<Station, Failure> {
        self.client.station()
    }

    fn print(&self, status: &ClusterStatus) -> Result<(), Failure> {
        if !status.ready {
            self.format.result(
                status,
                &format!("not ready:\n  {}", status.problems.join("\n  ")),
            )?;
            return Err(Failure::Other("the cluster is not ready".to_owned()));
        }
        let enrolled = status
            .enrolled
            .map(|count| format!("{count} enrolled, "))
            .unwrap_or_default();
        let refreshing = if status.refreshing {
            " (refreshing)"
        } else {
            ""
        };
        let mut text = format!(
            "ready: {enrolled}epoch {}{refreshing}, step {}",
            status.epoch, status.step
        );
        if let Some(time) = status.reseal_before {
            text += &format!(
                "\nFiles not yet submitted must be sealed again, unless their station had run `status` since {time} when it sealed them."
            );
        }
        Ok(self.format.result(status, &text)?)
    }
}

impl Ask {
    fn read(&self) -> Result<(Station, Vec<Person>), Failure> {
        let station = self.client.station()?;
        let mut model = self.model.clone();
        for path in &self.profile {
            match Profile::load(path)? {
                Profile::Face(profile) => station
                    .check_face_profile(profile)
                    .map_err(|error| in_file(path, error))?,
                Profile::Iris(profile) => {
                    let fits = station.parameters().check_profile(&profile);
                    fits.map_err(|error| in_file(path, error))?;
                    model = profile.model;
                }
            }
        }
        station
            .check_model(model.as_deref())
            .map_err(Failure::input)?;
        let layout = station.parameters().layout();
        let all = self.files.read(Some(layout), &station.face_choice())?;
        Ok((station, all.people))
    }

    fn run(&self, operation: Operation) -> Result<(), Failure> {
        let (station, people) = self.read()?;
        // An answer that stores nothing must be a fresh one.
        let mut upload =
            if people.len() == 1 || matches!(operation, Operation::Check | Operation::Verify) {
                Upload::afresh(&station)
            } else {
                Upload::resumed(
                    &station,
                    &self.client.client.config,
                    digest(operation, &people),
                )?
            };
        // A station seals one batch of imports while the nodes store another.
        let is_import = matches!(operation, Operation::Import | Operation::ImportAnew);
        let strides = if is_import && station.stride()? == MAX_BATCH {
            8
        } else {
            1
        };
        let mut report = Report::new(self.client.format, people.iter().map(|person| &*person.id))?;
        upload.run(people.len(), strides, &mut report, |indices| {
            let batch: Vec<_> = indices.iter().map(|&index| people[index].clone()).collect();
            let answers = station.ask(operation, &batch)?;
            Ok(answers.into_iter().map(|answer| (answer, None)).collect())
        })?;
        upload.finish()?;
        report.finish()
    }

    fn seal(&self, operation: Operation, lifetime: u64, output: &Path) -> Result<(), Failure> {
        let (station, people) = self.read()?;
        // Takes the newest keys if the cluster happens to be within reach.
        Station::open(&self.client.client.config, Duration::ZERO)?
            .status()
            .ok();
        station.seal(operation, &[], lifetime)?;
        let mut answers = Vec::new();
        files::write_with(output, false, |file| {
            let mut writer = BufWriter::new(file);
            for batch in people.chunks(MAX_BATCH) {
                let sealed = station
                    .seal(operation, batch, lifetime)
                    .map_err(io::Error::other)?;
                for (person, sealed) in batch.iter().zip(sealed) {
                    match sealed {
                        Ok(envelope) => {
                            writeln!(writer, "{}", serde_json::to_string(&envelope)?)?;
                            answers.push(Answer::new(&person.id, Status::Sealed));
                        }
                        Err(rejection) => answers.push(rejection),
                    }
                }
            }
            writer.flush()
        })?;
        self.client
            .report(&answers, |answer| &answer.id, |batch| Ok(batch.to_vec()))
    }
}

/// Tells this work from any other.
fn digest(operation: Operation, people: &[Person]) -> blake3::Hash {
    let mut hasher = blake3::Hasher::new();
    hasher.update(&[operation as u8]);
    for Person { id, eyes, face } in people {
        hasher.update(&[
            id.len() as u8,
            eyes[0].is_some().into(),
            eyes[1].is_some().into(),
            face.is_some().into(),
        ]);
        hasher.update(id.as_bytes());
        for bits in eyes.iter().flatten().flat_map(Template::to_packed) {
            hasher.update(&bits);
        }
        if let Some(face) = face {
            hasher.update(bytemuck::cast_slice(face.entries()));
        }
    }
    hasher.finalize()
}

impl Command {
    pub fn run(self) -> Result<(), Failure> {
        match self {
            Self::Enroll(store) => store.ask.run(store.operation(Operation::Enrol)?),
            Self::Check(ask) => ask.run(Operation::Check),
            Self::Verify(ask) => ask.run(Operation::Verify),
            Self::Replace(ask) => ask.run(Operation::Replace),
            Self::Import(store) => store.ask.run(store.operation(Operation::Import)?),
            Self::Delete(Ids { client, ids }) => {
                let station = client.station()?;
                client.report(&ids, |id| id, |batch| station.delete(batch))
            }
            Self::Forget(Ids { client, ids }) => {
                let station = client.station()?;
                client.report(&ids, |id| id, |batch| station.forget(batch))
            }
            Self::Cases(client) => review::cases(&client),
            Self::Decide(decide) => decide.run(),
            Self::Audit(audit) => audit.run(),
            Self::Status(client) => {
                let station = client.station()?;
                let status = station.status()?;
                client.print(&status)?;
                if let Some((faces, enrolled)) = station.faces().zip(status.enrolled) {
                    writeln!(io::stderr(), "{}", faces.false_match_notice(enrolled))?;
                }
                Ok(())
            }
            Self::Seal {
                store,
                output,
                operation,
                days,
            } => store
                .ask
                .seal(store.operation(operation)?, days * DAY, &output),
            Self::Submit(submit) => submit.run(),
            Self::Receipts(receipts) => receipts.run(),
            Self::Refresh {
                client,
                drop_keys: false,
            } => client.print(&client.station()?.refresh()?),
            Self::Refresh {
                client,
                drop_keys: true,
            } => client.print(&client.station()?.refresh_dropping_keys()?),
            Self::Backup(client) => {
                let name = format!("backups/{}", client.station()?.back_up()?);
                Ok(client.format.result(
                    &serde_json::json!({ "file": name }),
                    &format!("Each node has written {name} in its data folder."),
                )?)
            }
        }
    }
}
