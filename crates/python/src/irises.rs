//! Irises between Python and Rust. Those in memory come as JSON, and go through the reader of files.

use std::path::PathBuf;

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict};
use veilmatch::templates::iris::{self, FaceField, PackedEye};

use crate::convert::{input, setting};

/// Few enough eyes to stay in the cache, and enough that the interpreter is seldom taken.
const EYES_AT_A_TIME: usize = 256;

/// An eye's layout, packed code and packed mask.
type Eye<'py> = (String, Bound<'py, PyBytes>, Bound<'py, PyBytes>);

fn to_python<'py>(py: Python<'py>, eye: &PackedEye) -> Eye<'py> {
    let [code, mask] = eye.bytes().map(|bytes| PyBytes::new(py, bytes));
    (eye.layout().to_string(), code, mask)
}

#[pyfunction]
pub fn parse_eye<'py>(py: Python<'py>, record: &str, options: &str) -> PyResult<Eye<'py>> {
    Ok(to_python(
        py,
        &iris::parse_eye(record, setting(options)?).map_err(input)?,
    ))
}

/// Turns eyes into open-iris's dicts while they are read, so that no second copy of them all is held.
#[derive(Default)]
struct Dicts {
    made: Vec<PyResult<Py<PyDict>>>,
    waiting: Vec<PackedEye>,
}

impl Dicts {
    /// Returns where the eye's dict will be in `made`.
    fn add(&mut self, eye: PackedEye) -> usize {
        if self.waiting.len() == EYES_AT_A_TIME {
            // An interrupted read may outlive the interpreter.
            Python::try_attach(|py| self.make(py));
        }
        self.waiting.push(eye);
        self.made.len() + self.waiting.len() - 1
    }

    fn make(&mut self, py: Python<'_>) {
        let dict = |eye: PackedEye| {
            let dict = PyDict::new(py);
            let [(_, code), (_, mask)] = eye.fields();
            dict.set_item(intern!(py, "iris_codes"), &*code)?;
            dict.set_item(intern!(py, "mask_codes"), &*mask)?;
            Ok(dict.unbind())
        };
        self.made.extend(self.waiting.drain(..).map(dict));
    }
}

#[pyfunction]
pub fn read_people<'py>(
    py: Python<'py>,
    paths: Vec<PathBuf>,
    options: &str,
) -> PyResult<Vec<Bound<'py, PyDict>>> {
    let options = setting(options)?;
    let mut dicts = Dicts::default();
    let records = py
        .detach(|| iris::read_records(&paths, options, FaceField::IfNumbers, |eye| dicts.add(eye)))
        .map_err(input)?;
    dicts.make(py);
    let dicts = dicts.made.into_iter().collect::<PyResult<Vec<_>>>()?;
    let keys = [intern!(py, "left"), intern!(py, "right")];
    let to_dict = |(id, eyes): (String, [Option<usize>; 2])| {
        let person = PyDict::new(py);
        person.set_item(intern!(py, "id"), id)?;
        for (key, eye) in keys.into_iter().zip(eyes) {
            if let Some(index) = eye {
                person.set_item(key, &dicts[index])?;
            }
        }
        Ok(person)
    };
    let people = records.people.into_iter().map(to_dict);
    let people = people.collect::<PyResult<Vec<_>>>()?;
    for (person, _, face) in records.faces {
        people[person].set_item("face", &face.entries[..])?;
        if let Some(profile) = face.profile {
            people[person].set_item("profile", profile)?;
        }
    }
    Ok(people)
}
