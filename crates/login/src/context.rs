//! What every proof and signature is bound to.

use crate::{Policy, Scheme};

/// One attempt at enrolment or login. Each side fills it in from what it knows itself.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    /// The server's name.
    pub server: &'a str,
    /// The account's name.
    pub account: &'a str,
    /// The server's fresh, single-use nonce.
    pub nonce: [u8; 32],
    /// The TLS exporter of the connection.
    pub channel: [u8; 32],
}

/// A running hash of everything said so far, each part after its length.
#[derive(Clone)]
pub(crate) struct Transcript(blake3::Hasher);

impl Transcript {
    pub fn new(purpose: &str) -> Self {
        Self(blake3::Hasher::new_derive_key("veilmatch login 1")).with(purpose.as_bytes())
    }

    /// `enrolment` is the hash of the enrolment, or empty while that is under way.
    pub fn begin(
        purpose: &str,
        scheme: Scheme,
        policy: &Policy,
        enrolment: &[u8],
        context: &Context<'_>,
    ) -> Self {
        let shape = policy.shape().map(u64::to_le_bytes);
        let parts = [
            &[scheme as u8],
            shape.as_flattened(),
            context.server.as_bytes(),
            context.account.as_bytes(),
            enrolment,
            &context.nonce,
            &context.channel,
        ];
        parts.into_iter().fold(Self::new(purpose), Self::with)
    }

    pub fn with(mut self, part: &[u8]) -> Self {
        self.0
            .update(&(part.len() as u64).to_le_bytes())
            .update(part);
        self
    }

    pub fn fill(&self, output: &mut [u8]) {
        self.0.finalize_xof().fill(output);
    }

    pub fn digest<const N: usize>(&self) -> [u8; N] {
        let mut output = [0; N];
        self.fill(&mut output);
        output
    }
}

impl Drop for Transcript {
    fn drop(&mut self) {
        zeroize::Zeroize::zeroize(&mut self.0);
    }
}
