//! Joining what faces and irises say of each person and record. Nobody learns what either said.

use veilmatch_kernels::{Kernel, Secret};
use veilmatch_mpc::{Circuit, Error, Wire, XorShare};
use veilmatch_templates::face::Fuse;

use super::Sweep;

/// A kind that either side lacks gives a zero. So OR leaves it out, and AND is only for where both sides
/// have both kinds, which is public.
pub(super) fn fuse(
    wire: Wire<'_>,
    rule: Fuse,
    sweeps: &[Sweep<'_>],
    kinds: [Vec<XorShare>; 2],
) -> Result<Vec<XorShare>, Error> {
    let mut one_is_enough = Vec::new();
    for sweep in sweeps {
        for views in sweep.people {
            let parts = views[0].parts();
            let needs_both = rule == Fuse::Both && parts.face && parts.has_irises();
            one_is_enough.extend(sweep.blocks.iter().map(|block| match needs_both {
                true => !block.with_both_kinds(),
                false => u32::MAX,
            }));
        }
    }
    let [by_face, by_irises] = kinds;
    if one_is_enough.is_empty() {
        return Ok(by_face);
    }

    let joined = |rows: &[XorShare]| {
        let rows: Vec<&[u32]> = rows.iter().map(|row| &row[..]).collect();
        XorShare(Secret::concat(&rows))
    };
    let mut circuit = Circuit::new(wire, Kernel::best(), 0);
    let faces = circuit.gather(joined(&by_face))?;
    let irises = circuit.gather(joined(&by_irises))?;
    let fused = circuit.or_else_and(&one_is_enough, &faces, &irises)?;
    let fused = circuit.release(fused)?;

    let mut rest = &fused[..];
    let next_row = |row: &XorShare| {
        let words = rest.split_off(..row.len()).expect("each row has its words");
        XorShare(words.into())
    };
    Ok(by_face.iter().map(next_row).collect())
}
