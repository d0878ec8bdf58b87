//! Requests and replies, which only their ends can read or alter.

use std::sync::OnceLock;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use veilmatch_dedup::{Action, MatchShare, Parameters, PersonShare, Words};
use veilmatch_kernels::Secret;
use veilmatch_node::Problem;
use veilmatch_node::encoding::{Bytes, Fixed, digest};
use veilmatch_node::keys::{self, PublicKey, SEAL_OVERHEAD, SealingKey, SecretKey, Signature};
use veilmatch_templates::iris::{MAX_ID_BYTES, Outcome};

use crate::cluster::{Cluster, Permission, StationEntry};

/// The longest that an envelope may be valid, in seconds.
pub const MAX_LIFETIME: u64 = 31 * 24 * 3600;
pub(crate) const VERSION: u32 = 1;

/// What a station asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Operation {
    /// Search everyone, and store the person if they are unique.
    Enrol,
    /// Search everyone, and store nothing.
    Check,
    /// Compare with the record of the claimed id alone.
    Verify,
    /// Search everyone else, and if unique store in place of the id's record.
    Replace,
    /// Store without searching.
    Import,
    /// Erase the id's record.
    Delete,
    /// Start a new epoch, with new shares of everyone.
    Refresh,
    /// Have each node copy its data, all at one position.
    Backup,
}

impl Operation {
    /// What the protocol does with the person, if the operation comes with one.
    pub(crate) fn action(self) -> Option<Action> {
        match self {
            Self::Enrol => Some(Action::Enrol),
            Self::Check => Some(Action::Check),
            Self::Verify => Some(Action::Verify),
            Self::Replace => Some(Action::Replace),
            Self::Import => Some(Action::Import),
            Self::Delete | Self::Refresh | Self::Backup => None,
        }
    }

    fn permission(self) -> Permission {
        match self {
            Self::Enrol => Permission::Enrol,
            Self::Check | Self::Verify => Permission::Check,
            _ => Permission::Administer,
        }
    }
}

/// A value's name, as JSON has it.
pub(crate) fn word(value: impl Serialize) -> String {
    serde_json::to_string(&value).unwrap_or_default().replace('"', "")
}

/// How a request ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    /// Stored, now or from before with the same id and templates.
    Enrolled,
    /// Matches someone who is enrolled.
    Duplicate,
    /// A check matched nobody.
    Unique,
    /// Matches the claimed id.
    Verified,
    /// Does not match the claimed id.
    Mismatch,
    /// Stored in place of the id's record.
    Replaced,
    /// The record is erased.
    Deleted,
    /// There was no such record to erase.
    Absent,
    /// A refresh has started, or a backup is written.
    Done,
    /// The request is in a file, to be sent later.
    Sealed,
    /// The person cannot be admitted.
    Rejected,
    /// The request was not carried out: it is past a quota, expired, replayed or not allowed.
    Refused,
}

impl std::fmt::Display for Status {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(&word(self))
    }
}

/// What became of one request.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Answer {
    /// Whom it was about.
    pub id: String,
    /// How it ended.
    pub status: Status,
    /// The ids that matched, where those are revealed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub matches: Option<Vec<String>>,
    /// Why it was rejected or refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

impl Answer {
    /// An enrolment's outcome as an answer.
    pub fn of(id: &str, outcome: Outcome, reveals_ids: bool) -> Self {
        let (status, matches, reason) = match outcome {
            Outcome::Enrolled => (Status::Enrolled, Vec::new(), None),
            Outcome::Duplicate(matches) => (Status::Duplicate, matches, None),
            Outcome::Rejected(refusal) => (Status::Rejected, Vec::new(), Some(refusal.to_string())),
        };
        Self { id: id.to_owned(), status, matches: reveals_ids.then_some(matches), reason }
    }
}

/// What a station signs, beside the sealed shares. Bytes are in base64.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Header {
    /// The envelope format, 1.
    pub version: u32,
    /// The cluster's id.
    #[schema(value_type = String)]
    pub cluster: Fixed<16>,
    /// 16 random bytes.
    #[schema(value_type = String)]
    pub request: Fixed<16>,
    /// The station's Ed25519 key.
    #[schema(value_type = String)]
    pub station: PublicKey,
    /// The X25519 key that replies are sealed to.
    #[schema(value_type = String)]
    pub reply_key: SealingKey,
    pub operation: Operation,
    /// The person's id, or empty.
    pub id: String,
    /// The epoch of the keys that the shares are sealed to.
    pub epoch: u64,
    /// The cluster's step when the station last heard from it.
    pub step: u64,
    /// Seconds since 1970.
    pub expires: u64,
}

impl Header {
    /// The shares are sealed under this, so they cannot be moved to another request.
    pub fn digest(&self) -> Fixed<32> {
        let [version, epoch, step, expires] =
            [self.version.into(), self.epoch, self.step, self.expires].map(u64::to_le_bytes);
        let operation = word(self.operation);
        let parts: [&[u8]; 10] = [
            &version,
            &self.cluster,
            &self.request,
            &self.station,
            &self.reply_key,
            operation.as_bytes(),
            self.id.as_bytes(),
            &epoch,
            &step,
            &expires,
        ];
        digest("veilmatch dedup header 1", &parts)
    }
}

