//! Login, in one process and as a device or an operator.

use std::path::PathBuf;

use numpy::PyReadonlyArray1;
use pyo3::prelude::*;
use veilmatch::login::service::Client;
use veilmatch::login::{LocalLogin, Policy, Sample, Terms};

use crate::convert::{Eye, choice, input, service, setting, template, to_json};

#[derive(FromPyObject)]
pub enum Capture<'py> {
    Face(PyReadonlyArray1<'py, f64>),
    Iris(Eye),
}

impl Capture<'_> {
    fn with<T: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(Sample<'_>) -> PyResult<T> + Send,
    ) -> PyResult<T> {
        match self {
            Self::Face(vector) => vector
                .as_slice()
                .map_err(input)
                .and_then(|vector| py.detach(|| work(Sample::Face(vector)))),
            Self::Iris(eye) => py.detach(|| work(Sample::Iris(&template(eye)?))),
        }
    }
}

#[pyclass(frozen)]
pub struct Login(LocalLogin);

#[pymethods]
impl Login {
    #[new]
    fn new(
        py: Python<'_>,
        scheme: &str,
        policy: &str,
        centre: &str,
        capture: Capture<'_>,
    ) -> PyResult<Self> {
        let scheme = choice(scheme)?;
        let terms = match setting(policy)? {
            Policy::Face {
                length, threshold, ..
            } => Terms::face(length, threshold, setting(centre)?).map_err(input)?,
            iris @ Policy::Iris { layout, rules } => {
                rules.check_rotations(layout).map_err(input)?;
                iris.into()
            }
        };
        capture.with(py, |sample| {
            LocalLogin::enrol(scheme, terms, sample)
                .map(Self)
                .map_err(input)
        })
    }

    fn attempt(&self, py: Python<'_>, capture: Capture<'_>) -> PyResult<bool> {
        capture.with(py, |sample| self.0.attempt(sample).map_err(input))
    }
}

#[pyclass(frozen)]
pub struct LoginClient(Client);

#[pymethods]
impl LoginClient {
    #[new]
    fn new(config: PathBuf) -> PyResult<Self> {
        Client::open(&config).map(Self).map_err(service)
    }

    /// The policy of a device key, or else the server's.
    fn policy(&self, py: Python<'_>, device: Option<PathBuf>) -> PyResult<String> {
        py.detach(|| {
            to_json(
                &device
                    .map_or_else(|| self.0.policy(), |device| Client::policy_of(&device))
                    .map_err(service)?,
            )
        })
    }

    fn enrol(
        &self,
        py: Python<'_>,
        invitation: [String; 2],
        device: PathBuf,
        capture: Capture<'_>,
        model: Option<&str>,
        scheme: Option<&str>,
    ) -> PyResult<()> {
        let [account, token] = invitation;
        let scheme = scheme.map(choice).transpose()?;
        capture.with(py, |sample| {
            self.0
                .enrol(&account, &token, &device, sample, model, scheme)
                .map_err(service)
        })
    }

    fn verify(
        &self,
        py: Python<'_>,
        device: PathBuf,
        capture: Capture<'_>,
        model: Option<&str>,
    ) -> PyResult<Option<String>> {
        capture.with(py, |sample| {
            Ok(self
                .0
                .verify(&device, sample, model)
                .map_err(service)?
                .token)
        })
    }

    fn change(&self, py: Python<'_>, account: &str, change: &str) -> PyResult<Option<String>> {
        let change = choice(change)?;
        py.detach(|| self.0.change(account, change).map_err(service))
    }

    fn token_keys(&self, py: Python<'_>) -> PyResult<String> {
        py.detach(|| to_json(&self.0.token_keys().map_err(service)?))
    }
}
