//! TOML files.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::files::input_error;
use crate::{Error, Result};

fn read_text(path: &Path) -> Result<String> {
    std::fs::read_to_string(path).map_err(|error| input_error(path, error))
}

/// The message gives the line but does not quote it, in case the file holds a key.
fn parse<T: DeserializeOwned>(path: &Path, text: &str) -> Result<T> {
    let error = match toml::from_str(text) {
        Ok(value) => return Ok(value),
        Err(error) => error,
    };
    let span = error.span().unwrap_or_default();
    if span.is_empty() {
        return Err(input_error(path, error.message()));
    }
    let before = text.bytes().take(span.start);
    let line = 1 + before.filter(|&byte| byte == b'\n').count();
    Err(Error::input(format!(
        "{}, line {line}: {}",
        path.display(),
        error.message()
    )))
}

/// Reads a TOML file.
pub fn read<T: DeserializeOwned>(path: &Path) -> Result<T> {
    parse(path, &read_text(path)?)
}

/// A value as TOML, under a comment.
pub fn to_text(comment: &str, value: &impl Serialize) -> String {
    format!(
        "# {comment}\n{}",
        toml::to_string(value).expect("configuration is made of tables")
    )
}

/// A path that a configuration file gives, which is relative to that file.
pub fn beside(config: &Path, path: &Path) -> PathBuf {
    config.parent().unwrap_or(Path::new("")).join(path)
}

/// The two parts of an address.
pub fn host_and_port(address: &str) -> Result<(&str, u16)> {
    if let Some((host, port)) = address.rsplit_once(':')
        && let Ok(port) = port.parse()
    {
        return Ok((host, port));
    }
    Err(Error::input(format!(
        "the address {address} must be a host and a port, as in host.example:7400"
    )))
}

/// Where to listen in order to be reached at `address`: on loopback if it is there, and otherwise
/// on every interface of its family.
pub fn listen_address(address: &str) -> Result<String> {
    let (host, port) = host_and_port(address)?;
    Ok(match address.parse::<SocketAddr>() {
        Ok(known) if known.ip().is_loopback() => address.to_owned(),
        Ok(SocketAddr::V6(_)) => format!("[::]:{port}"),
        _ if host == "localhost" => address.to_owned(),
        _ => format!("0.0.0.0:{port}"),
    })
}

/// A file whose edits take effect without a restart.
pub struct Watched<T> {
    path: PathBuf,
    last: Mutex<Option<(String, Arc<T>)>>,
}

impl<T: DeserializeOwned> Watched<T> {
    /// Watches this file.
    pub fn new(path: PathBuf) -> Self {
        Self {
            path,
            last: Mutex::new(None),
        }
    }

    /// What the file says now. While it is unreadable this fails, rather than go on trusting
    /// someone whom the edit was meant to remove.
    pub fn current(&self) -> Result<Arc<T>> {
        let text = read_text(&self.path)?;
        let mut last = self.last.lock().unwrap_or_else(PoisonError::into_inner);
        match &*last {
            Some((known, value)) if *known == text => Ok(value.clone()),
            _ => {
                let value = Arc::new(parse(&self.path, &text)?);
                Ok(last.insert((text, value)).1.clone())
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_service_listens_no_more_widely_than_its_address_needs() {
        let listens = [
            "[::1]:7",
            "localhost:7",
            "[2001:db8::1]:7",
            "host.example:7",
            "host:abc",
        ]
        .map(|address| listen_address(address).unwrap_or_default());
        assert_eq!(
            listens,
            ["[::1]:7", "localhost:7", "[::]:7", "0.0.0.0:7", ""]
        );
    }
}
