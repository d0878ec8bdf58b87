use veilmatch_node::encoding::Fixed;

use super::*;
use crate::cluster::Biometric;
use crate::envelope::MASKED_VERSION;
use crate::node::fixture::{NOW, Node, STEP, calendar};

impl Node {
    /// Each ruling as its task's or its problem's name.
    fn rulings(&self, deliveries: &[Delivery]) -> Vec<String> {
        let rulings = self
            .validator()
            .rule_on(&deliveries.iter().collect::<Vec<_>>())
            .unwrap();
        let name = |ruling: Ruling| match ruling {
            Ok(task) => format!("{task:?}")
                .split(['(', ' '])
                .next()
                .unwrap()
                .to_owned(),
            Err(problem) => problem.title,
        };
        rulings.into_iter().map(name).collect()
    }

    fn ruling(&self, header: Header) -> String {
        self.rulings(&[self.deliver(header)]).remove(0)
    }

    fn batch(&self, requests: &[(Operation, &str)]) -> Vec<String> {
        let deliver =
            |&(operation, id): &(Operation, &str)| self.deliver(self.header(operation, id));
        self.rulings(&requests.iter().map(deliver).collect::<Vec<_>>())
    }
}

#[test]
fn an_envelope_is_refused_just_past_each_limit_of_time_and_place() {
    let node = Node::permissive();
    let header = || node.header(Operation::Check, "new");
    for (header, expected) in [
        (header(), "Decide"),
        (
            Header {
                version: MASKED_VERSION + 1,
                ..header()
            },
            "malformed",
        ),
        (
            Header {
                id: "x".repeat(1000),
                ..header()
            },
            "malformed",
        ),
        (
            Header {
                cluster: Fixed::random(),
                ..header()
            },
            "wrong cluster",
        ),
        (
            Header {
                station: Fixed::random(),
                ..header()
            },
            "unknown station",
        ),
        (
            Header {
                expires: NOW - 1,
                ..header()
            },
            "expired",
        ),
        (
            Header {
                expires: NOW + MAX_LIFETIME,
                ..header()
            },
            "Decide",
        ),
        (
            Header {
                expires: NOW + MAX_LIFETIME + 1,
                ..header()
            },
            "malformed",
        ),
        (
            Header {
                step: 20,
                ..header()
            },
            "Decide",
        ),
        (
            Header {
                step: 19,
                ..header()
            },
            "restored",
        ),
        (
            Header {
                step: 19,
                operation: Operation::Refresh,
                ..header()
            },
            "restored",
        ),
        (
            Header {
                step: STEP + 1,
                ..header()
            },
            "malformed",
        ),
        (
            Header {
                epoch: 2,
                ..header()
            },
            "Decide",
        ),
        (
            Header {
                epoch: 1,
                ..header()
            },
            "stale",
        ),
    ] {
        assert_eq!(node.ruling(header.clone()), expected, "{header:?}");
    }
}

#[test]
fn a_request_changes_a_record_only_if_it_was_sealed_since_the_last_change() {
    let node = Node::permissive();
    for (operation, id, step, expected) in [
        (Operation::Replace, "kept", 30, "Decide"),
        (Operation::Replace, "kept", 29, "Confirm"),
        (Operation::Delete, "kept", 30, "Delete"),
        (Operation::Delete, "kept", 29, "changed"),
        (Operation::Enrol, "kept", 29, "Decide"),
        (Operation::Enrol, "gone", 40, "deleted"),
        (Operation::EnrolAnew, "gone", 40, "Decide"),
        (Operation::EnrolAnew, "gone", 39, "deleted"),
        (Operation::ImportAnew, "gone", 39, "deleted"),
        (Operation::Enrol, "gone", 39, "deleted"),
        (Operation::Import, "gone", 39, "deleted"),
        (Operation::Replace, "gone", 39, "deleted"),
        (Operation::Check, "gone", 39, "Decide"),
        (Operation::Delete, "gone", 39, "Delete"),
    ] {
        let header = Header {
            step,
            ..node.header(operation, id)
        };
        assert_eq!(node.ruling(header), expected, "{operation:?} {id} {step}");
    }
}

#[test]
fn no_station_can_name_another_organisations_record() {
    let node = Node::permissive();
    assert_eq!(
        node.ruling(node.header(Operation::Delete, "north\u{1f}7")),
        "malformed"
    );
}

