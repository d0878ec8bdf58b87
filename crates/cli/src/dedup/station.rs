//! The dedup commands that talk to a cluster.

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{Args, Subcommand};
use veilmatch::dedup::MAX_BATCH;
use veilmatch::dedup::service::{Answer, ClusterStatus, MAX_LIFETIME, Operation, Station, Status};
use veilmatch::node::files;
use veilmatch::templates::Profile;
use veilmatch::templates::iris::{Person, check_id};

use super::arguments::PeopleFiles;
use super::report::Report;
use super::sealed_file::SealedFile;
use crate::choice::one_of;
use crate::failure::{Failure, in_file};
use crate::output::Format;

const DAY: u64 = 24 * 3600;

#[derive(Subcommand)]
pub enum Command {
    /// Enrol those who are not enrolled yet. Sending a file again is safe.
    #[command(alias = "enrol")]
    Enroll(Ask),
    /// Say whether people are enrolled already. Stores nothing.
    Check(Ask),
    /// Compare each person with the record of the id that they claim.
    Verify(Ask),
    /// Put new templates in place of an id's, unless they match someone else.
    Replace(Ask),
    /// Load a registry that is already free of duplicates, without scanning.
    Import(Ask),
    /// Erase people.
    Delete {
        #[command(flatten)]
        client: Client,
        /// Whom to erase.
        #[arg(required = true, value_name = "ID", value_parser = |id: &str| check_id(id).map(|()| id.to_owned()))]
        ids: Vec<String>,
    },
    /// Say whether the cluster is ready, and exit with 1 if not. An administrator also sees how many are enrolled.
    Status(Client),
    /// Seal requests into a file, offline, for `submit` to send later.
    Seal {
        #[command(flatten)]
        ask: Ask,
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
    /// Send a file that `seal` made.
    Submit {
        #[command(flatten)]
        client: Client,
        /// The sealed file.
        file: PathBuf,
    },
    /// Give everyone new shares and change the sealing keys, so that a share stolen earlier is worthless.
    Refresh {
        #[command(flatten)]
        client: Client,
        /// Erase the old sealing keys at once, as after a break-in. Files that are on their way must then be sealed again.
        #[arg(long)]
        drop_keys: bool,
    },
    /// Have each node write a backup in its data folder, all three at one step.
    Backup(Client),
}

#[derive(Args)]
pub struct Client {
    /// The station's configuration file.
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// Give up once the cluster has been unavailable for this many seconds.
    #[arg(long, value_name = "SECONDS", default_value_t = Station::DEFAULT_PATIENCE.as_secs() as u32)]
    timeout: u32,
    #[command(flatten)]
    format: Format,
}

#[derive(Args)]
pub struct Ask {
    #[command(flatten)]
    client: Client,
    #[command(flatten)]
    files: PeopleFiles,
    /// The model that made the templates, which must be the cluster's.
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
    /// A profile in place of --model. Its settings must be the cluster's too.
    #[arg(long, value_name = "FILE", conflicts_with = "model")]
    profile: Vec<PathBuf>,
}

impl Client {
    fn station(&self) -> Result<Station, Failure> {
        Ok(Station::open(
            &self.config,
            Duration::from_secs(self.timeout.into()),
        )?)
    }

    /// Prints the answers a batch at a time, as they come.
    fn report<T>(
        &self,
        items: &[T],
        at_a_time: usize,
        id: impl Fn(&T) -> &str,
        mut answer: impl FnMut(&[T]) -> Result<Vec<Answer>, Failure>,
    ) -> Result<(), Failure> {
        let mut report = Report::new(self.format, items.iter().map(id))?;
        for batch in items.chunks(at_a_time) {
            answer(batch)?
                .iter()
                .try_for_each(|answer| report.add(answer))?;
        }
        report.finish()
    }

    /// The file is read twice: whole, so that a damaged one sends nothing, and then a batch at a time.
    fn submit(&self, file: &Path) -> Result<(), Failure> {
        let mut sealed = SealedFile::open(file)?;
        let mut ids = Vec::new();
        for envelope in sealed.envelopes()? {
            ids.push(envelope?.id().to_owned());
        }
        if ids.is_empty() {
            return Err(in_file(file, "the file is empty"));
        }
        let station = self.station()?;
        let mut envelopes = sealed.envelopes()?;
        let submit = |ids: &[String]| {
            let batch: Result<Vec<_>, _> = envelopes.by_ref().take(ids.len()).collect();
            Ok(station.submit(&batch?)?)
        };
        self.report(&ids, MAX_BATCH, |id| id, submit)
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
        let at_a_time = if operation == Operation::Import {
            8 * MAX_BATCH
        } else {
            MAX_BATCH
        };
        self.client.report(
            &people,
            at_a_time,
            |person| &person.id,
            |batch| Ok(station.ask(operation, batch)?),
        )
    }

    fn seal(&self, operation: Operation, lifetime: u64, output: &Path) -> Result<(), Failure> {
        let (station, people) = self.read()?;
        // Takes the newest keys if the cluster happens to be within reach.
        Station::open(&self.client.config, Duration::ZERO)?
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
        self.client.report(
            &answers,
            MAX_BATCH,
            |answer| &answer.id,
            |batch| Ok(batch.to_vec()),
        )
    }
}

impl Command {
    pub fn run(self) -> Result<(), Failure> {
        match self {
            Self::Enroll(ask) => ask.run(Operation::Enrol),
            Self::Check(ask) => ask.run(Operation::Check),
            Self::Verify(ask) => ask.run(Operation::Verify),
            Self::Replace(ask) => ask.run(Operation::Replace),
            Self::Import(ask) => ask.run(Operation::Import),
            Self::Delete { client, ids } => {
                let station = client.station()?;
                client.report(&ids, MAX_BATCH, |id| id, |batch| Ok(station.delete(batch)?))
            }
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
                ask,
                output,
                operation,
                days,
            } => ask.seal(operation, days * DAY, &output),
            Self::Submit { client, file } => client.submit(&file),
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
