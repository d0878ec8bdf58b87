//! A node's side of an envelope: its part, who sent it, and the share inside.

use std::sync::OnceLock;

use serde::{Deserialize, Serialize};
use veilmatch_dedup::{ID_SEPARATOR, Parameters, PersonShare};
use veilmatch_node::Problem;
use veilmatch_node::encoding::{Bytes, Fixed};
use veilmatch_node::keys::{self, PublicKey, SEAL_OVERHEAD, SecretKey, Signature};
use veilmatch_templates::iris::MAX_ID_BYTES;

use super::masked::{SEALED_BYTES, part_sizes};
use super::{
    Envelope, Header, MASKED_VERSION, VERSION, hash_share, joined, signed_digest, unpack_masked,
};
use crate::case::check_reason;
use crate::cluster::{Cluster, StationEntry};
use crate::operation::word;
use crate::packing::unpack_share;
use crate::problem::ProblemKind;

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
    /// Whether a duplicate's matches are wanted as a shortlist.
    pub is_brief: bool,
}

impl Delivery {
    /// A part that came from a caller who proved this key, if any.
    pub fn new(part: Part, caller: Option<PublicKey>) -> Self {
        let by_its_station = caller == Some(part.header.station);
        Self {
            part,
            by_its_station,
            is_brief: false,
        }
    }
}

impl Envelope {
    /// The most that an envelope takes as JSON.
    pub(crate) fn largest(parameters: &Parameters) -> usize {
        // Base64 of three shares takes four times the bytes of one.
        let with_shares = 4 * (2 + 4 * parameters.share_len() + SEAL_OVERHEAD);
        let with_seeds = 4 * SEALED_BYTES + 2 * part_sizes(parameters).iter().sum::<usize>();
        with_shares.max(with_seeds) + 6 * MAX_ID_BYTES + 1024
    }

    pub(crate) fn into_parts(self) -> [Part; 3] {
        let shares = match &self.masked {
            Some(masked) => self.shares.map(|sealed| joined(&sealed, masked)),
            None => self.shares,
        };
        let hashes = shares.each_ref().map(hash_share);
        shares.map(|sealed| Part {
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
            header: Header {
                id: id.to_owned(),
                ..self.header.clone()
            },
            hashes: self.hashes,
            signature: self.signature,
            sealed: Bytes(Vec::new()),
            is_signed: OnceLock::new(),
        }
    }

    /// The station that sent this, if it is known and may ask for it.
    pub fn sender<'a>(&self, cluster: &'a Cluster) -> Result<&'a StationEntry, Problem> {
        let header = &self.header;
        if ![VERSION, MASKED_VERSION].contains(&header.version) || header.id.len() > MAX_ID_BYTES {
            return Err(Problem::malformed(format!(
                "an envelope has version {VERSION} or {MASKED_VERSION}, and an id of up to {MAX_ID_BYTES} bytes"
            )));
        }
        // It could name another organisation's record.
        if header.id.contains(ID_SEPARATOR) {
            return Err(Problem::malformed("an id may not have a control character"));
        }
        if header.cluster != cluster.id {
            return Err(Problem::of(
                ProblemKind::WrongCluster,
                "the envelope is for another cluster",
            ));
        }
        let station = cluster.station(Some(header.station))?;
        let verify = || keys::verify(&header.station, &self.digest(), &self.signature);
        if !self.is_signed.get_or_init(verify) {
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

    /// The reason that a decision gives all three nodes.
    pub fn reason(&self) -> Result<String, Problem> {
        if self.hashes != [hash_share(&self.sealed); 3] {
            return Err(altered());
        }
        let reason = str::from_utf8(&self.sealed).map_err(Problem::malformed)?;
        check_reason(reason).map_err(Problem::malformed)?;
        Ok(reason.to_owned())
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
        let context = self.header.digest();
        let key = key.ok_or_else(stale)?;
        let share = if self.header.version == VERSION {
            let packed = key.unseal(&context, &self.sealed).ok_or_else(stale)?;
            unpack_share(parameters, &packed)
        } else {
            let (sealed, masked) = self.sealed.split_at(SEALED_BYTES.min(self.sealed.len()));
            let seeds = key.hybrid().unseal(&context, sealed).ok_or_else(stale)?;
            unpack_masked(parameters, &seeds, masked)
        };
        share.map_err(|misfit| Problem::malformed(misfit.to_string()))
    }
}

fn stale() -> Problem {
    let detail = "the envelope was sealed to a key that has been lost, as in a repair; \
        run `status` while online, and seal the request again";
    Problem::of(ProblemKind::Stale, detail)
}

fn altered() -> Problem {
    Problem::of(
        ProblemKind::Altered,
        "the envelope is not as its station signed it",
    )
}
