//! A station's and an operator's operations on three real nodes.

use std::fs;

use veilmatch::dedup::service::{Answer, Operation, Station, Status};
use veilmatch::dedup::{Action, LocalCluster, MAX_BATCH, Parameters, PersonShare};
use veilmatch::kernels::Prg;
use veilmatch::node::hybrid;
use veilmatch::templates::iris::Person;

use crate::common::cluster::Cluster;
use crate::common::process::eventually;
use crate::sheet::{Sheet, arithmetic};
use crate::units::Units;

pub const LAYOUT: &str = "20x240x2";
const RULES: [&str; 4] = ["--threshold", "0.31", "--rotations", "12"];
/// What a party sends for each comparison, as `veilmatch bench dedup` finds it.
const BYTES_PER_COMPARISON: f64 = 9.8;

/// In an order that lets each follow the last. Each has its name in the CLI and in Python. People who
/// were deleted are stored again, so that is done anew.
const STEPS: [(Operation, &str, &str, Status); 5] = [
    (Operation::ImportAnew, "import", "import_", Status::Enrolled),
    (Operation::Verify, "verify", "verify", Status::Verified),
    (Operation::Delete, "delete", "delete", Status::Deleted),
    (Operation::Check, "check", "check", Status::Unique),
    (Operation::EnrolAnew, "enroll", "enroll", Status::Enrolled),
];

struct Costs<'a> {
    units: &'a Units,
    parameters: Parameters,
    gallery: f64,
    people: f64,
}

impl Costs<'_> {
    /// One node's share of a person, in bytes.
    fn share(&self) -> f64 {
        4.0 * self.parameters.share_len() as f64
    }

    /// A person's masked bits, in bytes.
    fn masked(&self) -> f64 {
        2.0 * self.parameters.masked_eye_len() as f64
    }

    /// An envelope's bytes: the masked bits, and each node's sealed seeds.
    fn envelope(&self) -> f64 {
        self.masked() + 3.0 * hybrid::OVERHEAD as f64
    }

    fn sealing(&self) -> f64 {
        let units = self.units;
        self.people * (units.sign + 3.0 * (units.hybrid_seal + self.masked() * units.hash))
    }

    fn reading(&self) -> f64 {
        let bytes = self.people * 4.0 * self.parameters.layout().bytes() as f64;
        self.units.open + bytes * (2.0 * self.units.read + self.units.from_base64)
    }

    /// Each node makes a step durable twice: prepared, then committed.
    fn step(&self) -> f64 {
        6.0 * self.units.commit + 18.0 * self.units.message
    }

    /// Everything about a batch but its arithmetic and its sealing.
    fn carrying(&self, operation: Operation) -> f64 {
        let units = self.units;
        let share = self.share();
        let replies = 3.0 * (units.verify + units.sign + units.seal + units.unseal + units.verify);
        let opening = 3.0 * (units.hybrid_unseal + 2.0 * self.masked() * units.hash);
        // Making shares of the bits takes three messages, and six pads of twice their size.
        let converting = units.tls(3.0 * share) + 12.0 * share * units.random;
        let envelope = units.json(self.envelope()) + units.tls(2.0 * self.masked());
        let shares = envelope + opening + converting;
        let shifts = self
            .parameters
            .rules()
            .shifts(self.parameters.layout())
            .len() as f64;
        let scan = units.tls(3.0 * BYTES_PER_COMPARISON * 4.0 * shifts * self.gallery);
        let (each, rounds) = match operation {
            Operation::Delete => (3.0 * share * units.write, 0.0),
            Operation::ImportAnew => (shares + units.store(3.0 * share), 30.0),
            Operation::Verify => (shares, 75.0),
            Operation::Check => (shares + scan, 75.0),
            _ => (shares + scan + units.store(3.0 * share), 75.0),
        };
        self.people * (replies + each) + 3.0 * rounds * units.message + self.step()
    }
}

