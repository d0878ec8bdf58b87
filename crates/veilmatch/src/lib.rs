//! Match irises and faces without any one machine seeing them.
//!
//! | Job | Answers | Who runs it |
//! |---|---|---|
//! | [`dedup`] | Is this person already enrolled? | Three organisations that do not collude |
//! | [`gate`] | Does the face at this door match any reference? | A sensor and a holder of references |
//! | [`login`] | Is this the account's owner? | A device and a server that distrust each other |
//!
//! Each job's module has its protocol, with an example that plays every role in one process. That is
//! for trying, and protects nothing. Its `service` module puts the roles on a network.
//!
//! | Feature | Adds |
//! |---|---|
//! | `client` | Dedup stations, a door's sensors and login devices. It builds no server, database or CUDA code |
//! | `server` | The services, on SQLite |
//! | `postgres` | Dedup nodes on PostgreSQL, and their shards |
//! | `cuda` | Dedup on NVIDIA cards |
//! | `bench` | The benchmarks. It alone is off by default |

#[cfg(feature = "bench")]
#[doc(inline)]
pub use veilmatch_bench as bench;
#[doc(inline)]
pub use veilmatch_calibrate as calibrate;
#[cfg(feature = "cuda")]
#[doc(inline)]
pub use veilmatch_cuda as cuda;
#[doc(inline)]
pub use veilmatch_ipfe as ipfe;
#[doc(inline)]
pub use veilmatch_kernels as kernels;
#[cfg(feature = "client")]
#[doc(inline)]
pub use veilmatch_node as node;
#[doc(inline)]
pub use veilmatch_templates as templates;

/// Three parties check that nobody enrols twice, each holding only shares.
///
/// ```
/// use veilmatch::dedup::{LocalCluster, Parameters, Reveal};
/// use veilmatch::templates::iris::{Layout, Outcome, Rules, Synthesizer};
///
/// let parameters = Parameters::new(Layout::OPEN_IRIS, Rules::default(), Reveal::Ids)?;
/// let mut cluster = LocalCluster::new(parameters);
///
/// let people = Synthesizer::new(Layout::OPEN_IRIS, 1);
/// let outcomes = cluster.enrol(&[people.person(1), people.again(1, 2)])?;
/// assert_eq!(outcomes[0], Outcome::Enrolled);
/// assert_eq!(outcomes[1], Outcome::Duplicate(vec!["synthetic-0001".into()]));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub mod dedup {
    pub use veilmatch_dedup::*;
    #[cfg(feature = "client")]
    #[doc(inline)]
    pub use veilmatch_dedup_service as service;
}

/// A sensor's probe is matched against a holder's references, and neither sees the other's.
///
/// ```
/// use veilmatch::gate::{LocalGate, Reveal, Setup};
/// use veilmatch::templates::embedding::{FaceSynthesizer, MetricKind, MetricSpec, StandardMetric};
///
/// let faces = FaceSynthesizer::new(128, 1);
/// let staff = faces.captures(0..3, 0)?;
/// let metric = StandardMetric::new(&MetricSpec::new(MetricKind::Cosine, 128))?;
/// let mut gate = LocalGate::new(&metric, 0.5, &staff, Reveal::Matches, Setup::Dealer)?;
///
/// let visitors = faces.captures(2..4, 1)?;
/// assert_eq!(gate.query(&visitors.row(0))?.matches, Some(vec![2]));
/// assert!(!gate.query(&visitors.row(1))?.matched);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub mod gate {
    pub use veilmatch_gate::*;
    #[cfg(feature = "client")]
    #[doc(inline)]
    pub use veilmatch_gate_service as service;
}

/// A device proves its owner to a server that never sees their face or iris.
///
/// ```
/// use veilmatch::login::{LocalLogin, Policy, Sample, Scheme};
/// use veilmatch::templates::embedding::FaceSynthesizer;
///
/// let faces = FaceSynthesizer::new(128, 1);
/// let owner = faces.captures(0..1, 0)?.row(0);
/// let login = LocalLogin::enrol(Scheme::Ristretto, Policy::face(128, 0.5)?, Sample::Face(&owner))?;
///
/// let later = faces.captures(0..2, 1)?;
/// assert!(login.attempt(Sample::Face(&later.row(0)))?);
/// assert!(!login.attempt(Sample::Face(&later.row(1)))?);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub mod login {
    pub use veilmatch_login::*;
    #[cfg(feature = "client")]
    #[doc(inline)]
    pub use veilmatch_login_service as service;
}
