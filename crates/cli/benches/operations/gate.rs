//! A gate in one process, and a door of real ones.

use veilmatch::gate::service::DoorSensor;
use veilmatch::gate::{Dealer, GalleryMask, LocalGate, Material, Plan, Reveal, Setup};
use veilmatch::kernels::Prg;
use veilmatch::templates::embedding::{Embeddings, MetricKind, MetricSpec, StandardMetric};

use crate::common::door::Door;
use crate::sheet::{Sheet, arithmetic};

const LENGTH: usize = 384;
const THRESHOLD: f64 = 0.47;

pub fn run(sheet: &Sheet) {
    for (references, runs) in [(10, 100), (100_000, 4)] {
        door(sheet, references, runs);
    }
}

fn door(sheet: &Sheet, references: usize, runs: usize) {
    let units = &sheet.units;
    let mut door = Door::unconfigured();
    let terms = format!("--gallery gallery.npy --metric cosine --threshold {THRESHOLD}");
    door.line(&format!(
        "synth face --length {LENGTH} --people {references} -o gallery.npy"
    ));
    door.line(&format!(
        "synth face --length {LENGTH} --people 1 --occasion 1 -o probe.npy"
    ));
    door.line(&format!(
        "gate init . --local --base-port {} {terms}",
        door.base_port
    ));
    let name = |what: &str| format!("gate {what}, {references} references");

    let metric = StandardMetric::new(&MetricSpec::new(MetricKind::Cosine, LENGTH)).unwrap();
    let [gallery, probe] =
        ["gallery.npy", "probe.npy"].map(|file| Embeddings::read(&door.path(file)).unwrap());
    let probe = probe.row(0);
    let plan = Plan::new(&metric, references, Reveal::Any).unwrap();
    let mut gates = Vec::new();
    let setting_up = arithmetic(runs.min(2), |_| {
        gates
            .push(LocalGate::new(&metric, THRESHOLD, &gallery, Reveal::Any, Setup::Dealer).unwrap())
    });
    let whole = arithmetic(runs, |_| assert!(gates[0].query(&probe).unwrap().matched));
    let dealer = Dealer::new(
        plan,
        &metric,
        THRESHOLD,
        GalleryMask::random(&mut Prg::from_os()),
    )
    .unwrap();
    let dealing = arithmetic(runs, |_| drop(dealer.deal(&mut Prg::from_os())));
    drop((gates, gallery, dealer));

    let vectors = (4 * LENGTH * references) as f64;
    let material = 2.0 * Material::size(&plan) as f64;
    let loading = 2.0 * units.open + vectors * units.read + setting_up;
    sheet.command(&name("run"), loading + whole, runs, &door, |_| {
        format!("gate run {terms} --probes probe.npy")
    });
    sheet.prepare_python(
        &door,
        "gallery, probe = map(veilmatch.read_embeddings, ['gallery.npy', 'probe.npy'])",
    );
    sheet.python(&name("set-up"), setting_up, runs, |_| {
        format!("gate = veilmatch.Gate(gallery, threshold={THRESHOLD})")
    });
    sheet.python(&name("match"), whole, runs, |_| {
        "assert gate.match(probe)".into()
    });
    sheet.prepare_python(&door, "del gate, gallery");

    ["dealer", "verifier"]
        .into_iter()
        .for_each(|role| door.start(role));
    sheet.row(
        &name("agent start-up"),
        "service",
        units.process + loading + vectors * units.hash,
        runs.min(10),
        |_| door.start("agent"),
    );
    let sensor = DoorSensor::open(&door.path("sensor.toml"), None).unwrap();
    sheet.prepare_python(
        &door,
        "sensor = veilmatch.DoorSensor('sensor.toml'); sensor.probe(probe)",
    );
    sensor.probe("agent", &probe).unwrap();

    // One more piece each time, which is the least efficient way to ask.
    let held = sensor.stock_up("agent", 1).unwrap();
    let cost = dealing
        + units.tls(material)
        + units.store(material)
        + 4.0 * units.flush
        + 8.0 * units.message;
    sheet.row(&name("dealing"), "Rust", cost, runs, |run| {
        assert_eq!(
            sensor.stock_up("agent", held + run + 1).unwrap(),
            held + run + 1
        )
    });
    sheet.command(
        &name("dealing"),
        cost + 2.0 * units.handshake(),
        runs,
        &door,
        |run| {
            format!(
                "gate stock --config sensor.toml --queries {}",
                held + runs + run + 1
            )
        },
    );
    sheet.python(&name("dealing"), cost, runs, |run| {
        format!("sensor.stock({})", held + 2 * runs + run + 1)
    });
    sensor.stock_up("agent", held + 3 * runs).unwrap();

    // Each party erases its half durably. A new process must also fetch the masked references.
    let cost = whole - dealing
        + units.load(material)
        + 2.0 * units.flush
        + units.tls(8.0 * references as f64)
        + 12.0 * units.message;
    let fetching =
        2.0 * units.handshake() + units.tls(vectors) + vectors * (units.random + 2.0 * units.read);
    sheet.row(&name("probe"), "Rust", cost, runs, |_| {
        drop(sensor.probe("agent", &probe).unwrap())
    });
    sheet.command(&name("probe"), cost + fetching, runs, &door, |_| {
        "gate probe --config sensor.toml probe.npy".into()
    });
    sheet.python(&name("probe"), cost, runs, |_| "sensor.probe(probe)".into());
    assert!(
        door.events().len() > 2 * runs && door.events().iter().all(|event| event["match"] == true)
    );
}
