//! A login server as a real process.

use std::fs::{self, File};
use std::ops::Deref;

use super::Sandbox;
use super::process::{Running, await_words, free_ports};

/// `enrolled.npy` and `owner.npy` are one person, and `stranger.npy` another.
pub struct Login {
    server: Option<Running>,
    pub address: String,
    sandbox: Sandbox,
}

impl Deref for Login {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

impl Login {
    /// An empty folder, with a port set aside.
    pub fn unconfigured() -> Self {
        Self {
            server: None,
            address: format!("127.0.0.1:{}", free_ports()),
            sandbox: Sandbox::new(),
        }
    }

    pub fn configured(options: &[&str]) -> Self {
        let login = Self::unconfigured();
        for (file, first, occasion) in [
            ("enrolled.npy", "0", "0"),
            ("owner.npy", "0", "1"),
            ("stranger.npy", "1", "0"),
        ] {
            login.ok(&[
                "synth",
                "face",
                "--people",
                "1",
                "--first",
                first,
                "--occasion",
                occasion,
                "-o",
                file,
            ]);
        }
        login.ok(&[
            &["login", "init", ".", "--address", &login.address],
            options,
        ]
        .concat());
        login
    }

    pub fn for_faces() -> Self {
        let mut login = Self::configured(&["--length", "512", "--threshold", "0.5"]);
        login.start();
        login
    }

    /// Kills any running server first.
    pub fn start(&mut self) {
        self.server = None;
        let log = self.path("server.log");
        self.server = Some(Running(
            self.command(&["login", "serve", "--config", "server.toml"])
                .stderr(File::create(&log).unwrap())
                .spawn()
                .unwrap(),
        ));
        await_words("listening", || fs::read_to_string(&log).unwrap());
    }

    pub fn operator(&self, command: &str, account: &str) -> String {
        self.ok(&["login", command, "--config", "operator.toml", account])
            .trim()
            .to_owned()
    }

    /// Standard output, or the error. The device's key is named after the account.
    pub fn enrol_with(&self, account: &str, token: &str, arguments: &[&str]) -> String {
        let (_, output, error) = self.run(
            &[
                &[
                    "login",
                    "enroll",
                    "--config",
                    "client.toml",
                    "--account",
                    account,
                    "--device",
                    account,
                    "--token",
                    token,
                ],
                arguments,
            ]
            .concat(),
        );
        output + &error
    }

    pub fn enrol(&self, account: &str, arguments: &[&str]) {
        let outcome = self.enrol_with(account, &self.operator("invite", account), arguments);
        assert!(outcome.contains("is enrolled"), "{outcome}");
    }

    /// The first line of standard output, or the error.
    pub fn verify(&self, device: &str, arguments: &[&str]) -> String {
        let (status, output, error) = self.run(
            &[
                &[
                    "login",
                    "verify",
                    "--config",
                    "client.toml",
                    "--device",
                    device,
                ],
                arguments,
            ]
            .concat(),
        );
        let verdict = output.lines().next().map_or(error, str::to_owned);
        assert_eq!(status == Some(0), verdict == "accepted", "{verdict}");
        assert_eq!(status == Some(3), verdict == "rejected", "{verdict}");
        verdict
    }
}
