//! What the nodes tell a station.

use serde::{Deserialize, Serialize};
#[cfg(feature = "server")]
use veilmatch_dedup::Decision;
use veilmatch_dedup::{MatchShare, PartyId, XorShare};

use veilmatch_node::Problem;
use veilmatch_node::encoding::{Bytes, Fixed, Hidden, digest};
use veilmatch_node::hybrid::HybridKey;
use veilmatch_node::keys::{self, PublicKey, SealingKey, SecretKey};

use crate::envelope::Header;
use crate::operation::Status;
use crate::organisation::Organisation;
use crate::problem::PeerFault;

/// What one node tells the station.
#[derive(Serialize, Deserialize)]
pub(crate) struct Reply {
    pub status: Status,
    pub reason: Option<String>,
    /// Set if the request was handled before. The status and reason are then those of that time.
    pub earlier: Option<Earlier>,
    /// The two parts of a [`MatchShare`].
    pub matches: Option<[Bytes; 2]>,
    /// In their place where a brief reply was asked for: a share of a [`veilmatch_dedup::Shortlist`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shortlist: Option<Bytes>,
    /// The station's.
    #[serde(default, skip_serializing_if = "Organisation::is_default")]
    pub organisation: Organisation,
    /// The listed id of the case that was decided.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub about: Option<String>,
    /// The compact form of [`Contents`], for a request that reads.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub contents: Option<Bytes>,
}

/// What one node has read for a station.
#[derive(Serialize, Deserialize)]
pub(crate) struct Contents {
    /// What all three hold alike. Only node 1 sends it.
    pub common: Bytes,
    common_digest: Fixed<32>,
    /// The node's own shares.
    pub shares: Vec<Hidden>,
    /// Of its copies of the previous node's.
    previous_digest: Fixed<32>,
}

fn common_digest(common: &[u8]) -> Fixed<32> {
    digest("veilmatch dedup common contents 1", &[common])
}

fn shares_digest(shares: &[Hidden]) -> Fixed<32> {
    let parts: Vec<&[u8]> = shares.iter().map(|share| &**share).collect();
    digest("veilmatch dedup shared contents 1", &parts)
}

impl Contents {
    #[cfg(feature = "server")]
    pub fn new(
        common: Vec<u8>,
        sends_common: bool,
        shares: Vec<Hidden>,
        previous: &[Hidden],
    ) -> Self {
        Self {
            common_digest: common_digest(&common),
            common: Bytes(if sends_common { common } else { Vec::new() }),
            shares,
            previous_digest: shares_digest(previous),
        }
    }

    /// Everything that one node sends must be borne out by another.
    pub fn check(contents: &[Self; 3]) -> Result<(), PeerFault> {
        let [first, second, third] = contents;
        let digests = [
            common_digest(&first.common),
            second.common_digest,
            third.common_digest,
        ];
        for node in PartyId::ALL {
            let [next, previous] = node.peers().map(|peer| digests[peer.index()]);
            if next == previous && next != digests[node.index()] {
                return Err(PeerFault::OddCopy(node.point()));
            }
        }
        if digests != [digests[0]; 3] {
            return Err(PeerFault::RepliesDisagree);
        }
        for node in PartyId::ALL {
            let copied = contents[node.next().index()].previous_digest;
            if shares_digest(&contents[node.index()].shares) != copied {
                return Err(PeerFault::OddShare(node.point(), node.next().point()));
            }
        }
        Ok(())
    }
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Earlier {
    Stands,
    /// What the request did to its record has since been undone or overwritten.
    Superseded,
}

fn reply_digest(header: &Header, body: &[u8]) -> Fixed<32> {
    digest("veilmatch dedup reply 1", &[&header.digest(), body])
}

impl Reply {
    pub fn match_share(&self) -> Option<MatchShare> {
        let [slots, ids] = self
            .matches
            .as_ref()?
            .each_ref()
            .map(|bytes| XorShare::from_bytes(bytes));
        Some(MatchShare { slots, ids })
    }

