//! `veilmatch login`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use clap::builder::TypedValueParser;
use clap::{Args, Subcommand};
use serde_json::json;
use veilmatch::kernels::threads;
use veilmatch::login::service::{Change, Client};
use veilmatch::login::{LocalLogin, Policy, Scheme, Terms};
use veilmatch::node::process;
use veilmatch::templates::Profile;
use veilmatch::templates::iris::{Layout, Rules};

use crate::capture::{Capture, CaptureReading};
use crate::choice::one_of;
use crate::eye_rules::EyeRules;
use crate::failure::{Failure, in_file};
use crate::output::{Format, progress};

fn scheme_parser() -> impl TypedValueParser<Value = Scheme> {
    one_of([
        ("ristretto", Scheme::Ristretto),
        ("pairing", Scheme::Pairing),
        ("lattice", Scheme::Lattice),
    ])
}

#[derive(Subcommand)]
pub enum Command {
    /// Enrol one template and log in once with each probe, running both sides in this process.
    ///
    /// This is the real protocol, but one process holds both sides' keys, so it protects nothing:
    /// use it for trying and testing.
    Run {
        /// The embedding or iris template to enrol.
        #[arg(long, value_name = "FILE")]
        template: PathBuf,
        /// The embeddings, or iris templates one a line, to log in with.
        #[arg(long, value_name = "FILE")]
        probes: PathBuf,
        /// Ristretto, the default, and pairing take embeddings, and lattice takes irises.
        #[arg(long, value_parser = scheme_parser())]
        scheme: Option<Scheme>,
        #[command(flatten)]
        reading: CaptureReading,
        #[command(flatten)]
        format: Format,
        #[command(flatten)]
        terms: TermArguments,
    },
    /// Make a server's keys and configuration: from --profile, for faces with --length, or for irises with --layout.
    Init {
        /// The folder to write to. Nothing in it is overwritten.
        #[arg(value_name = "DIR")]
        folder: PathBuf,
        /// The server's name, which proofs are bound to and tokens carry.
        #[arg(long, default_value = "localhost")]
        name: String,
        /// Where devices reach the server.
        #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:7600")]
        address: String,
        /// How many entries an embedding has.
        #[arg(long, required_unless_present_any = ["layout", "profile"], conflicts_with_all = ["EyeRules", "profile"])]
        length: Option<usize>,
        #[command(flatten)]
        terms: TermArguments,
    },
    /// Run the server.
    Serve {
        /// The server's configuration file.
        #[arg(long, value_name = "FILE")]
        config: PathBuf,
    },
    /// Enrol this device, with an operator's token.
    #[command(alias = "enrol")]
    Enroll {
        #[command(flatten)]
        device: DeviceArguments,
        /// The account that the token is for.
        #[arg(long)]
        account: String,
        /// What `login invite` printed.
        #[arg(long)]
        token: String,
        /// By default ristretto for faces, and lattice for irises.
        #[arg(long, value_parser = scheme_parser())]
        scheme: Option<Scheme>,
    },
    /// Log in, and print the token if that is accepted. A rejection exits with status 3.
    Verify(DeviceArguments),
    /// As an operator, print a token that enrols an account once, within a week.
    Invite(OperatorArguments),
    /// As an operator, clear an account's failed attempts.
    Unlock(OperatorArguments),
    /// As an operator, refuse an account's logins until it enrols again.
    Revoke(OperatorArguments),
    /// As an operator, erase an account.
    Delete(OperatorArguments),
    /// Print the keys that check the server's tokens, as a JWK set.
    Keys {
        /// A client's configuration file.
        #[arg(long, value_name = "FILE")]
        config: PathBuf,
    },
}

