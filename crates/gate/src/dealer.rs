//! One-time material, and the dealer who makes it.
//!
//! The probe x is hidden as `x + a`, and reference y once and for all as `y + b`. The parties' parts
//! of the score then add up to `score - ⟨a, b⟩ + ρ₀ + ρ₁`, where each ρ is a party's own pad. The
//! dealer knows all of those, so it can key a sign gate to that mask plus the cutoff.

use std::sync::Arc;

use veilmatch_kernels::{Prg, Secret, threads};
use veilmatch_templates::embedding::Metric;
use zeroize::Zeroizing;

use crate::fss::{Corrections, Shape};
use crate::gallery::Rows;
use crate::plan::CHUNK;
use crate::{Error, Plan, ProbeMask};

/// Material starts with its party, as a byte, and its seed.
const HEAD_BYTES: usize = 1 + 32;

/// What a seed is stretched into. The numbers are part of the protocol.
#[derive(Clone, Copy)]
enum Purpose {
    GalleryMask = 0,
    Pads = 1,
    Roots = 2,
    ProbePad = 3,
    TopShares = 4,
}

/// The generator that follows from a 32-byte seed, for one purpose and chunk.
fn generator(seed: &[u8], purpose: Purpose, chunk: usize) -> Prg {
    let key = seed.try_into().expect("seeds have 32 bytes");
    let mut hasher = Zeroizing::new(blake3::Hasher::new_keyed(key));
    hasher.update(&[purpose as u8]);
    hasher.update(&(chunk as u64).to_le_bytes());
    let hash = Zeroizing::new(hasher.finalize());
    Prg::from_key(hash.as_bytes().first_chunk().expect("a hash has 32 bytes"))
}

/// The seed of the references' masks, known to their owner and the dealer alone.
pub struct GalleryMask(Secret<u8>);

impl GalleryMask {
    /// The mask with this seed.
    pub fn new(seed: &[u8; 32]) -> Self {
        Self(seed[..].into())
    }

    /// A fresh mask.
    pub fn random(rng: &mut Prg) -> Self {
        Self(rng.uniform(32))
    }

    pub(crate) fn rows(&self, plan: &Plan, chunk: usize, count: usize) -> Rows {
        Rows::random(
            plan,
            count,
            &mut generator(&self.0, Purpose::GalleryMask, chunk),
        )
    }
}

/// One party's means of answering one query. It cannot be cloned, and using it consumes it:
///
/// ```compile_fail,E0382
/// fn twice(sensor: &veilmatch_gate::Sensor, material: veilmatch_gate::Material) {
///     let first = sensor.prepare(material);
///     let second = sensor.prepare(material);
/// }
/// ```
pub struct Material {
    pub(crate) plan: Plan,
    pub(crate) party: u32,
    seed: Secret<u8>,
    /// For each chunk of references, and then for the tally if there is one.
    gates: Vec<Gates>,
}

struct Gates {
    shape: Shape,
    corrections: Arc<Corrections>,
    top_shares: Secret<u32>,
}

/// The shape and number of each set of gates.
fn gate_sets(plan: &Plan) -> impl Iterator<Item = (Shape, usize)> + use<> {
    let shape = Shape {
        ring: plan.ring,
        additive: plan.counts(),
    };
    let for_scores = plan.chunks().map(move |count| (shape, count));
    let for_tally = plan.tally_ring().map(|ring| {
        let additive = false;
        (Shape { ring, additive }, 1)
    });
    for_scores.chain(for_tally)
}

/// A party's ρ for each gate of a set.
fn pads(seed: &[u8], set: usize, count: usize) -> Secret<u64> {
    generator(seed, Purpose::Pads, set).uniform(count)
}

fn roots(seed: &[u8], set: usize, count: usize) -> Secret<u128> {
    generator(seed, Purpose::Roots, set).uniform(count)
}

/// A party's share of `a`. A holder of references has none.
fn probe_pad(seed: &[u8], plan: &Plan) -> Secret<u64> {
    generator(seed, Purpose::ProbePad, 0).uniform(plan.width)
}

impl Material {
    pub(crate) fn pads(&self, set: usize) -> Secret<u64> {
        pads(&self.seed, set, self.gates[set].top_shares.len())
    }

    pub(crate) fn probe_pad(&self) -> Secret<u64> {
        probe_pad(&self.seed, &self.plan)
    }

    /// This party's shares of one set's outputs.
    pub(crate) fn evaluate(&self, set: usize, masked: &[u64]) -> Secret<u32> {
        let Gates {
            shape,
            corrections,
            top_shares,
        } = &self.gates[set];
        let roots = roots(&self.seed, set, top_shares.len());
        shape.evaluate(self.party, corrections, &roots, top_shares, masked)
    }

    /// How many bytes a plan's material has.
    pub fn size(plan: &Plan) -> usize {
        let set_bytes = |(shape, count): (Shape, usize)| count * (shape.bytes() + size_of::<u32>());
        HEAD_BYTES + gate_sets(plan).map(set_bytes).sum::<usize>()
    }