    pub fn open(sealed: &[u8], header: &Header, key: &SecretKey, node: &PublicKey) -> Option<Self> {
        let signed = key.unseal(&header.digest(), sealed)?;
        let (signature, body) = signed.split_first_chunk()?;
        if !keys::verify(node, &reply_digest(header, body), &Bytes(*signature)) {
            return None;
        }
        serde_json::from_slice(body).ok()
    }
}

/// A node's side.
#[cfg(feature = "server")]
impl Reply {
    /// Room for any reply's JSON, apart from its matches.
    const TEXT_BYTES: usize = 512;

    pub fn new(status: Status) -> Self {
        Self {
            status,
            reason: None,
            earlier: None,
            matches: None,
            shortlist: None,
            organisation: Organisation::default(),
            about: None,
            contents: None,
        }
    }

    pub fn of(contents: Option<Contents>) -> Self {
        Self {
            contents: contents.map(|contents| Bytes(veilmatch_node::encoding::encode(&contents))),
            ..Self::new(Status::Done)
        }
    }

    pub fn because(status: Status, reason: impl ToString) -> Self {
        Self {
            reason: Some(reason.to_string()),
            ..Self::new(status)
        }
    }

    /// Takes the decision's share of whom it matches, if it has one.
    pub fn with_matches(self, decision: &mut Decision) -> Self {
        let bytes = |words: XorShare| Bytes(words.view().to_vec());
        let matches = decision.matches.take();
        Self {
            matches: matches.map(|share| [share.slots, share.ids].map(bytes)),
            shortlist: decision.shortlist.take().map(bytes),
            ..self
        }
    }

    /// The node's signature and then the reply as JSON, sealed. Empty if the reply key is unusable.
    /// It is as long as if it had matches whose parts take `match_bytes`.
    pub fn seal(&self, header: &Header, key: &SecretKey, match_bytes: [usize; 2]) -> Bytes {
        let mut body = serde_json::to_vec(self).expect("a reply is plain data");
        // Padded, or its length would tell whoever carries it the verdict.
        let in_base64: usize = match_bytes.iter().map(|bytes| bytes.div_ceil(3) * 4).sum();
        body.resize(body.len().max(Self::TEXT_BYTES + in_base64), b' ');
        let signed =
            veilmatch_kernels::Secret::concat(&[&key.sign(&reply_digest(header, &body)), &body]);
        keys::seal(&header.reply_key, &header.digest(), &signed).unwrap_or(Bytes(Vec::new()))
    }
}

/// What the API returns for one envelope.
#[derive(Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(rename_all = "lowercase")]
pub(crate) enum Receipt {
    /// Each node's sealed reply, sent once all three have committed.
    #[cfg_attr(feature = "server", schema(value_type = Vec<String>))]
    Replies([Bytes; 3]),
    /// Why the request was not carried out. With status 503 it may or may not have been.
    Problem(Problem),
}

/// How one node stands.
#[derive(Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
pub(crate) struct NodeStatus {
    /// Why the node is not ready, if it is not.
    pub trouble: Option<String>,
    /// For administrators alone, since it shows verdicts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub enrolled: Option<usize>,
    /// How far a refresh has come, also for administrators alone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refreshed: Option<usize>,
    /// It rises with each batch of requests, and leaps at a restore.
    pub step: u64,
    /// How many refreshes have started.
    pub epoch: u64,
    pub refreshing: bool,
    /// The X-Wing key that seeds are sealed to in this epoch, once the node has one.
    #[cfg_attr(feature = "server", schema(value_type = Option<String>))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hybrid_key: Option<HybridKey>,
    /// The X25519 key that shares are sealed to in this epoch, in envelopes of version 1.
    #[cfg_attr(feature = "server", schema(value_type = String))]
    pub sealing_key: SealingKey,
    /// What was sealed before this time, in seconds since 1970, can no longer be opened.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reseal_before: Option<u64>,
    /// The node's release of veilmatch. Release 0.1.0 does not say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub release: Option<String>,
}
