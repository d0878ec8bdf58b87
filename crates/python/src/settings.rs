//! A job's profile or stated settings.

use std::path::PathBuf;

use pyo3::prelude::*;
use veilmatch::templates;

use crate::convert::{input, setting};

#[pyclass(frozen)]
pub struct Settings(pub templates::Settings);

#[pymethods]
impl Settings {
    #[new]
    fn new(profile: Option<PathBuf>, stated: &str) -> PyResult<Self> {
        let settings = templates::Settings::new(profile.as_deref(), setting(stated)?);
        settings.map(Self).map_err(input)
    }

    fn layout(&self) -> Option<String> {
        self.0.layout().map(String::from)
    }

    fn check_model(&self, named: Option<&str>) -> PyResult<()> {
        self.0.check_model(named).map_err(input)
    }
}
