//! A share's eyes as bytes, for envelopes, stores and shards.

#[cfg(feature = "server")]
use veilmatch_dedup::Parameters;
use veilmatch_dedup::ShamirShare;
use veilmatch_kernels::Secret;

/// After `prefix`, a word whose low two bits say which eyes there are, then their residues, low byte first.
pub(crate) fn pack_eyes(prefix: &[u8], eyes: &[Option<ShamirShare>; 2]) -> Secret<u8> {
    let [left, right] = eyes
        .each_ref()
        .map(|eye| eye.as_deref().map_or(&[][..], Secret::view));
    let present = u8::from(eyes[0].is_some()) | u8::from(eyes[1].is_some()) << 1;
    Secret::concat(&[prefix, &[present, 0], left, right])
}

#[cfg(feature = "server")]
pub(crate) fn unpack_eyes(
    parameters: &Parameters,
    bytes: &[u8],
) -> Option<[Option<ShamirShare>; 2]> {
    let (&[present @ 1..=3, 0], mut rest) = bytes.split_first_chunk()? else {
        return None;
    };
    let size = size_of::<u16>() * parameters.share_len();
    if rest.len() != size * present.count_ones() as usize {
        return None;
    }
    let mut take_eye = |bit: u8| {
        if present & bit == 0 {
            return None;
        }
        rest.split_off(..size).map(ShamirShare::from_bytes)
    };
    Some([take_eye(1), take_eye(2)])
}
