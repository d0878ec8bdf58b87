//! A dedup station.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use serde::Serialize;
use serde::de::DeserializeOwned;
use veilmatch::dedup::service::{
    self, Answer, AuditFilter, Case, Envelope, Operation, Ruling, Status,
};
use veilmatch::node::files;
use veilmatch::templates::Profile;
use veilmatch::templates::spreadsheet::SheetWriter;

use crate::convert::{choice, input, service, setting, to_json};
use crate::dedup::People;
use crate::settings::Settings;

/// Answers as JSON, and the lines of a file that go with them.
type AnswersAndLines = (String, Vec<String>);

#[pyclass]
pub struct AuditCursor(service::AuditCursor);

#[pymethods]
impl AuditCursor {
    #[new]
    fn new(filter: &str) -> PyResult<Self> {
        Ok(Self(service::AuditCursor::new(setting::<AuditFilter>(
            filter,
        )?)))
    }
}

fn parsed<T: DeserializeOwned>(lines: &[PyBackedStr], kind: &str) -> PyResult<Vec<T>> {
    let unreadable = |error| input(format!("a line is not a sealed {kind}: {error}"));
    lines
        .iter()
        .map(|line| serde_json::from_str(line).map_err(unreadable))
        .collect()
}

fn with_lines(answers: &[Answer], lines: &[impl Serialize]) -> PyResult<AnswersAndLines> {
    Ok((
        to_json(&answers)?,
        lines.iter().map(to_json).collect::<PyResult<_>>()?,
    ))
}

#[pyclass(frozen)]
pub struct Station(service::Station);

#[pymethods]
impl Station {
    #[new]
    fn new(config: PathBuf, timeout: f64, settings: &Settings) -> PyResult<Self> {
        let timeout = Duration::try_from_secs_f64(timeout).map_err(input)?;
        let station = service::Station::open(&config, timeout);
        let station = Self(station.map_err(service)?);
        match settings.0.profile() {
            Some(Profile::Iris(profile)) => {
                station.check_model(settings)?;
                let parameters = station.0.parameters();
                parameters.check_profile(profile).map_err(input)?;
            }
            Some(Profile::Face(profile)) => {
                let fits = station.0.check_face_profile(profile.clone());
                fits.map_err(input)?;
            }
            None => {}
        }
        Ok(station)
    }

    fn check_model(&self, settings: &Settings) -> PyResult<()> {
        // A profile for faces was checked whole, and says nothing of the irises' model.
        let is_for_faces = matches!(settings.0.profile(), Some(Profile::Face(_)));
        let named = settings.0.model().filter(|_| !is_for_faces);
        self.0.check_model(named).map_err(input)
    }

    fn read(&self, py: Python<'_>, records: Vec<PyBackedStr>, options: &str) -> PyResult<People> {
        let layout = Some(self.0.parameters().layout());
        py.detach(|| People::parse(&records, options, layout, &self.0.face_choice()))
    }

    fn ask(
        &self,
        py: Python<'_>,
        operation: &str,
        people: &People,
        first: usize,
        end: usize,
    ) -> PyResult<String> {
        let operation: Operation = choice(operation)?;
        let people = people.run(first, end)?;
        py.detach(|| to_json(&self.0.ask(operation, people).map_err(service)?))
    }

    fn delete(&self, py: Python<'_>, ids: Vec<String>) -> PyResult<String> {
        py.detach(|| to_json(&self.0.delete(&ids).map_err(service)?))
    }

    fn status(&self, py: Python<'_>) -> PyResult<String> {
        py.detach(|| to_json(&self.0.status().map_err(service)?))
    }

    fn forget(&self, py: Python<'_>, ids: Vec<String>) -> PyResult<String> {
        py.detach(|| to_json(&self.0.forget(&ids).map_err(service)?))
    }

    fn cases(&self, py: Python<'_>, after: Option<&str>) -> PyResult<String> {
        py.detach(|| to_json(&self.0.cases(after).map_err(service)?))
    }

    fn write_cases(&self, py: Python<'_>, path: PathBuf) -> PyResult<usize> {
        let mut count = 0;
        let written = py.detach(|| {
            files::write_with(&path, false, |file| {
                let mut sheet = SheetWriter::new(file, &Case::HEADINGS)?;
                let mut page = self.0.cases(None).map_err(io::Error::other)?;
                while let Some(last) = page.last() {
                    page.iter().try_for_each(|case| sheet.row(&case.cells()))?;
                    count += page.len();
                    page = self.0.cases(Some(&last.token)).map_err(io::Error::other)?;
                }
                sheet.flush()
            })
        });
        written.map(|()| count).map_err(service)
    }

    fn read_review(&self, py: Python<'_>, path: PathBuf) -> PyResult<String> {
        py.detach(|| to_json(&self.0.read_review(&path).map_err(service)?.rulings))
    }

    fn decide(&self, py: Python<'_>, rulings: &str) -> PyResult<String> {
        let rulings: Vec<Ruling> = setting(rulings)?;
        py.detach(|| to_json(&self.0.decide(&rulings).map_err(service)?))
    }

    fn audit(&self, py: Python<'_>, cursor: &mut AuditCursor) -> PyResult<String> {
        py.detach(|| to_json(&self.0.audit(&mut cursor.0).map_err(service)?))
    }

    fn seal(
        &self,
        py: Python<'_>,
        operation: &str,
        people: &People,
        seconds: u64,
    ) -> PyResult<AnswersAndLines> {
        let operation: Operation = choice(operation)?;
        py.detach(|| {
            let mut answers = Vec::new();
            let mut envelopes = Vec::new();
            for sealed in self
                .0
                .seal(operation, people.all(), seconds)
                .map_err(service)?
            {
                answers.push(match sealed {
                    Ok(envelope) => Answer::new(envelopes.push_mut(envelope).id(), Status::Sealed),
                    Err(rejection) => rejection,
                });
            }
            with_lines(&answers, &envelopes)
        })
    }

    fn carry(&self, py: Python<'_>, lines: Vec<PyBackedStr>) -> PyResult<AnswersAndLines> {
        py.detach(|| {
            let envelopes: Vec<Envelope> = parsed(&lines, "request")?;
            let carried = self.0.carry(&envelopes).map_err(service)?;
            let (answers, receipts): (Vec<_>, Vec<_>) = carried.into_iter().unzip();
            with_lines(
                &answers,
                &receipts.into_iter().flatten().collect::<Vec<_>>(),
            )
        })
    }

    fn open_receipts(&self, py: Python<'_>, lines: Vec<PyBackedStr>) -> PyResult<String> {
        py.detach(|| {
            let mut answers = Vec::new();
            for receipt in parsed(&lines, "receipt")? {
                answers.extend(self.0.open_receipt(&receipt).map_err(service)?);
            }
            to_json(&answers)
        })
    }
}
