//! What stations and nodes both know of a case.

use serde::{Deserialize, Serialize};
use veilmatch_node::encoding::{Fixed, digest};

/// For how many days a case that nobody decides is kept.
pub const CASE_DAYS: u64 = 90;
/// The longest reason for a decision.
pub const MAX_REASON_BYTES: usize = 1000;

/// Which case. No two ever have the same, and a case gets a new one when its matches change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct CaseKey {
    /// The step that opened it.
    pub step: u64,
    /// How many cases that step had opened before it.
    pub place: u8,
}

impl CaseKey {
    /// Its name for people. It starts with a word, so no spreadsheet takes it for a number or a date,
    /// and ends with a check, so one that is mistyped or from another cluster names no case.
    pub fn token(self, cluster: &Fixed<16>) -> String {
        let check = digest("veilmatch dedup case token 1", &[cluster, &self.bytes()]);
        format!("case-{}-{}-{}", self.step, self.place, &check.hex()[..8])
    }

    pub fn from_token(token: &str, cluster: &Fixed<16>) -> Option<Self> {
        let mut numbers = token.split('-').skip(1);
        let key = Self {
            step: numbers.next()?.parse().ok()?,
            place: numbers.next()?.parse().ok()?,
        };
        key.token(cluster)
            .eq_ignore_ascii_case(token)
            .then_some(key)
    }

    /// Cases sort as these do.
    pub fn bytes(self) -> Vec<u8> {
        [&self.step.to_be_bytes()[..], &[self.place]].concat()
    }
}

/// What the nodes tell a reviewer of a case in the clear.
#[derive(Serialize, Deserialize)]
pub(crate) struct CaseSummary {
    pub key: CaseKey,
    /// As it is listed.
    pub id: String,
    pub station: String,
    pub opened: u64,
}

/// What is wrong with the reason for a decision.
#[derive(Debug, thiserror::Error)]
pub enum BadReason {
    /// There is none.
    #[error("a decision needs a reason")]
    Blank,
    /// It is over [`MAX_REASON_BYTES`].
    #[error("a reason may have {MAX_REASON_BYTES} bytes")]
    TooLong,
}

/// Checks the reason for a decision.
pub fn check_reason(reason: &str) -> Result<(), BadReason> {
    if reason.trim().is_empty() {
        Err(BadReason::Blank)
    } else if reason.len() > MAX_REASON_BYTES {
        Err(BadReason::TooLong)
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use veilmatch_node::encoding::Bytes;

    use super::*;

    #[test]
    fn a_token_names_its_case_in_its_cluster_alone() {
        let cluster = Bytes([1; 16]);
        let key = CaseKey { step: 17, place: 3 };
        let token = key.token(&cluster);
        for written in [token.clone(), token.to_uppercase()] {
            assert_eq!(CaseKey::from_token(&written, &cluster), Some(key));
        }
        assert_eq!(CaseKey::from_token(&token, &Bytes([2; 16])), None);
        for altered in [&token.replace("-3-", "-4-"), "case-17-3", "case", ""] {
            assert_eq!(CaseKey::from_token(altered, &cluster), None);
        }
    }
}
