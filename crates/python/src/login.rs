//! Login, in one process and as a device or an operator.

use std::path::PathBuf;

use numpy::PyReadonlyArray1;
use pyo3::prelude::*;
use veilmatch::login::service::Client;
use veilmatch::login::{LocalLogin, Policy, Sample, Scheme, Terms};
use veilmatch::templates::Profile;

use crate::convert::{Eye, choice, input, service, template, to_json};
use crate::settings::Settings;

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
            Self::Face(vector) => {
                let vector = vector.as_slice().map_err(input)?;
                py.detach(|| work(Sample::Face(vector)))
            }
            Self::Iris(eye) => py.detach(|| work(Sample::Iris(&template(eye)?))),
        }
    }
}

fn terms(Settings(settings): &Settings, sample: Sample<'_>) -> PyResult<Terms> {
    let terms = match sample {
        Sample::Face(vector) => {
            let profile = settings.for_faces(vector.len()).map_err(input)?;
            Terms::try_from(Profile::Face(profile))
        }
        Sample::Iris(eye) => Terms::iris(eye.layout(), settings.iris_rules().map_err(input)?),
    };
    terms.map_err(input)
}

#[pyclass(frozen)]
pub struct Login {
    login: LocalLogin,
    policy: Policy,
}

#[pymethods]
impl Login {
    #[new]
    fn new(
        py: Python<'_>,
        settings: &Settings,
        scheme: Option<&str>,
        capture: Capture<'_>,
    ) -> PyResult<Self> {
        let scheme = scheme.map(choice).transpose()?;
        capture.with(py, |sample| {
            let terms = terms(settings, sample)?;
            let policy = terms.policy;
            let scheme = scheme.unwrap_or(policy.default_scheme());
            let login = LocalLogin::enrol(scheme, terms, sample).map_err(input)?;
            Ok(Self { login, policy })
        })
    }

    /// Whether the template that is to be enrolled must be read as an iris.
    #[staticmethod]
    fn takes_irises(settings: &Settings, scheme: Option<&str>) -> PyResult<bool> {
        let scheme: Option<Scheme> = scheme.map(choice).transpose()?;
        Ok(match settings.0.profile() {
            Some(profile) => matches!(profile, Profile::Iris(_)),
            None => scheme == Some(Scheme::Lattice),
        })
    }

    fn policy(&self) -> PyResult<String> {
        to_json(&self.policy)
    }

    fn attempt(&self, py: Python<'_>, capture: Capture<'_>) -> PyResult<bool> {
        capture.with(py, |sample| self.login.attempt(sample).map_err(input))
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
