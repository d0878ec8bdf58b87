//! The lockout and invitations, on a real store and with a clock that the tests set.

use std::fs;
use std::path::Path;

use tempfile::TempDir;
use veilmatch_node::config;
use veilmatch_node::encoding::{Bytes, digest};
use veilmatch_node::keys::SecretKey;

use super::invitations::{INVITATION_SECONDS, hash};
use super::lockout::BUDGET_SECONDS;
use super::*;
use crate::config::ServerConfig;

const ACCOUNT: &str = "account";
const FIRST: PublicKey = Bytes([1; 32]);
const SECOND: PublicKey = Bytes([2; 32]);
const LIMITS: Limits = Limits {
    in_a_row: 5,
    budget: 8,
};
const START: u64 = 1_800_000_000;

struct Site {
    accounts: Mutex<Accounts>,
    folder: TempDir,
}

fn open_store(folder: &TempDir) -> Store {
    Store::open(folder.path(), None, "test").unwrap()
}

/// What a call gave, or the title of its refusal.
fn titled<T>(outcome: Result<T, Problem>) -> Result<T, &'static str> {
    outcome.map_err(|problem| &*problem.title.leak())
}

impl Site {
    fn open(folder: TempDir, operators: &[PublicKey]) -> Self {
        Self {
            accounts: Mutex::new(Accounts::open(open_store(&folder), operators).unwrap()),
            folder,
        }
    }

    /// With one account, whose enrolment is number 1.
    fn new() -> Self {
        let site = Self::open(tempfile::tempdir().unwrap(), &[FIRST, SECOND]);
        site.enrol(&site.invite(FIRST, ACCOUNT), 1).unwrap();
        site
    }

    /// With an invitation of format 1 for the account, whose token is `token`.
    fn upgraded(operators: &[PublicKey]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let invitation = Entry::set(
            FORMAT_1_INVITATIONS,
            ACCOUNT.as_bytes(),
            &(hash("token"), START + 1),
        );
        open_store(&folder).write(&[invitation]).unwrap();
        Self::open(folder, operators)
    }

    fn restarted(self, operators: &[PublicKey]) -> Self {
        drop(self.accounts);
        Self::open(self.folder, operators)
    }

    fn change(&self, change: Change) -> Result<Option<String>, &'static str> {
        titled(lock(&self.accounts).change(Some(FIRST), ACCOUNT, change, START))
    }

    fn invite(&self, operator: PublicKey, account: &str) -> String {
        lock(&self.accounts)
            .change(Some(operator), account, Change::Invite, START)
            .unwrap()
            .unwrap()
    }

    fn honours(&self, account: &str, token: &str) -> bool {
        lock(&self.accounts)
            .check_token(account, token, START)
            .is_ok()
    }

    fn enrol(&self, token: &str, number: u8) -> Result<(), &'static str> {
        let enrolment = Enrolment {
            id: [number; 32],
            model: None,
            record: Secret::zeroed(1),
        };
        titled(lock(&self.accounts).enrol(ACCOUNT, token, enrolment, START))
    }

    fn decide(
        &self,
        number: u8,
        time: u64,
        is_accepted: impl FnOnce() -> bool,
    ) -> Result<bool, &'static str> {
        let claim = Claim {
            account: ACCOUNT,
            enrolment: [number; 32],
            model: None,
            time,
        };
        titled(decide(&self.accounts, &claim, LIMITS, is_accepted))
    }

    fn log_in(&self, time: u64) -> Result<bool, &'static str> {
        self.decide(1, time, || true)
    }

    fn guess(&self, count: usize, time: u64) {
        for _ in 0..count {
            assert_eq!(self.decide(1, time, || false), Ok(false));
        }
    }

    /// Half of it at the start, and half a second later.
    fn spend_budget(&self) {
        self.guess(4, START);
        assert_eq!(self.log_in(START), Ok(true));
        self.guess(4, START + 1);
    }

    /// SQLite writes nothing to a file that has lost its name.
    fn without_storage<T>(&self, work: impl FnOnce() -> T) -> T {
        let [file, away] = ["data.sqlite", "away"].map(|name| self.folder.path().join(name));
        fs::rename(&file, &away).unwrap();
        let outcome = work();
        fs::rename(away, file).unwrap();
        outcome
    }
}

