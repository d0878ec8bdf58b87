//! Reaching a PostgreSQL server: over TLS alone, and only one that keeps a store's promises.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use postgres::config::SslMode;
use postgres::error::SqlState;
use postgres::{Client, Config};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use tokio_postgres_rustls::MakeRustlsConnect;
use zeroize::Zeroizing;

use super::error::PostgresError;
use crate::files::input_error;
use crate::store::settings::{Access, PostgresSettings};
use crate::{Error, Result};

/// How long a server may be silent before it is taken for dead.
const SILENCE: Duration = Duration::from_secs(10);
/// The longest `archive_timeout` that is accepted, in seconds.
const LONGEST_SEGMENT: u32 = 3600;
/// What a server says while it starts, recovers, stops or is full.
const NOT_READY: [SqlState; 4] = [
    SqlState::CANNOT_CONNECT_NOW,
    SqlState::ADMIN_SHUTDOWN,
    SqlState::CRASH_SHUTDOWN,
    SqlState::TOO_MANY_CONNECTIONS,
];

impl PostgresSettings {
    /// Fails with [`Error::Unavailable`] if the server is not up, or not ready for clients.
    pub(super) fn connect(&self, access: Access) -> Result<Client> {
        let mut server: Config = without_tls_options(&self.url)
            .parse()
            .map_err(|error| Error::input(format!("postgres.url: {}", Error::from(error))))?;
        let password = std::fs::read_to_string(&self.password_file).map(Zeroizing::new);
        let password = password.map_err(|error| input_error(&self.password_file, error))?;
        server
            .password(password.trim_end_matches(['\r', '\n']))
            .ssl_mode(SslMode::Require)
            .application_name("veilmatch");
        server
            .connect_timeout(SILENCE)
            .tcp_user_timeout(3 * SILENCE)
            .keepalives_idle(SILENCE)
            .keepalives_interval(SILENCE / 5)
            .keepalives_retries(5);
        let mut client = server
            .connect(MakeRustlsConnect::new(self.tls()?))
            .map_err(connection_error)?;
        // The server's own keep-alives free the lock of a writer whose host has died. Its time limits
        // would end the session of one that lives, and some of them are only in later versions.
        client.batch_execute(
            "SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 2; SET tcp_keepalives_count = 5;
             SET jit = off;
             SELECT set_config(name, '0', false) FROM pg_settings WHERE name IN (
                'statement_timeout', 'transaction_timeout', 'idle_session_timeout', 'idle_in_transaction_session_timeout'
             );
             SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'",
        ).map_err(connection_error)?;
        if access == Access::Read {
            client.batch_execute("SET default_transaction_read_only = on")?;
            return Ok(client);
        }
        self.check_server(&mut client)?;
        // A writer that has only just left may hold the lock a moment longer.
        let lock = "BEGIN; SET LOCAL lock_timeout = '2s';
            SELECT pg_advisory_lock(hashtext('veilmatch'), hashtext(coalesce(current_schema(), ''))); COMMIT";
        match client.batch_execute(lock) {
            Err(error) if error.code() == Some(&SqlState::LOCK_NOT_AVAILABLE) => {
                Err(Error::storage(PostgresError::InUse))
            }
            Err(error) => Err(error.into()),
            Ok(()) => Ok(client),
        }
    }

    fn tls(&self) -> Result<ClientConfig> {
        let mut roots = RootCertStore::empty();
        for certificate in
            CertificateDer::pem_file_iter(&self.ca).map_err(|error| input_error(&self.ca, error))?
        {
            let certificate = certificate.map_err(|error| input_error(&self.ca, error))?;
            roots
                .add(certificate)
                .map_err(|error| input_error(&self.ca, error))?;
        }
        if roots.is_empty() {
            return Err(input_error(&self.ca, "it holds no PEM certificate"));
        }
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let versions =
            ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        Ok(versions
            .expect("the provider has TLS 1.3")
            .with_root_certificates(roots)
            .with_no_client_auth())
    }

    fn check_server(&self, client: &mut Client) -> Result<()> {
        let recovery = client
            .query_one("SELECT pg_is_in_recovery()", &[])
            .map_err(connection_error)?;
        if recovery.try_get(0)? {
            return Err(Error::unavailable(PostgresError::Recovering));
        }
        let row = client.query_one(
            "SELECT current_setting('fsync')::bool,
             current_setting('wal_recycle')::bool OR current_setting('wal_keep_size') <> '0', setting::int
             FROM pg_settings WHERE name = 'archive_timeout'",
            &[],
        )?;
        let is_durable: bool = row.try_get(0)?;
        let keeps_segments: bool = row.try_get(1)?;
        let segment_seconds: i32 = row.try_get(2)?;
        let is_bounded =
            !keeps_segments && (1..=LONGEST_SEGMENT).contains(&segment_seconds.cast_unsigned());
        if !is_durable {
            Err(Error::input(
                "PostgreSQL has fsync off, so it could lose people who were told they are enrolled",
            ))
        } else if !is_bounded && !self.allow_unbounded_log {
            Err(Error::input(format!(
                "PostgreSQL's log could keep deleted shares indefinitely; set wal_recycle = off, wal_keep_size = 0 and \
                 archive_timeout to between 1 and {LONGEST_SEGMENT} seconds"
            )))
        } else {
            Ok(())
        }
    }
}

/// The connection always has the checks of `sslmode=verify-full`, against the configured authorities.
/// The client library knows neither that mode nor `sslrootcert`, which providers put in their URLs.
fn without_tls_options(url: &str) -> String {
    let is_kept =
        |option: &&str| !option.starts_with("sslmode=") && !option.starts_with("sslrootcert=");
    match url.split_once('?') {
        Some((place, query)) => {
            let options: Vec<_> = query.split('&').filter(is_kept).collect();
            format!("{place}?{}", options.join("&"))
        }
        None => url.split(' ').filter(is_kept).collect::<Vec<_>>().join(" "),
    }
}

/// Tells a server that may yet come up from one that has refused these settings.
fn connection_error(error: postgres::Error) -> Error {
    let source = std::error::Error::source(&error);
    let may_pass = match source.and_then(|source| source.downcast_ref::<io::Error>()) {
        // TLS gives a certificate that does not verify as invalid data.
        Some(failure) => failure.kind() != io::ErrorKind::InvalidData,
        None => error.is_closed() || error.code().is_some_and(|code| NOT_READY.contains(code)),
    };
    if may_pass {
        return Error::unavailable(PostgresError::from(error));
    }
    error.into()
}
