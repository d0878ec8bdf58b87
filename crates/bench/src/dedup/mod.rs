//! Three-party deduplication, beside the protocol of Bloemen et al.

mod baseline;
mod galois;
mod meter;
mod replicated;
mod selftest;

use std::error::Error;

use veilmatch_dedup::{
    Action, Link, LocalCluster, MAX_BATCH, MemoryLink, Parameters, Reveal, Slice, Workers,
};
use veilmatch_kernels::{Prg, Spill};
use veilmatch_templates::Proportion;
use veilmatch_templates::face::{FaceError, FaceRules, FaceSettings};
use veilmatch_templates::iris::{Layout, Outcome, Person, Rules, SideRule, Synthesizer};

use self::baseline::{Baseline, Masks};
use self::meter::{Meter, Traffic};
pub use self::selftest::selftest;
use crate::measure::{Figure, Timing, median, peak_memory, time};
use crate::yardstick;

const REPEATS: usize = 7;
const BATCH: usize = 32;
/// A face is one comparison where two people's irises are 124, so a gallery of faces is this much longer.
const FACES_FOR_EACH: usize = 10;
const CPU_RATE: &str = "comparisons per party CPU second";
const CARD_RATE: &str = "comparisons per party card second";

type Fallible<T = ()> = Result<T, Box<dyn Error>>;

struct Case {
    name: &'static str,
    layout: Layout,
    rules: Rules,
    /// Whether people have a face in place of irises.
    faces: bool,
    batch: usize,
    /// Millions of comparisons per second of a party's CPU.
    floor: f64,
    most_bytes: Option<f64>,
}

/// One batch: its comparisons, and how long they took.
type Run = (f64, Timing);

/// The rules that the targets are for, with [`Layout::IRIS_MPC`].
pub fn lean() -> Rules {
    Rules {
        paired_masks: true,
        min_overlap: Proportion::from_thousandths(0),
        ..Rules::default()
    }
}

fn faces() -> Result<FaceRules, FaceError> {
    FaceSettings::new(512, Proportion::from_thousandths(470)).rules()
}

/// A new capture of the synthetic person `original`, under the id of `number`. Where the parameters take
/// faces, it is a face alone.
fn capture(parameters: &Parameters, original: usize, number: usize) -> Person {
    if let Some(faces) = parameters.faces() {
        return Person {
            id: number.to_string(),
            eyes: [None, None],
            face: Some(faces.synthetic_face(original as u64)),
        };
    }
    let synthesizer = Synthesizer::new(parameters.layout(), 1);
    if original == number {
        synthesizer.person(number)
    } else {
        synthesizer.again(original, number)
    }
}

/// Millions of comparisons per second of one party's CPU.
fn cpu_rate((comparisons, timing): &Run) -> f64 {
    3e-6 * comparisons / timing.cpu
}

/// Runs every case on a gallery of `people`, reporting each figure as it is found.
pub fn run(people: usize, workers: Workers, report: &mut dyn FnMut(Figure)) -> Fallible {
    if workers.accelerator.is_some() {
        return run_on_cards(people, workers, report);
    }
    let arithmetic = yardstick::dot_product();
    let memory = yardstick::memory_read();
    report(arithmetic.figure);
    report(memory.figure);
    run_baseline(lean(), workers, report)?;

    // In order of size, since the system reports only the peak of memory so far.
    let cases = [
        Case {
            name: "faces of 512 entries, ten times the people, batch of 32",
            layout: Layout::OPEN_IRIS,
            rules: Rules::default(),
            faces: true,
            batch: BATCH,
            floor: 50.0 * arithmetic.scale,
            most_bytes: Some(6.0),
        },
        Case {
            name: "16x200x4 lean, one person, same sides",
            layout: Layout::IRIS_MPC,
            rules: Rules {
                sides: SideRule::Same,
                ..lean()
            },
            faces: false,
            batch: 1,
            floor: 8.0 * memory.scale,
            most_bytes: None,
        },
        Case {
            name: "16x200x4 lean, batch of 32",
            layout: Layout::IRIS_MPC,
            rules: lean(),
            faces: false,
            batch: BATCH,
            floor: 50.0 * arithmetic.scale,
            most_bytes: Some(6.5),
        },
        Case {
            name: "16x256x4 defaults, batch of 32",
            layout: Layout::OPEN_IRIS,
            rules: Rules::default(),
            faces: false,
            batch: BATCH,
            floor: 15.0 * arithmetic.scale,
            most_bytes: None,
        },
    ];
    cases
        .iter()
        .try_for_each(|case| run_case(case, people, workers, report))?;
    run_scaling(people, workers, report)
}

/// A cluster into which synthetic people are imported, and then enrolled a batch at a time.
struct Trial<L> {
    cluster: LocalCluster<L>,
    parameters: Parameters,
    imported: usize,
    made: usize,
}

