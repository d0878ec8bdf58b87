//! Shards and streaming change no answer, and a shard that is missing or stale gives none.

use std::collections::BTreeSet;
use std::os::unix::fs::FileExt;
use std::sync::Mutex;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use veilmatch_dedup::*;
use veilmatch_kernels::{Prg, Secret, Spill};
use veilmatch_templates::iris::{Person, Rules, Synthesizer};

fn parameters() -> Parameters {
    let rules = Rules {
        threshold: "0.3".parse().unwrap(),
        rotations: 3,
        mirror: true,
        ..Rules::default()
    };
    Parameters::new("8x32x2".parse().unwrap(), rules, Reveal::Ids).unwrap()
}

/// A block of this layout is 128 KiB.
fn cluster(shards: usize, blocks_in_memory: usize) -> LocalCluster {
    let links = (0..shards).map(|_| MemoryLink::triple()).collect();
    LocalCluster::of_slices(
        parameters(),
        links,
        Prg::from_key(&[1; 16]),
        |party, shard| {
            let spill = Spill::new(tempfile::tempfile().unwrap());
            Slice::new(party, shard, parameters(), Workers::default())
                .streaming(blocks_in_memory << 17, spill)
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_number_of_shards_in_memory_or_on_disk_answers_as_one_does(
        shards in 1..7usize,
        blocks_in_memory in 0..3usize,
        enrolled in prop::sample::select(vec![1, 32, 33, 64, 97, 200]),
        deleted in (0..200usize, 0..70usize),
        steps in prop::collection::vec((0..5usize, 0..220usize, 0..220usize), 1..60),
    ) {
        let people = Synthesizer::new(parameters().layout(), 5);
        let registry: Vec<_> = (0..enrolled).map(|number| people.person(number)).collect();
        let actions = [Action::Enrol, Action::Check, Action::Verify, Action::Replace, Action::Import];
        let asked: Vec<_> = steps.iter().map(|&(action, id, original)| {
            let person = if original % 3 == 0 { people.person(id) } else { people.again(original, 1000 + id) };
            (actions[action], Person { id: people.person(id).id, ..person })
        }).collect();

        let answers = |mut cluster: LocalCluster| {
            cluster.submit(&registry.iter().map(|person| (Action::Import, person)).collect::<Vec<_>>()).unwrap();
            registry.iter().skip(deleted.0).take(deleted.1).for_each(|person| assert!(cluster.delete(&person.id).unwrap()));
            let requests = asked.iter().map(|(action, person)| (*action, person));
            cluster.submit(&requests.chain(registry.iter().map(|person| (Action::Check, person))).collect::<Vec<_>>()).unwrap()
        };
        let expected = answers(LocalCluster::new(parameters()));
        prop_assert!(enrolled < 97 || expected.iter().any(|(_, ids)| !ids.is_empty()));
        prop_assert_eq!(answers(cluster(shards, blocks_in_memory)), expected);
    }
}

fn change(slot: usize, sharing: u64) -> Change {
    let eye = Secret::from_fn(parameters().share_len(), |_| 0x0155);
    Change {
        slot,
        person: Some((
            slot.to_string(),
            Record {
                eyes: [Some(ShamirShare(eye)), None],
                sharing,
                face: None,
            },
        )),
    }
}

fn slice(party: PartyId, number: usize) -> Slice {
    Slice::new(
        party,
        Shard { number, of: 2 },
        parameters(),
        Workers::default(),
    )
}

struct Second<'a>(Slice, &'a MemoryLink, fn(Vec<XorShare>) -> Vec<XorShare>);

impl OtherShards for Second<'_> {
    fn finish(&self, _: usize, search: &Search<'_>) -> Result<Vec<XorShare>, Error> {
        search.run(&self.0, self.1, &mut Prg::from_os()).map(self.2)
    }

    fn record(&self, slot: usize) -> Result<Option<Record>, Error> {
        Ok(self.0.records(&[slot])?.remove(0))
    }
}

#[test]
fn a_shard_that_is_missing_stale_or_cut_short_fails_the_batch() {
    let person = Synthesizer::new(parameters().layout(), 1).person(1);
    let shares = PersonShare::split(&parameters(), &person, &mut Prg::from_os()).unwrap();
    let check = |held: Option<&[Change]>, tamper| {
        let others = MemoryLink::triple();
        on_each_party(MemoryLink::triple(), |me, link| {
            let mut party = Gallery::with_slice(slice(me, 0));
            let mut second = slice(me, 1);
            let mut batch = Batch::default();
            party.store(&[change(40, 1)])?;
            second.store(held.unwrap_or_default())?;
            batch
                .push(Request {
                    action: Action::Check,
                    id: "a".into(),
                    share: shares[me.index()].clone(),
                })
                .unwrap();
            let second = Second(second, &others[me.index()], tamper);
            Party::new(&party, &link, if held.is_some() { &second } else { &() })
                .decide(&batch, &mut Prg::from_os())
        })
        .err()
    };
    let whole: fn(Vec<XorShare>) -> Vec<XorShare> = |rows| rows;
    assert_eq!(check(Some(&[change(40, 1)]), whole), None);
    for held in [
        None,
        Some(&[][..]),
        Some(&[change(40, 2)]),
        Some(&[change(41, 1)]),
    ] {
        assert_eq!(check(held, whole), Some(Error::Stale(1)));
    }
    assert_eq!(
        check(Some(&[change(40, 1)]), |_| Vec::new()),
        Some(Error::Stale(1))
    );
    assert_eq!(
        check(Some(&[change(40, 1)]), |_| vec![XorShare::default()]),
        Some(Error::Stale(1))
    );
}

