//! Reading what a login takes: embeddings or iris templates.

use std::path::Path;

use clap::Args;
use veilmatch::kernels::Secret;
use veilmatch::login::{Policy, Sample};
use veilmatch::templates::embedding::{Embeddings, MetricKind};
use veilmatch::templates::iris::{Layout, Template, read_eyes};

use crate::columns::ColumnArguments;
use crate::embeddings::{admit_each, read_embeddings, read_probes};
use crate::eye_rules::MaskReading;
use crate::failure::{Failure, in_file};

pub enum Capture {
    Face(Secret<f64>),
    Iris(Template),
}

impl Capture {
    pub fn sample(&self) -> Sample<'_> {
        match self {
            Self::Face(vector) => Sample::Face(vector),
            Self::Iris(eye) => Sample::Iris(eye),
        }
    }
}

#[derive(Args)]
pub struct CaptureReading {
    #[command(flatten)]
    columns: ColumnArguments,
    #[command(flatten)]
    masks: MaskReading,
}

impl CaptureReading {
    /// A file's only embedding, or its only iris, of a layout that is given or recognised.
    pub fn one(
        &self,
        path: &Path,
        is_iris: bool,
        layout: Option<Layout>,
    ) -> Result<Capture, Failure> {
        if is_iris {
            return only(path, self.eyes(path, layout)?);
        }
        only(
            path,
            faces(&read_embeddings(path, &self.columns, MetricKind::Cosine)?),
        )
    }

    /// A file's only capture, which must be fit for a policy.
    pub fn one_for(&self, path: &Path, policy: Policy) -> Result<Capture, Failure> {
        let layout = if let Policy::Iris { layout, .. } = policy {
            Some(layout)
        } else {
            None
        };
        let capture = self.one(path, layout.is_some(), layout)?;
        policy
            .admit(capture.sample())
            .map_err(|error| in_file(path, error))?;
        Ok(capture)
    }

    /// A file's captures, each fit for a policy.
    pub fn probes_for(&self, path: &Path, policy: Policy) -> Result<Vec<Capture>, Failure> {
        match policy {
            Policy::Face { length, .. } => {
                let probes = read_probes(path, &self.columns, MetricKind::Cosine, length)?;
                admit_each(&probes, |probe| policy.admit(Sample::Face(probe)))?;
                Ok(faces(&probes))
            }
            Policy::Iris { layout, .. } => {
                let eyes = self.eyes(path, Some(layout))?;
                for (row, eye) in eyes.iter().enumerate() {
                    policy
                        .admit(eye.sample())
                        .map_err(|error| in_file(path, format!("row {row}: {error}")))?;
                }
                Ok(eyes)
            }
        }
    }

    fn eyes(&self, path: &Path, layout: Option<Layout>) -> Result<Vec<Capture>, Failure> {
        Ok(read_eyes(path, self.masks.options(layout))?
            .into_iter()
            .map(Capture::Iris)
            .collect())
    }
}

fn faces(embeddings: &Embeddings) -> Vec<Capture> {
    embeddings.rows().map(Capture::Face).collect()
}

fn only(path: &Path, captures: Vec<Capture>) -> Result<Capture, Failure> {
    match <[_; 1]>::try_from(captures) {
        Ok([only]) => Ok(only),
        Err(all) => Err(in_file(
            path,
            format!("it holds {} templates, where one is needed", all.len()),
        )),
    }
}
