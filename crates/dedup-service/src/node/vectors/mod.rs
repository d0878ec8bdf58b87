//! Every message and stored value, byte for byte. A vector never changes: a new format gets a new one.
//!
//! `dedup.txt` has a name and base64 on each line. Sealing is randomised, so those vectors are opened.

use serde::Serialize;
use serde::de::DeserializeOwned;
use veilmatch_dedup::{Change, Parameters, Record, Reveal, ShamirShare};
use veilmatch_kernels::Secret;
use veilmatch_node::Problem;
use veilmatch_node::encoding::{Bytes, Hidden, decode, encode};
use veilmatch_node::keys::SecretKey;
use veilmatch_node::store::{Entry, Position};
use veilmatch_templates::iris::Rules;

use crate::cluster::{Cluster, Format, Permission, StationEntry};
use crate::envelope::{Delivery, Envelope, Header, Part};
use crate::eyes::pack_eyes;
use crate::node::batch::proposal::{Proposal, Results};
use crate::node::maintenance::repair::RepairPiece;
use crate::node::maintenance::restore::Carried;
use crate::node::replication::Damage;
use crate::node::replication::recovery::Standing;
use crate::node::shards::link::{Order, Report};
use crate::node::state::records::{entries_of, read_record};
use crate::node::state::secrets::Secrets;
use crate::node::state::{
    Calendar, DAY, Deletion, FirstAnswer, MarkerKey, PublicState, Verifications, change_entry,
    id_hash,
};
use crate::operation::{Operation, Status};
use crate::reply::{Earlier, NodeStatus, Receipt, Reply};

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
    Envelope::seal(header(Operation::Delete), &station(), None).unwrap()
}

fn deletion_part() -> Part {
    let [part, ..] = deletion_order().into_parts();
    part
}

#[test]
fn headers_and_signatures() {
    use Operation::*;
    let operations = [
        Enrol,
        Check,
        Verify,
        Replace,
        Import,
        Delete,
        Refresh,
        Backup,
        RefreshDroppingKeys,
    ];
    pin_compact("operations", &operations);
    pin(
        "header digests",
        &encode(&operations.map(|operation| header(operation).digest())),
    );
    pin("envelope digest", &deletion_part().digest());
    pin(
        "envelope without shares",
        &serde_json::to_vec(&deletion_order()).unwrap(),
    );
    pin("eyes", &pack_eyes(&[], &right_eye(0)));
}

#[test]
fn an_envelope_opens_at_each_node_and_nowhere_else() {
    let envelope: Envelope = serde_json::from_slice(&vector("envelope")).unwrap();
    for (node, part) in envelope.clone().into_parts().iter().enumerate() {
        assert!(part.sender(&cluster()).is_ok());
        let share = part
            .open(&parameters(), node, Some(&key(node as u8)))
            .unwrap();
        assert_eq!(
            *pack_eyes(&[], &share.eyes),
            *pack_eyes(&[], &right_eye(node))
        );
        let refusal = part.open(&parameters(), node, Some(&key(7))).err().unwrap();
        assert_eq!(refusal.kind, "urn:veilmatch:problem:stale");
    }
    let mut altered = envelope;
    altered.header.step += 1;
    let [part, ..] = altered.into_parts();
    assert_eq!(
        part.sender(&cluster()).err().unwrap().kind,
        "urn:veilmatch:problem:altered"
    );
}

#[test]
fn replies_receipts_and_statuses() {
    let reply = Reply {
        status: Status::Duplicate,
        reason: Some("why".to_owned()),
        earlier: Some(Earlier::Stands),
        matches: Some([Bytes(vec![1; 4]), Bytes(vec![2; 8])]),
    };
    let request = header(Operation::Enrol);
    let sealed = reply.seal(&request, &key(0), [4, 8]);
    pin(
        "signed reply",
        &station().unseal(&request.digest(), &sealed).unwrap(),
    );

    let open = |header, node| {
        Reply::open(
            &vector("sealed reply"),
            header,
            &station(),
            &key(node).public(),
        )
    };
    assert_eq!(encode(&open(&request, 0).unwrap()), encode(&reply));
    assert!(open(&request, 1).is_none());
    assert!(open(&header(Operation::Check), 0).is_none());

    let replies = Receipt::Replies([1, 2, 3].map(|byte| Bytes(vec![byte])));
    let receipts = [replies, Receipt::Problem(Problem::unavailable("why"))];
    pin("receipts", &serde_json::to_vec(&receipts).unwrap());
    let status = NodeStatus {
        trouble: None,
        enrolled: Some(1),
        refreshed: Some(2),
        step: 3,
        epoch: 4,
        refreshing: true,
        sealing_key: key(0).sealing_key(),
        reseal_before: Some(5),
    };
    pin("node status", &serde_json::to_vec(&status).unwrap());
}

