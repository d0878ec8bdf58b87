//! What every role has, and serving the three that listen.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use axum::Router;
use axum::extract::Request;
use axum::routing::post;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;
use serde::Serialize;
use serde::de::DeserializeOwned;
use utoipa::openapi::{Info, OpenApi, Paths};
use veilmatch_node::body::BodyLimits;
use veilmatch_node::client::Pool;
use veilmatch_node::config::{self, Watched};
use veilmatch_node::encoding::encode;
use veilmatch_node::keys::{PublicKey, SecretKey};
use veilmatch_node::server::{self, Caller};
use veilmatch_node::tls::Endpoint;
use veilmatch_node::{Problem, Result, files, process};

use crate::door::{Door, RoleConfig, Service, forbidden};
use crate::messages::MAX_DELIVERY;
use crate::{Event, agent, dealer, verifier};

pub(crate) struct Role {
    path: PathBuf,
    pub settings: RoleConfig,
    pub key: SecretKey,
    door: Watched<Door>,
    endpoint: Endpoint,
    pool: Pool,
    bodies: BodyLimits,
    requests: Family<[(&'static str, &'static str); 2], Counter>,
}

impl Role {
    pub fn open(path: &Path) -> Result<Self> {
        let settings: RoleConfig = config::read(path)?;
        let key = SecretKey::load(&config::beside(path, &settings.key))?;
        let endpoint = Endpoint::new(&key).with_socks(settings.socks.clone());
        let (door, pool) = (Watched::new(config::beside(path, &settings.door)), Pool::new(endpoint.clone()));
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
        let (door, mut seen) = (self.door.current()?, HashSet::new());
        let mut names = HashSet::new();
        if !door.keys().all(|key| seen.insert(key)) {
            Err(files::input_error(&self.settings.door, "two roles have one key"))
        } else if !door.agents.iter().all(|agent| names.insert(agent.name.clone())) {
            Err(files::input_error(&self.settings.door, "two agents have one name"))
        } else {
            Ok(door)
        }
    }

    /// A setting that this role cannot do without.
    pub fn needs<T>(&self, name: &str, setting: Option<T>) -> Result<T> {
        setting.ok_or_else(|| files::input_error(&self.path, format!("this role needs `{name}`")))
    }

    pub fn needs_path(&self, name: &str, setting: &Option<PathBuf>) -> Result<PathBuf> {
        Ok(config::beside(&self.path, self.needs(name, setting.as_ref())?))
    }

    pub async fn call<T: DeserializeOwned>(
        &self,
        service: &Service,
        path: &str,
        message: &impl Serialize,
    ) -> Result<T> {
        self.pool.exchange(&service.address, service.key, path, message).await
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
        let (role, state) = (self.clone(), state.clone());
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
                .get_or_create(&[("path", path), ("outcome", if answer.is_ok() { "ok" } else { "refused" })])
                .inc();
            answer
        };
        Router::new().route(path, post(handle))
    }
}

/// Runs the dealer, verifier or agent that a configuration file describes, until Ctrl-C or SIGTERM.
/// A verifier tells `on_event` how each session ends.
pub fn serve(
    config_path: &Path,
    on_event: impl Fn(Event) -> std::io::Result<()> + Send + Sync + 'static,
) -> Result<()> {
    let (role, runtime) = (Arc::new(Role::open(config_path)?), process::runtime()?);
    let (door, me, _entered) = (role.door()?, role.key.public(), runtime.enter());
    door.metric()?;
    let (name, routes) = match me {
        _ if me == door.dealer.key => ("dealer", dealer::routes(&role)?),
        _ if me == door.verifier.key => ("verifier", verifier::routes(&role, Box::new(on_event))),
        _ if door.agents.iter().any(|agent| agent.key == me) => ("agent", agent::routes(&role)?),
        _ => {
            return Err(files::input_error(
                config_path,
                format!("the door file has no dealer, verifier or agent with the key {me}"),
            ));
        }
    };
    let mut metrics = Registry::with_prefix("veilmatch_gate");
    metrics.register("requests", "Requests, by path and outcome", role.requests.clone());
    let (document, watcher) = (
        OpenApi::new(Info::new(format!("veilmatch gate {name}"), "1".to_owned()), Paths::new()),
        role.clone(),
    );
    let readiness = move || watcher.door().map(drop).map_err(|_| "the door file is unreadable".to_owned());
    let routes = server::with_operations(
        routes,
        document,
        metrics,
        role.settings.monitors.clone().unwrap_or_default(),
        readiness,
    );

    let (listen, members) = (role.needs("listen", role.settings.listen.as_ref())?, role.clone());
    let listener = runtime.block_on(server::bind(listen))?;
    tracing::info!(role = name, listen, "listening");
    let is_member = move |key| members.door().is_ok_and(|door| door.keys().any(|member| member == key));
    runtime.block_on(server::serve(
        listener,
        &role.endpoint,
        routes,
        server::PATIENCE,
        is_member,
        |_, _| (),
        process::stop_signal(),
    ));
    Ok(())
}
