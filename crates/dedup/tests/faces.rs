//! Faces, alone and with irises: the protocol gives the plaintext matcher's answers, and admits no cheat.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use veilmatch_dedup::{
    Action, Batch, LocalCluster, MaskedBits, MemoryLink, Parameters, PersonShare, Request, Reveal,
    Slice, Verdict, Workers,
};
use veilmatch_kernels::{Kernel, Prg, Secret, Spill};
use veilmatch_templates::Proportion;
use veilmatch_templates::face::{Face, FaceRules, FaceSettings, Fuse, SQUARED_LENGTH};
use veilmatch_templates::iris::{
    Layout, Outcome, Person, PlainRegistry, Refusal, Rules, Synthesizer,
};

fn layout() -> Layout {
    "8x32x2".parse().unwrap()
}

fn settings(length: usize, threshold: f64) -> FaceSettings {
    FaceSettings::new(length, threshold.try_into().unwrap())
}

fn parameters(faces: FaceRules) -> Parameters {
    let irises = Parameters::new(layout(), Rules::default(), Reveal::Ids).unwrap();
    irises.with_faces(faces)
}

fn with_face(id: impl ToString, face: Face) -> Person {
    Person {
        id: id.to_string(),
        eyes: [None, None],
        face: Some(face),
    }
}

/// Enrols the people both ways, in batches of this size, and returns the common outcomes.
fn agreed(
    mut private: LocalCluster,
    rules: FaceRules,
    people: &[Person],
    batch: usize,
) -> Vec<Outcome> {
    let mut plain = PlainRegistry::new(layout(), Rules::default()).with_faces(rules);
    let expected: Vec<_> = people.iter().map(|person| plain.enrol(person)).collect();
    let batches = people.chunks(batch);
    let outcomes: Vec<_> = batches
        .flat_map(|batch| private.enrol(batch).unwrap())
        .collect();
    assert_eq!(outcomes, expected, "{rules:?}");
    outcomes
}

fn count_duplicates(outcomes: &[Outcome]) -> usize {
    let is_duplicate = |outcome: &&Outcome| matches!(outcome, Outcome::Duplicate(_));
    outcomes.iter().filter(is_duplicate).count()
}

#[test]
fn a_score_at_the_cutoff_matches_and_one_below_it_does_not() {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
    let kernels = Kernel::available();
    let lengths = [2, 3, 5, 127, 128, 512, 2001, 4096];
    for (length, &kernel) in lengths.into_iter().zip(kernels.iter().cycle()) {
        for noise in [0.05, 0.4, 1.5] {
            let first: Vec<f64> = (0..length).map(|_| rng.random_range(0.1..1.0)).collect();
            let second: Vec<f64> = first
                .iter()
                .map(|entry| entry + noise * rng.random_range(-0.5..1.0))
                .collect();
            let opposite: Vec<f64> = first.iter().map(|entry| -entry).collect();
            let faces =
                [first, second, opposite].map(|raw| settings(length, 0.5).face(&raw).unwrap());
            let score = faces[0].score(&faces[1]);
            let people: Vec<_> = faces
                .into_iter()
                .enumerate()
                .map(|(id, face)| with_face(id, face))
                .collect();

            // Thresholds are in millionths, which are a little coarser than scores.
            let nearest =
                (i64::from(score) * 1_000_000 / i64::from(SQUARED_LENGTH)).clamp(1, 999_999);
            for millionths in [nearest, nearest + 1, 1_000_000] {
                let rules = settings(length, millionths as f64 / 1e6).rules().unwrap();
                let workers = Workers {
                    kernel,
                    ..Workers::default()
                };
                let cluster = LocalCluster::sharded(parameters(rules), workers, 1);
                let outcomes = agreed(cluster, rules, &people, 2);
                assert_eq!(
                    count_duplicates(&outcomes),
                    usize::from(score >= rules.cutoff())
                );
            }
        }
    }
}

