//! Whether the cards give the CPU's results, to the bit, through the whole protocol.

use std::error::Error;

use aws_lc_rs::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, Nonce, UnboundKey};
use veilmatch_cuda::{Card, Queue, SealKey, unchecked_workers};
use veilmatch_dedup::{
    Action, ChunkSize, LocalCluster, Parameters, Reveal, Transcript, Verdict, Workers,
};
use veilmatch_kernels::device::Device;
use veilmatch_kernels::{Kernel, Prg};
use veilmatch_templates::Proportion;
use veilmatch_templates::face::{FaceSettings, Fuse};
use veilmatch_templates::iris::{EyeRule, Person, Rules, SideRule, Synthesizer};

type Checked = Result<(), Box<dyn Error>>;

/// Runs every check, reporting each one that passes, and stops at the first that does not.
pub fn selftest(cards: &'static [Card], passed: &mut dyn FnMut(&str)) -> Checked {
    for (number, card) in cards.iter().enumerate() {
        let queue = Queue::new(card);
        pads(&queue)
            .and_then(|()| sealing(&queue))
            .map_err(|error| format!("card {number}: {error}"))?;
        passed(&format!(
            "card {number}, {card}: pads are the CPU's, and sealing is RFC 8439's"
        ));
    }
    let rules = |threshold, rotations| Rules {
        threshold: Proportion::from_thousandths(threshold),
        rotations,
        ..Rules::default()
    };
    // Between them: both prime sizes, odd columns and channels, two bands of probes and of shifts,
    // wide dealt shares, and every eye rule.
    let cases = [
        ("16x200x4", super::lean(), 3, 2),
        ("16x256x4", Rules::default(), 3, 2),
        (
            "91x180x2",
            Rules {
                sides: SideRule::Same,
                ..rules(500, 0)
            },
            2,
            2,
        ),
        (
            "5x39x3",
            Rules {
                eyes: EyeRule::Both,
                ..rules(333, 18)
            },
            70,
            6,
        ),
        (
            "8x32x2",
            Rules {
                mirror: true,
                sides: SideRule::Same,
                ..rules(300, 2)
            },
            130,
            35,
        ),
    ];
    for (layout, rules, enrolled, batch) in cases {
        let parameters = Parameters::new(layout.parse()?, rules, Reveal::Ids)?;
        protocol(cards, parameters, enrolled, batch)
            .map_err(|error| format!("{layout}: {error}"))?;
        passed(&format!(
            "{layout}: the same messages and answers on CPUs, on cards and on both"
        ));
    }
    // A length that needs padding, in records with and without irises.
    let faces = FaceSettings {
        fuse: Fuse::Both,
        ..FaceSettings::new(125, Proportion::from_thousandths(600))
    };
    let parameters = Parameters::new("8x32x2".parse()?, rules(300, 2), Reveal::Ids)?;
    protocol(cards, parameters.with_faces(faces.rules()?), 70, 35)
        .map_err(|error| format!("faces: {error}"))?;
    passed("faces and irises: the same messages and answers on CPUs, on cards and on both");
    Ok(())
}

fn ensure(holds: bool, otherwise: &str) -> Checked {
    if holds { Ok(()) } else { Err(otherwise.into()) }
}

/// Enough draws, at the bound with the most rejections, for some to be made again.
fn pads(queue: &Queue) -> Checked {
    fn draws<D: Device>(device: &D) -> Result<Vec<Vec<u32>>, D::Error> {
        let mut prg = Prg::from_key(&[3; 16]);
        let mut drawn = vec![
            device.below(&mut prg, 65175, 1 << 19),
            device.uniform(&mut prg, 1001),
            device.below(&mut prg, 200, 512),
        ];
        drawn.extend(device.uniform_twice(&mut prg, [7, 1002]));
        drawn
            .into_iter()
            .map(|words| Ok(device.download(words)?.to_vec()))
            .collect()
    }
    ensure(
        draws(queue)? == draws(&Kernel::best())?,
        "its pads are not the CPU's",
    )
}

