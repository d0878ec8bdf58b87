//! Finding the cards, once for the process.

use std::collections::HashMap;
use std::ffi::CString;
use std::fmt;
use std::sync::{Arc, OnceLock};

use cudarc::driver::result::{self, DriverError, device, mem_pool, module, occupancy};
use cudarc::driver::sys::{
    self, CUdevice_attribute as Attribute, CUmemPool_attribute as PoolAttribute,
};
use veilmatch_kernels::device::Parcel;

use crate::Error;
use crate::compile::{compile, kernel_names, load_compiler};
use crate::memory::Finished;
use crate::queue::{Stream, THREADS};

/// The tensor-core and warp-sum instructions date from Ampere.
const LEAST_CAPABILITY: u32 = 80;
/// What resident tiles leave free for the chunks in flight, unless that is over half of the card.
const WORKING_BYTES: usize = 12 << 30;

/// A card with the kernels loaded.
pub struct Card {
    name: String,
    pub(crate) context: Context,
    /// Each with the blocks that fill the card. A kernel loops over whatever is left.
    pub(crate) kernels: HashMap<&'static str, (sys::CUfunction, usize)>,
    pool: sys::CUmemoryPool,
    /// Frees what has outlived its queue.
    pub(crate) home: Arc<Stream>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Context(pub sys::CUcontext);

// SAFETY: the driver's handles may be used from any thread, and these are never released.
unsafe impl Send for Context {}
unsafe impl Sync for Context {}
unsafe impl Send for Card {}
unsafe impl Sync for Card {}

/// Every card that `CUDA_VISIBLE_DEVICES` leaves, and at least one.
pub fn cards() -> Result<&'static [Card], Error> {
    static CARDS: OnceLock<Result<Vec<Card>, Error>> = OnceLock::new();
    CARDS.get_or_init(open_all).as_deref().map_err(Clone::clone)
}

fn open_all() -> Result<Vec<Card>, Error> {
    // SAFETY: this loads NVIDIA's library, whose initialisers are sound. cudarc panics without it.
    if !unsafe { sys::is_culib_present() } {
        return Err(Error::NoDriver);
    }
    let count = match result::init().and_then(|()| device::get_count()) {
        Ok(0)
        | Err(DriverError(
            sys::CUresult::CUDA_ERROR_NO_DEVICE | sys::CUresult::CUDA_ERROR_STUB_LIBRARY,
        )) => {
            return Err(Error::NoCard);
        }
        count => count?,
    };
    let mut version = 0;
    // SAFETY: it writes one integer.
    unsafe { sys::cuDriverGetVersion(&mut version) }.result()?;
    if version < 12_000 {
        return Err(Error::OldDriver);
    }
    load_compiler(version / 1000)?;
    let mut images = HashMap::new();
    (0..count)
        .map(|ordinal| Card::open(device::get(ordinal)?, &mut images))
        .collect()
}

impl Card {
    fn open(
        handle: sys::CUdevice,
        images: &mut HashMap<u32, Result<Vec<u8>, Error>>,
    ) -> Result<Self, Error> {
        let name = device::get_name(handle)?;
        // SAFETY: every handle comes from the driver, and the image from NVRTC.
        unsafe {
            let attribute = |which| device::get_attribute(handle, which).map(i32::cast_unsigned);
            let capability = 10
                * attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
                + attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
            if capability < LEAST_CAPABILITY {
                return Err(Error::OldCard(name));
            }
            let image = images
                .entry(capability)
                .or_insert_with(|| compile(capability));
            let image = image.as_ref().map_err(Error::clone)?;

            let context = Context(result::primary_ctx::retain(handle)?);
            result::ctx::set_current(context.0)?;
            let module = module::load_data(image.as_ptr().cast())?;
            let multiprocessors =
                attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as usize;
            let kernel = |name| {
                let function = module::get_function(module, CString::new(name).expect("a name"))?;
                let blocks =
                    occupancy::max_active_block_per_multiprocessor(function, THREADS as i32, 0)?;
                Ok((name, (function, blocks.max(1) as usize * multiprocessors)))
            };
            // Left alone, the pool would hand its memory back at every synchronisation.
            let pool = device::get_default_mem_pool(handle)?;
            let mut keep = u64::MAX;
            mem_pool::set_attribute(
                pool,
                PoolAttribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD,
                (&raw mut keep).cast(),
            )?;
            let kernels = kernel_names()
                .map(kernel)
                .collect::<Result<_, DriverError>>()?;
            Ok(Self {
                name,
                context,
                kernels,
                pool,
                home: Stream::new(context, None),
            })
        }
    }

    /// Whether a parcel is in this card's memory.
    pub fn holds(&self, parcel: &Parcel) -> bool {
        parcel
            .downcast_ref::<Finished>()
            .is_some_and(|words| words.is_on(self))
    }

    /// Whether more may stay on the card, given what every process has there. Its context must be current.
    pub(crate) fn has_room(&self) -> Result<bool, DriverError> {
        let pooled = |which| {
            let mut bytes = 0usize;
            // SAFETY: both attributes are 64-bit counts.
            unsafe { mem_pool::get_attribute(self.pool, which, (&raw mut bytes).cast()) }
                .map(|()| bytes)
        };
        let (free, total) = result::mem_get_info()?;
        let unused = pooled(PoolAttribute::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT)?
            .saturating_sub(pooled(PoolAttribute::CU_MEMPOOL_ATTR_USED_MEM_CURRENT)?);
        Ok(free + unused >= WORKING_BYTES.min(total / 2))
    }
}

impl fmt::Display for Card {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

impl fmt::Debug for Card {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
