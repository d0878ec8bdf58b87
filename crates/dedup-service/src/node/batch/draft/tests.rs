use veilmatch_dedup::Action;
use veilmatch_node::encoding::encode;
use veilmatch_templates::iris::Refusal;

use super::*;
use crate::envelope::Header;
use crate::node::fixture::{NOW, Node, STEP};

impl Node {
    fn draft(&self, time: u64) -> Draft {
        Draft::after(&self.state, time, &self.marker_key, Fixed::random()).unwrap()
    }

    /// Commits a step with one request, which `carry_out` answers.
    fn commit(
        &mut self,
        header: &Header,
        time: u64,
        carry_out: impl FnOnce(&mut Draft, &Validator<'_>, Accepted<'_>) -> Reply,
    ) -> Status {
        let part = self.deliver(header.clone()).part;
        let mut draft = self.draft(time);
        let request = Accepted {
            part: &part,
            station: &self.cluster.stations[0],
            id: header.id.clone(),
            task: Task::Delete,
            reason: String::new(),
            input: None,
            contents: None,
        };
        let reply = carry_out(&mut draft, &self.validator(), request);
        draft.remember(&self.marker_key, &part, &reply);
        for entry in draft.finish().unwrap() {
            self.state.apply(&entry);
        }
        reply.status
    }

    fn settle(&mut self, operation: Operation, task: &Task, verdict: Verdict) -> Status {
        let header = self.header(operation, "kept");
        self.commit(&header, NOW, |draft, validator, request| {
            let request = Accepted {
                task: task.clone(),
                ..request
            };
            draft
                .settle(validator, &request, Decision::of(verdict))
                .unwrap()
        })
    }

    fn delete(&mut self, header: &Header) -> Status {
        self.commit(header, NOW, |draft, validator, request| {
            draft.delete(validator, &request).unwrap()
        })
    }

    /// Commits a step that changes only the time.
    fn pass_time_to(&mut self, time: u64) {
        let header = Header {
            expires: u64::MAX,
            ..self.header(Operation::Check, "new")
        };
        self.commit(&header, time, |_, _, _| Reply::new(Status::Unique));
    }

    /// The station's answers today, its searches, and its verifications of "kept".
    fn counts(&self) -> [u64; 3] {
        let station = self.station.public();
        let usage = self.state.usage(&station, NOW).unwrap();
        let budget = Verifications::key(&station, &self.marker_key.mark("kept"));
        let verifications = self.state.verifications(&budget, NOW).unwrap();
        [usage.answers_today, usage.searches, verifications.count]
    }
}

#[test]
fn each_answer_counts_against_the_quotas_that_cover_it() {
    use Operation::*;
    let rejected = || Verdict::Rejected(Refusal::UnknownId);
    for (operation, verdict, expected) in [
        (Enrol, Verdict::Stored, [0, 0, 0]),
        (Enrol, Verdict::AlreadyStored, [0, 0, 0]),
        (Enrol, Verdict::Match, [1, 1, 0]),
        (Enrol, rejected(), [1, 1, 0]),
        (Check, Verdict::NoMatch, [1, 1, 0]),
        (Check, Verdict::Match, [1, 1, 0]),
        (Replace, Verdict::Stored, [1, 1, 0]),
        (Verify, Verdict::Match, [1, 0, 1]),
        (Verify, Verdict::NoMatch, [1, 0, 1]),
        (Verify, rejected(), [1, 0, 0]),
        (Import, rejected(), [0, 0, 0]),
    ] {
        let mut node = Node::permissive();
        let task = Task::Decide(operation.action().unwrap());
        let status = node.settle(operation, &task, verdict);
        assert_eq!(node.counts(), expected, "{operation:?} {status}");
    }
}

#[test]
fn counts_add_up_within_a_batch_and_across_batches() {
    let mut node = Node::permissive();
    node.spend(3, 5);
    let header = node.header(Operation::Check, "new");
    node.commit(&header, NOW, |draft, validator, request| {
        let request = Accepted {
            task: Task::Decide(Action::Check),
            ..request
        };
        let mut answer = || {
            draft
                .settle(validator, &request, Decision::of(Verdict::Match))
                .unwrap()
        };
        answer();
        answer()
    });
    assert_eq!(node.counts(), [5, 7, 0]);
}

#[test]
fn an_outdated_replacement_is_refused_and_counted_unless_the_record_is_that_already() {
    let mut node = Node::permissive();
    let same = node.settle(Operation::Replace, &Task::Confirm, Verdict::AlreadyStored);
    assert_eq!(same, Status::Replaced);
    assert_eq!(node.counts(), [0, 0, 0]);
    let other = node.settle(
        Operation::Replace,
        &Task::Confirm,
        Verdict::Rejected(Refusal::IdInUse),
    );
    assert_eq!(other, Status::Refused);
    assert_eq!(node.counts(), [1, 1, 0]);
}

#[test]
fn a_deletion_leaves_a_marker_which_an_older_order_does_not_replace() {
    let mut node = Node::permissive();
    let deleted_at = |node: &Node, id| node.state.deleted_at(&node.marker_key.mark(id)).unwrap();
    assert_eq!(
        node.delete(&node.header(Operation::Delete, "kept")),
        Status::Deleted
    );
    assert_eq!(deleted_at(&node, "kept"), STEP + 1);

    let older = Header {
        step: 39,
        ..node.header(Operation::Delete, "gone")
    };
    assert_eq!(node.delete(&older), Status::Absent);
    assert_eq!(deleted_at(&node, "gone"), 40);
}

#[test]
fn what_is_stored_of_a_deletion_confirms_no_guess_at_its_id() {
    let mut node = Node::permissive();
    let order = node.header(Operation::Delete, "kept");
    node.delete(&order);
    let stored = encode(&node.state);
    let order = node.deliver(order).part;
    for guess in [order.digest(), order.header.digest(), id_hash("kept")] {
        assert!(!stored.windows(guess.len()).any(|bytes| *bytes == *guess));
    }
}

#[test]
fn an_answer_is_kept_until_its_envelope_expires_and_the_time_never_goes_back() {
    let mut node = Node::permissive();
    let header = node.header(Operation::Delete, "kept");
    node.delete(&header);
    node.pass_time_to(header.expires);
    assert!(node.state.first_answer(&header).unwrap().is_some());
    node.pass_time_to(header.expires + 1);
    assert!(node.state.first_answer(&header).unwrap().is_none());
    assert_eq!(node.draft(header.expires).calendar.time, header.expires + 1);
}

#[test]
fn a_refresh_keeps_the_last_epoch_open_unless_it_drops_the_keys() {
    for drop_keys in [false, true] {
        let node = Node::permissive();
        let mut draft = node.draft(NOW);
        let last_epoch = draft.calendar.epoch;
        draft.start_refresh(&node.state, drop_keys).unwrap();
        assert_eq!(draft.calendar.opens_epoch(last_epoch, NOW), !drop_keys);
    }
}