pub fn run(sheet: &Sheet) {
    for (gallery, people, runs) in [(200, 1, 40), (4000, MAX_BATCH, 2)] {
        let mut cluster = Cluster::configured(LAYOUT, &RULES);
        cluster.start_all();
        let station =
            Station::open(&cluster.path("client.toml"), Station::DEFAULT_PATIENCE).unwrap();
        let everyone: Vec<_> = (0..gallery + people * runs)
            .map(|number| cluster.people.person(number))
            .collect();
        let (enrolled, groups) = everyone.split_at(gallery);
        expect(
            station.ask(Operation::ImportAnew, enrolled),
            Status::Enrolled,
        );
        let costs = Costs {
            units: &sheet.units,
            parameters: *station.parameters(),
            gallery: gallery as f64,
            people: people as f64,
        };
        let groups: Vec<_> = groups.chunks(people).collect();
        requests(sheet, &cluster, &station, &costs, enrolled, &groups);
        maintenance(sheet, &mut cluster, &costs);
    }
}

fn expect(answers: veilmatch::node::Result<Vec<Answer>>, status: Status) {
    assert!(
        answers
            .unwrap()
            .iter()
            .all(|answer| answer.status == status)
    );
}

fn ids(people: &[Person]) -> Vec<String> {
    people.iter().map(|person| person.id.clone()).collect()
}

fn requests(
    sheet: &Sheet,
    cluster: &Cluster,
    station: &Station,
    costs: &Costs<'_>,
    enrolled: &[Person],
    groups: &[&[Person]],
) {
    let units = costs.units;
    let runs = groups.len();
    let mut local = LocalCluster::new(costs.parameters);
    let mut in_memory = |operation, people: &[Person]| {
        let action = match operation {
            Operation::Delete => {
                return people
                    .iter()
                    .for_each(|person| assert!(local.delete(&person.id).unwrap()));
            }
            Operation::ImportAnew => Action::Import,
            Operation::Verify => Action::Verify,
            Operation::Check => Action::Check,
            _ => Action::Enrol,
        };
        local
            .submit(
                &people
                    .iter()
                    .map(|person| (action, person))
                    .collect::<Vec<_>>(),
            )
            .unwrap();
    };
    in_memory(Operation::ImportAnew, enrolled);
    let prices = STEPS.map(|(operation, ..)| {
        let sealing = if operation == Operation::Delete {
            costs.people * units.sign
        } else {
            costs.sealing()
        };
        arithmetic(runs, |run| in_memory(operation, groups[run]))
            + sealing
            + costs.carrying(operation)
    });
    drop(local);

    for (run, group) in groups.iter().enumerate() {
        cluster.write_people(&format!("people-{run}"), group);
    }
    sheet.prepare_python(cluster, &format!("station = veilmatch.DedupClient('client.toml'); people = [veilmatch.read_people(f'people-{{run}}', layout='{LAYOUT}') for run in range({runs})]"));
    let name = |command: &str| {
        format!(
            "dedup {command}, {} against {}",
            costs.people, costs.gallery
        )
    };
    let delete_all = || expect(station.delete(&ids(&groups.concat())), Status::Deleted);
    let steps = STEPS.into_iter().zip(prices);
    let connecting = 3.0 * units.handshake();

    for ((operation, command, _, status), cost) in steps.clone() {
        sheet.row(&name(command), "Rust", cost, runs, |run| match operation {
            Operation::Delete => expect(station.delete(&ids(groups[run])), status),
            _ => expect(station.ask(operation, groups[run]), status),
        });
    }
    delete_all();
    for ((operation, command, ..), cost) in steps.clone() {
        let (reading, what): (_, &dyn Fn(usize) -> String) = match operation {
            Operation::Delete => (0.0, &|run| ids(groups[run]).join(" ")),
            Operation::ImportAnew | Operation::EnrolAnew => {
                (costs.reading(), &|run| format!("--anew people-{run}"))
            }
            _ => (costs.reading(), &|run| format!("people-{run}")),
        };
        sheet.command(
            &name(command),
            cost + connecting + reading,
            runs,
            cluster,
            |run| format!("dedup {command} --config client.toml {}", what(run)),
        );
    }
    delete_all();
    for ((operation, command, method, status), cost) in steps {
        sheet.python(&name(command), cost, runs, |run| {
            let what = if operation == Operation::Delete {
                format!("*{:?}", ids(groups[run]))
            } else if status == Status::Enrolled {
                format!("people[{run}], anew=True")
            } else {
                format!("people[{run}]")
            };
            format!(
                "assert {{answer.status for answer in station.{method}({what})}} == {{'{status}'}}"
            )
        });
    }
    station.delete(&ids(&groups.concat())).unwrap();

    let split =
        |person| drop(PersonShare::mask(&costs.parameters, person, &mut Prg::from_os()).unwrap());
    let sharing = arithmetic(runs, |run| groups[run].iter().for_each(split));
    let name = format!("dedup share and seal, {}", costs.people);
    let sealed = costs.people * costs.envelope();
    station.status().unwrap();
    sheet.row(&name, "Rust", sharing + costs.sealing(), runs, |run| {
        drop(station.seal(Operation::Import, groups[run], 3600).unwrap())
    });
    let saving = sealed * (units.to_base64 + units.write * 4.0 / 3.0) + 2.0 * units.flush;
    sheet.command(
        &name,
        sharing + costs.sealing() + costs.reading() + connecting + saving,
        runs,
        cluster,
        |run| {
            format!(
                "dedup seal --config client.toml people-{run} --operation import --anew -o sealed-{run}"
            )
        },
    );
    let cost = prices[0] - sharing - costs.sealing()
        + sealed * (units.from_base64 + units.read * 4.0 / 3.0)
        + connecting;
    sheet.command(
        &format!("dedup submit, {}", costs.people),
        cost,
        runs,
        cluster,
        |run| format!("dedup submit --config client.toml sealed-{run}"),
    );
    delete_all();
}