#[test]
fn only_its_own_station_can_have_the_log_or_the_cases_read() {
    let node = Node::new(&[Permission::Review, Permission::Audit]);
    for (operation, start, task) in [
        (Operation::Audit, "0", "ReadAudit"),
        (Operation::Cases, "", "ListCases"),
    ] {
        let header = node.header(operation, start);
        let replayed = Delivery::new(node.deliver(header.clone()).part, None);
        assert_eq!(node.rulings(&[replayed]), ["forbidden"]);
        assert_eq!(node.ruling(header), task);
        assert_eq!(node.ruling(node.header(operation, "-")), "malformed");
    }
}

#[test]
fn each_operation_needs_its_permission() {
    use Operation::*;
    let operations = [
        Enrol,
        Verify,
        Check,
        Replace,
        Import,
        Delete,
        Refresh,
        RefreshDroppingKeys,
        Backup,
    ];
    for (permission, expected) in [
        (Permission::Enrol, &operations[..1]),
        (Permission::Verify, &operations[1..2]),
        (Permission::Check, &operations[1..3]),
        (Permission::Administer, &operations[3..]),
        (Permission::Exception, &[]),
    ] {
        let node = Node::new(&[permission]);
        let is_allowed =
            |operation: &Operation| node.ruling(node.header(*operation, "kept")) != "forbidden";
        assert_eq!(
            operations
                .into_iter()
                .filter(is_allowed)
                .collect::<Vec<_>>(),
            expected
        );
    }
}

#[test]
fn a_handled_request_is_repeated_and_only_its_own_station_gets_the_ids_again() {
    let mut node = Node::permissive();
    let header = node.header(Operation::Check, "new");
    node.spend(u64::MAX, u64::MAX);
    node.answer(&header, Status::Unique, NOW);
    assert_eq!(node.ruling(header.clone()), "Repeat");
    node.answer(&header, Status::Duplicate, NOW - RECALL_TIME - 1);
    assert_eq!(node.ruling(header.clone()), "Repeat");
    node.answer(&header, Status::Duplicate, NOW - RECALL_TIME);
    assert_eq!(node.ruling(header.clone()), "Recall");
    for courier in [None, Some(Fixed::random())] {
        let carried = Delivery::new(node.deliver(header.clone()).part, courier);
        assert_eq!(node.rulings(&[carried]), ["Repeat"]);
    }
    assert_eq!(
        node.ruling(Header {
            id: "another".into(),
            ..header.clone()
        }),
        "replayed"
    );
    let upgraded = FirstAnswer {
        envelope: None,
        ..node.answer(&header, Status::Duplicate, NOW)
    };
    node.state.apply(&upgraded.entry(&header));
    assert_eq!(node.ruling(header.clone()), "Repeat");

    let anothers = Header {
        station: Fixed::random(),
        ..header
    };
    assert_eq!(node.state.first_answer(&anothers).unwrap(), None);
}

#[test]
fn a_repeat_is_searched_again_only_where_ids_are_revealed_and_its_keys_are_kept() {
    let mut node = Node::permissive();
    let current = node.header(Operation::Check, "new");
    let stale = Header {
        epoch: 1,
        ..node.header(Operation::Check, "new")
    };
    node.answer(&current, Status::Duplicate, NOW);
    node.answer(&stale, Status::Duplicate, NOW);
    assert_eq!(node.ruling(current.clone()), "Recall");
    assert_eq!(node.ruling(stale), "Repeat");
    node.cluster.reveal = Reveal::Bit;
    assert_eq!(node.ruling(current), "Repeat");
}

#[test]
fn a_request_without_shares_outlives_the_keys_of_its_epoch() {
    let node = Node::permissive();
    let deletion = Header {
        epoch: 1,
        ..node.header(Operation::Delete, "kept")
    };
    assert_eq!(node.ruling(deletion), "Delete");
}

#[test]
fn an_outdated_replacement_is_no_way_round_a_quota() {
    let mut node = Node::permissive();
    let outdated = Header {
        step: 29,
        ..node.header(Operation::Replace, "kept")
    };
    assert_eq!(node.ruling(outdated.clone()), "Confirm");
    node.spend(0, 250);
    assert_eq!(node.ruling(outdated), "quota");
}

