//! Inner-product functional encryption.

use numpy::{PyReadonlyArray2, PyUntypedArrayMethods};
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use veilmatch::ipfe::{Level, Parameters, Scheme};
use veilmatch::kernels::Prg;

use crate::convert::input;

/// Makes the key for any vector. It stays in this process, and is wiped when dropped.
#[pyclass(frozen, module = "veilmatch")]
pub struct MasterKey(veilmatch::ipfe::MasterKey);

#[pyclass(frozen)]
pub struct Encryption(Scheme);

#[pymethods]
impl Encryption {
    #[new]
    fn new(length: usize, message_bound: u32, key_bound: u32, high: bool) -> PyResult<Self> {
        let parameters = Parameters::derive(
            length,
            message_bound,
            key_bound,
            if high { Level::High } else { Level::Standard },
        );
        parameters.map(Scheme::new).map(Self).map_err(input)
    }

    fn setup<'py>(&self, py: Python<'py>) -> PyResult<(MasterKey, Bound<'py, PyBytes>)> {
        let mut master = None;
        let public = PyBytes::new_with(py, self.0.public_key_bytes(), |public| {
            master = Some(py.detach(|| self.0.setup_into(public, &mut Prg::from_os())));
            Ok(())
        })?;
        Ok((MasterKey(master.expect("the buffer was filled")), public))
    }

    fn encrypt(
        &self,
        py: Python<'_>,
        public: &[u8],
        vectors: PyReadonlyArray2<'_, i32>,
    ) -> PyResult<Vec<u8>> {
        let rows: Vec<&[i32]> = vectors
            .as_slice()?
            .chunks(vectors.shape()[1].max(1))
            .collect();
        py.detach(|| self.0.encrypt(public, &rows, &mut Prg::from_os()))
            .map_err(input)
    }

    fn key_for(&self, py: Python<'_>, master: &MasterKey, vector: Vec<i32>) -> PyResult<Vec<u8>> {
        py.detach(|| self.0.key_for(&master.0, &vector))
            .map(|key| key.into_vec())
            .map_err(input)
    }

    fn decrypt(&self, py: Python<'_>, key: &[u8], ciphertext: &[u8]) -> PyResult<Vec<i64>> {
        py.detach(|| self.0.decrypt(key, ciphertext))
            .map(|products| products.into_vec())
            .map_err(input)
    }
}
