//! What rounding to the protocols' integers does to a sample's decisions.

use serde::Serialize;
use veilmatch_kernels::Secret;
use veilmatch_login::{Policy, face_cutoff, quantise};
use veilmatch_templates::embedding::{
    Embeddings, Metric, MetricKind, MetricSpec, Role, StandardMetric,
};

use crate::Error;
use crate::faces::distance;
use crate::pairs::each_pair;

/// How many pairs each protocol's integers decide otherwise than floating point does.
#[derive(Debug, Serialize)]
pub struct Changes {
    /// In the gate.
    pub gate: usize,
    /// In login, if it takes such embeddings.
    pub login: Option<usize>,
}

impl Changes {
    /// The changes at a threshold. Under cosine, `rows` have length 1.
    pub(crate) fn count(
        rows: &[Secret<f64>],
        kind: MetricKind,
        threshold: f64,
    ) -> Result<Self, Error> {
        let limit = if matches!(kind, MetricKind::Cosine | MetricKind::Dot) {
            -threshold
        } else {
            threshold
        };
        let differing = |accepts: &(dyn Fn(usize, usize) -> bool + Sync)| {
            let differs =
                |a: usize, b: usize| accepts(a, b) != (distance(kind, &rows[a], &rows[b]) <= limit);
            each_pair(rows.len(), differs)
                .into_iter()
                .flatten()
                .filter(|&differs| differs)
                .count()
        };

        let length = rows[0].len();
        let faces = Embeddings::from_rows(rows)?;
        let spec = MetricSpec::new(kind, length).fitted(&[&faces], threshold);
        let metric = StandardMetric::new(&spec)?;
        let cutoff = metric.cutoff(threshold)?;
        let encode = |role| {
            rows.iter()
                .map(|row| metric.encode(role, row))
                .collect::<Result<Vec<_>, _>>()
        };
        let probes = encode(Role::Probe)?;
        let references = encode(Role::Reference)?;
        let gate = differing(&|a, b| probes[a].score(&references[b]) >= cutoff);
        drop((faces, probes, references));

        let is_served = kind == MetricKind::Cosine && Policy::face(length, threshold).is_ok();
        let short: Option<Vec<_>> = rows
            .iter()
            .map(|row| quantise(row).ok().filter(|_| is_served))
            .collect();
        let login = short.map(|short| {
            differing(&|a, b| {
                short[a]
                    .iter()
                    .zip(short[b].iter())
                    .map(|(a, b)| a * b)
                    .sum::<i64>()
                    >= face_cutoff(threshold)
            })
        });
        Ok(Self { gate, login })
    }
}
