//! The gate, in one process and as a door's sensor.

use std::path::PathBuf;
use std::sync::Mutex;

use numpy::PyReadonlyArray1;
use pyo3::prelude::*;
use serde::Deserialize;
use veilmatch::gate::service::DoorSensor;
use veilmatch::gate::{Decision, LocalGate};
use veilmatch::templates::embedding::{MetricSpec, StandardMetric};

use crate::convert::{Table, choice, failure, input, service, setting};
use crate::settings::Settings;

/// The parts of a metric that no profile holds.
#[derive(Deserialize)]
struct Scaling {
    bound: Option<f64>,
    matrix: Option<Vec<Vec<f64>>>,
}

#[pyclass(frozen)]
pub struct Gate(Mutex<LocalGate<Box<StandardMetric>>>);

#[pymethods]
impl Gate {
    #[new]
    fn new(
        py: Python<'_>,
        gallery: Table<'_>,
        settings: &Settings,
        scaling: &str,
        reveal: &str,
        setup: &str,
    ) -> PyResult<Self> {
        let profile = settings.0.for_faces(gallery.length()).map_err(input)?;
        let threshold = profile.threshold;
        let Scaling { bound, matrix } = setting(scaling)?;
        let spec = MetricSpec {
            bound,
            matrix,
            ..profile.spec()
        };
        let reveal = choice(reveal)?;
        let setup = choice(setup)?;
        let gallery = gallery.vectors()?;
        let gallery = &*gallery;
        py.detach(|| {
            let spec = spec.fitted_to_gallery(gallery, threshold);
            let metric = Box::new(StandardMetric::new(&spec).map_err(input)?);
            LocalGate::new(metric, threshold, gallery, reveal, setup)
                .map(|gate| Self(Mutex::new(gate)))
                .map_err(input)
        })
    }

    fn query(
        &self,
        py: Python<'_>,
        probe: PyReadonlyArray1<'_, f64>,
    ) -> PyResult<(bool, Option<usize>, Option<Vec<usize>>)> {
        let probe = probe.as_slice()?;
        let Decision {
            matched,
            count,
            matches,
        } = py.detach(|| self.0.lock().map_err(failure)?.query(probe).map_err(input))?;
        Ok((matched, count, matches))
    }
}

#[pyclass(frozen)]
pub struct Sensor(DoorSensor);

#[pymethods]
impl Sensor {
    #[new]
    fn new(config: PathBuf, model: Option<&str>) -> PyResult<Self> {
        DoorSensor::open(&config, model).map(Self).map_err(service)
    }

    fn probe(
        &self,
        py: Python<'_>,
        agent: &str,
        probe: PyReadonlyArray1<'_, f64>,
    ) -> PyResult<String> {
        let probe = probe.as_slice()?;
        py.detach(|| self.0.probe(agent, probe).map_err(service))
    }

    fn stock_up(&self, py: Python<'_>, agent: &str, queries: usize) -> PyResult<usize> {
        py.detach(|| self.0.stock_up(agent, queries).map_err(service))
    }
}
