//! What the parties refuse, though the station that sent it checked nothing.

use veilmatch_dedup::*;
use veilmatch_kernels::Prg;
use veilmatch_mpc::Session;
use veilmatch_templates::iris::{Layout, Person, Refusal, Rules, Synthesizer, Template};

const LAYOUT: Layout = Layout::IRIS_MPC;

type Forgery<'a> = &'a dyn Fn(&mut [PersonShare; 3]);

fn parameters(rules: Rules) -> Parameters {
    Parameters::new(LAYOUT, rules, Reveal::Bit).unwrap()
}

fn batches(shares: Vec<[PersonShare; 3]>) -> [Batch; 3] {
    let mut batches: [Batch; 3] = Default::default();
    for (number, shares) in shares.into_iter().enumerate() {
        for (batch, share) in batches.iter_mut().zip(shares) {
            batch
                .push(Request {
                    action: Action::Enrol,
                    id: number.to_string(),
                    share,
                })
                .unwrap();
        }
    }
    batches
}

#[test]
fn shares_of_no_real_template_are_refused_and_the_rest_go_on() {
    for paired_masks in [false, true] {
        let parameters = parameters(Rules {
            paired_masks,
            ..Rules::default()
        });
        let field = parameters.field();
        let last_code = LAYOUT.bits() - 1;
        let first_mask = LAYOUT.bits();
        let shift = move |shares: &mut [PersonShare], index: usize, by: u16| {
            shares
                .iter_mut()
                .map(|share| &mut share.eyes[1].as_mut().unwrap()[index])
                .for_each(|value| *value = field.add(*value, by));
        };
        let blank_but_for_one_eye_at = move |shares: &mut [PersonShare; 3], party: usize| {
            shares.fill(PersonShare {
                eyes: [(); 2].map(|()| Some(ShamirShare::zeroed(parameters.share_len()))),
                face: None,
                masked_eyes: [None, None],
            });
            shares[party].eyes[1] = None;
        };
        let forgeries: [Forgery<'_>; 15] = [
            &|shares| shift(shares, last_code, 3),
            &|shares| shift(shares, first_mask, 1),
            // A code bit under a cleared mask.
            &|shares| shift(shares, first_mask, field.prime() - 1),
            &|shares| shift(&mut shares[2..], 0, 1),
            // Degree 2, with the secret unchanged.
            &|shares| {
                [1, 4, 9]
                    .into_iter()
                    .enumerate()
                    .for_each(|(party, square)| shift(&mut shares[party..=party], 0, square))
            },
            &|shares| shares[0].eyes[0].as_mut().unwrap()[5] = field.prime(),
            &|shares| shares[1].eyes[0] = Some(ShamirShare::zeroed(7)),
            &|shares| shares[2].eyes[1] = None,
            &|shares| {
                shares
                    .iter_mut()
                    .for_each(|share| share.eyes = [None, None])
            },
            &|shares| shares.swap(0, 1),
            // Each of the rest passes every check but one. This is off its line, with the same square.
            &|shares| {
                let value = &mut shares[1].eyes[0].as_mut().unwrap()[0];
                *value = field.sub(0, *value);
            },
            // A mask that is its code's square, and not its own.
            &|shares| {
                for eye in shares
                    .iter_mut()
                    .map(|share| share.eyes[0].as_mut().unwrap())
                {
                    eye[..2].fill(2);
                    eye[first_mask..][..if paired_masks { 1 } else { 2 }].fill(4);
                }
            },
            &|shares| shares[0].eyes[0].as_mut().unwrap()[5] += field.prime(),
            &|shares| blank_but_for_one_eye_at(shares, 1),
            &|shares| blank_but_for_one_eye_at(shares, 2),
        ];
        let people = Synthesizer::new(LAYOUT, 1);
        let mut rng = Prg::from_key(&[1; 16]);
        let mut shares = Vec::new();
        for (number, forge) in forgeries.iter().enumerate() {
            let mut split =
                || PersonShare::split(&parameters, &people.person(number), &mut rng).unwrap();
            let mut forged = split();
            forge(&mut forged);
            shares.extend([forged, split()]);
        }
        let answers = LocalCluster::new(parameters)
            .decide(batches(shares))
            .unwrap();
        for (number, pair) in answers.chunks(2).enumerate() {
            assert_eq!(
                [&pair[0].0, &pair[1].0],
                [&Verdict::Rejected(Refusal::NotATemplate), &Verdict::Stored],
                "forgery {number}"
            );
        }
    }
}

