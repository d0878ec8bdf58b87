//! From a labelled sample to error rates and a threshold. It works in the clear.

mod pairs;
mod plot;
mod rates;

pub use pairs::{Changes, Pairs};
pub use plot::plot;
pub use rates::{Goal, Rates, Report};
