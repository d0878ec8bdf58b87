//! Every arrangement gives the quantised plaintext answer, and that stays near the floating-point one.

use std::ops::RangeInclusive;
use std::path::Path;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use veilmatch_gate::*;
use veilmatch_kernels::{Prg, Secret};
use veilmatch_templates::embedding::MetricKind::{Cosine, Dot, Euclidean, Hamming, Mahalanobis};
use veilmatch_templates::embedding::{
    Embeddings, Encoded, FaceSynthesizer, Metric, MetricError, MetricKind, MetricSpec, Role,
    StandardMetric,
};

const REVEALS: [Reveal; 3] = [Reveal::Any, Reveal::Count, Reveal::Matches];

fn plaintext(
    metric: &impl Metric,
    threshold: f64,
    gallery: &Embeddings,
    probe: &[f64],
) -> Vec<usize> {
    let probe = metric.encode(Role::Probe, probe).unwrap();
    let cutoff = metric.cutoff(threshold).unwrap();
    let scores: Vec<i128> = gallery
        .rows()
        .map(|row| probe.score(&metric.encode(Role::Reference, &row).unwrap()))
        .collect();
    assert!(scores.iter().all(|score| metric.scores().contains(score)));
    (0..scores.len())
        .filter(|&row| scores[row] >= cutoff)
        .collect()
}

fn by_two_servers(
    metric: &impl Metric,
    threshold: f64,
    references: &Embeddings,
    reveal: Reveal,
    probe: &[f64],
) -> Decision {
    let plan = Plan::new(metric, references.count(), reveal).unwrap();
    let mut rng = Prg::from_key(&[1; 16]);
    let gallery = Gallery::encode(plan, metric, references).unwrap();
    let mask = GalleryMask::random(&mut rng);
    let masked = gallery.masked(&mask);
    let shares = gallery.split(&mut rng);
    let (materials, probe_mask) = Dealer::new(plan, metric, threshold, mask)
        .unwrap()
        .deal_to_servers(&mut rng);
    let queries = probe_mask
        .hide(&plan.encode(metric, Role::Probe, probe).unwrap(), &mut rng)
        .unwrap();
    let mut materials = materials.into_iter();
    let [(first, from_first), (second, from_second)] = [0, 1].map(|party| {
        let received =
            |gallery: &Gallery| Gallery::from_bytes(plan, &[gallery.to_bytes()]).unwrap();
        let material = Material::from_bytes(plan, &materials.next().unwrap().into_bytes()).unwrap();
        Server::new(party == 1, received(&masked), received(&shares[party]))
            .unwrap()
            .begin(material, &queries[party])
            .unwrap()
    });
    let [first, second] = Share::from_steps([
        first.receive(&from_second).unwrap(),
        second.receive(&from_first).unwrap(),
    ])
    .unwrap();
    Share::combine(&plan, [&first, &second]).unwrap()
}

/// The matching rows, once every arrangement and kind of result has agreed with the plaintext.
fn agreed(metric: &impl Metric, threshold: f64, gallery: &Embeddings, probe: &[f64]) -> Vec<usize> {
    let expected = plaintext(metric, threshold, gallery, probe);
    for reveal in REVEALS {
        let expected = Decision::revealing(reveal, expected.clone());
        assert_eq!(
            by_two_servers(metric, threshold, gallery, reveal, probe),
            expected
        );
        for setup in [Setup::Dealer, Setup::None] {
            let mut gate = LocalGate::new(metric, threshold, gallery, reveal, setup).unwrap();
            assert_eq!(
                [gate.query(probe).unwrap(), gate.query(probe).unwrap()],
                [expected.clone(), expected.clone()],
                "{setup:?}"
            );
        }
    }
    expected
}

fn fitted(kind: MetricKind, threshold: f64, gallery: &[&[f64]], probe: &[f64]) -> Vec<usize> {
    let gallery = Embeddings::from_rows(gallery).unwrap();
    let probes = Embeddings::from_rows(&[probe]).unwrap();
    let matrix = (kind == Mahalanobis).then(|| vec![vec![4.0, 2.0], vec![2.0, 1.0]]);
    let spec = MetricSpec {
        matrix,
        ..MetricSpec::new(kind, probe.len())
    }
    .fitted(&[&gallery, &probes], threshold);
    agreed(
        &StandardMetric::new(&spec).unwrap(),
        threshold,
        &gallery,
        probe,
    )
}

