//! CUDA's libraries, emulated on the host from the kernels' own source.

use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

static FOLDER: LazyLock<&Path> = LazyLock::new(|| {
    let folder = Path::new(concat!(env!("CARGO_TARGET_TMPDIR"), "/cuda-emulator"));
    std::fs::remove_dir_all(folder).ok();
    std::fs::create_dir_all(folder).unwrap();
    // Its fibres jump between stacks, which the two hardening options would take for an attack.
    let built = Command::new("c++")
        .args([
            "-std=c++23",
            "-O3",
            "-shared",
            "-fPIC",
            "-pthread",
            "-Wl,-Bsymbolic",
            "-U_FORTIFY_SOURCE",
            "-fcf-protection=none",
        ])
        .arg(concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/../cuda/emulator/libraries.cpp"
        ))
        .args(["-ldl", "-o"])
        .arg(folder.join("libcuda.so"))
        .status();
    assert!(built.expect("these tests need a C++ compiler").success());
    for name in ["libnvrtc.so", "libnccl.so.2"] {
        std::os::unix::fs::symlink("libcuda.so", folder.join(name)).unwrap();
    }
    folder
});

/// The command with emulated cards, and settings such as `CARDS=2`.
pub fn emulated(mut command: Command, settings: &str) -> Command {
    let settings = settings
        .split_whitespace()
        .map(|setting| setting.split_once('=').unwrap());
    command
        .env("LD_LIBRARY_PATH", *FOLDER)
        .envs(settings.map(|(name, value)| (format!("EMULATED_{name}"), value)));
    command
}
