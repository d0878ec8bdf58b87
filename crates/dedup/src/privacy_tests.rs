//! What a party receives must not depend on the templates.
//!
//! Any fresh share looks random, so it proves nothing to look at messages alone. These tests fix
//! everything the observer knows, which is its own shares and its keys with both peers. What is left
//! to hide the templates is the one key that it lacks, and over that key every bit of its traffic,
//! and every XOR of nearby messages, must come up as often for one input as for another.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use veilmatch_kernels::device::SQUARE;
use veilmatch_kernels::{Kernel, Prg, Secret};
use veilmatch_mpc::{AdditivePairs, Circuit, Session};
use veilmatch_templates::iris::{Layout, Person, Rules, Template};

use crate::modality::Matcher;
use crate::modality::iris::Threshold;
use crate::*;

const TRIALS: u32 = 96;

/// Records what the observer sends and receives, and varies the key that the other two agree on.
struct Tap<'a> {
    link: &'a MemoryLink,
    me: PartyId,
    observer: PartyId,
    trial: u32,
    /// Which of the pads that the observer does not know is zeroed, and how many there have been.
    target: Option<usize>,
    hidden_pads: AtomicUsize,
    view: &'a Mutex<BTreeMap<Stream, Vec<Message>>>,
}

impl Tap<'_> {
    fn record(&self, stream: Stream, message: &Message) {
        if self.me == self.observer {
            self.view
                .lock()
                .unwrap()
                .entry(stream)
                .or_default()
                .push(message.clone());
        }
    }
}

impl Link for Tap<'_> {
    fn send(&self, to: PartyId, stream: Stream, message: Message) -> Result<(), Error> {
        self.record(stream, &message);
        self.link.send(to, stream, message)
    }

    fn receive(&self, from: PartyId, stream: Stream) -> Result<Message, Error> {
        let mut message = self.link.receive(from, stream)?;
        self.record(stream, &message);
        if stream == 0 && self.me != self.observer && from != self.observer {
            *message.last_mut().unwrap() ^= self.trial;
        }
        Ok(message)
    }

    fn close(&self, reason: Error) {
        self.link.close(reason);
    }

    fn on_pad(&self, peer: PartyId, pad: &mut dyn Any) {
        if self.me == self.observer || peer == self.observer {
            return;
        }
        if self.target == Some(self.hidden_pads.fetch_add(1, Ordering::Relaxed)) {
            match pad.downcast_mut::<Secret<u32>>() {
                Some(words) => words.fill(0),
                None => pad.downcast_mut::<Secret<u16>>().unwrap().fill(0),
            }
        }
    }
}

/// The messages, and the XORs in which a gate's or an opening's pads would cancel.
fn features(messages: &[Message]) -> Vec<u32> {
    let mut words: Vec<u32> = messages
        .iter()
        .flat_map(|message| message.iter().copied())
        .collect();
    for (index, first) in messages.iter().enumerate() {
        let len = first.len();
        let mut sum = first.to_vec();
        for later in messages[index + 1..]
            .iter()
            .take(2)
            .filter(|later| later.len() == len)
        {
            words.extend(
                [0, len / 2]
                    .iter()
                    .flat_map(|turn| (0..len).map(move |i| first[i] ^ later[(i + turn) % len])),
            );
            sum.iter_mut()
                .zip(later.iter())
                .for_each(|(sum, word)| *sum ^= word);
        }
        words.extend(sum);
    }
    words.extend(messages.array_windows().flat_map(opened_residues));
    words
}

/// What three messages would open as additive shares, each value with a bit that says if it is zero.
fn opened_residues(shares: &[Message; 3]) -> Vec<u32> {
    let field = parameters().field();
    let [first, second, third] = shares.each_ref().map(Message::view::<u16>);
    if first.len() != second.len() || first.len() != third.len() || first.len() > 4096 {
        return Vec::new();
    }
    let sum = |i: usize| {
        field.reduce(
            [first[i], second[i], third[i]]
                .into_iter()
                .map(u32::from)
                .sum(),
        )
    };
    (0..first.len())
        .map(sum)
        .map(|value| u32::from(value) << 1 | u32::from(value == 0))
        .collect()
}

