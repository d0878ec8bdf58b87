//! Sign gates by function secret sharing, many at a time.
//!
//! For a value hidden as `masked = value + mask`, the value is not negative exactly when
//! `1 ⊕ top(masked) ⊕ top(mask) ⊕ [low(masked) < low(mask)]`, so one comparison of the low bits
//! suffices. Each party walks a tree of seeds along `low(masked)`. The two parties' nodes are equal
//! once that path leaves the path of `low(mask)`, and differ in their lowest bit until then.
//!
//! - For XOR shares, a point function's tree is enough (a DPF): the lowest bits change where the
//!   paths part. It stops seven levels early, and a leaf's 128 bits finish the comparison.
//! - For shares that add up, each level also carries a value (a DCF, after Boyle et al., 2021). It
//!   stops two levels early, and a leaf holds four 32-bit values.

use veilmatch_kernels::{Kernel, Secret, permute};

use crate::ring::Ring;

/// Keys walked side by side: enough to fill the AES units, and few enough for the first-level cache.
const BATCH: usize = 128;
/// A node's children are its hashes with tweaks 0 and 1.
const VALUES_TWEAK: u64 = 2;

/// A block's low half, then its high one.
type Halves = [u64; 2];

/// The kind of a set of gates.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Shape {
    pub ring: Ring,
    /// Whether outputs add up modulo 2³², rather than being XOR shares.
    pub additive: bool,
}

/// The part of the keys that both parties get. Within a batch it runs level by level.
pub(crate) struct Corrections {
    /// For each level and then the leaf. The lowest bit corrects the left child's.
    pub nodes: Secret<u128>,
    /// For each key, a bit per level that corrects the right child's lowest.
    pub right_bits: Secret<u64>,
    pub values: Secret<u32>,
}

/// All ones if the lowest bit is set.
#[inline(always)]
pub(crate) fn spread(bit: u128) -> u128 {
    (bit & 1).wrapping_neg()
}

/// `-value` if the lowest bit of `bit` is set, and otherwise `value`, without a branch.
#[inline(always)]
fn negate_if(bit: u32, value: u32) -> u32 {
    (value ^ (bit & 1).wrapping_neg()).wrapping_add(bit & 1)
}

/// What is hashed for a node: its seed, with a tweak in place of the two lowest bits.
#[inline(always)]
fn input(node: u128, tweak: u128) -> u128 {
    node & !3 | tweak
}

/// One of a block's four 32-bit lanes.
#[inline(always)]
fn lane(block: u128, index: u64) -> u32 {
    ((block >> (64 * (index >> 1 & 1))) as u64 >> (32 * (index & 1))) as u32
}

impl Shape {
    fn leaf_bits(self) -> u32 {
        if self.additive { 2 } else { 7 }
    }

    fn levels(self) -> usize {
        (self.ring.bits - 1 - self.leaf_bits()) as usize
    }

    /// The bit of a value that steers a level.
    #[inline(always)]
    fn turn(self, value: u64, level: usize) -> u64 {
        value >> (self.ring.bits as usize - 2 - level) & 1
    }

    fn top(self, value: u64) -> u32 {
        (value >> (self.ring.bits - 1) & 1) as u32
    }

    pub fn blank(self, count: usize) -> Corrections {
        let values = Secret::zeroed(if self.additive {
            self.levels() * count
        } else {
            0
        });
        Corrections {
            nodes: Secret::zeroed((self.levels() + 1) * count),
            right_bits: Secret::zeroed(count),
            values,
        }
    }

    /// The size of one key's corrections.
    pub fn bytes(self) -> usize {
        16 * (self.levels() + 1) + 8 + if self.additive { 4 * self.levels() } else { 0 }
    }

