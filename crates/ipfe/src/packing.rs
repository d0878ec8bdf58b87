//! Residues in 27 bits each.

use veilmatch_kernels::Secret;

const BITS: usize = 27;

pub(crate) fn packed_len(count: usize) -> usize {
    (count * BITS).div_ceil(8)
}

/// Eight residues make 27 bytes, so the count is a multiple of eight.
pub(crate) fn pack(residues: &[u32]) -> Secret<u8> {
    let mut bytes = Secret::zeroed(packed_len(residues.len()));
    for (bytes, residues) in bytes
        .as_chunks_mut::<BITS>()
        .0
        .iter_mut()
        .zip(residues.as_chunks::<8>().0)
    {
        for (index, &residue) in residues.iter().enumerate() {
            let shifted = (u64::from(residue) << (index * BITS % 8)).to_le_bytes();
            bytes[index * BITS / 8..]
                .iter_mut()
                .zip(shifted)
                .for_each(|(byte, part)| *byte |= part);
        }
    }
    bytes
}

pub(crate) fn unpack(bytes: &[u8]) -> Secret<u32> {
    Secret::from_fn(bytes.len() * 8 / BITS, |index| {
        let window = bytes[index * BITS / 8..]
            .iter()
            .take(5)
            .rfold(0u64, |window, &byte| window << 8 | u64::from(byte));
        (window >> (index * BITS % 8)) as u32 & ((1 << BITS) - 1)
    })
}
