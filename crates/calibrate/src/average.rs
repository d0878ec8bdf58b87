//! The average face of a sample, and the centre that follows from it.

use veilmatch_kernels::Secret;
use veilmatch_templates::embedding::{Centre, CentreError};

/// How much of the common part a centre takes away. With less, the mean face still matches some
/// people. With all of it, owners are rejected more often.
const SHARE: f64 = 0.85;

/// Each person's mean vector. People count alike, however many captures they have.
pub(crate) struct Averages {
    means: Vec<Secret<f64>>,
    total: Secret<f64>,
    /// The total over people of even number, and of odd.
    halves: [Secret<f64>; 2],
    /// What multiple of the mean face a centre is.
    weight: f64,
}

fn square(vector: &[f64]) -> f64 {
    vector.iter().map(|entry| entry * entry).sum()
}

fn add(sum: &mut [f64], vector: &[f64]) {
    sum.iter_mut()
        .zip(vector)
        .for_each(|(sum, entry)| *sum += entry);
}

impl Averages {
    /// `people` numbers each row's person from 0, without gaps.
    pub fn new(rows: &[Secret<f64>], people: &[usize]) -> Self {
        let length = rows[0].len();
        let count = people.iter().max().map_or(0, |last| last + 1);
        let mut means = vec![Secret::zeroed(length); count];
        let mut captures = vec![0.0; count];
        for (row, &person) in rows.iter().zip(people) {
            add(&mut means[person], row);
            captures[person] += 1.0;
        }
        let mut total = Secret::zeroed(length);
        let mut halves = [total.clone(), total.clone()];
        for (person, (mean, captures)) in means.iter_mut().zip(captures).enumerate() {
            mean.iter_mut().for_each(|entry| *entry /= captures);
            add(&mut total, mean);
            add(&mut halves[person % 2], mean);
        }

        // A mean of few people is partly chance, and taking that away would give strangers something
        // in common. Products between different people measure the part that is not.
        let between_people = square(&total) - means.iter().map(|mean| square(mean)).sum::<f64>();
        let mut weight = 0.0;
        if between_people > 0.0 && count > 1 {
            weight = SHARE * between_people / square(&total) * count as f64 / (count - 1) as f64;
        }
        Self {
            means,
            total,
            halves,
            weight,
        }
    }

    pub fn people(&self) -> usize {
        self.means.len()
    }

    /// The mean face of everyone but this person.
    pub fn mean_without(&self, person: usize) -> Secret<f64> {
        let others = (self.people() - 1) as f64;
        Secret::from_fn(self.total.len(), |i| {
            (self.total[i] - self.means[person][i]) / others
        })
    }

    /// The direction of an impostor's mean face, and the entries of a centre, from two halves of everyone
    /// but this person. The mean of those who gave the centre would score lower than an impostor's does.
    pub fn mean_and_centre_without(&self, person: usize) -> (&[f64], impl Iterator<Item = f64>) {
        let half = person % 2;
        let scale = self.weight / ((self.people() - half).div_ceil(2) - 1) as f64;
        let entries = self.halves[half].iter().zip(self.means[person].iter());
        (
            &self.halves[1 - half],
            entries.map(move |(sum, own)| scale * (sum - own)),
        )
    }

    /// The centre that everyone gives, to six decimals.
    pub fn centre(&self) -> Result<Centre, CentreError> {
        let scale = self.weight / self.people() as f64;
        let entries = self
            .total
            .iter()
            .map(|sum| ((sum * scale * 1e6).round() / 1e6) as f32);
        entries.collect::<Vec<_>>().try_into()
    }

    /// The entries of the centre that everyone gives but these people, who may be one and the same.
    pub fn centre_without(&self, first: usize, second: usize) -> impl Iterator<Item = f64> {
        let is_other = f64::from(first != second);
        let scale = self.weight / (self.people() as f64 - 1.0 - is_other);
        let left_out = self.means[first].iter().zip(self.means[second].iter());
        self.total
            .iter()
            .zip(left_out)
            .map(move |(sum, (first, second))| scale * (sum - first - is_other * second))
    }
}
