//! `veilmatch dedup submit` and `receipts`: the two ends of a courier's trip.

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use clap::Args;
use veilmatch::dedup::service::{Envelope, SealedReceipt};
use veilmatch::node::files;

use super::client::ListingClient;
use super::report::Report;
use super::sealed_file::SealedFile;
use super::upload::Upload;
use crate::failure::{Failure, in_file};

#[derive(Args)]
pub struct Submit {
    #[command(flatten)]
    client: ListingClient,
    /// The sealed file.
    file: PathBuf,
    /// The file to make for the answers to other stations. By default it lies beside the sealed one.
    #[arg(long, value_name = "FILE")]
    receipts: Option<PathBuf>,
}

#[derive(Args)]
pub struct Receipts {
    #[command(flatten)]
    client: ListingClient,
    /// The file that the courier's `submit` wrote.
    file: PathBuf,
}

impl Submit {
    /// The file is read twice: whole, so that a damaged one sends nothing, and then a batch at a time.
    pub fn run(self) -> Result<(), Failure> {
        let mut sealed = SealedFile::open(&self.file, "request", "seal")?;
        let mut ids = Vec::new();
        let mut work = blake3::Hasher::new();
        for envelope in sealed.lines::<Envelope>()? {
            let envelope = envelope?;
            ids.push(envelope.id().to_owned());
            work.update(envelope.signature());
        }
        if ids.is_empty() {
            return Err(in_file(&self.file, "the file is empty"));
        }
        if let Some(path) = self.receipts.as_ref().filter(|path| path.exists()) {
            return Err(files::already_exists(path).into());
        }

        let station = self.client.station()?;
        let mut upload = Upload::resumed(&station, &self.client.client.config, work.finalize())?;
        let mut report = Report::new(self.client.format, ids.iter().map(String::as_str))?;
        let mut envelopes = sealed.lines::<Envelope>()?.enumerate();
        let receipts = upload.run(ids.len(), 1, &mut report, |indices| {
            let mut batch = Vec::new();
            for &index in indices {
                let found = envelopes.find(|&(at, _)| at == index);
                let (_, envelope) = found
                    .ok_or_else(|| in_file(&self.file, "it has changed while it was being sent"))?;
                batch.push(envelope?);
            }
            Ok(station.carry(&batch)?)
        })?;
        if !receipts.is_empty() {
            self.write(&receipts)?;
        }
        upload.finish()?;
        report.finish()
    }

    fn write(&self, receipts: &[SealedReceipt]) -> Result<(), Failure> {
        let path = self
            .receipts
            .clone()
            .unwrap_or_else(|| unused_name(&self.file));
        let written = files::write_with(&path, false, |file| {
            let mut writer = BufWriter::new(file);
            for receipt in receipts {
                writeln!(writer, "{}", serde_json::to_string(receipt)?)?;
            }
            writer.flush()
        });
        written.map_err(|error| {
            Failure::Other(format!(
                "{error}; submit again, with another file as --receipts"
            ))
        })?;
        let advice = "to the station that sealed the requests, which reads it with `veilmatch dedup receipts`";
        Ok(writeln!(io::stderr(), "Take {} {advice}.", path.display())?)
    }
}

/// Earlier receipts may be the only ones that hold the answers, so none is overwritten.
fn unused_name(sealed: &Path) -> PathBuf {
    let mut path = sealed.with_added_extension("receipts");
    for number in 2.. {
        if !path.exists() {
            break;
        }
        path = sealed.with_added_extension(format!("{number}.receipts"));
    }
    path
}

impl Receipts {
    pub fn run(self) -> Result<(), Failure> {
        let station = self.client.station()?;
        let mut answers = Vec::new();
        let mut others = 0;
        for receipt in SealedFile::open(&self.file, "receipt", "submit")?.lines()? {
            match station.open_receipt(&receipt?) {
                Ok(Some(answer)) => answers.push(answer),
                Ok(None) => others += 1,
                Err(error) => {
                    return Err(in_file(&self.file, format!("it has been altered: {error}")));
                }
            }
        }
        if answers.is_empty() {
            return Err(in_file(&self.file, "it has no receipt for this station"));
        }
        if others > 0 {
            writeln!(
                io::stderr(),
                "{others} of the receipts are for other stations."
            )?;
        }
        self.client
            .report(&answers, |answer| &answer.id, |batch| Ok(batch.to_vec()))
    }
}
