//! The attack that the default quotas are set against, and the figures that `SECURITY.md` gives.
//!
//! A station has a capture of an enrolled eye, and wants the stored template. It spoils the capture
//! until one more wrong bit would end the match. Flipping any bit then keeps the match exactly if that
//! bit was wrong.

use veilmatch_kernels::Prg;
use veilmatch_node::encoding::Fixed;

use crate::cluster::StationEntry;

/// The fewest valid bits that the default rules admit at 16x200x4.
const BITS: usize = 5120;
const THRESHOLD: f64 = 0.345;
/// How far a good capture is from the stored template.
const DISTANCE: f64 = 0.15;
/// New enrolments, which are free, over a station's life.
const ENROLMENTS: f64 = 100_000.0;

struct Cluster {
    stored: Vec<bool>,
    answers_left: u64,
    /// As for an enrolment, which is free unless it is a duplicate.
    counts_only_matches: bool,
}

fn errors(a: &[bool], b: &[bool]) -> usize {
    a.iter().zip(b).filter(|(a, b)| a != b).count()
}

impl Cluster {
    fn matches(&mut self, probe: &[bool]) -> Option<bool> {
        let left = self.answers_left.checked_sub(1)?;
        let is_match = (errors(probe, &self.stored) as f64) < THRESHOLD * BITS as f64;
        if is_match || !self.counts_only_matches {
            self.answers_left = left;
        }
        Some(is_match)
    }
}

/// Corrects one half of the guess by spoiling the other, and then the reverse, until it is stopped.
fn attack(cluster: &mut Cluster, guess: &mut [bool]) -> Option<()> {
    for (spoiled, tested) in [(0, BITS / 2), (BITS / 2, 0)] {
        let spoil = |count: usize| {
            let mut probe = guess.to_vec();
            probe[spoiled..][..count]
                .iter_mut()
                .for_each(|bit| *bit ^= true);
            probe
        };
        let mut edge = 0..BITS / 2;
        while edge.len() > 1 {
            let middle = edge.start.midpoint(edge.end);
            edge = if cluster.matches(&spoil(middle))? {
                middle..edge.end
            } else {
                edge.start..middle
            };
        }
        let mut probe = spoil(edge.start);
        for bit in tested..tested + BITS / 2 {
            probe[bit] ^= true;
            guess[bit] ^= cluster.matches(&probe)?;
            probe[bit] ^= true;
        }
    }
    Some(())
}

/// How many of the capture's wrong bits are left after the attack.
fn wrong_bits_left(limit: u64, counts_only_matches: bool) -> usize {
    let mut rng = Prg::from_key(&[1; 16]);
    let stored: Vec<bool> = rng.below(2, BITS).iter().map(|&bit| bit == 1).collect();
    // Exactly three in each twenty.
    let mut guess: Vec<bool> = stored
        .iter()
        .enumerate()
        .map(|(at, bit)| bit ^ (at % 20 < 3))
        .collect();
    assert_eq!(errors(&guess, &stored), (DISTANCE * BITS as f64) as usize);
    let mut cluster = Cluster {
        stored,
        answers_left: limit,
        counts_only_matches,
    };
    attack(&mut cluster, &mut guess);
    errors(&guess, &cluster.stored)
}

#[test]
fn a_limit_of_a_thousand_matches_would_give_the_template_away() {
    assert_eq!(wrong_bits_left(1000, true), 0);
}

#[test]
fn the_default_quotas_stop_the_attack_and_any_other() {
    let station = StationEntry::new("", Fixed::random(), &[]);
    let left = [
        (station.matches, false),
        (station.matches, true),
        (station.verifications, false),
    ]
    .map(|(limit, counts_only_matches)| wrong_bits_left(limit, counts_only_matches));
    println!("wrong bits left of 768: {left:?}");
    assert!(left[0] > 700 && left[1] > 500 && left[2] > 740, "{left:?}");

    let unknown =
        -(BITS as f64) * (DISTANCE * DISTANCE.log2() + (1.0 - DISTANCE) * (1.0 - DISTANCE).log2());
    let counted = station.matches as f64;
    let learnt = counted * (std::f64::consts::E * (ENROLMENTS + counted) / counted).log2();
    assert!(learnt < unknown, "{learnt} of {unknown} bits");
}
