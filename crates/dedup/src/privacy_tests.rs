pub(crate) fn sabotage<T: bytemuck::Pod>(
    _: crate::PartyId,
    pad: veilmatch_kernels::Secret<T>,
) -> veilmatch_kernels::Secret<T> {
    pad
}
