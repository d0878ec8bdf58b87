//! Seeded synthetic irises. They have the shape of real templates, not their statistics.

use std::f64::consts::TAU;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::{Layout, Person, Template};

/// Makes people, and second captures of them.
pub struct Synthesizer {
    layout: Layout,
    seed: u64,
}

impl Synthesizer {
    /// How far a second capture may be turned, in columns.
    const MAX_TURN: i64 = 10;

    /// A synthesizer whose every output follows from `seed`.
    pub fn new(layout: Layout, seed: u64) -> Self {
        Self { layout, seed }
    }

    /// `count` enrolments, `duplicates` of which are second captures of someone earlier.
    /// Those have ids such as `synthetic-0031-again-0007`.
    ///
    /// # Panics
    /// If there are duplicates but nobody for them to repeat.
    pub fn enrolments(&self, count: usize, duplicates: usize) -> impl Iterator<Item = Person> {
        assert!(duplicates == 0 || duplicates < count);
        let mut rng = self.rng(0, 0);
        let mut originals = Vec::new();
        (1..=count).map(move |number| {
            let owed = duplicates - (number - 1 - originals.len());
            if originals.is_empty() || rng.random_range(0..=count - number) >= owed {
                originals.push(number);
                return self.person(number);
            }
            self.again(originals[rng.random_range(0..originals.len())], number)
        })
    }

    /// The first capture of person `number`.
    pub fn person(&self, number: usize) -> Person {
        Person {
            id: format!("synthetic-{number:04}"),
            eyes: self.capture(number, number, false),
            face: None,
        }
    }

    /// Another capture of person `original`: turned, noisy, and with the eyelids elsewhere.
    pub fn again(&self, original: usize, number: usize) -> Person {
        Person {
            id: format!("synthetic-{number:04}-again-{original:04}"),
            eyes: self.capture(original, number, true),
            face: None,
        }
    }

    fn rng(&self, purpose: u64, number: usize) -> Xoshiro256PlusPlus {
        let base: u64 = Xoshiro256PlusPlus::seed_from_u64(self.seed).random();
        Xoshiro256PlusPlus::seed_from_u64(base ^ purpose << 56 ^ number as u64)
    }

    fn capture(&self, owner: usize, occasion: usize, disturbed: bool) -> [Option<Template>; 2] {
        let mut texture = self.rng(1, owner);
        let mut chance = self.rng(2, occasion);
        let rows = self.layout.rows();
        let cell_bits = self.layout.cell_bits();
        [(); 2].map(|()| {
            let (noise, turn) = match disturbed {
                true => (
                    chance.random_range(0.08..0.22),
                    chance.random_range(-Self::MAX_TURN..=Self::MAX_TURN),
                ),
                false => (0.0, 0),
            };
            let visible = self.eyelids(&mut chance);
            let visible: Vec<usize> = visible
                .map(|share| (share * rows as f64).round() as usize * cell_bits)
                .collect();
            let eye = Template::from_fn(self.layout, |column, channel| {
                (
                    texture.random::<bool>() ^ (disturbed && chance.random_bool(noise)),
                    channel < visible[column],
                )
            });
            Some(eye.rotated(turn as isize))
        })
    }

    /// For each column, the share of rows from the pupil outwards that no eyelid covers.
    fn eyelids(&self, chance: &mut Xoshiro256PlusPlus) -> impl Iterator<Item = f64> + use<> {
        // A lid's edge is a straight line this far from the centre, in units of the iris's radius.
        let upper = chance.random_range(0.42..0.8);
        let lower = chance.random_range(0.7..1.0);
        let pupil = 0.3;
        let columns = self.layout.columns();
        (0..columns).map(move |column| {
            let height = (TAU * column as f64 / columns as f64).sin();
            let reach: f64 = if height < 0.0 { upper } else { lower } / height.abs();
            (reach.min(1.0) - pupil) / (1.0 - pupil)
        })
    }
}
