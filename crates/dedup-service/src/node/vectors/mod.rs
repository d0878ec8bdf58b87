//! Every message and stored value, byte for byte. A vector never changes: a new format gets a new one.
//!
//! `dedup.txt` has a name and base64 on each line. Sealing is randomised, so those vectors are opened.

mod messages;
mod stored;

use serde::Serialize;
use serde::de::DeserializeOwned;
use veilmatch_dedup::{Parameters, Reveal, ShamirShare};
use veilmatch_kernels::Secret;
use veilmatch_node::encoding::{Bytes, decode, encode};
use veilmatch_node::keys::SecretKey;
use veilmatch_node::store::Entry;
use veilmatch_templates::iris::Rules;

use crate::cluster::{Cluster, Format, Permission, StationEntry};
use crate::envelope::{Envelope, Header, Part};
use crate::node::state::MarkerKey;
use crate::operation::{Operation, Status};

const STATUSES: [Status; 12] = {
    use Status::*;
    [
        Enrolled, Duplicate, Unique, Verified, Mismatch, Replaced, Deleted, Absent, Done, Sealed,
        Rejected, Refused,
    ]
};

fn vector(name: &str) -> Vec<u8> {
    let lines = include_str!("dedup.txt").lines();
    let mut named = lines.filter_map(|line| line.split_once(": "));
    let (_, text) = named.find(|&(found, _)| found == name).expect(name);
    text.parse::<Bytes>().unwrap().0
}

#[track_caller]
fn pin(name: &str, bytes: &[u8]) {
    assert_eq!(Bytes(bytes.to_vec()), Bytes(vector(name)), "{name}");
}

/// Pins the compact form, which must read back, and must not once it is cut short.
#[track_caller]
fn pin_compact<T: Serialize + DeserializeOwned>(name: &str, value: &T) {
    let bytes = encode(value);
    pin(name, &bytes);
    assert_eq!(encode(&decode::<T>(&bytes).unwrap()), bytes, "{name}");
    for length in 0..bytes.len() {
        assert!(
            decode::<T>(&bytes[..length]).is_err(),
            "{name}, cut to {length}"
        );
    }
}

/// The same for JSON.
#[track_caller]
fn pin_json<T: Serialize + DeserializeOwned>(name: &str, value: &T) {
    let bytes = serde_json::to_vec(value).unwrap();
    pin(name, &bytes);
    let read = serde_json::from_slice::<T>;
    assert_eq!(serde_json::to_vec(&read(&bytes).unwrap()).unwrap(), bytes);
    for length in 0..bytes.len() {
        assert!(read(&bytes[..length]).is_err(), "{name}, cut to {length}");
    }
}

/// Whether a JSON vector still reads once some of its text is replaced.
#[track_caller]
fn reads_with<T: DeserializeOwned>(name: &str, old: &str, new: &str) -> bool {
    let text = String::from_utf8(vector(name)).unwrap();
    assert!(text.contains(old));
    serde_json::from_str::<T>(&text.replacen(old, new, 1)).is_ok()
}

#[track_caller]
fn pin_entry(name: &str, entry: &Entry) {
    pin(
        name,
        &encode(&(entry.space, &entry.key, entry.value.as_deref())),
    );
}

fn key(seed: u8) -> SecretKey {
    SecretKey::from_seed([seed; 32][..].into())
}

fn station() -> SecretKey {
    key(9)
}

fn marker_key() -> MarkerKey {
    decode(&encode(&Bytes([8; 32]))).unwrap()
}

fn cluster() -> Cluster {
    Cluster {
        format: Format::First,
        id: Bytes([1; 16]),
        model: None,
        layout: "2x8x2".parse().unwrap(),
        reveal: Reveal::Ids,
        requires: Vec::new(),
        rules: Rules::default(),
        nodes: Vec::new(),
        stations: vec![StationEntry::new(
            "north",
            station().public(),
            &[Permission::Enrol],
        )],
        faces: None,
    }
}

fn parameters() -> Parameters {
    cluster().parameters("cluster.toml".as_ref()).unwrap()
}

fn header(operation: Operation) -> Header {
    Header {
        version: 1,
        cluster: cluster().id,
        request: Bytes([2; 16]),
        station: station().public(),
        reply_key: station().sealing_key(),
        operation,
        id: "amina".to_owned(),
        epoch: 3,
        step: 400,
        expires: 1_800_000_000,
    }
}

fn right_eye(node: usize) -> [Option<ShamirShare>; 2] {
    let residues = Secret::from_fn(parameters().share_len(), |index| {
        (257 * index + node) as u16
    });
    [None, Some(ShamirShare(residues))]
}

fn deletion_order() -> Envelope {
    Envelope::order(header(Operation::Delete), &station())
}

fn packed(eyes: &[Option<ShamirShare>; 2]) -> Secret<u8> {
    let share = veilmatch_dedup::PersonShare {
        eyes: eyes.clone(),
        face: None,
        masked_eyes: [None, None],
    };
    crate::packing::pack_share(&parameters(), &share)
}

fn deletion_part() -> Part {
    let [part, ..] = deletion_order().into_parts();
    part
}