#[test]
fn opposite_scaled_and_exactly_borderline_vectors() {
    let v = FaceSynthesizer::new(128, 1)
        .captures(0..1, 0)
        .unwrap()
        .row(0)
        .to_vec();
    let [minus, twenty] =
        [-1.0, 20.0].map(|factor| v.iter().map(|entry| entry * factor).collect::<Vec<_>>());
    for (kind, threshold, expected) in [
        (Cosine, 1.0, &[0, 2][..]),
        (Cosine, -0.999, &[0, 2]),
        (Cosine, -1.0, &[0, 1, 2]),
        (Euclidean, 0.6, &[0]),
        (Euclidean, 0.0, &[0]),
        (Dot, 100.0, &[2]),
        (Dot, -1e300, &[0, 1, 2]),
        (Dot, 1e300, &[]),
    ] {
        assert_eq!(
            fitted(kind, threshold, &[&v, &minus, &twenty], &v),
            expected,
            "{kind:?} {threshold}"
        );
    }
    assert_eq!(
        fitted(Cosine, 0.6, &[&[3.0, 4.0], &[2.99, 4.01]], &[1e-200, 0.0]),
        [0]
    );
    assert_eq!(
        fitted(
            Euclidean,
            5000.0,
            &[&[3000.0, 4000.0], &[5000.0, 1.0]],
            &[0.0, 0.0]
        ),
        [0]
    );
    assert_eq!(
        fitted(Euclidean, 0.5, &[&[0.3, 0.4], &[0.3, 0.404]], &[0.0, 0.0]),
        [0]
    );
    assert_eq!(
        fitted(Dot, 0.11, &[&[0.3, 0.4], &[0.3, 0.399]], &[0.1, 0.2]),
        [0]
    );
    assert_eq!(
        fitted(Dot, 11.0, &[&[3.0, 4.0], &[2.0, 4.0]], &[1.0, 2.0]),
        [0]
    );
    assert_eq!(
        fitted(
            Hamming,
            2.0,
            &[&[1.0, 1.0, 0.0], &[1.0, 1.0, 1.0]],
            &[0.0; 3]
        ),
        [0]
    );
    assert_eq!(
        fitted(
            Mahalanobis,
            3.0,
            &[&[1.0, 1.0], &[1.0, 1.02], &[-50.0, 100.0]],
            &[0.0, 0.0]
        ),
        [0, 2]
    );
}

#[test]
fn the_largest_entries_do_not_overflow_and_larger_ones_are_refused() {
    let gallery = Embeddings::from_rows(&[[7.0; 300], [-7.0; 300]]).unwrap();
    for whole_numbers in [false, true] {
        for (kind, threshold, expected) in [
            (Dot, 14699.0, &[0][..]),
            (Dot, -14699.0, &[0]),
            (Dot, -14700.0, &[0, 1]),
            (Euclidean, 242.0, &[0]),
            (Euclidean, 242.5, &[0, 1]),
        ] {
            let metric = StandardMetric::new(&MetricSpec {
                bound: Some(7.0),
                whole_numbers,
                ..MetricSpec::new(kind, 300)
            })
            .unwrap();
            assert_eq!(
                agreed(&metric, threshold, &gallery, &[7.0; 300]),
                expected,
                "{kind:?} {threshold}"
            );
            assert!(
                metric
                    .encode(Role::Probe, &[8.0; 300])
                    .unwrap_err()
                    .to_string()
                    .contains("outside the bound 7")
            );
        }
    }
    let loose = |bound| {
        StandardMetric::new(&MetricSpec {
            bound: Some(bound),
            ..MetricSpec::new(Dot, 2)
        })
        .unwrap()
    };
    assert_eq!(
        agreed(
            &loose(100.0),
            0.6,
            &Embeddings::from_rows(&[[0.599, 0.0], [0.6, 0.0]]).unwrap(),
            &[1.0, 0.0]
        ),
        [1]
    );
    assert!(
        loose(1e5)
            .cutoff(0.6)
            .unwrap_err()
            .to_string()
            .contains("too small to resolve")
    );
    let huge = MetricSpec {
        bound: Some(1e9),
        finest_threshold: Some(0.001),
        ..MetricSpec::new(Euclidean, 300)
    };
    assert!(
        StandardMetric::new(&huge)
            .unwrap_err()
            .to_string()
            .contains("64 bits")
    );
    let indefinite = MetricSpec {
        bound: Some(1.0),
        matrix: Some(vec![vec![1.0, 2.0], vec![2.0, 1.0]]),
        ..MetricSpec::new(Mahalanobis, 2)
    };
    assert!(
        StandardMetric::new(&indefinite)
            .unwrap_err()
            .to_string()
            .contains("positive semi-definite")
    );
}

