//! What an envelope of version 2 holds: seeds that are sealed to each node, and masked bits for all.
//!
//! A node's seeds start with a word whose low three bits say whether there is a left eye, a right one and a
//! face, and with the name of the face's length and centre. Two seeds follow for each of the three, or zeros.

use veilmatch_dedup::{MaskedBits, Parameters, PersonShare, SEED_BYTES};
use veilmatch_kernels::Secret;
use veilmatch_node::encoding::Bytes;

#[cfg(feature = "server")]
use crate::packing::{Misfit, check_space};

const HEAD_BYTES: usize = 2 + 8;
const SEEDS_BYTES: usize = HEAD_BYTES + 3 * 2 * SEED_BYTES;
/// How long a node's seeds are, once sealed.
#[cfg(feature = "server")]
pub(super) const SEALED_BYTES: usize = SEEDS_BYTES + veilmatch_node::hybrid::OVERHEAD;

fn parts(share: &PersonShare) -> [Option<&MaskedBits>; 3] {
    let [left, right] = &share.masked_eyes;
    [left, right, &share.face].map(Option::as_ref)
}

pub(super) fn pack_seeds(parameters: &Parameters, share: &PersonShare) -> Secret<u8> {
    let mut bytes = Secret::<u8>::zeroed(SEEDS_BYTES);
    if let Some(rules) = parameters.faces().filter(|_| share.face.is_some()) {
        bytes[2..HEAD_BYTES].copy_from_slice(&rules.space().0);
    }
    for (index, part) in parts(share).into_iter().enumerate() {
        if let Some(MaskedBits { seeds, .. }) = part {
            bytes[0] |= 1 << index;
            bytes[HEAD_BYTES + index * seeds.len()..][..seeds.len()].copy_from_slice(seeds);
        }
    }
    bytes
}

/// Those of each part that there is, in turn.
pub(super) fn masked_bits(share: &PersonShare) -> Bytes {
    let parts = parts(share).into_iter().flatten();
    Bytes(parts.flat_map(|part| part.masked.iter().copied()).collect())
}

/// How long the masked bits of each part are.
#[cfg(feature = "server")]
pub(super) fn part_sizes(parameters: &Parameters) -> [usize; 3] {
    let eye = parameters.masked_eye_len();
    [eye, eye, parameters.masked_face_len()]
}

#[cfg(feature = "server")]
pub(crate) fn unpack_masked(
    parameters: &Parameters,
    seeds: &[u8],
    mut masked: &[u8],
) -> Result<PersonShare, Misfit> {
    let &[present @ 1..=7, 0, ..] = seeds else {
        return Err(Misfit::Size);
    };
    if seeds.len() != SEEDS_BYTES {
        return Err(Misfit::Size);
    }
    if present >> 2 == 1 {
        check_space(parameters, &seeds[2..HEAD_BYTES])?;
    }
    let mut parts = [None, None, None];
    let pairs = seeds[HEAD_BYTES..].chunks(2 * SEED_BYTES);
    for (index, (seeds, size)) in pairs.zip(part_sizes(parameters)).enumerate() {
        if present >> index & 1 == 1 {
            parts[index] = Some(MaskedBits {
                seeds: seeds.into(),
                masked: masked.split_off(..size).ok_or(Misfit::Size)?.into(),
            });
        }
    }
    if !masked.is_empty() {
        return Err(Misfit::Size);
    }
    let [left, right, face] = parts;
    Ok(PersonShare {
        eyes: [None, None],
        masked_eyes: [left, right],
        face,
    })
}
