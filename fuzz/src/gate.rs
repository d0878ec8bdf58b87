//! What the gate's parties hear from each other.

use veilmatch_gate::{
    Dealer, Error, Gallery, GalleryMask, Holder, Material, Plan, Reveal, Sensor, Share, dealerless,
};
use veilmatch_kernels::Prg;
use veilmatch_templates::embedding::{
    Embeddings, Encoded, MetricKind, MetricSpec, Role, StandardMetric,
};

use crate::Target;
use crate::edits::Edits;

const THRESHOLD: f64 = 0.5;

struct Gate {
    metric: StandardMetric,
    plan: Plan,
    gallery: Gallery,
    probe: Encoded,
}

fn conversations(converse: fn(&Gate, Edits<'_>, &mut Prg) -> Result<[Share; 2], Error>) -> Target {
    let rows = [[1.0, 0.0, 2.0], [0.0, 1.0, 0.0], [3.0, 1.0, 1.0]];
    let shapes = [
        (MetricKind::Cosine, 3, Reveal::Any),
        (MetricKind::Cosine, 1, Reveal::Any),
        (MetricKind::Dot, 3, Reveal::Count),
        (MetricKind::Euclidean, 2, Reveal::Matches),
    ];
    let gates = shapes.map(|(kind, count, reveal)| {
        let metric = StandardMetric::new(&MetricSpec {
            bound: Some(4.0),
            finest_threshold: Some(THRESHOLD),
            ..MetricSpec::new(kind, 3)
        })
        .unwrap();
        let plan = Plan::new(&metric, count, reveal).unwrap();
        let gallery = Gallery::encode(
            plan,
            &metric,
            &Embeddings::from_rows(&rows[..count]).unwrap(),
        )
        .unwrap();
        Gate {
            probe: plan.encode(&metric, Role::Probe, &rows[0]).unwrap(),
            metric,
            plan,
            gallery,
        }
    });
    Box::new(move |input| {
        let gate = &gates[input.len() % gates.len()];
        let edits = Edits(input);
        let decision =
            converse(gate, edits, &mut Prg::from_key(&[0; 16])).and_then(|[first, second]| {
                Share::combine(
                    &gate.plan,
                    [&Share(edits.apply(0, &first.0).into()), &second],
                )
            });
        assert!(decision.is_ok_and(|decision| decision.matched) || input.len() >= 6);
    })
}

pub fn dealt() -> Target {
    conversations(
        |Gate {
             metric,
             plan,
             gallery,
             probe,
         },
         edits,
         rng| {
            let mask = GalleryMask::random(rng);
            let masked = edits.apply(1, &gallery.masked_part(&mask, 0).unwrap());
            let [first, second] = Dealer::new(*plan, metric, THRESHOLD, mask)?.deal(rng);
            let received = |number, material: Material| {
                Material::from_bytes(*plan, &edits.apply(number, &material.into_bytes()))
            };
            let (waiting, query) = Sensor::new(Gallery::from_bytes(*plan, &[masked])?)
                .prepare(received(2, first)?)?
                .ask(probe)?;
            let (step, answer) = Holder::new(gallery.clone())
                .answer(received(3, second)?, &edits.apply(4, &query))?;
            Share::from_steps([waiting.receive(&edits.apply(5, &answer))?, step])
        },
    )
}

pub fn dealerless() -> Target {
    conversations(
        |Gate {
             metric,
             plan,
             gallery,
             probe,
         },
         edits,
         rng| {
            let (greeting, hello) = dealerless::Greeting::new(*plan, rng);
            let (mut holder, reply) = dealerless::Holder::new(
                gallery.clone(),
                metric,
                THRESHOLD,
                &edits.apply(1, &hello),
                rng,
            )?;
            let mut sensor = greeting.finish(&edits.apply(2, &reply))?;
            let mut message = sensor.ask(probe)?;
            let mut number = 3;
            loop {
                let (reply, holders) = holder.receive(&edits.apply(number, &message))?;
                let reply = edits.apply(number + 1, &reply.unwrap_or_default());
                let (next, sensors) = sensor.receive(&reply)?;
                if let Some(sensors) = sensors
                    && let Some(holders) = holders
                {
                    return Ok([sensors, holders]);
                }
                message = next.unwrap_or_default();
                number += 2;
            }
        },
    )
}
