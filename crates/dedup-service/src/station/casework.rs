//! A reviewer's side: listing the open cases, and deciding them.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use veilmatch_dedup::{Shortlist, XorShare};
use veilmatch_node::encoding::decode_message;
use veilmatch_node::{Error, Result};

use super::reading::Reading;
use super::{ONLINE_LIFETIME, Station, timestamp};
use crate::case::{CASE_DAYS, CaseSummary, check_reason};
use crate::envelope::Envelope;
use crate::operation::{Answer, Operation};
use crate::problem::PeerFault;

/// A duplicate that waits for a reviewer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Case {
    /// The newcomer's.
    pub id: String,
    /// The station that tried to enrol them.
    pub station: String,
    /// When it did.
    pub opened: Timestamp,
    /// Whom they matched.
    pub matches: Vec<String>,
    /// Whether they matched more people than a case can name.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_more_matches: bool,
    /// When the nodes erase it, if nobody has decided it.
    pub expires: Timestamp,
    /// Names this case with these matches, for [`Ruling::case`].
    #[serde(rename = "case")]
    pub token: String,
}

/// What a reviewer finds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Finding {
    /// The newcomer is one of their matches. Their shares are erased.
    Same,
    /// They are none of them. They are enrolled, unless they match someone who has enrolled since.
    Different,
}

/// A reviewer's decision on one case.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ruling {
    /// The case's token, or its newcomer's id.
    pub case: String,
    /// The decision.
    pub finding: Finding,
    /// For the audit log.
    pub reason: String,
}

impl Station {
    /// The next few of its organisation's open cases, oldest first, after the one with this token.
    /// There are none once all have been given.
    pub fn cases(&self, after: Option<&str>) -> Result<Vec<Case>> {
        let Reading {
            common,
            shares,
            reader,
        } = self.read(Operation::Cases, after.unwrap_or_default())?;
        let summaries: Vec<CaseSummary> = decode_message(&common)?;
        if shares.iter().any(|shares| shares.len() != summaries.len()) {
            return Err(PeerFault::RepliesDisagree.into());
        }
        let case = |(index, summary): (usize, CaseSummary)| {
            let shares = shares
                .each_ref()
                .map(|shares| XorShare::from_bytes(&shares[index]));
            let shortlist = Shortlist::open(shares.each_ref());
            let opened = timestamp(summary.opened);
            let kept_for = SignedDuration::from_hours(24 * CASE_DAYS.cast_signed());
            Case {
                id: self.written(&reader, &summary.id),
                station: summary.station,
                opened,
                matches: shortlist
                    .ids
                    .iter()
                    .map(|id| self.written(&reader, id))
                    .collect(),
                has_more_matches: !shortlist.is_whole,
                expires: opened.checked_add(kept_for).unwrap_or(Timestamp::MAX),
                token: summary.key.token(&self.cluster),
            }
        };
        Ok(summaries.into_iter().enumerate().map(case).collect())
    }

    /// Decides cases, in order. If any ruling lacks a reason, none is sent.
    pub fn decide(&self, rulings: &[Ruling]) -> Result<Vec<Answer>> {
        for ruling in rulings {
            check_reason(&ruling.reason).map_err(Error::input)?;
        }
        self.send_each(rulings, |ruling, sealing| {
            let operation = match ruling.finding {
                Finding::Same => Operation::Same,
                Finding::Different => Operation::Different,
            };
            let header = self.header(operation, &ruling.case, sealing, ONLINE_LIFETIME);
            Ok(Ok(Envelope::with_reason(header, &self.key, &ruling.reason)))
        })
    }
}
