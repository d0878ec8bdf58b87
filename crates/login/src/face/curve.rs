//! What the proof needs of a group, and messages made of its elements.

use std::sync::{Mutex, PoisonError};

use blstrs::G1Projective;
use curve25519_dalek::RistrettoPoint;
use curve25519_dalek::traits::{MultiscalarMul, VartimeMultiscalarMul};
use group::ff::{Field, PrimeField};
use group::{Group, GroupEncoding};
use subtle::{Choice, ConditionallySelectable, ConstantTimeEq};
use veilmatch_kernels::{Prg, Secret};

use crate::Error;
use crate::context::Transcript;

/// A group of prime order. Decoding a point checks that it is in the group.
pub(crate) trait Curve:
    Group<Scalar: PrimeField<Repr = [u8; 32]>> + GroupEncoding + ConditionallySelectable
{
    /// A point whose logarithm nobody knows.
    fn hash(label: &[u8]) -> Self;

    /// Those of [`generators`] that have been made so far.
    fn known_generators() -> &'static Mutex<Vec<Self>>;

    /// Σ scalar·point, in variable time.
    fn vartime_sum(scalars: &[Self::Scalar], points: &[Self]) -> Self;

    /// Σ scalar·point, in constant time.
    fn secret_sum(scalars: &[Self::Scalar], points: &[Self]) -> Self {
        windowed_sum(
            &Secret::from_fn(scalars.len(), |i| {
                signed_digits::<64>(&scalars[i].to_repr())
            }),
            points,
        )
    }
}

impl Curve for RistrettoPoint {
    fn hash(label: &[u8]) -> Self {
        Self::from_uniform_bytes(&Transcript::new("generator").with(label).digest())
    }

    fn known_generators() -> &'static Mutex<Vec<Self>> {
        static KNOWN: Mutex<Vec<RistrettoPoint>> = Mutex::new(Vec::new());
        &KNOWN
    }

    fn vartime_sum(scalars: &[Self::Scalar], points: &[Self]) -> Self {
        Self::vartime_multiscalar_mul(scalars, points)
    }

    fn secret_sum(scalars: &[Self::Scalar], points: &[Self]) -> Self {
        // Short runs keep the tables in the first-level cache.
        scalars
            .chunks(32)
            .zip(points.chunks(32))
            .map(|(scalars, points)| Self::multiscalar_mul(scalars, points))
            .sum()
    }
}

impl Curve for G1Projective {
    fn hash(label: &[u8]) -> Self {
        Self::hash_to_curve(
            label,
            b"veilmatch-login-1-BLS12381G1_XMD:SHA-256_SSWU_RO_",
            &[],
        )
    }

    fn known_generators() -> &'static Mutex<Vec<Self>> {
        static KNOWN: Mutex<Vec<G1Projective>> = Mutex::new(Vec::new());
        &KNOWN
    }

    fn vartime_sum(scalars: &[Self::Scalar], points: &[Self]) -> Self {
        Self::multi_exp(points, scalars)
    }
}

/// The first `count` hashed points.
pub(crate) fn generators<P: Curve>(count: usize) -> Vec<P> {
    let mut known = P::known_generators()
        .lock()
        .unwrap_or_else(PoisonError::into_inner);
    let more = (known.len()..count)
        .map(|index| P::hash(&(index as u64).to_le_bytes()))
        .collect::<Vec<_>>();
    known.extend(more);
    known[..count].to_vec()
}

/// Digits from -8 to 8 in base 16, lowest first, of a number whose top bit is clear.
fn signed_digits<const DIGITS: usize>(bytes: &[u8]) -> [i8; DIGITS] {
    let mut carry = 0;
    std::array::from_fn(|index| {
        let digit = (bytes[index / 2] >> (4 * (index % 2)) & 15).cast_signed() + carry;
        carry = if index + 1 < DIGITS {
            (digit + 8) >> 4
        } else {
            0
        };
        digit - (carry << 4)
    })
}

/// One to eight times a point.
fn multiples<P: Group>(point: P) -> [P; 8] {
    let mut table = [point; 8];
    (1..8).for_each(|index| table[index] = table[index - 1] + point);
    table
}

fn select<P: Group + ConditionallySelectable>(table: &[P; 8], digit: i8) -> P {
    let sign = digit >> 7;
    let size = ((digit ^ sign) - sign).cast_unsigned();
    let mut point = P::identity();
    table
        .iter()
        .zip(1..)
        .for_each(|(multiple, index): (_, u8)| {
            point.conditional_assign(multiple, size.ct_eq(&index))
        });
    P::conditional_select(&point, &-point, Choice::from(sign.cast_unsigned() & 1))
}

fn windowed_sum<P: Curve, const DIGITS: usize>(digits: &[[i8; DIGITS]], points: &[P]) -> P {
    let mut windows = [P::identity(); DIGITS];
    for (digits, &point) in digits.iter().zip(points) {
        let table = multiples(point);
        windows
            .iter_mut()
            .zip(digits)
            .for_each(|(window, &digit)| *window += select(&table, digit));
    }
    windows.into_iter().rfold(P::identity(), |sum, window| {
        sum.double().double().double().double() + window
    })
}

