//! Requests, which only the nodes can read and nobody can alter.

#[cfg(feature = "server")]
mod part;

use serde::{Deserialize, Serialize};
use veilmatch_kernels::Secret;
use veilmatch_node::encoding::{Bytes, Fixed, digest};
use veilmatch_node::keys::{self, PublicKey, SealingKey, SecretKey, Signature};

#[cfg(feature = "server")]
pub(crate) use self::part::{Delivery, Part};
use crate::operation::{Operation, word};

/// The longest that an envelope may be valid, in seconds.
pub const MAX_LIFETIME: u64 = 31 * 24 * 3600;
pub(crate) const VERSION: u32 = 1;

/// What a station signs, beside the sealed shares. Bytes are in base64.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Header {
    /// The envelope format, 1.
    pub version: u32,
    /// The cluster's id.
    #[cfg_attr(feature = "server", schema(value_type = String))]
    pub cluster: Fixed<16>,
    /// 16 random bytes.
    #[cfg_attr(feature = "server", schema(value_type = String))]
    pub request: Fixed<16>,
    /// The station's Ed25519 key.
    #[cfg_attr(feature = "server", schema(value_type = String))]
    pub station: PublicKey,
    /// The X25519 key that replies are sealed to.
    #[cfg_attr(feature = "server", schema(value_type = String))]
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
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct Envelope {
    pub(crate) header: Header,
    /// For nodes 1 to 3. They are empty where the operation takes no templates.
    #[cfg_attr(feature = "server", schema(value_type = Vec<String>, min_items = 3, max_items = 3))]
    pub(crate) shares: [Bytes; 3],
    #[cfg_attr(feature = "server", schema(value_type = String))]
    pub(crate) signature: Signature,
}

fn hash_share(sealed: &Bytes) -> Fixed<32> {
    digest("veilmatch dedup sealed share 1", &[sealed])
}

fn signed_digest(header: &Header, hashes: &[Fixed<32>; 3]) -> Fixed<32> {
    digest(
        "veilmatch dedup envelope 1",
        &[&header.digest(), &hashes[0], &hashes[1], &hashes[2]],
    )
}

impl Envelope {
    /// The shares are packed. None if a node's key is unusable.
    pub(crate) fn seal(
        header: Header,
        key: &SecretKey,
        shares: Option<([Secret<u8>; 3], &[SealingKey; 3])>,
    ) -> Option<Self> {
        let seal = |node: usize| match &shares {
            Some((shares, keys)) => keys::seal(&keys[node], &header.digest(), &shares[node]),
            None => Some(Bytes(Vec::new())),
        };
        let shares = [seal(0)?, seal(1)?, seal(2)?];
        let signature = key.sign(&signed_digest(&header, &shares.each_ref().map(hash_share)));
        Some(Self {
            header,
            shares,
            signature,
        })
    }

    /// Whom the request is about.
    pub fn id(&self) -> &str {
        &self.header.id
    }
}

#[cfg(all(test, feature = "server"))]
mod tests;