/// How often each bit of the observer's view is set, and how many hidden pads were drawn.
fn observe(
    observer: PartyId,
    target: Option<usize>,
    protocol: impl Fn(PartyId, &dyn Link, &mut Prg) -> Result<(), Error> + Sync,
) -> (Vec<u32>, usize) {
    let mut counts = Vec::new();
    let mut pads = 0;
    for trial in 0..TRIALS {
        let links = MemoryLink::triple();
        let view = Mutex::default();
        let drawn = on_each_party(links.each_ref(), |me, link| {
            let tap = Tap {
                link,
                me,
                observer,
                trial,
                target,
                hidden_pads: 0.into(),
                view: &view,
            };
            protocol(me, &tap, &mut Prg::from_key(&[me.point() as u8; 16]))?;
            Ok(tap.hidden_pads.into_inner())
        });
        pads = drawn.unwrap().into_iter().max().unwrap();

        let messages: Vec<Message> = view.into_inner().unwrap().into_values().flatten().collect();
        let words = features(&messages);
        assert!(
            counts.is_empty() || counts.len() == 32 * words.len(),
            "the view's length varies"
        );
        counts.resize(32 * words.len(), 0);
        for (counts, word) in counts.as_chunks_mut::<32>().0.iter_mut().zip(words) {
            counts
                .iter_mut()
                .enumerate()
                .for_each(|(bit, count)| *count += word >> bit & 1);
        }
    }
    (counts, pads)
}

/// Whether some bit's two frequencies are over six and a half deviations apart.
fn distinguishable(first: &[u32], second: &[u32]) -> bool {
    assert_eq!(
        first.len(),
        second.len(),
        "the view's length depends on the input"
    );
    first
        .iter()
        .zip(second)
        .any(|(&a, &b)| f64::from(a.abs_diff(b)) > 6.5 * (f64::from(TRIALS) / 2.0).sqrt())
}

fn parameters() -> Parameters {
    let rules = Rules {
        rotations: 1,
        mirror: true,
        ..Rules::default()
    };
    Parameters::new("4x16x2".parse().unwrap(), rules, Reveal::Ids).unwrap()
}

/// Shares of a square of comparisons that all have these counts, of which the observer's are fixed.
fn count_shares(me: PartyId, observer: PartyId, counts: [u16; 2]) -> Message {
    let field = parameters().field();
    let random = |seed| Prg::from_key(&[seed; 16]).below(field.prime(), 2 * SQUARE);
    let observed = random(7);
    let split = random(8 + counts[1] as u8);
    let mut share = Message::zeroed(SQUARE);
    for (index, value) in share.view_mut().iter_mut().enumerate() {
        let rest = field.sub(counts[index % 2], field.add(observed[index], split[index]));
        *value = if me == observer {
            observed[index]
        } else if me == observer.next() {
            split[index]
        } else {
            rest
        };
    }
    share
}

#[test]
fn the_threshold_hides_the_counts_and_every_pad_is_needed() {
    let threshold = Threshold::new(&parameters());
    for observer in PartyId::ALL {
        let view = |counts, target| {
            observe(observer, target, |me, link, rng| {
                let mut session = Session::agree(link, me, &[0; 32], rng)?;
                let mut circuit = Circuit::new(session.wire(), Kernel::best(), 0);
                let matches = threshold.matches(
                    &mut circuit,
                    AdditivePairs(count_shares(me, observer, counts)),
                )?;
                let any = circuit.any(matches, 16)?;
                // The helper receives nothing until roles change, when it may get a holder's share.
                let holder = circuit.first;
                let helper = circuit.helper;
                let share = circuit.release(any)?;
                let wire = session.wire();
                if observer == helper && me == holder {
                    wire.send(helper, share.0)?;
                } else if observer == helper && me == helper {
                    wire.receive(holder, share.len())?;
                }
                Ok(())
            })
        };
        let identical = [128, 128];
        let nearly_disjoint = [0, 2];
        let (expected, pads) = view(identical, None);
        let differs = |target| distinguishable(&expected, &view(nearly_disjoint, target).0);
        assert!(
            pads > 0 && !differs(None),
            "{observer} can tell the inputs apart"
        );
        for pad in 0..pads {
            assert!(
                differs(Some(pad)),
                "{observer} does not notice that pad {pad} is gone"
            );
        }
    }
}

/// The observer cannot tell two worlds apart, and could without the first pad that it lacks.
fn assert_hidden(observer: PartyId, view: impl Fn(u8, Option<usize>) -> (Vec<u32>, usize)) {
    let differs = |target| distinguishable(&view(0, target).0, &view(1, target).0);
    assert!(!differs(None), "{observer} can tell the inputs apart");
    assert!(
        differs(Some(0)),
        "{observer} does not notice that a pad is gone"
    );
}

