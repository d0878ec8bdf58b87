//! Matching with no dealer. The holder knows the threshold.
//!
//! The probe's bits are the choices in oblivious transfers that carry the references' entries, which
//! gives additive shares of every score. A garbled carry chain takes their signs. The base transfers
//! are made once, and serve any number of queries. References go in blocks, with two exchanges each.

mod garble;
mod ot;

use veilmatch_kernels::{Prg, Secret};
use veilmatch_templates::embedding::{Encoded, Metric};
use zeroize::Zeroizing;

use self::garble::{Circuit, Side, Wires};
use self::ot::{Hasher, Opening, Receiver, Sender};
use crate::plan::CHUNK;
use crate::{Error, Gallery, Plan, Reveal, Share};

/// References to a message, which then has a few megabytes at most for a face embedding.
const BLOCK: usize = 256;
const _: () = assert!(CHUNK.is_multiple_of(BLOCK));

/// A probe's entries are raised by its limit, so that they are unsigned and have this many bits.
fn probe_bits(plan: &Plan) -> usize {
    let largest = 2 * plan.largest[0].unsigned_abs();
    let bits = u64::BITS - largest.leading_zeros();
    bits.clamp(1, plan.ring.bits) as usize
}

/// Bit `bit` of an entry has weight 2 to that power, so its transfer needs that many bits fewer.
fn transfer_bytes(plan: &Plan, bit: usize) -> usize {
    (plan.ring.bits as usize - bit).div_ceil(8)
}

/// One side's progress through a query.
#[derive(Default)]
struct Progress {
    /// The labels of the probe's bits. Empty between queries.
    labels: Secret<u128>,
    done: usize,
    /// This side's shares of the current block's scores.
    scores: Option<Secret<u64>>,
    wires: Vec<Wires>,
    count: u32,
}

impl Progress {
    fn block_len(&self, plan: &Plan) -> usize {
        BLOCK.min(plan.references - self.done)
    }

    /// Runs a block's circuit. After the last block, gives the share and starts afresh.
    fn decide(
        &mut self,
        plan: &Plan,
        mut circuit: Circuit<'_>,
        theirs: &[u128],
        scores: &[u64],
    ) -> Result<Option<Share>, Error> {
        let matches = circuit.not_negative(theirs, scores)?;
        let is_counted = plan.counts() && plan.reveal == Reveal::Count;
        if is_counted {
            self.count = self.count.wrapping_add(circuit.count(&matches)?);
        } else {
            self.wires.push(matches);
        }
        self.done += scores.len();
        if self.done < plan.references {
            return Ok(None);
        }
        let Self { wires, count, .. } = std::mem::take(self);
        if is_counted {
            return Ok(Some(Share::of_count(count)));
        }
        let blocks: Vec<&[u128]> = wires.iter().map(|wires| &**wires).collect();
        let mut wires = Secret::concat(&blocks);
        if plan.tally_ring().is_some() {
            wires = circuit.any(wires)?;
        }
        // The two sides' labels differ by Δ, which is odd, exactly where a wire is 1.
        let bits = Secret::from_fn(wires.len(), |i| wires[i] as u32);
        Ok(Some(Share::of_bits(&bits)))
    }
}

/// A sensor that waits for the holder's reply to its first message.
pub struct Greeting(Plan, Opening);

/// Owns the probes. After an error it must be set up again.
pub struct Sensor {
    plan: Plan,
    receiver: Receiver,
    hasher: Hasher,
    choices: Secret<u8>,
    offset: Zeroizing<i64>,
    inputs: Wires,
    progress: Progress,
}

/// Owns the references and the threshold. After an error it must be set up again.
pub struct Holder {
    gallery: Gallery,
    cutoff: Zeroizing<u64>,
    sender: Sender,
    hasher: Hasher,
    progress: Progress,
}

/// A party's move: a message for the other, its share of the result, or both.
pub type Turn = (Option<Vec<u8>>, Option<Share>);