impl<L: Link> Trial<L> {
    fn new(mut cluster: LocalCluster<L>, parameters: Parameters, people: usize) -> Fallible<Self> {
        for first in (0..people).step_by(MAX_BATCH) {
            let registry = Workers::default().map(first..people.min(first + MAX_BATCH), |number| {
                capture(&parameters, number, number)
            });
            cluster.submit(
                &registry
                    .iter()
                    .map(|person| (Action::Import, person))
                    .collect::<Vec<_>>(),
            )?;
        }
        Ok(Self {
            cluster,
            parameters,
            imported: people,
            made: people,
        })
    }

    /// The first of each batch is a planted duplicate, so that a wrong answer shows.
    fn enrol(&mut self, count: usize) -> Fallible<Run> {
        let layout = self.parameters.layout();
        let rules = self.parameters.rules();
        let first = self.made;
        let mut batch = vec![capture(&self.parameters, first % self.imported, first)];
        batch.extend(
            (first + 1..first + count).map(|number| capture(&self.parameters, number, number)),
        );
        self.made += count;

        let eye_pairs = if rules.sides == SideRule::Any { 4 } else { 2 };
        let for_each_pair = match self.parameters.faces() {
            Some(_) => 1,
            None => eye_pairs * rules.shifts(layout).len(),
        };
        let comparisons = count * self.cluster.enrolled() * for_each_pair;
        let (outcomes, timing) = time(|| self.cluster.enrol(&batch));
        if outcomes?
            .iter()
            .enumerate()
            .any(|(index, outcome)| (*outcome == Outcome::Enrolled) == (index == 0))
        {
            return Err(format!("wrong answers for {layout}").into());
        }
        Ok((comparisons as f64, timing))
    }
}

fn run_case(
    case: &Case,
    mut people: usize,
    workers: Workers,
    report: &mut dyn FnMut(Figure),
) -> Fallible {
    let mut parameters = Parameters::new(case.layout, case.rules, Reveal::Bit)?;
    if case.faces {
        parameters = parameters.with_faces(faces()?);
        people *= FACES_FOR_EACH;
    }
    let meter = Meter::default();
    let cluster = LocalCluster::with(
        parameters,
        [workers; 3],
        vec![meter.links()],
        Prg::from_os(),
    );
    let mut trial = Trial::new(cluster, parameters, people)?;
    meter.take();
    let runs = (0..REPEATS)
        .map(|_| Ok((trial.enrol(case.batch)?, meter.take())))
        .collect::<Fallible<Vec<_>>>()?;

    let figure = |measure, unit, value: &dyn Fn(&(Run, Traffic)) -> f64| {
        Figure::new(case.name, measure, median(runs.iter().map(value)), unit)
    };
    report(figure(CPU_RATE, "M/s", &|(run, _)| cpu_rate(run)).at_least(case.floor));
    report(figure("time for all three parties", "ms", &|(
        (_, timing),
        _,
    )| {
        1e3 * timing.wall
    }));
    report(
        figure("sent per party per comparison", "bytes", &|(
            (count, _),
            traffic,
        )| {
            traffic.mean_bytes() / count
        })
        .at_most(case.most_bytes),
    );
    report(figure("rounds", "", &|(_, traffic)| {
        traffic.rounds() as f64
    }));
    let residues = if case.faces {
        parameters.face_share_len()
    } else {
        parameters.share_len()
    };
    let shares = (trial.cluster.enrolled() * 2 * residues * size_of::<u16>()) as f64 / 1e6;
    report(Figure::new(case.name, "shares per party", shares, "MB"));
    if let Some(peak) = peak_memory() {
        report(
            Figure::new(case.name, "peak memory per party", peak / 3e6, "MB")
                .at_most(1.1 * shares + 256.0),
        );
    }
    Ok(())
}

