//! A device's or an operator's side.

use std::fs::File;
use std::io::{ErrorKind, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::runtime::Runtime;
use veilmatch_kernels::Prg;
use veilmatch_login::{CaptureKey, Context, Device, Policy, Sample, Scheme, Terms};
use veilmatch_node::client::Connection;
use veilmatch_node::encoding::Bytes;
use veilmatch_node::keys::{PublicKey, SecretKey};
use veilmatch_node::tls::Endpoint;
use veilmatch_node::{Error, Result, config, files, process};

use crate::messages::{Challenge, Change, Hello, Order, Response, Verdict};

const PATIENCE: Duration = Duration::from_secs(120);
/// A key file starts with a line of JSON, padded to this.
const HEAD_BYTES: usize = 4096;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ClientConfig {
    pub name: String,
    pub address: String,
    pub server_key: PublicKey,
    /// An operator's key, or a capture device's.
    pub key: Option<PathBuf>,
}

#[derive(Serialize, Deserialize)]
struct Head {
    server: String,
    account: String,
}

/// A client of one login server. Its calls block.
pub struct Client {
    settings: ClientConfig,
    capture: Option<CaptureKey>,
    endpoint: Endpoint,
    runtime: Runtime,
}

/// The server offered another scheme than was asked for, or none, or its proof does not hold.
#[derive(Debug, thiserror::Error)]
#[error("the server's message is not valid")]
struct InvalidChallenge;

fn unusable(error: veilmatch_login::Error) -> Error {
    match error {
        veilmatch_login::Error::Input(cause) => Error::input(cause),
        veilmatch_login::Error::Invalid => Error::peer(InvalidChallenge),
    }
}

/// A device's key file, read as far as the end of its label.
struct KeyFile<'a> {
    path: &'a Path,
    start: [u8; HEAD_BYTES + Device::LABEL_BYTES],
    rest: File,
}

impl<'a> KeyFile<'a> {
    fn open(path: &'a Path) -> Result<Self> {
        let mut rest = File::open(path).map_err(|error| files::input_error(path, error))?;
        let mut start = [0; _];
        rest.read_exact(&mut start)
            .map_err(|error| match error.kind() {
                ErrorKind::UnexpectedEof => {
                    files::input_error(path, "the device key is damaged, or is not one")
                }
                _ => files::input_error(path, error),
            })?;
        Ok(Self { path, start, rest })
    }

    fn head(&self) -> Result<Head> {
        serde_json::from_slice(&self.start[..HEAD_BYTES])
            .map_err(|_| files::input_error(self.path, "the device key is damaged"))
    }

    fn device(&self) -> Result<Device<'_>> {
        Device::new(&self.start[HEAD_BYTES..]).map_err(|error| files::input_error(self.path, error))
    }
}

impl Client {
    /// Reads a `client.toml` or an `operator.toml`. It contacts nobody.
    pub fn open(config_path: &Path) -> Result<Self> {
        let settings: ClientConfig = config::read(config_path)?;
        let key = settings
            .key
            .as_ref()
            .map(|key| SecretKey::load(&config::beside(config_path, key)))
            .transpose()?;
        let capture = key.as_ref().map(|key| CaptureKey::new(&key.signing_seed()));
        Ok(Self {
            endpoint: Endpoint::new(&key.unwrap_or_else(SecretKey::generate)),
            settings,
            capture,
            runtime: process::client_runtime()?,
        })
    }

    /// The policy that a device key was made under.
    pub fn policy_of(device_key: &Path) -> Result<Policy> {
        Ok(KeyFile::open(device_key)?.device()?.policy())
    }

    /// Arithmetic stays outside this, since it would hold up other threads' connections.
    fn wait<T>(&self, talking: impl Future<Output = Result<T>>) -> Result<T> {
        let silent = |_| Error::unavailable(format!("{} does not answer", self.settings.address));
        self.runtime.block_on(async {
            tokio::time::timeout(PATIENCE, talking)
                .await
                .map_err(silent)?
        })
    }

    fn connect(&self) -> Result<Connection> {
        self.wait(Connection::open(
            &self.endpoint,
            &self.settings.address,
            self.settings.server_key,
        ))
    }

