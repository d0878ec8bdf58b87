//! Setup, encryption, key generation and decryption.
//!
//! With `pkᵢ = a·sᵢ + eᵢ`, a ciphertext is `a·r + f₀` and, for each entry, `pkᵢ·r + fᵢ + ⌊q/K⌋·xᵢ`. The key
//! for y is `Σ yᵢ·sᵢ`. Vectors sit at evenly spaced coefficients, and only those are computed and kept,
//! rounded to their top bits. Keys and ciphertexts are bytes, and start with their setup's id.

use std::io::Read;

use veilmatch_kernels::ntt::{Lanes, Modulus, Ntt, POLYNOMIALS};
use veilmatch_kernels::{Kernel, Prg, Secret, WidePrg, gaussian, threads};

use crate::packing::{pack, packed_len, unpack};
use crate::{Error, Parameters};

/// The seed of `a`, which also names a setup.
type SetupId = [u8; 16];
/// Products of two residues that fit a 64-bit sum.
const PRODUCTS_PER_SUM: usize = 512;
/// How many groups of a public key each core gets at a time, when the key is read in parts.
const GROUPS_PER_CORE: usize = 4;
const BAD_PUBLIC_KEY: Error = Error::Mismatch("the public key");

/// Makes the key for any vector, and so opens every ciphertext whole.
pub struct MasterKey {
    id: SetupId,
    /// For each group of entries, their secrets side by side.
    secrets: Vec<Secret<Lanes<i32>>>,
}

/// The scheme under one set of parameters.
pub struct Scheme {
    parameters: Parameters,
    kernel: Kernel,
    primes: Vec<Prime>,
}

/// What is needed of one of the modulus's primes.
struct Prime {
    ntt: Ntt,
    /// ⌊q/K⌋ modulo this prime.
    message_scale: u32,
    /// The inverse of q over this prime, and 2⁹⁶ over it: together they give its part of a value over q.
    cofactor_inverse: u32,
    reciprocal: u128,
}

/// What every entry of one ciphertext shares.
struct Encryption {
    /// Under each prime, the spectrum of r over the degree.
    randomness: Vec<Secret<u32>>,
    rng: WidePrg,
}

impl Scheme {
    /// The scheme on the fastest instruction set.
    pub fn new(parameters: Parameters) -> Self {
        Self::on(Kernel::best(), parameters)
    }

    /// The scheme on a chosen instruction set. Results do not depend on it.
    pub fn on(kernel: Kernel, parameters: Parameters) -> Self {
        let plaintexts = u128::from(parameters.plaintexts());
        let remainder = parameters.moduli.iter().fold(1, |product, modulus| {
            product * u128::from(modulus.prime()) % plaintexts
        });
        let prime = |&modulus: &Modulus| {
            let others = parameters.moduli.iter().filter(|&&other| other != modulus);
            Prime {
                ntt: Ntt::new(modulus, parameters.degree),
                // ⌊q/K⌋ is (q - q mod K)/K, and q is zero here.
                message_scale: modulus.mul(
                    modulus.reduce_signed(-(remainder as i64)),
                    modulus.inverse(modulus.reduce(plaintexts as u64)),
                ),
                cofactor_inverse: modulus
                    .inverse(others.fold(1, |product, other| modulus.mul(product, other.prime()))),
                reciprocal: (1 << 96) / u128::from(modulus.prime()),
            }
        };
        Self {
            primes: parameters.moduli.iter().map(prime).collect(),
            parameters,
            kernel,
        }
    }

    fn groups(&self) -> usize {
        self.parameters.length.div_ceil(POLYNOMIALS)
    }

    /// The residues of one polynomial under every prime.
    fn residues(&self) -> usize {
        self.primes.len() * self.parameters.degree
    }

    /// One group's part of a public key.
    fn group_bytes(&self) -> usize {
        self.residues() * size_of::<Lanes>()
    }

