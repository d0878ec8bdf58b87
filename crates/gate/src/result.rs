//! Shares of a result, and the result.

use serde::Serialize;
use veilmatch_kernels::Secret;

use crate::{Error, Plan, Reveal, Step};

const MALFORMED: Error = Error::Malformed("a share of the result");

/// What the verifier learns.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Decision {
    /// Whether any reference matches.
    #[serde(rename = "match")]
    pub matched: bool,
    /// How many do, if that is revealed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count: Option<usize>,
    /// Which do, as rows from 0, if that is revealed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub matches: Option<Vec<usize>>,
}

impl Decision {
    /// As much as `reveal` says of these matching rows.
    pub fn revealing(reveal: Reveal, matches: Vec<usize>) -> Self {
        Self {
            matched: !matches.is_empty(),
            count: (reveal != Reveal::Any).then_some(matches.len()),
            matches: (reveal == Reveal::Matches).then_some(matches),
        }
    }
}

/// One party's share of a result: packed XOR shares of bits, or a 32-bit share of a count.
#[derive(Debug)]
pub struct Share(pub Secret<u8>);

impl Share {
    pub(crate) fn of_bits(bits: &[u32]) -> Self {
        Self(Secret::from_fn(bits.len().div_ceil(8), |byte| {
            bits[8 * byte..]
                .iter()
                .take(8)
                .rfold(0, |byte, bit| byte << 1 | *bit as u8 & 1)
        }))
    }

    pub(crate) fn of_count(count: u32) -> Self {
        Self(count.to_le_bytes()[..].into())
    }

    /// Opens a result.
    pub fn combine(plan: &Plan, [first, second]: [&Self; 2]) -> Result<Decision, Error> {
        if plan.counts() && plan.reveal == Reveal::Count {
            let count = first.count()?.wrapping_add(second.count()?) as usize;
            if count > plan.references {
                return Err(MALFORMED);
            }
            return Ok(Decision {
                matched: count > 0,
                count: Some(count),
                matches: None,
            });
        }
        let bits = if plan.counts() { 1 } else { plan.references };
        let bytes = bits.div_ceil(8);
        if first.0.len() != bytes || second.0.len() != bytes {
            return Err(MALFORMED);
        }
        let matches = (0..bits).filter(|&bit| first.bit(bit) ^ second.bit(bit) == 1);
        Ok(Decision::revealing(plan.reveal, matches.collect()))
    }

    fn count(&self) -> Result<u32, Error> {
        let bytes = self.0[..].try_into().map_err(|_| MALFORMED)?;
        Ok(u32::from_le_bytes(bytes))
    }

    fn bit(&self, index: usize) -> u8 {
        self.0[index / 8] >> (index % 8) & 1
    }

    /// Finishes two parties that are in one process.
    pub fn from_steps(steps: [Step; 2]) -> Result<[Self; 2], Error> {
        match steps {
            [Step::Done(first), Step::Done(second)] => Ok([first, second]),
            [
                Step::Tally(first, from_first),
                Step::Tally(second, from_second),
            ] => Ok([first.finish(from_second), second.finish(from_first)]),
            _ => Err(Error::Malformed("a party's step")),
        }
    }
}
