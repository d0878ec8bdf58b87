//! What a node keeps on disk.

use veilmatch_dedup::{Change, Listing, Record};
use veilmatch_node::config;

use super::*;
use crate::node::config::Approval;
use crate::node::maintenance::restore::Carried;
use crate::node::state::records::{entries_of, read_record};
use crate::node::state::secrets::Secrets;
use crate::node::state::{
    Calendar, DAY, Deletion, FirstAnswer, PublicState, Verifications, change_entry, id_hash,
};

#[test]
fn repair_approval() {
    let text = config::to_text(
        "A comment.",
        &Approval {
            node: 2,
            key: key(1).public(),
        },
    );
    pin("approval", text.as_bytes());
    let folder = tempfile::tempdir().unwrap();
    let read = |text: &str| {
        let path = folder.path().join("approval");
        std::fs::write(&path, text).unwrap();
        config::read::<Approval>(&path)
    };
    assert_eq!(read(&text).unwrap().key, key(1).public());
    assert!(read(&text.replace("node = 2", "")).is_err());
    assert!(read(&text[..text.len() - 3]).is_err());
}

#[test]
fn state_entries() {
    pin_compact("statuses", &STATUSES);
    assert_eq!(encode(&[Status::Closed, Status::Forgotten]), [12, 13]);
    assert!(decode::<Status>(&[14]).is_err());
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
        status: Status::Deleted,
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
    let entries = [
        ("calendar", calendar.entry()),
        ("answer", answer.entry(&header(Operation::Delete))),
        ("deletion", deletion.entry(&marker_key())),
        ("change", change_entry(258, Some(15))),
        ("usage", usage.entry(&station().public())),
        ("verifications", verifications.entry(&budget)),
    ];
    for (name, entry) in &entries {
        pin_entry(name, entry);
        state.apply(entry);
    }
    pin(
        "envelope marker",
        &marker_key().mark_envelope(&deletion_part()),
    );
    pin_compact(
        "carried",
        &Carried::since(8, 16, &state, Some(&marker_key())).unwrap(),
    );
    pin("state", &encode(&state));
    assert_eq!(
        encode(&state.deletions_after(0, &marker_key()).unwrap()),
        encode(&vec![deletion])
    );
    assert!(state.deletions_after(0, &MarkerKey::generate()).is_err());

    for (_, mut entry) in entries {
        let value = entry.value.unwrap();
        entry.value = Some(value[..value.len() - 1].into());
        state.apply(&entry);
    }
    assert!(state.calendar().is_err());
    assert!(state.first_answer(&header(Operation::Delete)).is_err());
    assert!(state.deleted_at(&marker_key().mark("amina")).is_err());
    assert!(state.changed_at(258).is_err());
    assert!(state.usage(&station().public(), 0).is_err());
    assert!(state.verifications(&budget, 0).is_err());
}

#[test]
fn records() {
    let record = Record {
        eyes: right_eye(1),
        sharing: 77,
        face: None,
    };
    let [stored, listing] = entries_of(
        &parameters(),
        &Change {
            slot: 258,
            person: Some(("amina".to_owned(), record)),
        },
    );
    pin_entry("record", &stored);
    pin_entry("listing", &listing);
    let listing = listing.value.unwrap();
    assert_eq!(decode::<Listing>(&listing).unwrap().id(), "amina");
    assert!(decode::<Listing>(&listing[..listing.len() - 1]).is_err());

    let value = stored.value.unwrap();
    let (id, record) = read_record(&parameters(), &value).unwrap();
    assert_eq!(id, "amina");
    assert_eq!(record.sharing, 77);
    assert_eq!(*packed(&record.eyes), *packed(&right_eye(1)));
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