    /// The size of a public key.
    pub fn public_key_bytes(&self) -> usize {
        size_of::<SetupId>() + self.groups() * self.group_bytes()
    }

    /// The size of a ciphertext that holds this many vectors.
    pub fn ciphertext_bytes(&self, vectors: usize) -> usize {
        size_of::<SetupId>()
            + packed_len(self.residues())
            + vectors * self.parameters.length * self.parameters.kept_bytes
    }

    /// The spectrum of `a` under each prime. 128 random bits leave no bias to speak of.
    fn public_polynomial(&self, id: &SetupId) -> Vec<Vec<u32>> {
        let mut stream = Prg::from_key(id);
        let mut spectrum = |modulus: Modulus| {
            let residue = |&[high, low]: &[u64; 2]| {
                modulus.reduce(u64::from(modulus.reduce(high)) << 36 | low >> 28)
            };
            stream
                .uniform(self.parameters.degree)
                .iter()
                .map(residue)
                .collect()
        };
        self.primes
            .iter()
            .map(|prime| spectrum(prime.ntt.modulus))
            .collect()
    }

    fn sample(&self, rng: &mut WidePrg, width: usize, rows: usize) -> Secret<Lanes<i64>> {
        let mut samples = Secret::<Lanes<i64>>::zeroed(rows);
        gaussian(
            self.kernel,
            rng,
            self.parameters.deviations[width],
            samples.as_flattened_mut(),
        );
        samples
    }

    fn transform(&self, ntt: &Ntt, polynomials: &[Lanes<i64>]) -> Secret<Lanes> {
        let mut spectra = Secret::<Lanes>::zeroed(polynomials.len());
        let modulus = ntt.modulus;
        self.kernel.update(
            spectra.as_flattened_mut(),
            polynomials.as_flattened(),
            |_, value| modulus.reduce_signed(value),
        );
        ntt.forward(self.kernel, &mut spectra);
        spectra
    }

    /// A master key, and the public key that goes with it.
    pub fn setup(&self, rng: &mut Prg) -> (MasterKey, Vec<u8>) {
        let mut public = vec![0; self.public_key_bytes()];
        (self.setup_into(&mut public, rng), public)
    }

    /// Like [`Self::setup`], into a buffer of [`Self::public_key_bytes`].
    pub fn setup_into(&self, public: &mut [u8], rng: &mut Prg) -> MasterKey {
        assert_eq!(public.len(), self.public_key_bytes());
        let mut rng = rng.wide();
        let id: SetupId = rng.uniform(1)[0];
        let degree = self.parameters.degree;
        let (head, groups) = public.split_at_mut(id.len());
        head.copy_from_slice(&id);
        let a = self.public_polynomial(&id);
        let groups = bytemuck::cast_slice_mut::<u8, Lanes<[u8; 4]>>(groups);
        let secrets = threads::map(
            groups
                .chunks_exact_mut(self.residues())
                .map(|group| (group, rng.fork())),
            |(group, mut rng)| {
                let [secrets, errors] = [(); 2].map(|()| self.sample(&mut rng, 0, degree));
                for ((Prime { ntt, .. }, a), out) in self
                    .primes
                    .iter()
                    .zip(&a)
                    .zip(group.chunks_exact_mut(degree))
                {
                    let modulus = ntt.modulus;
                    let secrets = self.transform(ntt, &secrets);
                    let errors = self.transform(ntt, &errors);
                    self.kernel.run(
                        #[inline(always)]
                        || {
                            for (((out, &a), secrets), errors) in
                                out.iter_mut().zip(a).zip(secrets.iter()).zip(errors.iter())
                            {
                                let a = modulus.factor(a);
                                *out = each_lane(|lane| {
                                    modulus
                                        .add(modulus.times(secrets[lane], a), errors[lane])
                                        .to_le_bytes()
                                });
                            }
                        },
                    );
                }
                let mut narrow = Secret::<Lanes<i32>>::zeroed(degree);
                self.kernel.update(
                    narrow.as_flattened_mut(),
                    secrets.as_flattened(),
                    |_, secret| secret as i32,
                );
                narrow
            },
        );
        MasterKey { id, secrets }
    }