/// Σ entry·point in constant time, for entries up to 1,000 in size.
pub(crate) fn short_sum<P: Curve>(entries: &[i64], points: &[P]) -> P {
    let digits = Secret::from_fn(entries.len(), |i| {
        let low = ((entries[i] + 8) & 15) - 8;
        let rest = (entries[i] + 8) >> 4;
        [low, ((rest + 8) & 15) - 8, (rest + 8) >> 4].map(|digit| digit as i8)
    });
    windowed_sum(&digits, points)
}

/// Multiplies one point by many secret scalars, in constant time.
pub(crate) struct FixedBase<P>(Vec<[P; 8]>);

impl<P: Group<Scalar: PrimeField<Repr = [u8; 32]>> + ConditionallySelectable> FixedBase<P> {
    pub fn new(point: P) -> Self {
        Self(
            std::iter::successors(Some(multiples(point)), |table| {
                Some(multiples(table[7].double()))
            })
            .take(64)
            .collect(),
        )
    }

    pub fn times(&self, scalar: P::Scalar) -> P {
        self.0
            .iter()
            .zip(signed_digits::<64>(&scalar.to_repr()))
            .map(|(table, digit)| select(table, digit))
            .sum()
    }
}

/// Secret scalars, wiped on drop.
pub(crate) struct Scalars<F: Copy + Default>(Vec<F>);

impl<F: Copy + Default> FromIterator<F> for Scalars<F> {
    fn from_iter<I: IntoIterator<Item = F>>(scalars: I) -> Self {
        Self(scalars.into_iter().collect())
    }
}

impl<F: Copy + Default> std::ops::Deref for Scalars<F> {
    type Target = [F];

    fn deref(&self) -> &[F] {
        &self.0
    }
}

impl<F: Copy + Default> Drop for Scalars<F> {
    fn drop(&mut self) {
        self.0.fill(F::default());
        zeroize::optimization_barrier(&self.0[..]);
    }
}

pub(crate) fn from_u128<F: PrimeField<Repr = [u8; 32]>>(value: u128) -> F {
    F::from_repr(bytemuck::cast([value, 0])).unwrap_or(F::ZERO)
}

pub(crate) fn from_i64<F: Field + From<u64>>(value: i64) -> F {
    F::from(value.cast_unsigned() ^ 1 << 63) - F::from(1 << 63)
}

/// A number of 384 bits, low half first, reduced: uniform bits give a scalar within 2⁻¹²⁸ of uniform.
pub(crate) fn from_wide<F: PrimeField<Repr = [u8; 32]>>(bytes: &[u8; 48]) -> F {
    let shift = from_u128::<F>(u128::MAX) + F::ONE;
    bytes.as_chunks().0.iter().rfold(F::ZERO, |sum, &part| {
        sum * shift + from_u128::<F>(u128::from_le_bytes(part))
    })
}

pub(crate) fn random_scalars<F: PrimeField<Repr = [u8; 32]>>(
    rng: &mut Prg,
    count: usize,
) -> Scalars<F> {
    rng.uniform(count).iter().map(from_wide).collect()
}

pub(crate) fn inner_product<F: Field>(a: &[F], b: &[F]) -> F {
    a.iter().zip(b).map(|(&a, b)| a * b).sum()
}

pub(crate) fn encode<P: GroupEncoding>(points: &[P]) -> Vec<u8> {
    points
        .iter()
        .flat_map(|point| point.to_bytes().as_ref().to_vec())
        .collect()
}

/// Takes a message apart. Anything missing, left over or not canonical makes it invalid.
pub(crate) struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn bytes(&mut self, count: usize) -> Result<&'a [u8], Error> {
        self.0.split_off(..count).ok_or(Error::Invalid)
    }

    pub fn array<const N: usize>(&mut self) -> Result<&'a [u8; N], Error> {
        self.bytes(N)?.try_into().map_err(|_| Error::Invalid)
    }

    pub fn scalar<F: PrimeField<Repr = [u8; 32]>>(&mut self) -> Result<F, Error> {
        F::from_repr(*self.array()?)
            .into_option()
            .ok_or(Error::Invalid)
    }

    /// A point of the group, other than the identity, which no honest party ever sends.
    pub fn point<P: Group + GroupEncoding>(&mut self) -> Result<P, Error> {
        let mut encoding = P::Repr::default();
        let size = encoding.as_ref().len();
        encoding.as_mut().copy_from_slice(self.bytes(size)?);
        let point = P::from_bytes(&encoding)
            .into_option()
            .ok_or(Error::Invalid)?;
        if point.is_identity().into() {
            return Err(Error::Invalid);
        }
        Ok(point)
    }

    pub fn points<P: Group + GroupEncoding>(&mut self, count: usize) -> Result<Vec<P>, Error> {
        (0..count).map(|_| self.point()).collect()
    }

    pub fn finish(self) -> Result<(), Error> {
        if !self.0.is_empty() {
            return Err(Error::Invalid);
        }
        Ok(())
    }
}
