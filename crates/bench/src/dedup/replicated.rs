//! The baseline's comparisons, on replicated shares: Algorithms 4 to 12 of Bloemen et al.

use std::array::from_fn;

use veilmatch_kernels::{LANES, transpose};
use veilmatch_mpc::{Error, Message, PartyId, Wire, XorShare};

/// Numbers are bit-sliced in blocks of this many.
pub(super) const BLOCK: usize = 32 * LANES;

/// This party's additive share, then the previous party's: numbers, or bits 32 to a word.
pub(super) type Shared = [Vec<u32>; 2];

pub(super) fn zip(x: &Shared, y: &Shared, f: impl Fn(u32, u32) -> u32) -> Shared {
    from_fn(|part| {
        x[part]
            .iter()
            .zip(&y[part])
            .map(|(&x, &y)| f(x, y))
            .collect()
    })
}

fn xor(x: &Shared, y: &Shared) -> Shared {
    zip(x, y, |x, y| x ^ y)
}

fn send_halves(wire: &Wire<'_>, to: PartyId, values: &[u16]) -> Result<(), Error> {
    wire.send(to, Message::from_bytes(bytemuck::cast_slice(values)))
}

fn widen(halves: &Message) -> Vec<u32> {
    halves
        .view::<u16>()
        .iter()
        .map(|&half| half.into())
        .collect()
}

/// Turns 16-bit additive shares into replicated ones, padded with zeros to whole blocks.
pub(super) fn reshare(wire: &mut Wire<'_>, mut own: Vec<u16>) -> Result<Shared, Error> {
    own.resize(own.len().next_multiple_of(BLOCK), 0);
    let [plus, minus] = wire.me().peers().map(|peer| wire.pad(peer, own.len() / 2));
    for ((value, plus), minus) in own.iter_mut().zip(plus.view()).zip(minus.view()) {
        *value = value.wrapping_add(*plus).wrapping_sub(*minus);
    }
    send_halves(wire, wire.me().next(), &own)?;
    let previous = wire.receive(wire.me().previous(), own.len() / 2)?;
    Ok([own.into_iter().map(u32::from).collect(), widen(&previous)])
}

fn and(wire: &mut Wire<'_>, x: &Shared, y: &Shared) -> Result<Shared, Error> {
    let mut own = XorShare(Message::from_fn(x[0].len(), |i| {
        x[0][i] & (y[0][i] ^ y[1][i]) ^ x[1][i] & y[0][i]
    }));
    wire.rerandomise(&mut own);
    wire.send(wire.me().next(), own.0.clone())?;
    Ok([
        own.to_vec(),
        wire.receive(wire.me().previous(), own.len())?.to_vec(),
    ])
}

fn majority(wire: &mut Wire<'_>, a: &Shared, b: &Shared, c: &Shared) -> Result<Shared, Error> {
    Ok(xor(&and(wire, &xor(a, c), &xor(b, c))?, c))
}

/// The lowest `count` bit planes of both shares, one plane after another.
fn bit_planes(numbers: &Shared, count: usize) -> Shared {
    numbers.each_ref().map(|numbers| {
        let mut blocks: Vec<[[u32; LANES]; 32]> = bytemuck::cast_slice(numbers).to_vec();
        blocks.iter_mut().for_each(transpose);
        (0..count)
            .flat_map(|bit| blocks.iter().flat_map(move |block| block[bit]))
            .collect()
    })
}

/// Adds the three shares' lowest `count` bits. Gives the two halves of the sum's next bit, neither
/// counting the shares' own bits there: the last full adder's carry, and the ripple's.
fn carries_into(
    wire: &mut Wire<'_>,
    planes: &Shared,
    count: usize,
    len: usize,
) -> Result<[Shared; 2], Error> {
    let low: Shared = planes
        .each_ref()
        .map(|planes| planes[..count * len].to_vec());
    // Each additive share is by itself a replicated sharing of its own bits.
    let owners = [wire.me(), wire.me().previous()];
    let [a, b, c] = PartyId::ALL.map(|owner| {
        from_fn(|part| {
            if owners[part] == owner {
                low[part].clone()
            } else {
                vec![0; count * len]
            }
        })
    });
    let carries = majority(wire, &a, &b, &c)?;
    let mut ripple = from_fn(|_| vec![0; len]);
    for bit in 1..count {
        ripple = majority(
            wire,
            &plane(&low, bit, len),
            &plane(&carries, bit - 1, len),
            &ripple,
        )?;
    }
    Ok([plane(&carries, count - 1, len), ripple])
}

