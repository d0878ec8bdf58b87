//! The exact sign of a value that is shared modulo two primes.
//!
//! By the Chinese remainder theorem, a value with residues x modulo p and y modulo q is, as a fraction of
//! p·q, x·c/p + y·d/q modulo 1, where c is 1/q modulo p and d is 1/p modulo q. That is linear, so each
//! party's terms give a term of the fraction, and [`crate::Form`] takes it from there.

use veilmatch_kernels::Field;
use veilmatch_kernels::device::{Device, Fraction, Span};

use crate::sign::fraction;
use crate::{AdditivePairs, Circuit, Duty, Error, Form, HolderBits, HolderPairs};

/// The test `value ≥ minimum`, for a value that is shared modulo two primes below 2¹⁵.
pub struct AtLeast {
    /// For each prime, the fraction of the modulus that one unit of its residue takes away.
    weights: [Fraction; 2],
    form: Form,
}

impl AtLeast {
    /// `minimum − 1 − value` must be at least −p·q/2 and at most p·q/2 − 3/2, and p·q below 2²⁶.
    pub fn new([p, q]: [Field; 2], minimum: i64) -> Self {
        let weight = |own: Field, other: Field| {
            let inverse = own.inverse(own.reduce(other.prime().into()));
            fraction(-i64::from(inverse), own.prime().into())
        };
        let modulus = i64::from(p.prime()) * i64::from(q.prime());
        Self {
            weights: [weight(p, q), weight(q, p)],
            form: Form::of_fraction(modulus, minimum - 1),
        }
    }

    /// The first half of `pairs` is modulo the first prime, and the second half is for the same comparisons
    /// modulo the second. A party's term of a residue is the sum of a pair.
    ///
    /// The helper gives its term of the fraction to the second holder, under a pad that the first subtracts.
    pub fn test<D: Device>(
        &self,
        circuit: &mut Circuit<'_, D>,
        AdditivePairs(pairs): AdditivePairs<D>,
    ) -> Result<HolderBits<D>, Error> {
        let len = pairs.words() / 2;
        let addend = match circuit.duty {
            Duty::First => circuit.pad(circuit.helper, len),
            Duty::Second => circuit.receive(circuit.helper, len)?,
            Duty::Helper => circuit.pad(circuit.first, len),
        };
        let halves = [&pairs[0..len], &pairs[len..2 * len]];
        let subtracts = circuit.duty == Duty::First;
        let mut terms = circuit
            .device
            .fractions(self.weights, halves, addend, subtracts);
        drop(pairs);
        if circuit.duty == Duty::Helper {
            circuit.send(circuit.second, terms)?;
            terms = circuit.device.placeholder(len);
        }
        self.form.is_negative(circuit, &HolderPairs(terms))
    }
}
