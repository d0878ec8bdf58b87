//! Profiles.

use std::path::PathBuf;

use pyo3::prelude::*;
use veilmatch::templates::Profile;

use crate::convert::{input, to_json};

/// A profile's fields, as JSON.
#[pyfunction]
pub fn read_profile(source: PathBuf) -> PyResult<String> {
    to_json(&Profile::load(source).map_err(input)?)
}