    /// Keys for these masks, from each party's random roots. Also the second party's shares of the
    /// masks' top bits, given the first's.
    pub fn deal(
        self,
        masks: &[u64],
        roots: [&[u128]; 2],
        first_shares: &[u32],
    ) -> (Corrections, Secret<u32>) {
        let mut keys = self.blank(masks.len());
        let levels = self.levels();
        let tweaks = 2 + usize::from(self.additive);
        let mut buffer = Secret::<u128>::zeroed((2 + 2 * tweaks) * BATCH.min(masks.len()));
        let mut owed = Secret::<u32>::zeroed(BATCH.min(masks.len()));
        for (batch, masks) in masks.chunks(BATCH).enumerate() {
            let first = batch * BATCH;
            let count = masks.len();
            let (nodes, hashes) = buffer[..(2 + 2 * tweaks) * count].split_at_mut(2 * count);
            let nodes = nodes.as_chunks_mut::<2>().0;
            for (key, pair) in nodes.iter_mut().enumerate() {
                *pair = [roots[0][first + key] & !1, roots[1][first + key] | 1];
            }
            owed.fill(0);
            let payload = |mask: u64| 1u32.wrapping_sub(2 * self.top(mask));

            for level in 0..levels {
                for (hashes, pair) in hashes.chunks_exact_mut(2 * tweaks).zip(&*nodes) {
                    hashes.iter_mut().enumerate().for_each(|(index, hash)| {
                        *hash = input(pair[index & 1], index as u128 >> 1)
                    });
                }
                permute(hashes);
                let corrections = &mut keys.nodes[first * (levels + 1) + level * count..][..count];
                for (key, (hashes, pair)) in
                    hashes.chunks_exact(2 * tweaks).zip(&mut *nodes).enumerate()
                {
                    let hash = |tweak: usize, party: usize| {
                        hashes[2 * tweak + party] ^ input(pair[party], tweak as u128)
                    };
                    let turn = self.turn(masks[key], level);
                    let right = spread(turn.into());
                    let lefts = [hash(0, 0), hash(0, 1)];
                    let rights = [hash(1, 0), hash(1, 1)];
                    let left_gap = lefts[0] ^ lefts[1];
                    let right_gap = rights[0] ^ rights[1];
                    let seed = (left_gap & right | right_gap & !right) & !1;
                    let left_bit = (left_gap ^ !right) & 1;
                    let right_bit = (right_gap ^ right) & 1;
                    corrections[key] = seed | left_bit;
                    keys.right_bits[first + key] |= (right_bit as u64) << level;
                    if self.additive {
                        let gap =
                            |side: u64| lane(hash(2, 1), side).wrapping_sub(lane(hash(2, 0), side));
                        let wanted = gap(turn ^ 1)
                            .wrapping_sub(owed[key])
                            .wrapping_add(payload(masks[key]) & right as u32);
                        keys.values[first * levels + level * count + key] =
                            negate_if(pair[1] as u32, wanted);
                        owed[key] = owed[key].wrapping_sub(gap(turn)).wrapping_add(wanted);
                    }
                    let kept = seed | left_bit & !right | right_bit & right;
                    *pair = [0, 1].map(|party| {
                        lefts[party]
                            ^ (lefts[party] ^ rights[party]) & right
                            ^ kept & spread(pair[party])
                    });
                }
            }

            let leaves = &mut hashes[..2 * count];
            leaves
                .iter_mut()
                .zip(nodes.as_flattened())
                .for_each(|(leaf, &node)| *leaf = input(node, 0));
            permute(leaves);
            for (key, pair) in nodes.iter().enumerate() {
                let [first_leaf, second_leaf] =
                    [0, 1].map(|party| leaves[2 * key + party] ^ input(pair[party], 0));
                let below = masks[key] & ((1 << self.leaf_bits()) - 1);
                keys.nodes[first * (levels + 1) + levels * count + key] = if self.additive {
                    bytemuck::cast([0, 1, 2, 3].map(|index: u64| {
                        let wanted = payload(masks[key]) & (index.wrapping_sub(below) >> 32) as u32;
                        let gap = lane(second_leaf, index).wrapping_sub(lane(first_leaf, index));
                        negate_if(
                            pair[1] as u32,
                            gap.wrapping_sub(owed[key]).wrapping_add(wanted),
                        )
                    }))
                } else {
                    first_leaf ^ second_leaf ^ ((1 << below) - 1)
                };
            }
        }
        // A difference of 32-bit shares is an XOR share in its lowest bit too.
        let second_shares = Secret::from_fn(masks.len(), |key| {
            self.top(masks[key]).wrapping_sub(first_shares[key])
        });
        (keys, second_shares)
    }

