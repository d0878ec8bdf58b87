//! How a device's words get to the other parties.

use veilmatch_cuda::Queue;
use veilmatch_kernels::Backend;
use veilmatch_kernels::device::{Device, Span};

use crate::session::Wire;
use crate::{Error, PartyId};

/// A device that can run a circuit.
pub(crate) trait Processor: Device {
    fn send(&self, wire: &Wire<'_>, to: PartyId, message: Self::Buffer) -> Result<(), Error>;

    /// Receives a message of exactly this many words.
    fn receive(&self, wire: &Wire<'_>, from: PartyId, words: usize) -> Result<Self::Buffer, Error>;
}

impl Processor for Backend {
    fn send(&self, wire: &Wire<'_>, to: PartyId, message: Self::Buffer) -> Result<(), Error> {
        wire.send(to, message)
    }

    fn receive(&self, wire: &Wire<'_>, from: PartyId, words: usize) -> Result<Self::Buffer, Error> {
        wire.receive(from, words)
    }
}

/// Either way, nothing leaves a queue on which a step has failed, since that step may have been a pad.
impl Processor for Queue {
    fn send(&self, wire: &Wire<'_>, to: PartyId, message: Self::Buffer) -> Result<(), Error> {
        match wire.between_cards() {
            Some((link, stream)) => link.send(to, stream, self.wrap(message).map_err(Error::Hardware)?),
            None => wire.send(to, self.download(message).map_err(Error::Hardware)?),
        }
    }

    fn receive(&self, wire: &Wire<'_>, from: PartyId, words: usize) -> Result<Self::Buffer, Error> {
        let Some((link, stream)) = wire.between_cards() else {
            return Ok(self.upload(wire.receive(from, words)?));
        };
        let message = self.take_over(link.receive(from, stream)?);
        message.filter(|message| message.words() == words).ok_or(Error::Malformed(from))
    }
}