/// One signed request, with a share sealed to each node. Anyone may carry it.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Envelope {
    pub(crate) header: Header,
    /// For nodes 1 to 3. They are empty where the operation takes no templates.
    #[schema(value_type = Vec<String>, min_items = 3, max_items = 3)]
    pub(crate) shares: [Bytes; 3],
    #[schema(value_type = String)]
    pub(crate) signature: Signature,
}

/// What one node gets of an envelope.
#[derive(Serialize, Deserialize)]
pub(crate) struct Part {
    pub header: Header,
    hashes: [Fixed<32>; 3],
    signature: Signature,
    sealed: Bytes,
    #[serde(skip)]
    is_signed: OnceLock<bool>,
}

fn hash_share(sealed: &Bytes) -> Fixed<32> {
    digest("veilmatch dedup sealed share 1", &[sealed])
}

fn signed_digest(header: &Header, hashes: &[Fixed<32>; 3]) -> Fixed<32> {
    digest("veilmatch dedup envelope 1", &[&header.digest(), &hashes[0], &hashes[1], &hashes[2]])
}

/// A word whose low two bits say which eyes there are, then their residues, low byte first.
pub(crate) fn pack_eyes(eyes: &[Option<Secret<u16>>; 2]) -> Secret<u16> {
    let [left, right] = eyes.each_ref().map(|eye| eye.as_deref().unwrap_or_default());
    Secret::concat(&[&[u16::from(eyes[0].is_some()) | u16::from(eyes[1].is_some()) << 1], left, right])
}

pub(crate) fn unpack_eyes(parameters: &Parameters, bytes: &[u8]) -> Option<[Option<Secret<u16>>; 2]> {
    let (&[present @ 1..=3, 0], mut rest) = bytes.split_first_chunk()? else { return None };
    let size = size_of::<u16>() * parameters.share_len();
    (rest.len() == size * present.count_ones() as usize).then(|| {
        [1, 2].map(|bit| (present & bit != 0).then(|| rest.split_off(..size).map(Secret::from_bytes))?)
    })
}

impl Envelope {
    /// None if a node's key is unusable.
    pub(crate) fn seal(
        header: Header,
        key: &SecretKey,
        shares: Option<([PersonShare; 3], &[SealingKey; 3])>,
    ) -> Option<Self> {
        let seal = |node: usize| match &shares {
            Some((shares, keys)) => {
                keys::seal(&keys[node], &header.digest(), pack_eyes(&shares[node].eyes).view())
            }
            None => Some(Bytes(Vec::new())),
        };
        let shares = [seal(0)?, seal(1)?, seal(2)?];
        let signature = key.sign(&signed_digest(&header, &shares.each_ref().map(hash_share)));
        Some(Self { header, shares, signature })
    }

    /// Whom the request is about.
    pub fn id(&self) -> &str {
        &self.header.id
    }

    /// The most that an envelope takes as JSON.
    pub(crate) fn largest(parameters: &Parameters) -> usize {
        4 * (2 + 4 * parameters.share_len() + SEAL_OVERHEAD) + 6 * MAX_ID_BYTES + 1024
    }

    pub(crate) fn into_parts(self) -> [Part; 3] {
        let hashes = self.shares.each_ref().map(hash_share);
        self.shares.map(|sealed| Part {
            header: self.header.clone(),
            hashes,
            signature: self.signature,
            sealed,
            is_signed: OnceLock::new(),
        })
    }
}

impl Part {
    pub fn digest(&self) -> Fixed<32> {
        signed_digest(&self.header, &self.hashes)
    }

    /// The station that sent this, if it is known and may ask for it.
    pub fn sender<'a>(&self, cluster: &'a Cluster) -> Result<&'a StationEntry, Problem> {
        let header = &self.header;
        if header.version != VERSION || header.id.len() > MAX_ID_BYTES {
            return Err(Problem::malformed(format!(
                "an envelope has version {VERSION}, and an id of up to {MAX_ID_BYTES} bytes"
            )));
        }
        if header.cluster != cluster.id {
            return Err(Problem::new(400, "wrong-cluster", "the envelope is for another cluster"));
        }
        let station = cluster.station(Some(header.station))?;
        if !self.is_signed.get_or_init(|| keys::verify(&header.station, &self.digest(), &self.signature)) {
            return Err(altered());
        }
        if !station.may.contains(&header.operation.permission()) {
            let needed = word(header.operation.permission());
            return Err(Problem::new(
                403,
                "forbidden",
                format!("station {} lacks the permission \"{needed}\"", station.name),
            ));
        }
        Ok(station)
    }

    /// The share of the node with this index, if the operation comes with one.
    pub fn open(
        &self,
        parameters: &Parameters,
        node: usize,
        key: &SecretKey,
    ) -> Result<Option<PersonShare>, Problem> {
        if hash_share(&self.sealed) != self.hashes[node] {
            return Err(altered());
        }
        let eyes = || unpack_eyes(parameters, &key.unseal(&self.header.digest(), &self.sealed)?);
        let unreadable = || {
            Problem::new(
                409,
                "stale",
                "a share does not open with the node's present key; seal the request again",
            )
        };
        self.header
            .operation
            .action()
            .map(|_| Ok(PersonShare { eyes: eyes().ok_or_else(unreadable)? }))
            .transpose()
    }
}

fn altered() -> Problem {
    Problem::new(401, "altered", "the envelope is not as its station signed it")
}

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

#[cfg(test)]
mod tests;
