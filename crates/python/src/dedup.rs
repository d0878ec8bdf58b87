//! Dedup, in one process and as a station.

use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Duration;

use pyo3::prelude::*;
use veilmatch_dedup::{LocalCluster, Parameters, Reveal};
use veilmatch_dedup_service::{Answer, Operation};

use crate::convert::{self, People, choice, failure, input, service, setting, to_json};

#[pyclass(frozen)]
pub struct Registry(Mutex<LocalCluster>);

#[pymethods]
impl Registry {
    #[new]
    fn new(layout: &str, rules: &str) -> PyResult<Self> {
        let parameters =
            Parameters::new(layout.parse().map_err(input)?, setting(rules)?, Reveal::Ids).map_err(input)?;
        Ok(Self(Mutex::new(LocalCluster::new(parameters))))
    }

    fn enrol(&self, py: Python<'_>, people: People) -> PyResult<String> {
        py.detach(|| {
            let people = convert::people(&people)?;
            let outcomes = self.0.lock().map_err(failure)?.enrol(&people).map_err(failure)?;
            to_json(
                &people
                    .iter()
                    .zip(outcomes)
                    .map(|(person, outcome)| Answer::of(&person.id, outcome, true))
                    .collect::<Vec<_>>(),
            )
        })
    }

    fn delete(&self, py: Python<'_>, id: &str) -> PyResult<bool> {
        py.detach(|| self.0.lock().map_err(failure)?.delete(id).map_err(failure))
    }

    fn enrolled(&self, py: Python<'_>) -> PyResult<usize> {
        py.detach(|| Ok(self.0.lock().map_err(failure)?.enrolled()))
    }
}

#[pyclass(frozen)]
pub struct Station(veilmatch_dedup_service::Station);

#[pymethods]
impl Station {
    #[new]
    fn new(config: PathBuf, timeout: f64) -> PyResult<Self> {
        veilmatch_dedup_service::Station::open(&config, Duration::try_from_secs_f64(timeout).map_err(input)?)
            .map(Self)
            .map_err(service)
    }

    fn layout(&self) -> String {
        self.0.parameters().layout().to_string()
    }

    fn model(&self) -> Option<&str> {
        self.0.model()
    }

    fn ask(&self, py: Python<'_>, operation: &str, people: People) -> PyResult<String> {
        let operation: Operation = choice(operation)?;
        py.detach(|| to_json(&self.0.ask(operation, &convert::people(&people)?).map_err(service)?))
    }

    fn delete(&self, py: Python<'_>, ids: Vec<String>) -> PyResult<String> {
        py.detach(|| to_json(&self.0.delete(&ids).map_err(service)?))
    }

    fn status(&self, py: Python<'_>) -> PyResult<String> {
        py.detach(|| to_json(&self.0.status().map_err(service)?))
    }
}