impl Greeting {
    /// Also gives the first message, for [`Holder::new`].
    pub fn new(plan: Plan, rng: &mut Prg) -> (Self, Vec<u8>) {
        let (opening, hello) = Opening::new(rng);
        (Self(plan, opening), hello.to_vec())
    }

    /// Takes the holder's reply.
    pub fn finish(self, reply: &[u8]) -> Result<Sensor, Error> {
        let Self(plan, opening) = self;
        Ok(Sensor {
            plan,
            receiver: opening.finish(reply)?,
            hasher: Hasher::default(),
            choices: Secret::default(),
            offset: Zeroizing::default(),
            inputs: Wires::default(),
            progress: Progress::default(),
        })
    }
}

impl Sensor {
    /// Starts a query, and gives the message for the holder.
    pub fn ask(&mut self, probe: &Encoded) -> Result<Vec<u8>, Error> {
        let plan = &self.plan;
        let bits = probe_bits(&self.plan);
        if probe.entries.len() != plan.width || !self.progress.labels.is_empty() {
            return Err(Error::Malformed("the probe"));
        }
        self.choices = Secret::from_fn(plan.width * bits, |i| {
            (probe.entries[i / bits].wrapping_add(plan.largest[0]) >> (i % bits)) as u8 & 1
        });
        let (labels, message) = self.receiver.extend(&self.choices);
        self.progress.labels = labels;
        *self.offset = probe.offset;
        Ok(message)
    }

    /// Takes the holder's next message.
    pub fn receive(&mut self, message: &[u8]) -> Result<Turn, Error> {
        let plan = self.plan;
        if let Some(scores) = self.progress.scores.take() {
            let circuit = Circuit {
                side: Side::Evaluator(message),
                hasher: &mut self.hasher,
            };
            let share = self
                .progress
                .decide(&plan, circuit, &self.inputs, &scores)?;
            // An empty message asks for the next block.
            let reply = share.is_none().then(Vec::new);
            return Ok((reply, share));
        }
        let scores = self.take_references(message)?;
        let count = scores.len();
        let score_bits = Secret::from_fn(plan.ring.bits as usize * count, |i| {
            (scores[i % count] >> (i / count)) as u8 & 1
        });
        let (inputs, reply) = self.receiver.extend(&score_bits);
        self.inputs = inputs;
        self.progress.scores = Some(scores);
        Ok((Some(reply), None))
    }

    /// This side's shares of a block's scores. For each probe bit c it has the pad of its choice, and
    /// adds c times the correction, which gives the holder's pad for zero plus c times the entry.
    fn take_references(&mut self, mut message: &[u8]) -> Result<Secret<u64>, Error> {
        let plan = self.plan;
        let bits = probe_bits(&plan);
        let count = self.progress.block_len(&plan);
        let entry_bytes: usize = (0..bits).map(|bit| transfer_bytes(&plan, bit)).sum();
        if self.progress.labels.is_empty() || message.len() != plan.width * count * entry_bytes {
            return Err(Error::Malformed("the transferred references"));
        }
        let mut scores = Secret::from_fn(count, |_| self.offset.cast_unsigned());
        for (labels, choices) in self
            .progress
            .labels
            .chunks(bits)
            .zip(self.choices.chunks(bits))
        {
            let [pads] = self.hasher.hash([labels], count.div_ceil(2));
            for (bit, pads) in pads
                .view::<u64>()
                .chunks_exact(count.next_multiple_of(2))
                .enumerate()
            {
                let size = transfer_bytes(&plan, bit);
                let chosen = u64::from(choices[bit]).wrapping_neg();
                let corrections = message.split_off(..size * count).unwrap_or_default();
                for ((score, pad), correction) in scores
                    .iter_mut()
                    .zip(pads)
                    .zip(corrections.chunks_exact(size))
                {
                    let correction = correction
                        .iter()
                        .rfold(0, |value, &byte| value << 8 | u64::from(byte));
                    *score = score.wrapping_add(pad.wrapping_add(correction & chosen) << bit);
                }
            }
        }
        Ok(scores)
    }
}

