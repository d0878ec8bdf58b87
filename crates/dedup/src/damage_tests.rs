//! A party whose memory has changed gives no verdict, and hands on no share.

use veilmatch_kernels::{LANES, Prg};
use veilmatch_templates::iris::{Person, Rules, Synthesizer};

use crate::*;

const ENROLLED: usize = LANES + 1;

fn person(number: usize) -> Person {
    Synthesizer::new("8x32x2".parse().unwrap(), 1).person(number)
}

/// The first block is full, and the second has one person.
fn cluster(shards: usize) -> LocalCluster {
    let rules = Rules {
        threshold: "0.2".parse().unwrap(),
        rotations: 1,
        ..Rules::default()
    };
    let parameters = Parameters::new("8x32x2".parse().unwrap(), rules, Reveal::Ids).unwrap();
    let mut cluster = LocalCluster::sharded(parameters, Workers::default(), shards);
    let outcomes = cluster
        .enrol(&(0..ENROLLED).map(person).collect::<Vec<_>>())
        .unwrap();
    assert_eq!(cluster.enrolled(), outcomes.len());
    cluster
}

fn failure(cluster: &mut LocalCluster, action: Action, number: usize) -> Option<Error> {
    cluster.submit(&[(action, &person(number))]).err()
}

fn refresh(cluster: &LocalCluster) -> Option<Error> {
    let refreshed = on_each_party(MemoryLink::triple(), |me, link| {
        let gallery = &cluster.parties[me.index()].gallery;
        Party::new(gallery, &link, &()).refresh(
            &gallery.catalogue.listed_from(0).collect::<Vec<_>>(),
            &mut Prg::from_os(),
        )
    });
    refreshed.err()
}

#[test]
fn nothing_uses_a_damaged_record_or_listing() {
    let damages: [fn(&mut Gallery); 3] = [
        |gallery| gallery.slice.blocks[0].words(1)[7 * LANES + 5] ^= 1 << 31,
        |gallery| gallery.slice.blocks[0].present[1] ^= 1 << 5,
        |gallery| gallery.catalogue.garble(5),
    ];
    for (number, damage) in damages.into_iter().enumerate() {
        let damaged = || {
            let mut cluster = cluster(1);
            damage(&mut cluster.parties[number].gallery);
            cluster
        };
        for action in [
            Action::Check,
            Action::Verify,
            Action::Enrol,
            Action::Import,
            Action::Replace,
        ] {
            assert_eq!(
                failure(&mut damaged(), action, 5),
                Some(Error::Damaged),
                "{action:?}, damage {number}"
            );
        }
        assert_eq!(refresh(&damaged()), Some(Error::Damaged));
        assert_eq!(
            damaged().parties[number]
                .gallery
                .records_at(&(), &[5])
                .err(),
            Some(Error::Damaged)
        );
    }
}

#[test]
fn a_damaged_id_is_never_named() {
    let mut cluster = cluster(1);
    cluster.parties[1].gallery.catalogue.garble(5);
    let duplicate = Person {
        id: "another".to_owned(),
        ..person(5)
    };
    assert_eq!(cluster.enrol(&[duplicate]).err(), Some(Error::Damaged));
}

#[test]
fn a_damaged_shard_fails_the_batch() {
    let mut cluster = cluster(2);
    assert_eq!(failure(&mut cluster, Action::Check, 100), None);
    // Nobody is in this lane, but a stranger could match it all the same.
    cluster.parties[2].slices[0].blocks[0].words(0)[9] ^= 1;
    assert_eq!(
        failure(&mut cluster, Action::Check, 100),
        Some(Error::Damaged)
    );
}

#[test]
fn changing_a_neighbour_does_not_hide_damage() {
    let mut cluster = cluster(1);
    cluster.parties[0].gallery.slice.blocks[0].words(0)[5] ^= 1;
    assert!(cluster.delete(&person(6).id).unwrap());
    assert_eq!(failure(&mut cluster, Action::Import, 100), None);
    assert_eq!(
        failure(&mut cluster, Action::Check, 101),
        Some(Error::Damaged)
    );
}

#[test]
fn every_bit_that_says_who_is_present_is_checked_and_cannot_be_written_over() {
    let mut cluster = cluster(1);
    let slice = &mut cluster.parties[0].gallery.slice;
    for (word, bit) in (0..4).flat_map(|word| (0..LANES).map(move |bit| (word, bit))) {
        let flip =
            |slice: &mut Slice| *slice.blocks[1].bookkeeping().nth(word).unwrap() ^= 1 << bit;
        flip(slice);
        slice.store(&[]).unwrap();
        assert_eq!(slice.records(&[LANES]).err(), Some(Error::Damaged));
        assert_eq!(
            slice.store(&[Change {
                slot: LANES + bit,
                person: None
            }]),
            Err(Error::Damaged)
        );
        flip(slice);
    }
    slice.blocks[1].tiles[0] = None;
    assert_eq!(
        failure(&mut cluster, Action::Check, 100),
        Some(Error::Damaged)
    );
}

#[test]
fn a_slice_that_is_not_what_the_catalogue_lists_is_damaged() {
    let mut cluster = cluster(1);
    cluster.parties[0]
        .gallery
        .slice
        .store(&[Change {
            slot: 3,
            person: None,
        }])
        .unwrap();
    assert_eq!(refresh(&cluster), Some(Error::Damaged));
    assert_eq!(
        failure(&mut cluster, Action::Check, 100),
        Some(Error::Damaged)
    );
}
