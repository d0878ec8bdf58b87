//! Loading NVIDIA's libraries from where pip puts them, which is on no library path.

use std::mem::forget;
use std::path::{self, Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::{env, fs};

use libloading::Library;

/// The newest CUDA whose compiler is looked for.
pub(crate) const NEWEST_RELEASE: i32 = COMPILERS[0].0;
/// For each release of CUDA, newest first, the folder of its compiler within the `nvidia` package.
const COMPILERS: [(i32, &str); 2] = [(13, "cu13/lib"), (12, "cuda_nvrtc/lib")];

/// Prints the folders of the `nvidia` package. It imports none of its code.
const QUESTION: &str = "
import importlib.util
print(*importlib.util.find_spec('nvidia').submodule_search_locations, sep='\\n')";

/// The folders of the `nvidia` package: first for a Python beside this program, then for the one on `PATH`.
static PACKAGE_FOLDERS: LazyLock<Vec<PathBuf>> = LazyLock::new(|| {
    let mut folders = Vec::new();
    if let Some(python) = python_beside_program() {
        folders.extend(package_folders(python));
    }
    folders.extend(package_folders("python3".into()));
    folders
});

/// This finds a virtual environment that has not been activated. The path of the running file would
/// not: it leads through the environment's links to the system's Python.
fn python_beside_program() -> Option<PathBuf> {
    let program = PathBuf::from(env::args_os().next()?);
    // A bare name was found on `PATH`, and says nothing of the working folder.
    if program.components().count() < 2 {
        return None;
    }
    path::absolute(program.with_file_name("python3")).ok()
}

/// None if there is no such Python, or it has no such package.
fn package_folders(python: PathBuf) -> Vec<PathBuf> {
    // Python also looks in its working folder, where anyone's files may lie.
    let answer = Command::new(python)
        .args(["-c", QUESTION])
        .current_dir("/")
        .stdin(Stdio::null())
        .output();
    let Ok(answer) = answer else {
        return Vec::new();
    };
    let lines = String::from_utf8_lossy(&answer.stdout);
    lines.lines().map(PathBuf::from).collect()
}

/// Loads for good each library in `folder` whose name starts so, and says whether there was any. A
/// later request for a bare name then finds it.
fn load(folder: &Path, prefix: &str) -> bool {
    let mut found = false;
    for file in fs::read_dir(folder).into_iter().flatten().flatten() {
        if file.file_name().to_string_lossy().starts_with(prefix) {
            // SAFETY: these are NVIDIA's libraries, whose initialisers are sound.
            found |= unsafe { Library::new(file.path()) }.map(forget).is_ok();
        }
    }
    found
}

/// Loads pip's newest NVRTC, if it has one, whose code a driver for this release can run.
pub(crate) fn load_compiler_from_pip(driver_release: i32) {
    for package in &*PACKAGE_FOLDERS {
        for (release, folder) in COMPILERS {
            let folder = package.join(folder);
            if release <= driver_release && load(&folder, "libnvrtc.so") {
                // NVRTC asks for this one by its bare name, when it compiles.
                load(&folder, "libnvrtc-builtins.so");
                return;
            }
        }
    }
}

/// Loads pip's NCCL, if it has one.
pub(crate) fn load_nccl_from_pip() {
    for package in &*PACKAGE_FOLDERS {
        if load(&package.join("nccl/lib"), "libnccl.so") {
            return;
        }
    }
}
