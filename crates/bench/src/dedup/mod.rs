//! Three-party deduplication, beside the protocol of Bloemen et al.

mod baseline;
mod galois;
mod meter;
mod replicated;

use std::error::Error;

use veilmatch_dedup::{Action, LocalCluster, MAX_BATCH, Parameters, Reveal, Workers};
use veilmatch_kernels::Prg;
use veilmatch_templates::Proportion;
use veilmatch_templates::iris::{Layout, Outcome, Rules, SideRule, Synthesizer};

use self::baseline::{Baseline, Masks};
use self::meter::{Meter, Traffic};
use crate::measure::{Figure, Timing, median, peak_memory, time};
use crate::yardstick;

const REPEATS: usize = 7;

struct Case {
    name: &'static str,
    layout: Layout,
    rules: Rules,
    batch: usize,
    /// Millions of comparisons per second of a party's CPU.
    floor: f64,
    most_bytes: Option<f64>,
}

/// Runs every case on a gallery of `people`, reporting each figure as it is found.
pub fn run(people: usize, workers: Workers, report: &mut dyn FnMut(Figure)) -> Result<(), Box<dyn Error>> {
    let (arithmetic, memory) = (yardstick::dot_product(), yardstick::memory_read());
    report(arithmetic.figure);
    report(memory.figure);
    let lean = Rules { paired_masks: true, min_overlap: Proportion::from_thousandths(0), ..Rules::default() };
    run_baseline(lean, workers, report)?;

    // In order of size, since the system reports only the peak of memory so far.
    let cases = [
        Case {
            name: "16x200x4 lean, one person, same sides",
            layout: Layout::IRIS_MPC,
            rules: Rules { sides: SideRule::Same, ..lean },
            batch: 1,
            floor: 8.0 * memory.scale,
            most_bytes: None,
        },
        Case {
            name: "16x200x4 lean, batch of 32",
            layout: Layout::IRIS_MPC,
            rules: lean,
            batch: 32,
            floor: 30.0 * arithmetic.scale,
            most_bytes: Some(6.5),
        },
        Case {
            name: "16x256x4 defaults, batch of 32",
            layout: Layout::OPEN_IRIS,
            rules: Rules::default(),
            batch: 32,
            floor: 15.0 * arithmetic.scale,
            most_bytes: None,
        },
    ];
    cases.iter().try_for_each(|case| run_case(case, people, workers, report))
}

fn run_case(
    case: &Case,
    people: usize,
    workers: Workers,
    report: &mut dyn FnMut(Figure),
) -> Result<(), Box<dyn Error>> {
    let parameters = Parameters::new(case.layout, case.rules, Reveal::Bit)?;
    let (meter, synthesizer) = (Meter::default(), Synthesizer::new(case.layout, 1));
    let mut cluster = LocalCluster::with(parameters, workers, meter.links(), Prg::from_os());
    for first in (0..people).step_by(MAX_BATCH) {
        let registry = workers.map(first..people.min(first + MAX_BATCH), |number| synthesizer.person(number));
        cluster.submit(&registry.iter().map(|person| (Action::Import, person)).collect::<Vec<_>>())?;
    }

    let eye_pairs = if case.rules.sides == SideRule::Any { 4 } else { 2 };
    let mut runs = Vec::new();
    for first in (people..).step_by(case.batch).take(REPEATS) {
        // The first of each batch is a planted duplicate, so that a wrong answer shows.
        let person = |number| {
            if number == first {
                synthesizer.again(number % people, number)
            } else {
                synthesizer.person(number)
            }
        };
        let batch: Vec<_> = (first..first + case.batch).map(person).collect();
        let comparisons =
            (case.batch * cluster.enrolled() * eye_pairs * case.rules.shifts(case.layout).len()) as f64;
        meter.take();
        let (outcomes, timing) = time(|| cluster.enrol(&batch));
        if outcomes?
            .iter()
            .enumerate()
            .any(|(index, outcome)| (*outcome == Outcome::Enrolled) == (index == 0))
        {
            return Err(format!("{}: wrong answers", case.name).into());
        }
        runs.push((comparisons, timing, meter.take()));
    }

    let figure = |measure, unit, value: &dyn Fn(&(f64, Timing, Traffic)) -> f64| {
        Figure::new(case.name, measure, median(runs.iter().map(value)), unit)
    };
    report(
        figure("comparisons per party CPU second", "M/s", &|(count, timing, _)| 3e-6 * count / timing.cpu)
            .at_least(case.floor),
    );
    report(figure("time for all three parties", "ms", &|(_, timing, _)| 1e3 * timing.wall));
    report(
        figure("sent per party per comparison", "bytes", &|(count, _, traffic)| traffic.mean_bytes() / count)
            .at_most(case.most_bytes),
    );
    report(figure("rounds", "", &|(.., traffic)| traffic.rounds() as f64));
    let shares = (cluster.enrolled() * 2 * parameters.share_len() * size_of::<u16>()) as f64 / 1e6;
    report(Figure::new(case.name, "shares per party", shares, "MB"));
    if let Some(peak) = peak_memory() {
        report(
            Figure::new(case.name, "peak memory per party", peak / 3e6, "MB").at_most(1.1 * shares + 256.0),
        );
    }
    Ok(())
}

/// One eye against enough eyes to make the paper's 100,000 comparisons.
fn run_baseline(
    rules: Rules,
    workers: Workers,
    report: &mut dyn FnMut(Figure),
) -> Result<(), Box<dyn Error>> {
    const PEOPLE: usize = 1613;
    let synthesizer = Synthesizer::new(Layout::IRIS_MPC, 1);
    let gallery: Vec<_> = (0..PEOPLE).flat_map(|number| synthesizer.person(number).eyes).flatten().collect();
    let comparisons = (gallery.len() * rules.shifts(Layout::IRIS_MPC).len()) as f64;
    let baseline = Baseline::new(rules, workers.backend, gallery);
    let [Some(probe), _] = synthesizer.again(7, PEOPLE).eyes else {
        unreachable!("synthetic people have two eyes")
    };

    for (name, masks) in
        [("baseline, public masks", Masks::Public), ("baseline, secret masks", Masks::Secret)]
    {
        let timed: Vec<_> = (0..REPEATS).map(|_| time(|| baseline.query(masks, &probe))).collect();
        let rate = median(timed.iter().map(|(_, timing)| 3e-6 * comparisons / timing.cpu));
        let run = timed.into_iter().next().expect("it ran").0?;
        if !run.matched {
            return Err(format!("{name}: wrong answer").into());
        }
        let total: f64 =
            [&run.resharing, &run.comparing, &run.or_tree].iter().map(|traffic| traffic.mean_bytes()).sum();
        let busiest =
            |traffic: &Traffic| traffic.bytes.into_iter().max().unwrap_or(0) as f64 * 100.0 / comparisons;
        report(Figure::new(name, "comparisons per party CPU second", rate, "M/s"));
        report(Figure::new(name, "sent per party per comparison", total / comparisons, "bytes"));
        report(Figure::new(name, "busiest party, 100,000 thresholds", busiest(&run.comparing), "kB"));
        report(Figure::new(name, "busiest party, OR of 100,000", busiest(&run.or_tree), "kB"));
    }
    Ok(())
}
