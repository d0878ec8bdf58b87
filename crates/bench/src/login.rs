//! The login schemes, and the lattice encryption. Times are CPU time, so they are one core's.

use std::error::Error;

use veilmatch_ipfe::{Level, Parameters};
use veilmatch_kernels::Prg;
use veilmatch_login::{LocalLogin, Policy, Sample, Scheme};
use veilmatch_templates::embedding::FaceSynthesizer;
use veilmatch_templates::iris::{Rules, Synthesizer};

use crate::measure::{Figure, median, time};
use crate::yardstick;

type Outcome = Result<(), Box<dyn Error>>;

/// The last result of some runs, and their median in milliseconds.
fn timed<T>(runs: usize, mut work: impl FnMut() -> T) -> (T, f64) {
    let times: Vec<f64> = (1..runs).map(|_| time(&mut work).1.cpu).collect();
    let (result, last) = time(work);
    (result, 1e3 * median(times.into_iter().chain([last.cpu])))
}

/// Runs every case, reporting each figure as it is found.
pub fn run(report: &mut dyn FnMut(Figure)) -> Outcome {
    let curve = yardstick::curve();
    let arithmetic = yardstick::dot_product();
    report(curve.figure);
    report(arithmetic.figure);
    let [enrolled, later] =
        [0, 1].map(|occasion| FaceSynthesizer::new(512, 1).captures(0..1, occasion));
    let samples = [enrolled?.row(0), later?.row(0)];
    for (name, scheme, [server, device, kilobytes]) in [
        ("ristretto", Scheme::Ristretto, [20.0, 40.0, 20.0]),
        ("pairing", Scheme::Pairing, [200.0, 200.0, 45.0]),
    ] {
        let ceilings = [server / curve.scale, device / curve.scale, kilobytes].map(Some);
        login(
            &format!("{name}, 512 dimensions"),
            scheme,
            Policy::face(512, 0.325)?,
            samples.each_ref().map(|row| Sample::Face(row)),
            ceilings,
            report,
        )?;
    }
    encryption(arithmetic.scale, report)?;
    for layout in ["8x128x2", "16x200x4", "16x256x4"] {
        let people = Synthesizer::new(layout.parse()?, 1);
        let eyes = [people.person(1), people.again(1, 2)]
            .map(|person| person.eyes.into_iter().flatten().next().expect("two eyes"));
        let policy = Policy::Iris {
            layout: layout.parse()?,
            rules: Rules::default(),
        };
        login(
            &format!("lattice, {layout}"),
            Scheme::Lattice,
            policy,
            eyes.each_ref().map(Sample::Iris),
            [None; 3],
            report,
        )?;
    }
    Ok(())
}

fn login(
    case: &str,
    scheme: Scheme,
    policy: Policy,
    [enrolled, later]: [Sample<'_>; 2],
    ceilings: [Option<f64>; 3],
    report: &mut dyn FnMut(Figure),
) -> Outcome {
    let (login, enrolling) = timed(3, || LocalLogin::enrol(scheme, policy, enrolled));
    let login = login?;
    let (proof, proving) = timed(11, || login.prove(later));
    let (context, message) = proof?;
    let (accepted, deciding) = timed(11, || login.decide(&context, &message));
    if !accepted? {
        return Err(format!("{case}: wrong answer").into());
    }
    report(Figure::new(case, "server", deciding, "ms").at_most(ceilings[0]));
    report(Figure::new(case, "device", proving, "ms").at_most(ceilings[1]));
    report(
        Figure::new(case, "login message", message.len() as f64 / 1e3, "kB").at_most(ceilings[2]),
    );
    report(Figure::new(case, "enrolment, both sides", enrolling, "ms"));
    report(Figure::new(
        case,
        "device key",
        login.sizes()[0] as f64 / 1e3,
        "kB",
    ));
    report(Figure::new(
        case,
        "account record",
        login.sizes()[1] as f64 / 1e3,
        "kB",
    ));
    Ok(())
}

fn encryption(scale: f64, report: &mut dyn FnMut(Figure)) -> Outcome {
    let scheme = veilmatch_ipfe::Scheme::new(Parameters::derive(2048, 1, 1, Level::Standard)?);
    let mut rng = Prg::from_os();
    let vectors: Vec<Vec<i32>> = (0..4096)
        .map(|_| {
            rng.below(3, 2048)
                .iter()
                .map(|&entry| i32::from(entry) - 1)
                .collect()
        })
        .collect();
    let ((master, public), setup) = timed(5, || scheme.setup(&mut rng));
    let (few, encrypt_few) = timed(11, || scheme.encrypt(&public, &vectors[..31], &mut rng));
    let (many, encrypt_many) = timed(5, || scheme.encrypt(&public, &vectors, &mut rng));
    let (key, generate) = timed(11, || scheme.key_for(&master, &vectors[0]));
    let key = key?;
    let few = few?;
    let (opened, decrypt) = timed(101, || scheme.decrypt(&key, &few));
    let product = |row: usize| {
        vectors[row]
            .iter()
            .zip(&vectors[0])
            .map(|(a, b)| i64::from(a * b))
            .sum::<i64>()
    };
    if opened?[30] != product(30) || scheme.decrypt(&key, &many?)?[4095] != product(4095) {
        return Err("inner-product encryption: wrong answer".into());
    }
    let case = "inner-product encryption, 2,048 entries";
    let steps = [
        ("setup", setup, 900.0),
        ("encrypt 31 vectors", encrypt_few, 40.0),
        ("encrypt 4,096 vectors", encrypt_many, 800.0),
        ("key generation", generate, 40.0),
        ("decrypt 31 vectors", decrypt, 2.0),
    ];
    for (step, time, ceiling) in steps {
        report(Figure::new(case, step, time, "ms").at_most(ceiling / scale));
    }
    report(
        Figure::new(
            case,
            "ciphertext of 31 vectors",
            few.len() as f64 / 1e3,
            "kB",
        )
        .at_most(300.0),
    );
    Ok(())
}
