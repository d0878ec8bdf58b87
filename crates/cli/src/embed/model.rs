//! dlib's face model, in a Python process. `python/veilmatch/photos.py` is the other end.

use std::env;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};

use serde::Deserialize;

use crate::failure::Failure;

const ADVICE: &str = "photographs need the Python package: pip install 'veilmatch[photos]'";

/// What the model makes of a photograph.
#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Finding {
    Face(Vec<f32>),
    Unusable(String),
}

pub struct Model {
    process: Child,
    requests: ChildStdin,
    replies: BufReader<ChildStdout>,
}

impl Model {
    /// Starts the Python that `VEILMATCH_PYTHON` names, or else the one on `PATH`.
    pub fn start() -> Result<Self, Failure> {
        let python = env::var_os("VEILMATCH_PYTHON").unwrap_or_else(|| "python3".into());
        let missing = || Failure::Input(format!("{ADVICE} (tried {})", python.display()));
        // -P keeps files in the working folder from being imported.
        let mut process = Command::new(&python)
            .args(["-P", "-m", "veilmatch.photos"])
            .env("OPENBLAS_NUM_THREADS", "1")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .map_err(|_| missing())?;
        let mut model = Self {
            requests: process.stdin.take().expect("it is piped"),
            replies: BufReader::new(process.stdout.take().expect("it is piped")),
            process,
        };
        if model.reply().as_deref() != Some("ready\n") {
            return Err(missing());
        }
        Ok(model)
    }

    /// A photograph that ends the process is unusable, and a new process takes over.
    pub fn find_face(&mut self, photograph: &[u8]) -> Result<Finding, Failure> {
        if let Some(finding) = self.ask(photograph) {
            return Ok(finding);
        }
        *self = Self::start()?;
        Ok(Finding::Unusable(
            "the face model stopped while reading it".to_owned(),
        ))
    }

    fn ask(&mut self, photograph: &[u8]) -> Option<Finding> {
        writeln!(self.requests, "{}", photograph.len()).ok()?;
        self.requests.write_all(photograph).ok()?;
        serde_json::from_str(&self.reply()?).ok()
    }

    fn reply(&mut self) -> Option<String> {
        let mut line = String::new();
        self.replies.read_line(&mut line).ok()?;
        Some(line)
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        self.process.kill().ok();
        self.process.wait().ok();
    }
}
