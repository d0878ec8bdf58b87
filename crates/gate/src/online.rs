//! Answering a query with dealt material.
//!
//! Each party's part of a masked score is `⟨x + a, its share of y⟩ - ⟨its share of a, y + b⟩` plus its
//! pad and offsets. A sensor has all of `a` and none of `y`, and a holder the reverse, so each of
//! them needs only one of the two products.

use veilmatch_kernels::{Prg, Secret, threads};
use veilmatch_templates::embedding::Encoded;

use crate::plan::CHUNK;
use crate::{Error, Gallery, Material, Plan, Share};

/// A masked probe, and one party's part of every masked score. Both are uniformly random.
pub type Query = Secret<u8>;

/// What follows once a party has the masked scores.
pub enum Step {
    /// The party's share of the result.
    Done(Share),
    /// For one bit about many references: a message for the other party, whose own is then needed.
    Tally(Tally, u64),
}

/// A party that waits for the other's share of the masked count.
pub struct Tally {
    material: Material,
    own: u64,
}

impl Tally {
    /// The party's share of the result.
    pub fn finish(self, theirs: u64) -> Share {
        let masked_count = self.own.wrapping_add(theirs);
        let last_set = self.material.plan.chunks().count();
        Share::of_bits(&self.material.evaluate(last_set, &[masked_count]))
    }
}

/// Evaluates a party's gates on the masked scores, which both parties know.
fn conclude(material: Material, masked: &[u64]) -> Step {
    let plan = material.plan;
    let outputs = threads::map(masked.chunks(CHUNK).enumerate(), |(set, masked)| {
        material.evaluate(set, masked)
    });
    if !plan.counts() {
        let chunks: Vec<&[u32]> = outputs.iter().map(|bits| &**bits).collect();
        return Step::Done(Share::of_bits(&Secret::concat(&chunks)));
    }
    let count = outputs
        .iter()
        .flat_map(|chunk| chunk.iter())
        .fold(0u32, |sum, &output| sum.wrapping_add(output));
    let Some(ring) = plan.tally_ring() else {
        return Step::Done(Share::of_count(count));
    };
    let pad = material.pads(outputs.len())[0];
    let own = ring.cut(pad.wrapping_add(count.into()));
    Step::Tally(Tally { material, own }, own)
}

fn check(material: &Material, gallery: &Gallery, party: u32) -> Result<(), Error> {
    if material.plan == gallery.plan && material.party == party {
        Ok(())
    } else {
        Err(Error::Malformed("the material"))
    }
}

/// The party's pads, less its share of the probe's pad times the masked references.
fn precompute(material: &Material, masked: &Gallery) -> Secret<u64> {
    let mut parts = Secret::zeroed(masked.plan.references);
    let pad = material.probe_pad();
    threads::map(
        parts.chunks_mut(CHUNK).zip(&masked.chunks).enumerate(),
        |(set, (parts, chunk))| {
            parts.copy_from_slice(&material.pads(set));
            chunk
                .rows
                .fold_products(&masked.plan, &pad, parts, u64::wrapping_sub);
        },
    );
    parts
}

/// Adds the masked probe times the references, with their offsets and what `extra` gives for a chunk.
fn add_scores(
    parts: &mut [u64],
    gallery: &Gallery,
    probe: &[u64],
    extra: impl Fn(usize) -> Secret<u64> + Sync,
) {
    threads::map(
        parts.chunks_mut(CHUNK).zip(&gallery.chunks).enumerate(),
        |(set, (parts, chunk))| {
            chunk
                .rows
                .fold_products(&gallery.plan, probe, parts, u64::wrapping_add);
            for ((part, offset), extra) in parts
                .iter_mut()
                .zip(chunk.offsets.iter())
                .zip(extra(set).iter())
            {
                *part = part.wrapping_add(*offset).wrapping_add(*extra);
            }
        },
    );
}

/// The probe plus its pad, `x + a`.
fn hide(plan: &Plan, probe: &Encoded, pad: &[u64]) -> Result<Secret<u64>, Error> {
    if probe.entries.len() != plan.width {
        return Err(Error::Malformed("the probe"));
    }
    Ok(Secret::from_fn(plan.width, |i| {
        pad[i].wrapping_add_signed(probe.entries[i])
    }))
}

/// Owns the probes, and has the references in masked form.
pub struct Sensor(Gallery);

/// A sensor that has done all it can before the probe arrives.
pub struct Ready {
    material: Material,
    parts: Secret<u64>,
}

