//! Error rates, and the threshold that meets a goal.

use serde::Serialize;

use crate::Pairs;
use crate::pairs::Thresholds;

/// Under a profile, the mean face may pass for one embedding in this many.
const MEAN_FACE_ODDS: usize = 200;

/// The wanted chance that a stranger matches anyone in a gallery.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Goal {
    /// Above 0 and below 1.
    pub false_match_rate: f64,
    /// At least 1.
    pub gallery_size: u64,
}

/// The sample's errors at one threshold.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Rates {
    /// In the units that the other commands take.
    pub threshold: f64,
    /// Pairs of two people that match.
    pub false_matches: usize,
    /// Their share of such pairs.
    pub false_match_rate: f64,
    /// Pairs of one person that do not match.
    pub false_non_matches: usize,
    /// Their share of such pairs.
    pub false_non_match_rate: f64,
    /// Embeddings that the mean of everyone else's faces matches.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mean_face_matches: Option<usize>,
    /// Their share of the sample.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mean_face_match_rate: Option<f64>,
}

/// What a sample says.
#[derive(Debug, Serialize)]
pub struct Report {
    /// What thresholds are of.
    pub score: &'static str,
    /// Pairs of one person.
    pub genuine_pairs: usize,
    /// Pairs of two.
    pub impostor_pairs: usize,
    /// What was asked for.
    pub goal: Goal,
    /// The fewest pairs of two people that could show the goal to be met.
    pub impostor_pairs_needed: f64,
    /// The laxest threshold that meets the goal with 95% confidence, if the sample shows one.
    pub recommended: Option<Rates>,
    /// Whether it is tighter than the goal needs, so as to stop the mean face.
    #[serde(skip)]
    pub is_set_by_mean_face: bool,
    /// Where the two rates cross.
    pub equal_error: Rates,
    /// At the user's own threshold.
    pub given: Option<Rates>,
}

/// The mean that `seen` events rule out with 95% confidence, by Wilson and Hilferty's approximation.
fn upper_bound(seen: usize) -> f64 {
    let next = seen as f64 + 1.0;
    (next * (1.0 - 1.0 / (9.0 * next) + 1.645 / (3.0 * next.sqrt())).powi(3)).max(3.0)
}

impl Pairs {
    /// The errors at a threshold.
    pub(crate) fn rates(&self, threshold: f64) -> Rates {
        let is_strict = self.thresholds == Thresholds::Strict;
        let matching = |scores: &[f64]| {
            scores.partition_point(|&score| {
                score < self.sign * threshold || !is_strict && score == self.sign * threshold
            })
        };
        let false_matches = matching(&self.impostor);
        let false_non_matches = self.genuine.len() - matching(&self.genuine);
        let false_match_rate = false_matches as f64 / self.impostor.len() as f64;
        let false_non_match_rate = false_non_matches as f64 / self.genuine.len() as f64;
        let mean_face_matches = (!self.mean_face.is_empty()).then(|| matching(&self.mean_face));
        let mean_face_match_rate =
            mean_face_matches.map(|count| count as f64 / self.mean_face.len() as f64);
        Rates {
            threshold,
            false_matches,
            false_match_rate,
            false_non_matches,
            false_non_match_rate,
            mean_face_matches,
            mean_face_match_rate,
        }
    }

    /// The laxest short decimal at which this score does not match.
    fn threshold_excluding(&self, score: f64) -> f64 {
        match self.thresholds {
            Thresholds::Strict => (score * 1000.0).floor().min(500.0) / 1000.0,
            Thresholds::Counts => score.ceil() - 1.0,
            Thresholds::Real => {
                let steps = 10f64.powf((3.0 - score.abs().log10().floor()).clamp(0.0, 12.0));
                self.sign * ((score * steps).ceil() - 1.0) / steps
            }
        }
    }

    /// Pairs that share a capture are not independent, so few people give less confidence than stated.
    pub fn report(&self, goal: Goal, threshold: Option<f64>) -> Report {
        let per_pair = -((-goal.false_match_rate).ln_1p() / goal.gallery_size as f64).exp_m1();
        let allowed = (0..self.impostor.len())
            .take_while(|&errors| upper_bound(errors) <= per_pair * self.impostor.len() as f64)
            .last();
        let rates_excluding = |score: f64| self.rates(self.threshold_excluding(score));
        let crossing = self.impostor.partition_point(|&score| {
            let rates = rates_excluding(score);
            rates.false_match_rate < rates.false_non_match_rate
        });
        let mut excluded = allowed.map(|errors| self.impostor[errors]);
        let mut is_set_by_mean_face = false;
        if self.stops_mean_face
            && let Some(excluded) = &mut excluded
        {
            let mean_face = self.mean_face[self.mean_face.len() / MEAN_FACE_ODDS];
            is_set_by_mean_face = mean_face < *excluded;
            *excluded = excluded.min(mean_face);
        }
        // A threshold that matches nobody meets any goal, and may be past the range of scores.
        let is_usable = |rates: &Rates| rates.false_non_match_rate < 1.0;
        Report {
            score: self.score_name,
            genuine_pairs: self.genuine.len(),
            impostor_pairs: self.impostor.len(),
            goal,
            impostor_pairs_needed: (upper_bound(0) / per_pair).ceil(),
            recommended: excluded.map(rates_excluding).filter(is_usable),
            is_set_by_mean_face,
            equal_error: rates_excluding(self.impostor[crossing.min(self.impostor.len() - 1)]),
            given: threshold.map(|threshold| self.rates(threshold)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_threshold_tightens_with_the_gallery_until_the_sample_cannot_tell() {
        let impostor = (0..10_000)
            .map(|step| f64::from(step) / 1000.0 + 1.0)
            .collect();
        let pairs = Pairs {
            genuine: vec![0.5, 1.005, 1.5],
            impostor,
            sign: 1.0,
            mean_face: Vec::new(),
            stops_mean_face: false,
            thresholds: Thresholds::Real,
            score_name: "distance",
        };
        let recommended = |gallery_size| {
            pairs
                .report(
                    Goal {
                        false_match_rate: 0.01,
                        gallery_size,
                    },
                    None,
                )
                .recommended
        };
        let errors = |rates: Rates| (rates.false_matches, rates.false_non_matches);
        // A Poisson mean of 100 gives at most 83 events under 5% of the time, and one of 10.05 at most 4.
        assert_eq!(
            [1, 10, 33, 34].map(|size| recommended(size).map(errors)),
            [Some((83, 1)), Some((4, 2)), Some((0, 2)), None]
        );
        assert_eq!(
            (
                errors(pairs.rates(1.5)),
                errors(
                    Pairs {
                        thresholds: Thresholds::Strict,
                        ..pairs
                    }
                    .rates(1.5)
                )
            ),
            ((501, 0), (500, 1))
        );
    }
}