#[test]
fn a_run_of_failures_locks_for_good_and_the_score_then_stays_closed() {
    let site = Site::new();
    site.guess(5, START);
    assert_eq!(
        site.decide(1, START + 2 * BUDGET_SECONDS, || panic!(
            "the score was opened"
        )),
        Err("locked")
    );
}

#[test]
fn an_attempt_that_is_overtaken_by_the_lockout_gets_no_verdict() {
    let site = Site::new();
    let slow_match = || {
        site.guess(5, START);
        true
    };
    assert_eq!(site.decide(1, START, slow_match), Err("locked"));
}

#[test]
fn no_success_restart_invitation_or_clock_refunds_the_budget() {
    let site = Site::new();
    site.spend_budget();
    assert_eq!(site.log_in(START + 1), Err("locked"));
    let site = site.restarted(&[FIRST]);
    site.invite(FIRST, ACCOUNT);
    assert_eq!(site.log_in(START + 1), Err("locked"));
    assert_eq!(site.log_in(0), Err("locked"));
}

#[test]
fn each_failure_counts_for_30_days() {
    let site = Site::new();
    site.spend_budget();
    assert_eq!(site.log_in(START + BUDGET_SECONDS - 1), Err("locked"));
    assert_eq!(site.log_in(START + BUDGET_SECONDS), Ok(true));
    site.guess(4, START + BUDGET_SECONDS);
    assert_eq!(site.log_in(START + BUDGET_SECONDS), Err("locked"));
}

#[test]
fn an_unlock_or_a_new_device_clears_the_budget_and_a_deletion_leaves_no_trace() {
    let site = Site::new();
    site.spend_budget();
    site.change(Change::Unlock).unwrap();
    site.spend_budget();
    site.enrol(&site.invite(FIRST, ACCOUNT), 2).unwrap();
    assert_eq!(site.decide(2, START, || false), Ok(false));
    assert_eq!(
        site.log_in(START),
        Err("revoked"),
        "a proof by the old device was under way"
    );

    site.invite(FIRST, ACCOUNT);
    site.change(Change::Delete).unwrap();
    lock(&site.accounts)
        .store
        .read_spaces(0..256, |entry| panic!("space {} has an entry", entry.space))
        .unwrap();
    for change in [Change::Unlock, Change::Revoke, Change::Delete] {
        assert_eq!(site.change(change), Err("no account"));
    }
}

#[test]
fn a_failure_that_cannot_be_written_is_not_told_and_locks() {
    let site = Site::new();
    assert_eq!(
        site.without_storage(|| site.decide(1, START, || false)),
        Err("internal")
    );
    assert_eq!(site.log_in(START), Err("locked"));
    site.change(Change::Unlock).unwrap();
    assert_eq!(site.log_in(START), Ok(true));
}

#[test]
fn a_token_serves_once_within_a_week_unless_it_is_replaced_or_revoked() {
    let site = Site::new();
    let replaced = site.invite(FIRST, ACCOUNT);
    let token = site.invite(FIRST, ACCOUNT);
    assert_eq!(site.enrol(&replaced, 2), Err("bad token"));
    let after =
        |seconds| titled(lock(&site.accounts).check_token(ACCOUNT, &token, START + seconds));
    assert_eq!(after(INVITATION_SECONDS - 1), Ok(()));
    assert_eq!(after(INVITATION_SECONDS), Err("bad token"));
    assert_eq!(site.enrol(&token, 2), Ok(()));
    assert_eq!(site.enrol(&token, 3), Err("bad token"));

    let token = site.invite(FIRST, ACCOUNT);
    site.change(Change::Revoke).unwrap();
    assert_eq!(site.enrol(&token, 3), Err("bad token"));
    assert_eq!(site.decide(2, START, || true), Err("revoked"));
}

