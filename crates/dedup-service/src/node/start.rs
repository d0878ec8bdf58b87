//! From a configuration file to a running shard.

use std::path::Path;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use veilmatch_dedup::{Backend, Parameters, Shard, Workers};
use veilmatch_node::config::{self, Watched};
use veilmatch_node::encoding::Bytes;
use veilmatch_node::files::{self, input_error};
use veilmatch_node::keys::SecretKey;
use veilmatch_node::progress::{Activity, Progress};
use veilmatch_node::store::Store;
use veilmatch_node::tls::Endpoint;
use veilmatch_node::{Error, Result, process, server};

use super::metrics::Metrics;
use super::{IDLE_TICK, Shared, api};
use crate::cluster::{Cluster, party_numbered};
use crate::node::config::{NodeConfig, Transport};
use crate::node::engine::Engine;
use crate::node::error::Interruption;
use crate::node::peers::dialler::Dialler;
use crate::node::shards::worker::ShardWorker;
use crate::reply::NodeStatus;

/// How often a shard looks whether it has stalled.
const WATCH_EVERY: Duration = Duration::from_secs(1);

/// All that a shard does beside serving its API.
type Work = Box<dyn FnOnce(&Dialler) -> Result<()> + Send>;

/// What may differ between the processes that share a node's configuration file.
#[derive(Clone, Debug, Default)]
pub struct ServeOptions {
    /// Which of the node's shards this is, from 0.
    pub shard: usize,
    /// In place of the file's `listen`. Otherwise a shard past 0 takes its own address's port.
    pub listen: Option<String>,
    /// In place of the file's `backend`.
    pub backend: Option<Backend>,
}

/// Runs the node that a configuration file describes, or one shard of it, until Ctrl-C or SIGTERM.
pub fn serve(config_path: &Path, options: ServeOptions) -> Result<()> {
    let settings = NodeConfig::read(config_path)?;
    let cluster = Watched::<Cluster>::new(settings.cluster.clone());
    let key = SecretKey::load(&settings.key)?;
    let at_start = cluster.current()?;
    let in_cluster_file = |cause: String| input_error(&settings.cluster, cause);
    let me = party_numbered(settings.node).map_err(|cause| input_error(config_path, cause))?;
    let parameters = at_start.parameters(&settings.cluster)?;
    let nodes = at_start
        .three_nodes()
        .map_err(|cause| input_error(&settings.cluster, cause))?;
    let entry = &nodes[me.index()];
    if entry.key != key.public() {
        return Err(in_cluster_file(format!(
            "node {} should have the key {}",
            settings.node,
            key.public()
        )));
    }
    let shard = Shard {
        number: options.shard,
        of: 1 + entry.shards.len(),
    };
    let Some(address) = entry.address_of(shard.number) else {
        return Err(in_cluster_file(format!(
            "its shards are 0 to {}, with no {}",
            shard.of - 1,
            shard.number
        )));
    };
    if shard.of > 1 && settings.postgres.is_none() {
        return Err(input_error(
            config_path,
            "a node of several shards needs a [postgres] section",
        ));
    }
    let mut metrics_address = settings.metrics.clone();
    let listen = match options.listen {
        Some(listen) => listen,
        None if shard.number == 0 => settings.listen.clone(),
        // Shards that share a configuration file may share a host too, so each needs its own ports.
        None => {
            if let Some(address) = &mut metrics_address {
                let (host, port) = config::host_and_port(address)?;
                *address = format!("{host}:{}", usize::from(port) + shard.number);
            }
            let (host, _) = config::host_and_port(&settings.listen)?;
            let (_, port) = config::host_and_port(address)?;
            format!("{host}:{port}")
        }
    };

    let backend = options.backend.unwrap_or(settings.backend);
    let workers = workers(backend, parameters)?;
    if settings.transport == Transport::Nccl {
        check_nccl(config_path, &workers)?;
    }
    files::create_folder(&settings.data)?;

    let runtime = process::runtime()?;
    let endpoint = Endpoint::new(&key);
    let (metrics, registry) = Metrics::new();
    let trouble = Some("it is starting".to_owned());
    let shared = Arc::new(Shared {
        me,
        shard,
        parameters,
        workers,
        transport: settings.transport,
        memory: settings
            .memory_mb
            .map(|megabytes| megabytes.saturating_mul(1_000_000)),
        data: settings.data.clone(),
        uses_postgres: settings.postgres.is_some(),
        key,
        cluster,
        pending: Default::default(),
        metrics,
        status: Mutex::new(NodeStatus {
            trouble,
            enrolled: None,
            refreshed: None,
            step: 0,
            epoch: 0,
            refreshing: false,
            hybrid_key: None,
            sealing_key: Bytes([0; 32]),
            reseal_before: None,
            release: Some(crate::RELEASE.to_owned()),
        }),
        progress: Progress::new(match shard.number {
            0 => format!("node {}", settings.node),
            number => format!("shard {number} of node {}", settings.node),
        }),
        stopping: false.into(),
    });
    let work = work_of(shared.clone(), settings.clone(), at_start.clone())?;
    veilmatch_node::metrics::serve(
        &runtime,
        metrics_address.as_deref(),
        settings.monitors.clone(),
        registry,
    )?;
    let listener = runtime.block_on(server::bind(&listen))?;
    tracing::info!(
        node = settings.node,
        shard = shard.number,
        listen,
        cards = workers.cards(),
        "listening"
    );

    let dialler = Arc::new(Dialler::new(
        shared.clone(),
        endpoint.clone(),
        settings.dial.clone(),
        runtime.handle().clone(),
    ));
    let welcoming = dialler.clone();
    let members = shared.clone();
    let mut work = runtime.spawn_blocking(move || work(&dialler));
    runtime.spawn(publish_stalls(shared.clone()));
    let mut finished = Ok(Ok(()));
    let stop = async {
        // The engine finishes its batch first, so that those answers still go out.
        finished = tokio::select! {
            crashed = &mut work => crashed,
            () = process::stop_signal() => {
                shared.stopping.store(true, Ordering::Relaxed);
                tokio::select! {
                    finished = &mut work => finished,
                    stall = stalled(&shared) => Ok(Err(Interruption::Stalled(stall).into())),
                }
            }
        };
    };
    let routes = api::routes(shared.clone());
    let is_member = move |key| {
        members
            .cluster
            .current()
            .is_ok_and(|cluster| cluster.station(Some(key)).is_ok())
    };
    let on_peer = move |key, stream| welcoming.welcome(key, stream);
    runtime.block_on(server::serve(
        listener,
        &endpoint,
        routes,
        server::PATIENCE,
        is_member,
        on_peer,
        stop,
    ));
    tracing::info!("stopped");
    // An engine that has stalled would never be done.
    runtime.shutdown_background();
    finished.map_err(|_| Interruption::Crashed)?
}

