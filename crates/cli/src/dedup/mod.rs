//! `veilmatch dedup`.

pub mod arguments;
pub mod backend;
mod client;
mod courier;
mod init;
mod report;
mod review;
mod run;
mod sealed_file;
mod station;
mod upload;

use std::io::{self, Write};
use std::path::PathBuf;

use clap::Subcommand;
use veilmatch::dedup::service::maintenance::Restored;
use veilmatch::dedup::service::{ServeOptions, maintenance};
use veilmatch::node::keys::PublicKey;
use veilmatch::node::process;

use self::backend::BackendChoice;
use self::init::Init;
use self::run::Run;
use crate::failure::Failure;

#[derive(Subcommand)]
pub enum Command {
    /// Find who enrolled twice in some files, running all three parties in this process.
    ///
    /// Each person is checked against all who were enrolled before, and enrolled if unique. This is
    /// the real protocol, but one process holds all three shares, so it protects nothing: use it for
    /// trying and testing.
    Run(Run),
    /// Make keys and configuration: for a whole cluster on this machine, or for one member of a real one.
    Init(Init),
    /// Run one of the three nodes, or one shard of it.
    Serve {
        /// The node's configuration file.
        #[arg(long, value_name = "FILE")]
        config: PathBuf,
        /// Which of the node's shards to run, from 0. The cluster file says how many there are.
        #[arg(long, value_name = "I", default_value_t = 0)]
        shard: usize,
        /// Listen here, not where the files say.
        #[arg(long, value_name = "HOST:PORT")]
        listen: Option<String>,
        #[command(flatten)]
        backend: BackendChoice,
    },
    #[command(flatten)]
    Station(station::Command),
    /// Put a backup in place of a stopped node's data. All three nodes must restore the same step.
    Restore {
        /// The node's configuration file.
        #[arg(long, value_name = "FILE")]
        config: PathBuf,
        /// This node's backup.
        backup: PathBuf,
    },
    /// Copy a stopped node's data to an empty store, as from SQLite to PostgreSQL or back.
    Move {
        /// A configuration file that names the store which has the data.
        #[arg(long, value_name = "FILE")]
        from: PathBuf,
        /// A configuration file that names the new store.
        #[arg(long, value_name = "FILE")]
        to: PathBuf,
    },
    /// Check that this machine's NVIDIA cards give the CPU's results, to the bit.
    Selftest,
    /// Approve rebuilding a lost node from the other two. Both surviving operators run this.
    Repair {
        /// Your own node's configuration file.
        #[arg(long, value_name = "FILE")]
        config: PathBuf,
        /// The node to rebuild.
        #[arg(long, value_name = "N")]
        node: u16,
        /// Its public key, which you have confirmed with its operator.
        #[arg(long)]
        key: PublicKey,
    },
}

impl Command {
    pub fn run(self) -> Result<(), Failure> {
        match self {
            Self::Run(run) => run.run(),
            Self::Init(init) => init.run(),
            Self::Serve {
                config,
                shard,
                listen,
                backend,
            } => {
                process::log_to_stderr();
                Ok(veilmatch::dedup::service::serve(
                    &config,
                    ServeOptions {
                        shard,
                        listen,
                        backend: backend.backend,
                    },
                )?)
            }
            Self::Station(command) => command.run(),
            Self::Restore { config, backup } => {
                let restored = maintenance::restore(&config, &backup)?;
                Ok(writeln!(io::stdout(), "{}", describe(restored))?)
            }
            Self::Move { from, to } => {
                maintenance::move_store(&from, &to)?;
                Ok(writeln!(
                    io::stdout(),
                    "Copied and checked. Once the node runs on the new store, erase the old one."
                )?)
            }
            Self::Selftest => backend::selftest(),
            Self::Repair { config, node, key } => {
                maintenance::approve_repair(&config, node, key)?;
                Ok(writeln!(
                    io::stdout(),
                    "Approved. Node {node} is rebuilt once the other operator approves too.\n\
                     If it lost its data folder, every sealed file that is not yet submitted must be sealed again; \
                     `status` will say so."
                )?)
            }
        }
    }
}

fn describe(restored: Restored) -> String {
    let since = match restored {
        Restored::Kept { deletions, unsigned: 0 } => {
            format!("The quota counts and {deletions} deletions since the backup will be applied again.")
        }
        Restored::Kept { deletions, unsigned } => format!(
            "The quota counts and {deletions} deletions since the backup will be applied again. {unsigned} more \
             deletions carry no administrator's signature: those people will be back, so delete them again."
        ),
        Restored::Lost => "This node no longer has the deletions and quota counts since the backup. Unless another \
             node has them, people deleted since will be back and quotas refunded, so delete those people again."
            .to_owned(),
    };
    format!(
        "Restored. {since}\nEvery sealed file must be sealed again, after its station has run `status`."
    )
}
