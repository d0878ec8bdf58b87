//! The embedding reader, for files and for what Python holds in memory.

use std::path::{Path, PathBuf};

use numpy::{PyArray1, PyArrayMethods};
use pyo3::prelude::*;
use veilmatch::templates::embedding::{self, Columns, Embeddings, Values};

use crate::convert::{Table, input};

/// What messages call embeddings that came from no file.
const IN_MEMORY: &str = "the embeddings";

/// The vectors as a table, their ids, and any warnings.
type Found<'py> = (Bound<'py, PyAny>, Option<Vec<String>>, Vec<String>);

fn found(py: Python<'_>, embeddings: Embeddings) -> PyResult<Found<'_>> {
    let shape = [embeddings.count(), embeddings.length()];
    let ids = embeddings.ids().map(<[String]>::to_vec);
    let warnings = embeddings.warnings().to_vec();
    let table = match embeddings.into_values() {
        Values::Single(values) => PyArray1::from_vec(py, values.into_vec())
            .reshape(shape)?
            .into_any(),
        Values::Double(values) => PyArray1::from_vec(py, values.into_vec())
            .reshape(shape)?
            .into_any(),
    };
    Ok((table, ids, warnings))
}

#[pyfunction]
pub fn embeddings_in_file(
    py: Python<'_>,
    path: PathBuf,
    id: Option<String>,
    vector: Option<String>,
) -> PyResult<Found<'_>> {
    let columns = Columns { id, vector };
    found(
        py,
        py.detach(|| Embeddings::read_with(&path, &columns))
            .map_err(input)?,
    )
}

#[pyfunction]
pub fn embeddings_in_text<'py>(py: Python<'py>, text: &str) -> PyResult<Found<'py>> {
    let read = || Embeddings::from_text(Path::new(IN_MEMORY), text.as_bytes(), &Columns::default());
    found(py, py.detach(read).map_err(input)?)
}

#[pyfunction]
pub fn table_shape(shape: Vec<usize>) -> PyResult<[usize; 2]> {
    embedding::table_shape(&shape).map_err(input)
}

#[pyfunction]
pub fn check_edges(table: Table<'_>) -> PyResult<()> {
    embedding::check_edges(&*table.vectors()?, IN_MEMORY).map_err(input)
}