fn sealing(queue: &Queue) -> Checked {
    const LABEL: u32 = 7;
    let mut prg = Prg::from_key(&[4; 16]);
    let key = prg.uniform::<[u32; 8]>(1)[0];
    let reference = LessSafeKey::new(UnboundKey::new(
        &CHACHA20_POLY1305,
        bytemuck::bytes_of(&key),
    )?);
    let [mut sender, mut receiver] = [(); 2].map(|()| SealKey::new(&key));
    for (words, count) in [0, 1, 4, 15, 16, 17, 124, 128, 129, 40_001]
        .into_iter()
        .zip(0..)
    {
        let plain = prg.uniform::<u32>(words);
        let sealed = queue.download(sender.seal(queue, LABEL, &queue.upload(plain.clone())))?;
        let mut expected = plain.view::<u8>().to_vec();
        let nonce = Nonce::assume_unique_for_key(bytemuck::cast([LABEL, count, 0]));
        reference.seal_in_place_append_tag(nonce, Aad::empty(), &mut expected)?;
        ensure(
            sealed.view::<u8>() == expected,
            "what it seals is not ChaCha20-Poly1305",
        )?;
        ensure(
            *queue.download(receiver.open(queue, LABEL, queue.upload(sealed))?)? == *plain,
            "it opens what it sealed wrongly",
        )?;
    }
    // A changed word, a changed tag, another label, and a payload out of turn.
    for (flipped, label, skips) in [
        (Some(0), LABEL, 0),
        (Some(8), LABEL, 0),
        (None, LABEL + 1, 0),
        (None, LABEL, 1),
    ] {
        let sealed = (0..=skips)
            .map(|_| queue.download(sender.seal(queue, LABEL, &queue.zeros(5))))
            .last();
        let mut sealed = sealed.expect("one is sealed")?;
        flipped.inspect(|&word| sealed[word] ^= 1);
        ensure(
            receiver.open(queue, label, queue.upload(sealed)).is_err(),
            "it opens a forgery",
        )?;
    }
    Ok(())
}

fn protocol(
    cards: &'static [Card],
    parameters: Parameters,
    enrolled: usize,
    batch: usize,
) -> Checked {
    let people = Synthesizer::new(parameters.layout(), 2);
    let one_eyed = |mut person: Person, number: usize| {
        person.eyes.get_mut(number % 5).map(Option::take);
        if let Some(faces) = parameters.faces().filter(|_| number % 7 != 3) {
            person.face = Some(faces.synthetic_face(number as u64));
        }
        person
    };
    let registry: Vec<_> = (0..enrolled)
        .map(|number| one_eyed(people.person(number), number + 2))
        .collect();
    // Every other newcomer is enrolled already, from the last record backwards.
    let newcomer = |n: usize| {
        if n.is_multiple_of(2) {
            Person {
                id: format!("again {n}"),
                ..registry[enrolled - 1 - n].clone()
            }
        } else {
            one_eyed(people.person(1000 + n), n)
        }
    };
    let newcomers: Vec<_> = (0..batch).map(newcomer).collect();
    // These meet tiles that changed after they were copied to a card.
    let later = [
        (Action::Check, &newcomers[1]),
        (Action::Verify, &registry[0]),
    ];
    let [imports, enrolments] =
        [(Action::Import, &registry), (Action::Enrol, &newcomers)].map(|(action, people)| {
            people
                .iter()
                .map(|person| (action, person))
                .collect::<Vec<_>>()
        });
    let batches = [&imports[..], &enrolments, &later];

    // Small chunks, so that these few blocks rotate the roles and spread over the cards.
    let on_cards = Workers {
        chunk: ChunkSize {
            comparison_bits: 19,
            block_bits: 1,
        },
        ..unchecked_workers(cards)
    };
    let on_cpu = Workers {
        accelerator: None,
        ..on_cards
    };
    let expected = Transcript::of(parameters, [on_cpu; 3], &batches)?;
    ensure(
        expected.answers[enrolled].0 == Verdict::Match,
        "the planted duplicate was not found",
    )?;
    for workers in [[on_cards; 3], [on_cpu, on_cards, on_cpu]] {
        ensure(
            Transcript::of(parameters, workers, &batches)? == expected,
            "the cards' messages are not the CPU's",
        )?;
    }
    let mut direct = LocalCluster::sharded(parameters, unchecked_workers(cards), 1);
    let answers = batches
        .iter()
        .map(|batch| direct.submit(batch))
        .collect::<Result<Vec<_>, _>>()?;
    ensure(
        answers.concat() == expected.answers,
        "the answers change when messages stay on the cards",
    )
}
