//! The score of every pair in a sample.

use serde::Serialize;
use veilmatch_kernels::{Secret, threads};
use veilmatch_login::{Policy, face_cutoff, quantise};
use veilmatch_templates::embedding::{
    Embeddings, Metric, MetricKind, MetricSpec, Role, StandardMetric, unit_vector,
};
use veilmatch_templates::iris::{Person, Rules};

/// The largest sample, which has fifty million pairs.
pub(crate) const MAX_SAMPLES: usize = 10_000;

/// Scores turned so that lower is closer, each list in rising order.
pub struct Pairs {
    pub(crate) genuine: Vec<f64>,
    pub(crate) impostor: Vec<f64>,
    /// -1 where users' scores are similarities, and 1 where they are distances.
    pub(crate) sign: f64,
    /// Whether a score at the threshold fails to match, as for irises, whose thresholds have three decimals.
    pub(crate) is_strict: bool,
    pub(crate) score_name: &'static str,
}

/// How many pairs each protocol's integers decide otherwise than floating point does.
#[derive(Debug, Serialize)]
pub struct Changes {
    /// In the gate.
    pub gate: usize,
    /// In login, if it takes such embeddings.
    pub login: Option<usize>,
}

/// Every pair's value, a row of earlier samples at a time.
fn each_pair<T: Send>(count: usize, value: impl Fn(usize, usize) -> T + Sync) -> impl Iterator<Item = T> {
    threads::map(0..count, |a| (0..a).map(|b| value(a, b)).collect::<Vec<_>>()).into_iter().flatten()
}

fn face_scorer(faces: &Embeddings, kind: MetricKind) -> Result<impl Fn(usize, usize) -> f64 + Sync, String> {
    let prepare = |(row, vector): (usize, Secret<f64>)| match kind {
        MetricKind::Cosine => unit_vector(&vector).map_err(|cause| format!("row {row}: {cause}")),
        _ => Ok(vector),
    };
    let rows = faces.rows().enumerate().map(prepare).collect::<Result<Vec<_>, _>>()?;
    Ok(move |a: usize, b: usize| {
        let entries = rows[a].iter().zip(rows[b].iter());
        match kind {
            MetricKind::Cosine | MetricKind::Dot => -entries.map(|(a, b)| a * b).sum::<f64>(),
            MetricKind::Hamming => entries.map(|(a, b)| (a - b).abs()).sum(),
            _ => entries.map(|(a, b)| (a - b) * (a - b)).sum::<f64>().sqrt(),
        }
    })
}

impl Pairs {
    fn new(
        labels: &[String],
        sign: f64,
        score_name: &'static str,
        score: impl Fn(usize, usize) -> f64 + Sync,
    ) -> Result<Self, String> {
        if labels.len() > MAX_SAMPLES {
            return Err(format!("a sample may have {MAX_SAMPLES} templates, not {}", labels.len()));
        }
        let (mut genuine, mut impostor) = (Vec::new(), Vec::new());
        for (is_genuine, score) in each_pair(labels.len(), |a, b| (labels[a] == labels[b], score(a, b))) {
            if is_genuine { &mut genuine } else { &mut impostor }.push(score);
        }
        if genuine.is_empty() || impostor.is_empty() {
            return Err("the sample needs at least two people, and someone with two captures".to_owned());
        }
        [&mut genuine, &mut impostor].into_iter().for_each(|scores| scores.sort_unstable_by(f64::total_cmp));
        Ok(Self { genuine, impostor, sign, is_strict: false, score_name })
    }

    /// Embeddings, with each row's person. Mahalanobis distance is not served.
    pub fn of_faces(faces: &Embeddings, labels: &[String], kind: MetricKind) -> Result<Self, String> {
        let (sign, name) = match kind {
            _ if labels.len() != faces.count() => {
                return Err(format!("there are {} labels for {} embeddings", labels.len(), faces.count()));
            }
            MetricKind::Cosine => (-1.0, "cosine similarity"),
            MetricKind::Dot => (-1.0, "inner product"),
            MetricKind::Euclidean => (1.0, "Euclidean distance"),
            MetricKind::Hamming => (1.0, "Hamming distance"),
            MetricKind::Mahalanobis => {
                return Err("whiten the embeddings, and calibrate their Euclidean distance".to_owned());
            }
        };
        Self::new(labels, sign, name, face_scorer(faces, kind)?)
    }

    /// Captures of irises, with each one's person, compared under every rule but the threshold.
    pub fn of_irises(people: &[Person], labels: &[String], rules: &Rules) -> Result<Self, String> {
        assert_eq!(people.len(), labels.len());
        let pairs = Self::new(labels, 1.0, "share of differing bits", |a, b| {
            rules.people_distance(&people[a], &people[b])
        })?;
        Ok(Self { is_strict: true, ..pairs })
    }
}

impl Changes {
    /// The changes at a threshold.
    pub fn count(faces: &Embeddings, kind: MetricKind, threshold: f64) -> Result<Self, String> {
        let (score, metric) = (
            face_scorer(faces, kind)?,
            StandardMetric::new(&MetricSpec::new(kind, faces.length()).fitted(&[faces], threshold))?,
        );
        let limit = if matches!(kind, MetricKind::Cosine | MetricKind::Dot) { -threshold } else { threshold };
        let differing = |accepts: &(dyn Fn(usize, usize) -> bool + Sync)| {
            each_pair(faces.count(), |a, b| accepts(a, b) != (score(a, b) <= limit))
                .filter(|&differs| differs)
                .count()
        };

        let encode = |role| faces.rows().map(|row| metric.encode(role, &row)).collect::<Result<Vec<_>, _>>();
        let (probes, references, cutoff) =
            (encode(Role::Probe)?, encode(Role::Reference)?, metric.cutoff(threshold)?);
        let is_served = kind == MetricKind::Cosine && Policy::face(faces.length(), threshold).is_ok();
        let short: Option<Vec<_>> =
            faces.rows().map(|row| quantise(&row).ok().filter(|_| is_served)).collect();
        let login = short.map(|short| {
            differing(&|a, b| {
                short[a].iter().zip(short[b].iter()).map(|(a, b)| a * b).sum::<i64>()
                    >= face_cutoff(threshold)
            })
        });
        Ok(Self { gate: differing(&|a, b| probes[a].score(&references[b]) >= cutoff), login })
    }
}