/// People with a face, irises or both, of whom many have an earlier person's face, irises or both.
fn mixed_people(rules: &FaceRules, count: usize) -> Vec<Person> {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(2);
    let irises = Synthesizer::new(layout(), 1);
    let mut people = Vec::new();
    for number in 0..count {
        let earlier = rng.random_range(0..=number);
        let [face, eyes] = [(); 2].map(|()| {
            if rng.random_bool(0.3) {
                earlier
            } else {
                number
            }
        });
        let mut person = Person {
            id: number.to_string(),
            face: Some(rules.synthetic_face(face as u64)),
            ..irises.person(eyes)
        };
        match rng.random_range(0..6) {
            0 => person.face = None,
            1 => person.eyes = [None, None],
            2 => person.eyes[0] = None,
            _ => {}
        }
        people.push(person);
    }
    people
}

#[test]
fn fusion_agrees_in_any_batches_on_shards_and_from_disk() {
    let mut duplicates = Vec::new();
    for fuse in [Fuse::Either, Fuse::Both] {
        let rules = FaceSettings {
            fuse,
            ..settings(62, 0.8)
        }
        .rules()
        .unwrap();
        let parameters = parameters(rules);
        let people = mixed_people(&rules, 200);
        let sharded = |shards| LocalCluster::sharded(parameters, Workers::default(), shards);
        let links = vec![MemoryLink::triple()];
        let streamed =
            LocalCluster::of_slices(parameters, links, Prg::from_os(), |party, shard| {
                let spill = Spill::new(tempfile::tempfile().unwrap());
                Slice::new(party, shard, parameters, Workers::default()).streaming(150_000, spill)
            });
        agreed(sharded(1), rules, &people[..40], 1);
        agreed(streamed, rules, &people, 37);
        duplicates.push(count_duplicates(&agreed(sharded(3), rules, &people, 128)));
    }
    assert!(
        duplicates[0] > duplicates[1] && duplicates[1] > 10,
        "{duplicates:?}"
    );
}

#[test]
fn an_id_is_the_same_person_only_with_the_very_same_parts() {
    let rules = settings(64, 0.8).rules().unwrap();
    let irises = Synthesizer::new(layout(), 1);
    let person = |face: Option<u64>, eyes: Option<usize>| Person {
        id: "one".to_owned(),
        eyes: eyes.map_or([None, None], |eyes| irises.person(eyes).eyes),
        face: face.map(|face| rules.synthetic_face(face)),
    };
    let attempts = [
        person(Some(1), Some(1)),
        person(Some(2), Some(1)),
        person(Some(1), Some(2)),
        person(None, Some(1)),
        person(Some(1), None),
        person(Some(1), Some(1)),
    ];
    let outcomes = agreed(LocalCluster::new(parameters(rules)), rules, &attempts, 6);
    assert_eq!(outcomes[1..5], vec![Outcome::Rejected(Refusal::IdInUse); 4]);
    assert_eq!(outcomes[5], Outcome::Enrolled);
}

#[test]
fn a_face_under_another_centre_or_in_a_registry_of_irises_is_refused() {
    let centred = FaceSettings {
        centre: Some(vec![0.1; 16].try_into().unwrap()),
        ..settings(16, 0.8)
    };
    let person = with_face("one", centred.rules().unwrap().synthetic_face(1));
    let uncentred = parameters(settings(16, 0.8).rules().unwrap());
    let of_irises = Parameters::new(layout(), Rules::default(), Reveal::Ids).unwrap();
    for (parameters, cause) in [
        (uncentred, "another length or centre"),
        (of_irises, "takes no faces"),
    ] {
        let refusal = PersonShare::split(&parameters, &person, &mut Prg::from_os()).unwrap_err();
        assert!(refusal.to_string().contains(cause), "{refusal}");
    }
}

const LENGTH: usize = 4096;

/// What a station sends for any entries, with any claim of how far their squared length is off.
fn forged(entries: &[i32], claim: i32) -> [MaskedBits; 3] {
    let mut numbers = entries.to_vec();
    numbers.resize(LENGTH, 0);
    numbers.extend([claim, 0, 0, 0]);
    let bytes = numbers.chunks(2).flat_map(|pair| {
        let [low, middle, high, _] = ((pair[0] + 2048) | (pair[1] + 2048) << 12).to_le_bytes();
        [low, middle, high]
    });
    MaskedBits::split(
        Secret::from(bytes.collect::<Vec<_>>()),
        &mut Prg::from_key(&[3; 16]),
    )
}

