//! Two-party matching. Times are CPU time, so they are one core's whatever the number of cores.

use std::error::Error;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Instant;

use veilmatch_gate::{
    Dealer, Gallery, GalleryMask, Holder, Material, Plan, Reveal, Sensor, Share, Step, dealerless,
};
use veilmatch_kernels::Prg;
use veilmatch_templates::embedding::{
    FaceSynthesizer, MetricKind, MetricSpec, Role, StandardMetric,
};

use crate::measure::{Figure, median, time};
use crate::yardstick;

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

/// Takes a query to the holder, and brings back its answer and its share.
type Exchange = Box<dyn FnMut(&[u8]) -> Option<Vec<u8>>>;

const THRESHOLD: f64 = 0.6;

/// A gate on a 32-bit ring, and a probe that matches its last reference.
struct Scenario {
    metric: StandardMetric,
    plan: Plan,
    gallery: Gallery,
    probe: Vec<f64>,
}

impl Scenario {
    fn new(length: usize, references: usize, reveal: Reveal, ring_bits: u32) -> Outcome<Self> {
        let metric = StandardMetric::new(&MetricSpec::new(MetricKind::Cosine, length))?;
        let faces = FaceSynthesizer::new(length, 1);
        let plan = Plan::new(&metric, references, reveal)?.widened(ring_bits);
        let gallery = Gallery::encode(plan, &metric, &faces.captures(0..references, 0)?)?;
        Ok(Self {
            metric,
            plan,
            gallery,
            probe: faces
                .captures(references - 1..references, 1)?
                .row(0)
                .to_vec(),
        })
    }

    fn parties(&self) -> Outcome<(Dealer, Sensor, Holder)> {
        let mask = GalleryMask::random(&mut Prg::from_os());
        let sensor = Sensor::new(self.gallery.masked(&mask));
        Ok((
            Dealer::new(self.plan, &self.metric, THRESHOLD, mask)?,
            sensor,
            Holder::new(self.gallery.clone()),
        ))
    }

    fn check(&self, [first, second]: [Share; 2]) -> Outcome {
        let decision = Share::combine(&self.plan, [&first, &second])?;
        if decision.matched && decision.count.is_none_or(|count| count == 1) {
            Ok(())
        } else {
            Err("wrong answer".into())
        }
    }
}

/// Runs every case, reporting each figure as it is found.
pub fn run(references: usize, report: &mut dyn FnMut(Figure)) -> Outcome {
    let aes = yardstick::aes();
    report(aes.figure);
    for (length, online_ceiling) in [(128, 0.2), (512, 0.35)] {
        for (reveal, name) in [(Reveal::Matches, "matches"), (Reveal::Any, "any")] {
            let case = format!("{length} dimensions, revealing {name}, per reference");
            let scenario = Scenario::new(length, references, reveal, 32)?;
            let [dealing, preparing, online] =
                one_to_many(&scenario)?.map(|seconds| 1e6 * seconds / references as f64);

            report(
                Figure::new(&case, "online, the slower party", online, "µs")
                    .at_most(online_ceiling / aes.scale),
            );
            report(Figure::new(
                &case,
                "sensor, before the probe",
                preparing,
                "µs",
            ));
            report(
                Figure::new(&case, "dealer, both keys", dealing, "µs")
                    .at_most((length == 128).then_some(0.8 / aes.scale)),
            );
            report(
                Figure::new(
                    &case,
                    "offline bytes per party",
                    Material::size(&scenario.plan) as f64 / references as f64,
                    "bytes",
                )
                .at_most(700.0),
            );
        }
    }

    let case = "one to one, 512 dimensions";
    let scenario = Scenario::new(512, 1, Reveal::Any, 32)?;
    report(
        Figure::new(
            case,
            "a whole match in memory",
            1e6 * one_to_one(&scenario, None)?,
            "µs",
        )
        .at_most(15.0 / aes.scale),
    );
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let sockets = [
        TcpStream::connect(listener.local_addr()?)?,
        listener.accept()?.0,
    ];
    report(
        Figure::new(
            case,
            "a whole match over loopback TCP",
            1e6 * one_to_one(&scenario, Some(sockets))?,
            "µs",
        )
        .at_most(150.0 / aes.scale),
    );

    for references in [1, 1000] {
        let case = format!("no dealer, 512 dimensions, {references} references, from cold");
        let scenario = Scenario::new(512, references, Reveal::Any, 0)?;
        let runs = (0..5)
            .map(|_| without_dealer(&scenario))
            .collect::<Outcome<Vec<_>>>()?;
        let ceiling = |limit: f64| (references == 1).then_some(limit);
        report(
            Figure::new(
                &case,
                "both parties",
                1e3 * median(runs.iter().map(|run| run.0)),
                "ms",
            )
            .at_most(ceiling(30.0 / aes.scale)),
        );
        report(
            Figure::new(&case, "sent both ways", runs[0].1 as f64 / 1e3, "kB")
                .at_most(ceiling(160.0)),
        );
    }
    Ok(())
}

