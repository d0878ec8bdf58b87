use veilmatch_kernels::device::SQUARE;
use veilmatch_kernels::{Kernel, Prg, Secret};
use veilmatch_mpc::Session;
use veilmatch_templates::iris::{Distance, Rules};

use super::*;
use crate::{MemoryLink, Reveal, on_each_party};

/// Every overlap, with the differing bits at the boundary, beside it and at both ends.
fn boundary_cases(parameters: &Parameters) -> Vec<Distance> {
    let threshold = u64::from(parameters.rules().threshold.millionths());
    let overlaps = (0..=parameters.layout().bits() as u32).step_by(parameters.mask_weight());
    let around = |common: u32| {
        let edge = (u64::from(common) * threshold / 1_000_000) as u32;
        [0, edge.saturating_sub(1), edge, edge + 1, common].map(|differing| Distance {
            differing: differing.min(common),
            common,
        })
    };
    overlaps.flat_map(around).collect()
}

fn check(parameters: &Parameters, kernel: Kernel, turn: usize) {
    let field = parameters.field();
    let cases = boundary_cases(parameters);
    let mut rng = Prg::from_key(&[turn as u8; 16]);
    let mut shares = [(); 3].map(|()| Secret::<u32>::zeroed(cases.len().next_multiple_of(SQUARE)));
    let random = [(); 2].map(|()| rng.below(field.prime(), 2 * cases.len()));
    for (index, &Distance { differing, common }) in cases.iter().enumerate() {
        let counts = [
            i64::from(common) - 2 * i64::from(differing),
            i64::from(common) / parameters.mask_weight() as i64,
        ];
        for (at, count) in (2 * index..).zip(counts) {
            let last = field.sub(
                field.element(count),
                field.add(random[0][at], random[1][at]),
            );
            for (share, value) in shares.iter_mut().zip([random[0][at], random[1][at], last]) {
                share.view_mut()[at] = value;
            }
        }
    }

    let links = MemoryLink::triple();
    let opened = on_each_party(
        shares.map(|share| (share, rng.fork())),
        |me, (share, mut rng)| {
            let mut circuit = Circuit::new(
                Session::agree(&links[me.index()], me, &[0; 32], &mut rng)?.wire(),
                kernel,
                turn,
            );
            let bits = Threshold::new(parameters).matches(&mut circuit, AdditivePairs(share))?;
            circuit.open(circuit.lines(&bits, &(0..bits.0.len()).map(Some).collect::<Vec<_>>()))
        },
    );
    let [bits, ..] = opened.unwrap();
    for (index, &case) in cases.iter().enumerate() {
        let expected = parameters.rules().accepts(parameters.layout(), case);
        assert_eq!(
            bits[index / 32] >> (index % 32) & 1 == 1,
            expected,
            "{case:?} under {parameters:?} on {kernel}"
        );
    }
}

fn parameters(layout: &str, threshold: u32, min_overlap: &str, paired_masks: bool) -> Parameters {
    let threshold = Proportion::from_thousandths(threshold);
    let rules = Rules {
        threshold,
        min_overlap: min_overlap.parse().unwrap(),
        paired_masks,
        ..Rules::default()
    };
    Parameters::new(layout.parse().unwrap(), rules, Reveal::Bit).unwrap()
}

#[test]
fn every_overlap_is_decided_exactly_at_the_boundary() {
    let kernels = Kernel::available();
    let mut turn = 0;
    // 91x180x2 has the largest prime that fits, 65521.
    for layout in ["16x200x4", "16x256x4", "8x128x2", "20x240x2", "91x180x2"] {
        for threshold in [1, 333, 345, 375, 499, 500] {
            for (min_overlap, paired) in [
                ("0", true),
                ("0", false),
                ("0.000001", false),
                ("0.125", true),
                ("1", false),
            ] {
                turn += 1;
                check(
                    &parameters(layout, threshold, min_overlap, paired),
                    kernels[turn / 7 % kernels.len()],
                    turn,
                );
            }
        }
    }
}

/// With a small prime, random shares land on every edge of the lift many times over.
#[test]
fn every_threshold_is_exact_in_a_small_field() {
    for threshold in 1..=500 {
        check(
            &parameters("2x8x2", threshold, "0.3", threshold % 2 == 0),
            Kernel::best(),
            threshold as usize,
        );
        check(
            &parameters("2x8x2", threshold, "0", threshold % 2 == 1),
            Kernel::best(),
            threshold as usize + 1,
        );
    }
}