#[test]
fn the_second_holder_learns_nothing_from_the_helpers_part_of_a_faces_score() {
    let observer = PartyId::ALL[1];
    let test = veilmatch_mpc::AtLeast::new(crate::modality::face::fields(), 500_000);
    assert_hidden(observer, |world, target| {
        observe(observer, target, |me, link, rng| {
            let mut session = Session::agree(link, me, &[0; 32], rng)?;
            let term = if me == observer {
                5
            } else {
                700 * u32::from(world)
            };
            let scores = AdditivePairs(Message::from_fn(2 * SQUARE, |_| term));
            test.test(&mut Circuit::new(session.wire(), Kernel::best(), 0), scores)
                .map(drop)
        })
    });
}

#[test]
fn a_holder_learns_nothing_from_turning_masked_bits_into_shares() {
    let [dealer, _, observer] = PartyId::ALL;
    assert_hidden(observer, |world, target| {
        observe(observer, target, |me, link, rng| {
            let mut session = Session::agree(link, me, &[0; 32], rng)?;
            // The worlds differ in the one seed that the observer lacks, and so in the bits.
            let seed = |party: PartyId| {
                [if party == dealer {
                    world
                } else {
                    party.point() as u8
                }; 32]
            };
            let bits = crate::MaskedBits {
                seeds: Secret::concat(&[&seed(me), &seed(me.previous())]),
                masked: Secret::zeroed(12),
            };
            let field = parameters().field();
            session
                .wire()
                .shamir_of_bits::<12>(field, &[&bits], dealer)
                .map(drop)
        })
    });
}

/// Shares of `person` among which the observer's is the same whoever the person is.
fn person_shares(observer: PartyId, person: &Person, seed: u8) -> [PersonShare; 3] {
    let parameters = parameters();
    let field = parameters.field();
    let mut shares = PersonShare::split(&parameters, person, &mut Prg::from_key(&[0; 16])).unwrap();
    let mut rng = Prg::from_key(&[seed; 16]);
    for side in 0..2 {
        for (index, wanted) in rng
            .below(field.prime(), parameters.share_len())
            .iter()
            .enumerate()
        {
            let held = shares[observer.index()].eyes[side].as_ref().unwrap()[index];
            let slope = field.mul(field.sub(*wanted, held), field.inverse(observer.point()));
            for (party, share) in PartyId::ALL.into_iter().zip(&mut shares) {
                let value = &mut share.eyes[side].as_mut().unwrap()[index];
                *value = field.add(*value, field.mul(slope, party.point()));
            }
        }
    }
    shares
}

/// In this small field, about five of these shares' repeats of a zero test are zero by chance.
fn junk_shares(me: PartyId, observer: PartyId, world: u8) -> Vec<PersonShare> {
    let parameters = parameters();
    let seed = if me == observer {
        0
    } else {
        4 * world + me.point() as u8
    };
    let mut rng = Prg::from_key(&[seed; 16]);
    let mut eye = || {
        Some(ShamirShare(
            rng.below(parameters.field().prime(), parameters.share_len()),
        ))
    };
    (0..MAX_BATCH)
        .map(|_| PersonShare {
            eyes: [eye(), eye()],
            face: None,
            masked_eyes: [None, None],
        })
        .collect()
}

#[test]
fn a_zero_test_that_fails_shows_nothing_of_its_repeats() {
    let parameters = parameters();
    let matchers = PartyId::ALL.map(|me| {
        Matcher::new(
            me,
            parameters,
            Workers {
                threads: 1,
                ..Workers::default()
            },
        )
    });
    let stored = Record {
        eyes: [(); 2].map(|()| Some(ShamirShare::zeroed(parameters.share_len()))),
        sharing: 0,
        face: None,
    };
    let admit = |me: PartyId, session: &mut Session<'_>, shares: &[PersonShare]| {
        let records = matchers[me.index()].admit(session, &shares.iter().collect::<Vec<_>>())?;
        Ok(records.iter().any(Result::is_ok))
    };
    let compare = |me: PartyId, session: &mut Session<'_>, shares: &[PersonShare]| {
        let records: Vec<_> = shares
            .iter()
            .map(|share| Record {
                eyes: share.eyes.clone(),
                sharing: 0,
                face: None,
            })
            .collect();
        let pairs: Vec<_> = records.iter().map(|new| (new, &stored)).collect();
        Ok(matchers[me.index()]
            .are_equal(session, &pairs)?
            .contains(&true))
    };
    type AnyPasses<'a> =
        &'a (dyn Fn(PartyId, &mut Session<'_>, &[PersonShare]) -> Result<bool, Error> + Sync);
    for (name, any_passes) in [
        ("admission", &admit as AnyPasses<'_>),
        ("equality", &compare),
    ] {
        for observer in PartyId::ALL {
            let view = |world, target| {
                let shares = PartyId::ALL.map(|me| junk_shares(me, observer, world));
                observe(observer, target, |me, link, rng| {
                    assert!(!any_passes(
                        me,
                        &mut Session::agree(link, me, &[0; 32], rng)?,
                        &shares[me.index()]
                    )?);
                    Ok(())
                })
            };
            let differs = |target| distinguishable(&view(1, target).0, &view(2, target).0);
            assert!(
                !differs(None),
                "{observer} learns more than the result of {name}"
            );
            // The pad on the values, and then the secret matrix.
            for pad in [0, 1] {
                assert!(
                    differs(Some(pad)),
                    "{observer} does not notice that pad {pad} of {name} is gone"
                );
            }
        }
    }
}