/// Seconds for the dealer, for the sensor's preparation, and for the slower party online.
fn one_to_many(scenario: &Scenario) -> Outcome<[f64; 3]> {
    let (dealer, sensor, holder) = scenario.parties()?;
    let mut runs = Vec::new();
    for _ in 0..7 {
        let ([for_sensor, for_holder], dealing) = time(|| dealer.deal(&mut Prg::from_os()));
        let (ready, preparing) = time(|| sensor.prepare(for_sensor));
        let (asked, asking) = time(|| {
            ready?.ask(
                &scenario
                    .plan
                    .encode(&scenario.metric, Role::Probe, &scenario.probe)?,
            )
        });
        let (waiting, query) = asked?;
        let (answered, answering) = time(|| holder.answer(for_holder, &query));
        let (holders_step, answer) = answered?;
        let (sensors_step, receiving) = time(|| waiting.receive(&answer));
        let steps = [sensors_step?, holders_step];
        let (shares, tallying) = time(|| Share::from_steps(steps));
        scenario.check(shares?)?;
        runs.push([
            dealing.cpu,
            preparing.cpu,
            answering.cpu.max(asking.cpu + receiving.cpu) + tallying.cpu,
        ]);
    }
    Ok([0, 1, 2].map(|phase| median(runs.iter().map(|run| run[phase]))))
}

/// Seconds from the probe's floats to the opened result, both parties' work and the sensor's
/// preparation included. Dealing is not.
fn one_to_one(scenario: &Scenario, sockets: Option<[TcpStream; 2]>) -> Outcome<f64> {
    const MATCHES: usize = 5000;
    let (dealer, sensor, holder) = scenario.parties()?;
    let mut rng = Prg::from_os();
    let (for_sensor, for_holder): (Vec<_>, Vec<_>) =
        (0..MATCHES).map(|_| dealer.deal(&mut rng).into()).unzip();
    let mut for_holder = for_holder.into_iter();
    let mut answer = move |query: &[u8]| match holder.answer(for_holder.next()?, query).ok()? {
        (Step::Done(share), masked) => Some([&masked[..], &share.0].concat()),
        (Step::Tally(..), _) => None,
    };
    let mut exchange: Exchange = match sockets {
        None => Box::new(answer),
        Some([mut near, mut far]) => {
            near.set_nodelay(true)?;
            far.set_nodelay(true)?;
            std::thread::spawn(move || {
                let mut query = [0; 4 * 513];
                while far.read_exact(&mut query).is_ok()
                    && answer(&query).is_some_and(|reply| far.write_all(&reply).is_ok())
                {
                }
            });
            Box::new(move |query| {
                let mut reply = vec![0; 5];
                near.write_all(query).ok()?;
                near.read_exact(&mut reply).ok()?;
                Some(reply)
            })
        }
    };
    let times = for_sensor.into_iter().map(|material| {
        let started = Instant::now();
        let (waiting, query) = sensor.prepare(material)?.ask(&scenario.plan.encode(
            &scenario.metric,
            Role::Probe,
            &scenario.probe,
        )?)?;
        let reply = exchange(&query).ok_or("the holder failed")?;
        scenario.check(Share::from_steps([
            waiting.receive(&reply[..4])?,
            Step::Done(Share(reply[4..].into())),
        ])?)?;
        Ok(started.elapsed().as_secs_f64())
    });
    Ok(median(times.collect::<Outcome<Vec<_>>>()?))
}

/// Seconds and bytes for the base transfers and one query.
fn without_dealer(scenario: &Scenario) -> Outcome<(f64, usize)> {
    let mut rng = Prg::from_os();
    let gallery = scenario.gallery.clone();
    let mut bytes = 0;
    let (shares, timing) = time(|| {
        let (greeting, hello) = dealerless::Greeting::new(scenario.plan, &mut rng);
        let (mut holder, reply) =
            dealerless::Holder::new(gallery, &scenario.metric, THRESHOLD, &hello, &mut rng)?;
        bytes += hello.len() + reply.len();
        let probe = scenario
            .plan
            .encode(&scenario.metric, Role::Probe, &scenario.probe)?;
        dealerless::converse(
            &mut greeting.finish(&reply)?,
            &mut holder,
            &probe,
            |message| bytes += message.len(),
        )
    });
    scenario.check(shares?)?;
    Ok((timing.cpu, bytes))
}
