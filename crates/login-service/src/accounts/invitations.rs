//! Tokens that enrol an account once, for as long as their maker is an operator.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use veilmatch_node::encoding::{Fixed, decode, digest};
use veilmatch_node::keys::PublicKey;
use veilmatch_node::store::{Entry, Store};
use veilmatch_node::{Problem, Result};

use super::{Accounts, FORMAT_1_INVITATIONS, INVITATIONS};

pub(super) const INVITATION_SECONDS: u64 = 7 * 24 * 3600;

/// Only a hash of the token is kept, so that the database enrols nobody.
#[derive(Serialize, Deserialize)]
struct Invitation {
    token: Fixed<32>,
    expires: u64,
    /// Its maker or, where that is not known, everyone who may have been.
    makers: Vec<PublicKey>,
}

pub(super) fn hash(token: &str) -> Fixed<32> {
    digest("veilmatch login token 1", &[token.trim().as_bytes()])
}

/// Every key of a space, with its value.
fn read_all<T: DeserializeOwned>(store: &Store, space: u8) -> Result<Vec<(Vec<u8>, T)>> {
    let mut all = Vec::new();
    store.read_spaces(space.into()..u16::from(space) + 1, |entry| {
        all.push((entry.key, decode(&entry.value.unwrap_or_default())?));
        Ok(())
    })?;
    Ok(all)
}

/// Erases the invitations that a removed operator may have made, so that putting the key back revives none.
pub(super) fn void(store: &mut Store, is_removed: impl Fn(&PublicKey) -> bool) -> Result<()> {
    let removals: Vec<_> = read_all::<Invitation>(store, INVITATIONS)?
        .into_iter()
        .filter(|(_, invitation)| {
            invitation.makers.is_empty() || invitation.makers.iter().any(&is_removed)
        })
        .map(|(account, _)| Entry::removal(INVITATIONS, &account))
        .collect();
    if !removals.is_empty() {
        store.write(&removals)?;
        tracing::info!(count = removals.len(), "invitations voided");
    }
    Ok(())
}

impl Accounts {
    /// Any of the present operators may have made an invitation of format 1.
    pub(super) fn migrate_invitations(&mut self) -> Result<()> {
        let mut entries = Vec::new();
        for (account, (token, expires)) in read_all(&self.store, FORMAT_1_INVITATIONS)? {
            let invitation = Invitation {
                token,
                expires,
                makers: self.operators.clone(),
            };
            entries.push(Entry::set(INVITATIONS, &account, &invitation));
            entries.push(Entry::removal(FORMAT_1_INVITATIONS, &account));
        }
        if entries.is_empty() {
            Ok(())
        } else {
            self.store.write(&entries)
        }
    }

    /// Takes note of who the operators are now, and voids the invitations of those who have gone.
    pub fn set_operators(&mut self, operators: &[PublicKey]) -> Result<()> {
        self.removed
            .extend(self.operators.iter().filter(|key| !operators.contains(key)));
        self.operators = operators.to_vec();
        if !self.removed.is_empty() {
            void(&mut self.store, |maker| self.removed.contains(maker))?;
            self.removed.clear();
        }
        Ok(())
    }

    /// Gives a new token, in place of any that the account has.
    pub(super) fn invite(&mut self, account: &str, maker: PublicKey, now: u64) -> Result<String> {
        let token = Fixed::<16>::random().hex();
        let invitation = Invitation {
            token: hash(&token),
            expires: now + INVITATION_SECONDS,
            makers: vec![maker],
        };
        self.store
            .write(&[Entry::set(INVITATIONS, account.as_bytes(), &invitation)])?;
        Ok(token)
    }

    pub fn check_token(&self, account: &str, token: &str, now: u64) -> Result<(), Problem> {
        match self.get::<Invitation>(INVITATIONS, account)? {
            Some(invitation) if invitation.token == hash(token) && now < invitation.expires => {
                Ok(())
            }
            _ => Err(Problem::new(
                403,
                "bad-token",
                "the enrolment token is wrong, used, expired, void or for another account",
            )),
        }
    }
}
