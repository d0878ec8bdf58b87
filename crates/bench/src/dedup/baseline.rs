//! The protocol of Bloemen et al., "Large-Scale MPC", for one eye against a gallery of eyes.

use veilmatch_kernels::{Kernel, Prg};
use veilmatch_mpc::{Error, PartyId, Session, Wire, on_each_party};
use veilmatch_templates::iris::{Rules, Template};

use super::galois;
use super::meter::{Meter, Traffic};
use super::replicated::{self, Shared};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Masks {
    /// Algorithm 2.
    Public,
    /// Algorithm 3, whose threshold is rounded to 16 bits.
    Secret,
}

/// One party's codes, then its masks.
type Shares = [Vec<Vec<u16>>; 2];

pub(super) struct Baseline {
    rules: Rules,
    kernel: Kernel,
    gallery: Vec<Template>,
    shares: [Shares; 3],
}

/// A query's answer, and the traffic of its three phases.
pub(super) struct Run {
    pub matched: bool,
    pub resharing: Traffic,
    pub comparing: Traffic,
    pub or_tree: Traffic,
}

fn share(eyes: &[Template], rng: &mut Prg) -> [Shares; 3] {
    let mut shares: [Shares; 3] = Default::default();
    for (eye, plane) in eyes.iter().flat_map(|eye| [(eye, 0), (eye, 1)]) {
        let layout = eye.layout();
        let bits = (0..layout.bits())
            .map(|index| eye.bit(index / layout.channels(), index % layout.channels()));
        let values: Vec<u16> = bits
            .map(|(set, valid)| u16::from(valid).wrapping_sub(2 * u16::from(set && plane == 0)))
            .collect();
        shares
            .iter_mut()
            .zip(galois::share(&values, rng))
            .for_each(|(party, share)| party[plane].push(share));
    }
    shares
}

impl Baseline {
    /// Uses the rules' threshold and rotations alone. The layout has under 16,384 bits.
    pub fn new(rules: Rules, kernel: Kernel, gallery: Vec<Template>) -> Self {
        Self {
            rules,
            kernel,
            shares: share(&gallery, &mut Prg::from_os()),
            gallery,
        }
    }

    pub fn query(&self, masks: Masks, eye: &Template) -> Result<Run, Error> {
        let meter = Meter::default();
        let layout = eye.layout();
        let links = meter.links();
        let offsets: Vec<usize> = self
            .rules
            .shifts(layout)
            .map(|shift| shift.rem_euclid(layout.columns() as isize) as usize * layout.channels())
            .collect();
        let wires = on_each_party([(); 3], |me, ()| {
            Ok(Session::agree(&links[me.index()], me, &[0; 32], &mut Prg::from_os())?.wire())
        })?;
        meter.take();

        let queries = share(std::slice::from_ref(eye), &mut Prg::from_os());
        let counts = on_each_party(wires, |me, mut wire| {
            let planes = (0..if masks == Masks::Secret { 2 } else { 1 }).map(|plane| {
                let query = &queries[me.index()][plane][0];
                let records = &self.shares[me.index()][plane];
                replicated::reshare(
                    &mut wire,
                    galois::dot_products(self.kernel, me, query, &offsets, records),
                )
            });
            Ok((planes.collect::<Result<Vec<_>, _>>()?, wire))
        })?;
        let resharing = meter.take();
        let signs = on_each_party(counts, |_, (counts, mut wire)| {
            Ok((self.compare(&mut wire, eye, &counts)?, wire))
        })?;
        let comparing = meter.take();
        let [matched, ..] = on_each_party(signs, |_, (signs, mut wire)| {
            replicated::open_any(&mut wire, signs)
        })?;
        Ok(Run {
            matched,
            resharing,
            comparing,
            or_tree: meter.take(),
        })
    }

    /// Whether each dot product is above (1 - 2t) times its overlap.
    fn compare(
        &self,
        wire: &mut Wire<'_>,
        eye: &Template,
        counts: &[Shared],
    ) -> Result<Shared, Error> {
        let scaled = |count: u32| {
            (u64::from(count) * u64::from(1_000_000 - 2 * self.rules.threshold.millionths())
                / 1_000_000) as u32
        };
        if let [dots, overlaps] = counts {
            let ratio = scaled(1 << 16);
            let overlaps = replicated::lift(wire, overlaps)?;
            let margins = replicated::zip(&overlaps, dots, |overlap, dot| {
                overlap.wrapping_mul(ratio).wrapping_sub(dot << 16)
            });
            return replicated::sign(wire, &margins, 32);
        }
        let mut margins = replicated::zip(&counts[0], &counts[0], |dot, _| dot.wrapping_neg());
        // A public number joins the first additive share, which two parties hold.
        if let Some(part) = [wire.me(), wire.me().previous()]
            .iter()
            .position(|&owner| owner == PartyId::ALL[0])
        {
            let overlaps = self.gallery.iter().flat_map(|record| {
                self.rules
                    .shifts(eye.layout())
                    .map(|shift| eye.distance(record, shift).common)
            });
            margins[part]
                .iter_mut()
                .zip(overlaps)
                .for_each(|(margin, overlap)| *margin = margin.wrapping_add(scaled(overlap)));
        }
        replicated::sign(wire, &margins, 16)
    }
}

#[cfg(test)]
mod tests {
    use veilmatch_templates::Proportion;
    use veilmatch_templates::iris::{Layout, Synthesizer};

    use super::*;

    #[test]
    fn both_algorithms_agree_with_plaintext_at_the_boundary() {
        let layout = Layout::IRIS_MPC;
        let rules = Rules {
            threshold: Proportion::from_thousandths(375),
            ..Rules::default()
        };
        let gallery: Vec<Template> = (0..40)
            .flat_map(|n| Synthesizer::new(layout, 1).person(n).eyes)
            .flatten()
            .collect();
        let baseline = Baseline::new(rules, Kernel::best(), gallery.clone());
        for (index, shift, past_edge, expected) in [
            (0, 0, 0, false),
            (7, 15, -1, true),
            (79, -15, -1, true),
            (3, 16, -1, false),
            (5, 2, 1, false),
        ] {
            let mut flips = (gallery[index].valid_bits() * 3).div_ceil(8) as isize + past_edge;
            let probe = Template::from_fn(layout, |column, channel| {
                let (set, valid) = gallery[index].bit(column, channel);
                flips -= isize::from(valid);
                (set ^ (flips >= 0), valid)
            });
            let probe = probe.rotated(shift);
            assert_eq!(rules.eyes_match(&probe, &gallery[index]), expected);
            for masks in [Masks::Public, Masks::Secret] {
                assert_eq!(
                    baseline.query(masks, &probe).unwrap().matched,
                    expected,
                    "record {index}"
                );
            }
        }
    }
}