/// A party that has sent its part of the masked scores.
pub struct Waiting {
    material: Material,
    /// A server's part, to add to the other's. A sensor's is in the holder's answer already.
    own: Option<Secret<u64>>,
}

impl Sensor {
    /// A sensor for what [`Gallery::masked`] gave.
    pub fn new(masked: Gallery) -> Self {
        Self(masked)
    }

    /// Does the work that does not need the probe.
    pub fn prepare(&self, material: Material) -> Result<Ready, Error> {
        check(&material, &self.0, 0)?;
        Ok(Ready {
            parts: precompute(&material, &self.0),
            material,
        })
    }
}

impl Ready {
    /// The message for the holder.
    pub fn ask(mut self, probe: &Encoded) -> Result<(Waiting, Query), Error> {
        let plan = self.material.plan;
        for part in self.parts.iter_mut() {
            *part = part.wrapping_add_signed(probe.offset);
        }
        let hidden = hide(&plan, probe, &self.material.probe_pad())?;
        let query = Secret::concat(&[&plan.ring.pack(&hidden), &plan.ring.pack(&self.parts)]);
        let waiting = Waiting {
            material: self.material,
            own: None,
        };
        Ok((waiting, query))
    }
}

impl Waiting {
    /// Takes the holder's answer, or the other server's part.
    pub fn receive(self, message: &[u8]) -> Result<Step, Error> {
        let plan = self.material.plan;
        let mut masked = plan.ring.unpack(message, plan.references, "the answer")?;
        if let Some(own) = &self.own {
            for (sum, own) in masked.iter_mut().zip(own.iter()) {
                *sum = sum.wrapping_add(*own);
            }
        }
        Ok(conclude(self.material, &masked))
    }
}

/// Owns the references.
pub struct Holder(Gallery);

impl Holder {
    /// A holder of what [`Gallery::encode`] gave.
    pub fn new(references: Gallery) -> Self {
        Self(references)
    }

    /// The references.
    pub fn gallery(&self) -> &Gallery {
        &self.0
    }

    /// The holder's next step, and the masked scores for the sensor.
    pub fn answer(&self, material: Material, query: &[u8]) -> Result<(Step, Secret<u8>), Error> {
        check(&material, &self.0, 1)?;
        let plan = self.0.plan;
        let mut query = plan
            .ring
            .unpack(query, plan.width + plan.references, "the query")?;
        let (probe, parts) = query.split_at_mut(plan.width);
        add_scores(parts, &self.0, probe, |set| material.pads(set));
        Ok((conclude(material, parts), plan.ring.pack(parts)))
    }
}

/// What hides one probe from two servers. It cannot be cloned, and using it consumes it.
pub struct ProbeMask {
    pub(crate) plan: Plan,
    pub(crate) pad: Secret<u64>,
}

impl ProbeMask {
    /// A message for each server: the masked probe, and a share of its offset.
    pub fn hide(self, probe: &Encoded, rng: &mut Prg) -> Result<[Query; 2], Error> {
        let hidden = hide(&self.plan, probe, &self.pad)?;
        let share = rng.uniform::<u64>(1)[0];
        let other_share = probe.offset.cast_unsigned().wrapping_sub(share);
        let query = |offset| self.plan.ring.pack(&Secret::concat(&[&hidden, &[offset]]));
        Ok([query(share), query(other_share)])
    }
}

/// One of two servers that match others' probes against others' references.
pub struct Server {
    party: u32,
    masked: Gallery,
    share: Gallery,
}

impl Server {
    /// The first or `second` server, with the masked references and its half of [`Gallery::split`].
    pub fn new(second: bool, masked: Gallery, share: Gallery) -> Result<Self, Error> {
        if masked.plan != share.plan {
            return Err(Error::Malformed("the gallery"));
        }
        Ok(Self {
            party: second.into(),
            masked,
            share,
        })
    }

    /// Starts on a probe, and gives the message for the other server.
    pub fn begin(&self, material: Material, query: &[u8]) -> Result<(Waiting, Secret<u8>), Error> {
        check(&material, &self.share, self.party)?;
        let plan = self.share.plan;
        let query = plan.ring.unpack(query, plan.width + 1, "the query")?;
        let mut parts = precompute(&material, &self.masked);
        add_scores(&mut parts, &self.share, &query[..plan.width], |_| {
            Secret::from_fn(CHUNK, |_| query[plan.width])
        });
        let message = plan.ring.pack(&parts);
        let waiting = Waiting {
            material,
            own: Some(parts),
        };
        Ok((waiting, message))
    }
}
