//! Errors, settings and templates between Python and Rust.

use numpy::{Element, PyReadonlyArray2, PyUntypedArrayMethods};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use serde::Serialize;
use serde::de::DeserializeOwned;
use veilmatch::kernels::Secret;
use veilmatch::templates::embedding::Vectors;
use veilmatch::templates::iris::Template;

pyo3::import_exception!(veilmatch._errors, VeilmatchError);
pyo3::import_exception!(veilmatch._errors, InputError);
pyo3::import_exception!(veilmatch._errors, UnavailableError);
pyo3::import_exception!(veilmatch._errors, RefusedError);

pub fn input(cause: impl ToString) -> PyErr {
    InputError::new_err(cause.to_string())
}

pub fn failure(cause: impl ToString) -> PyErr {
    VeilmatchError::new_err(cause.to_string())
}

pub fn service(error: veilmatch::node::Error) -> PyErr {
    match error {
        veilmatch::node::Error::Input(cause) => input(cause),
        veilmatch::node::Error::Unavailable(cause) => UnavailableError::new_err(cause.to_string()),
        veilmatch::node::Error::Refused(problem) => RefusedError::new_err(problem.detail),
        other => failure(other),
    }
}

/// Going through a value keeps a line and column, which mean nothing to the caller, out of the message.
pub fn setting<T: DeserializeOwned>(json: &str) -> PyResult<T> {
    serde_json::from_value(
        serde_json::from_str(json).map_err(|_| input("a setting is not a finite number"))?,
    )
    .map_err(input)
}

pub fn choice<T: DeserializeOwned>(name: &str) -> PyResult<T> {
    serde_json::from_value(name.into()).map_err(input)
}

pub fn to_json(value: &impl Serialize) -> PyResult<String> {
    serde_json::to_string(value).map_err(failure)
}

/// An eye's layout, packed code and packed mask.
pub type Eye = (String, PyBackedBytes, PyBackedBytes);

pub fn template((layout, code, mask): &Eye) -> PyResult<Template> {
    layout
        .parse()
        .and_then(|layout| Template::from_packed(layout, code, mask))
        .map_err(input)
}

/// A C-ordered table of floats, as NumPy holds it.
#[derive(FromPyObject)]
pub enum Table<'py> {
    Single(PyReadonlyArray2<'py, f32>),
    Double(PyReadonlyArray2<'py, f64>),
}

struct Borrowed<'a, T>(&'a [T], usize);

impl<T: Copy + Into<f64> + Sync> Vectors for Borrowed<'_, T> {
    fn count(&self) -> usize {
        self.0.len() / self.1
    }

    fn row(&self, index: usize) -> Secret<f64> {
        Secret::from_fn(self.1, |column| self.0[index * self.1 + column].into())
    }
}

impl Table<'_> {
    /// How many entries a row has.
    pub fn length(&self) -> usize {
        match self {
            Self::Single(array) => array.shape()[1],
            Self::Double(array) => array.shape()[1],
        }
    }

    /// The rows, with no copy made.
    pub fn vectors(&self) -> PyResult<Box<dyn Vectors + '_>> {
        fn borrow<'a, T: Element + Copy + Into<f64> + Sync>(
            array: &'a PyReadonlyArray2<'_, T>,
        ) -> PyResult<Box<dyn Vectors + 'a>> {
            Ok(Box::new(Borrowed(
                array.as_slice()?,
                array.shape()[1].max(1),
            )))
        }
        match self {
            Self::Single(array) => borrow(array),
            Self::Double(array) => borrow(array),
        }
    }
}
