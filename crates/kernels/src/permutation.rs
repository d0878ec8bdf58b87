//! AES under a fixed public key, as the random permutation that cheap hashes are built on.

use std::sync::LazyLock;

use aes::Aes128Enc;
use aes::cipher::{Array, BlockCipherEncrypt, KeyInit};

/// Permutes each block. Hundreds at a time run at the hardware's full rate.
pub fn permute(blocks: &mut [u128]) {
    static CIPHER: LazyLock<Aes128Enc> =
        LazyLock::new(|| Aes128Enc::new(b"veilmatch hash 1".into()));
    match Array::cast_slice_from_core_mut(bytemuck::cast_slice_mut::<_, [u8; 16]>(blocks)) {
        // Setting up the widest instructions costs more than a few blocks do.
        few @ ([_] | [_, _]) => few.iter_mut().for_each(|block| CIPHER.encrypt_block(block)),
        many => CIPHER.encrypt_blocks(many),
    }
}
