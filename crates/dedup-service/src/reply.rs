//! What the nodes tell a station.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use veilmatch_dedup::{MatchShare, Words};
use veilmatch_kernels::Secret;
use veilmatch_node::Problem;
use veilmatch_node::encoding::{Bytes, Fixed, digest};
use veilmatch_node::keys::{self, PublicKey, SealingKey, SecretKey};

use crate::envelope::Header;
use crate::operation::Status;

/// What one node tells the station.
#[derive(Serialize, Deserialize)]
pub(crate) struct Reply {
    pub status: Status,
    pub reason: Option<String>,
    /// For a replay, how the request ended the first time.
    pub earlier: Option<Status>,
    /// The two parts of a [`MatchShare`].
    pub matches: Option<[Bytes; 2]>,
}

fn reply_digest(header: &Header, body: &[u8]) -> Fixed<32> {
    digest("veilmatch dedup reply 1", &[&header.digest(), body])
}

impl Reply {
    pub fn new(status: Status) -> Self {
        Self { status, reason: None, earlier: None, matches: None }
    }

    pub fn with_matches(self, share: Option<MatchShare>) -> Self {
        Self {
            matches: share.map(|share| [share.slots, share.ids].map(|words| Bytes(words.view().to_vec()))),
            ..self
        }
    }

    pub fn match_share(&self) -> Option<MatchShare> {
        let [slots, ids] = self.matches.as_ref()?.each_ref().map(|bytes| Words::from_bytes(bytes));
        Some(MatchShare { slots, ids })
    }

    /// The node's signature and then the reply as JSON, sealed. Empty if the reply key is unusable.
    pub fn seal(&self, header: &Header, key: &SecretKey) -> Bytes {
        let mut body = serde_json::to_vec(self).expect("a reply is plain data");
        // Padded, or its length would tell whoever carries it the verdict.
        body.resize(body.len().next_multiple_of(256), b' ');
        let signed = Secret::concat(&[&key.sign(&reply_digest(header, &body)), &body]);
        keys::seal(&header.reply_key, &header.digest(), &signed).unwrap_or(Bytes(Vec::new()))
    }

    pub fn open(sealed: &[u8], header: &Header, key: &SecretKey, node: &PublicKey) -> Option<Self> {
        let signed = key.unseal(&header.digest(), sealed)?;
        let (signature, body) = signed.split_first_chunk()?;
        keys::verify(node, &reply_digest(header, body), &Bytes(*signature))
            .then(|| serde_json::from_slice(body).ok())?
    }
}

/// What the API returns for one envelope.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Receipt {
    /// Each node's sealed reply, sent once all three have committed.
    #[schema(value_type = Vec<String>)]
    Replies([Bytes; 3]),
    /// Why the request was not carried out. With status 503 it may or may not have been.
    Problem(Problem),
}

/// How one node stands.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub(crate) struct NodeStatus {
    /// Why the node is not ready, if it is not.
    pub trouble: Option<String>,
    pub enrolled: usize,
    /// How many batches are committed.
    pub step: u64,
    /// How many refreshes have started.
    pub epoch: u64,
    pub refreshing: bool,
    /// The X25519 key that shares are sealed to in this epoch.
    #[schema(value_type = String)]
    pub sealing_key: SealingKey,
}