#[derive(Args)]
pub struct TermArguments {
    /// A model's settings, as `calibrate --save` writes them, or dlib for that model's raw embeddings.
    #[arg(long, value_name = "FILE|dlib", conflicts_with_all = ["threshold", "layout"])]
    profile: Option<PathBuf>,
    /// Faces: the least cosine similarity; for DeepFace's distance D, pass 1 - D. Irises: the share
    /// of differing bits to stay below, 0.345 by default.
    #[arg(long, value_name = "T", allow_negative_numbers = true)]
    threshold: Option<f64>,
    #[command(flatten)]
    iris: EyeRules,
}

#[derive(Args)]
pub struct DeviceArguments {
    /// The client's configuration file.
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// The device's key file, which `enroll` makes.
    #[arg(long, value_name = "FILE")]
    device: PathBuf,
    /// The model that made the sample. An account records it, and refuses any other.
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
    /// One embedding or iris template.
    #[arg(value_name = "FILE")]
    sample: PathBuf,
    #[command(flatten)]
    reading: CaptureReading,
    #[command(flatten)]
    format: Format,
}

#[derive(Args)]
pub struct OperatorArguments {
    /// The operator's configuration file.
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// The account's name.
    account: String,
    #[command(flatten)]
    format: Format,
}

impl TermArguments {
    /// The profile's terms and model, if there is one.
    fn read_profile(&self) -> Result<Option<(Terms, Option<String>)>, Failure> {
        let Some(path) = &self.profile else {
            return Ok(None);
        };
        let profile = Profile::load(path)?;
        let model = profile.model().map(str::to_owned);
        let terms = match profile {
            Profile::Iris(iris) => Terms::iris(iris.layout, self.iris.rules(iris.threshold))?,
            face => Terms::try_from(face).map_err(|error| in_file(path, error))?,
        };
        Ok(Some((terms, model)))
    }

    fn for_faces(&self, length: usize) -> Result<Terms, Failure> {
        let Some(threshold) = self.threshold else {
            let cause = "faces need --profile, or a --threshold, which depends on the model";
            return Err(Failure::Input(cause.to_owned()));
        };
        Ok(Terms::face(length, threshold, None)?)
    }

    fn for_irises(&self, layout: Layout) -> Result<Terms, Failure> {
        let threshold = match self.threshold {
            Some(threshold) => threshold
                .try_into()
                .map_err(|cause| Failure::Input(format!("the threshold {cause}")))?,
            None => Rules::default().threshold,
        };
        Ok(Terms::iris(layout, self.iris.rules(threshold))?)
    }
}

impl DeviceArguments {
    fn enrol(&self, account: &str, token: &str, scheme: Option<Scheme>) -> Result<(), Failure> {
        let client = Client::open(&self.config)?;
        let capture = self.reading.one_for(&self.sample, client.policy()?)?;
        let model = self.model.as_deref();
        client.enrol(
            account,
            token,
            &self.device,
            capture.sample(),
            model,
            scheme,
        )?;
        let key_file = self.device.display();
        Ok(self.format.result(
            &json!({"account": account, "status": "enrolled"}),
            &format!("{account} is enrolled. Keep {key_file} on this device."),
        )?)
    }

    fn verify(&self) -> Result<(), Failure> {
        let policy = Client::policy_of(&self.device)?;
        let capture = self.reading.one_for(&self.sample, policy)?;
        let client = Client::open(&self.config)?;
        let verdict = client.verify(&self.device, capture.sample(), self.model.as_deref())?;
        let text = match &verdict.token {
            Some(token) => format!("accepted\n{token}"),
            None => "rejected".to_owned(),
        };
        self.format.result(&verdict, &text)?;
        if !verdict.accepted {
            return Err(Failure::Rejected);
        }
        Ok(())
    }
}

impl OperatorArguments {
    fn change(self, change: Change, done: &str) -> Result<(), Failure> {
        let token = Client::open(&self.config)?.change(&self.account, change)?;
        let text = token
            .clone()
            .unwrap_or(format!("{} is {done}.", self.account));
        Ok(self.format.result(
            &json!({"account": self.account, "status": done, "token": token}),
            &text,
        )?)
    }
}