fn verdict_on(faces: [MaskedBits; 3]) -> Verdict {
    let rules = FaceSettings::new(LENGTH - 1, Proportion::from_thousandths(500))
        .rules()
        .unwrap();
    let batches = faces.map(|face| {
        let share = PersonShare {
            eyes: [None, None],
            face: Some(face),
            masked_eyes: [None, None],
        };
        let request = Request {
            action: Action::Enrol,
            id: "cheat".to_owned(),
            share,
        };
        let mut batch = Batch::default();
        batch.push(request).unwrap();
        batch
    });
    LocalCluster::new(parameters(rules))
        .decide(batches)
        .unwrap()
        .remove(0)
        .0
}

/// Entries of 12 bits whose squares add up to this.
fn of_squared_length(mut rest: i64) -> Vec<i32> {
    let mut entries = Vec::new();
    while rest > 0 {
        let entry = rest.isqrt().min(2047);
        rest -= entry * entry;
        entries.push(entry as i32);
    }
    assert!(entries.len() <= LENGTH);
    entries
}

#[test]
fn only_a_length_in_the_band_gets_in_whatever_the_station_claims() {
    let off_by =
        |excess: i64, claim| verdict_on(forged(&of_squared_length((1 << 20) + excess), claim));
    for excess in [-2048, 0, 2047] {
        assert_eq!(off_by(excess, excess as i32), Verdict::Stored, "{excess}");
    }
    let refused = Verdict::Rejected(Refusal::NotAUnitVector);
    assert_eq!(off_by(2048, 2047), refused);
    assert_eq!(off_by(-2049, -2048), refused);
    assert_eq!(off_by(-1 << 20, 0), refused);
    let mut in_padding = vec![0; LENGTH];
    in_padding[LENGTH - 1] = 1024;
    assert_eq!(verdict_on(forged(&in_padding, 0)), refused);
    // Each of these is right modulo two of the three primes.
    for wrap in [2053 * 2063, 2053 * 65521, 2063 * 65521, 4000 * 2053 * 2063] {
        assert_eq!(off_by(wrap, 0), refused, "{wrap}");
    }
}

#[test]
fn a_station_cannot_give_the_parties_different_faces() {
    for (party, nodes) in [[1, 2], [2, 3], [3, 1]].into_iter().enumerate() {
        let mut faces = forged(&[1024], 0);
        faces[party].seeds[0] ^= 1;
        assert_eq!(
            verdict_on(faces),
            Verdict::Rejected(Refusal::CopiesDiffer(nodes))
        );

        // Each party deals in one prime, so its copy alone would make that prime's face.
        let mut faces = forged(&[1024], 0);
        faces[party].masked = forged(&[-1024], 0)[party].masked.clone();
        assert!(matches!(
            verdict_on(faces),
            Verdict::Rejected(Refusal::CopiesDiffer(_))
        ));

        let mut faces = forged(&[1024], 0);
        faces[party].masked = faces[party].masked[3..].into();
        assert_eq!(verdict_on(faces), Verdict::Rejected(Refusal::NotATemplate));
    }
}

#[test]
fn a_verification_needs_a_kind_in_common_and_a_replacement_keeps_every_kind() {
    let rules = settings(64, 0.8).rules().unwrap();
    let irises = Synthesizer::new(layout(), 1).person(1);
    let face = with_face(&irises.id, rules.synthetic_face(1));
    let both = Person {
        face: face.face.clone(),
        ..irises.clone()
    };
    let mut cluster = LocalCluster::new(parameters(rules));
    let steps = [
        (Action::Enrol, &irises, Verdict::Stored),
        (
            Action::Verify,
            &face,
            Verdict::Rejected(Refusal::NothingToCompare),
        ),
        (
            Action::Replace,
            &face,
            Verdict::Rejected(Refusal::DropsAKind),
        ),
        (Action::Replace, &both, Verdict::Stored),
        (Action::Verify, &face, Verdict::Match),
        (
            Action::Replace,
            &irises,
            Verdict::Rejected(Refusal::DropsAKind),
        ),
    ];
    for (action, person, expected) in steps {
        assert_eq!(
            cluster.submit(&[(action, person)]).unwrap()[0].0,
            expected,
            "{action:?}"
        );
    }
}
