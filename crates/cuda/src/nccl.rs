//! Words from card to card, by NCCL.
//!
//! NCCL neither encrypts nor authenticates: send only what a [`crate::SealKey`] has sealed. It is
//! loaded here and not by cudarc, which does not look for the name that it is installed under.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use cudarc::driver::sys::CUstream;
use libloading::Library;
use veilmatch_kernels::device::Span;

use crate::libraries::load_nccl_from_pip;
use crate::{Buffer, CardSpan, Error, Queue};

const UINT32: c_int = 3;
/// How long one exchange may take before the network is taken for dead.
const PATIENCE: Duration = Duration::from_secs(60);

type Handle = *mut c_void;
type Transfer = unsafe extern "C" fn(u64, usize, c_int, c_int, Handle, CUstream) -> c_int;

/// What a communicator's members meet by. One of them makes it.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct CommunicatorId(pub [u32; 32]);

struct Nccl {
    unique_id: unsafe extern "C" fn(*mut CommunicatorId) -> c_int,
    init_rank: unsafe extern "C" fn(*mut Handle, c_int, CommunicatorId, c_int) -> c_int,
    group_start: unsafe extern "C" fn() -> c_int,
    group_end: unsafe extern "C" fn() -> c_int,
    send: Transfer,
    receive: Transfer,
    async_error: unsafe extern "C" fn(Handle, *mut c_int) -> c_int,
    abort: unsafe extern "C" fn(Handle) -> c_int,
    _library: Library,
}

fn nccl() -> Result<&'static Nccl, Error> {
    // SAFETY: the types are those of nccl.h, and the library stays loaded.
    static NCCL: LazyLock<Result<Nccl, Arc<libloading::Error>>> = LazyLock::new(|| unsafe {
        let open = || Library::new("libnccl.so.2");
        let library = open().or_else(|_| {
            load_nccl_from_pip();
            open()
        })?;
        Ok(Nccl {
            unique_id: *library.get("ncclGetUniqueId")?,
            init_rank: *library.get("ncclCommInitRank")?,
            group_start: *library.get("ncclGroupStart")?,
            group_end: *library.get("ncclGroupEnd")?,
            send: *library.get("ncclSend")?,
            receive: *library.get("ncclRecv")?,
            async_error: *library.get("ncclCommGetAsyncError")?,
            abort: *library.get("ncclCommAbort")?,
            _library: library,
        })
    });
    NCCL.as_ref().map_err(|error| Error::NoNccl(error.clone()))
}

fn check(status: c_int) -> Result<(), Error> {
    if status == 0 {
        Ok(())
    } else {
        Err(Error::Nccl(status))
    }
}

impl CommunicatorId {
    /// A new id, on which this process listens.
    pub fn new() -> Result<Self, Error> {
        let mut id = Self([0; 32]);
        // SAFETY: it writes one id.
        check(unsafe { (nccl()?.unique_id)(&mut id) }).map(|()| id)
    }
}

/// One card's membership of a communicator. A card may have only one, used by one thread: NCCL's
/// transfers block the card, and those of two communicators can wait for each other.
pub struct Communicator {
    nccl: &'static Nccl,
    handle: Handle,
}

impl Communicator {
    /// Fails if NCCL is not installed.
    pub fn check_library() -> Result<(), Error> {
        nccl().map(drop)
    }

    /// Waits, for as long as it takes, until all `ranks` members have joined.
    pub fn join(
        queue: &Queue,
        id: CommunicatorId,
        rank: usize,
        ranks: usize,
    ) -> Result<Self, Error> {
        let mut joined = Self {
            nccl: nccl()?,
            handle: null_mut(),
        };
        // SAFETY: it writes one handle, for the card whose context the call makes current.
        let status = queue.stream.call(|_| {
            Ok(unsafe {
                (joined.nccl.init_rank)(&mut joined.handle, ranks as c_int, id, rank as c_int)
            })
        });
        queue.finish()?;
        status.map_or(Ok(()), check).map(|()| joined)
    }

    /// Sends some words and receives others, each by rank. Every member must give the other side of
    /// each transfer, in the same order. `go_on` is asked meanwhile, and a failure ends the membership.
    pub fn exchange(
        self,
        queue: &Queue,
        sends: &[(usize, &CardSpan)],
        receives: &[(usize, usize)],
        go_on: impl Fn() -> Result<(), veilmatch_dedup::Error>,
    ) -> Result<(Self, Vec<Buffer>), Error> {
        let received: Vec<Buffer> = receives
            .iter()
            .map(|&(_, words)| queue.allocate(words))
            .collect();
        // Declared after the buffers, so that on failure the transfers are aborted before those go.
        let member = self;
        let outgoing = sends
            .iter()
            .map(|&(rank, words)| (member.nccl.send, rank, words));
        let incoming = receives
            .iter()
            .zip(&received)
            .map(|(&(rank, _), words)| (member.nccl.receive, rank, &**words));
        // SAFETY: each span is this long, and is borrowed until the transfers are over or aborted.
        let started = queue.stream.call(|stream| unsafe {
            let queued = check((member.nccl.group_start)()).and_then(|()| {
                outgoing
                    .chain(incoming)
                    .try_for_each(|(transfer, rank, words)| {
                        check(transfer(
                            words.address(),
                            words.words(),
                            UINT32,
                            rank as c_int,
                            member.handle,
                            stream,
                        ))
                    })
            });
            Ok(queued.and(check((member.nccl.group_end)())))
        });
        started.transpose()?;

        let deadline = Instant::now() + PATIENCE;
        while !queue.is_idle()? {
            let mut status = 0;
            // SAFETY: it writes one integer.
            check(unsafe { (member.nccl.async_error)(member.handle, &mut status) })
                .and(check(status))?;
            go_on().map_err(Error::LinkClosed)?;
            if Instant::now() > deadline {
                return Err(Error::NcclStalled(PATIENCE.as_secs()));
            }
            std::thread::yield_now();
        }
        Ok((member, received))
    }
}

impl Drop for Communicator {
    fn drop(&mut self) {
        if !self.handle.is_null() {
            // SAFETY: this is the handle's last use.
            unsafe { (self.nccl.abort)(self.handle) };
        }
    }
}
