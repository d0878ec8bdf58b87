//! The CUDA back end, from the command line down to the kernels' source, on emulated cards.

mod common;

use common::cluster::Cluster;
use common::emulator::emulated;
use common::{Sandbox, outcome};
use veilmatch::templates::iris::Person;

fn run(cluster: &Cluster, backend: &str, settings: &str) -> (Option<i32>, String, String) {
    outcome(emulated(
        cluster.command(&[
            "dedup",
            "run",
            "people.jsonl",
            "--layout",
            "8x128x2",
            "--backend",
            backend,
        ]),
        settings,
    ))
}

fn with_people(count: usize) -> (Cluster, String) {
    let cluster = Cluster::unconfigured("8x128x2");
    cluster.write_people(
        "people.jsonl",
        &cluster.people.enrolments(count, 3).collect::<Vec<_>>(),
    );
    let (status, expected, _) = run(&cluster, "cpu", "");
    assert!(
        status == Some(0) && expected.contains("3 duplicate"),
        "{expected}"
    );
    (cluster, expected)
}

#[test]
fn two_cards_give_the_cpus_messages_through_the_whole_protocol() {
    let (status, checks, errors) = outcome(emulated(
        Sandbox::new().command(&["dedup", "selftest"]),
        "CARDS=2",
    ));
    assert_eq!(
        (status, checks.lines().count()),
        (Some(0), 8),
        "{checks}{errors}"
    );
}

#[test]
fn cuda_is_an_error_and_auto_is_the_cpu_where_there_is_no_card_or_a_wrong_one() {
    let (cluster, expected) = with_people(12);
    assert_eq!(
        run(&cluster, "cuda", ""),
        (Some(0), expected.clone(), String::new())
    );
    for (settings, cause, warns) in [
        ("CARDS=0", "sees no card", false),
        ("FAULT=kernel", "does not give the CPU's results", true),
        ("MB=1", "out of memory", true),
    ] {
        let (status, _, error) = run(&cluster, "cuda", settings);
        assert!(
            status == Some(2) && error.contains(cause),
            "{settings}: {error}"
        );
        let (status, answers, warning) = run(&cluster, "auto", settings);
        assert_eq!(
            (status, answers.as_str(), warning.contains(cause)),
            (Some(0), expected.as_str(), warns)
        );
    }
    let (status, _, error) = outcome(emulated(
        cluster.command(&["dedup", "selftest"]),
        "FAULT=kernel",
    ));
    assert!(
        status == Some(1) && error.contains("not the CPU's"),
        "{error}"
    );
}

/// Starts each node on its own back end, with its own emulator settings.
fn started(nodes: [(&str, &str); 3], transport: &str) -> Cluster {
    let mut cluster = Cluster::configured("8x128x2", &["--reveal", "ids"]);
    for (node, (backend, settings)) in (1..).zip(nodes) {
        let file = format!("node{node}.toml");
        cluster.edit(&file, |text| {
            text.replace("transport = \"tls\"", &format!("transport = {transport:?}"))
        });
        let serve = cluster.command(&["dedup", "serve", "--config", &file, "--backend", backend]);
        cluster.start_as(node, emulated(serve, settings));
    }
    cluster
}

fn finds_duplicates(cluster: &Cluster, enrolled: usize) {
    cluster.wait_until_ready();
    let people = &cluster.people;
    cluster.ask(
        "import",
        &(0..enrolled)
            .map(|number| people.person(number))
            .collect::<Vec<Person>>(),
    );
    let newcomers = [
        people.again(0, 9001),
        people.person(9002),
        people.again(enrolled - 1, 9003),
    ];
    assert_eq!(
        cluster.ask("enroll", &newcomers),
        "duplicate enrolled duplicate"
    );
    assert_eq!(
        cluster.ask("check", &[people.again(9002, 9004), people.person(9005)]),
        "duplicate unique"
    );
}

#[test]
fn a_node_on_a_card_that_its_gallery_outgrows_works_with_nodes_on_cpus() {
    // These are 16 MiB of tiles, and under 12 may stay on the card.
    finds_duplicates(
        &started([("cpu", ""), ("cuda", "MB=24"), ("cpu", "")], "tls"),
        1024,
    );
}

#[test]
fn nccl_carries_sealed_payloads_and_comes_back_after_a_node_is_killed() {
    let mut cluster = started([("cuda", "CARDS=2"); 3], "nccl");
    finds_duplicates(&cluster, 40);

    let restart = |cluster: &mut Cluster, settings| {
        let serve = cluster.command(&["dedup", "serve", "--config", "node2.toml"]);
        cluster.start_as(2, emulated(serve, settings));
    };
    restart(&mut cluster, "CARDS=1");
    cluster.wait_for_problem("as many cards at every node");
    restart(&mut cluster, "CARDS=2 FAULT=nccl");
    cluster.wait_until_ready();
    cluster.refusal();
    assert!(
        std::fs::read_to_string(cluster.path("node2.log"))
            .unwrap()
            .contains("failed its authentication")
    );
    restart(&mut cluster, "CARDS=2");
    assert_eq!(
        cluster.ask("check", &[cluster.people.again(39, 9006)]),
        "duplicate"
    );
}

/// What all three parties' cards did for one chunk.
#[derive(Debug)]
struct ChunkCost {
    launches: usize,
    transfers: usize,
    bytes: usize,
}

/// The cost of the largest chunk when 32 people are compared with each other at this threshold.
fn chunk_cost(cluster: &Cluster, threshold: &str) -> ChunkCost {
    let mut command = cluster.command(&["dedup", "run", "people.jsonl", "--backend", "cuda"]);
    command.args(["--layout", "8x128x2", "--threshold", threshold]);
    let (status, _, errors) = outcome(emulated(command, &format!("COUNTS={threshold}")));
    assert_eq!(status, Some(0), "{errors}");
    let counts = std::fs::read_to_string(cluster.path(threshold)).unwrap();
    // The first three are of the check of the card.
    let parties: Vec<_> = counts.lines().skip(3).collect();
    assert_eq!(parties.len(), 3, "{counts}");
    let total = |column: usize| {
        let of_party = |line: &&str| line.split(' ').nth(column).unwrap().parse::<usize>();
        parties.iter().map(|line| of_party(line).unwrap()).sum()
    };
    ChunkCost {
        launches: total(0),
        transfers: total(1),
        bytes: total(2),
    }
}

#[test]
fn a_round_takes_three_launches_of_each_party_and_moves_few_bytes() {
    const COMPARISONS: usize = 32 * 32 * 4 * 31;
    let (cluster, _) = with_people(32);
    // The denominators are 5 and 40, so the second's comparison has three more bits, and rounds.
    let narrow = chunk_cost(&cluster, "0.2");
    let wide = chunk_cost(&cluster, "0.225");
    let per_round = |of: fn(&ChunkCost) -> usize| (of(&wide) - of(&narrow)) / 3;

    assert_eq!(per_round(|cost| cost.launches), 3 * 3);
    // The helper's message is the only new memory, and so the only wipe.
    assert_eq!(per_round(|cost| cost.transfers), 1);
    assert!(per_round(|cost| cost.bytes) <= 8 * COMPARISONS, "{wide:?}");
    assert!(wide.bytes <= 3 * 200 * COMPARISONS, "{wide:?}");
}