#[cfg(not(feature = "cuda"))]
fn workers(backend: Backend, _: Parameters) -> Result<Workers> {
    if backend == Backend::Cuda {
        return Err(Error::input(
            "the cuda back end cannot be used: this build has no CUDA support",
        ));
    }
    Ok(Workers::default())
}

#[cfg(feature = "cuda")]
fn workers(backend: Backend, parameters: Parameters) -> Result<Workers> {
    let warn = |cause| tracing::warn!("using the CPU, not the GPU: {cause}");
    veilmatch_cuda::workers(backend, parameters, warn)
        .map_err(|cause| Error::input(format!("the cuda back end cannot be used: {cause}")))
}

#[cfg(not(feature = "cuda"))]
fn check_nccl(config_path: &Path, _: &Workers) -> Result<()> {
    Err(input_error(
        config_path,
        "the transport is nccl, but this build has no CUDA support",
    ))
}

#[cfg(feature = "cuda")]
fn check_nccl(config_path: &Path, workers: &Workers) -> Result<()> {
    let unusable = |cause: &dyn std::fmt::Display| {
        input_error(config_path, format!("the transport is nccl, but {cause}"))
    };
    if workers.cards() == 0 {
        return Err(unusable(&"it needs a GPU"));
    }
    veilmatch_cuda::Communicator::check_library().map_err(|cause| unusable(&cause))
}

fn work_of(shared: Arc<Shared>, settings: NodeConfig, cluster: Arc<Cluster>) -> Result<Work> {
    if shared.shard.number > 0
        && let Some(postgres) = settings.postgres
    {
        let worker = ShardWorker::new(shared, postgres, cluster.store_owner(settings.node));
        return Ok(Box::new(move |dialler| {
            worker.run(dialler);
            Ok(())
        }));
    }
    // A mistake in the settings ends the process before it listens. A database that is not up is waited for.
    let mut opened = open_if_up(&shared, &settings, &cluster)?;
    Ok(Box::new(move |dialler| {
        while opened.is_none() && !shared.is_stopping() {
            std::thread::sleep(IDLE_TICK);
            opened = open_if_up(&shared, &settings, &cluster)?;
        }
        if let Some(store) = opened {
            Engine::new(shared, cluster.id, store).run(dialler);
        }
        Ok(())
    }))
}

fn open_if_up(shared: &Shared, settings: &NodeConfig, cluster: &Cluster) -> Result<Option<Store>> {
    let store = match shared
        .progress
        .during(Activity::UsingStorage, || settings.open_store(cluster))
    {
        Err(Error::Unavailable(cause)) => {
            shared.report(Some(format!("waiting for its database: {cause}")));
            return Ok(None);
        }
        opened => opened?,
    };
    // Three empty stores would agree with each other, and let everyone enrol again.
    if shared.uses_postgres
        && Store::is_in(&settings.data)
        && store.committed().is_ok_and(|at| at.step == 0)
    {
        let cause = "PostgreSQL is empty, and this folder has a store; run `veilmatch dedup move`, or remove it";
        return Err(input_error(&settings.data, cause));
    }
    Ok(Some(store))
}

/// Completes once this shard or a neighbour has stalled.
async fn stalled(shared: &Shared) -> String {
    loop {
        if let Some(stall) = shared.progress.stall() {
            return stall;
        }
        tokio::time::sleep(WATCH_EVERY).await;
    }
}

/// Tells the log and the metrics of each stall.
async fn publish_stalls(shared: Arc<Shared>) {
    loop {
        let trouble = stalled(&shared).await;
        tracing::warn!(trouble, "not ready");
        while shared.progress.stall().is_some() {
            shared.metrics.ready.set(0);
            tokio::time::sleep(WATCH_EVERY).await;
        }
        shared.metrics.ready.set(shared.trouble().is_none().into());
    }
}
