//! Exact decimal proportions.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// A number from 0 to 1 with at most six decimals, held exactly.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "f64", into = "f64")]
pub struct Proportion(u32);

/// Why a number is no [`Proportion`].
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ProportionError {
    /// The text is no number.
    #[error("expected a number such as 0.25")]
    NotANumber,
    /// It is below 0 or above 1.
    #[error("{0} is not between 0 and 1")]
    OutOfRange(f64),
    /// It cannot be held exactly.
    #[error("{0} has more than six decimals")]
    TooManyDecimals(f64),
}

impl Proportion {
    /// What [`Self::millionths`] is out of.
    pub const ONE: u32 = 1_000_000;

    /// `thousandths / 1000`.
    ///
    /// # Panics
    /// Above 1000.
    pub const fn from_thousandths(thousandths: u32) -> Self {
        assert!(thousandths <= 1000);
        Self(thousandths * 1000)
    }

    /// The proportion times a million.
    pub fn millionths(self) -> u32 {
        self.0
    }

    /// The fewest of `total` things that make up this proportion.
    pub fn of(self, total: usize) -> usize {
        (u64::from(self.0) * total as u64).div_ceil(Self::ONE.into()) as usize
    }
}

impl TryFrom<f64> for Proportion {
    type Error = ProportionError;

    fn try_from(value: f64) -> Result<Self, ProportionError> {
        let nearest = Self((value * f64::from(Self::ONE)).round() as u32);
        if !(0.0..=1.0).contains(&value) {
            Err(ProportionError::OutOfRange(value))
        } else if (f64::from(nearest) - value).abs() > 1e-12 {
            Err(ProportionError::TooManyDecimals(value))
        } else {
            Ok(nearest)
        }
    }
}

impl From<Proportion> for f64 {
    fn from(proportion: Proportion) -> f64 {
        f64::from(proportion.0) / f64::from(Proportion::ONE)
    }
}

impl FromStr for Proportion {
    type Err = ProportionError;

    fn from_str(text: &str) -> Result<Self, ProportionError> {
        let value: f64 = text.parse().map_err(|_| ProportionError::NotANumber)?;
        value.try_into()
    }
}

impl fmt::Display for Proportion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f64::from(*self).fmt(f)
    }
}
