//! What every party knows: the ring, the sizes and what is revealed.

use serde::{Deserialize, Serialize};
use veilmatch_templates::embedding::{Encoded, Metric, Role};

use crate::Error;
use crate::ring::Ring;

/// References are dealt and evaluated in chunks of this many, each on one core.
pub(crate) const CHUNK: usize = 2048;

/// What the result says.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Reveal {
    /// One bit: whether any reference matches.
    Any,
    /// How many do.
    Count,
    /// Which do.
    Matches,
}

/// The public shape of a gate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Plan {
    pub(crate) ring: Ring,
    pub(crate) width: usize,
    pub(crate) references: usize,
    pub(crate) reveal: Reveal,
    /// The limits on a probe's entries and on a reference's.
    pub(crate) largest: [i64; 2],
    scores: [i128; 2],
}

impl Plan {
    /// The most references that one gate can have.
    pub(crate) const MAX_REFERENCES: usize = 1 << 26;

    /// Derives the ring from the metric's range of scores, so that no score can overflow.
    pub fn new(metric: &dyn Metric, references: usize, reveal: Reveal) -> Result<Self, Error> {
        let (low, high) = metric.scores().into_inner();
        let ring = Ring::for_span(high.abs_diff(low).saturating_add(1))
            .ok_or_else(|| Error::Input("the metric's scores do not fit 64 bits".to_owned()))?;
        if !(1..=Self::MAX_REFERENCES).contains(&references) || metric.width() == 0 {
            return Err(Error::Input(format!(
                "a gate needs 1 to {} references, with at least one entry",
                Self::MAX_REFERENCES
            )));
        }
        let largest = [Role::Probe, Role::Reference].map(|role| metric.largest_entry(role));
        Ok(Self {
            ring,
            width: metric.width(),
            references,
            reveal,
            largest,
            scores: [low, high],
        })
    }

    /// The same plan on a ring of at least this many bits, up to 64.
    pub fn widened(self, bits: u32) -> Self {
        Self {
            ring: Ring {
                bits: self.ring.bits.max(bits.min(64)),
            },
            ..self
        }
    }

    /// How many bits the ring has.
    pub fn ring_bits(&self) -> u32 {
        self.ring.bits
    }

    /// Encodes a vector, holding the metric to what it promised.
    pub fn encode(
        &self,
        metric: &dyn Metric,
        role: Role,
        vector: &[f64],
    ) -> Result<Encoded, Error> {
        let encoded = metric.encode(role, vector).map_err(Error::input)?;
        let largest = encoded
            .entries
            .iter()
            .fold(0, |largest, entry| entry.unsigned_abs().max(largest));
        if encoded.entries.len() != self.width
            || largest > self.largest[role as usize].unsigned_abs()
        {
            return Err(Error::Input(
                "the metric encoded a vector outside its own limits".to_owned(),
            ));
        }
        Ok(encoded)
    }

    /// A threshold past either end of the scores decides as one just at that end does.
    pub(crate) fn cutoff(&self, metric: &dyn Metric, threshold: f64) -> Result<u64, Error> {
        let cutoff = metric.cutoff(threshold).map_err(Error::input)?;
        let [lowest, highest] = self.scores;
        Ok(cutoff.clamp(lowest, highest + 1) as u64)
    }

    /// How many references each chunk has.
    pub(crate) fn chunks(&self) -> impl Iterator<Item = usize> + use<> {
        let references = self.references;
        (0..references)
            .step_by(CHUNK)
            .map(move |first| CHUNK.min(references - first))
    }

    /// Whether the gates' outputs are added up. One reference's bit is its own count.
    pub(crate) fn counts(&self) -> bool {
        self.reveal != Reveal::Matches && self.references > 1
    }

    /// The ring of the second gate, which hides the count behind one bit, if there is one.
    pub(crate) fn tally_ring(&self) -> Option<Ring> {
        if !self.counts() || self.reveal != Reveal::Any {
            return None;
        }
        Ring::for_span(self.references as u128)
    }
}
