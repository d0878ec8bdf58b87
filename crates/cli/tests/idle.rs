//! Idle connections must keep nobody out. All services share one server, so a login stands for them.

mod common;

use std::process::Command;
use std::time::Instant;

use common::login::Login;
use common::process::{Running, eventually};
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::runtime::Runtime;
use veilmatch::node::client::Connection;
use veilmatch::node::keys::{PublicKey, SecretKey};
use veilmatch::node::tls::Endpoint;
use veilmatch::node::{Error, process};

/// More than the server may have files open.
const CROWD: usize = 600;
const SERVE: &str = "ulimit -n 512 && exec \"$0\" login serve --config server.toml 2>/dev/null";

/// Where a connection stops.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Stop {
    BeforeTls,
    InHandshake,
    AfterHandshake,
    InHeader,
    InBody,
    InKeepAlive,
    AfterChallenge,
}

struct Server {
    _running: Running,
    login: Login,
    key: PublicKey,
    endpoint: Endpoint,
    runtime: Runtime,
}

impl Server {
    fn start() -> Self {
        process::raise_open_file_limit();
        let login = Login::configured(&["--length", "512", "--threshold", "0.5"]);
        let mut command = Command::new("sh");
        command
            .args(["-c", SERVE, env!("CARGO_BIN_EXE_veilmatch")])
            .current_dir(login.path(""));
        let running = Running(command.spawn().unwrap());
        eventually(|| {
            std::net::TcpStream::connect(&login.address).map_err(|error| error.to_string())
        });
        login.enrol("owner", &["enrolled.npy"]);
        Self {
            key: SecretKey::load(&login.path("server.key")).unwrap().public(),
            _running: running,
            login,
            endpoint: Endpoint::new(&SecretKey::generate()),
            runtime: process::shared_client_runtime().unwrap(),
        }
    }

    async fn connect(&self) -> Connection {
        Connection::open(&self.endpoint, &self.login.address, self.key)
            .await
            .unwrap()
    }

    async fn challenged(&self) -> Connection {
        let mut connection = self.connect().await;
        connection
            .post::<Value>("/v1/challenge", &json!({"account": "owner"}))
            .await
            .unwrap();
        connection
    }

    async fn over_tcp(&self, bytes: &[u8]) -> Box<dyn Send> {
        let mut stream = TcpStream::connect(&self.login.address).await.unwrap();
        stream.write_all(bytes).await.unwrap();
        Box::new(stream)
    }

    async fn over_tls(&self, text: &str) -> Box<dyn Send> {
        let mut stream = self
            .endpoint
            .dial_http(&self.login.address, self.key)
            .await
            .unwrap();
        stream.write_all(text.as_bytes()).await.unwrap();
        stream.flush().await.unwrap();
        Box::new(stream)
    }

    async fn idler(&self, stop: Stop) -> Box<dyn Send> {
        match stop {
            Stop::BeforeTls => self.over_tcp(b"").await,
            Stop::InHandshake => self.over_tcp(b"\x16\x03\x01").await,
            Stop::AfterHandshake => self.over_tls("").await,
            Stop::InHeader => self.over_tls("GET /healthz HTTP/1.1\r\nHo").await,
            Stop::InBody => {
                self.over_tls("POST /v1/response HTTP/1.1\r\nContent-Length: 999\r\n\r\n{")
                    .await
            }
            Stop::InKeepAlive => self.over_tls("GET /healthz HTTP/1.1\r\n\r\n").await,
            Stop::AfterChallenge => Box::new(self.challenged().await),
        }
    }
}

fn a_login_gets_past(stop: Stop) {
    let server = Server::start();
    let mut under_way = server.runtime.block_on(server.challenged());
    let _crowd: Vec<_> = (0..CROWD)
        .map(|_| server.runtime.block_on(server.idler(stop)))
        .collect();

    let started = Instant::now();
    assert_eq!(server.login.verify("owner", &["owner.npy"]), "accepted");
    println!("{stop:?}: a login took {:?}", started.elapsed());
    server.login.operator("unlock", "owner");

    let answer = server
        .runtime
        .block_on(under_way.post::<Value>("/v1/response", &json!({"message": ""})));
    match answer.unwrap_err() {
        // It cannot be told from this crowd, and is the oldest of it.
        Error::Unavailable(_) if stop == Stop::AfterChallenge => {}
        Error::Refused(problem) if stop != Stop::AfterChallenge => {
            assert!(problem.is("invalid"), "{problem}")
        }
        other => panic!("{other}"),
    }
}

#[test]
fn a_login_gets_past_connections_that_never_start_tls() {
    a_login_gets_past(Stop::BeforeTls);
}

#[test]
fn a_login_gets_past_unfinished_handshakes() {
    a_login_gets_past(Stop::InHandshake);
}

#[test]
fn a_login_gets_past_connections_that_ask_nothing() {
    a_login_gets_past(Stop::AfterHandshake);
}

#[test]
fn a_login_gets_past_unfinished_headers() {
    a_login_gets_past(Stop::InHeader);
}

#[test]
fn a_login_gets_past_unfinished_bodies() {
    a_login_gets_past(Stop::InBody);
}

#[test]
fn a_login_gets_past_connections_in_keep_alive() {
    a_login_gets_past(Stop::InKeepAlive);
}

#[test]
fn a_login_gets_past_unanswered_challenges() {
    a_login_gets_past(Stop::AfterChallenge);
}