#[test]
fn a_record_from_another_shard_must_be_the_one_that_is_listed() {
    let me = PartyId::ALL[0];
    let links = MemoryLink::triple();
    let mut party = Gallery::with_slice(slice(me, 0));
    party.store(&[change(40, 1)]).unwrap();
    let failure = |held: Change| {
        let mut second = slice(me, 1);
        second.store(&[held]).unwrap();
        party
            .records_at(&Second(second, &links[0], |rows| rows), &[40])
            .err()
    };
    assert_eq!(failure(change(40, 1)), None);
    let mut other_eye = change(40, 1);
    other_eye.person.as_mut().unwrap().1.eyes.swap(0, 1);
    for held in [change(40, 2), change(41, 1), other_eye] {
        assert_eq!(failure(held), Some(Error::Stale(1)));
    }
}

#[test]
fn shards_scan_together_only_for_one_batch_slice_and_number() {
    let scan = |odd_one: (u8, &[Change], usize)| {
        on_each_party(MemoryLink::triple(), |me, link| {
            let (tag, held, number) = if me == PartyId::ALL[2] {
                odd_one
            } else {
                (0, &[][..], 1)
            };
            let mut slice = slice(me, number);
            slice.store(held)?;
            let search = Search {
                tag: [tag; 32],
                digests: vec![*slice.digest(); 2],
                people: &[],
            };
            search.run(&slice, &link, &mut Prg::from_os())
        })
    };
    assert!(scan((0, &[], 1)).is_ok());
    for odd_one in [(1, &[][..], 1), (0, &[change(40, 1)], 1), (0, &[], 0)] {
        assert!(matches!(
            scan(odd_one),
            Err(Error::Peer(_, PeerFault::Disagreement))
        ));
    }
}

/// Notes the streams that a party sends on.
struct Watched(MemoryLink, Mutex<BTreeSet<Stream>>);

impl Link for Watched {
    fn send(&self, to: PartyId, stream: Stream, message: Message) -> Result<(), Error> {
        self.1.lock().unwrap().insert(stream);
        self.0.send(to, stream, message)
    }

    fn receive(&self, from: PartyId, stream: Stream) -> Result<Message, Error> {
        self.0.receive(from, stream)
    }

    fn close(&self, reason: Error) {
        self.0.close(reason);
    }
}

#[test]
fn every_party_sends_something_for_every_64_blocks_that_it_scans() {
    const RUNS: usize = 7;
    let gallery: Vec<_> = (0..64 * RUNS).map(|block| change(64 * block, 1)).collect();
    let (_, probe) = gallery[0].person.as_ref().unwrap();
    let links = MemoryLink::triple().map(|link| Watched(link, Mutex::default()));
    let scanned = on_each_party(links.each_ref(), |me, link| {
        let mut slice = slice(me, 0);
        slice.store(&gallery)?;
        let search = Search {
            tag: [0; 32],
            digests: vec![*slice.digest()],
            people: &[vec![probe]],
        };
        search.run(&slice, link, &mut Prg::from_os())
    });
    scanned.unwrap();
    // Stream 0 agrees the keys.
    assert!(links.iter().all(|link| link.1.lock().unwrap().len() > RUNS));
}

#[test]
fn a_streamed_record_is_on_disk_until_it_is_deleted_and_a_failed_disk_is_an_error() {
    let file = tempfile::tempfile().unwrap();
    let mut slice = slice(PartyId::ALL[0], 0).streaming(0, Spill::new(file.try_clone().unwrap()));
    let is_blank = || {
        let mut bytes = vec![0; file.metadata().unwrap().len() as usize];
        file.read_exact_at(&mut bytes, 0).unwrap();
        bytes.iter().all(|&byte| byte == 0)
    };
    slice.store(&[change(3, 1)]).unwrap();
    assert!(!is_blank());
    slice
        .store(&[Change {
            slot: 3,
            person: None,
        }])
        .unwrap();
    assert!(is_blank());

    slice.store(&[change(3, 1)]).unwrap();
    file.write_all_at(&[1], 5000).unwrap();
    assert_eq!(slice.records(&[3]).err(), Some(Error::Damaged));
    file.set_len(0).unwrap();
    assert!(matches!(slice.records(&[3]), Err(Error::Disk(_))));
}

#[test]
fn a_damaged_file_fails_a_scan_and_an_update() {
    let stranger = Synthesizer::new(parameters().layout(), 1).person(9);
    for action in [Action::Check, Action::Import] {
        let files = PartyId::ALL.map(|_| tempfile::tempfile().unwrap());
        let links = vec![MemoryLink::triple()];
        let mut cluster =
            LocalCluster::of_slices(parameters(), links, Prg::from_os(), |party, shard| {
                let spill = Spill::new(files[party.index()].try_clone().unwrap());
                Slice::new(party, shard, parameters(), Workers::default()).streaming(0, spill)
            });
        cluster
            .enrol(&[Synthesizer::new(parameters().layout(), 1).person(1)])
            .unwrap();
        files[1].write_all_at(&[1], 5000).unwrap();
        assert_eq!(
            cluster.submit(&[(action, &stranger)]).err(),
            Some(Error::Damaged)
        );
    }
}
