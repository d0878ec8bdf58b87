//! What Prometheus is told. It is all counts: no ids, and nothing per station.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::operation::{Operation, Status, word};

pub(super) struct Metrics {
    requests: Family<[(&'static str, String); 2], Counter>,
    pub ready: Gauge,
    pub enrolled: Gauge,
    pub batch_seconds: Histogram,
    pub peer_bytes: Counter,
    pub link_failures: Counter,
}

impl Metrics {
    pub fn new() -> (Self, Registry) {
        let metrics = Self {
            requests: Family::default(),
            ready: Gauge::default(),
            enrolled: Gauge::default(),
            batch_seconds: Histogram::new(exponential_buckets(0.01, 2.0, 14)),
            peer_bytes: Counter::default(),
            link_failures: Counter::default(),
        };
        let mut registry = Registry::with_prefix("veilmatch_dedup");
        registry.register(
            "requests",
            "Requests, by operation and how they ended",
            metrics.requests.clone(),
        );
        registry.register(
            "ready",
            "1 while the node can take requests",
            metrics.ready.clone(),
        );
        registry.register(
            "enrolled",
            "People who are enrolled",
            metrics.enrolled.clone(),
        );
        registry.register(
            "batch_seconds",
            "Time from a batch's proposal to its commit",
            metrics.batch_seconds.clone(),
        );
        registry.register(
            "peer_bytes",
            "Bytes sent to the other nodes",
            metrics.peer_bytes.clone(),
        );
        registry.register(
            "link_failures",
            "Times that the link to the other nodes ended",
            metrics.link_failures.clone(),
        );
        (metrics, registry)
    }

    pub fn count(&self, operation: Operation, status: Status) {
        self.requests
            .get_or_create(&[("operation", word(operation)), ("status", word(status))])
            .inc();
    }
}
