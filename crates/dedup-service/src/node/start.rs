//! From a configuration file to a running shard.

use std::path::Path;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use veilmatch_cuda::Communicator;
use veilmatch_dedup::{Hardware, Shard};
use veilmatch_node::config::{self, Watched};
use veilmatch_node::encoding::Bytes;
use veilmatch_node::files::{self, input_error};
use veilmatch_node::keys::SecretKey;
use veilmatch_node::store::Store;
use veilmatch_node::tls::Endpoint;
use veilmatch_node::{Error, Result, process, server};

use super::dialler::Dialler;
use super::engine::Engine;
use super::metrics::Metrics;
use super::shard::Scanner;
use super::{Shared, api};
use crate::cluster::{Cluster, party_numbered};
use crate::config::{NodeConfig, Transport};
use crate::reply::NodeStatus;

/// What may differ between the processes that share a node's configuration file.
#[derive(Clone, Debug, Default)]
pub struct ServeOptions {
    /// Which of the node's shards this is, from 0.
    pub shard: usize,
    /// In place of the file's `listen`. Otherwise a shard past 0 takes its own address's port.
    pub listen: Option<String>,
    /// In place of the file's `backend`.
    pub backend: Option<Hardware>,
}

/// Runs the node that a configuration file describes, or one shard of it, until Ctrl-C or SIGTERM.
pub fn serve(config_path: &Path, options: ServeOptions) -> Result<()> {
    let settings = NodeConfig::read(config_path)?;
    let (cluster, key) = (Watched::<Cluster>::new(settings.cluster.clone()), SecretKey::load(&settings.key)?);
    let (at_start, in_cluster_file) =
        (cluster.current()?, |cause: String| input_error(&settings.cluster, cause));
    let me = party_numbered(settings.node).map_err(|cause| input_error(config_path, cause))?;
    let (parameters, entry) = (
        at_start.parameters(&settings.cluster)?,
        &at_start.three_nodes().map_err(in_cluster_file)?[me.index()],
    );
    if entry.key != key.public() {
        return Err(in_cluster_file(format!("node {} should have the key {}", settings.node, key.public())));
    }
    let shard = Shard { number: options.shard, of: 1 + entry.shards.len() };
    let address = entry.address_of(shard.number);
    let address = address.ok_or_else(|| {
        in_cluster_file(format!("its shards are 0 to {}, with no {}", shard.of - 1, shard.number))
    })?;
    if shard.of > 1 && settings.postgres.is_none() {
        return Err(input_error(config_path, "a node of several shards needs a [postgres] section"));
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
    let workers = backend.workers(parameters, |warning| tracing::warn!("{warning}")).map_err(Error::Input)?;
    if settings.transport == Transport::Nccl {
        let usable = if workers.cards.is_empty() {
            Err("it needs a GPU".to_owned())
        } else {
            Communicator::check_library()
        };
        usable.map_err(|cause| input_error(config_path, format!("the transport is nccl, but {cause}")))?;
    }
    files::create_folder(&settings.data)?;

    let (runtime, endpoint, (metrics, registry)) = (process::runtime()?, Endpoint::new(&key), Metrics::new());
    let trouble = Some("it is starting".to_owned());
    let shared = Arc::new(Shared {
        me,
        shard,
        parameters,
        workers,
        transport: settings.transport,
        memory: settings.memory_mb.map(|megabytes| megabytes.saturating_mul(1_000_000)),
        data: settings.data.clone(),
        uses_postgres: settings.postgres.is_some(),
        key,
        cluster,
        queue: Default::default(),
        metrics,
        status: Mutex::new(NodeStatus {
            trouble,
            enrolled: 0,
            step: 0,
            epoch: 0,
            refreshing: false,
            sealing_key: Bytes([0; 32]),
        }),
        stopping: false.into(),
    });
    let work: Box<dyn FnOnce(&Dialler) + Send> = match settings.postgres.clone().filter(|_| shard.number > 0)
    {
        Some(postgres) => {
            let scanner = Scanner::new(shared.clone(), postgres, at_start.store_owner(settings.node));
            Box::new(|dialler| scanner.run(dialler))
        }
        None => {
            let store = settings.open_store(&at_start)?;
            // Three empty stores would agree with each other, and let everyone enrol again.
            if settings.postgres.is_some()
                && Store::is_in(&settings.data)
                && store.committed().is_ok_and(|at| at.step == 0)
            {
                let cause = "PostgreSQL is empty, and this folder has a store; run `veilmatch dedup move`, or remove it";
                return Err(input_error(&settings.data, cause));
            }
            let engine = Engine::new(shared.clone(), at_start.id, store);
            Box::new(|dialler| engine.run(dialler))
        }
    };
    veilmatch_node::metrics::serve(&runtime, metrics_address.as_deref(), settings.monitors, registry)?;
    let listener = runtime.block_on(server::bind(&listen))?;
    tracing::info!(
        node = settings.node,
        shard = shard.number,
        listen,
        cards = workers.cards.len(),
        "listening"
    );

    let dialler =
        Arc::new(Dialler::new(shared.clone(), endpoint.clone(), settings.dial, runtime.handle().clone()));
    let (welcoming, members) = (dialler.clone(), shared.clone());
    let mut work = runtime.spawn_blocking(move || work(&dialler));
    let mut finished = Ok(());
    let stop = async {
        // The engine finishes its batch first, so that those answers still go out.
        finished = tokio::select! {
            crashed = &mut work => crashed,
            () = process::stop_signal() => {
                shared.stopping.store(true, Ordering::Relaxed);
                (&mut work).await
            }
        };
    };
    let routes = api::routes(shared.clone());
    let is_member =
        move |key| members.cluster.current().is_ok_and(|cluster| cluster.station(Some(key)).is_ok());
    let on_peer = move |key, stream| welcoming.welcome(key, stream);
    runtime.block_on(server::serve(listener, &endpoint, routes, server::PATIENCE, is_member, on_peer, stop));
    tracing::info!("stopped");
    finished.map_err(|_| Error::Unavailable("the node stopped after an internal error".to_owned()))
}