    /// One party's shares of whether each masked value is at least zero. XOR shares are 0 or 1.
    pub fn evaluate(
        self,
        party: u32,
        keys: &Corrections,
        roots: &[u128],
        top_shares: &[u32],
        masked: &[u64],
    ) -> Secret<u32> {
        let mut outputs = Secret::zeroed(masked.len());
        let mut buffer = Secret::<u128>::zeroed(3 * BATCH.min(masked.len()));
        for (batch, (masked, sums)) in masked
            .chunks(BATCH)
            .zip(outputs.chunks_mut(BATCH))
            .enumerate()
        {
            let first = batch * BATCH;
            let count = masked.len();
            let (nodes, hashes) = buffer[..3 * count].split_at_mut(count);
            nodes
                .iter_mut()
                .zip(&roots[first..])
                .for_each(|(node, root)| *node = root & !1 | u128::from(party));
            if self.additive {
                self.descend::<true>(keys, first, masked, nodes, hashes, sums);
            } else {
                self.descend::<false>(keys, first, masked, nodes, &mut hashes[..count], sums);
            }

            let leaves = &mut hashes[..count];
            leaves
                .iter_mut()
                .zip(&*nodes)
                .for_each(|(leaf, &node)| *leaf = input(node, 0));
            permute(leaves);
            let corrections =
                &keys.nodes[first * (self.levels() + 1) + self.levels() * count..][..count];
            for key in 0..count {
                let leaf = leaves[key] ^ input(nodes[key], 0);
                let correction = corrections[key] & spread(nodes[key]);
                let place = masked[key];
                let flip = self.top(masked[key]) ^ 1;
                let top_share = top_shares[first + key];
                sums[key] = if self.additive {
                    let sum = sums[key]
                        .wrapping_add(lane(leaf, place))
                        .wrapping_add(lane(correction, place));
                    // The payload is 1 - 2·top(mask), so these are shares of top(mask) ⊕ less.
                    let either = negate_if(party, sum).wrapping_add(top_share);
                    // For a public bit f and any bit v, f ⊕ v = f + (1 - 2f)·v.
                    negate_if(flip, either).wrapping_add(party & flip)
                } else {
                    let less = sums[key] ^ ((leaf ^ correction) >> (place & 127)) as u32;
                    (less ^ top_share ^ party & flip) & 1
                };
            }
        }
        outputs
    }

