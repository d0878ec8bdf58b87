//! What the parties refuse, though the station that sent it checked nothing.

use veilmatch_dedup::*;
use veilmatch_kernels::{Prg, Secret};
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
            batch.push(Request { action: Action::Enrol, id: number.to_string(), share }).unwrap();
        }
    }
    batches
}

#[test]
fn shares_of_no_real_template_are_refused_and_the_rest_go_on() {
    for paired_masks in [false, true] {
        let parameters = parameters(Rules { paired_masks, ..Rules::default() });
        let (field, last_code, first_mask) = (parameters.field(), LAYOUT.bits() - 1, LAYOUT.bits());
        let shift = move |shares: &mut [PersonShare], index: usize, by: u16| {
            shares
                .iter_mut()
                .map(|share| &mut share.eyes[1].as_mut().unwrap()[index])
                .for_each(|value| *value = field.add(*value, by));
        };
        let forgeries: [Forgery<'_>; 10] = [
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
            &|shares| shares[1].eyes[0] = Some(Secret::zeroed(7)),
            &|shares| shares[2].eyes[1] = None,
            &|shares| shares.iter_mut().for_each(|share| share.eyes = [None, None]),
            &|shares| shares.swap(0, 1),
        ];
        let (people, mut rng) = (Synthesizer::new(LAYOUT, 1), Prg::from_key(&[1; 16]));
        let mut shares = Vec::new();
        for (number, forge) in forgeries.iter().enumerate() {
            let mut split = || PersonShare::split(&parameters, &people.person(number), &mut rng).unwrap();
            let mut forged = split();
            forge(&mut forged);
            shares.extend([forged, split()]);
        }
        let answers = LocalCluster::new(parameters).decide(batches(shares)).unwrap();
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
        let rules = Rules { paired_masks, rotations: 0, ..Rules::default() };
        let lax = parameters(Rules { min_valid: "0".parse().unwrap(), ..rules });
        let mut rng = Prg::from_key(&[2; 16]);
        let cases = [
            (Some(5120), Some(12800), true),
            (Some(5120 - step), Some(12800), false),
            (Some(12800), Some(0), false),
            (None, Some(5120), true),
            (None, Some(5120 - step), false),
        ];
        let shares = cases.iter().cycle().take(MAX_BATCH).map(|&(left, right, _)| {
            let eyes = [left, right].map(|valid| {
                let (valid, code) = (valid?, rng.uniform::<u8>(LAYOUT.bits()));
                Some(Template::from_fn(LAYOUT, |column, channel| {
                    (code[64 * column + channel] < 128, 64 * column + channel < valid)
                }))
            });
            PersonShare::split(&lax, &Person { id: "x".into(), eyes }, &mut rng).unwrap()
        });
        let answers = LocalCluster::new(parameters(rules)).decide(batches(shares.collect())).unwrap();
        for ((verdict, _), (.., enough)) in answers.into_iter().zip(cases.iter().cycle()) {
            assert_eq!(
                verdict,
                if *enough { Verdict::Stored } else { Verdict::Rejected(Refusal::TooFewValidBits) }
            );
        }
    }
}

fn decide_nothing(parties: &[Party; 3]) -> Result<[Vec<Decision>; 3], Error> {
    on_each_party(MemoryLink::triple(), |me, link| {
        parties[me.index()].decide(&link, &(), &Batch::default(), &mut Prg::from_os())
    })
}

#[test]
fn parties_that_are_out_of_step_decide_nothing() {
    let usual = parameters(Rules::default());
    let mut parties = PartyId::ALL.map(|id| Party::new(id, usual, Workers::default()));
    assert!(decide_nothing(&parties).is_ok());

    let put = |party: &mut Party, sharing: Option<u64>| {
        let record = |sharing| Record { eyes: [Some(Secret::zeroed(usual.share_len())), None], sharing };
        party
            .store(&[Change { slot: 0, person: sharing.map(|sharing| ("a".to_owned(), record(sharing))) }])
            .unwrap();
    };
    put(&mut parties[1], Some(1));
    assert!(matches!(decide_nothing(&parties), Err(Error::Disagreement(_))));
    put(&mut parties[1], None);
    assert!(decide_nothing(&parties).is_ok());

    parties.iter_mut().zip([1, 1, 2]).for_each(|(party, sharing)| put(party, Some(sharing)));
    assert!(matches!(decide_nothing(&parties), Err(Error::Disagreement(_))));
    parties.iter_mut().for_each(|party| put(party, None));

    parties[1] = Party::new(
        PartyId::ALL[1],
        parameters(Rules { rotations: 14, ..Rules::default() }),
        Workers::default(),
    );
    assert!(matches!(decide_nothing(&parties), Err(Error::Disagreement(_))));
}

#[test]
fn pads_never_repeat_across_sessions_or_streams_even_if_one_party_does() {
    let pads = || {
        let pads = on_each_party(MemoryLink::triple(), |me, link| {
            let mut rng = if me == PartyId::ALL[0] { Prg::from_key(&[0; 16]) } else { Prg::from_os() };
            let mut session = Session::agree(&link, me, &[0; 32], &mut rng)?;
            Ok([session.wire(), session.wire()]
                .map(|mut wire| me.peers().map(|peer| wire.pad(peer, 4).to_vec())))
        });
        pads.unwrap()[0].concat()
    };
    assert_eq!([pads(), pads()].concat().into_iter().collect::<std::collections::HashSet<_>>().len(), 8);
}

#[test]
fn a_layout_whose_prime_is_too_large_is_refused_by_name() {
    let prime = |layout: &str| {
        Parameters::new(layout.parse().unwrap(), Rules::default(), Reveal::Bit).map(|p| p.field().prime())
    };
    assert_eq!(["16x200x4", "16x256x4", "91x180x2"].map(prime), [Ok(25601), Ok(36097), Ok(65521)]);
    assert!(prime("32x256x4").unwrap_err().contains("layout 32x256x4 is not supported"));
}