/// Four shards, and a gallery that is all on disk. Each takes turns with one shard in memory, so
/// that a change in the machine's speed falls on both.
fn run_scaling(people: usize, workers: Workers, report: &mut dyn FnMut(Figure)) -> Fallible {
    let parameters = Parameters::new(Layout::IRIS_MPC, lean(), Reveal::Bit)?;
    let mut plain = Trial::new(
        LocalCluster::sharded(parameters, workers, 1),
        parameters,
        people,
    )?;
    let mut against_plain = |cluster| {
        let mut other = Trial::new(cluster, parameters, people)?;
        let pairs = (0..REPEATS).map(|_| {
            Ok([
                cpu_rate(&other.enrol(BATCH)?),
                cpu_rate(&plain.enrol(BATCH)?),
            ])
        });
        let pairs = pairs.collect::<Fallible<Vec<_>>>()?;
        Fallible::Ok([
            median(pairs.iter().map(|[other, _]| *other)),
            median(pairs.iter().map(|[other, plain]| other / plain)),
        ])
    };

    let name = "16x200x4 lean, four shards";
    let [rate, ratio] = against_plain(LocalCluster::sharded(parameters, workers, 4))?;
    report(Figure::new(name, CPU_RATE, rate, "M/s"));
    report(
        Figure::new(
            name,
            "CPU per comparison, against one shard",
            100.0 / ratio,
            "%",
        )
        .at_most(110.0),
    );

    let mut files = (0..3)
        .map(|_| tempfile::tempfile())
        .collect::<Result<Vec<_>, _>>()?;
    let streamed = LocalCluster::of_slices(
        parameters,
        vec![MemoryLink::triple()],
        Prg::from_os(),
        |party, shard| {
            Slice::new(party, shard, parameters, workers).streaming(0, Spill::new(files.remove(0)))
        },
    );
    let name = "16x200x4 lean, streamed from the page cache";
    let [rate, ratio] = against_plain(streamed)?;
    report(Figure::new(name, CPU_RATE, rate, "M/s"));
    report(Figure::new(name, "rate, against one in memory", 100.0 * ratio, "%").at_least(80.0));
    Ok(())
}

/// All three parties share the cards, and their messages stay on them.
fn run_on_cards(people: usize, workers: Workers, report: &mut dyn FnMut(Figure)) -> Fallible {
    let defaults = Parameters::new(Layout::OPEN_IRIS, Rules::default(), Reveal::Bit)?;
    let lean = Parameters::new(Layout::IRIS_MPC, lean(), Reveal::Bit)?;
    let settings = [
        ("16x256x4 defaults", defaults, people),
        ("16x200x4 lean", lean, people),
        (
            "faces of 512 entries, ten times the people",
            defaults.with_faces(faces()?),
            FACES_FOR_EACH * people,
        ),
    ];
    for (name, parameters, people) in settings {
        let cluster = LocalCluster::sharded(parameters, workers, 1);
        let mut trial = Trial::new(cluster, parameters, people)?;
        for (batch_name, batch) in [("batch of 32", BATCH), ("one person", 1)] {
            let runs = (0..REPEATS)
                .map(|_| trial.enrol(batch))
                .collect::<Fallible<Vec<_>>>()?;
            let rates = runs
                .iter()
                .map(|(comparisons, timing)| 3e-6 * comparisons / timing.wall);
            let rate = median(rates) / workers.cards() as f64;
            let time = median(runs.iter().map(|(_, timing)| 1e3 * timing.wall));
            let case = format!("{name}, {batch_name}");
            report(Figure::new(&case, CARD_RATE, rate, "M/s"));
            report(Figure::new(&case, "time for all three parties", time, "ms"));
        }
    }
    Ok(())
}

/// One eye against enough eyes to make the paper's 100,000 comparisons.
fn run_baseline(rules: Rules, workers: Workers, report: &mut dyn FnMut(Figure)) -> Fallible {
    const PEOPLE: usize = 1613;
    let synthesizer = Synthesizer::new(Layout::IRIS_MPC, 1);
    let gallery: Vec<_> = (0..PEOPLE)
        .flat_map(|number| synthesizer.person(number).eyes)
        .flatten()
        .collect();
    let comparisons = (gallery.len() * rules.shifts(Layout::IRIS_MPC).len()) as f64;
    let baseline = Baseline::new(rules, workers.kernel, gallery);
    let [Some(probe), _] = synthesizer.again(7, PEOPLE).eyes else {
        unreachable!("synthetic people have two eyes")
    };

    for (name, masks) in [
        ("baseline, public masks", Masks::Public),
        ("baseline, secret masks", Masks::Secret),
    ] {
        let timed: Vec<_> = (0..REPEATS)
            .map(|_| time(|| baseline.query(masks, &probe)))
            .collect();
        let rate = median(
            timed
                .iter()
                .map(|(_, timing)| 3e-6 * comparisons / timing.cpu),
        );
        let run = timed.into_iter().next().expect("it ran").0?;
        if !run.matched {
            return Err(format!("{name}: wrong answer").into());
        }
        let total: f64 = [&run.resharing, &run.comparing, &run.or_tree]
            .iter()
            .map(|traffic| traffic.mean_bytes())
            .sum();
        let busiest = |traffic: &Traffic| {
            traffic.bytes.into_iter().max().unwrap_or(0) as f64 * 100.0 / comparisons
        };
        report(Figure::new(name, CPU_RATE, rate, "M/s"));
        report(Figure::new(
            name,
            "sent per party per comparison",
            total / comparisons,
            "bytes",
        ));
        report(Figure::new(
            name,
            "busiest party, 100,000 thresholds",
            busiest(&run.comparing),
            "kB",
        ));
        report(Figure::new(
            name,
            "busiest party, OR of 100,000",
            busiest(&run.or_tree),
            "kB",
        ));
    }
    Ok(())
}