    /// The material as bytes. Whoever stores them must see that they are read back only once.
    pub fn into_bytes(self) -> Secret<u8> {
        let party = [self.party as u8];
        let mut parts = vec![&party[..], &self.seed];
        for gates in &self.gates {
            parts.extend([
                gates.corrections.nodes.view(),
                gates.corrections.right_bits.view(),
                gates.corrections.values.view(),
                gates.top_shares.view(),
            ]);
        }
        Secret::concat(&parts)
    }

    /// Reads what [`Self::into_bytes`] wrote.
    pub fn from_bytes(plan: Plan, bytes: &[u8]) -> Result<Self, Error> {
        if bytes.len() != Self::size(&plan) || bytes[0] > 1 {
            return Err(Error::Malformed("the material"));
        }
        let mut rest = &bytes[HEAD_BYTES..];
        let gates = gate_sets(&plan).map(|(shape, count)| {
            let mut keys = shape.blank(count);
            let mut top_shares = Secret::zeroed(count);
            for part in [
                keys.nodes.view_mut(),
                keys.right_bits.view_mut(),
                keys.values.view_mut(),
                top_shares.view_mut::<u8>(),
            ] {
                part.copy_from_slice(rest.split_off(..part.len()).expect("the size was checked"));
            }
            Gates {
                shape,
                corrections: Arc::new(keys),
                top_shares,
            }
        });
        Ok(Self {
            plan,
            party: bytes[0].into(),
            seed: bytes[1..HEAD_BYTES].into(),
            gates: gates.collect(),
        })
    }
}

/// Knows the threshold and every mask, and must never see the parties' messages.
pub struct Dealer {
    plan: Plan,
    cutoff: Zeroizing<u64>,
    mask: GalleryMask,
}

impl Dealer {
    /// A dealer for the references that `mask` hides.
    pub fn new(
        plan: Plan,
        metric: &dyn Metric,
        threshold: f64,
        mask: GalleryMask,
    ) -> Result<Self, Error> {
        Ok(Self {
            plan,
            cutoff: plan.cutoff(metric, threshold)?.into(),
            mask,
        })
    }

    /// Material for one query: the sensor's, then the holder's.
    pub fn deal(&self, rng: &mut Prg) -> [Material; 2] {
        let seeds = [(); 2].map(|()| rng.uniform(32));
        self.deal_under(&probe_pad(&seeds[0], &self.plan), seeds)
    }

    /// Material for one query to two servers, and the mask for the probe's owner.
    pub fn deal_to_servers(&self, rng: &mut Prg) -> ([Material; 2], ProbeMask) {
        let seeds = [(); 2].map(|()| rng.uniform(32));
        let [first, second] = seeds.each_ref().map(|seed| probe_pad(seed, &self.plan));
        let pad = Secret::from_fn(first.len(), |i| first[i].wrapping_add(second[i]));
        let materials = self.deal_under(&pad, seeds);
        let plan = self.plan;
        (materials, ProbeMask { plan, pad })
    }

    fn deal_under(&self, probe_pad: &[u64], seeds: [Secret<u8>; 2]) -> [Material; 2] {
        let sets = threads::map(
            gate_sets(&self.plan).enumerate(),
            |(set, (shape, count))| {
                let masks = self.masks(probe_pad, &seeds, set, count);
                deal_gates(shape, &masks, &seeds, set)
            },
        );
        let (first_gates, second_gates) = sets.into_iter().unzip();
        let [first_seed, second_seed] = seeds;
        let material = |party, seed, gates| Material {
            plan: self.plan,
            party,
            seed,
            gates,
        };
        [
            material(0, first_seed, first_gates),
            material(1, second_seed, second_gates),
        ]
    }

    /// What each gate of a set is keyed to: `ρ₀ + ρ₁ + cutoff - ⟨a, b⟩` for a score, and `ρ₀ + ρ₁ + 1`
    /// for the count. Taken from what the parties open, that leaves a value that is negative for no match.
    fn masks(
        &self,
        probe_pad: &[u64],
        seeds: &[Secret<u8>; 2],
        set: usize,
        count: usize,
    ) -> Secret<u64> {
        let plan = &self.plan;
        let is_for_scores = set < plan.references.div_ceil(CHUNK);
        let cutoff = if is_for_scores { *self.cutoff } else { 1 };
        let [first, second] = seeds.each_ref().map(|seed| pads(seed, set, count));
        let mut masks = Secret::from_fn(count, |i| {
            first[i].wrapping_add(second[i]).wrapping_add(cutoff)
        });
        if is_for_scores {
            let rows = self.mask.rows(plan, set, count);
            rows.fold_products(plan, probe_pad, &mut masks, u64::wrapping_sub);
        }
        masks
    }
}

/// Both parties' keys to one set of gates.
fn deal_gates(shape: Shape, masks: &[u64], seeds: &[Secret<u8>; 2], set: usize) -> (Gates, Gates) {
    let count = masks.len();
    let [first_roots, second_roots] = seeds.each_ref().map(|seed| roots(seed, set, count));
    let first_shares = generator(&seeds[0], Purpose::TopShares, set).uniform(count);
    let (corrections, second_shares) =
        shape.deal(masks, [&first_roots, &second_roots], &first_shares);
    let corrections = Arc::new(corrections);
    let gates = |top_shares| Gates {
        shape,
        corrections: corrections.clone(),
        top_shares,
    };
    (gates(first_shares), gates(second_shares))
}
