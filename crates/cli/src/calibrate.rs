//! `veilmatch calibrate`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use clap::{Args, Subcommand};
use serde::Serialize;
use veilmatch::calibrate::{
    Centring, Changes, Error, FaceSample, Goal, Pairs, Rates, Report, plot,
};
use veilmatch::templates::embedding::MetricKind;
use veilmatch::templates::{FaceProfile, IrisProfile, Labels, Profile};

use crate::choice::one_of;
use crate::columns::ColumnArguments;
use crate::dedup::arguments::{IrisFiles, RuleArguments};
use crate::embeddings::read_embeddings;
use crate::failure::{Failure, in_file};
use crate::gate::METRICS;
use crate::output::{Format, progress};

#[derive(Subcommand)]
pub enum Command {
    /// From embeddings, with a label for each row.
    Face(Faces),
    /// From iris captures, with a label for each id.
    Iris(Irises),
}

#[derive(Args)]
pub struct Faces {
    /// The model's raw embeddings.
    #[arg(value_name = "FILE")]
    embeddings: PathBuf,
    /// How vectors are compared. Cosine thresholds are similarities, not distances.
    #[arg(long, default_value = "cosine", value_parser = one_of(METRICS))]
    metric: MetricKind,
    /// Also give the rates at this threshold.
    #[arg(long, value_name = "T", allow_negative_numbers = true)]
    threshold: Option<f64>,
    /// Give the rates under a profile's metric, centre and threshold.
    #[arg(long, value_name = "FILE|dlib", conflicts_with_all = ["metric", "threshold", "save"])]
    profile: Option<PathBuf>,
    #[command(flatten)]
    columns: ColumnArguments,
    #[command(flatten)]
    common: Common,
}

#[derive(Args)]
pub struct Irises {
    #[command(flatten)]
    files: IrisFiles,
    #[command(flatten)]
    common: Common,
    #[command(flatten)]
    rules: RuleArguments,
}

#[derive(Args)]
pub struct Common {
    /// A CSV that says whose each template is. For irises, another column has the captures' ids.
    #[arg(long, value_name = "FILE")]
    labels: PathBuf,
    /// The column of people: a name, or a number from 1. By default one named person or label, or else the last.
    #[arg(long, value_name = "COLUMN")]
    label_column: Option<String>,
    /// The wanted chance that a stranger matches anyone in the gallery.
    #[arg(long, value_name = "R", default_value_t = 0.001, value_parser = rate)]
    false_match_rate: f64,
    /// How many people a probe will be compared with.
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..))]
    gallery_size: u64,
    /// Draw the two distributions and the error curves.
    #[arg(long, value_name = "FILE.svg")]
    plot: Option<PathBuf>,
    /// Write a profile with the recommended threshold. Under cosine, a centre is fitted for it.
    #[arg(long, value_name = "FILE.toml")]
    save: Option<PathBuf>,
    /// The model's name, for the profile.
    #[arg(long, value_name = "NAME", requires = "save")]
    model: Option<String>,
    #[command(flatten)]
    format: Format,
}

fn rate(text: &str) -> Result<f64, &'static str> {
    match text.parse() {
        Ok(rate) if rate > 0.0 && rate < 1.0 => Ok(rate),
        _ => Err("expected a number between 0 and 1, such as 0.001"),
    }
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
        match self {
            Self::Face(faces) => faces.run(),
            Self::Iris(irises) => irises.run(),
        }
    }
}

