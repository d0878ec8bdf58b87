//! `veilmatch calibrate`.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use clap::{Args, Subcommand};
use serde::Serialize;
use veilmatch_calibrate::{Changes, Goal, Pairs, Rates, Report, plot};
use veilmatch_templates::embedding::{Embeddings, MetricKind};
use veilmatch_templates::read_labels;

use crate::choice::one_of;
use crate::dedup::arguments::{PeopleFiles, RuleArguments};
use crate::failure::{Failure, in_file};
use crate::gate::METRICS;
use crate::output::{Format, progress};

#[derive(Subcommand)]
pub enum Command {
    /// From embeddings, with a label for each row.
    Face {
        /// npy, npz, CSV, TSV, JSON or JSON Lines.
        #[arg(value_name = "FILE")]
        embeddings: PathBuf,
        /// How vectors are compared. Cosine thresholds are similarities, not distances.
        #[arg(long, default_value = "cosine", value_parser = one_of(METRICS))]
        metric: MetricKind,
        /// Also give the rates at this threshold.
        #[arg(long, value_name = "T", allow_negative_numbers = true)]
        threshold: Option<f64>,
        #[command(flatten)]
        common: Common,
    },
    /// From iris captures, with a label for each id.
    Iris {
        #[command(flatten)]
        files: PeopleFiles,
        #[command(flatten)]
        common: Common,
        #[command(flatten)]
        rules: RuleArguments,
    },
}

#[derive(Args)]
pub struct Common {
    /// A CSV that says whose each template is: a column named person or label, or else its last.
    /// For irises the first column is the id.
    #[arg(long, value_name = "FILE")]
    labels: PathBuf,
    /// The wanted chance that a stranger matches anyone in the gallery.
    #[arg(long, value_name = "R", default_value_t = 0.001, value_parser = rate)]
    false_match_rate: f64,
    /// How many people a probe will be compared with.
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..))]
    gallery_size: u64,
    /// Draw the two distributions and the error curves.
    #[arg(long, value_name = "FILE.svg")]
    plot: Option<PathBuf>,
    #[command(flatten)]
    format: Format,
}

fn rate(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|&rate| rate > 0.0 && rate < 1.0)
        .ok_or("expected a number between 0 and 1, such as 0.001")
}

#[derive(Serialize)]
struct Findings {
    #[serde(flatten)]
    report: Report,
    /// At the given threshold, or else the recommended one. Irises are matched exactly.
    quantisation_changes: Option<Changes>,
}

impl Command {
    pub fn run(self) -> Result<(), Failure> {
        let waiting = progress(1, "sample");
        let (common, pairs, threshold, faces) = match self {
            Self::Face { embeddings, metric, threshold, common } => {
                let faces = Embeddings::read(&embeddings)?;
                let labels: Vec<String> =
                    read_labels(&common.labels)?.into_iter().map(|(_, person)| person).collect();
                (
                    common,
                    Pairs::of_faces(&faces, &labels, metric).map_err(|cause| in_file(&embeddings, cause))?,
                    threshold,
                    Some((faces, metric)),
                )
            }
            Self::Iris { files, common, rules } => {
                let pairs = iris_pairs(&files, &rules, &common.labels, common.format)?;
                (common, pairs, Some(rules.rules().threshold.into()), None)
            }
        };
        let report = pairs.report(
            Goal { false_match_rate: common.false_match_rate, gallery_size: common.gallery_size },
            threshold,
        );
        let chosen = report.given.or(report.recommended).map(|rates| rates.threshold);
        let changes = faces
            .zip(chosen)
            .map(|((faces, metric), threshold)| Changes::count(&faces, metric, threshold))
            .transpose()
            .map_err(Failure::Input)?;
        if let Some(path) = &common.plot {
            std::fs::write(path, plot(&pairs, report.recommended.map(|rates| rates.threshold).or(chosen)))
                .map_err(|error| in_file(path, error))?;
        }
        drop(waiting);
        let text = describe(&report, changes.as_ref().zip(chosen));
        Ok(common.format.result(&Findings { report, quantisation_changes: changes }, &text)?)
    }
}

fn iris_pairs(
    files: &PeopleFiles,
    rules: &RuleArguments,
    labels: &Path,
    format: Format,
) -> Result<Pairs, Failure> {
    let ((layout, mut people), rules) = (files.read(rules.each_eye.layout)?, rules.rules());
    rules.check(layout).map_err(Failure::Input)?;
    let unfit = people.extract_if(.., |person| rules.admit(layout, person).is_err()).count();
    if unfit > 0 {
        format.remark(&format!("{unfit} captures would be rejected under these rules, and are left out."))?;
    }
    let owners: HashMap<String, String> = read_labels(labels)?.into_iter().collect();
    let owner = |id: &String| {
        owners.get(id).cloned().ok_or_else(|| in_file(labels, format!("no row starts with the id {id}")))
    };
    let owners = people.iter().map(|person| owner(&person.id)).collect::<Result<Vec<_>, _>>()?;
    Pairs::of_irises(&people, &owners, &rules).map_err(|cause| in_file(labels, cause))
}

fn describe(report: &Report, changes: Option<(&Changes, f64)>) -> String {
    let Report { score, genuine_pairs, impostor_pairs, impostor_pairs_needed: needed, goal, .. } = report;
    let mut text =
        format!("{genuine_pairs} pairs of one person and {impostor_pairs} of two, by {score}.\n\n");
    text += "             THRESHOLD  FALSE MATCHES        FALSE NON-MATCHES\n";
    for (name, rates) in [
        ("recommended", report.recommended),
        ("given", report.given),
        ("equal error", Some(report.equal_error)),
    ] {
        if let Some(Rates {
            threshold,
            false_matches,
            false_match_rate,
            false_non_matches,
            false_non_match_rate,
        }) = rates
        {
            let matches = format!("{false_matches} ({:.4}%)", 100.0 * false_match_rate);
            text += &format!(
                "{name:11}  {threshold:<9}  {matches:19}  {false_non_matches} ({:.2}%)\n",
                100.0 * false_non_match_rate
            );
        }
    }
    let wanted =
        format!("a false match rate of {} in a gallery of {}", goal.false_match_rate, goal.gallery_size);
    text += &match report.recommended {
        Some(_) => {
            format!("\nThe recommended threshold is the laxest that shows {wanted}, with 95% confidence.\n")
        }
        None if (*impostor_pairs as f64) < *needed => {
            format!("\nThe sample is too small to tell: {wanted} takes {needed} pairs of two people.\n")
        }
        None => format!("\nNo threshold gives {wanted}. Check for one person under two labels.\n"),
    };
    if let Some((Changes { gate, login }, threshold)) = changes {
        let login = login.map(|count| format!(" and {count} in login")).unwrap_or_default();
        text += &format!("At {threshold}, quantisation changes {gate} decisions in the gate{login}.\n");
    }
    text
}
