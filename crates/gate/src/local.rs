//! Every role in one process.

use veilmatch_kernels::Prg;
use veilmatch_templates::check_memory;
use veilmatch_templates::embedding::{Metric, Role, Vectors};

use crate::{
    Dealer, Decision, Error, Gallery, GalleryMask, Holder, Material, Plan, Reveal, Sensor, Share,
    dealerless,
};

/// Where the one-time material comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Setup {
    /// A third party.
    Dealer,
    /// Oblivious transfer between the two.
    None,
}

impl Setup {
    /// About how many bytes all the roles need together.
    fn memory(self, plan: &Plan) -> u64 {
        match self {
            // The gallery is held in the clear and masked. The parties share most of their material.
            Self::Dealer => 2 * Gallery::size(plan) + Material::size(plan) as u64,
            Self::None => Gallery::size(plan),
        }
    }
}

enum Parties {
    Dealt(Box<(Dealer, Sensor, Holder)>),
    Alone(Box<(dealerless::Sensor, dealerless::Holder)>),
}

/// The real protocol with every role in this process. It is for trying and testing, and protects nothing.
pub struct LocalGate<M> {
    metric: M,
    plan: Plan,
    parties: Parties,
    rng: Prg,
}

impl<M: std::ops::Deref<Target: Metric + Sized>> LocalGate<M> {
    /// A gate over these references.
    pub fn new(
        metric: M,
        threshold: f64,
        references: &dyn Vectors,
        reveal: Reveal,
        setup: Setup,
    ) -> Result<Self, Error> {
        let plan = Plan::new(&*metric, references.count(), reveal)?;
        let mut rng = Prg::from_os();
        let what = format!("a gate over {} references", references.count());
        check_memory(setup.memory(&plan), &what).map_err(Error::input)?;
        let gallery = Gallery::encode(plan, &*metric, references)?;
        let parties = match setup {
            Setup::Dealer => {
                let mask = GalleryMask::random(&mut rng);
                let sensor = Sensor::new(gallery.masked(&mask));
                let dealer = Dealer::new(plan, &*metric, threshold, mask)?;
                Parties::Dealt(Box::new((dealer, sensor, Holder::new(gallery))))
            }
            Setup::None => {
                let (greeting, hello) = dealerless::Greeting::new(plan, &mut rng);
                let (holder, reply) =
                    dealerless::Holder::new(gallery, &*metric, threshold, &hello, &mut rng)?;
                Parties::Alone(Box::new((greeting.finish(&reply)?, holder)))
            }
        };
        Ok(Self {
            metric,
            plan,
            parties,
            rng,
        })
    }

    /// Matches one probe.
    pub fn query(&mut self, probe: &[f64]) -> Result<Decision, Error> {
        let probe = self.plan.encode(&*self.metric, Role::Probe, probe)?;
        let [first, second] = match &mut self.parties {
            Parties::Dealt(parties) => {
                let (dealer, sensor, holder) = &**parties;
                let [for_sensor, for_holder] = dealer.deal(&mut self.rng);
                let (waiting, query) = sensor.prepare(for_sensor)?.ask(&probe)?;
                let (step, answer) = holder.answer(for_holder, &query)?;
                Share::from_steps([waiting.receive(&answer)?, step])?
            }
            Parties::Alone(parties) => {
                let (sensor, holder) = &mut **parties;
                dealerless::converse(sensor, holder, &probe, |_| ())?
            }
        };
        Share::combine(&self.plan, [&first, &second])
    }
}