    fn check(&self, vector: &[i32], bound: i64) -> Result<(), Error> {
        let largest = vector
            .iter()
            .fold(0, |largest, entry| entry.unsigned_abs().max(largest));
        if vector.len() != self.parameters.length {
            Err(Error::Input(format!(
                "a vector has {} entries, not {}",
                vector.len(),
                self.parameters.length
            )))
        } else if i64::from(largest) > bound {
            Err(Error::Input(format!(
                "an entry is outside the bound {bound}"
            )))
        } else {
            Ok(())
        }
    }

    /// `slots` evenly spaced coefficients of each of some polynomials times one more, from spectra.
    /// The result has a factor of the degree.
    fn spaced_products(
        &self,
        ntt: &Ntt,
        several: &[Lanes<[u8; 4]>],
        one: &[u32],
        slots: usize,
    ) -> Secret<Lanes> {
        let mut sums = Secret::<Lanes>::zeroed(slots);
        let run = (one.len() / slots).min(PRODUCTS_PER_SUM);
        let modulus = ntt.modulus;
        let runs_per_slot = (one.len() / slots / run).ilog2();
        self.kernel.run(
            #[inline(always)]
            || {
                for (index, (several, one)) in several
                    .chunks_exact(run)
                    .zip(one.chunks_exact(run))
                    .enumerate()
                {
                    let mut sum = [0u64; POLYNOMIALS];
                    for (lanes, &factor) in several.iter().zip(one) {
                        sum = each_lane(|lane| {
                            sum[lane].wrapping_add(
                                u64::from(u32::from_le_bytes(lanes[lane])) * u64::from(factor),
                            )
                        });
                    }
                    let slot = &mut sums[index >> runs_per_slot];
                    *slot = each_lane(|lane| modulus.add(slot[lane], modulus.reduce(sum[lane])));
                }
            },
        );
        ntt.backward(self.kernel, &mut sums);
        sums
    }

    /// Adds one prime's part of each value over q, as a fraction in 64 bits.
    fn add_fractions(&self, prime: &Prime, fractions: &mut [u64], residues: &[u32]) {
        let modulus = prime.ntt.modulus;
        let whole = (prime.reciprocal >> 32) as u64;
        let rest = prime.reciprocal as u32;
        let inverse = modulus.factor(prime.cofactor_inverse);
        self.kernel.update(fractions, residues, |sum, residue| {
            let part = u64::from(modulus.times(residue, inverse));
            sum.wrapping_add(part.wrapping_mul(whole))
                .wrapping_add((part * u64::from(rest)) >> 32)
        });
    }

    /// Encrypts from one vector up to the degree of them.
    pub fn encrypt(
        &self,
        public: &[u8],
        vectors: &[impl AsRef<[i32]> + Sync],
        rng: &mut Prg,
    ) -> Result<Vec<u8>, Error> {
        if public.len() != self.public_key_bytes() {
            return Err(BAD_PUBLIC_KEY);
        }
        let (id, groups) = public.split_first_chunk().ok_or(BAD_PUBLIC_KEY)?;
        let (mut encryption, mut ciphertext) = self.begin(id, vectors, rng)?;
        self.encrypt_groups(&mut encryption, 0, groups, vectors, &mut ciphertext);
        Ok(ciphertext)
    }

