//! The protocol gives the plaintext matcher's answers.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use veilmatch_dedup::{
    Action, LocalCluster, MAX_BATCH, MemoryLink, Parameters, Reveal, Verdict, Workers,
};
use veilmatch_kernels::{Kernel, Prg};
use veilmatch_templates::Proportion;
use veilmatch_templates::iris::{
    EyeRule, Layout, Outcome, Person, PlainRegistry, Refusal, Rules, SideRule, Synthesizer,
    Template,
};

fn cluster(layout: Layout, rules: Rules, reveal: Reveal, kernel: Kernel) -> LocalCluster {
    let workers = Workers {
        kernel,
        threads: 2,
        chunks_in_flight: 3,
        ..Workers::default()
    };
    LocalCluster::with(
        Parameters::new(layout, rules, reveal).unwrap(),
        [workers; 3],
        vec![MemoryLink::triple()],
        Prg::from_key(&[9; 16]),
    )
}

/// Enrols the people both ways, in batches of this size, and returns the common outcomes.
fn agreed(
    layout: Layout,
    rules: Rules,
    kernel: Kernel,
    people: &[Person],
    batch: usize,
) -> Vec<Outcome> {
    let mut private = cluster(layout, rules, Reveal::Ids, kernel);
    let mut plain = PlainRegistry::new(layout, rules);
    let outcomes: Vec<_> = people
        .chunks(batch)
        .flat_map(|batch| private.enrol(batch).unwrap())
        .collect();
    assert_eq!(
        outcomes,
        people
            .iter()
            .map(|person| plain.enrol(person))
            .collect::<Vec<_>>(),
        "{layout} {rules:?} {kernel}"
    );
    outcomes
}

fn one_eyed(id: &str, eye: Template) -> Person {
    Person {
        id: id.to_owned(),
        eyes: [Some(eye), None],
        face: None,
    }
}

fn random_eye(layout: Layout, seed: u64, valid: impl Fn(usize, usize) -> bool) -> Template {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
    Template::from_fn(layout, |column, channel| {
        (rng.random(), valid(column, channel))
    })
}

/// The eye with its first `count` valid bits flipped.
fn flipped(eye: &Template, mut count: usize) -> Template {
    Template::from_fn(eye.layout(), |column, channel| {
        let (set, valid) = eye.bit(column, channel);
        let flip = valid && count > 0;
        count -= usize::from(flip);
        (set ^ flip, valid)
    })
}

fn duplicate_of(ids: &[&str]) -> Outcome {
    Outcome::Duplicate(ids.iter().map(|&id| id.to_owned()).collect())
}

#[test]
fn the_threshold_and_the_last_rotation_are_exact() {
    for (layout, kernel) in ["16x200x4", "16x256x4", "8x128x2", "20x240x2"]
        .into_iter()
        .flat_map(|l| Kernel::available().into_iter().map(move |b| (l, b)))
    {
        let layout: Layout = layout.parse().unwrap();
        // 1,600 valid bits put the threshold at exactly 552 differing ones.
        let stored = random_eye(layout, 1, |column, channel| {
            column * layout.channels() + channel < 1600
        });
        let rules = Rules {
            min_valid: "0.05".parse().unwrap(),
            min_overlap: "0.09".parse().unwrap(),
            ..Rules::default()
        };
        let mut private = cluster(layout, rules, Reveal::Ids, kernel);
        private
            .enrol(&[one_eyed("stored", stored.clone())])
            .unwrap();
        let cases = [
            (551, 0, true),
            (552, 0, false),
            (553, 0, false),
            (551, 15, true),
            (551, -15, true),
            (552, 15, false),
            (0, 16, false),
            (0, -16, false),
        ];
        let probes: Vec<_> = cases
            .iter()
            .map(|&(flips, shift, _)| {
                one_eyed(
                    &format!("{flips} {shift}"),
                    flipped(&stored, flips).rotated(shift),
                )
            })
            .collect();
        let answers = private
            .submit(
                &probes
                    .iter()
                    .map(|probe| (Action::Check, probe))
                    .collect::<Vec<_>>(),
            )
            .unwrap();
        for ((probe, (.., expected)), (verdict, _)) in probes.iter().zip(cases).zip(answers) {
            assert_eq!(
                rules.eyes_match(probe.eyes[0].as_ref().unwrap(), &stored),
                expected
            );
            assert_eq!(
                verdict == Verdict::Match,
                expected,
                "{} in {layout} on {kernel}",
                probe.id
            );
        }
    }
}