#[test]
fn valid_bits_are_counted_on_shares() {
    for (paired_masks, step) in [(false, 1), (true, 2)] {
        let rules = Rules {
            paired_masks,
            rotations: 0,
            ..Rules::default()
        };
        let lax = parameters(Rules {
            min_valid: "0".parse().unwrap(),
            ..rules
        });
        let mut rng = Prg::from_key(&[2; 16]);
        let cases = [
            (Some(5120), Some(12800), true),
            (Some(5120 - step), Some(12800), false),
            (Some(12800), Some(0), false),
            (None, Some(5120), true),
            (None, Some(5120 - step), false),
        ];
        let shares = cases
            .iter()
            .cycle()
            .take(MAX_BATCH)
            .map(|&(left, right, _)| {
                let eyes = [left, right].map(|valid| {
                    let valid = valid?;
                    let code = rng.uniform::<u8>(LAYOUT.bits());
                    Some(Template::from_fn(LAYOUT, |column, channel| {
                        (
                            code[64 * column + channel] < 128,
                            64 * column + channel < valid,
                        )
                    }))
                });
                PersonShare::split(
                    &lax,
                    &Person {
                        id: "x".into(),
                        eyes,
                        face: None,
                    },
                    &mut rng,
                )
                .unwrap()
            });
        let answers = LocalCluster::new(parameters(rules))
            .decide(batches(shares.collect()))
            .unwrap();
        for ((verdict, _), (.., enough)) in answers.into_iter().zip(cases.iter().cycle()) {
            assert_eq!(
                verdict,
                if *enough {
                    Verdict::Stored
                } else {
                    Verdict::Rejected(Refusal::TooFewValidBits)
                }
            );
        }
    }
}

fn request(action: Action, id: &str, share: &PersonShare) -> Request {
    Request {
        action,
        id: id.to_owned(),
        share: share.clone(),
    }
}

fn batch_of(request: Request) -> Batch {
    let mut batch = Batch::default();
    batch.push(request).unwrap();
    batch
}

fn someones_shares() -> [PersonShare; 3] {
    let person = Synthesizer::new(LAYOUT, 1).person(1);
    PersonShare::split(&parameters(Rules::default()), &person, &mut Prg::from_os()).unwrap()
}

#[test]
fn ids_that_are_unfit_or_unknown_are_refused() {
    let shares = someones_shares();
    let mut cluster = LocalCluster::new(parameters(Rules::default()));
    let mut verdict = |action, id: &str| {
        cluster
            .decide(
                shares
                    .each_ref()
                    .map(|share| batch_of(request(action, id, share))),
            )
            .unwrap()
            .remove(0)
            .0
    };
    for id in ["", "a\nb", &"x".repeat(256)] {
        assert!(
            matches!(
                verdict(Action::Enrol, id),
                Verdict::Rejected(Refusal::Unfit(_))
            ),
            "{id:?}"
        );
    }
    for action in [Action::Verify, Action::Replace] {
        assert_eq!(
            verdict(action, "nobody"),
            Verdict::Rejected(Refusal::UnknownId)
        );
    }
}

#[test]
fn an_id_is_enrolled_again_only_with_the_very_same_eyes() {
    let person = Synthesizer::new(LAYOUT, 1).person(1);
    let [left, right] = person.eyes.clone();
    let turned = right.as_ref().map(|eye| eye.rotated(1));
    let variants = [
        [left.clone(), right.clone()],
        [left.clone(), turned],
        [left, None],
        [None, right],
    ]
    .map(|eyes| Person {
        eyes,
        ..person.clone()
    });
    for (first, stored) in variants.iter().enumerate() {
        let mut cluster = LocalCluster::new(parameters(Rules::default()));
        cluster.enrol(std::slice::from_ref(stored)).unwrap();
        for (second, again) in variants.iter().enumerate() {
            let expected = if first == second {
                Verdict::AlreadyStored
            } else {
                Verdict::Rejected(Refusal::IdInUse)
            };
            assert_eq!(
                cluster.submit(&[(Action::Enrol, again)]).unwrap()[0].0,
                expected
            );
        }
    }
}

