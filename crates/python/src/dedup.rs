//! Dedup, in one process and as a station.

use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Duration;

use pyo3::prelude::*;
use veilmatch::dedup::service::{Answer, Operation};
use veilmatch::dedup::{LocalCluster, Parameters, Reveal};
use veilmatch::templates::IrisProfile;
use veilmatch::templates::iris::Layout;

use crate::convert::{self, People, choice, failure, input, service, setting, to_json};

#[pyclass(frozen)]
pub struct Registry {
    parameters: Parameters,
    cluster: Mutex<LocalCluster>,
}

#[pymethods]
impl Registry {
    /// Without a layout, it only stands in until the first template shows one.
    #[new]
    fn new(layout: Option<&str>, rules: &str) -> PyResult<Self> {
        let rules = setting(rules)?;
        let parameters = match layout {
            Some(layout) => {
                Parameters::for_setup(layout.parse().map_err(input)?, rules, Reveal::Ids)
                    .map_err(input)?
            }
            None => Parameters::new(Layout::OPEN_IRIS, rules, Reveal::Ids).map_err(input)?,
        };
        Ok(Self {
            parameters,
            cluster: Mutex::new(LocalCluster::new(parameters)),
        })
    }

    fn check_room(&self, people: usize, sides: usize) -> PyResult<()> {
        self.parameters
            .check_local_room(people, sides)
            .map_err(input)
    }

    fn enrol(&self, py: Python<'_>, people: People) -> PyResult<String> {
        py.detach(|| {
            let people = convert::people(&people)?;
            let outcomes = self
                .cluster
                .lock()
                .map_err(failure)?
                .enrol(&people)
                .map_err(failure)?;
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
        py.detach(|| {
            self.cluster
                .lock()
                .map_err(failure)?
                .delete(id)
                .map_err(failure)
        })
    }

    fn enrolled(&self, py: Python<'_>) -> PyResult<usize> {
        py.detach(|| Ok(self.cluster.lock().map_err(failure)?.enrolled()))
    }
}

#[pyclass(frozen)]
pub struct Station(veilmatch::dedup::service::Station);

#[pymethods]
impl Station {
    #[new]
    fn new(config: PathBuf, timeout: f64) -> PyResult<Self> {
        veilmatch::dedup::service::Station::open(
            &config,
            Duration::try_from_secs_f64(timeout).map_err(input)?,
        )
        .map(Self)
        .map_err(service)
    }

    fn layout(&self) -> String {
        self.0.parameters().layout().to_string()
    }

    fn model(&self) -> Option<&str> {
        self.0.model()
    }

    fn check_profile(&self, source: PathBuf) -> PyResult<()> {
        let profile = IrisProfile::load(source).map_err(input)?;
        veilmatch::templates::check_model(self.0.model(), profile.model.as_deref())
            .map_err(input)?;
        self.0.parameters().check_profile(&profile).map_err(input)
    }

    fn ask(&self, py: Python<'_>, operation: &str, people: People) -> PyResult<String> {
        let operation: Operation = choice(operation)?;
        py.detach(|| {
            to_json(
                &self
                    .0
                    .ask(operation, &convert::people(&people)?)
                    .map_err(service)?,
            )
        })
    }

    fn delete(&self, py: Python<'_>, ids: Vec<String>) -> PyResult<String> {
        py.detach(|| to_json(&self.0.delete(&ids).map_err(service)?))
    }

    fn status(&self, py: Python<'_>) -> PyResult<String> {
        py.detach(|| to_json(&self.0.status().map_err(service)?))
    }
}
