//! What stations, nodes and shards send each other.

use veilmatch_node::encoding::Hidden;
use veilmatch_node::store::Position;
use veilmatch_node::{Kind, Problem};

use super::*;
use crate::envelope::Delivery;
use crate::node::batch::Requests;
use crate::node::batch::agreement::Judgement;
use crate::node::batch::proposal::{Proposal, Results};
use crate::node::maintenance::repair::RepairPiece;
use crate::node::maintenance::resume::{KeyOffer, RestoreVote};
use crate::node::replication::Damage;
use crate::node::replication::recovery::{Greeting, Settings, Standing};
use crate::node::shards::link::{Head, Order, Report};
use crate::node::shards::worker::ShardGreeting;
use crate::problem::ProblemKind;
use crate::reply::{Earlier, NodeStatus, Receipt, Reply};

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
    pin_json("envelope without shares", &deletion_order());
    for (old, new) in [
        (r#""shares""#, r#""more":1,"shares""#),
        (r#""epoch""#, r#""more":1,"epoch""#),
        (r#""step":400,"#, ""),
        (r#""delete""#, r#""erase""#),
        (r#"["","",""]"#, r#"["",""]"#),
        (r#""request":""#, r#""request":"AAAA"#),
    ] {
        assert!(
            !reads_with::<Envelope>("envelope without shares", old, new),
            "{new}"
        );
    }
    pin("eyes", &packed(&right_eye(0)));
}

#[test]
fn an_envelope_opens_at_each_node_and_nowhere_else() {
    let envelope: Envelope = serde_json::from_slice(&vector("envelope")).unwrap();
    for (node, part) in envelope.clone().into_parts().iter().enumerate() {
        assert!(part.sender(&cluster()).is_ok());
        let share = part
            .open(&parameters(), node, Some(&key(node as u8)))
            .unwrap();
        assert_eq!(*packed(&share.eyes), *packed(&right_eye(node)));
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
        reason: Some("why".to_owned()),
        earlier: Some(Earlier::Stands),
        matches: Some([Bytes(vec![1; 4]), Bytes(vec![2; 8])]),
        ..Reply::new(Status::Duplicate)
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
    pin_json("receipts", &receipts);
    assert!(!reads_with::<Vec<Receipt>>("receipts", r#""AQ==","#, ""));
    let status = NodeStatus {
        trouble: None,
        enrolled: Some(1),
        refreshed: Some(2),
        step: 3,
        epoch: 4,
        refreshing: true,
        hybrid_key: None,
        sealing_key: key(0).sealing_key(),
        reseal_before: Some(5),
        release: None,
    };
    pin_json("node status", &status);
    assert!(!reads_with::<NodeStatus>("node status", r#""step":3,"#, ""));
}

#[test]
fn words_that_stations_read() {
    use ProblemKind::*;
    let kinds = [
        Stale,
        Changed,
        Deleted,
        Restored,
        Replayed,
        Refreshing,
        OldBackups,
        Incomplete,
        Forbidden,
        Refused,
        UnknownStation,
        Altered,
        WrongCluster,
        Expired,
        TooLarge,
        WrongNode,
        Quota,
    ];
    pin(
        "problem kinds",
        &serde_json::to_vec(&kinds.map(Kind::status_and_name)).unwrap(),
    );
    pin_json("status words", &STATUSES);
    assert!(!reads_with::<Vec<Status>>(
        "status words",
        "unique",
        "Unique"
    ));
    pin_json("earlier words", &[Earlier::Stands, Earlier::Superseded]);
}

#[test]
fn messages_of_nodes_that_meet() {
    let settings = Settings {
        protocol: 2,
        cluster: cluster().id,
        parameters: parameters().fingerprint(),
        shards: 3,
    };
    let committed = Position::START.next(b"first");
    pin_compact(
        "greeting",
        &Greeting {
            settings,
            committed,
        },
    );
    pin_compact(
        "shard greeting",
        &ShardGreeting {
            protocol: 2,
            shard: 1,
            digest: [3; 32],
        },
    );
    pin_compact(
        "key offer",
        &KeyOffer {
            key: marker_key(),
            is_new: true,
        },
    );
    let deleted = vec![(258, true), (3, false)];
    pin_compact(
        "restore vote",
        &RestoreVote {
            time: 1_700_000_000,
            deleted,
        },
    );
}

#[test]
fn what_nodes_compare_in_a_batch() {
    let requests = Requests {
        nonce: Bytes([5; 16]),
        time: 1_700_000_000,
        deliveries: &[&Delivery::new(deletion_part(), None)],
    };
    let tag = requests.digest(&Bytes([6; 32]));
    pin("proposal digest", &tag);
    let refusals = vec![None, Some(Problem::malformed("why"))];
    pin_compact("judgement", &Judgement { tag, refusals });
}

#[test]
fn messages_between_nodes() {
    let nonce = Bytes([5; 16]);
    let parts = vec![Delivery {
        part: deletion_part(),
        by_its_station: true,
        is_brief: true,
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
        Report::Hello {
            shard: 1,
            of: 2,
            rules: [3; 12],
        },
        Report::Waiting("why".to_owned()),
        Report::Damaged("how".to_owned()),
        Report::Ready,
        Report::Rows,
    ];
    pin_compact("reports", &reports);
    pin_compact(
        "head",
        &Head {
            message: Order::Store(vec![1, 2]),
            lengths: vec![300, 0],
        },
    );
    assert!(decode::<Order>(&[3]).is_err());
    assert!(decode::<Report>(&[5]).is_err());
}
