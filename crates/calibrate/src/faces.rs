//! Scoring a sample of embeddings.

use veilmatch_kernels::Secret;
use veilmatch_templates::embedding::{Centre, Embeddings, MetricKind, unit_vector};

use crate::average::Averages;
use crate::pairs::{Thresholds, check_size, number_people};
use crate::{Changes, Error, Pairs};

/// Two are left out of the centre that scores their pair, and the rest must still make an average.
pub(crate) const MIN_PEOPLE_FOR_CENTRE: usize = 5;
/// How many copies of a vector are held at once, the protocols' integers among them.
const COPIES: usize = 6;

/// What is taken from embeddings before their cosines. Other metrics take them as they are.
///
/// Except with `None`, the recommended threshold is also one that stops the mean face.
pub enum Centring {
    /// Nothing.
    None,
    /// A profile's centre.
    Given(Centre),
    /// A centre that the sample gives. A threshold found on the people who gave the centre would be
    /// too lax for others, so each pair is scored under the centre of everyone else.
    Fitted,
}

/// Embeddings, with each one's person.
pub struct FaceSample {
    kind: MetricKind,
    /// Under cosine, these have length 1.
    rows: Vec<Secret<f64>>,
    people: Vec<usize>,
    averages: Averages,
    centre: Option<Centre>,
    is_fitted: bool,
    /// Whether the threshold is for a profile, which must stop the mean face.
    is_for_profile: bool,
}

/// A score in floating point, turned so that lower is closer. Cosine takes unit vectors.
pub(crate) fn distance(kind: MetricKind, first: &[f64], second: &[f64]) -> f64 {
    let entries = first.iter().zip(second);
    match kind {
        MetricKind::Cosine | MetricKind::Dot => -entries.map(|(a, b)| a * b).sum::<f64>(),
        MetricKind::Hamming => entries.map(|(a, b)| (a - b).abs()).sum(),
        _ => entries.map(|(a, b)| (a - b) * (a - b)).sum::<f64>().sqrt(),
    }
}

/// Minus the cosine of two unit vectors, once a centre is taken from both.
fn centred_distance(first: &[f64], second: &[f64], centre: impl Iterator<Item = f64>) -> f64 {
    let mut product = 0.0;
    let mut squares = [0.0; 2];
    for ((a, b), common) in first.iter().zip(second).zip(centre) {
        product += (a - common) * (b - common);
        squares[0] += (a - common) * (a - common);
        squares[1] += (b - common) * (b - common);
    }
    -product / (squares[0] * squares[1]).sqrt()
}

impl FaceSample {
    /// Takes one label for each embedding. Mahalanobis distance is not served.
    pub fn new(
        faces: &Embeddings,
        labels: &[String],
        kind: MetricKind,
        centring: Centring,
    ) -> Result<Self, Error> {
        assert_eq!(faces.count(), labels.len());
        if kind == MetricKind::Mahalanobis {
            return Err(Error::Mahalanobis);
        }
        check_size(faces.count(), COPIES * faces.length() * size_of::<f64>())?;
        faces.check(kind)?;
        let is_cosine = kind == MetricKind::Cosine;
        let scaled = |row: Secret<f64>| {
            if is_cosine {
                unit_vector(&row)
            } else {
                Ok(row)
            }
        };
        let rows = faces.rows().map(scaled).collect::<Result<Vec<_>, _>>()?;
        let people = number_people(labels);
        let averages = Averages::new(&rows, &people);

        let is_for_profile = !matches!(centring, Centring::None);
        let is_fitted = matches!(centring, Centring::Fitted) && is_cosine;
        let centre = match centring {
            Centring::Given(centre) if is_cosine => {
                centre.check_length(faces.length())?;
                Some(centre)
            }
            _ if !is_fitted => None,
            _ if averages.people() < MIN_PEOPLE_FOR_CENTRE => {
                return Err(Error::TooFewPeople(averages.people()));
            }
            _ => Some(averages.centre()?),
        };
        Ok(Self {
            kind,
            rows,
            people,
            averages,
            centre,
            is_fitted,
            is_for_profile,
        })
    }

    /// The centre that was given, or that all the sample's people give.
    pub fn centre(&self) -> Option<&Centre> {
        self.centre.as_ref()
    }

