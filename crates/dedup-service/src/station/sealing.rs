//! Making envelopes, and opening their replies.

use serde::{Deserialize, Serialize};
use veilmatch_dedup::{MatchShare, PersonShare, Reveal};
use veilmatch_kernels::Prg;
use veilmatch_node::encoding::Fixed;
use veilmatch_node::keys::SealingKey;
use veilmatch_node::process::now;
use veilmatch_node::{Error, Result};
use veilmatch_templates::iris::{Outcome, Person, Refusal};

use super::Station;
use crate::envelope::{Envelope, Header, VERSION};
use crate::operation::{Answer, Operation, Status};
use crate::reply::{Receipt, Reply};

/// What sealing needs from the nodes.
#[derive(Serialize, Deserialize)]
pub(super) struct Sealing {
    pub cluster: Fixed<16>,
    pub epoch: u64,
    pub step: u64,
    pub keys: [SealingKey; 3],
}

impl Station {
    pub(super) fn seal_person(
        &self,
        operation: Operation,
        person: &Person,
        sealing: &Sealing,
        lifetime: u64,
    ) -> Result<Result<Envelope, Answer>> {
        let rejected = |refusal: Refusal| {
            Answer::of(&person.id, Outcome::Rejected(refusal), self.parameters.reveal() == Reveal::Ids)
        };
        match PersonShare::split(&self.parameters, person, &mut Prg::from_os()) {
            Ok(shares) => self.envelope(operation, &person.id, Some(shares), sealing, lifetime).map(Ok),
            Err(refusal) => Ok(Err(rejected(refusal))),
        }
    }

    pub(super) fn envelope(
        &self,
        operation: Operation,
        id: &str,
        shares: Option<[PersonShare; 3]>,
        sealing: &Sealing,
        lifetime: u64,
    ) -> Result<Envelope> {
        let header = Header {
            version: VERSION,
            cluster: self.cluster,
            request: Fixed::random(),
            station: self.key.public(),
            reply_key: self.key.sealing_key(),
            operation,
            id: id.to_owned(),
            epoch: sealing.epoch,
            step: sealing.step,
            expires: now() + lifetime,
        };
        let sealed = Envelope::seal(header, &self.key, shares.map(|shares| (shares, &sealing.keys)));
        sealed.ok_or_else(|| Error::Corrupt("a node gave an unusable sealing key".to_owned()))
    }

    /// An answer counts only when all three nodes have signed the same. A replay that was this
    /// station's own `retry` stands for the answer that got lost.
    pub(super) fn read(&self, header: &Header, receipt: Receipt, retry: bool) -> Result<Answer> {
        let answer = |status, matches, reason| Ok(Answer { id: header.id.clone(), status, matches, reason });
        let sealed = match receipt {
            Receipt::Problem(problem) => return answer(Status::Refused, None, Some(problem.detail)),
            Receipt::Replies(_) if header.station != self.key.public() => {
                return answer(
                    Status::Done,
                    None,
                    Some("the answer is sealed to the station that asked".to_owned()),
                );
            }
            Receipt::Replies(sealed) => sealed,
        };
        let replies =
            [0, 1, 2].map(|node| Reply::open(&sealed[node], header, &self.key, &self.nodes[node].key));
        let [Some(first), Some(second), Some(third)] = &replies else {
            return Err(Error::Corrupt("a reply does not carry its node's signature".to_owned()));
        };
        if [second, third].iter().any(|other| (other.status, &other.reason) != (first.status, &first.reason))
        {
            return Err(Error::Corrupt("the nodes' replies disagree".to_owned()));
        }
        if let Some(earlier) = first.earlier.filter(|_| retry) {
            return answer(earlier, None, None);
        }
        let ids = match [first, second, third].map(Reply::match_share) {
            [Some(first), Some(second), Some(third)] => MatchShare::ids([&first, &second, &third]),
            _ => Vec::new(),
        };
        let searched = matches!(header.operation, Operation::Enrol | Operation::Check | Operation::Replace);
        answer(
            first.status,
            (searched && self.parameters.reveal() == Reveal::Ids).then_some(ids),
            first.reason.clone(),
        )
    }
}
