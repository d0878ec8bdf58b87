//! Telling the three parties apart.

use std::fmt;

use veilmatch_kernels::threads::map_on;

use crate::Error;

/// One of the three parties. People count them from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct PartyId(u8);

impl PartyId {
    /// The parties in order.
    pub const ALL: [Self; 3] = [Self(0), Self(1), Self(2)];

    /// 0, 1 or 2.
    pub fn index(self) -> usize {
        self.0.into()
    }

    /// The party after this one, in a ring.
    pub fn next(self) -> Self {
        Self((self.0 + 1) % 3)
    }

    /// The party before this one, in a ring.
    pub fn previous(self) -> Self {
        self.next().next()
    }

    /// The other two: next, then previous.
    pub fn peers(self) -> [Self; 2] {
        [self.next(), self.previous()]
    }

    /// Where this party's shares lie on their polynomials.
    pub fn point(self) -> u16 {
        u16::from(self.0) + 1
    }

    /// The weight that turns a share of degree up to 2 into an additive one: f(0) = 3·f(1) − 3·f(2) + f(3).
    pub fn lagrange(self) -> i64 {
        [3, -3, 1][self.index()]
    }
}

impl fmt::Display for PartyId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "party {}", self.point())
    }
}

/// Runs `work` for each of three parties at once, on threads of their own.
pub fn on_each_party<I: Send, T: Send>(
    inputs: [I; 3],
    work: impl Fn(PartyId, I) -> Result<T, Error> + Sync,
) -> Result<[T; 3], Error> {
    let jobs = PartyId::ALL.into_iter().zip(inputs).collect();
    let mut results = map_on(3, jobs, |(id, input)| work(id, input)).into_iter();
    let mut next = || results.next().expect("three results");
    Ok([next()?, next()?, next()?])
}