/// Batches hold 128 references, blocks 256 and chunks 2,048.
#[test]
fn the_last_reference_counts_at_every_edge() {
    let faces = FaceSynthesizer::new(16, 2);
    let metric = StandardMetric::new(&MetricSpec::new(Cosine, 16)).unwrap();
    for count in [1, 2, 127, 128, 129, 256, 257, 2048, 2049] {
        let gallery = faces.captures(0..count, 0).unwrap();
        assert_eq!(
            agreed(&metric, 0.99, &gallery, &gallery.row(count - 1)),
            [count - 1]
        );
        assert_eq!(
            agreed(&metric, -1.0, &gallery, &gallery.row(0)).len(),
            count
        );
    }
}

/// The score is the reference's one entry, on a ring as wide as this limit needs.
struct OwnMetric(i64);

impl Metric for OwnMetric {
    fn width(&self) -> usize {
        1
    }

    fn largest_entry(&self, role: Role) -> i64 {
        if role == Role::Probe { 1 } else { self.0 }
    }

    fn scores(&self) -> RangeInclusive<i128> {
        -i128::from(self.0)..=self.0.into()
    }

    fn encode(&self, _: Role, vector: &[f64]) -> Result<Encoded, MetricError> {
        Ok(Encoded {
            entries: Secret::from_fn(1, |_| vector[0] as i64),
            offset: 0,
        })
    }

    fn cutoff(&self, threshold: f64) -> Result<i128, MetricError> {
        Ok(threshold as i128)
    }
}

#[test]
fn a_metric_of_ones_own_works_on_rings_of_8_to_64_bits() {
    for (bits, limit) in [
        (8, 63),
        (9, 64),
        (32, (1 << 30) - 1),
        (33, 1 << 30),
        (64, 1 << 61),
    ] {
        let metric = OwnMetric(limit);
        let edge = limit as f64;
        let gallery = Embeddings::from_rows(&[[-edge], [4.0], [5.0], [edge]]).unwrap();
        assert_eq!(
            Plan::new(&metric, 4, Reveal::Any).unwrap().ring_bits(),
            bits
        );
        assert_eq!(
            [-edge, 5.0, edge, 2.0 * edge].map(|threshold| agreed(
                &metric,
                threshold,
                &gallery,
                &[1.0]
            )
            .len()),
            [4, 2, 1, 0]
        );
        assert!(
            LocalGate::new(&metric, 0.0, &gallery, Reveal::Any, Setup::Dealer)
                .unwrap()
                .query(&[2.0])
                .is_err()
        );
    }
    assert!(Plan::new(&OwnMetric(1 << 62), 1, Reveal::Any).is_err());
}

#[test]
fn messages_are_uniform_and_wrong_ones_are_refused() {
    let metric = OwnMetric(63);
    let mut rng = Prg::from_key(&[3; 16]);
    let plan = Plan::new(&metric, 3, Reveal::Any).unwrap();
    let gallery =
        Gallery::encode(plan, &metric, &Embeddings::from_rows(&[[9.0]; 3]).unwrap()).unwrap();
    let mask = GalleryMask::random(&mut rng);
    let sensor = Sensor::new(gallery.masked(&mask));
    let holder = Holder::new(gallery);
    let dealer = Dealer::new(plan, &metric, 5.0, mask).unwrap();
    let probe = metric.encode(Role::Probe, &[1.0]).unwrap();
    // The masked probe, a part, a masked score, what the holder added to that, and the masked count.
    let mut seen = [[false; 256]; 5];
    for _ in 0..5000 {
        let [first, second] = dealer.deal(&mut rng);
        let (waiting, query) = sensor.prepare(first).unwrap().ask(&probe).unwrap();
        let (Step::Tally(_, theirs), answer) = holder.answer(second, &query).unwrap() else {
            panic!("no tally")
        };
        let Step::Tally(_, ours) = waiting.receive(&answer).unwrap() else {
            panic!("no tally")
        };
        let unpadded = answer[0]
            .wrapping_sub(query[4])
            .wrapping_sub(query[0].wrapping_mul(9));
        seen.iter_mut()
            .zip([
                query[0],
                query[4],
                answer[0],
                unpadded,
                (ours + theirs) as u8,
            ])
            .for_each(|(seen, value)| seen[usize::from(value)] = true);
    }
    assert_eq!(seen, [[true; 256]; 5]);

    let [first, second] = dealer.deal(&mut rng);
    let [third, fourth] = dealer.deal(&mut rng);
    assert!(
        sensor.prepare(second).is_err()
            && holder.answer(first, &[0; 16]).is_err()
            && holder.answer(fourth, &[0; 15]).is_err()
    );
    assert!(Material::from_bytes(plan, &third.into_bytes()[1..]).is_err());
}