#[test]
fn a_first_answer_is_superseded_once_its_record_has_changed() {
    let mut node = Node::permissive();
    for (id, status, step, expected) in [
        ("kept", Status::Enrolled, 30, false),
        ("kept", Status::Replaced, 29, true),
        ("gone", Status::Enrolled, 45, true),
        ("gone", Status::Deleted, 40, false),
        ("kept", Status::Deleted, 25, true),
        ("kept", Status::Duplicate, 25, false),
    ] {
        let header = node.header(Operation::Enrol, id);
        let first = FirstAnswer {
            step,
            ..node.answer(&header, status, NOW)
        };
        assert_eq!(
            node.validator().is_superseded(&header, &first).unwrap(),
            expected,
            "{id} {status}"
        );
    }
}

#[test]
fn each_quota_stops_only_what_it_covers_and_no_batch_overruns_it() {
    use Operation::*;
    let mut node = Node::permissive();
    let each_alone = |node: &Node| {
        [Enrol, Check, Replace, Verify, Import]
            .map(|operation| node.ruling(node.header(operation, "kept")))
    };
    let three = [(Check, "a"), (Check, "b"), (Check, "c")];
    node.spend(0, 248);
    assert_eq!(node.batch(&three).len(), 2);
    node.spend(0, 250);
    assert_eq!(
        each_alone(&node),
        ["quota", "quota", "quota", "Decide", "Decide"]
    );
    node.spend(9_999, 0);
    assert_eq!(node.batch(&three).len(), 1);
    node.spend(10_000, 0);
    assert_eq!(
        each_alone(&node),
        ["quota", "quota", "quota", "quota", "Decide"]
    );

    node.spend(0, 0);
    let key = Verifications::key(&node.station.public(), &node.marker_key.mark("kept"));
    for (count, expected) in [(99, "Decide"), (100, "quota")] {
        let mut verifications = node.state.verifications(&key, NOW).unwrap();
        verifications.count = count;
        node.state.apply(&verifications.entry(&key));
        assert_eq!(
            node.batch(&[(Verify, "kept"), (Verify, "other")]),
            [expected, "Decide"]
        );
    }
}

#[test]
fn a_batch_ends_before_a_request_that_cannot_join_it() {
    use Operation::*;
    let mut node = Node::permissive();
    for (requests, expected) in [
        ([(Enrol, "a"), (Verify, "b")], 2),
        ([(Delete, "a"), (Delete, "b")], 2),
        ([(Delete, "a"), (Delete, "a")], 1),
        ([(Enrol, "a"), (Delete, "b")], 1),
        ([(Delete, "a"), (Enrol, "b")], 1),
        ([(Replace, "a"), (Enrol, "b")], 1),
        ([(Backup, ""), (Enrol, "b")], 1),
        ([(Enrol, "a"), (Refresh, "")], 1),
    ] {
        assert_eq!(node.batch(&requests).len(), expected, "{requests:?}");
    }
    let first = node.header(Enrol, "a");
    let same_number = Header {
        id: "b".into(),
        ..first.clone()
    };
    assert_eq!(
        node.rulings(&[first, same_number].map(|header| node.deliver(header)))
            .len(),
        1
    );

    node.state.apply(
        &Calendar {
            refresh_from: Some(0),
            ..calendar()
        }
        .entry(),
    );
    assert_eq!(node.batch(&[(Backup, "")]), ["refreshing"]);
}

#[test]
fn storing_a_person_without_a_required_eye_needs_an_exception() {
    use Operation::*;
    let left_only = PersonShare {
        eyes: [Some(Default::default()), None],
        face: None,
        masked_eyes: [None, None],
    };
    let passes = |node: &Node| {
        [Enrol, Replace, Import, Check, Verify].map(|operation| {
            node.validator()
                .check_parts(&node.deliver(node.header(operation, "a")), &left_only)
                .is_ok()
        })
    };
    let mut node = Node::permissive();
    assert_eq!(passes(&node), [false, false, false, true, true]);
    node.cluster.requires = vec![Biometric::Left];
    assert_eq!(passes(&node), [true; 5]);
    node.cluster.requires = vec![Biometric::Right];
    assert!(!passes(&node)[0]);
    node.cluster.stations[0].may.push(Permission::Exception);
    assert_eq!(passes(&node), [true; 5]);
}
