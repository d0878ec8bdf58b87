//! Exact decimal proportions.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// A number from 0 to 1 with at most six decimals, held exactly.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "f64", into = "f64")]
pub struct Proportion(u32);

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
    type Error = String;

    fn try_from(value: f64) -> Result<Self, String> {
        let nearest = Self((value * f64::from(Self::ONE)).round() as u32);
        if !(0.0..=1.0).contains(&value) {
            Err(format!("{value} is not between 0 and 1"))
        } else if (f64::from(nearest) - value).abs() > 1e-12 {
            Err(format!("{value} has more than six decimals"))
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
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.parse::<f64>()
            .map_err(|_| "expected a number such as 0.25".to_owned())?
            .try_into()
    }
}

impl fmt::Display for Proportion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f64::from(*self).fmt(f)
    }
}
