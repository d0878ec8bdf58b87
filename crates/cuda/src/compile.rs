//! Compiling the kernels with NVRTC.

use std::ffi::{CStr, CString};

use cudarc::nvrtc::result::{self, NvrtcError};
use cudarc::nvrtc::sys;

use crate::Error;

const SOURCE: &str = concat!(
    include_str!("../kernels/common.cu"),
    include_str!("../kernels/prf.cu"),
    include_str!("../kernels/threshold.cu"),
    include_str!("../kernels/scan.cu"),
    include_str!("../kernels/seal.cu"),
);

/// The name of every kernel.
pub(crate) fn kernel_names() -> impl Iterator<Item = &'static str> {
    SOURCE
        .lines()
        .filter_map(|line| Some(line.strip_prefix("KERNEL ")?.split_once('(')?.0))
}

/// The major version of the CUDA that NVRTC comes from. cudarc would panic without the library.
pub(crate) fn compiler_release() -> Result<i32, Error> {
    let mut major = 0;
    let mut minor = 0;
    // SAFETY: this loads NVIDIA's library, whose initialisers are sound, and it writes two integers.
    let found = unsafe {
        sys::is_culib_present() && sys::nvrtcVersion(&mut major, &mut minor).result().is_ok()
    };
    if found {
        Ok(major)
    } else {
        Err(Error::NoCompiler)
    }
}

/// Machine code for cards of this compute capability, such as 90. It needs no card.
pub fn compile(capability: u32) -> Result<Vec<u8>, Error> {
    compiler_release()?;
    let source = CString::new(SOURCE).expect("the source is text");
    let failed = |source: NvrtcError| Error::Compiler {
        source,
        log: String::new(),
    };
    let program = result::create_program(&source, Some(c"veilmatch.cu")).map_err(failed)?;
    // SAFETY: the program lives until the last line, and the image has the size that NVRTC asks for.
    unsafe {
        let build = || {
            result::compile_program(
                program,
                &[
                    format!("--gpu-architecture=sm_{capability}"),
                    "--std=c++20".to_owned(),
                ],
            )?;
            let mut size = 0;
            sys::nvrtcGetCUBINSize(program, &mut size).result()?;
            let mut image = vec![0u8; size];
            sys::nvrtcGetCUBIN(program, image.as_mut_ptr().cast()).result()?;
            Ok(image)
        };
        let image = build().map_err(|source| {
            let log = result::get_program_log(program).unwrap_or_default();
            let log = CStr::from_bytes_until_nul(bytemuck::cast_slice(&log)).unwrap_or_default();
            Error::Compiler {
                source,
                log: log.to_string_lossy().into_owned(),
            }
        });
        result::destroy_program(program).map_err(failed)?;
        image
    }
}
