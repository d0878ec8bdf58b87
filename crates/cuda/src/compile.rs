//! Compiling the kernels with NVRTC.

use std::ffi::{CStr, CString};

use cudarc::nvrtc::result::{self, NvrtcError};
use cudarc::nvrtc::sys;

const SOURCE: &str = concat!(
    include_str!("../kernels/common.cu"),
    include_str!("../kernels/prf.cu"),
    include_str!("../kernels/threshold.cu"),
    include_str!("../kernels/scan.cu"),
    include_str!("../kernels/seal.cu"),
);

/// The name of every kernel.
pub(crate) fn kernel_names() -> impl Iterator<Item = &'static str> {
    SOURCE.lines().filter_map(|line| Some(line.strip_prefix("KERNEL ")?.split_once('(')?.0))
}

/// The major version of the CUDA that NVRTC comes from. cudarc would panic without the library.
pub(crate) fn compiler_release() -> Result<i32, String> {
    let (mut major, mut minor) = (0, 0);
    // SAFETY: this loads NVIDIA's library, whose initialisers are sound, and it writes two integers.
    let found =
        unsafe { sys::is_culib_present() && sys::nvrtcVersion(&mut major, &mut minor).result().is_ok() };
    found.then_some(major).ok_or_else(|| "libnvrtc, of CUDA 12 or 13, is not on the library path".to_owned())
}

/// Machine code for cards of this compute capability, such as 90. It needs no card.
pub fn compile(capability: u32) -> Result<Vec<u8>, String> {
    compiler_release()?;
    let source = CString::new(SOURCE).expect("the source is text");
    let failed = |error: NvrtcError| format!("NVRTC failed with {:?}", error.0);
    let program = result::create_program(&source, Some(c"veilmatch.cu")).map_err(failed)?;
    // SAFETY: the program lives until the last line, and the image has the size that NVRTC asks for.
    unsafe {
        let build = || {
            result::compile_program(
                program,
                &[format!("--gpu-architecture=sm_{capability}"), "--std=c++20".to_owned()],
            )?;
            let mut size = 0;
            sys::nvrtcGetCUBINSize(program, &mut size).result()?;
            let mut image = vec![0u8; size];
            sys::nvrtcGetCUBIN(program, image.as_mut_ptr().cast()).result()?;
            Ok(image)
        };
        let image = build().map_err(|error| {
            let log = result::get_program_log(program).unwrap_or_default();
            let log = CStr::from_bytes_until_nul(bytemuck::cast_slice(&log)).unwrap_or_default();
            format!("{}: {}", failed(error), log.to_string_lossy())
        });
        result::destroy_program(program).map_err(failed)?;
        image
    }
}
