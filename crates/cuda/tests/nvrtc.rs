//! The kernels compile with NVIDIA's own compiler, which needs no card.

#[test]
#[ignore = "needs NVRTC, which .ci/run installs"]
fn every_kernel_compiles_for_ampere_and_hopper() {
    for capability in [80, 90] {
        let image = veilmatch_cuda::compile(capability).unwrap_or_else(|log| panic!("{log}"));
        assert!(image.starts_with(b"\x7fELF"));
        for name in ["uniform", "planes", "place_sums", "sums", "poly_tag"] {
            let section = format!(".text.{name}\0");
            assert!(
                image
                    .windows(section.len())
                    .any(|window| window == section.as_bytes()),
                "{name}"
            );
        }
    }
}
