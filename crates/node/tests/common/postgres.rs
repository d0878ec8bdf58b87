//! A real PostgreSQL server in a scratch folder, with TLS and a password.
#![allow(dead_code, reason = "each test file uses its own part")]

use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::process::Command;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;

pub struct Server {
    folder: TempDir,
    programs: PathBuf,
    /// What every command is run through.
    prefix: Vec<String>,
    host: String,
    port: u16,
}

/// An authority's certificate, and a certificate and key for `host` that it vouches for.
pub fn certificates(host: &str) -> [String; 3] {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority
        .distinguished_name
        .push(DnType::CommonName, "test authority");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let server = CertificateParams::new([host.to_owned()])
        .unwrap()
        .signed_by(&key, &authority)
        .unwrap();
    [authority.pem(), server.pem(), key.serialize_pem()]
}

fn programs() -> Option<PathBuf> {
    let debian = fs::read_dir("/usr/lib/postgresql")
        .into_iter()
        .flatten()
        .map(|version| version.unwrap().path().join("bin"));
    let initdb = std::env::split_paths(&std::env::var_os("PATH")?)
        .chain(debian)
        .find_map(|folder| folder.join("initdb").canonicalize().ok());
    initdb?.parent().map(Path::to_owned)
}

impl Server {
    pub fn on_loopback() -> Option<Self> {
        let port = std::net::TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap()
            .port();
        Self::start("127.0.0.1", port, Vec::new())
    }

    /// None, with a visible skip, where PostgreSQL is not installed. In CI that is a failure.
    pub fn start(host: &str, port: u16, mut prefix: Vec<String>) -> Option<Self> {
        let Some(programs) = programs() else {
            assert!(
                std::env::var_os("CI").is_none(),
                "PostgreSQL is not installed"
            );
            writeln!(std::io::stderr(), "SKIPPED: PostgreSQL is not installed").ok();
            return None;
        };
        let folder = tempfile::tempdir().unwrap();
        let owner = (folder.path().metadata().unwrap().uid() == 0).then_some(NOBODY);
        let as_owner = owner.map(|id| format!("setpriv --reuid={id} --regid={id} --clear-groups"));
        prefix.extend(
            as_owner
                .iter()
                .flat_map(|words| words.split(' ').map(str::to_owned)),
        );
        let server = Self {
            folder,
            programs,
            prefix,
            host: host.to_owned(),
            port,
        };
        let put = |name: &str, text: &str| {
            fs::write(server.path(name), text).unwrap();
            fs::set_permissions(server.path(name), Permissions::from_mode(0o600)).unwrap();
            chown(server.path(name), owner, owner).unwrap();
        };
        chown(server.folder.path(), owner, owner).unwrap();
        server.run("initdb", &["--no-sync", "-U", "admin", "data"]);
        ["ca.pem", "data/server.crt", "data/server.key"]
            .iter()
            .zip(certificates(host))
            .for_each(|(name, text)| put(name, &text));
        put("password", "open sesame\n");
        put(
            "data/pg_hba.conf",
            "local all admin trust\nhost all veilmatch all scram-sha-256\n",
        );
        let sockets = server.folder.path().display();
        put(
            "data/postgresql.conf",
            &format!(
                "listen_addresses = '{host}'\nport = {port}\nunix_socket_directories = '{sockets}'\nssl = on\nwal_recycle = off\narchive_timeout = 600\nmax_prepared_transactions = 1\n"
            ),
        );
        server.resume();
        server.sql(
            "postgres",
            "CREATE ROLE veilmatch LOGIN PASSWORD 'open sesame'",
        );
        Some(server)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn command(&self, program: &str, arguments: &[&str]) -> Command {
        let mut command = Command::new("env");
        command
            .args(&self.prefix)
            .arg(self.programs.join(program))
            .args(arguments)
            .current_dir(self.folder.path());
        command
    }

    fn run(&self, program: &str, arguments: &[&str]) -> String {
        let output = self.command(program, arguments).output().unwrap();
        assert!(
            output.status.success(),
            "{program}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8(output.stdout).unwrap().trim().to_owned()
    }

    pub fn resume(&self) {
        self.run("pg_ctl", &["start", "-D", "data", "-l", "log"]);
    }

    /// Stops it as a crash would, with no checkpoint.
    pub fn crash(&self) {
        self.command("pg_ctl", &["stop", "-D", "data", "-m", "immediate"])
            .output()
            .unwrap();
    }

    /// Runs a statement as the superuser.
    pub fn sql(&self, database: &str, statement: &str) -> String {
        let sockets = self.folder.path().to_str().unwrap();
        let port = self.port.to_string();
        self.run(
            "psql",
            &[
                "-XAt", "-h", sockets, "-p", &port, "-U", "admin", "-d", database, "-c", statement,
            ],
        )
    }

    /// Makes a database, and gives the lines of a `[postgres]` section for it.
    pub fn database(&self, name: &str) -> String {
        self.sql(
            "postgres",
            &format!("CREATE DATABASE {name} OWNER veilmatch"),
        );
        let url = format!("postgresql://veilmatch@{}:{}/{name}", self.host, self.port);
        let ca = self.path("ca.pem");
        let password = self.path("password");
        format!("url = {url:?}\nca = {ca:?}\npassword_file = {password:?}\n")
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.crash();
    }
}

/// Whether any file under a folder has these bytes.
pub fn holds(path: &Path, bytes: &[u8]) -> bool {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().any(|entry| holds(&entry.path(), bytes)),
        Err(_) => fs::read(path)
            .unwrap_or_default()
            .windows(bytes.len())
            .any(|window| window == bytes),
    }
}
