//! Accounts, their failed attempts and their invitations, on disk.

mod invitations;
mod lockout;
#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::sync::{Mutex, MutexGuard, PoisonError};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use veilmatch_kernels::Secret;
use veilmatch_node::encoding::decode;
use veilmatch_node::keys::PublicKey;
use veilmatch_node::store::{Entry, Store};
use veilmatch_node::{Problem, Result};

pub(crate) use self::lockout::{Claim, Limits, decide};
use crate::Change;

// The store's spaces, each keyed by the account's name.
const RECORDS: u8 = 1;
const STANDINGS: u8 = 2;
/// Invitations of format 1, which name no maker. Opening the store moves them.
const FORMAT_1_INVITATIONS: u8 = 3;
const INVITATIONS: u8 = 4;
/// The times of recent failures.
const FAILURES: u8 = 5;

#[derive(Serialize, Deserialize)]
struct Standing {
    enrolment: [u8; 32],
    model: Option<String>,
    /// Since the last success.
    failures: u32,
    revoked: bool,
}

/// An enrolment that the server has checked.
pub(crate) struct Enrolment {
    pub id: [u8; 32],
    pub model: Option<String>,
    pub record: Secret<u8>,
}

pub(crate) struct Accounts {
    store: Store,
    /// Those with a failure that could not be written. A full disk must not give free guesses.
    uncounted: HashSet<String>,
    operators: Vec<PublicKey>,
    /// Operators who were removed, and whose invitations could not be erased yet.
    removed: HashSet<PublicKey>,
}

pub(crate) fn lock(accounts: &Mutex<Accounts>) -> MutexGuard<'_, Accounts> {
    accounts.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Accounts {
    /// Takes over a store, and voids the invitations of anyone who is not among `operators`.
    pub fn open(store: Store, operators: &[PublicKey]) -> Result<Self> {
        let mut accounts = Self {
            store,
            uncounted: HashSet::new(),
            operators: operators.to_vec(),
            removed: HashSet::new(),
        };
        accounts.migrate_invitations()?;
        invitations::void(&mut accounts.store, |maker| !operators.contains(maker))?;
        Ok(accounts)
    }

    fn get<T: DeserializeOwned>(&self, space: u8, account: &str) -> Result<Option<T>> {
        self.store
            .get(space, account.as_bytes())?
            .map(|value| decode(&value))
            .transpose()
    }

    pub fn record(&self, account: &str) -> Result<Option<Secret<u8>>> {
        self.store.get(RECORDS, account.as_bytes())
    }

    /// Reads and writes as a failed login does, and changes no account.
    pub fn probe(&mut self) -> Result<()> {
        if let Some(account) = self.store.last_key(STANDINGS)? {
            self.store.get(STANDINGS, &account)?;
        }
        self.store.write(&[])
    }

    /// Stores an enrolment and spends its token, together. The failures go with the old device.
    pub fn enrol(
        &mut self,
        account: &str,
        token: &str,
        enrolment: Enrolment,
        now: u64,
    ) -> Result<(), Problem> {
        self.check_token(account, token, now)?;
        let key = account.as_bytes();
        let standing = Standing {
            enrolment: enrolment.id,
            model: enrolment.model,
            failures: 0,
            revoked: false,
        };
        self.store.write(&[
            Entry {
                space: RECORDS,
                key: key.to_vec(),
                value: Some(enrolment.record),
            },
            Entry::set(STANDINGS, key, &standing),
            Entry::removal(FAILURES, key),
            Entry::removal(INVITATIONS, key),
        ])?;
        self.uncounted.remove(account);
        Ok(())
    }

    /// Carries out a caller's order, if that is an operator. Gives the token, for an invitation.
    pub fn change(
        &mut self,
        caller: Option<PublicKey>,
        account: &str,
        change: Change,
        now: u64,
    ) -> Result<Option<String>, Problem> {
        let Some(operator) = caller.filter(|key| self.operators.contains(key)) else {
            return Err(Problem::new(
                403,
                "forbidden",
                "the caller is not an operator",
            ));
        };
        let key = account.as_bytes();
        let unknown = || Problem::new(404, "no-account", "there is no such account");
        let standing = self.get::<Standing>(STANDINGS, account)?;
        let entries = match change {
            Change::Invite => return Ok(Some(self.invite(account, operator, now)?)),
            Change::Unlock => {
                let mut standing = standing.ok_or_else(unknown)?;
                standing.failures = 0;
                vec![
                    Entry::set(STANDINGS, key, &standing),
                    Entry::removal(FAILURES, key),
                ]
            }
            Change::Revoke if let Some(mut standing) = standing => {
                standing.revoked = true;
                vec![
                    Entry::set(STANDINGS, key, &standing),
                    Entry::removal(INVITATIONS, key),
                ]
            }
            // Revoking an account that is only invited erases it.
            Change::Revoke | Change::Delete => {
                if standing.is_none() && self.store.get(INVITATIONS, key)?.is_none() {
                    return Err(unknown());
                }
                let spaces = [RECORDS, STANDINGS, INVITATIONS, FAILURES];
                spaces.map(|space| Entry::removal(space, key)).into()
            }
        };
        self.store.write(&entries)?;
        if matches!(change, Change::Unlock) {
            self.uncounted.remove(account);
        }
        Ok(None)
    }
}