#[test]
fn empty_full_and_nearly_disjoint_masks() {
    let layout = Layout::IRIS_MPC;
    let eye = |id, valid: std::ops::Range<usize>| {
        one_eyed(
            id,
            random_eye(layout, 1, |column, channel| {
                valid.contains(&(column * 64 + channel))
            }),
        )
    };
    let zero = Proportion::from_thousandths(0);
    let rules = Rules {
        rotations: 0,
        min_valid: zero,
        min_overlap: zero,
        ..Rules::default()
    };
    let people = [
        eye("empty", 0..0),
        eye("empty too", 0..0),
        eye("low", 0..6400),
        eye("disjoint", 6400..9000),
        eye("one bit", 8999..12800),
        eye("full", 0..12800),
    ];
    let outcomes = agreed(layout, rules, Kernel::best(), &people, 6);
    assert_eq!(outcomes[..4], [const { Outcome::Enrolled }; 4]);
    assert_eq!(
        outcomes[4..],
        [
            duplicate_of(&["disjoint"]),
            duplicate_of(&["low", "disjoint"])
        ]
    );

    let rules = Rules {
        rotations: 0,
        ..Rules::default()
    };
    let people = [
        eye("low", 0..6400),
        eye("1599 in common", 4801..12800),
        eye("1600 in common", 0..5120),
        eye("5119 valid", 0..5119),
        eye("edge", 4800..12800),
    ];
    let outcomes = agreed(layout, rules, Kernel::best(), &people, 2);
    assert_eq!(
        (&outcomes[1], &outcomes[4]),
        (
            &Outcome::Enrolled,
            &duplicate_of(&["low", "1599 in common"])
        )
    );
    assert!(matches!(outcomes[3], Outcome::Rejected(Refusal::Unfit(_))));
}

#[test]
fn a_duplicate_does_not_count_against_later_people() {
    let layout = Layout::IRIS_MPC;
    let first = random_eye(layout, 1, |_, _| true);
    // Each resembles its neighbours and nobody else.
    let chain: Vec<_> = (0..5)
        .map(|step| one_eyed(&step.to_string(), flipped(&first, 3000 * step)))
        .collect();
    for batch in 1..=5 {
        let expected = [
            Outcome::Enrolled,
            duplicate_of(&["0"]),
            Outcome::Enrolled,
            duplicate_of(&["2"]),
            Outcome::Enrolled,
        ];
        assert_eq!(
            agreed(layout, Rules::default(), Kernel::best(), &chain, batch),
            expected
        );
    }
}

/// Tiles hold 32 records, a batch's chunks 4 tiles and one person's chunks 64.
#[test]
fn the_first_and_last_records_are_found_at_every_edge() {
    let layout: Layout = "8x64x2".parse().unwrap();
    let people = Synthesizer::new(layout, 2);
    let rules = Rules {
        threshold: "0.3".parse().unwrap(),
        ..Rules::default()
    };
    let mut private = cluster(layout, rules, Reveal::Ids, Kernel::best());
    for size in [
        0, 1, 2, 31, 32, 33, 63, 64, 65, 127, 128, 129, 255, 256, 257, 2047, 2048, 2049,
    ] {
        let newcomers: Vec<_> = (private.enrolled()..size)
            .map(|number| people.person(number))
            .collect();
        private
            .submit(
                &newcomers
                    .iter()
                    .map(|person| (Action::Import, person))
                    .collect::<Vec<_>>(),
            )
            .unwrap();
        for batch in [1, 32, 33] {
            // The last record, then the first, then strangers.
            let original = |n: usize| {
                [size.saturating_sub(1), 0]
                    .get(n)
                    .copied()
                    .unwrap_or(5000 + n)
            };
            let probes: Vec<_> = (0..batch)
                .map(|n| people.again(original(n), 9000 + n))
                .collect();
            let answers = private
                .submit(
                    &probes
                        .iter()
                        .map(|probe| (Action::Check, probe))
                        .collect::<Vec<_>>(),
                )
                .unwrap();
            for (n, (verdict, ids)) in answers.into_iter().enumerate() {
                let expected =
                    Vec::from_iter((original(n) < size).then(|| people.person(original(n)).id));
                assert_eq!(
                    (verdict == Verdict::Match, ids),
                    (!expected.is_empty(), expected),
                    "{size} records, probe {n} of {batch}"
                );
            }
        }
    }
}

#[test]
fn one_bit_is_all_that_the_default_policy_gives() {
    let people: Vec<_> = Synthesizer::new(Layout::IRIS_MPC, 3)
        .enrolments(MAX_BATCH + 20, 30)
        .collect();
    let outcomes = cluster(
        Layout::IRIS_MPC,
        Rules::default(),
        Reveal::Bit,
        Kernel::best(),
    )
    .enrol(&people)
    .unwrap();
    for (person, outcome) in people.iter().zip(outcomes) {
        assert_eq!(
            outcome,
            if person.id.contains("again") {
                duplicate_of(&[])
            } else {
                Outcome::Enrolled
            }
        );
    }
}

