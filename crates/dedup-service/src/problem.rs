//! Why a request is refused, and how another party can break the protocol.

use veilmatch_node::{Error, Kind};

/// Why the nodes refuse a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ProblemKind {
    /// The nodes no longer have the keys that it was sealed to. It can be sealed again.
    Stale,
    /// The record changed after the envelope's step.
    Changed,
    /// The record was deleted, and the request is not one made since to store it anew.
    Deleted,
    /// The envelope's step is from before a restore.
    Restored,
    /// Another envelope had this request's number.
    Replayed,
    /// A backup must wait for a refresh.
    Refreshing,
    /// A refresh must wait until copies of the old shares are gone.
    OldBackups,
    /// The person lacks a required eye.
    Incomplete,
    /// The station lacks a permission.
    Forbidden,
    /// The nodes did not carry a command out.
    Refused,
    /// The station is not in the cluster file.
    UnknownStation,
    /// The envelope is not as its station signed it.
    Altered,
    /// The envelope is for another cluster.
    WrongCluster,
    /// The envelope has expired.
    Expired,
    /// The post has too many envelopes.
    TooLarge,
    /// Only shard 0 of node 1 takes requests.
    WrongNode,
    /// The station is past a quota.
    Quota,
}

impl Kind for ProblemKind {
    fn status_and_name(self) -> (u16, &'static str) {
        match self {
            Self::Stale => (409, "stale"),
            Self::Changed => (409, "changed"),
            Self::Deleted => (409, "deleted"),
            Self::Restored => (409, "restored"),
            Self::Replayed => (409, "replayed"),
            Self::Refreshing => (409, "refreshing"),
            Self::OldBackups => (409, "old-backups"),
            Self::Incomplete => (403, "incomplete"),
            Self::Forbidden => (403, "forbidden"),
            Self::Refused => (403, "refused"),
            Self::UnknownStation => (401, "unknown-station"),
            Self::Altered => (401, "altered"),
            Self::WrongCluster => (400, "wrong-cluster"),
            Self::Expired => (410, "expired"),
            Self::TooLarge => (413, "too-large"),
            Self::WrongNode => (421, "wrong-node"),
            Self::Quota => (429, "quota"),
        }
    }
}

/// What a node or a shard did that the protocol does not allow. It comes inside [`Error::Peer`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PeerFault {
    /// Node 1 did not tell both others the same.
    #[error("the nodes were proposed different batches")]
    OtherBatch,
    /// A node is not taking the step that this one is.
    #[error("the nodes prepared different steps")]
    OtherStep,
    /// No refresh is under way.
    #[error("node 1 proposed a refresh that nobody asked for")]
    UnaskedRefresh,
    /// The two nodes that are repairing this one disagree.
    #[error("the surviving nodes sent different data")]
    SurvivorsDiffer,
    /// The shard at another node is not this one's counterpart.
    #[error("a peer is another shard, or holds other records")]
    OtherShard,
    /// This node's shard 0 gave an order that does not fit.
    #[error("shard 0 spoke out of turn")]
    CoordinatorOutOfTurn,
    /// One of this node's shards spoke unasked.
    #[error("the link to its shard {0} ended: it spoke out of turn")]
    ShardOutOfTurn(usize),
    /// A shard's attachment is shorter than it announced.
    #[error("it sent too little")]
    ShortAttachment,
    /// It is not a record of the cluster's layout.
    #[error("it sent an unreadable record")]
    UnreadableRecord,
    /// Nothing can be sealed to the key in its status.
    #[error("a node gave an unusable sealing key")]
    UnusableSealingKey,
    /// There is not one receipt for each envelope.
    #[error("node 1 left requests unanswered")]
    MissingReceipts,
    /// A reply was forged or altered.
    #[error("a reply does not carry its node's signature")]
    UnsignedReply,
    /// The three nodes did not sign the same answer.
    #[error("the nodes' replies disagree")]
    RepliesDisagree,
    /// What this node holds is not what the other two do.
    #[error("node {0}'s copy differs from the other nodes'; it needs a repair")]
    OddCopy(u16),
    /// A node's share of whom a case matches is not the next node's copy of it.
    #[error("nodes {0} and {1} hold different shares of a case; one of them needs a repair")]
    OddShare(u16, u16),
    /// The audit log does not follow on from this many entries.
    #[error("the audit log's chain is broken at or just after entry {0}")]
    BrokenChain(u64),
}

impl From<PeerFault> for Error {
    fn from(fault: PeerFault) -> Self {
        Self::peer(fault)
    }
}
