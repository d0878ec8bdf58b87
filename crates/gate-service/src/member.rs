//! What every role has.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::Request;
use axum::routing::post;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use serde::Serialize;
use serde::de::DeserializeOwned;
use veilmatch_node::body::BodyLimits;
use veilmatch_node::client::Pool;
use veilmatch_node::config::{self, Watched};
use veilmatch_node::encoding::encode;
use veilmatch_node::keys::{PublicKey, SecretKey};
use veilmatch_node::server::Caller;
use veilmatch_node::tls::Endpoint;
use veilmatch_node::{Problem, Result, files};

use crate::door::{Door, RoleConfig, Service, forbidden};
use crate::messages::MAX_DELIVERY;
use crate::readiness::Unready;

/// How long a role that is starting waits for another, which may be down.
pub(crate) const START_UP_CALL_TIME: Duration = Duration::from_secs(5);

/// What a role that listens does.
pub(crate) trait Listener: Send + Sync + 'static {
    const NAME: &str;

    /// Whether the door file gives this role to a key.
    fn is_given_to(door: &Door, key: PublicKey) -> bool;

    fn routes(self: &Arc<Self>) -> Router;

    /// Tries what a request needs, besides the door file.
    fn check(&self, door: &Door) -> impl Future<Output = Result<(), Unready>> + Send;
}

pub(crate) struct Member {
    path: PathBuf,
    pub settings: RoleConfig,
    pub key: SecretKey,
    door: Watched<Door>,
    pub endpoint: Endpoint,
    pool: Pool,
    bodies: BodyLimits,
    pub requests: Family<[(&'static str, &'static str); 2], Counter>,
}

impl Member {
    pub fn open(path: &Path) -> Result<Self> {
        let settings: RoleConfig = config::read(path)?;
        let key = SecretKey::load(&config::beside(path, &settings.key))?;
        let endpoint = Endpoint::new(&key).with_socks(settings.socks.clone());
        let door = Watched::new(config::beside(path, &settings.door));
        let pool = Pool::new(endpoint.clone());
        let bodies = BodyLimits::new(MAX_DELIVERY + (1 << 20), 2 * MAX_DELIVERY);
        Ok(Self {
            path: path.to_owned(),
            settings,
            key,
            door,
            endpoint,
            pool,
            bodies,
            requests: Family::default(),
        })
    }

    /// The door file as it is now. Any two roles together could learn what neither may.
    pub fn door(&self) -> Result<Arc<Door>> {
        let door = self.door.current()?;
        let mut seen = HashSet::new();
        let mut names = HashSet::new();
        if !door.keys().all(|key| seen.insert(key)) {
            Err(files::input_error(
                &self.settings.door,
                "two roles have one key",
            ))
        } else if !door
            .agents
            .iter()
            .all(|agent| names.insert(agent.name.clone()))
        {
            Err(files::input_error(
                &self.settings.door,
                "two agents have one name",
            ))
        } else {
            Ok(door)
        }
    }

    /// A setting that this role cannot do without.
    pub fn needs<T>(&self, name: &str, setting: Option<T>) -> Result<T> {
        setting.ok_or_else(|| files::input_error(&self.path, format!("this role needs `{name}`")))
    }

    pub fn needs_path(&self, name: &str, setting: &Option<PathBuf>) -> Result<PathBuf> {
        Ok(config::beside(
            &self.path,
            self.needs(name, setting.as_ref())?,
        ))
    }

    /// The folder that `data` names, or else one that is named after the configuration file.
    pub fn data_folder(&self) -> PathBuf {
        let named_after_file = || {
            format!(
                "{}-data",
                self.path.file_stem().unwrap_or_default().display()
            )
            .into()
        };
        config::beside(
            &self.path,
            &self.settings.data.clone().unwrap_or_else(named_after_file),
        )
    }

    pub async fn call<T: DeserializeOwned>(
        &self,
        service: &Service,
        path: &str,
        message: &impl Serialize,
    ) -> Result<T> {
        self.pool
            .exchange(&service.address, service.key, path, message)
            .await
    }

    /// A route for the door's members, whose handler gets the caller's key and message.
    pub fn route<S, M, A, F>(
        self: &Arc<Self>,
        path: &'static str,
        state: &Arc<S>,
        handler: fn(Arc<S>, PublicKey, M) -> F,
    ) -> Router
    where
        S: Send + Sync + 'static,
        M: DeserializeOwned + Send + 'static,
        A: Serialize,
        F: Future<Output = Result<A, Problem>> + Send + 'static,
    {
        let role = self.clone();
        let state = state.clone();
        let handle = move |request: Request| async move {
            let caller = request
                .extensions()
                .get::<Caller>()
                .filter(|caller| caller.is_member)
                .and_then(|caller| caller.key);
            let answer = async {
                Ok::<_, Problem>(encode(
                    &handler(
                        state,
                        caller.ok_or_else(|| forbidden("a member"))?,
                        role.bodies.decode(request).await?,
                    )
                    .await?,
                ))
            }
            .await;
            role.requests
                .get_or_create(&[
                    ("path", path),
                    ("outcome", if answer.is_ok() { "ok" } else { "refused" }),
                ])
                .inc();
            answer
        };
        Router::new().route(path, post(handle))
    }
}
