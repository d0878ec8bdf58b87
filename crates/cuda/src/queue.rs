//! Work that a card does in order.

use std::ffi::c_void;
use std::ptr::{null_mut, without_provenance_mut};
use std::sync::{Arc, OnceLock};

use cudarc::driver::result::{self, DriverError, stream};
use cudarc::driver::sys::{self, CUresult, CUstream};
use veilmatch_kernels::Secret;

use crate::Error;
use crate::card::{Card, Context};
use crate::memory::Spares;

/// As the kernels have it.
pub(crate) const THREADS: usize = 256;

pub(crate) struct Stream {
    pub context: Context,
    raw: CUstream,
    failure: OnceLock<DriverError>,
    /// None if its buffers are wiped and freed as soon as they are dropped.
    pub spares: Option<Spares>,
}

// SAFETY: the driver lets any thread use a stream.
unsafe impl Send for Stream {}
unsafe impl Sync for Stream {}

impl Stream {
    pub fn new(context: Context, spares: Option<Spares>) -> Arc<Self> {
        let mut new = Self {
            context,
            raw: null_mut(),
            failure: OnceLock::new(),
            spares,
        };
        new.raw = new
            .call(|_| stream::create(stream::StreamKind::NonBlocking))
            .unwrap_or(null_mut());
        Arc::new(new)
    }

    /// Calls the driver, unless an earlier call has failed.
    pub fn call<T>(&self, call: impl FnOnce(CUstream) -> Result<T, DriverError>) -> Option<T> {
        if self.failure.get().is_some() {
            return None;
        }
        self.call_anyway(call)
    }

    pub fn call_anyway<T>(
        &self,
        call: impl FnOnce(CUstream) -> Result<T, DriverError>,
    ) -> Option<T> {
        // SAFETY: the context is never released.
        let outcome =
            unsafe { result::ctx::set_current(self.context.0) }.and_then(|()| call(self.raw));
        outcome.map_err(|error| self.failure.set(error)).ok()
    }

    fn finish(&self) -> Result<(), Error> {
        // SAFETY: the stream lives as long as `self`.
        self.call_anyway(|raw| unsafe { stream::synchronize(raw) });
        self.check()
    }

    fn check(&self) -> Result<(), Error> {
        match self.failure.get() {
            Some(&failure) => Err(failure.into()),
            None => Ok(()),
        }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.free_spares();
        if !self.raw.is_null() {
            // SAFETY: this is its last use. The driver finishes what is queued.
            self.call_anyway(|raw| unsafe { stream::destroy(raw) });
        }
    }
}

/// A line of work on one card. Different queues' copies and kernels overlap.
pub struct Queue {
    pub(crate) card: &'static Card,
    pub(crate) stream: Arc<Stream>,
}

impl Queue {
    /// An empty queue.
    pub fn new(card: &'static Card) -> Self {
        Self {
            card,
            stream: Stream::new(card.context, None),
        }
    }

    /// A queue for one chunk. Its rounds use each other's memory again, which is wiped when it ends.
    pub(crate) fn for_chunk(card: &'static Card) -> Self {
        Self {
            card,
            stream: Stream::new(card.context, Some(Spares::default())),
        }
    }

    /// Waits for everything so far, and says whether any of it failed.
    pub(crate) fn finish(&self) -> Result<(), Error> {
        self.stream.finish()
    }

    /// Whether everything so far is done, without waiting.
    pub(crate) fn is_idle(&self) -> Result<bool, Error> {
        // SAFETY: the stream lives as long as `self`.
        let is_idle = self
            .stream
            .call(|raw| match unsafe { sys::cuStreamQuery(raw) } {
                CUresult::CUDA_ERROR_NOT_READY => Ok(false),
                status => status.result().map(|()| true),
            });
        self.stream.check()?;
        Ok(is_idle == Some(true))
    }

    /// Queues a kernel, whose first parameter is the number of `items` that it loops over.
    ///
    /// # Safety
    /// `parameters` are the kernel's others, with each struct's fields in turn. Its accesses stay within
    /// live buffers of this card.
    pub(crate) unsafe fn launch(&self, kernel: &str, items: usize, parameters: &[u64]) {
        let (function, most_blocks) = self.card.kernels[kernel];
        let blocks = items.div_ceil(THREADS).clamp(1, most_blocks);
        // Some parameters are keys.
        let mut words = Secret::concat(&[&[items as u64], parameters]);
        let mut bytes = size_of_val(&*words);
        let mut extra = [
            without_provenance_mut(sys::CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT as usize),
            words.as_mut_ptr().cast(),
            without_provenance_mut(sys::CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT as usize),
            (&raw mut bytes).cast(),
            null_mut::<c_void>(),
        ];
        // SAFETY: the caller's promise. The driver copies the parameters before it returns.
        self.stream.call(|raw| unsafe {
            sys::cuLaunchKernel(
                function,
                blocks as u32,
                1,
                1,
                THREADS as u32,
                1,
                1,
                0,
                raw,
                null_mut(),
                extra.as_mut_ptr(),
            )
            .result()
        });
    }
}

impl Drop for Queue {
    /// Its kernels may be reading parcels, which their owners are then free to drop.
    fn drop(&mut self) {
        self.finish().ok();
    }
}
