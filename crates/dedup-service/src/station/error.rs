//! Why a station gets no answer for now.

use veilmatch_node::Error;

/// It comes inside [`Error::Unavailable`].
#[derive(Debug, thiserror::Error)]
pub(super) enum NoAnswer {
    #[error("it does not answer")]
    Silence,
    /// The trouble is in the nodes' words.
    #[error("gave up after {seconds} seconds: {trouble}. Sending again is safe.")]
    GaveUp { seconds: u64, trouble: String },
    #[error("the refresh is making no progress; the nodes' logs say why")]
    RefreshStalled,
}

impl From<NoAnswer> for Error {
    fn from(cause: NoAnswer) -> Self {
        Self::unavailable(cause)
    }
}
