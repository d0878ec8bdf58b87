//! Accounts, their failed attempts and their enrolment tokens, on disk.

use std::collections::HashSet;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use veilmatch_kernels::Secret;
use veilmatch_node::encoding::{Fixed, decode, digest};
use veilmatch_node::process::now;
use veilmatch_node::store::{Entry, Store};
use veilmatch_node::{Problem, Result};

use crate::Change;

// The store's spaces, each keyed by the account's name.
const RECORDS: u8 = 1;
const STANDINGS: u8 = 2;
const INVITATIONS: u8 = 3;

const INVITATION_SECONDS: u64 = 7 * 24 * 3600;

#[derive(Serialize, Deserialize)]
pub(crate) struct Standing {
    enrolment: [u8; 32],
    model: Option<String>,
    failures: u32,
    revoked: bool,
}

/// Only a hash of the token is kept, so that the database enrols nobody.
#[derive(Serialize, Deserialize)]
struct Invitation {
    token: Fixed<32>,
    expires: u64,
}

fn hash(token: &str) -> Fixed<32> {
    digest("veilmatch login token 1", &[token.trim().as_bytes()])
}

pub(crate) struct Accounts {
    store: Store,
    /// Those with a failure that could not be written. A full disk must not give free guesses.
    uncounted: HashSet<String>,
}

impl Accounts {
    pub fn new(store: Store) -> Self {
        Self { store, uncounted: HashSet::new() }
    }

    fn get<T: DeserializeOwned>(&self, space: u8, account: &str) -> Result<Option<T>> {
        self.store.get(space, account.as_bytes())?.map(|value| decode(&value)).transpose()
    }

    pub fn record(&self, account: &str) -> Result<Option<Secret<u8>>> {
        self.store.get(RECORDS, account.as_bytes())
    }

    pub fn check_token(&self, account: &str, token: &str) -> Result<(), Problem> {
        let invitation = self
            .get(INVITATIONS, account)?
            .filter(|invitation: &Invitation| invitation.token == hash(token) && now() < invitation.expires);
        invitation.map(drop).ok_or_else(|| {
            Problem::new(
                403,
                "bad-token",
                "the enrolment token is wrong, used, expired or for another account",
            )
        })
    }

    /// Stores an enrolment and spends its token, together.
    pub fn enrol(
        &mut self,
        account: &str,
        token: &str,
        model: Option<String>,
        enrolment: [u8; 32],
        record: Secret<u8>,
    ) -> Result<(), Problem> {
        self.check_token(account, token)?;
        let (key, standing) =
            (account.as_bytes(), Standing { enrolment, model, failures: 0, revoked: false });
        self.store.write(&[
            Entry { space: RECORDS, key: key.to_vec(), value: Some(record) },
            Entry::set(STANDINGS, key, &standing),
            Entry::removal(INVITATIONS, key),
        ])?;
        self.uncounted.remove(account);
        Ok(())
    }

    /// The standing of an account that may make an attempt.
    pub fn standing(
        &self,
        account: &str,
        enrolment: [u8; 32],
        model: Option<&str>,
        max_failures: u32,
    ) -> Result<Standing, Problem> {
        let standing = self
            .get(STANDINGS, account)?
            .filter(|standing: &Standing| standing.enrolment == enrolment && !standing.revoked);
        let standing =
            standing.ok_or_else(|| Problem::new(403, "revoked", "the account has been revoked"))?;
        if standing.failures >= max_failures || self.uncounted.contains(account) {
            return Err(Problem::new(
                423,
                "locked",
                "the account is locked after failed attempts; its operator can unlock it",
            ));
        }
        veilmatch_templates::check_model(standing.model.as_deref(), model)
            .map_err(|cause| Problem::new(400, "other-model", cause))?;
        Ok(standing)
    }

    /// Counts an attempt by the account's own device. Its verdict may be told only if this succeeds.
    pub fn count(&mut self, account: &str, standing: Standing, accepted: bool) -> Result<(), Problem> {
        let failures = if accepted { 0 } else { standing.failures + 1 };
        if failures != standing.failures {
            let written = self.store.write(&[Entry::set(
                STANDINGS,
                account.as_bytes(),
                &Standing { failures, ..standing },
            )]);
            written.inspect_err(|_| self.uncounted.extend([account.to_owned()]))?;
        }
        Ok(())
    }

    /// Gives the token, for an invitation.
    pub fn change(&mut self, account: &str, change: Change) -> Result<Option<String>, Problem> {
        let (key, token) = (account.as_bytes(), Fixed::<16>::random().hex());
        let entries = match (change, self.get::<Standing>(STANDINGS, account)?) {
            (Change::Invite, _) => vec![Entry::set(
                INVITATIONS,
                key,
                &Invitation { token: hash(&token), expires: now() + INVITATION_SECONDS },
            )],
            (Change::Unlock, Some(standing)) => {
                vec![Entry::set(STANDINGS, key, &Standing { failures: 0, ..standing })]
            }
            (Change::Revoke, Some(standing)) => vec![
                Entry::set(STANDINGS, key, &Standing { revoked: true, ..standing }),
                Entry::removal(INVITATIONS, key),
            ],
            (Change::Delete | Change::Revoke, standing)
                if standing.is_some() || self.store.get(INVITATIONS, key)?.is_some() =>
            {
                [RECORDS, STANDINGS, INVITATIONS].map(|space| Entry::removal(space, key)).into()
            }
            _ => return Err(Problem::new(404, "no-account", "there is no such account")),
        };
        self.store.write(&entries)?;
        if matches!(change, Change::Unlock) {
            self.uncounted.remove(account);
        }
        Ok(matches!(change, Change::Invite).then_some(token))
    }
}
