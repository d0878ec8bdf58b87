//! Dedup in one process.

use std::sync::{Mutex, MutexGuard, OnceLock};

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use veilmatch::dedup::service::Answer;
use veilmatch::dedup::{LocalCluster, Parameters, Reveal};
use veilmatch::templates::face::{self, FaceChoice, FaceSettings};
use veilmatch::templates::iris::{Layout, Person, ReadOptions, Rules};

use crate::convert::{failure, input, setting, to_json};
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
    pub fn parse(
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

    pub fn all(&self) -> &[Person] {
        &self.0.people
    }

    pub fn run(&self, first: usize, end: usize) -> PyResult<&[Person]> {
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
