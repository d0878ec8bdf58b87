//! A login that is authentic, and not yet decided.

/// A login that came from the account's own device. Only these count toward a lockout.
#[must_use]
pub struct Attempt<'a>(pub(crate) Box<dyn FnOnce() -> bool + 'a>);

impl Attempt<'_> {
    /// Decrypts the score. Ask only if the account is not locked, so that not even timing gives a free guess.
    pub fn is_accepted(self) -> bool {
        self.0()
    }
}