#[test]
fn a_batch_has_no_id_twice_nothing_after_a_replacement_and_a_limit() {
    let share = PersonShare {
        eyes: [None, None],
        face: None,
        masked_eyes: [None, None],
    };
    let enrol = |id: &str| request(Action::Enrol, id, &share);
    assert!(batch_of(enrol("a")).push(enrol("a")).is_err());
    assert!(
        batch_of(request(Action::Replace, "a", &share))
            .push(enrol("b"))
            .is_err()
    );
    let mut batch = Batch::default();
    let taken = (0..2 * MAX_BATCH).filter(|number| batch.push(enrol(&number.to_string())).is_ok());
    assert_eq!(taken.count(), MAX_BATCH);
}

#[test]
fn parties_with_other_requests_ids_or_shard_counts_decide_nothing() {
    let usual = parameters(Rules::default());
    let shares = someones_shares();
    let decide = |odd_one: (Action, &str, &str, usize)| {
        on_each_party(MemoryLink::triple(), |me, link| {
            let (action, id, enrolled, shards) = if me == PartyId::ALL[1] {
                odd_one
            } else {
                (Action::Import, "a", "b", 1)
            };
            let mut party = Gallery::with_slice(Slice::new(
                me,
                Shard {
                    number: 0,
                    of: shards,
                },
                usual,
                Workers::default(),
            ));
            let record = Record {
                eyes: [Some(ShamirShare::zeroed(usual.share_len())), None],
                sharing: 1,
                face: None,
            };
            party.store(&[Change {
                slot: 0,
                person: Some((enrolled.to_owned(), record)),
            }])?;
            Party::new(&party, &link, &()).decide(
                &batch_of(request(action, id, &shares[me.index()])),
                &mut Prg::from_os(),
            )
        })
    };
    assert!(decide((Action::Import, "a", "b", 1)).is_ok());
    for odd_one in [
        (Action::Verify, "a", "b", 1),
        (Action::Import, "c", "b", 1),
        (Action::Import, "a", "c", 1),
        (Action::Import, "a", "b", 2),
    ] {
        assert!(
            matches!(
                decide(odd_one),
                Err(Error::Peer(_, PeerFault::Disagreement))
            ),
            "{odd_one:?}"
        );
    }
}

#[test]
fn a_message_of_the_wrong_size_is_refused() {
    let [first, second, _] = PartyId::ALL;
    for words in [9, 26] {
        let links = MemoryLink::triple();
        for link in &links[1..] {
            link.send(first, 0, Message::zeroed(words)).unwrap();
        }
        let session = Session::agree(&links[0], first, &[0; 32], &mut Prg::from_os());
        assert_eq!(
            session.err(),
            Some(Error::Peer(second, PeerFault::Disagreement))
        );
    }

    let links = MemoryLink::triple();
    let wires = on_each_party(links.each_ref(), |me, link| {
        Ok(Session::agree(link, me, &[0; 32], &mut Prg::from_os())?.wire())
    });
    let wires = wires.unwrap();
    for words in [3, 5] {
        wires[1].send(first, Message::zeroed(words)).unwrap();
        assert_eq!(
            wires[0].receive(second, 4).err(),
            Some(Error::Peer(second, PeerFault::Malformed))
        );
    }
}

#[test]
fn a_repair_needs_one_lost_party_and_parts_of_one_sharing() {
    let usual = parameters(Rules::default());
    let agree = |links, lost: fn(PartyId) -> PartyId| {
        on_each_party(<[MemoryLink; 3]>::each_ref(links), |me, link| {
            RepairMasks::agree(link, &usual, me, lost(me), &mut Prg::from_os())
        })
    };
    let links = [(); 2].map(|()| MemoryLink::triple());
    assert!(matches!(
        agree(&links[0], |me| me),
        Err(Error::Peer(_, PeerFault::Disagreement))
    ));

    let [masks, ..] = agree(&links[1], |_| PartyId::ALL[0]).unwrap();
    let part = |sharing, lengths: [Option<usize>; 2]| Record {
        eyes: lengths.map(|len| len.map(ShamirShare::zeroed)),
        sharing,
        face: None,
    };
    let first = part(1, [Some(8), None]);
    assert!(masks.join(first.clone(), &first).is_some());
    for other in [
        part(2, [Some(8), None]),
        part(1, [None, Some(8)]),
        part(1, [Some(9), None]),
    ] {
        assert!(masks.join(first.clone(), &other).is_none());
    }
}

