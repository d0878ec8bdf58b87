//! A gate's dealer, agent and verifier as real processes.

use std::collections::HashMap;
use std::fs::{self, File};
use std::ops::Deref;

use serde_json::Value;
use veilmatch::node::client::{Connection, Method};
use veilmatch::node::keys::SecretKey;
use veilmatch::node::tls::Endpoint;

use super::Sandbox;
use super::process::{Running, await_words, free_ports};

/// In the order of their ports.
pub const SERVICES: [&str; 3] = ["dealer", "verifier", "agent"];

/// The gallery has people 0 to 2. `probes.npy` has other captures of people 2 and 3.
pub struct Door {
    pub roles: HashMap<&'static str, Running>,
    pub base_port: u16,
    sandbox: Sandbox,
}

impl Deref for Door {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

impl Door {
    /// An empty folder, with ports set aside.
    pub fn unconfigured() -> Self {
        Self {
            roles: HashMap::new(),
            base_port: free_ports(),
            sandbox: Sandbox::new(),
        }
    }

    pub fn configured(reveal: &str) -> Self {
        let door = Self::unconfigured();
        door.ok(&["synth", "face", "--people", "3", "-o", "gallery.npy"]);
        door.ok(&[
            "synth",
            "face",
            "--people",
            "2",
            "--first",
            "2",
            "--occasion",
            "1",
            "-o",
            "probes.npy",
        ]);
        let terms = [
            "--gallery",
            "gallery.npy",
            "--metric",
            "cosine",
            "--threshold",
            "0.6",
            "--reveal",
            reveal,
        ];
        door.ok(&[
            &[
                "gate",
                "init",
                ".",
                "--local",
                "--base-port",
                &door.base_port.to_string(),
            ],
            &terms[..],
        ]
        .concat());
        door
    }

    pub fn start_all(mut self) -> Self {
        SERVICES.into_iter().for_each(|role| self.start(role));
        self
    }

    pub fn start(&mut self, role: &'static str) {
        self.roles.remove(role);
        let log = self.path(&format!("{role}.log"));
        let output = File::options()
            .create(true)
            .append(true)
            .open(self.path("events"))
            .unwrap();
        let mut command = self.command(&["gate", "serve", "--config", &format!("{role}.toml")]);
        self.roles.insert(
            role,
            Running(
                command
                    .stdout(output)
                    .stderr(File::create(&log).unwrap())
                    .spawn()
                    .unwrap(),
            ),
        );
        await_words("listening", || fs::read_to_string(&log).unwrap());
    }

    /// Waits until a role's `/readyz`, or its reason for not being ready, says this.
    #[track_caller]
    pub fn await_readiness(&self, role: &str, expected: &str) {
        let offset = SERVICES
            .iter()
            .position(|&service| service == role)
            .unwrap();
        let address = format!("127.0.0.1:{}", self.base_port + offset as u16);
        let key = SecretKey::load(&self.path(&format!("{role}.key")))
            .unwrap()
            .public();
        let stranger = Endpoint::new(&SecretKey::generate());
        let runtime = veilmatch::node::process::client_runtime().unwrap();
        await_words(expected, || {
            let answer = runtime.block_on(async {
                let mut connection = Connection::open(&stranger, &address, key).await?;
                connection.call(Method::GET, "/readyz", Vec::new()).await
            });
            match answer {
                Ok(body) => body.escape_ascii().to_string(),
                Err(error) => error.to_string(),
            }
        });
    }

    pub fn text(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn events(&self) -> Vec<Value> {
        fs::read_to_string(self.path("events"))
            .unwrap()
            .lines()
            .filter_map(|line| serde_json::from_str(line).ok())
            .collect()
    }

    /// What the verifier learns of each probe.
    pub fn probe(&self) -> Vec<Value> {
        let sent = self.json(&["gate", "probe", "--config", "sensor.toml", "probes.npy"]);
        let events = self.events();
        assert!(
            sent.iter()
                .all(|line| line.as_object().unwrap().keys().eq(["probe", "session"]))
        );
        sent.iter()
            .map(|line| {
                events
                    .iter()
                    .find(|event| event["session"] == line["session"])
                    .unwrap()
                    .clone()
            })
            .collect()
    }

    pub fn matches(&self) -> Vec<bool> {
        self.probe()
            .iter()
            .map(|event| event["match"] == true)
            .collect()
    }
}
