//! Serving the three roles that listen.

use std::path::Path;
use std::sync::Arc;

use prometheus_client::registry::Registry;
use tokio::runtime::Runtime;
use utoipa::openapi::{Info, OpenApi, Paths};
use veilmatch_node::operations::with_operations;
use veilmatch_node::{Result, files, metrics, process, server};

use crate::Event;
use crate::agent::Agent;
use crate::dealer::Dealer;
use crate::listener::Listener;
use crate::member::Member;
use crate::readiness::Readiness;
use crate::verifier::Verifier;

/// Runs the dealer, verifier or agent that a configuration file describes, until Ctrl-C or SIGTERM.
/// A verifier tells `on_event` how each session ends.
pub fn serve(
    config_path: &Path,
    on_event: impl Fn(Event) -> std::io::Result<()> + Send + Sync + 'static,
) -> Result<()> {
    let role = Arc::new(Member::open(config_path)?);
    let runtime = process::runtime()?;
    let door = role.door()?;
    door.metric()?;
    let me = role.key.public();
    if Dealer::is_given_to(&door, me) {
        run(&runtime, &role, Dealer::start(&role))
    } else if Verifier::is_given_to(&door, me) {
        run(&runtime, &role, Verifier::start(&role, Box::new(on_event)))
    } else if Agent::is_given_to(&door, me) {
        run(&runtime, &role, async { Agent::start(&role) })
    } else {
        let cause = format!("the door file has no dealer, verifier or agent with the key {me}");
        Err(files::input_error(config_path, cause))
    }
}

fn run<D: Listener>(
    runtime: &Runtime,
    role: &Arc<Member>,
    start: impl Future<Output = Result<D>>,
) -> Result<()> {
    let listen = role.needs("listen", role.settings.listen.as_ref())?;
    let duty = Arc::new(runtime.block_on(start)?);

    let document = OpenApi::new(
        Info::new(format!("veilmatch gate {}", D::NAME), "1".to_owned()),
        Paths::new(),
    );
    let readiness = Readiness::new(role.clone(), duty.clone());
    let readiness = move || readiness.get().map_err(|cause| cause.to_string());
    let routes = with_operations(duty.routes(), document, readiness);

    let mut registry = Registry::with_prefix("veilmatch_gate");
    registry.register(
        "requests",
        "Requests, by path and outcome",
        role.intake.requests.clone(),
    );
    metrics::serve(
        runtime,
        role.settings.metrics.as_deref(),
        role.settings.monitors.clone(),
        registry,
    )?;

    let listener = runtime.block_on(server::bind(listen))?;
    tracing::info!(role = D::NAME, listen, "listening");
    let members = role.clone();
    let is_member = move |key| {
        members
            .door()
            .is_ok_and(|door| door.keys().any(|member| member == key))
    };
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