impl Holder {
    /// Answers a sensor's first message.
    pub fn new(
        gallery: Gallery,
        metric: &dyn Metric,
        threshold: f64,
        hello: &[u8],
        rng: &mut Prg,
    ) -> Result<(Self, Vec<u8>), Error> {
        let cutoff = gallery.plan.cutoff(metric, threshold)?.into();
        let (sender, reply) = Sender::new(hello, rng)?;
        let holder = Self {
            gallery,
            cutoff,
            sender,
            hasher: Hasher::default(),
            progress: Progress::default(),
        };
        Ok((holder, reply))
    }

    /// Takes the sensor's next message.
    pub fn receive(&mut self, message: &[u8]) -> Result<Turn, Error> {
        let plan = self.gallery.plan;
        let bits = probe_bits(&self.gallery.plan);
        let mut reply = Vec::new();
        if let Some(scores) = self.progress.scores.take() {
            let theirs = self
                .sender
                .extend(plan.ring.bits as usize * scores.len(), message)?;
            let circuit = Circuit {
                side: Side::Garbler(*self.sender.delta, &mut reply),
                hasher: &mut self.hasher,
            };
            let share = self.progress.decide(&plan, circuit, &theirs, &scores)?;
            return Ok((Some(reply), share));
        }
        if self.progress.labels.is_empty() {
            self.progress.labels = self.sender.extend(plan.width * bits, message)?;
        }
        self.progress.scores = Some(self.send_references(&mut reply));
        Ok((Some(reply), None))
    }

    /// Writes a block's corrections, `pad for zero - pad for one + entry`, and gives this side's shares
    /// of its scores less the cutoff.
    fn send_references(&mut self, reply: &mut Vec<u8>) -> Secret<u64> {
        let plan = self.gallery.plan;
        let bits = probe_bits(&plan);
        let count = self.progress.block_len(&plan);
        let chunk = &self.gallery.chunks[self.progress.done / CHUNK];
        let first = self.progress.done % CHUNK;
        let mut scores = Secret::from_fn(count, |row| {
            chunk.offsets[first + row].wrapping_sub(*self.cutoff)
        });
        for (column, labels) in self.progress.labels.chunks(bits).enumerate() {
            let entries = Secret::from_fn(count, |row| {
                chunk.rows.entry((first + row) * plan.width + column)
            });
            let ones = Secret::from_fn(bits, |bit| labels[bit] ^ *self.sender.delta);
            let [zero, one] = self.hasher.hash([labels, &ones], count.div_ceil(2));
            for bit in 0..bits {
                let size = transfer_bytes(&plan, bit);
                let at = bit * count.next_multiple_of(2);
                let zero = &zero.view::<u64>()[at..][..count];
                let one = &one.view::<u64>()[at..][..count];
                for row in 0..count {
                    scores[row] = scores[row].wrapping_sub(zero[row] << bit);
                    let correction = zero[row].wrapping_sub(one[row]).wrapping_add(entries[row]);
                    reply.extend_from_slice(&correction.to_le_bytes());
                    reply.truncate(reply.len() - (8 - size));
                }
            }
            let raise = plan.largest[0].cast_unsigned();
            for (score, entry) in scores.iter_mut().zip(entries.iter()) {
                *score = score.wrapping_sub(raise.wrapping_mul(*entry));
            }
        }
        scores
    }
}

/// Runs one query between two parties in one process, showing `watch` each message.
pub fn converse(
    sensor: &mut Sensor,
    holder: &mut Holder,
    probe: &Encoded,
    mut watch: impl FnMut(&[u8]),
) -> Result<[Share; 2], Error> {
    let mut message = sensor.ask(probe)?;
    loop {
        watch(&message);
        let (reply, holders) = holder.receive(&message)?;
        let reply = reply.unwrap_or_default();
        watch(&reply);
        let (next, sensors) = sensor.receive(&reply)?;
        if let Some(sensors) = sensors
            && let Some(holders) = holders
        {
            return Ok([sensors, holders]);
        }
        message = next.ok_or(Error::Malformed("a party's turn"))?;
    }
}