#[test]
fn bad_rules_give_no_parameters_and_an_unfit_person_no_shares() {
    let rules = Rules {
        threshold: "0.6".parse().unwrap(),
        ..Rules::default()
    };
    assert!(Parameters::new(LAYOUT, rules, Reveal::Bit).is_err());
    let person = Synthesizer::new(Layout::OPEN_IRIS, 1).person(1);
    let shares = PersonShare::split(&parameters(Rules::default()), &person, &mut Prg::from_os());
    assert!(matches!(shares, Err(Refusal::Unfit(_))));
}

fn decide_nothing(parties: &[Gallery; 3]) -> Result<[Vec<Decision>; 3], Error> {
    on_each_party(MemoryLink::triple(), |me, link| {
        Party::new(&parties[me.index()], &link, &()).decide(&Batch::default(), &mut Prg::from_os())
    })
}

#[test]
fn parties_that_are_out_of_step_decide_nothing() {
    let usual = parameters(Rules::default());
    let mut parties = PartyId::ALL.map(|id| Gallery::new(id, usual, Workers::default()));
    assert!(decide_nothing(&parties).is_ok());

    let put = |party: &mut Gallery, sharing: Option<u64>| {
        let record = |sharing| Record {
            eyes: [Some(ShamirShare::zeroed(usual.share_len())), None],
            sharing,
            face: None,
        };
        party
            .store(&[Change {
                slot: 0,
                person: sharing.map(|sharing| ("a".to_owned(), record(sharing))),
            }])
            .unwrap();
    };
    put(&mut parties[1], Some(1));
    assert!(matches!(
        decide_nothing(&parties),
        Err(Error::Peer(_, PeerFault::Disagreement))
    ));
    put(&mut parties[1], None);
    assert!(decide_nothing(&parties).is_ok());

    parties
        .iter_mut()
        .zip([1, 1, 2])
        .for_each(|(party, sharing)| put(party, Some(sharing)));
    assert!(matches!(
        decide_nothing(&parties),
        Err(Error::Peer(_, PeerFault::Disagreement))
    ));
    parties.iter_mut().for_each(|party| put(party, None));

    parties[1] = Gallery::new(
        PartyId::ALL[1],
        parameters(Rules {
            rotations: 14,
            ..Rules::default()
        }),
        Workers::default(),
    );
    assert!(matches!(
        decide_nothing(&parties),
        Err(Error::Peer(_, PeerFault::Disagreement))
    ));
}

#[test]
fn pads_never_repeat_across_sessions_or_streams_even_if_one_party_does() {
    let pads = || {
        let pads = on_each_party(MemoryLink::triple(), |me, link| {
            let mut rng = if me == PartyId::ALL[0] {
                Prg::from_key(&[0; 16])
            } else {
                Prg::from_os()
            };
            let mut session = Session::agree(&link, me, &[0; 32], &mut rng)?;
            Ok([session.wire(), session.wire()]
                .map(|mut wire| me.peers().map(|peer| wire.pad(peer, 4).to_vec())))
        });
        pads.unwrap()[0].concat()
    };
    assert_eq!(
        [pads(), pads()]
            .concat()
            .into_iter()
            .collect::<std::collections::HashSet<_>>()
            .len(),
        8
    );
}

#[test]
fn a_layout_whose_prime_is_too_large_is_refused_by_name() {
    let prime = |layout: &str| {
        Parameters::new(layout.parse().unwrap(), Rules::default(), Reveal::Bit)
            .map(|p| p.field().prime())
    };
    assert_eq!(
        ["16x200x4", "16x256x4", "91x180x2"].map(|layout| prime(layout).unwrap()),
        [25601, 36097, 65521]
    );
    assert!(
        prime("32x256x4")
            .unwrap_err()
            .to_string()
            .contains("layout 32x256x4 is not supported")
    );
}