    /// Like [`Self::encrypt`], for a public key too large to hold. It reads each of the key's
    /// [`Self::public_key_bytes`] once, a few megabytes at a time.
    pub fn encrypt_from(
        &self,
        mut public: impl Read,
        vectors: &[impl AsRef<[i32]> + Sync],
        rng: &mut Prg,
    ) -> Result<Vec<u8>, Error> {
        let mut id = SetupId::default();
        public.read_exact(&mut id).map_err(|_| BAD_PUBLIC_KEY)?;
        let (mut encryption, mut ciphertext) = self.begin(&id, vectors, rng)?;
        let at_once = self.groups().min(GROUPS_PER_CORE * threads::cores());
        let mut buffer = vec![0; at_once * self.group_bytes()];
        for first in (0..self.groups()).step_by(at_once) {
            let groups = &mut buffer[..at_once.min(self.groups() - first) * self.group_bytes()];
            public.read_exact(groups).map_err(|_| BAD_PUBLIC_KEY)?;
            self.encrypt_groups(&mut encryption, first, groups, vectors, &mut ciphertext);
        }
        Ok(ciphertext)
    }

    /// Draws a ciphertext's randomness, and gives that ciphertext with its entries still blank.
    fn begin(
        &self,
        id: &SetupId,
        vectors: &[impl AsRef<[i32]>],
        rng: &mut Prg,
    ) -> Result<(Encryption, Vec<u8>), Error> {
        let Parameters { degree, bounds, .. } = self.parameters;
        if !(1..=degree).contains(&vectors.len()) {
            return Err(Error::Input(format!(
                "a ciphertext holds 1 to {degree} vectors, not {}",
                vectors.len()
            )));
        }
        vectors
            .iter()
            .try_for_each(|vector| self.check(vector.as_ref(), bounds[0]))?;

        let mut rng = rng.wide();
        // Lane 0 is r and lane 1 is f₀.
        let mut randomness = Secret::<Lanes<i64>>::zeroed(degree);
        let mut drawn = Secret::zeroed(2 * degree);
        gaussian(
            self.kernel,
            &mut rng,
            self.parameters.deviations[1],
            &mut drawn,
        );
        randomness
            .iter_mut()
            .zip(drawn.as_chunks::<2>().0)
            .for_each(|(lanes, drawn)| lanes[..2].copy_from_slice(drawn));
        let mut first = Vec::new();
        let mut scaled = Vec::new();
        for (Prime { ntt, .. }, a) in self.primes.iter().zip(self.public_polynomial(id)) {
            let modulus = ntt.modulus;
            let spectra = self.transform(ntt, &randomness);
            first.extend(
                spectra
                    .iter()
                    .zip(a)
                    .map(|(lanes, a)| modulus.add(modulus.mul(lanes[0], a), lanes[1])),
            );
            let unscale = modulus.factor(modulus.inverse(degree as u32));
            scaled.push(Secret::from_fn(degree, |index| {
                modulus.times(spectra[index][0], unscale)
            }));
        }

        let mut ciphertext = [&id[..], &pack(&first)].concat();
        ciphertext.resize(self.ciphertext_bytes(vectors.len()), 0);
        Ok((
            Encryption {
                randomness: scaled,
                rng,
            },
            ciphertext,
        ))
    }

