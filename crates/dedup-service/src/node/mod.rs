//! One of the three nodes.
//!
//! Node 1 takes requests and proposes batches. All three vet, decide, prepare and commit each one on
//! a thread of their own, the *engine*, while the HTTP API and the links run on Tokio.

mod api;
mod batch;
mod engine;
mod ledger;
mod mesh;
mod metrics;
mod queue;
mod recovery;
mod vetting;

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use veilmatch_dedup::{Parameters, PartyId};
use veilmatch_node::config::{self, Watched};
use veilmatch_node::encoding::Bytes;
use veilmatch_node::keys::SecretKey;
use veilmatch_node::store::Store;
use veilmatch_node::tls::Endpoint;
use veilmatch_node::{Error, Result, files, process, server};

use self::engine::Engine;
use self::mesh::Dialler;
use self::metrics::Metrics;
use self::queue::Queue;
use crate::cluster::{Cluster, NodeConfig, party_numbered};
use crate::envelope::NodeStatus;

const LEADER: PartyId = PartyId::ALL[0];

/// What the engine and the API both see.
struct Shared {
    me: PartyId,
    parameters: Parameters,
    key: SecretKey,
    cluster: Watched<Cluster>,
    queue: Queue,
    metrics: Metrics,
    status: Mutex<NodeStatus>,
    stopping: AtomicBool,
}

impl Shared {
    fn status(&self) -> std::sync::MutexGuard<'_, NodeStatus> {
        self.status.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::Relaxed)
    }
}

/// Runs the node that a configuration file describes, until Ctrl-C or SIGTERM.
pub fn serve(config_path: &Path) -> Result<()> {
    let settings: NodeConfig = config::read(config_path)?;
    let me = party_numbered(settings.node).map_err(|cause| files::input_error(config_path, cause))?;
    let [cluster_path, key_path, data] =
        [&settings.cluster, &settings.key, &settings.data].map(|path| config::beside(config_path, path));
    let (cluster, key) = (Watched::<Cluster>::new(cluster_path.clone()), SecretKey::load(&key_path)?);
    let at_start = cluster.current()?;
    let parameters = at_start.parameters(&cluster_path)?;
    if at_start.three_nodes().map_err(|cause| files::input_error(&cluster_path, cause))?[me.index()].key
        != key.public()
    {
        return Err(files::input_error(
            &cluster_path,
            format!("node {} should have the key {}", settings.node, key.public()),
        ));
    }
    let store = Store::open(&data, &at_start.store_owner(settings.node))?;

    let (runtime, endpoint) = (process::runtime()?, Endpoint::new(&key));
    let listener = runtime.block_on(server::bind(&settings.listen))?;
    let (metrics, registry) = Metrics::new();
    let status = NodeStatus {
        trouble: Some("it is starting".to_owned()),
        enrolled: 0,
        step: 0,
        epoch: 0,
        refreshing: false,
        sealing_key: Bytes([0; 32]),
    };
    let shared = Arc::new(Shared {
        me,
        parameters,
        key,
        cluster,
        queue: Queue::default(),
        metrics,
        status: Mutex::new(status),
        stopping: false.into(),
    });
    let (dialler, on_peer) =
        Dialler::new(shared.clone(), endpoint.clone(), settings.dial, runtime.handle().clone());
    tracing::info!(node = settings.node, listen = settings.listen, "listening");

    let engine = Engine::new(shared.clone(), at_start.id, store);
    let mut engine = runtime.spawn_blocking(move || engine.run(&dialler));
    let mut finished = Ok(());
    let stop = async {
        // The engine finishes its batch first, so that those answers still go out.
        finished = tokio::select! {
            crashed = &mut engine => crashed,
            () = process::stop_signal() => {
                shared.stopping.store(true, Ordering::Relaxed);
                (&mut engine).await
            }
        };
    };
    let (routes, members) = (api::routes(shared.clone(), registry, settings.monitors), shared.clone());
    let is_member =
        move |key| members.cluster.current().is_ok_and(|cluster| cluster.station(Some(key)).is_ok());
    runtime.block_on(server::serve(listener, &endpoint, routes, is_member, on_peer, stop));
    tracing::info!("stopped");
    finished.map_err(|_| Error::Unavailable("the node stopped after an internal error".to_owned()))
}
