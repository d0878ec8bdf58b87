//! Work that a card does in order.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::{Arc, OnceLock};

use cudarc::driver::result::{self, DriverError, stream};
use cudarc::driver::sys::{self, CUresult, CUstream};

use crate::Error;
use crate::card::{Card, Context};

/// As the kernels have it.
pub(crate) const THREADS: usize = 256;

pub(crate) struct Stream {
    pub context: Context,
    raw: CUstream,
    failure: OnceLock<DriverError>,
}

// SAFETY: the driver lets any thread use a stream.
unsafe impl Send for Stream {}
unsafe impl Sync for Stream {}

impl Stream {
    pub fn new(context: Context) -> Arc<Self> {
        let mut new = Self {
            context,
            raw: null_mut(),
            failure: OnceLock::new(),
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
            stream: Stream::new(card.context),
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
    /// `parameters` are the kernel's others, and its accesses stay within live buffers of this card.
    pub(crate) unsafe fn launch(&self, kernel: &str, items: usize, parameters: &[u64]) {
        let (function, most_blocks) = self.card.kernels[kernel];
        let blocks = items.div_ceil(THREADS).clamp(1, most_blocks);
        let count = items as u64;
        let pointers = std::iter::once(&count)
            .chain(parameters)
            .map(|value| std::ptr::from_ref(value).cast_mut().cast());
        let mut pointers: Vec<*mut c_void> = pointers.chain([null_mut()]).collect();
        let grid = (blocks as u32, 1, 1);
        let block = (THREADS as u32, 1, 1);
        // SAFETY: the caller's promise. The driver copies the parameters before it returns.
        self.stream.call(|raw| unsafe {
            result::launch_kernel(function, grid, block, 0, raw, &mut pointers)
        });
    }
}

impl Drop for Queue {
    /// Its kernels may be reading parcels, which their owners are then free to drop.
    fn drop(&mut self) {
        self.finish().ok();
    }
}
