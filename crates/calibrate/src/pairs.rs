//! The score of every pair in a sample.

use std::collections::HashMap;

use veilmatch_kernels::threads;
use veilmatch_templates::check_memory;
use veilmatch_templates::iris::{Person, Rules};

use crate::Error;

/// The largest sample, which has fifty million pairs.
pub(crate) const MAX_SAMPLES: usize = 10_000;

/// Which thresholds a score takes.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Thresholds {
    /// Any number.
    Real,
    /// Whole numbers.
    Counts,
    /// Three decimals, where a score at the threshold fails to match, as for irises.
    Strict,
}

/// Scores turned so that lower is closer, each list in rising order.
pub struct Pairs {
    pub(crate) genuine: Vec<f64>,
    pub(crate) impostor: Vec<f64>,
    /// Each template against the mean of everyone else's. Irises have none.
    pub(crate) mean_face: Vec<f64>,
    /// Whether a recommended threshold must stop the mean face too.
    pub(crate) stops_mean_face: bool,
    /// -1 where users' scores are similarities, and 1 where they are distances.
    pub(crate) sign: f64,
    pub(crate) thresholds: Thresholds,
    pub(crate) score_name: &'static str,
}

/// Every pair's value, a row of earlier samples at a time.
pub(crate) fn each_pair<T: Send>(
    count: usize,
    value: impl Fn(usize, usize) -> T + Sync,
) -> Vec<Vec<T>> {
    threads::map(0..count, |a| (0..a).map(|b| value(a, b)).collect())
}

/// Refuses a sample whose scores will not fit, beside `other_bytes` for each template.
pub(crate) fn check_size(count: usize, other_bytes: usize) -> Result<(), Error> {
    if count > MAX_SAMPLES {
        return Err(Error::TooLarge(count));
    }
    // Half as many pairs as the square, each score held twice.
    let bytes = count as u64 * (count * size_of::<f64>() + other_bytes) as u64;
    Ok(check_memory(
        bytes,
        &format!("comparing every pair of {count} templates"),
    )?)
}

/// Each label as a number from 0, in order of appearance.
pub(crate) fn number_people(labels: &[String]) -> Vec<usize> {
    let mut numbers = HashMap::new();
    let number = |label| {
        let next = numbers.len();
        *numbers.entry(label).or_insert(next)
    };
    labels.iter().map(number).collect()
}

impl Pairs {
    /// Pairs by a distance that takes any threshold.
    pub(crate) fn new(
        people: &[usize],
        score_name: &'static str,
        score: impl Fn(usize, usize) -> f64 + Sync,
    ) -> Result<Self, Error> {
        let earlier_captures = |a: usize| {
            people[..a]
                .iter()
                .filter(|&&other| other == people[a])
                .count()
        };
        let genuine_count: usize = (0..people.len()).map(earlier_captures).sum();
        let impostor_count = (0..people.len()).sum::<usize>() - genuine_count;
        if genuine_count == 0 || impostor_count == 0 {
            return Err(Error::NoPairs);
        }
        let mut genuine = Vec::with_capacity(genuine_count);
        let mut impostor = Vec::with_capacity(impostor_count);
        for (scores, person) in each_pair(people.len(), score).into_iter().zip(people) {
            for (score, other) in scores.into_iter().zip(people) {
                if person == other {
                    &mut genuine
                } else {
                    &mut impostor
                }
                .push(score);
            }
        }
        genuine.sort_unstable_by(f64::total_cmp);
        impostor.sort_unstable_by(f64::total_cmp);
        Ok(Self {
            genuine,
            impostor,
            mean_face: Vec::new(),
            stops_mean_face: false,
            sign: 1.0,
            thresholds: Thresholds::Real,
            score_name,
        })
    }

    /// Captures of irises, with each one's person, compared under every rule but the threshold.
    pub fn of_irises(people: &[Person], labels: &[String], rules: &Rules) -> Result<Self, Error> {
        assert_eq!(people.len(), labels.len());
        check_size(people.len(), 0)?;
        let pairs = Self::new(&number_people(labels), "share of differing bits", |a, b| {
            rules.people_distance(&people[a], &people[b])
        })?;
        Ok(Self {
            thresholds: Thresholds::Strict,
            ..pairs
        })
    }
}
