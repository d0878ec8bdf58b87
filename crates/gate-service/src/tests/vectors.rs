//! The bytes of every message are pinned, so that roles of different releases understand each other.
//! `veilmatch-gate` pins what the shares and the material inside them hold.

use serde::Serialize;
use serde::de::DeserializeOwned;
use veilmatch_node::encoding::{Bytes, Fixed, Hidden, decode, encode};

use crate::messages::{Countermove, Edition, Materials, Move, Order, Report, SessionId, Subject};
use crate::server::dealer::Delivery;

const EDITION: Edition = Edition {
    version: Bytes([0xed; 32]),
    references: 300,
};
const SESSION: SessionId = Bytes([0x1d; 16]);

/// Bytes go after their count, and numbers as seven bits a byte, lowest first.
fn edition() -> Vec<u8> {
    [&[32][..], &[0xed; 32], &[0xac, 2]].concat()
}

fn session() -> Vec<u8> {
    [&[16][..], &[0x1d; 16]].concat()
}

fn key(byte: u8) -> Vec<u8> {
    [&[32][..], &[byte; 32]].concat()
}

fn hidden() -> Hidden {
    Bytes([7, 8, 9][..].into())
}

const HIDDEN: &[u8] = &[3, 7, 8, 9];

/// Checks that a message is written as these parts and read from them, and that no start of them is read.
#[track_caller]
fn assert_pinned<T: Serialize + DeserializeOwned>(message: T, parts: &[&[u8]]) {
    let bytes = parts.concat();
    assert_eq!(encode(&message), bytes);
    assert_eq!(encode(&decode::<T>(&bytes).unwrap()), bytes);
    for length in 0..bytes.len() {
        assert!(decode::<T>(&bytes[..length]).is_err(), "{length} bytes");
    }
}

#[test]
fn the_messages_of_stocking_are_unchanged() {
    // Terms, and a threshold's tag.
    assert_pinned(Bytes([1; 32]), &[&key(1)]);
    assert_pinned(EDITION, &[&edition()]);
    // A request for a part of the gallery, and an agent's mask.
    assert_pinned((EDITION, 1usize), &[&edition(), &[1]]);
    assert_pinned((EDITION, hidden()), &[&edition(), HIDDEN]);

    let order = Order {
        agent: "hall".to_owned(),
        edition: EDITION,
        count: 32,
    };
    assert_pinned(order, &[b"\x04hall", &edition(), &[32]]);
    let materials = || -> Materials { vec![(SESSION, hidden())] };
    assert_pinned(materials(), &[&[1], &session(), HIDDEN]);
    let delivery = Delivery {
        sensor: Bytes([1; 32]),
        edition: EDITION,
        materials: materials(),
    };
    assert_pinned(delivery, &[&key(1), &edition(), &[1], &session(), HIDDEN]);
}

#[test]
fn the_messages_of_a_session_are_unchanged() {
    let id = &session();
    assert_pinned((SESSION, Move::Claim(EDITION)), &[id, &[0], &edition()]);
    assert_pinned((SESSION, Move::Query(hidden())), &[id, &[1], HIDDEN]);
    assert_pinned((SESSION, Move::Tally(129)), &[id, &[2], &[0x81, 1]]);
    assert_pinned((SESSION, Move::Abort), &[id, &[3]]);

    assert_pinned(Countermove::default(), &[&[0], &[0]]);
    let countermove = Countermove {
        masked: Some(hidden()),
        tally: Some(5),
    };
    assert_pinned(countermove, &[&[1], HIDDEN, &[1, 5]]);

    let report = |share| Report {
        subject: Subject {
            session: SESSION,
            sensor: Bytes([1; 32]),
            agent: Bytes([2; 32]),
            terms: Bytes([3; 32]),
            references: 300,
        },
        share,
    };
    let subject = [session(), key(1), key(2), key(3), vec![0xac, 2]].concat();
    assert_pinned(report(Some(hidden())), &[&subject, &[1], HIDDEN]);
    assert_pinned(report(None), &[&subject, &[0]]);
}

#[test]
fn an_unknown_move_a_short_key_and_a_bad_option_are_refused() {
    assert!(decode::<Move>(&[4]).is_err());
    assert!(decode::<Fixed<32>>(&session()).is_err());
    assert!(decode::<Countermove>(&[2, 0]).is_err());
}