    /// Fills in the entries that some groups of the public key serve, from group number `first` on.
    fn encrypt_groups(
        &self,
        Encryption { randomness, rng }: &mut Encryption,
        first: usize,
        groups: &[u8],
        vectors: &[impl AsRef<[i32]> + Sync],
        ciphertext: &mut [u8],
    ) {
        let Parameters {
            degree, kept_bytes, ..
        } = self.parameters;
        let count = vectors.len();
        let outputs =
            ciphertext[self.ciphertext_bytes(0)..].chunks_mut(POLYNOMIALS * count * kept_bytes);
        let jobs = bytemuck::cast_slice::<u8, Lanes<[u8; 4]>>(groups)
            .chunks_exact(self.residues())
            .zip(outputs.enumerate().skip(first))
            .map(|(group, (index, out))| (index, group, out, rng.fork()));
        threads::map(jobs, |(index, group, out, mut rng)| {
            let entries = out.len() / count / kept_bytes;
            let noise = self.sample(&mut rng, 2, count);
            let mut messages = Secret::<Lanes<i32>>::zeroed(count);
            let mut fractions = Secret::<Lanes<u64>>::zeroed(count);
            messages
                .iter_mut()
                .zip(vectors)
                .for_each(|(lanes, vector)| {
                    lanes[..entries]
                        .copy_from_slice(&vector.as_ref()[index * POLYNOMIALS..][..entries])
                });
            let mut additions = Secret::<i64>::zeroed(count * POLYNOMIALS);
            for ((prime, public), scaled) in self
                .primes
                .iter()
                .zip(group.chunks_exact(degree))
                .zip(randomness.iter())
            {
                let modulus = prime.ntt.modulus;
                let scale = i64::from(prime.message_scale);
                let mut sums =
                    self.spaced_products(&prime.ntt, public, scaled, count.next_power_of_two());
                let residues = sums[..count].as_flattened_mut();
                self.kernel
                    .update(&mut additions, messages.as_flattened(), |_, message| {
                        i64::from(message).wrapping_mul(scale)
                    });
                self.kernel.combine(
                    residues,
                    &additions,
                    noise.as_flattened(),
                    |sum, message, noise| {
                        modulus.add(sum, modulus.reduce_signed(message.wrapping_add(noise)))
                    },
                );
                self.add_fractions(prime, fractions.as_flattened_mut(), residues);
            }
            for (out, fractions) in out
                .chunks_exact_mut(entries * kept_bytes)
                .zip(fractions.iter())
            {
                if kept_bytes == 4 {
                    for (out, value) in out.as_chunks_mut().0.iter_mut().zip(fractions) {
                        *out = ((value.wrapping_add(1 << 31) >> 32) as u32).to_le_bytes();
                    }
                } else {
                    for (out, value) in out.as_chunks_mut().0.iter_mut().zip(fractions) {
                        *out = value.to_le_bytes();
                    }
                }
            }
        });
    }

    /// The key that opens inner products with `vector`. It holds the vector too.
    pub fn key_for(&self, master: &MasterKey, vector: &[i32]) -> Result<Secret<u8>, Error> {
        self.check(vector, self.parameters.bounds[1])?;
        if master.secrets.len() != self.groups()
            || master.secrets[0].len() != self.parameters.degree
        {
            return Err(Error::Mismatch("the master key"));
        }
        let mut sums = Secret::<Lanes<i64>>::zeroed(self.parameters.degree);
        for (secrets, weights) in master.secrets.iter().zip(vector.chunks(POLYNOMIALS)) {
            let weights: Lanes<i32> = each_lane(|lane| weights.get(lane).copied().unwrap_or(0));
            self.kernel.run(
                #[inline(always)]
                || {
                    for (sums, secrets) in sums.iter_mut().zip(secrets.iter()) {
                        *sums = each_lane(|lane| {
                            sums[lane]
                                .wrapping_add(i64::from(secrets[lane]) * i64::from(weights[lane]))
                        });
                    }
                },
            );
        }
        let spectra = self.primes.iter().map(|Prime { ntt, .. }| {
            let spectra = self.transform(ntt, &sums);
            pack(&Secret::from_fn(spectra.len(), |index| {
                ntt.modulus
                    .reduce(spectra[index].iter().map(|&part| u64::from(part)).sum())
            }))
        });
        let spectra: Vec<_> = spectra.collect();
        let mut parts = vec![&master.id[..], bytemuck::cast_slice(vector)];
        parts.extend(spectra.iter().map(|part| &**part));
        Ok(Secret::concat(&parts))
    }

    /// The size of a key for one vector.
    pub fn key_bytes(&self) -> usize {
        self.ciphertext_bytes(0) + 4 * self.parameters.length
    }

