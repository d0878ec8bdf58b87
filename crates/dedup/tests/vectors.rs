//! Every byte that the parties send in a seeded run is pinned, so that a change of protocol cannot
//! pass for a change of style. A new value needs a new protocol version.

use veilmatch_dedup::*;
use veilmatch_templates::iris::{EyeRule, Person, Rules, SideRule, Synthesizer};

/// A run with every action, one-eyed people, duplicates within a batch and several chunks.
fn digest(layout: &str, rules: Rules, reveal: Reveal, seed: u64) -> String {
    let parameters = Parameters::new(layout.parse().unwrap(), rules, reveal).unwrap();
    let people = Synthesizer::new(parameters.layout(), seed);
    let mut registry: Vec<_> = (0..70).map(|number| people.person(number)).collect();
    registry[3].eyes[0] = None;
    registry[40].eyes[1] = None;
    let renamed = |id: &str, person: &Person| Person {
        id: id.to_owned(),
        ..person.clone()
    };
    let newcomer = people.person(100);
    let twice = renamed("twice", &newcomer);
    let again = renamed("again", &registry[69]);
    let taken = renamed(&registry[1].id, &people.person(101));

    let imports: Vec<_> = registry
        .iter()
        .map(|person| (Action::Import, person))
        .collect();
    let requests = [
        (Action::Enrol, &newcomer),
        (Action::Enrol, &twice),
        (Action::Check, &again),
        (Action::Verify, &registry[3]),
        (Action::Enrol, &registry[0]),
        (Action::Enrol, &taken),
        (Action::Replace, &taken),
    ];
    let mut workers = Workers::default();
    workers.chunk.comparison_bits = 10;
    let transcript = Transcript::of(parameters, [workers; 3], &[&imports, &requests]).unwrap();
    assert_eq!(transcript.answers[71].0, Verdict::Match);
    transcript.digest()
}

fn rules(threshold: &str) -> Rules {
    Rules {
        threshold: threshold.parse().unwrap(),
        rotations: 2,
        ..Rules::default()
    }
}

#[test]
fn the_messages_of_protocol_2_are_unchanged() {
    let lean = Rules {
        paired_masks: true,
        min_overlap: "0".parse().unwrap(),
        ..rules("0.25")
    };
    let strict = Rules {
        eyes: EyeRule::Both,
        sides: SideRule::Same,
        mirror: true,
        ..rules("0.233")
    };
    let found = [
        digest("8x32x2", rules("0.25"), Reveal::Ids, 1),
        digest("8x40x4", lean, Reveal::Bit, 1),
        digest("8x32x2", strict, Reveal::Ids, 1),
    ];
    let pinned = [
        "f6815a67eec151a01d79cb243f4b235efa370d2dc02d24d2f466a8881bc27029",
        "0a0f0ffa7b55f9067dde6a16f798df6c7c90f485ccc509a4fd59e9b62b9b1ac2",
        "cb1b9662fa06b9a2f3ba2622bbb0670f830eeaa2eeed64d702445183e807768c",
    ];
    assert_eq!(found, pinned);
}

#[test]
fn other_people_give_other_messages() {
    let [first, second] = [1, 2].map(|seed| digest("8x32x2", rules("0.25"), Reveal::Bit, seed));
    assert_ne!(first, second);
}
