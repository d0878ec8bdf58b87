//! The baseline's dot products: Shamir sharing over ℤ₂¹⁶\[X\]/(X² - X - 1), two bits to an element.

use veilmatch_dedup::PartyId;
use veilmatch_kernels::{Kernel, Prg};

type Element = [u16; 2];

const POINTS: [Element; 3] = [[1, 0], [0, 1], [1, 1]];

fn mul([a, b]: Element, [c, d]: Element) -> Element {
    let square_term = b.wrapping_mul(d);
    [
        a.wrapping_mul(c).wrapping_add(square_term),
        a.wrapping_mul(d)
            .wrapping_add(b.wrapping_mul(c))
            .wrapping_add(square_term),
    ]
}

/// The units form a group of order 3·2³⁰, so this is the power one less.
fn inverse(unit: Element) -> Element {
    (0..32).rev().fold([1, 0], |power, bit| {
        mul(mul(power, power), if bit == 30 { [1, 0] } else { unit })
    })
}

fn lagrange(me: PartyId) -> Element {
    let own = POINTS[me.index()];
    me.peers()
        .into_iter()
        .map(|peer| POINTS[peer.index()])
        .fold([1, 0], |product, point| {
            mul(
                product,
                mul(
                    point,
                    inverse([0, 1].map(|i| point[i].wrapping_sub(own[i]))),
                ),
            )
        })
}

/// Each party's share of a vector of even length.
pub(super) fn share(values: &[u16], rng: &mut Prg) -> [Vec<u16>; 3] {
    let slopes = rng.uniform::<Element>(values.len() / 2);
    POINTS.map(|point| {
        let offsets = slopes.iter().flat_map(|&slope| mul(slope, point));
        values
            .iter()
            .zip(offsets)
            .map(|(value, offset)| value.wrapping_add(offset))
            .collect()
    })
}

/// Additive shares of each record's dot product with each rotation of the query. A rotation moves
/// the query up by one of `offsets`.
pub(super) fn dot_products(
    kernel: Kernel,
    me: PartyId,
    query: &[u16],
    offsets: &[usize],
    records: &[Vec<u16>],
) -> Vec<u16> {
    let weight = lagrange(me);
    let twice: Vec<u16> = query
        .as_chunks()
        .0
        .iter()
        .flat_map(|&element| mul(element, weight))
        .collect::<Vec<_>>()
        .repeat(2);
    let mut products = Vec::with_capacity(records.len() * offsets.len());
    for record in records {
        // Four rotations share each load of the record.
        for offsets in offsets.chunks(4) {
            let rotations = [0, 1, 2, 3]
                .map(|i| &twice[query.len() - offsets[i % offsets.len()]..][..record.len()]);
            let sums = kernel.run(
                #[inline(always)]
                || {
                    let [a, b, c, d] = rotations;
                    let mut w = 0u16;
                    let mut x = 0u16;
                    let mut y = 0u16;
                    let mut z = 0u16;
                    for (i, &stored) in record.iter().enumerate() {
                        w = w.wrapping_add(a[i].wrapping_mul(stored));
                        x = x.wrapping_add(b[i].wrapping_mul(stored));
                        y = y.wrapping_add(c[i].wrapping_mul(stored));
                        z = z.wrapping_add(d[i].wrapping_mul(stored));
                    }
                    [w, x, y, z]
                },
            );
            products.extend(&sums[..offsets.len()]);
        }
    }
    products
}
