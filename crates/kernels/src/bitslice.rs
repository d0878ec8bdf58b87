//! Turning words into bit planes.

/// Transposes `N` matrices of 32 by 32 bits side by side: afterwards bit `j` of `rows[i][n]` is
/// what bit `i` of `rows[j][n]` was. No bit leaves its lane, so this vectorises on any back end.
#[inline(always)]
pub fn transpose<const N: usize>(rows: &mut [[u32; N]; 32]) {
    swap_blocks::<N, 16>(rows, 0x0000_ffff);
    swap_blocks::<N, 8>(rows, 0x00ff_00ff);
    swap_blocks::<N, 4>(rows, 0x0f0f_0f0f);
    swap_blocks::<N, 2>(rows, 0x3333_3333);
    swap_blocks::<N, 1>(rows, 0x5555_5555);
}

#[inline(always)]
fn swap_blocks<const N: usize, const SIZE: usize>(rows: &mut [[u32; N]; 32], mask: u32) {
    for block in rows.chunks_exact_mut(2 * SIZE) {
        let (upper, lower) = block.split_at_mut(SIZE);
        for (upper, lower) in upper
            .as_flattened_mut()
            .iter_mut()
            .zip(lower.as_flattened_mut())
        {
            let difference = (*upper >> SIZE ^ *lower) & mask;
            *upper ^= difference << SIZE;
            *lower ^= difference;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Kernel, Prg};

    #[test]
    fn every_bit_moves_to_its_mirror_place() {
        let before = Prg::from_key(&[2; 16]).uniform::<[[u32; 32]; 32]>(1)[0];
        for kernel in Kernel::available() {
            let mut after = before;
            kernel.run(
                #[inline(always)]
                || transpose(&mut after),
            );
            for (i, j, lane) in (0..32 * 32 * 32).map(|n| (n % 32, n / 32 % 32, n / 1024)) {
                assert_eq!(after[i][lane] >> j & 1, before[j][lane] >> i & 1);
            }
        }
    }
}
