//! Computation by three parties on secret shares. It knows nothing of what the shares are of.
//!
//! The parties are trusted to follow the protocol, and no two to collude. A [`Session`] agrees fresh
//! keys over a [`Link`], and hands out [`Wire`]s: conversations with pads of their own. A value moves
//! down this table as a comparison goes on, and only an [`XorShare`] is ever opened.
//!
//! | Type | Who holds it | The value is | Good for |
//! |---|---|---|---|
//! | [`MaskedBits`] | All three | Public bits, under three streams of which each party lacks one | A client's input |
//! | [`ShamirShare`] | All three | The line through the shares, at 0, modulo a prime | Storing, and one product |
//! | [`AdditiveShare`], [`AdditivePairs`] | All three | The sum of the shares, modulo the prime | Sums, [`Wire::open_all_zero`] and [`AtLeast`] |
//! | [`HolderPairs`] | Two holders | The same | Signs, by a [`Form`] |
//! | [`HolderBits`] | Two holders | The XOR of the shares | The gates of a [`Circuit`], whose third party deals |
//! | [`XorShare`] | All three | The XOR of the shares | Leaving a circuit, and [`Wire::open_bits`] |
//! | [`ReplicatedBits`] | All three, two shares each | The same | Storing bits |

mod circuit;
mod error;
mod inbox;
mod link;
mod masked;
mod nonzero;
mod party;
mod replicated;
mod session;
mod shamir;
mod shares;
mod sign;
mod two_primes;
mod wire;
mod zero_test;

pub use circuit::{Circuit, Duty};
pub use error::{Cause, Error, PeerFault};
pub use inbox::{Inbox, MemoryLink};
pub use link::{Link, Message, Stream, closing_on_failure};
pub use masked::{MaskedBits, SEED_BYTES};
pub use nonzero::random_digest;
pub use party::{PartyId, on_each_party};
pub use replicated::ReplicatedBits;
pub use session::{Session, Terms, Ticket};
pub use shares::{AdditivePairs, AdditiveShare, HolderBits, HolderPairs, ShamirShare, XorShare};
pub use sign::{Addend, Form, Wraps};
pub use two_primes::AtLeast;
pub use wire::Wire;
