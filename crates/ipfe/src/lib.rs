//! Inner-product functional encryption from RLWE: the selectively secure scheme of Mera, Karmakar,
//! Marc and Soleimanian. The key for a vector y opens ⟨x, y⟩ from an encryption of x, and nothing else.
//!
//! ```
//! use veilmatch_ipfe::{Level, Parameters, Scheme};
//! use veilmatch_kernels::Prg;
//!
//! let scheme = Scheme::new(Parameters::derive(3, 10, 10, Level::Standard)?);
//! let mut rng = Prg::from_os();
//! let (master, public) = scheme.setup(&mut rng);
//! let ciphertext = scheme.encrypt(&public, &[[1, -2, 3], [0, 5, 0]], &mut rng)?;
//! let key = scheme.key_for(&master, &[4, 5, -6])?;
//! assert_eq!(*scheme.decrypt(&key, &ciphertext)?, [-24, 25]);
//! # Ok::<(), veilmatch_ipfe::Error>(())
//! ```

mod packing;
mod parameters;
mod scheme;

pub use parameters::{Level, Parameters};
pub use scheme::{MasterKey, Scheme};

/// Why something was refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// A length, a bound or an entry is out of range.
    #[error("{0}")]
    Input(String),
    /// A key or a ciphertext is not of these parameters, or not of one setup.
    #[error("{0} is damaged, or belongs to another setup")]
    Mismatch(&'static str),
}
