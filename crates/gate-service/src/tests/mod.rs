//! Each refusal, by posting to running roles what the sensor's own code never would.

mod agent;
mod dealer;
mod files;
mod vectors;
mod verifier;

use std::fmt::Debug;
use std::fs;
use std::net::TcpStream;
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tempfile::TempDir;
use tokio::net::TcpSocket;
use tokio::runtime::Runtime;
use veilmatch_gate::Reveal;
use veilmatch_node::keys::{PublicKey, SecretKey};
use veilmatch_node::{Error, Result, config, process};
use veilmatch_templates::embedding::{MetricKind, MetricSpec};

use crate::door::{Door, MemberConfig};
use crate::member::Member;
use crate::messages::{Edition, Materials, Order};
use crate::{Event, NewDoor, init_local, serve};

const SERVICES: [&str; 3] = ["verifier", "dealer", "agent"];

/// A door with two references, whose roles each have their own copy of the door file.
struct Site {
    folder: TempDir,
    runtime: Runtime,
    /// Bound but not listening, which keeps each port for its role.
    _ports: Vec<TcpSocket>,
}

impl Site {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = |name: &str| folder.path().join(name);
        fs::write(path("gallery.csv"), "1,0\n0,1\n").unwrap();
        let door = NewDoor {
            metric: MetricSpec::new(MetricKind::Cosine, 2),
            threshold: 0.8,
            reveal: Reveal::Matches,
            references: path("gallery.csv"),
            columns: Default::default(),
            model: None,
            sensor_model: None,
        };
        init_local(folder.path(), door, 1).unwrap();

        let mut door: Door = config::read(&path("door.toml")).unwrap();
        let mut ports = Vec::new();
        for service in [&mut door.dealer, &mut door.verifier, &mut door.agents[0]] {
            let port = TcpSocket::new_v4().unwrap();
            port.set_reuseaddr(true).unwrap();
            port.bind(([127, 0, 0, 1], 0).into()).unwrap();
            service.address = port.local_addr().unwrap().to_string();
            ports.push(port);
        }
        let site = Self {
            folder,
            runtime: process::client_runtime().unwrap(),
            _ports: ports,
        };
        for name in SERVICES.into_iter().chain(["sensor"]) {
            fs::write(
                site.path(&format!("{name}-door.toml")),
                config::to_text("", &door),
            )
            .unwrap();
            site.edit_settings(name, |settings| {
                settings.door = format!("{name}-door.toml").into();
                settings.listen = service(&door, name).map(|service| service.address.clone());
            });
        }
        site
    }

    /// The roles run until the process ends.
    fn start(&self) -> Receiver<Event> {
        let (sender, events) = mpsc::channel();
        for name in SERVICES {
            let settings = self.settings(name);
            let sender = sender.clone();
            let on_event = move |event| sender.send(event).map_err(std::io::Error::other);
            let serving = thread::spawn(move || serve(&settings, on_event).unwrap());
            while TcpStream::connect(&service(&self.door(), name).unwrap().address).is_err() {
                assert!(!serving.is_finished());
                thread::sleep(Duration::from_millis(10));
            }
        }
        events
    }

    fn running() -> (Self, Receiver<Event>) {
        let site = Self::new();
        let events = site.start();
        (site, events)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn settings(&self, role: &str) -> PathBuf {
        self.path(&format!("{role}.toml"))
    }

    fn door(&self) -> Door {
        config::read(&self.path("sensor-door.toml")).unwrap()
    }

    fn key(&self, role: &str) -> PublicKey {
        SecretKey::load(&self.path(&format!("{role}.key")))
            .unwrap()
            .public()
    }

    fn edit<T: Serialize + DeserializeOwned>(&self, name: &str, change: impl FnOnce(&mut T)) {
        let mut value = config::read(&self.path(name)).unwrap();
        change(&mut value);
        veilmatch_node::files::replace(&self.path(name), config::to_text("", &value).as_bytes())
            .unwrap();
    }

    fn edit_door(&self, role: &str, change: impl FnOnce(&mut Door)) {
        self.edit(&format!("{role}-door.toml"), change);
    }

    fn edit_settings(&self, role: &str, change: impl FnOnce(&mut MemberConfig)) {
        self.edit(&format!("{role}.toml"), change);
    }

    fn call<T: DeserializeOwned>(
        &self,
        from: &str,
        to: &str,
        path: &str,
        message: &impl Serialize,
    ) -> Result<T> {
        let role = Member::open(&self.settings(from)).unwrap();
        self.runtime
            .block_on(role.call(service(&self.door(), to).unwrap(), path, message))
    }

    /// The name of the problem that a call gets.
    #[track_caller]
    fn refusal(&self, from: &str, to: &str, path: &str, message: &impl Serialize) -> String {
        problem(self.call::<()>(from, to, path, message))
    }

    fn edition(&self) -> Edition {
        self.call("sensor", "agent", "/v1/edition", &self.door().terms())
            .unwrap()
    }

    fn order(&self, count: usize) -> Order {
        Order {
            agent: "agent".to_owned(),
            edition: self.edition(),
            count,
        }
    }

    /// The sensor's halves.
    fn deal(&self, count: usize) -> Materials {
        self.call("sensor", "dealer", "/v1/order", &self.order(count))
            .unwrap()
    }

    fn change_references(&self) {
        veilmatch_node::files::replace(&self.path("gallery.csv"), b"1,1\n0,1\n").unwrap();
    }
}

fn service<'a>(door: &'a Door, name: &str) -> Option<&'a crate::door::Service> {
    [&door.dealer, &door.verifier, &door.agents[0]]
        .into_iter()
        .find(|service| service.name == name)
}

#[track_caller]
fn problem(outcome: Result<impl Debug>) -> String {
    match outcome {
        Err(Error::Refused(problem)) => problem.title,
        other => panic!("not a refusal: {other:?}"),
    }
}
