//! Dedup, in one process and as a station.

use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, OnceLock};
use std::time::Duration;

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use veilmatch::dedup::service::{Answer, Operation};
use veilmatch::dedup::{LocalCluster, Parameters, Reveal};
use veilmatch::templates::Profile;
use veilmatch::templates::face::{self, FaceChoice, FaceSettings};
use veilmatch::templates::iris::{Layout, Person, ReadOptions, Rules};

use crate::convert::{choice, failure, input, service, setting, to_json};
use crate::settings::Settings;

/// People who have been read, and are sent a run at a time.
#[pyclass(frozen)]
pub struct People(face::People);

#[pymethods]
impl People {
    fn __len__(&self) -> usize {
        self.0.people.len()
    }

    fn warnings(&self) -> Vec<String> {
        self.0.warnings.clone()
    }
}

impl People {
    /// Each record is a person as JSON.
    fn parse(
        records: &[PyBackedStr],
        options: &str,
        layout: Option<Layout>,
        faces: &FaceChoice,
    ) -> PyResult<Self> {
        let options = ReadOptions {
            layout,
            ..setting(options)?
        };
        let people = face::People::parse(records, options, faces);
        people.map(Self).map_err(input)
    }

    fn run(&self, first: usize, end: usize) -> PyResult<&[Person]> {
        let people = self.0.people.get(first..end);
        people.ok_or_else(|| failure("there are fewer people than that"))
    }
}

#[pyclass(frozen)]
pub struct Registry {
    rules: Rules,
    layout: Option<Layout>,
    faces: FaceChoice,
    /// It waits for the first people, who settle what the settings leave open.
    parties: OnceLock<Parties>,
}

struct Parties {
    parameters: Parameters,
    faces: FaceChoice,
    cluster: Mutex<LocalCluster>,
}

impl Registry {
    fn parameters(&self, layout: Layout) -> PyResult<Parameters> {
        Parameters::for_setup(layout, self.rules, Reveal::Ids).map_err(input)
    }

    fn start(&self, layout: Option<Layout>, faces: Option<&FaceSettings>) -> PyResult<&Parties> {
        let mut parameters = self.parameters(layout.unwrap_or(Layout::OPEN_IRIS))?;
        if let Some(faces) = faces {
            parameters = parameters.with_faces(faces.rules().map_err(input)?);
        }
        Ok(self.parties.get_or_init(|| Parties {
            parameters,
            faces: faces
                .cloned()
                .map_or(FaceChoice::Refused, FaceChoice::Settled),
            cluster: Mutex::new(LocalCluster::new(parameters)),
        }))
    }

    /// The cluster, once anyone has come.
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
            rules: settings.0.dedup_rules().map_err(input)?,
            layout: settings.0.layout(),
            faces: settings.0.face_choice().map_err(input)?,
            parties: OnceLock::new(),
        };
        if let Some(layout) = registry.layout {
            registry.parameters(layout)?;
        } else {
            // Rules that suit no layout are refused now, and the rest with the first template.
            registry.rules.check(Layout::OPEN_IRIS).map_err(input)?;
        }
        Ok(registry)
    }

    /// Reads people, starts the parties if these are the first, and checks that they will fit in memory.
    fn read(&self, py: Python<'_>, records: Vec<PyBackedStr>, options: &str) -> PyResult<People> {
        let started = self.parties.get();
        let layout = started.map_or(self.layout, |parties| Some(parties.parameters.layout()));
        let faces = started.map_or(&self.faces, |parties| &parties.faces);
        let People(all) = py.detach(|| People::parse(&records, options, layout, faces))?;
        if !all.people.is_empty() {
            let parameters = self.start(all.layout, all.faces.as_ref())?.parameters;
            let room = parameters.check_local_room(all.people.len(), all.sides());
            room.map_err(input)?;
        }
        Ok(People(all))
    }

    fn enrol(&self, py: Python<'_>, people: &People, first: usize, end: usize) -> PyResult<String> {
        py.detach(|| {
            let people = people.run(first, end)?;
            let Some(mut cluster) = self.cluster()? else {
                return Err(failure("the registry has not started"));
            };
            let outcomes = cluster.enrol(people).map_err(failure)?;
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
}