fn maintenance(sheet: &Sheet, cluster: &mut Cluster, costs: &Costs<'_>) {
    let units = costs.units;
    let shares = costs.gallery * costs.share();
    let name = |what: &str| format!("dedup {what}, {} people", costs.gallery);
    let connecting = 3.0 * units.handshake();
    let steps = (1.0 + costs.gallery / 256.0).ceil() * costs.step();

    // The new shares are written, and the old ones overwritten.
    let refreshing =
        3.0 * (shares * (units.random + 2.0 * units.copy + units.write) + units.store(shares));
    sheet.command(
        &name("refresh"),
        refreshing + steps + connecting,
        2,
        cluster,
        |_| "dedup refresh --config client.toml".into(),
    );
    let copying = 3.0 * (units.load(shares) + shares * units.write + 2.0 * units.flush);
    sheet.command(
        &name("backup"),
        copying + costs.step() + connecting,
        2,
        cluster,
        |_| "dedup backup --config client.toml".into(),
    );

    let starting = units.process
        + units.load(shares)
        + shares * units.copy
        + 2.0 * units.handshake()
        + 3.0 * units.commit;
    sheet.row(&name("start-up"), "service", starting, 5, |_| {
        restart(cluster)
    });
    [1, 3]
        .into_iter()
        .for_each(|survivor| cluster.approve_repair(survivor, 2));
    cluster.kill(2);
    fs::remove_dir_all(cluster.path("node2-data")).unwrap();
    let rebuilding =
        2.0 * (shares * (units.random + units.copy) + units.tls(shares)) + units.store(shares);
    sheet.row(
        &name("repair"),
        "service",
        starting + rebuilding + steps / 3.0,
        1,
        |_| restart(cluster),
    );
    assert_eq!(cluster.wait_until_ready()["enrolled"], costs.gallery);
}

/// Goes by the log, since asking would take time of its own.
fn restart(cluster: &mut Cluster) {
    let log = cluster.path("node2.log");
    fs::write(&log, "").unwrap();
    cluster.start(2);
    eventually(|| {
        Some(fs::read_to_string(&log).unwrap())
            .filter(|log| !log.contains("\"ready\""))
            .map_or(Ok(()), Err)
    });
}
