//! Making envelopes, and opening their replies.

use serde::{Deserialize, Serialize};
use veilmatch_dedup::{MatchShare, PersonShare, Reveal, Shortlist, XorShare};
use veilmatch_kernels::Prg;
use veilmatch_node::encoding::{Bytes, Fixed};
use veilmatch_node::hybrid::HybridKey;
use veilmatch_node::keys::SealingKey;
use veilmatch_node::process::now;
use veilmatch_node::{Error, Result};
use veilmatch_templates::iris::{Outcome, Person, Refusal};

use super::Station;
use crate::envelope::{Envelope, Header, VERSION};
use crate::operation::{Answer, Operation, Status};
use crate::packing::pack_share;
use crate::problem::PeerFault;
use crate::reply::{Earlier, Receipt, Reply};

/// An envelope, or the answer for a person who is unfit to be sent.
pub(super) type Sealed = Result<Envelope, Answer>;

/// What sealing needs from the nodes.
#[derive(Serialize, Deserialize)]
pub(super) struct Sealing {
    pub cluster: Fixed<16>,
    pub epoch: u64,
    pub step: u64,
    pub keys: NodeKeys,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub(super) enum NodeKeys {
    Hybrid([HybridKey; 3]),
    /// What a station of release 0.1.0 remembered. They serve until it next hears from the nodes.
    Classical([SealingKey; 3]),
}

#[derive(Debug, thiserror::Error)]
#[error(
    "the keys that this station remembers cannot seal a face; run `veilmatch dedup status` once while online"
)]
struct NoKeysForFaces;

impl Station {
    pub(super) fn seal_person(
        &self,
        operation: Operation,
        person: &Person,
        sealing: &Sealing,
        lifetime: u64,
    ) -> Result<Sealed> {
        let rejected = |refusal: Refusal| {
            Answer::of(
                &person.id,
                Outcome::Rejected(refusal),
                self.parameters.reveal() == Reveal::Ids,
            )
        };
        let header = self.header(operation, &person.id, sealing, lifetime);
        let parameters = &self.parameters;
        let mut rng = Prg::from_os();
        let sealed = match &sealing.keys {
            NodeKeys::Hybrid(keys) => PersonShare::mask(parameters, person, &mut rng)
                .map(|shares| Envelope::seal_masked(header, &self.key, parameters, &shares, keys)),
            NodeKeys::Classical(_) if person.face.is_some() => {
                return Err(Error::input(NoKeysForFaces));
            }
            NodeKeys::Classical(keys) => {
                PersonShare::split(parameters, person, &mut rng).map(|shares| {
                    let packed = shares.map(|share| pack_share(parameters, &share));
                    Envelope::seal(header, &self.key, &packed, keys)
                })
            }
        };
        match sealed {
            Ok(envelope) => Ok(Ok(envelope.ok_or(PeerFault::UnusableSealingKey)?)),
            Err(refusal) => Ok(Err(rejected(refusal))),
        }
    }

    /// An envelope with no templates.
    pub(super) fn order(
        &self,
        operation: Operation,
        id: &str,
        sealing: &Sealing,
        lifetime: u64,
    ) -> Envelope {
        Envelope::order(self.header(operation, id, sealing, lifetime), &self.key)
    }

    pub(super) fn header(
        &self,
        operation: Operation,
        id: &str,
        sealing: &Sealing,
        lifetime: u64,
    ) -> Header {
        Header {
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
        }
    }

    /// Opens the three nodes' replies to a request. They count only if all three signed the same verdict.
    pub(super) fn open_agreeing_replies(
        &self,
        header: &Header,
        sealed: &[Bytes; 3],
    ) -> Result<[Reply; 3]> {
        let open = |node: usize| {
            Reply::open(&sealed[node], header, &self.key, &self.nodes[node].key)
                .ok_or(PeerFault::UnsignedReply)
        };
        let replies = [open(0)?, open(1)?, open(2)?];
        let [first, others @ ..] = &replies;
        let agrees = |other: &Reply| {
            other.status == first.status
                && other.reason == first.reason
                && other.earlier == first.earlier
                && other.organisation == first.organisation
                && other.about == first.about
        };
        if !others.iter().all(agrees) {
            return Err(PeerFault::RepliesDisagree.into());
        }
        Ok(replies)
    }

    /// The answer that all three nodes gave. A request that was handled before says so, unless this
    /// is the station's own retry.
    pub(super) fn agreed_answer(
        &self,
        header: &Header,
        receipt: &Receipt,
        is_retry: bool,
    ) -> Result<Answer> {
        let because = |status, reason: String| Answer {
            reason: Some(reason),
            ..Answer::new(&header.id, status)
        };
        let sealed = match receipt {
            Receipt::Problem(problem) => {
                return Ok(because(Status::Refused, problem.detail.clone()));
            }
            Receipt::Replies(sealed) => sealed,
        };
        if header.station != self.key.public() {
            let reason = "the answer is sealed to the station that asked";
            return Ok(because(Status::Done, reason.to_owned()));
        }
        let replies = self.open_agreeing_replies(header, sealed)?;
        let [reply, ..] = &replies;

        let written = |listed: &String| self.written(&reply.organisation, listed);
        let id = reply
            .about
            .as_ref()
            .map_or_else(|| header.id.clone(), written);
        let mut answer = Answer {
            reason: reply.reason.clone(),
            ..Answer::new(&id, reply.status)
        };
        let mut listed = None;
        if let [Some(first), Some(second), Some(third)] =
            &replies.each_ref().map(Reply::match_share)
        {
            let ids = listed.insert(MatchShare::ids([first, second, third]));
            let unnamed = MatchShare::count([first, second, third]).saturating_sub(ids.len());
            answer.more_matches = (unnamed > 0).then_some(unnamed);
        } else if let [Some(first), Some(second), Some(third)] =
            replies.each_ref().map(|reply| reply.shortlist.as_deref())
        {
            let shortlist =
                Shortlist::open([first, second, third].map(XorShare::from_bytes).each_ref());
            answer.has_more_matches = !shortlist.is_whole;
            listed = Some(shortlist.ids);
        } else if header.operation.searches() && self.parameters.reveal() == Reveal::Ids {
            listed = (answer.status != Status::Duplicate).then(Vec::new);
        }
        // The ids for a repeated answer come from a search that leaves nobody out.
        let is_another = |other: &String| header.operation != Operation::Replace || *other != id;
        answer.matches = listed.map(|ids| ids.iter().map(written).filter(is_another).collect());
        if is_retry {
            return Ok(answer);
        }

        let handled = format!(
            "this envelope was handled before, and ended as {}",
            reply.status
        );
        match reply.earlier {
            None => {}
            Some(Earlier::Stands) => answer.reason = answer.reason.or(Some(handled)),
            Some(Earlier::Superseded) => {
                answer = because(
                    Status::Refused,
                    format!("{handled}, but the record has changed since"),
                );
            }
        }
        Ok(answer)
    }
}
