//! Serving the three roles that listen.

use std::path::Path;
use std::sync::Arc;

use prometheus_client::registry::Registry;
use utoipa::openapi::{Info, OpenApi, Paths};
use veilmatch_node::operations::with_operations;
use veilmatch_node::server::{self};
use veilmatch_node::{Result, files, process};

use crate::role::Role;
use crate::{Event, agent, dealer, verifier};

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
    let routes = with_operations(routes, document, readiness);
    let monitors = role.settings.monitors.clone();
    veilmatch_node::metrics::serve(&runtime, role.settings.metrics.as_deref(), monitors, metrics)?;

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