#[test]
fn a_removed_operators_invitations_stay_void_when_the_key_is_put_back() {
    let while_running: fn(Site) -> Site = |site| {
        lock(&site.accounts).set_operators(&[SECOND]).unwrap();
        assert_eq!(site.change(Change::Invite), Err("forbidden"));
        site
    };
    let while_stopped = |site: Site| site.restarted(&[SECOND]);
    let while_the_disk_fails = |site: Site| {
        site.without_storage(|| lock(&site.accounts).set_operators(&[SECOND]))
            .unwrap_err();
        site
    };
    for remove_first in [while_running, while_stopped, while_the_disk_fails] {
        let site = Site::new();
        let firsts = site.invite(FIRST, "one");
        let seconds = site.invite(SECOND, "two");
        let site = remove_first(site);
        lock(&site.accounts)
            .set_operators(&[FIRST, SECOND])
            .unwrap();
        assert!(!site.honours("one", &firsts));
        assert!(site.honours("two", &seconds));

        let later = site.invite(FIRST, "one");
        lock(&site.accounts)
            .set_operators(&[FIRST, SECOND])
            .unwrap();
        assert!(site.honours("one", &later));
    }
}

#[test]
fn an_invitation_with_no_known_maker_lasts_until_anyone_who_may_have_made_it_goes() {
    let site = Site::upgraded(&[FIRST])
        .restarted(&[FIRST, SECOND])
        .restarted(&[FIRST]);
    assert!(
        site.honours(ACCOUNT, "token"),
        "the second came after it was made"
    );
    for staying in [FIRST, SECOND] {
        let site = Site::upgraded(&[FIRST, SECOND])
            .restarted(&[staying])
            .restarted(&[FIRST, SECOND]);
        assert!(!site.honours(ACCOUNT, "token"));
    }
    assert!(!Site::upgraded(&[]).honours(ACCOUNT, "token"));
}

/// The command cannot try these, because a week has gone by on its clock.
#[test]
fn stored_invitations_and_failures_of_both_formats_open() {
    const WRITTEN: u64 = 1_799_169_843;
    for (sample, account, in_a_row, recent) in [
        ("login-before-upgrade", "signs", 1, 0),
        ("iris-login", "lattice", 3, 3),
    ] {
        let sample = Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("../cli/tests/stored/2")
            .join(sample);
        let settings: ServerConfig = config::read(&sample.join("server.toml")).unwrap();
        let key = SecretKey::load(&sample.join("server.key")).unwrap();
        let token = fs::read_to_string(sample.join("invited.token")).unwrap();
        let folder = tempfile::tempdir().unwrap();
        fs::copy(
            sample.join("server-data/data.sqlite"),
            folder.path().join("data.sqlite"),
        )
        .unwrap();
        let store = Store::open(folder.path(), None, &settings.store_owner(&key)).unwrap();
        let mut accounts = Accounts::open(store, &settings.operators).unwrap();

        assert_eq!(
            accounts
                .get::<Standing>(STANDINGS, account)
                .unwrap()
                .unwrap()
                .failures,
            in_a_row
        );
        assert_eq!(
            accounts
                .get::<Vec<u64>>(FAILURES, account)
                .unwrap()
                .unwrap_or_default()
                .len(),
            recent
        );
        assert!(accounts.check_token("invited", &token, WRITTEN).is_ok());
        accounts.set_operators(&[SECOND]).unwrap();
        assert!(accounts.check_token("invited", &token, WRITTEN).is_err());
    }
}

#[test]
fn the_stored_entries_are_unchanged() {
    let site = Site::new();
    assert_eq!(site.decide(1, START, || false), Ok(false));
    let token = site.invite(SECOND, ACCOUNT);
    let stored = |space| {
        let value = lock(&site.accounts).store.get(space, b"account");
        value.unwrap().unwrap().to_vec()
    };
    // Numbers are seven bits a byte, lowest first.
    let start = [0x80, 0xa4, 0xa7, 0xda, 0x06];
    let a_week_later = [0x80, 0x99, 0xcc, 0xda, 0x06];
    let hash = digest("veilmatch login token 1", &[token.as_bytes()]);

    assert_eq!(stored(1), [0], "the record, as it is");
    // The enrolment, no model, one failure, not revoked.
    assert_eq!(stored(2), [&[1; 32][..], &[0, 1, 0]].concat());
    let invitation = [&[32], &*hash, &a_week_later, &[1, 32], &*SECOND].concat();
    assert_eq!(stored(4), invitation);
    assert_eq!(stored(5), [&[1], &start[..]].concat());
}