    /// The key's inner product with each vector of a ciphertext. Nothing shows that the ciphertext
    /// was made honestly, or has not been changed.
    pub fn decrypt(&self, key: &[u8], ciphertext: &[u8]) -> Result<Secret<i64>, Error> {
        let Parameters {
            length,
            degree,
            kept_bytes,
            ..
        } = self.parameters;
        let count =
            ciphertext.len().saturating_sub(self.ciphertext_bytes(0)) / (length * kept_bytes);
        if key.len() != self.key_bytes() {
            return Err(Error::Mismatch("the key"));
        }
        if !(1..=degree).contains(&count)
            || ciphertext.len() != self.ciphertext_bytes(count)
            || key[..16] != ciphertext[..16]
        {
            return Err(Error::Mismatch("the ciphertext"));
        }
        let (weights, secret) = key[16..].split_at(4 * length);
        let (first, body) = ciphertext[16..].split_at(packed_len(self.residues()));
        let weights = Secret::<i32>::from_bytes(weights);
        let secret = unpack(secret);
        let first = unpack(first);

        let mut hidden = Secret::<u64>::zeroed(count);
        for ((prime, secret), first) in self
            .primes
            .iter()
            .zip(secret.chunks_exact(degree))
            .zip(first.chunks_exact(degree))
        {
            let modulus = prime.ntt.modulus;
            let slots = count.next_power_of_two();
            let runs: Vec<_> = secret
                .chunks(degree / slots)
                .zip(first.chunks(degree / slots))
                .collect();
            let sum = |slot: usize| {
                runs[slot]
                    .0
                    .iter()
                    .zip(runs[slot].1)
                    .fold(0, |sum, (&a, &b)| modulus.add(sum, modulus.mul(a, b)))
            };
            let mut products = Secret::from_fn(slots, |slot| [sum(slot); POLYNOMIALS]);
            let unscale = modulus.inverse(degree as u32);
            prime.ntt.backward(self.kernel, &mut products);
            self.add_fractions(
                prime,
                &mut hidden,
                &Secret::from_fn(count, |slot| modulus.mul(products[slot][0], unscale)),
            );
        }
        let mut sums = Secret::from_fn(count, |slot| hidden[slot].wrapping_neg());
        for (group, weights) in body
            .chunks(POLYNOMIALS * count * kept_bytes)
            .zip(weights.chunks(POLYNOMIALS))
        {
            for (sum, entries) in sums
                .iter_mut()
                .zip(group.chunks_exact(weights.len() * kept_bytes))
            {
                let weigh = |sum: u64, (entry, &weight): (u64, &i32)| {
                    sum.wrapping_add(entry.wrapping_mul(i64::from(weight).cast_unsigned()))
                };
                *sum = if kept_bytes == 4 {
                    let widen = |&entry| u64::from(u32::from_le_bytes(entry)) << 32;
                    let entries = entries.as_chunks().0.iter().map(widen);
                    entries.zip(weights).fold(*sum, weigh)
                } else {
                    let entries = entries
                        .as_chunks()
                        .0
                        .iter()
                        .copied()
                        .map(u64::from_le_bytes);
                    entries.zip(weights).fold(*sum, weigh)
                };
            }
        }
        let plaintexts = i128::from(self.parameters.plaintexts());
        Ok(Secret::from_fn(count, |slot| {
            ((i128::from(sums[slot].cast_signed()) * plaintexts + (1 << 63)) >> 64) as i64
        }))
    }
}

/// One step of a loop over rows, vectorised along the row.
#[inline(always)]
fn each_lane<T: Copy + Default>(value: impl Fn(usize) -> T) -> Lanes<T> {
    let mut lanes = [T::default(); POLYNOMIALS];
    for (lane, slot) in lanes.iter_mut().enumerate() {
        *slot = value(lane);
    }
    // Keeps the compiler from vectorising across rows instead, with gathers.
    std::hint::black_box(());
    lanes
}
