//! Compiling the kernels with NVRTC.

use std::ffi::{CStr, CString};

use cudarc::nvrtc::result::{self, NvrtcError};
use cudarc::nvrtc::sys;

use crate::Error;
use crate::libraries::{NEWEST_RELEASE, load_compiler_from_pip};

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

/// Loads an NVRTC that is no newer than the driver: the library path's, or else pip's.
pub(crate) fn load_compiler(driver_release: i32) -> Result<(), Error> {
    // SAFETY: this loads NVIDIA's library, whose initialisers are sound. cudarc would panic without it.
    let is_present = || unsafe { sys::is_culib_present() };
    if !is_present() {
        load_compiler_from_pip(driver_release);
    }
    let mut release = 0;
    let mut minor = 0;
    // SAFETY: it writes two integers.
    if !is_present()
        || unsafe { sys::nvrtcVersion(&mut release, &mut minor) }
            .result()
            .is_err()
    {
        return Err(Error::NoCompiler(driver_release.min(NEWEST_RELEASE)));
    }
    if release > driver_release {
        return Err(Error::NewerCompiler(release));
    }
    Ok(())
}

/// Machine code for cards of this compute capability, such as 90. It needs no card.
pub fn compile(capability: u32) -> Result<Vec<u8>, Error> {
    load_compiler(NEWEST_RELEASE)?;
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
