//! Eyes that are sent as masked bits.

use veilmatch_dedup::{
    Action, Batch, LocalCluster, Parameters, PersonShare, Request, Reveal, Verdict,
};
use veilmatch_kernels::Prg;
use veilmatch_templates::iris::{Person, Refusal, Rules, Synthesizer};

fn decide(cluster: &mut LocalCluster, people: Vec<(&str, [PersonShare; 3])>) -> Vec<Verdict> {
    let mut batches: [Batch; 3] = Default::default();
    for (id, shares) in people {
        for (batch, share) in batches.iter_mut().zip(shares) {
            batch
                .push(Request {
                    action: Action::Enrol,
                    id: id.to_owned(),
                    share,
                })
                .unwrap();
        }
    }
    let answers = cluster.decide(batches).unwrap();
    answers.into_iter().map(|(verdict, _)| verdict).collect()
}

fn masked(parameters: &Parameters, person: &Person) -> [PersonShare; 3] {
    PersonShare::mask(parameters, person, &mut Prg::from_key(&[1; 16])).unwrap()
}

#[test]
fn masked_eyes_become_the_very_shares_that_a_station_would_have_made() {
    let paired = Rules {
        paired_masks: true,
        mirror: true,
        ..Rules::default()
    };
    let layouts = [
        ("16x256x4", Rules::default()),
        ("16x200x4", paired),
        ("5x39x3", Rules::default()),
        ("91x180x2", paired),
    ];
    for (layout, rules) in layouts {
        let parameters = Parameters::new(layout.parse().unwrap(), rules, Reveal::Bit).unwrap();
        let synthesizer = Synthesizer::new(parameters.layout(), 1);
        let mut people = [1, 2, 3].map(|number| synthesizer.person(number));
        people[1].eyes[0] = None;
        let mut cluster = LocalCluster::new(parameters);
        let mut batch: Vec<_> = people
            .iter()
            .map(|person| (&*person.id, masked(&parameters, person)))
            .collect();
        let again = if rules.mirror {
            people[0].mirrored()
        } else {
            people[0].clone()
        };
        batch.push(("again", masked(&parameters, &again)));
        assert_eq!(
            decide(&mut cluster, batch),
            [
                Verdict::Stored,
                Verdict::Stored,
                Verdict::Stored,
                Verdict::Match
            ]
        );

        let requests = people.each_ref().map(|person| (Action::Enrol, person));
        for (verdict, _) in cluster.submit(&requests).unwrap() {
            assert_eq!(verdict, Verdict::AlreadyStored, "{layout}");
        }
    }
}

#[test]
fn bits_that_are_no_template_or_differ_between_parties_are_refused_and_spoil_nobody_else() {
    let parameters =
        Parameters::new("8x32x2".parse().unwrap(), Rules::default(), Reveal::Bit).unwrap();
    let people = Synthesizer::new(parameters.layout(), 1);
    let changed = |change: &dyn Fn(usize, &mut PersonShare)| {
        let mut shares = masked(&parameters, &people.person(1));
        shares
            .iter_mut()
            .enumerate()
            .for_each(|(party, share)| change(party, share));
        shares
    };
    fn right(share: &mut PersonShare) -> &mut veilmatch_dedup::MaskedBits {
        share.masked_eyes[1].as_mut().unwrap()
    }
    let plain = PersonShare::split(&parameters, &people.person(1), &mut Prg::from_os()).unwrap();
    let batch = vec![
        // With the mask inverted, code bits are set where it is clear.
        (
            "inverted",
            changed(&|_, share| {
                right(share).masked[64..]
                    .iter_mut()
                    .for_each(|byte| *byte ^= 0xff)
            }),
        ),
        (
            "other seed",
            changed(&|party, share| right(share).seeds[0] ^= u8::from(party == 1)),
        ),
        (
            "short",
            changed(&|_, share| right(share).masked = right(share).masked[2..].into()),
        ),
        (
            "both forms",
            changed(&|party, share| share.eyes = plain[party].eyes.clone()),
        ),
        ("honest", changed(&|_, _| ())),
    ];
    let junk = || Verdict::Rejected(Refusal::NotATemplate);
    assert_eq!(
        decide(&mut LocalCluster::new(parameters), batch),
        [
            junk(),
            Verdict::Rejected(Refusal::CopiesDiffer([2, 3])),
            junk(),
            junk(),
            Verdict::Stored
        ]
    );
}