#[test]
fn messages_between_nodes() {
    let nonce = Bytes([5; 16]);
    let parts = vec![Delivery {
        part: deletion_part(),
        by_its_station: true,
    }];
    let requests = Proposal::Requests {
        nonce,
        time: 1_700_000_000,
        parts,
    };
    pin_compact(
        "proposals",
        &[Proposal::Idle, requests, Proposal::Refresh { nonce }],
    );
    assert!(decode::<Proposal<Delivery>>(&[3]).is_err());

    let results: Results = vec![Ok(Bytes(vec![1, 2])), Err(Problem::malformed("why"))];
    pin_compact("results", &results);
    let position = Position::START.next(b"first").next(b"second");
    let whole = Standing {
        position,
        state: Ok(Bytes([6; 32])),
        approves: Some(2),
    };
    let damaged = Standing {
        position,
        state: Err(Damage("why".to_owned())),
        approves: None,
    };
    pin_compact("standings", &[whole, damaged]);
    let value: Hidden = Bytes([3, 4][..].into());
    let parcel: RepairPiece = vec![(1, vec![2], value)];
    pin_compact("repair parcel", &parcel);
}

#[test]
fn messages_between_shards() {
    let search = Order::Search {
        tag: [2; 32],
        digests: vec![[3; 32]],
        views: 2,
    };
    pin_compact(
        "orders",
        &[Order::Join([1; 32]), search, Order::Store(vec![0, 300])],
    );
    let reports = [
        Report::Hello { shard: 1, of: 2 },
        Report::Waiting("why".to_owned()),
        Report::Damaged("how".to_owned()),
        Report::Ready,
        Report::Rows,
    ];
    pin_compact("reports", &reports);
    assert!(decode::<Order>(&[3]).is_err());
    assert!(decode::<Report>(&[5]).is_err());
}

#[test]
fn state_entries() {
    use Status::*;
    let statuses = [
        Enrolled, Duplicate, Unique, Verified, Mismatch, Replaced, Deleted, Absent, Done, Sealed,
        Rejected, Refused,
    ];
    pin_compact("statuses", &statuses);
    let calendar = Calendar {
        step: 1,
        restored_at: 2,
        time: 3,
        epoch: 4,
        previous_epoch_until: 5,
        refresh_from: Some(6),
        backup: Some("name".to_owned()),
        marker_key_tag: Some(marker_key().tag()),
    };
    let envelope = Some(deletion_part().digest());
    let answer = FirstAnswer {
        status: Deleted,
        reason: Some("why".to_owned()),
        step: 7,
        time: 8,
        envelope,
    };
    let deletion = Deletion {
        step: 9,
        id_hash: id_hash("amina"),
        order: Some(deletion_part().about("")),
    };

    let mut state = PublicState::default();
    let mut usage = state.usage(&station().public(), 10 * DAY).unwrap();
    usage.answers_today = 11;
    usage.searches = 12;
    let budget = Verifications::key(&station().public(), &marker_key().mark("amina"));
    let mut verifications = state.verifications(&budget, 13).unwrap();
    verifications.count = 14;
    for (name, entry) in [
        ("calendar", calendar.entry()),
        ("answer", answer.entry(&header(Operation::Delete))),
        ("deletion", deletion.entry(&marker_key())),
        ("change", change_entry(258, Some(15))),
        ("usage", usage.entry(&station().public())),
        ("verifications", verifications.entry(&budget)),
    ] {
        pin_entry(name, &entry);
        state.apply(&entry);
    }
    pin("state", &encode(&state));
    assert_eq!(
        encode(&state.deletions_after(0, &marker_key()).unwrap()),
        encode(&vec![deletion])
    );
    assert!(state.deletions_after(0, &MarkerKey::generate()).is_err());
    state.apply(&Entry {
        value: Some([1][..].into()),
        ..calendar.entry()
    });
    assert!(state.calendar().is_err());
}

#[test]
fn records() {
    let record = Record {
        eyes: right_eye(1),
        sharing: 77,
    };
    let [stored, listing] = entries_of(&Change {
        slot: 258,
        person: Some(("amina".to_owned(), record)),
    });
    pin_entry("record", &stored);
    pin_entry("listing", &listing);

    let value = stored.value.unwrap();
    let (id, record) = read_record(&parameters(), &value).unwrap();
    assert_eq!(id, "amina");
    assert_eq!(record.sharing, 77);
    assert_eq!(
        *pack_eyes(&[], &record.eyes),
        *pack_eyes(&[], &right_eye(1))
    );
    assert!(read_record(&parameters(), &value[..value.len() - 1]).is_err());
    assert!(read_record(&parameters(), &[&value[..], &[0]].concat()).is_err());
}

#[test]
fn node_secrets() {
    let version_1 = [&3u64.to_le_bytes()[..], &[4; 32]].concat();
    let mut secrets = Secrets::decode(Some(&version_1));
    secrets.marker_key = Some(marker_key());
    let mut carried = Carried::default();
    carried.is_known = true;
    secrets.carried = Some(carried);
    let encoded = secrets.encode();
    pin("secrets", &encoded);
    assert_eq!(*Secrets::decode(Some(&encoded)).encode(), *encoded);
    assert!(
        Secrets::decode(Some(&encoded[..encoded.len() - 1]))
            .sealing
            .is_empty()
    );
    assert!(Secrets::decode(Some(&version_1[1..])).sealing.is_empty());
}