impl Command {
    pub fn run(self) -> Result<(), Failure> {
        match self {
            Self::Run {
                template,
                probes,
                scheme,
                reading,
                format,
                terms,
            } => run(&template, &probes, scheme, &reading, format, &terms),
            Self::Init {
                folder,
                name,
                address,
                length,
                terms,
            } => {
                let (terms, model) = match terms.read_profile()? {
                    Some(profiled) => profiled,
                    None if let Some(layout) = terms.iris.layout => {
                        (terms.for_irises(layout)?, None)
                    }
                    None => (terms.for_faces(length.unwrap_or(0))?, None),
                };
                let policy = terms.policy;
                veilmatch::login::service::init(&folder, &name, &address, terms, model.as_deref())?;
                let first = if matches!(policy, Policy::Face { .. }) {
                    "Start"
                } else {
                    "Put a capture device's key under capture_devices, then start"
                };
                Ok(writeln!(
                    io::stdout(),
                    "{first} the server:\n  veilmatch login serve --config {}/server.toml",
                    folder.display()
                )?)
            }
            Self::Serve { config } => {
                process::log_to_stderr();
                Ok(veilmatch::login::service::serve(&config)?)
            }
            Self::Enroll {
                device,
                account,
                token,
                scheme,
            } => device.enrol(&account, &token, scheme),
            Self::Verify(device) => device.verify(),
            Self::Invite(arguments) => arguments.change(Change::Invite, "invited"),
            Self::Unlock(arguments) => arguments.change(Change::Unlock, "unlocked"),
            Self::Revoke(arguments) => arguments.change(Change::Revoke, "revoked"),
            Self::Delete(arguments) => arguments.change(Change::Delete, "deleted"),
            Self::Keys { config } => Ok(writeln!(
                io::stdout(),
                "{}",
                Client::open(&config)?.token_keys()?
            )?),
        }
    }
}

fn run(
    template: &Path,
    probes: &Path,
    scheme: Option<Scheme>,
    reading: &CaptureReading,
    format: Format,
    arguments: &TermArguments,
) -> Result<(), Failure> {
    let (enrolled, terms) = if let Some((terms, _)) = arguments.read_profile()? {
        (reading.one_for(template, terms.policy)?, terms)
    } else {
        let enrolled = reading.one(
            template,
            scheme == Some(Scheme::Lattice),
            arguments.iris.layout,
        )?;
        let terms = match &enrolled {
            Capture::Face(vector) => arguments.for_faces(vector.len())?,
            Capture::Iris(eye) => arguments.for_irises(eye.layout())?,
        };
        (enrolled, terms)
    };
    let policy = terms.policy;
    let scheme = scheme.unwrap_or(policy.default_scheme());
    policy.check(scheme)?;
    let probes = reading.probes_for(probes, policy)?;
    let login = LocalLogin::enrol(scheme, terms, enrolled.sample())
        .map_err(|error| in_file(template, error))?;
    if let Policy::Face {
        threshold,
        centre_hash,
        ..
    } = policy
    {
        let centred = if centre_hash.is_some() {
            "centred "
        } else {
            ""
        };
        format.remark(&format!(
            "A probe is accepted where the {centred}cosine similarity (not distance) is at least {threshold}.\n"
        ))?;
    }
    format.remark("PROBE  ACCEPTED")?;
    let bar = progress(probes.len(), "logins");
    let mut rows = 0..;
    for probes in probes.chunks(4 * threads::cores()) {
        let outcomes = threads::map(probes, |probe| login.attempt(probe.sample()));
        for (accepted, probe) in outcomes.into_iter().zip(&mut rows) {
            let accepted = accepted?;
            let text = format!("{probe:<5}  {}", if accepted { "yes" } else { "no" });
            bar.suspend(|| format.result(&Line { probe, accepted }, &text))?;
        }
        bar.inc(probes.len() as u64);
    }
    Ok(())
}

#[derive(serde::Serialize)]
struct Line {
    probe: usize,
    accepted: bool,
}
