//! Requests, which only the nodes can read and nobody can alter.

use std::sync::OnceLock;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use veilmatch_dedup::{Parameters, PersonShare};
use veilmatch_node::Problem;
use veilmatch_node::encoding::{Bytes, Fixed, digest};
use veilmatch_node::keys::{self, PublicKey, SEAL_OVERHEAD, SealingKey, SecretKey, Signature};
use veilmatch_templates::iris::MAX_ID_BYTES;

use crate::cluster::{Cluster, StationEntry};
use crate::eyes::{pack_eyes, unpack_eyes};
use crate::operation::{Operation, word};
use crate::problem::ProblemKind;

/// The longest that an envelope may be valid, in seconds.
pub const MAX_LIFETIME: u64 = 31 * 24 * 3600;
pub(crate) const VERSION: u32 = 1;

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
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Part {
    pub header: Header,
    hashes: [Fixed<32>; 3],
    signature: Signature,
    sealed: Bytes,
    #[serde(skip)]
    is_signed: OnceLock<bool>,
}

/// A part, as node 1 passes it on.
#[derive(Serialize, Deserialize)]
pub(crate) struct Delivery {
    pub part: Part,
    /// Whether it came from the station that signed it, and not from a courier.
    pub by_its_station: bool,
}

fn hash_share(sealed: &Bytes) -> Fixed<32> {
    digest("veilmatch dedup sealed share 1", &[sealed])
}

fn signed_digest(header: &Header, hashes: &[Fixed<32>; 3]) -> Fixed<32> {
    digest("veilmatch dedup envelope 1", &[&header.digest(), &hashes[0], &hashes[1], &hashes[2]])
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
                keys::seal(&keys[node], &header.digest(), &pack_eyes(&[], &shares[node].eyes))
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

    /// The signed request, without its share and with another id. It verifies only with its own.
    pub fn about(&self, id: &str) -> Self {
        Self {
            header: Header { id: id.to_owned(), ..self.header.clone() },
            hashes: self.hashes,
            signature: self.signature,
            sealed: Bytes(Vec::new()),
            is_signed: OnceLock::new(),
        }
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
            return Err(Problem::of(ProblemKind::WrongCluster, "the envelope is for another cluster"));
        }
        let station = cluster.station(Some(header.station))?;
        if !self.is_signed.get_or_init(|| keys::verify(&header.station, &self.digest(), &self.signature)) {
            return Err(altered());
        }
        if !station.has(header.operation.permission()) {
            let needed = word(header.operation.permission());
            return Err(Problem::of(
                ProblemKind::Forbidden,
                format!("station {} lacks the permission \"{needed}\"", station.name),
            ));
        }
        Ok(station)
    }

    /// The share of the node with this index, which needs its key of the envelope's epoch.
    pub fn open(
        &self,
        parameters: &Parameters,
        node: usize,
        key: Option<&SecretKey>,
    ) -> Result<PersonShare, Problem> {
        if hash_share(&self.sealed) != self.hashes[node] {
            return Err(altered());
        }
        let Some(packed) = key.and_then(|key| key.unseal(&self.header.digest(), &self.sealed)) else {
            let detail = "the envelope was sealed to a key that has been lost, as in a repair; \
                run `status` while online, and seal the request again";
            return Err(Problem::of(ProblemKind::Stale, detail));
        };
        let eyes = unpack_eyes(parameters, &packed);
        Ok(PersonShare { eyes: eyes.ok_or_else(|| Problem::malformed("a share has the wrong size"))? })
    }
}

fn altered() -> Problem {
    Problem::of(ProblemKind::Altered, "the envelope is not as its station signed it")
}

#[cfg(test)]
mod tests;
