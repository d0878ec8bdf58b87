//! An upload that the same command can resume, without sending again what has been answered.
//!
//! The answers so far are noted beside the station's configuration, until the last has come. The notes
//! only save time, so an upload goes ahead without them where they cannot be kept.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use veilmatch::dedup::service::{Answer, SealedReceipt, Station, Status};
use veilmatch::node::files;

use super::report::Report;
use crate::failure::Failure;

const EXTENSION: &str = "veilmatch-resume";
/// Older notes are removed, since their answers may no longer hold.
const KEPT_FOR: Duration = Duration::from_secs(24 * 3600);

/// An answer and, for another station's request, its receipt.
pub type Outcome = (Answer, Option<SealedReceipt>);

#[derive(Serialize, Deserialize)]
struct Note {
    index: usize,
    outcome: Outcome,
}

pub struct Upload<'a> {
    station: &'a Station,
    notes: Option<(PathBuf, File)>,
    /// Outcomes that have yet to be printed.
    known: BTreeMap<usize, Outcome>,
}

impl<'a> Upload<'a> {
    /// An upload that starts from the beginning each time.
    pub fn afresh(station: &'a Station) -> Self {
        Self {
            station,
            notes: None,
            known: BTreeMap::new(),
        }
    }

    /// Takes up an unfinished upload of the same `work`, if there is one.
    pub fn resumed(
        station: &'a Station,
        config: &Path,
        work: blake3::Hash,
    ) -> Result<Self, Failure> {
        let name = &station.fingerprint(work.as_bytes())?[..32];
        let path = config.with_extension(format!("{name}.{EXTENSION}"));
        let mut upload = Self::afresh(station);
        if let Ok(file) = upload.read_notes(&path) {
            upload.notes = Some((path, file));
        }
        if !upload.known.is_empty() {
            let count = upload.known.len();
            writeln!(
                io::stderr(),
                "Resuming: {count} were answered in an earlier run, and are not sent again."
            )?;
        }
        Ok(upload)
    }

    fn read_notes(&mut self, path: &Path) -> io::Result<File> {
        let file = files::open_to_append(path)?;
        file.try_lock()?;
        // A line that a crash cut short is passed over, and its request is sent again.
        for line in BufReader::new(&file).split(b'\n') {
            if let Ok(Note { index, mut outcome }) = serde_json::from_slice(&line?) {
                outcome
                    .0
                    .reason
                    .get_or_insert_with(|| "answered in an earlier run".to_owned());
                self.known.insert(index, outcome);
            }
        }
        Ok(file)
    }

    /// Has `send` get the outcomes of the `count` requests that lack one, `strides` strides at a time, and
    /// reports all in order. It returns the receipts.
    pub fn run(
        &mut self,
        count: usize,
        strides: usize,
        report: &mut Report,
        mut send: impl FnMut(&[usize]) -> Result<Vec<Outcome>, Failure>,
    ) -> Result<Vec<SealedReceipt>, Failure> {
        let mut receipts = Vec::new();
        let mut printed = 0;
        while printed < count {
            let wanted = (printed..count).filter(|index| !self.known.contains_key(index));
            let next: Vec<usize> = wanted.take(strides * self.station.stride()?).collect();
            for (&index, outcome) in next.iter().zip(send(&next)?) {
                self.note(Note { index, outcome });
            }
            let mut answers = Vec::new();
            while let Some((answer, receipt)) = self.known.remove(&printed) {
                answers.push(answer);
                receipts.extend(receipt);
                printed += 1;
            }
            report.add(&answers)?;
        }
        Ok(receipts)
    }

    /// A refusal is not kept, since its cause may be gone by the next run.
    fn note(&mut self, note: Note) {
        if let Some((_, file)) = &mut self.notes
            && note.outcome.0.status != Status::Refused
            && let Ok(line) = serde_json::to_string(&note)
        {
            file.write_all(format!("\n{line}").as_bytes()).ok();
        }
        self.known.insert(note.index, note.outcome);
    }

    /// Removes the notes, so that the same command sends everything again.
    pub fn finish(self) -> io::Result<()> {
        match self.notes {
            Some((path, _)) => fs::remove_file(path),
            None => Ok(()),
        }
    }
}

pub fn remove_old_notes(config: &Path) -> io::Result<()> {
    for entry in fs::read_dir(files::folder_of(config))? {
        let path = entry?.path();
        if path
            .extension()
            .is_some_and(|extension| extension == EXTENSION)
        {
            let age = path.metadata()?.modified()?.elapsed().unwrap_or_default();
            if age > KEPT_FOR {
                fs::remove_file(path)?;
            }
        }
    }
    Ok(())
}