#[test]
fn verify_replace_and_delete() {
    let layout = Layout::IRIS_MPC;
    let people = Synthesizer::new(layout, 4);
    let named = |id: &str, person: Person| Person {
        id: id.to_owned(),
        ..person
    };
    let mut private = cluster(layout, Rules::default(), Reveal::Ids, Kernel::best());
    let steps = [
        (
            Action::Enrol,
            named("a", people.person(1)),
            Verdict::Stored,
            "",
        ),
        (
            Action::Import,
            named("b", people.person(2)),
            Verdict::Stored,
            "",
        ),
        (
            Action::Check,
            named("x", people.again(2, 10)),
            Verdict::Match,
            "b",
        ),
        (
            Action::Verify,
            named("a", people.again(1, 11)),
            Verdict::Match,
            "",
        ),
        (
            Action::Verify,
            named("b", people.again(1, 12)),
            Verdict::NoMatch,
            "",
        ),
        (
            Action::Verify,
            named("c", people.person(1)),
            Verdict::Rejected(Refusal::UnknownId),
            "",
        ),
        (
            Action::Replace,
            named("a", people.again(2, 13)),
            Verdict::Match,
            "b",
        ),
        (
            Action::Replace,
            named("a", people.again(1, 14)),
            Verdict::Stored,
            "",
        ),
        (
            Action::Enrol,
            named("a", people.again(1, 14)),
            Verdict::AlreadyStored,
            "",
        ),
        (
            Action::Import,
            named("a", people.person(1)),
            Verdict::Rejected(Refusal::IdInUse),
            "",
        ),
        (
            Action::Replace,
            named("b", people.person(3)),
            Verdict::Stored,
            "",
        ),
        (
            Action::Check,
            named("x", people.person(2)),
            Verdict::NoMatch,
            "",
        ),
        (
            Action::Check,
            named("y", people.person(3)),
            Verdict::Match,
            "b",
        ),
    ];
    let answers = private
        .submit(
            &steps
                .iter()
                .map(|(action, person, ..)| (*action, person))
                .collect::<Vec<_>>(),
        )
        .unwrap();
    for (step, ((.., verdict, ids), answer)) in steps.into_iter().zip(answers).enumerate() {
        assert_eq!(
            (answer.0, answer.1.concat()),
            (verdict, ids.to_owned()),
            "step {step}"
        );
    }

    assert!(private.delete("a").unwrap() && !private.delete("a").unwrap());
    let again = [
        named("c", people.person(1)),
        named("d", people.again(1, 15)),
        named("e", people.person(3)),
    ];
    assert_eq!(
        private.enrol(&again).unwrap(),
        [
            Outcome::Enrolled,
            duplicate_of(&["c"]),
            duplicate_of(&["b"])
        ]
    );
}

/// People made of a few eyes, each near the threshold of its original, under a few ids.
fn crowd(layout: Layout, rules: &Rules, seed: u64, count: usize) -> Vec<Person> {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
    let eye = |rng: &mut Xoshiro256PlusPlus, original: u64| {
        let hidden = rng.random_range(0..=layout.columns() * 2 / 3);
        let ragged = rng.random_bool(0.05);
        let eye = random_eye(layout, original, |column, channel| {
            column >= hidden && !(ragged && channel == 0)
        });
        let edge = rules.threshold.of(eye.valid_bits());
        let eye = flipped(
            &eye,
            [0, 0, edge.saturating_sub(1), edge][rng.random_range(0..4)],
        );
        let reach = i64::from(rules.rotations) + 1;
        rng.random_bool(0.85)
            .then(|| eye.rotated(rng.random_range(-reach..=reach) as isize))
    };
    let mut people: Vec<Person> = Vec::new();
    while people.len() < count {
        let original = 2 * rng.random_range(0..count as u64 / 2 + 1);
        let mut person = Person {
            id: rng.random_range(0..4 * count).to_string(),
            eyes: [eye(&mut rng, original), eye(&mut rng, original + 1)],
            face: None,
        };
        match rng.random_range(0..8) {
            0 => person.eyes.swap(0, 1),
            1 if layout.columns() > 1 => person = person.mirrored(),
            2 if !people.is_empty() => person = people[rng.random_range(0..people.len())].clone(),
            _ => {}
        }
        people.push(person);
    }
    people
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_rules_on_any_layout(
        layout in prop::sample::select(vec!["4x32x2", "3x20x4", "5x13x3", "70x6x2", "9x1x8", "8x128x2"]),
        (threshold, rotations, min_valid, min_overlap) in (1..=500u32, 0..9u32, 0..600u32, prop_oneof![Just(0), 0..600u32]),
        (both, same, mirror, paired_masks) in any::<(bool, bool, bool, bool)>(),
        kernel in prop::sample::select(Kernel::available()),
        (count, batch, seed) in (1..80usize, 1..80usize, any::<u64>()),
    ) {
        let layout: Layout = layout.parse().unwrap();
        let has_pairs = layout.cell_bits().is_multiple_of(2);
        let rules = Rules {
            threshold: Proportion::from_thousandths(threshold),
            rotations,
            eyes: if both { EyeRule::Both } else { EyeRule::Either },
            sides: if same { SideRule::Same } else { SideRule::Any },
            min_valid: Proportion::from_thousandths(min_valid),
            min_overlap: Proportion::from_thousandths(min_overlap),
            mirror: mirror && has_pairs && layout.columns() > 1,
            paired_masks: paired_masks && has_pairs,
        };
        agreed(layout, rules, kernel, &crowd(layout, &rules, seed, count), batch);
    }
}