fn plane(planes: &Shared, bit: usize, len: usize) -> Shared {
    planes
        .each_ref()
        .map(|planes| planes[bit * len..][..len].to_vec())
}

/// The top bit of `width`-bit numbers, in 2·width - 3 ANDs.
pub(super) fn sign(wire: &mut Wire<'_>, numbers: &Shared, width: usize) -> Result<Shared, Error> {
    let planes = bit_planes(numbers, width);
    let len = numbers[0].len() / 32;
    let [carry, ripple] = carries_into(wire, &planes, width - 1, len)?;
    Ok(xor(&plane(&planes, width - 1, len), &xor(&carry, &ripple)))
}

/// Shares modulo 2¹⁶ become shares modulo 2³², by taking off the two bits that their sum overflows.
pub(super) fn lift(wire: &mut Wire<'_>, numbers: &Shared) -> Result<Shared, Error> {
    let [carry, ripple] = carries_into(wire, &bit_planes(numbers, 16), 16, numbers[0].len() / 32)?;
    let low = xor(&carry, &ripple);
    let high = and(wire, &carry, &ripple)?;
    let overflow = zip(&inject(wire, &low)?, &inject(wire, &high)?, |low, high| {
        (low + 2 * high) << 16
    });
    Ok(zip(numbers, &overflow, u32::wrapping_sub))
}

/// Shared bits become 16-bit numbers, by a three-party oblivious transfer.
fn inject(wire: &mut Wire<'_>, bits: &Shared) -> Result<Shared, Error> {
    let [sender, receiver, helper] = PartyId::ALL;
    let count = 32 * bits[0].len();
    let bit = |part: usize, i: usize| {
        (bits[part][i / BLOCK * LANES + i % LANES] >> (i % BLOCK / LANES) & 1) as usize
    };
    let chosen = |pairs: &Message, part: usize| {
        (0..count)
            .map(|i| pairs.view::<[u16; 2]>()[i][bit(part, i)])
            .collect::<Vec<u16>>()
    };
    if wire.me() == sender {
        let shares = [receiver, helper].map(|peer| widen(&wire.pad(peer, count / 2)));
        let mut offers = wire.pad(helper, count);
        for (i, pair) in offers.view_mut::<[u16; 2]>().iter_mut().enumerate() {
            for (choice, offer) in pair.iter_mut().enumerate() {
                *offer ^= ((choice ^ bit(0, i) ^ bit(1, i)) as u16)
                    .wrapping_sub((shares[0][i] + shares[1][i]) as u16);
            }
        }
        wire.send(receiver, offers)?;
        Ok(shares)
    } else if wire.me() == receiver {
        let previous = widen(&wire.pad(sender, count / 2));
        let mut own = chosen(&wire.receive(sender, count)?, 0);
        let keys = wire.receive(helper, count / 2)?;
        own.iter_mut()
            .zip(keys.view::<u16>())
            .for_each(|(value, key)| *value ^= key);
        send_halves(wire, helper, &own)?;
        Ok([own.into_iter().map(u32::from).collect(), previous])
    } else {
        let own = widen(&wire.pad(sender, count / 2));
        let keys = chosen(&wire.pad(sender, count), 1);
        send_halves(wire, receiver, &keys)?;
        Ok([own, widen(&wire.receive(receiver, count / 2)?)])
    }
}

/// Opens the OR of all the bits.
pub(super) fn open_any(wire: &mut Wire<'_>, mut bits: Shared) -> Result<bool, Error> {
    let mut or = |x: &Shared, y: &Shared| Ok::<_, Error>(xor(&xor(x, y), &and(wire, x, y)?));
    while bits[0].len() > 1 {
        let half = bits[0].len().div_ceil(2);
        bits.iter_mut().for_each(|part| part.resize(2 * half, 0));
        bits = or(&plane(&bits, 0, half), &plane(&bits, 1, half))?;
    }
    for shift in [16, 8, 4, 2, 1] {
        bits = or(&bits, &zip(&bits, &bits, |word, _| word >> shift))?;
    }
    Ok(wire.open_bits(XorShare([bits[0][0] & 1][..].into()))?[0] == 1)
}