impl Faces {
    fn run(self) -> Result<(), Failure> {
        let Self {
            embeddings: path,
            mut metric,
            mut threshold,
            profile,
            columns,
            common,
        } = self;
        let profile = profile.map(FaceProfile::load).transpose()?;
        let mut centring = if common.save.is_some() {
            Centring::Fitted
        } else {
            Centring::None
        };
        if let Some(profile) = &profile {
            metric = profile.metric;
            threshold = Some(profile.threshold);
            centring = profile
                .centre
                .clone()
                .map_or(Centring::None, Centring::Given);
        }
        let faces = read_embeddings(&path, &columns, metric)?;
        let length = faces.length();
        if let Some(profile) = &profile {
            profile.check_length(&faces)?;
        }
        let labels = common.read_labels()?;
        let people = labels.people(faces.count(), faces.ids())?;

        let waiting = progress(1, "sample");
        let refusal = |error| common.refusal(&labels, &path, error);
        let sample = FaceSample::new(&faces, &people, metric, centring).map_err(refusal)?;
        let pairs = sample.pairs().map_err(refusal)?;
        let report = pairs.report(common.goal(), threshold);
        let changes = chosen_threshold(&report)
            .map(|threshold| sample.changes(threshold))
            .transpose();
        let findings = Findings {
            report,
            quantisation_changes: changes.map_err(refusal)?,
        };
        drop(waiting);
        common.finish(&pairs, &findings, |model, threshold| {
            Ok(Profile::Face(FaceProfile {
                model,
                length,
                centre: sample.centre().cloned(),
                metric,
                threshold,
                false_match_rate: false_match_rate(&findings.report),
            }))
        })
    }
}

impl Irises {
    fn run(self) -> Result<(), Failure> {
        let Self {
            files,
            common,
            rules: arguments,
        } = self;
        let (layout, mut captures) = files.read(arguments.each_eye.layout)?;
        let rules = arguments.rules();
        rules.check(layout).map_err(Failure::input)?;
        rules.check_rotations(layout).map_err(Failure::input)?;
        let unfit = captures
            .extract_if(.., |capture| rules.admit(layout, capture).is_err())
            .count();
        if unfit > 0 {
            writeln!(
                io::stderr(),
                "{unfit} captures would be rejected under these rules, and are left out."
            )?;
        }
        let labels = common.read_labels()?;
        let ids: Vec<String> = captures.iter().map(|capture| capture.id.clone()).collect();
        let people = labels.people_by_id(&ids)?;

        let waiting = progress(1, "sample");
        let pairs = Pairs::of_irises(&captures, &people, &rules)
            .map_err(|error| common.refusal(&labels, &common.labels, error))?;
        let report = pairs.report(common.goal(), Some(rules.threshold.into()));
        drop(waiting);
        common.finish(
            &pairs,
            &Findings {
                report,
                quantisation_changes: None,
            },
            |model, threshold| {
                let threshold = threshold.try_into().map_err(Failure::input)?;
                Ok(Profile::Iris(IrisProfile {
                    model,
                    layout,
                    threshold,
                }))
            },
        )
    }
}

impl Common {
    fn goal(&self) -> Goal {
        Goal {
            false_match_rate: self.false_match_rate,
            gallery_size: self.gallery_size,
        }
    }

    fn read_labels(&self) -> Result<Labels, Failure> {
        let labels = Labels::read(&self.labels, self.label_column.as_deref())?;
        writeln!(
            io::stderr(),
            "{}: the people are in {}.",
            self.labels.display(),
            labels.column()
        )?;
        Ok(labels)
    }

    /// Blames the labels or the sample, whichever is at fault.
    fn refusal(&self, labels: &Labels, sample: &Path, error: Error) -> Failure {
        match error {
            Error::NoPairs | Error::TooFewPeople(_) => {
                in_file(&self.labels, format!("{}: {error}", labels.column()))
            }
            Error::Input(error) => error.into(),
            _ => in_file(sample, error),
        }
    }