    /// Takes a batch of nodes from their roots to their leaves. It works on halves of blocks,
    /// which vectorise across keys where 128-bit integers do not.
    fn descend<const ADDITIVE: bool>(
        self,
        keys: &Corrections,
        first: usize,
        masked: &[u64],
        nodes: &mut [u128],
        hashes: &mut [u128],
        sums: &mut [u32],
    ) {
        let count = masked.len();
        let levels = self.levels();
        let kernel = Kernel::best();
        let nodes: &mut [Halves] = bytemuck::cast_slice_mut(nodes);
        let right_bits = &keys.right_bits[first..][..count];
        for level in 0..levels {
            let (children, values) =
                bytemuck::cast_slice_mut::<_, Halves>(hashes).split_at_mut(count);
            let nodes = &mut *nodes;
            kernel.run(
                #[inline(always)]
                || {
                    for ((child, &[low, high]), &masked) in
                        children.iter_mut().zip(&*nodes).zip(masked)
                    {
                        *child = [low & !3 | self.turn(masked, level), high];
                    }
                    values
                        .iter_mut()
                        .zip(&*nodes)
                        .for_each(|(value, &[low, high])| *value = [low & !3 | VALUES_TWEAK, high]);
                },
            );
            permute(hashes);

            let (children, values) = bytemuck::cast_slice::<_, Halves>(hashes).split_at(count);
            let corrections: &[Halves] =
                bytemuck::cast_slice(&keys.nodes[first * (levels + 1) + level * count..][..count]);
            let sums = &mut *sums;
            kernel.run(
                #[inline(always)]
                move || {
                    let nodes = &mut nodes[..count];
                    let sums = &mut sums[..count];
                    let children = &children[..count];
                    let corrections = &corrections[..count];
                    let right_bits = &right_bits[..count];
                    if ADDITIVE {
                        let values = &values[..count];
                        let corrections = &keys.values[first * levels + level * count..][..count];
                        let masked = &masked[..count];
                        for key in 0..count {
                            let low = nodes[key][0];
                            let turn = self.turn(masked[key], level);
                            let value = ((values[key][0] ^ (low & !3 | VALUES_TWEAK))
                                >> (32 * turn)) as u32;
                            sums[key] = sums[key]
                                .wrapping_add(value)
                                .wrapping_add(corrections[key] & (low as u32 & 1).wrapping_neg());
                        }
                    }
                    for (key, &masked) in masked[..count].iter().enumerate() {
                        let [low, high] = nodes[key];
                        let turn = self.turn(masked, level);
                        let control = (low & 1).wrapping_neg();
                        let swap_bit = (corrections[key][0] ^ right_bits[key] >> level) & turn;
                        let next_low = children[key][0]
                            ^ (low & !3 | turn)
                            ^ (corrections[key][0] ^ swap_bit) & control;
                        nodes[key] = [
                            next_low,
                            children[key][1] ^ high ^ corrections[key][1] & control,
                        ];
                        if !ADDITIVE {
                            sums[key] ^= ((low ^ next_low) & (turn ^ 1)) as u32;
                        }
                    }
                },
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use veilmatch_kernels::Prg;

    use super::*;

    fn check(bits: u32, cases: &[(u64, u64)]) {
        let ring = Ring { bits };
        let mut rng = Prg::from_key(&[bits as u8; 16]);
        let (masks, masked): (Vec<u64>, Vec<u64>) = cases
            .iter()
            .map(|&(mask, value)| (mask, ring.cut(mask.wrapping_add(value))))
            .unzip();
        for additive in [false, true] {
            let shape = Shape { ring, additive };
            let roots = [(); 2].map(|()| rng.uniform(cases.len()));
            let first = rng.uniform(cases.len());
            let (keys, second) = shape.deal(&masks, [&roots[0], &roots[1]], &first);
            let outputs = [(0, &first), (1, &second)].map(|(party, shares)| {
                shape.evaluate(party, &keys, &roots[party as usize], shares, &masked)
            });
            for (key, &(mask, value)) in cases.iter().enumerate() {
                let opened = if additive {
                    outputs[0][key].wrapping_add(outputs[1][key])
                } else {
                    outputs[0][key] ^ outputs[1][key]
                };
                assert_eq!(
                    opened,
                    shape.top(value) ^ 1,
                    "value {value} under mask {mask}, {shape:?}"
                );
            }
        }
    }

    /// This includes the masks 2ⁿ⁻¹ and 2ⁿ - 1, for which the published gate is wrong.
    #[test]
    fn small_rings_are_right_for_every_mask_and_value() {
        for bits in 8..=10 {
            check(
                bits,
                &(0..1 << (2 * bits))
                    .map(|case| (case >> bits, case & ((1 << bits) - 1)))
                    .collect::<Vec<_>>(),
            );
        }
    }

    #[test]
    fn every_ring_is_right_wherever_the_paths_part() {
        for bits in 8..=64 {
            let half = 1u64 << (bits - 1);
            let masks = [
                &[0, 1, half - 1, half, half.wrapping_add(1), u64::MAX][..],
                &Prg::from_key(&[1; 16]).uniform(10),
            ]
            .concat();
            let values: Vec<u64> = (0..bits)
                .flat_map(|bit| [1 << bit, (1 << bit) - 1, u64::MAX << bit, !(1 << bit)])
                .collect();
            check(
                bits,
                &masks
                    .iter()
                    .flat_map(|&mask| values.iter().map(move |&value| (mask, value)))
                    .collect::<Vec<_>>(),
            );
        }
    }
}