    /// Asks for a challenge, which is answered on the same connection.
    fn greet<'a>(&'a self, hello: &'a Hello) -> Result<(Connection, Context<'a>, Challenge)> {
        let mut connection = self.connect()?;
        let challenge: Challenge = self.wait(connection.post("/v1/challenge", hello))?;
        let context = Context {
            server: &self.settings.name,
            account: &hello.account,
            nonce: challenge.nonce.0,
            channel: connection.channel,
        };
        Ok((connection, context, challenge))
    }

    fn respond(&self, mut connection: Connection, message: Vec<u8>) -> Result<Verdict> {
        let message = Bytes(message.into());
        self.wait(connection.post("/v1/response", &Response { message }))
    }

    /// What the server takes.
    pub fn policy(&self) -> Result<Policy> {
        self.wait(self.connect()?.get("/v1/policy"))
    }

    /// Enrols with an operator's token, and writes the device's key to a new file.
    pub fn enrol(
        &self,
        account: &str,
        token: &str,
        device_key: &Path,
        sample: Sample<'_>,
        model: Option<&str>,
        scheme: Option<Scheme>,
    ) -> Result<()> {
        if device_key.exists() {
            return Err(files::already_exists(device_key));
        }
        let hello = Hello {
            account: account.to_owned(),
            token: Some(token.to_owned()),
            scheme,
            model: model.map(str::to_owned),
        };
        let (connection, context, challenge) = self.greet(&hello)?;
        let Some((offered, policy, invitation)) = challenge.enrolment else {
            return Err(Error::peer(InvalidChallenge));
        };
        if scheme.is_some_and(|asked| asked != offered) {
            return Err(Error::peer(InvalidChallenge));
        }
        let centre = challenge.centre;
        let (key, upload) = Device::enrol(
            offered,
            Terms { policy, centre },
            &context,
            &invitation,
            (sample, self.capture.as_ref()),
            &mut Prg::from_os(),
        )
        .map_err(unusable)?;
        // The key is on disk before the token is spent, so that a crash cannot strand the account.
        let mut head = serde_json::to_vec(&Head {
            server: self.settings.name.clone(),
            account: account.to_owned(),
        })
        .expect("plain data");
        head.resize(HEAD_BYTES, b' ');
        files::write_with(device_key, false, |file| {
            file.write_all(&head)?;
            file.write_all(&key)
        })?;
        match self.respond(connection, upload) {
            Err(Error::Unavailable(cause)) => Err(Error::unavailable(format!(
                "{cause}. Try to log in; if that fails, remove {} and enrol again",
                device_key.display()
            ))),
            Err(refusal) => {
                std::fs::remove_file(device_key).ok();
                Err(refusal)
            }
            Ok(_) => Ok(()),
        }
    }

    /// Logs in once.
    pub fn verify(
        &self,
        device_key: &Path,
        sample: Sample<'_>,
        model: Option<&str>,
    ) -> Result<Verdict> {
        let file = KeyFile::open(device_key)?;
        let device = file.device()?;
        let Head { server, account } = file.head()?;
        if server != self.settings.name {
            return Err(files::input_error(
                device_key,
                format!("this key is for the server {server}"),
            ));
        }
        let hello = Hello {
            account,
            token: None,
            scheme: None,
            model: model.map(str::to_owned),
        };
        let (connection, context, _) = self.greet(&hello)?;
        let message = device.login_from(
            &file.rest,
            &context,
            (sample, self.capture.as_ref()),
            &mut Prg::from_os(),
        );
        self.respond(connection, message.map_err(unusable)?)
    }

    /// Changes an account, as an operator. An invitation gives its token.
    pub fn change(&self, account: &str, change: Change) -> Result<Option<String>> {
        let account = account.to_owned();
        let order = Order { account, change };
        self.wait(self.connect()?.post("/v1/accounts", &order))
    }

    /// The keys that check the server's tokens, as a JWK set.
    pub fn token_keys(&self) -> Result<serde_json::Value> {
        self.wait(self.connect()?.get("/.well-known/jwks.json"))
    }
}