    /// Draws, prints and saves. `profile` takes the model's name and the recommended threshold.
    fn finish(
        &self,
        pairs: &Pairs,
        findings: &Findings,
        profile: impl FnOnce(Option<String>, f64) -> Result<Profile, Failure>,
    ) -> Result<(), Failure> {
        let recommended = findings.report.recommended.map(|rates| rates.threshold);
        if let Some(path) = &self.plot {
            let picture = plot(pairs, recommended.or(chosen_threshold(&findings.report)));
            std::fs::write(path, picture).map_err(|error| in_file(path, error))?;
        }
        self.format.result(findings, &describe(findings))?;

        let Some(path) = &self.save else {
            return Ok(());
        };
        let Some(threshold) = recommended else {
            let cause = "not written, since the sample shows no threshold that meets the goal; \
                         bring more people, or allow a higher --false-match-rate";
            return Err(in_file(path, cause));
        };
        let text = profile(self.model.clone(), threshold)?.to_toml();
        std::fs::write(path, text).map_err(|error| in_file(path, error))?;
        Ok(writeln!(
            io::stderr(),
            "{} holds the threshold {threshold}. Give it as --profile.",
            path.display()
        )?)
    }
}

fn chosen_rates(report: &Report) -> Option<Rates> {
    report.given.or(report.recommended)
}

fn chosen_threshold(report: &Report) -> Option<f64> {
    chosen_rates(report).map(|rates| rates.threshold)
}

/// A sample with no false match does not show that there are none, so it counts as having one.
fn false_match_rate(report: &Report) -> Option<f64> {
    let seen = chosen_rates(report)?.false_matches;
    Some(seen.max(1) as f64 / report.impostor_pairs as f64)
}

fn describe_rates(name: &str, rates: Rates) -> String {
    let matches = format!(
        "{} ({:.4}%)",
        rates.false_matches,
        100.0 * rates.false_match_rate
    );
    let misses = format!(
        "{} ({:.2}%)",
        rates.false_non_matches,
        100.0 * rates.false_non_match_rate
    );
    let mut line = format!(
        "{name:11}  {:<9}  {matches:19}  {misses:19}",
        rates.threshold
    );
    if let Some(count) = rates.mean_face_matches
        && let Some(rate) = rates.mean_face_match_rate
    {
        line += &format!("  {count} ({:.2}%)", 100.0 * rate);
    }
    format!("{}\n", line.trim_end())
}

fn describe(
    Findings {
        report,
        quantisation_changes: changes,
    }: &Findings,
) -> String {
    let Report {
        score,
        genuine_pairs,
        impostor_pairs,
        impostor_pairs_needed: needed,
        goal,
        ..
    } = report;
    let mut text =
        format!("{genuine_pairs} pairs of one person and {impostor_pairs} of two, by {score}.\n\n");
    text += "             THRESHOLD  FALSE MATCHES        FALSE NON-MATCHES";
    text += if report.equal_error.mean_face_matches.is_some() {
        "    MEAN FACE PASSES\n"
    } else {
        "\n"
    };
    for (name, rates) in [
        ("recommended", report.recommended),
        ("given", report.given),
        ("equal error", Some(report.equal_error)),
    ] {
        text.extend(rates.map(|rates| describe_rates(name, rates)));
    }
    let wanted = format!(
        "a false match rate of {} in a gallery of {}",
        goal.false_match_rate, goal.gallery_size
    );
    text += &match report.recommended {
        Some(_) if report.is_set_by_mean_face => {
            format!(
                "\nThe recommended threshold is the laxest that stops the mean face. It also shows {wanted}.\n"
            )
        }
        Some(_) => {
            format!(
                "\nThe recommended threshold is the laxest that shows {wanted}, with 95% confidence.\n"
            )
        }
        None if (*impostor_pairs as f64) < *needed => {
            format!(
                "\nThe sample is too small to tell: {wanted} takes {needed} pairs of two people.\n"
            )
        }
        None => format!("\nNo threshold gives {wanted}. Check for one person under two labels.\n"),
    };
    if let Some(Changes { gate, login }) = changes
        && let Some(threshold) = chosen_threshold(report)
    {
        let login = login
            .map(|count| format!(" and {count} in login"))
            .unwrap_or_default();
        text +=
            &format!("At {threshold}, quantisation changes {gate} decisions in the gate{login}.\n");
    }
    text
}