#[test]
fn records_with_different_eyes_are_not_compared_on_the_eye_that_they_share() {
    let parameters = parameters();
    let eye = |value| {
        Some(ShamirShare(Secret::from_fn(parameters.share_len(), |_| {
            value
        })))
    };
    let stored = Record {
        eyes: [eye(0), eye(0)],
        sharing: 0,
        face: None,
    };
    let observer = PartyId::ALL[0];
    let [same, other] = [0, 1].map(|difference| {
        let view = observe(observer, None, |me, link, rng| {
            let new = Record {
                eyes: [eye(if me == observer { 0 } else { difference }), None],
                sharing: 0,
                face: None,
            };
            Matcher::new(me, parameters, Workers::default())
                .are_equal(
                    &mut Session::agree(link, me, &[0; 32], rng)?,
                    &[(&new, &stored)],
                )
                .map(drop)
        });
        view.0
    });
    assert!(!distinguishable(&same, &other));
}

fn person(id: &str, layout: Layout, seed: u8, valid_columns: usize) -> Person {
    let mut rng = Prg::from_key(&[seed; 16]);
    let mut eye = || {
        Some(Template::from_fn(layout, |column, _| {
            (rng.uniform::<u8>(1)[0] < 128, column < valid_columns)
        }))
    };
    Person {
        id: id.to_owned(),
        eyes: [eye(), eye()],
        face: None,
    }
}

#[test]
fn whole_batches_with_the_same_verdicts_look_the_same() {
    let parameters = parameters();
    let layout = parameters.layout();
    let workers = Workers {
        threads: 1,
        chunks_in_flight: 1,
        ..Workers::default()
    };
    // In one world the duplicate matches the first person with both eyes, and masks are full.
    // In the other it matches the second with one eye, swapped and turned, and masks are scant.
    let mut worlds = [
        [1, 2, 1, 1].map(|seed| (seed, 16)),
        [3, 4, 5, 3].map(|seed| (seed, 12)),
    ]
    .map(|world| {
        world
            .into_iter()
            .zip(["a", "b", "c", "a"])
            .map(|((seed, valid), id)| person(id, layout, seed, valid))
            .collect::<Vec<_>>()
    });
    worlds[1][2].eyes[0] = worlds[1][1].eyes[1].as_ref().map(|eye| eye.rotated(1));

    for observer in PartyId::ALL {
        let view = |people: &[Person], target| {
            let shares: Vec<_> = people
                .iter()
                .zip(10..)
                .map(|(person, seed)| person_shares(observer, person, seed))
                .collect();
            observe(observer, target, |me, link, rng| {
                let mut gallery = Gallery::new(me, parameters, workers);
                for (range, expected) in [
                    (0..1, &[Verdict::Stored][..]),
                    (
                        1..4,
                        &[Verdict::Stored, Verdict::Match, Verdict::AlreadyStored],
                    ),
                ] {
                    let mut batch = Batch::default();
                    for index in range {
                        batch
                            .push(Request {
                                action: Action::Enrol,
                                id: people[index].id.clone(),
                                share: shares[index][me.index()].clone(),
                            })
                            .unwrap();
                    }
                    for (decision, expected) in Party::new(&gallery, link, &())
                        .decide(&batch, rng)?
                        .into_iter()
                        .zip(expected)
                    {
                        assert_eq!(decision.verdict, *expected);
                        gallery.store(decision.change.as_slice())?;
                    }
                }
                Ok(())
            })
        };
        let [(first, pads), (second, _)] = worlds.each_ref().map(|people| view(people, None));
        assert!(
            !distinguishable(&first, &second),
            "{observer} can tell the worlds apart"
        );
        assert!(
            (0..pads).any(|pad| distinguishable(
                &view(&worlds[0], Some(pad)).0,
                &view(&worlds[1], Some(pad)).0
            )),
            "{observer} notices no missing pad"
        );
    }
}
