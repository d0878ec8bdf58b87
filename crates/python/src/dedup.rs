//! Dedup, in one process and as a station.

use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, OnceLock};
use std::time::Duration;

use pyo3::prelude::*;
use veilmatch::dedup::service::{Answer, Operation};
use veilmatch::dedup::{LocalCluster, Parameters, Reveal};
use veilmatch::templates::check_model;
use veilmatch::templates::iris::{Layout, Rules};

use crate::convert::{self, People, choice, failure, input, service, to_json};
use crate::settings::Settings;

#[pyclass(frozen)]
pub struct Registry {
    rules: Rules,
    /// It waits for the first template, unless the settings have a layout.
    parties: OnceLock<Parties>,
}

struct Parties {
    parameters: Parameters,
    cluster: Mutex<LocalCluster>,
}

impl Registry {
    fn start(&self, layout: Layout) -> PyResult<&Parties> {
        let parameters = Parameters::for_setup(layout, self.rules, Reveal::Ids).map_err(input)?;
        Ok(self.parties.get_or_init(|| Parties {
            parameters,
            cluster: Mutex::new(LocalCluster::new(parameters)),
        }))
    }

    /// The cluster, once there is a layout.
    fn cluster(&self) -> PyResult<Option<MutexGuard<'_, LocalCluster>>> {
        let Some(parties) = self.parties.get() else {
            return Ok(None);
        };
        parties.cluster.lock().map(Some).map_err(failure)
    }
}

#[pymethods]
impl Registry {
    #[new]
    fn new(settings: &Settings) -> PyResult<Self> {
        let registry = Self {
            rules: settings.0.iris_rules().map_err(input)?,
            parties: OnceLock::new(),
        };
        if let Some(layout) = settings.0.layout() {
            registry.start(layout)?;
        } else {
            // Rules that suit no layout are refused now, and the rest with the first template.
            registry.rules.check(Layout::OPEN_IRIS).map_err(input)?;
        }
        Ok(registry)
    }

    fn layout(&self) -> Option<String> {
        let parties = self.parties.get()?;
        Some(parties.parameters.layout().into())
    }

    /// Takes these people's layout if there is none yet, and checks that they will fit in memory.
    fn prepare(&self, people: People) -> PyResult<()> {
        let mut eyes = people.iter().flat_map(|(_, eyes)| eyes).flatten();
        let Some((layout, ..)) = eyes.next() else {
            return Ok(());
        };
        let parties = self.start(layout.parse().map_err(input)?)?;
        let is_used = |&side: &usize| people.iter().any(|(_, eyes)| eyes[side].is_some());
        let sides = (0..2).filter(is_used).count();
        let room = parties.parameters.check_local_room(people.len(), sides);
        room.map_err(input)
    }

    fn enrol(&self, py: Python<'_>, people: People) -> PyResult<String> {
        py.detach(|| {
            let people = convert::people(&people)?;
            let Some(mut cluster) = self.cluster()? else {
                return Err(failure("the registry has no layout yet"));
            };
            let outcomes = cluster.enrol(&people).map_err(failure)?;
            let answers: Vec<Answer> = people
                .iter()
                .zip(outcomes)
                .map(|(person, outcome)| Answer::of(&person.id, outcome, true))
                .collect();
            to_json(&answers)
        })
    }

    fn delete(&self, py: Python<'_>, id: &str) -> PyResult<bool> {
        py.detach(|| match self.cluster()? {
            Some(mut cluster) => cluster.delete(id).map_err(failure),
            None => Ok(false),
        })
    }

    fn enrolled(&self, py: Python<'_>) -> PyResult<usize> {
        py.detach(|| Ok(self.cluster()?.map_or(0, |cluster| cluster.enrolled())))
    }
}

#[pyclass(frozen)]
pub struct Station(veilmatch::dedup::service::Station);

#[pymethods]
impl Station {
    #[new]
    fn new(config: PathBuf, timeout: f64, settings: &Settings) -> PyResult<Self> {
        let timeout = Duration::try_from_secs_f64(timeout).map_err(input)?;
        let station = veilmatch::dedup::service::Station::open(&config, timeout);
        let station = Self(station.map_err(service)?);
        if let Some(profile) = settings.0.iris_profile().map_err(input)? {
            station.check_model(settings)?;
            let parameters = station.0.parameters();
            parameters.check_profile(&profile).map_err(input)?;
        }
        Ok(station)
    }

    fn layout(&self) -> String {
        self.0.parameters().layout().to_string()
    }

    fn check_model(&self, settings: &Settings) -> PyResult<()> {
        check_model(self.0.model(), settings.0.model()).map_err(input)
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
