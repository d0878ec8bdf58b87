//! Requests, which only the nodes can read and nobody can alter.

mod masked;
#[cfg(feature = "server")]
mod part;

use serde::{Deserialize, Serialize};
use veilmatch_dedup::{Parameters, PersonShare};
use veilmatch_kernels::Secret;
use veilmatch_node::encoding::{Bytes, Fixed, digest};
use veilmatch_node::hybrid::HybridKey;
use veilmatch_node::keys::{self, PublicKey, SealingKey, SecretKey, Signature};

#[cfg(feature = "server")]
pub(crate) use self::masked::unpack_masked;
#[cfg(feature = "server")]
pub(crate) use self::part::{Delivery, Part};
use crate::operation::{Operation, word};

/// The longest that an envelope may be valid, in seconds.
pub const MAX_LIFETIME: u64 = 31 * 24 * 3600;
/// The version of an envelope with Shamir shares of eyes, or with no templates.
pub(crate) const VERSION: u32 = 1;
/// That of one with seeds and masked bits.
pub(crate) const MASKED_VERSION: u32 = 2;

/// What a station signs, beside the sealed shares. Bytes are in base64.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Header {
    /// The envelope format, 1 or 2.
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
    /// The person's id, a case's token, where a reading starts, or nothing.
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
    /// In version 2, the masked bits. Each node's share is its sealed seeds and then these.
    #[cfg_attr(feature = "server", schema(value_type = Option<String>))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) masked: Option<Bytes>,
    #[cfg_attr(feature = "server", schema(value_type = String))]
    pub(crate) signature: Signature,
}

fn hash_share(sealed: &Bytes) -> Fixed<32> {
    digest("veilmatch dedup sealed share 1", &[sealed])
}

fn joined(sealed: &[u8], masked: &[u8]) -> Bytes {
    Bytes([sealed, masked].concat())
}

fn signed_digest(header: &Header, hashes: &[Fixed<32>; 3]) -> Fixed<32> {
    digest(
        "veilmatch dedup envelope 1",
        &[&header.digest(), &hashes[0], &hashes[1], &hashes[2]],
    )
}

impl Envelope {
    /// An envelope with no templates.
    pub(crate) fn order(header: Header, key: &SecretKey) -> Self {
        Self::signed(header, key, [(); 3].map(|()| Bytes(Vec::new())), None)
    }

    /// A decision. Each node's share is the reason, in the clear.
    pub(crate) fn with_reason(header: Header, key: &SecretKey, reason: &str) -> Self {
        Self::signed(header, key, [(); 3].map(|()| Bytes(reason.into())), None)
    }

    /// An envelope of version 1, for packed Shamir shares. None if a node's key is unusable.
    pub(crate) fn seal(
        header: Header,
        key: &SecretKey,
        shares: &[Secret<u8>; 3],
        keys: &[SealingKey; 3],
    ) -> Option<Self> {
        let seal = |node: usize| keys::seal(&keys[node], &header.digest(), &shares[node]);
        let shares = [seal(0)?, seal(1)?, seal(2)?];
        Some(Self::signed(header, key, shares, None))
    }

    /// An envelope of version 2, for shares from [`PersonShare::mask`]. None if a node's key is unusable.
    pub(crate) fn seal_masked(
        header: Header,
        key: &SecretKey,
        parameters: &Parameters,
        shares: &[PersonShare; 3],
        keys: &[HybridKey; 3],
    ) -> Option<Self> {
        let header = Header {
            version: MASKED_VERSION,
            ..header
        };
        let seal = |node: usize| {
            let seeds = masked::pack_seeds(parameters, &shares[node]);
            keys[node].seal(&header.digest(), &seeds)
        };
        let sealed = [seal(0)?, seal(1)?, seal(2)?];
        Some(Self::signed(
            header,
            key,
            sealed,
            Some(masked::masked_bits(&shares[0])),
        ))
    }

    fn signed(header: Header, key: &SecretKey, shares: [Bytes; 3], masked: Option<Bytes>) -> Self {
        let hashes = shares.each_ref().map(|share| match &masked {
            Some(masked) => hash_share(&joined(share, masked)),
            None => hash_share(share),
        });
        Self {
            signature: key.sign(&signed_digest(&header, &hashes)),
            header,
            shares,
            masked,
        }
    }

    /// About how many bytes it takes as JSON.
    pub(crate) fn size(&self) -> usize {
        const HEADER_BYTES: usize = 400;
        let sealed = self.shares.iter().chain(&self.masked);
        HEADER_BYTES + sealed.map(|bytes| bytes.len()).sum::<usize>() * 4 / 3
    }

    /// Its station's signature, which no other envelope has.
    pub fn signature(&self) -> &[u8] {
        &self.signature
    }

    /// Whom the request is about.
    pub fn id(&self) -> &str {
        &self.header.id
    }
}

#[cfg(all(test, feature = "server"))]
mod tests;
