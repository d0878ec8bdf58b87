//! Prime fields whose elements fit 16 bits.

use crate::Kernel;

/// The integers modulo a prime. Elements are `u16` values below the prime.
///
/// Arithmetic neither branches on an element nor divides by the prime, so it vectorises.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Field {
    prime: u16,
    /// ⌊2³² / prime⌋, for Barrett reduction.
    reciprocal: u32,
}

impl Field {
    /// The field modulo `prime`, if that is a prime of at least 17.
    pub fn new(prime: u16) -> Option<Self> {
        let is_prime = (2..=prime.isqrt()).all(|divisor| !prime.is_multiple_of(divisor));
        (prime >= 17 && is_prime).then(|| Self {
            prime,
            reciprocal: u32::MAX / u32::from(prime),
        })
    }

    /// The modulus.
    #[inline(always)]
    pub fn prime(self) -> u16 {
        self.prime
    }

    /// `value` modulo the prime.
    #[inline(always)]
    pub fn reduce(self, value: u32) -> u16 {
        let prime = u32::from(self.prime);
        let quotient = ((u64::from(value) * u64::from(self.reciprocal)) >> 32) as u32;
        let excess = value
            .wrapping_sub(quotient.wrapping_mul(prime))
            .wrapping_sub(prime);
        excess.wrapping_add(prime & (excess.cast_signed() >> 31).cast_unsigned()) as u16
    }

    /// A public integer of either sign as an element.
    pub fn element(self, value: i64) -> u16 {
        value.rem_euclid(self.prime.into()) as u16
    }

    /// `a + b`.
    #[inline(always)]
    pub fn add(self, a: u16, b: u16) -> u16 {
        self.sub(a, self.prime.wrapping_sub(b))
    }

    /// `a - b`.
    #[inline(always)]
    pub fn sub(self, a: u16, b: u16) -> u16 {
        a.wrapping_sub(b)
            .wrapping_add(self.prime & u16::from(a < b).wrapping_neg())
    }

    /// `a · b`.
    #[inline(always)]
    pub fn mul(self, a: u16, b: u16) -> u16 {
        self.reduce(u32::from(a) * u32::from(b))
    }

    /// `base` to a public `exponent`.
    pub fn pow(self, base: u16, exponent: usize) -> u16 {
        (0..usize::BITS - exponent.leading_zeros())
            .rev()
            .fold(1, |power, bit| {
                let square = self.mul(power, power);
                if exponent >> bit & 1 == 1 {
                    self.mul(square, base)
                } else {
                    square
                }
            })
    }

    /// `1 / a`, or zero for zero.
    pub fn inverse(self, a: u16) -> u16 {
        self.pow(a, usize::from(self.prime) - 2)
    }

    /// The representative of `a` nearest to zero, as the bits of an `i16`.
    #[inline(always)]
    pub(crate) fn centre(self, a: u16) -> u16 {
        a.wrapping_sub(self.prime & u16::from(a > self.prime / 2).wrapping_neg())
    }

    /// Undoes [`Self::centre`].
    #[inline(always)]
    pub(crate) fn uncentre(self, a: u16) -> u16 {
        a.wrapping_add(self.prime & (a.cast_signed() >> 15).cast_unsigned())
    }

    /// The inner product of two vectors of at most 65,536 elements.
    pub fn dot(self, kernel: Kernel, a: &[u16], b: &[u16]) -> u16 {
        assert!(a.len() == b.len() && a.len() <= 1 << 16);
        let (high, low) = kernel.run(
            #[inline(always)]
            || {
                a.iter().zip(b).fold((0u32, 0u32), |(high, low), (&a, &b)| {
                    let product = u32::from(a) * u32::from(b);
                    (
                        high.wrapping_add(product >> 16),
                        low.wrapping_add(product & 0xffff),
                    )
                })
            },
        );
        self.add(
            self.reduce(u32::from(self.reduce(high)) << 16),
            self.reduce(low),
        )
    }

    /// An element of exactly this multiplicative order, if the field has one.
    pub fn root_of_unity(self, order: usize) -> Option<u16> {
        let group = usize::from(self.prime) - 1;
        let proper_divisors: Vec<usize> = (1..order).filter(|&d| order.is_multiple_of(d)).collect();
        (2..self.prime)
            .take_while(|_| group.is_multiple_of(order))
            .map(|candidate| self.pow(candidate, group / order))
            .find(|&root| {
                proper_divisors
                    .iter()
                    .all(|&divisor| self.pow(root, divisor) != 1)
            })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arithmetic_agrees_with_integers_at_the_edges() {
        for prime in [17u16, 25601, 32771, 36097, 65521] {
            let field = Field::new(prime).unwrap();
            let edges = [0, 1, 2, prime / 2, prime / 2 + 1, prime - 2, prime - 1];
            for (a, b) in edges.into_iter().flat_map(|a| edges.map(|b| (a, b))) {
                let x = i64::from(a);
                let y = i64::from(b);
                assert_eq!(field.add(a, b), field.element(x + y));
                assert_eq!(field.sub(a, b), field.element(x - y));
                assert_eq!(field.mul(a, b), field.element(x * y));
                assert_eq!(field.uncentre(field.centre(a)), a);
                for kernel in Kernel::available() {
                    assert_eq!(
                        field.dot(kernel, &vec![a; 65536], &vec![b; 65536]),
                        field.element((x * y) << 16)
                    );
                }
            }
            assert_eq!(field.reduce(u32::MAX), field.element(u32::MAX.into()));
            assert_eq!(field.mul(field.inverse(5), 5), 1);
        }
        assert_eq!(Field::new(25603 - 4), None);
    }
}
