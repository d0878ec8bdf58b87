//! The channel between the parties.

use std::any::Any;
use std::thread;

use veilmatch_kernels::Secret;
use veilmatch_kernels::device::Parcel;

use crate::{Error, PartyId};

/// What travels on a link: whole words, whose meaning is for the two ends to know.
pub type Message = Secret<u32>;

/// Names one of the conversations that run side by side on a link.
pub type Stream = u32;

/// One party's private, reliable channel to the other two. Each stream keeps its order.
pub trait Link<M = Message>: Sync {
    /// Sends without waiting for the peer to receive.
    fn send(&self, to: PartyId, stream: Stream, message: M) -> Result<(), Error>;

    /// Waits for the next message. One thread at a time waits on a stream.
    fn receive(&self, from: PartyId, stream: Stream) -> Result<M, Error>;

    /// Ends the link, so that nobody at either end waits for ever.
    fn close(&self, reason: Error);

    /// A way for cards' messages to bypass the hosts, if there is one. It closes with this link.
    fn between_cards(&self) -> Option<&dyn Link<Parcel>> {
        None
    }

    /// Lets a privacy test take a pad away, to show that it would notice. A link carries the keys
    /// that pads come from, so this shows it nothing new.
    #[doc(hidden)]
    fn on_pad(&self, _peer: PartyId, _pad: &mut dyn Any) {}
}

/// Runs `work`, and closes the link if it fails or panics.
pub fn closing_on_failure<T>(
    link: &dyn Link,
    work: impl FnOnce() -> Result<T, Error>,
) -> Result<T, Error> {
    struct Guard<'a>(&'a dyn Link);
    impl Drop for Guard<'_> {
        fn drop(&mut self) {
            if thread::panicking() {
                self.0.close(Error::LinkDown("a party panicked".to_owned()));
            }
        }
    }
    let _guard = Guard(link);
    work().inspect_err(|error| link.close(error.clone()))
}