    /// The score of every pair, and of the mean face against every embedding.
    pub fn pairs(&self) -> Result<Pairs, Error> {
        let (sign, name) = match self.kind {
            MetricKind::Cosine if self.centre.is_some() => (-1.0, "centred cosine similarity"),
            MetricKind::Cosine => (-1.0, "cosine similarity"),
            MetricKind::Dot => (-1.0, "inner product"),
            MetricKind::Hamming => (1.0, "Hamming distance"),
            _ => (1.0, "Euclidean distance"),
        };
        let pairs = Pairs::new(&self.people, name, |a, b| {
            self.score(&self.rows[a], self.people[a], b)
        })?;
        let mut mean_face: Vec<f64> = (0..self.rows.len())
            .map(|row| self.score_mean_face(row))
            .collect();
        mean_face.sort_unstable_by(f64::total_cmp);
        let thresholds = if self.kind == MetricKind::Hamming {
            Thresholds::Counts
        } else {
            Thresholds::Real
        };
        Ok(Pairs {
            mean_face,
            stops_mean_face: self.is_for_profile,
            sign,
            thresholds,
            ..pairs
        })
    }

    /// How many decisions the protocols' integers change at a threshold.
    pub fn changes(&self, threshold: f64) -> Result<Changes, Error> {
        let Some(centre) = &self.centre else {
            return Changes::count(&self.rows, self.kind, threshold);
        };
        let centred = self
            .rows
            .iter()
            .map(|row| centre.apply(row))
            .collect::<Result<Vec<_>, _>>()?;
        Changes::count(&centred, self.kind, threshold)
    }

    fn score(&self, probe: &[f64], person: usize, row: usize) -> f64 {
        let reference = &self.rows[row];
        match &self.centre {
            None => distance(self.kind, probe, reference),
            Some(_) if self.is_fitted => centred_distance(
                probe,
                reference,
                self.averages.centre_without(person, self.people[row]),
            ),
            Some(centre) => centred_distance(
                probe,
                reference,
                centre.entries().iter().map(|&entry| entry.into()),
            ),
        }
    }

    /// What an impostor scores by showing the mean of everyone else's faces.
    fn score_mean_face(&self, row: usize) -> f64 {
        let owner = self.people[row];
        if self.is_fitted {
            let (mean, centre) = self.averages.mean_and_centre_without(owner);
            let Ok(probe) = unit_vector(mean) else {
                return f64::INFINITY;
            };
            return centred_distance(&probe, &self.rows[row], centre);
        }
        let mut probe = self.averages.mean_without(owner);
        if self.kind == MetricKind::Hamming {
            probe.iter_mut().for_each(|entry| *entry = entry.round());
        }
        if self.kind == MetricKind::Cosine {
            let Ok(unit) = unit_vector(&probe) else {
                return f64::INFINITY;
            };
            probe = unit;
        }
        self.score(&probe, owner, row)
    }
}

#[cfg(test)]
mod tests {
    use veilmatch_templates::embedding::FaceSynthesizer;

    use super::*;

    /// Twenty people in two captures, all moved by `common` in every entry.
    fn fitted(common: f64) -> FaceSample {
        let synthesizer = FaceSynthesizer::new(128, 1);
        let mut rows = Vec::new();
        for occasion in 0..2 {
            for row in synthesizer.captures(0..20, occasion).unwrap().rows() {
                rows.push(
                    unit_vector(&row)
                        .unwrap()
                        .iter()
                        .map(|entry| entry + common)
                        .collect::<Vec<_>>(),
                );
            }
        }
        let labels: Vec<String> = (0..40).map(|row| (row % 20).to_string()).collect();
        FaceSample::new(
            &Embeddings::from_rows(&rows).unwrap(),
            &labels,
            MetricKind::Cosine,
            Centring::Fitted,
        )
        .unwrap()
    }

    #[test]
    fn a_pair_is_scored_under_the_centre_of_everyone_else() {
        let sample = fitted(0.2);
        let others: Vec<usize> = (0..40).filter(|row| row % 20 > 1).collect();
        let rows: Vec<_> = others.iter().map(|&row| sample.rows[row].clone()).collect();
        let people: Vec<_> = others.iter().map(|row| row % 20 - 2).collect();
        let under = |centre: Centre| {
            let [first, second] = [0, 1].map(|row| centre.apply(&sample.rows[row]).unwrap());
            distance(MetricKind::Cosine, &first, &second)
        };
        let score = sample.score(&sample.rows[0], 0, 1);
        assert!((score - under(Averages::new(&rows, &people).centre().unwrap())).abs() < 0.002);
        assert!((score - under(sample.centre.unwrap())).abs() > 0.02);
    }

    #[test]
    fn a_model_with_no_common_part_gets_next_to_no_centre() {
        let length = |sample: FaceSample| {
            sample
                .centre
                .unwrap()
                .entries()
                .iter()
                .map(|c| c * c)
                .sum::<f32>()
                .sqrt()
        };
        // A mean of twenty strangers has a length of about 0.2 by chance alone.
        assert!(length(fitted(0.0)) < 0.08);
        assert!(length(fitted(0.2)) > 0.7);
    }
}