#[test]
#[ignore = "needs the real templates in ../shared/data"]
fn every_real_pair_is_decided_as_in_plaintext_and_near_floating_point() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/data/face");
    for (file, kind, threshold) in [
        ("orl_128.npy", Cosine, 0.94),
        ("orl_512.npy", Cosine, 0.47),
        ("orl_128.npy", Euclidean, 0.6),
        ("orl_512.npy", Cosine, 0.1),
    ] {
        let faces = Embeddings::read(&folder.join(file)).unwrap();
        let metric = StandardMetric::new(
            &MetricSpec::new(kind, faces.length()).fitted(&[&faces], threshold),
        )
        .unwrap();
        let mut gates = [Setup::Dealer, Setup::None].map(|setup| {
            LocalGate::new(&metric, threshold, &faces, Reveal::Matches, setup).unwrap()
        });
        let mut differing = 0;
        let mut furthest = 0f64;
        for (index, probe) in faces.rows().enumerate() {
            let matches = plaintext(&metric, threshold, &faces, &probe);
            for gate in &mut gates[..1 + usize::from(index % 10 == 0)] {
                assert_eq!(gate.query(&probe).unwrap().matches.unwrap(), matches);
            }
            for (row, reference) in faces.rows().enumerate() {
                let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
                let product = dot(&probe, &reference);
                let squares = [dot(&probe, &probe), dot(&reference, &reference)];
                let margin = match kind {
                    Cosine => product / (squares[0] * squares[1]).sqrt() - threshold,
                    _ => {
                        1.0 - (squares[0] + squares[1] - 2.0 * product).max(0.0).sqrt() / threshold
                    }
                };
                if (margin >= 0.0) != matches.contains(&row) {
                    (differing, furthest) = (differing + 1, furthest.max(margin.abs()));
                }
            }
        }
        println!(
            "{file} {kind:?} {threshold}: {differing} of 62,500 differ from floating point, the furthest by {furthest:.6}"
        );
        assert!(furthest < if kind == Cosine { 0.002 } else { 0.005 });
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 40, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn whole_numbers_are_exact_at_the_threshold(kind in prop::sample::select(vec![Dot, Euclidean, Hamming]), length in 1..40usize, count in 1..20usize, seed: u64) {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
        let limit = 1 << rng.random_range(0..18);
        let range = if kind == Hamming { 0..=1 } else { -limit..=limit };
        let rows: Vec<Vec<f64>> = (0..=count).map(|_| (0..length).map(|_| f64::from(rng.random_range(range.clone()))).collect()).collect();
        let value = |row: &Vec<f64>| row.iter().zip(&rows[count]).map(|(a, b)| if kind == Dot { a * b } else { (a - b).powi(2) }).sum::<f64>();
        let edge = value(&rows[0]);
        for edge in [edge - 1.0, edge, edge + 1.0].into_iter().filter(|&edge| kind == Dot || edge >= 0.0) {
            let expected: Vec<usize> = (0..count).filter(|&row| if kind == Dot { value(&rows[row]) >= edge } else { value(&rows[row]) <= edge }).collect();
            let gallery: Vec<&[f64]> = rows[..count].iter().map(Vec::as_slice).collect();
            prop_assert_eq!(fitted(kind, if kind == Euclidean { edge.sqrt() } else { edge }, &gallery, &rows[count]), expected);
        }
    }
}
