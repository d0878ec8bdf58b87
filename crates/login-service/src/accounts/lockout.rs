//! How many guesses someone with an account's device gets.

use std::sync::Mutex;

use veilmatch_node::store::Entry;
use veilmatch_node::{Problem, Result};

use super::{Accounts, FAILURES, STANDINGS, Standing, lock};

/// How long a failure counts against the budget.
pub(super) const BUDGET_SECONDS: u64 = 30 * 24 * 3600;

/// The failures that lock an account.
#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub in_a_row: u32,
    /// In any 30 days. Without it, each of the owner's logins would give a thief a new run.
    pub budget: u32,
}

/// A login that has proved its device's key.
pub(crate) struct Claim<'a> {
    pub account: &'a str,
    pub enrolment: [u8; 32],
    pub model: Option<&'a str>,
    pub time: u64,
}

/// Asks `is_accepted` if the account may make an attempt, and counts the answer before giving it.
pub(crate) fn decide(
    accounts: &Mutex<Accounts>,
    claim: &Claim<'_>,
    limits: Limits,
    is_accepted: impl FnOnce() -> bool,
) -> Result<bool, Problem> {
    // A locked account's score is never opened, so that not even timing gives a free guess.
    lock(accounts).admit(claim, limits)?;
    let accepted = is_accepted();
    // Asked again under the lock that counts, so that attempts side by side get no extra guess.
    let mut accounts = lock(accounts);
    let standing = accounts.admit(claim, limits)?;
    if accepted {
        accounts.count_success(claim, standing)?;
    } else if let Err(error) = accounts.count_failure(claim, standing) {
        accounts.uncounted.insert(claim.account.to_owned());
        return Err(error.into());
    }
    Ok(accepted)
}

fn locked(cause: &str) -> Problem {
    Problem::new(
        423,
        "locked",
        format!("the account is locked after {cause}; its operator can unlock it"),
    )
}

impl Accounts {
    /// The standing of an account that may make an attempt.
    fn admit(&self, claim: &Claim<'_>, limits: Limits) -> Result<Standing, Problem> {
        let standing = match self.get::<Standing>(STANDINGS, claim.account)? {
            Some(standing) if standing.enrolment == claim.enrolment && !standing.revoked => {
                standing
            }
            _ => return Err(Problem::new(403, "revoked", "the account has been revoked")),
        };
        if self.recent_failures(claim)?.len() >= limits.budget as usize {
            return Err(locked("too many failed attempts in 30 days"));
        }
        if standing.failures >= limits.in_a_row || self.uncounted.contains(claim.account) {
            return Err(locked("failed attempts"));
        }
        veilmatch_templates::check_model(standing.model.as_deref(), claim.model)
            .map_err(|cause| Problem::new(400, "other-model", cause))?;
        Ok(standing)
    }

    /// Those from the future count too, so that setting the clock back refunds nothing.
    fn recent_failures(&self, claim: &Claim<'_>) -> Result<Vec<u64>> {
        let mut times: Vec<u64> = self.get(FAILURES, claim.account)?.unwrap_or_default();
        times.retain(|time| claim.time < time + BUDGET_SECONDS);
        Ok(times)
    }

    fn count_success(&mut self, claim: &Claim<'_>, standing: Standing) -> Result<()> {
        if standing.failures == 0 {
            return Ok(());
        }
        let standing = Standing {
            failures: 0,
            ..standing
        };
        self.store
            .write(&[Entry::set(STANDINGS, claim.account.as_bytes(), &standing)])
    }

    fn count_failure(&mut self, claim: &Claim<'_>, mut standing: Standing) -> Result<()> {
        let key = claim.account.as_bytes();
        let mut times = self.recent_failures(claim)?;
        times.push(claim.time);
        standing.failures += 1;
        self.store.write(&[
            Entry::set(STANDINGS, key, &standing),
            Entry::set(FAILURES, key, &times),
        ])
    }
}
