//! Metrics for Prometheus, on a listener of their own.
//!
//! Their counts show a watcher each verdict. Behind a proxy or Tor every caller of a service's
//! own port has one address, so that port cannot tell an operator from a stranger.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::header;
use axum::response::IntoResponse;
use axum::routing::get;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use ipnet::IpNet;
use prometheus_client::registry::Registry;
use serde::{Deserialize, Serialize};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;

use crate::room::Room;
use crate::{Result, server};

const MAX_SCRAPES: u32 = 16;
const SCRAPE_TIME: Duration = Duration::from_secs(10);

/// The networks that may connect to the metrics listener.
#[derive(Clone, Serialize, Deserialize)]
pub struct Monitors(Vec<IpNet>);

impl Monitors {
    fn admit(&self, address: IpAddr) -> bool {
        self.0
            .iter()
            .any(|network| network.contains(&address.to_canonical()))
    }
}

/// Serves `/metrics` in plain HTTP at `address`, if there is one, for as long as the runtime lasts.
/// Without `monitors`, anyone who can reach the address may read them.
pub fn serve(
    runtime: &Runtime,
    address: Option<&str>,
    monitors: Option<Monitors>,
    registry: Registry,
) -> Result<()> {
    let Some(address) = address else {
        return Ok(());
    };
    let listener = runtime.block_on(server::bind(address))?;
    let registry = Arc::new(registry);
    let routes = Router::new().route("/metrics", get(move || render(registry.clone())));
    runtime.spawn(accept(listener, monitors, routes));
    Ok(())
}

async fn accept(listener: TcpListener, monitors: Option<Monitors>, routes: Router) {
    let serve = |stream: TcpStream, _| {
        let is_monitor = |monitors: &Monitors| {
            stream
                .peer_addr()
                .is_ok_and(|from| monitors.admit(from.ip()))
        };
        let is_admitted = monitors.as_ref().is_none_or(is_monitor);
        let routes = routes.clone();
        async move {
            if is_admitted {
                scrape(stream, routes).await;
            }
        }
    };
    server::accept(&listener, &Room::new(MAX_SCRAPES), serve).await;
}

async fn scrape(stream: TcpStream, routes: Router) {
    let connection = hyper::server::conn::http1::Builder::new()
        .keep_alive(false)
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes));
    tokio::time::timeout(SCRAPE_TIME, connection).await.ok();
}

async fn render(registry: Arc<Registry>) -> impl IntoResponse {
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry)
        .expect("a string takes any text");
    (
        [(
            header::CONTENT_TYPE,
            "application/openmetrics-text; version=1.0.0; charset=utf-8",
        )],
        text,
    )
}
