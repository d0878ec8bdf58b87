//! The three roles that listen, and setting a door up.

mod access;
pub(crate) mod agent;
pub(crate) mod dealer;
mod listener;
mod readiness;
mod sessions;
mod setup;
pub(crate) mod verifier;
mod verifier_store;

use std::path::Path;
use std::sync::Arc;

use prometheus_client::registry::Registry;
use tokio::runtime::Runtime;
use utoipa::openapi::{Info, OpenApi, Paths};
use veilmatch_node::operations::with_operations;
use veilmatch_node::tls::Endpoint;
use veilmatch_node::{Result, files, metrics, process, server};

use self::agent::Agent;
use self::dealer::Dealer;
use self::listener::{Intake, Listener};
use self::readiness::Readiness;
pub use self::setup::{NewDoor, init_local};
pub use self::verifier::Event;
use self::verifier::Verifier;
use crate::member::Member;

/// Runs the dealer, verifier or agent that a configuration file describes, until Ctrl-C or SIGTERM.
/// A verifier tells `on_event` how each session ends.
pub fn serve(
    config_path: &Path,
    on_event: impl Fn(Event) -> std::io::Result<()> + Send + Sync + 'static,
) -> Result<()> {
    let member = Arc::new(Member::open(config_path)?);
    let runtime = process::runtime()?;
    let door = member.door()?;
    door.metric()?;
    let me = member.key.public();
    if Dealer::is_given_to(&door, me) {
        run(&runtime, &member, Dealer::start(&member))
    } else if Verifier::is_given_to(&door, me) {
        run(
            &runtime,
            &member,
            Verifier::start(&member, Box::new(on_event)),
        )
    } else if Agent::is_given_to(&door, me) {
        run(&runtime, &member, async { Agent::start(&member) })
    } else {
        let cause = format!("the door file has no dealer, verifier or agent with the key {me}");
        Err(files::input_error(config_path, cause))
    }
}

fn run<D: Listener>(
    runtime: &Runtime,
    member: &Arc<Member>,
    start: impl Future<Output = Result<D>>,
) -> Result<()> {
    let listen = member.needs("listen", member.settings.listen.as_ref())?;
    let duty = Arc::new(runtime.block_on(start)?);

    let document = OpenApi::new(
        Info::new(format!("veilmatch gate {}", D::NAME), "1".to_owned()),
        Paths::new(),
    );
    let readiness = Readiness::new(member.clone(), duty.clone());
    let readiness = move || readiness.get().map_err(|cause| cause.to_string());
    let intake = Arc::<Intake>::default();
    let routes = with_operations(duty.routes(&intake), document, readiness);

    let mut registry = Registry::with_prefix("veilmatch_gate");
    registry.register(
        "requests",
        "Requests, by path and outcome",
        intake.requests.clone(),
    );
    metrics::serve(
        runtime,
        member.settings.metrics.as_deref(),
        member.settings.monitors.clone(),
        registry,
    )?;

    let listener = runtime.block_on(server::bind(listen))?;
    tracing::info!(role = D::NAME, listen, "listening");
    let endpoint = Endpoint::new(&member.key);
    let member = member.clone();
    let is_member = move |key| {
        member
            .door()
            .is_ok_and(|door| door.keys().any(|listed| listed == key))
    };
    runtime.block_on(server::serve(
        listener,
        &endpoint,
        routes,
        server::PATIENCE,
        is_member,
        |_, _| (),
        process::stop_signal(),
    ));
    Ok(())
}
