//! Faces through `dedup run` and through real nodes.

mod common;

use std::fs;

use common::cluster::{Cluster, statuses};
use common::sharded::Sharded;
use common::{Sandbox, shared_data};
use serde_json::{Value, json};
use veilmatch::templates::embedding::{Embeddings, FaceSynthesizer, unit_vector};
use veilmatch::templates::iris::Person;

const LAYOUT: &str = "8x32x2";
const FACES: [&str; 6] = [
    "--face-length",
    "126",
    "--face-threshold",
    "0.6",
    "--reveal",
    "ids",
];

fn face(person: usize, occasion: u32) -> Vec<f64> {
    let captures = FaceSynthesizer::new(126, 1).captures(person..person + 1, occasion);
    captures.unwrap().row(0).to_vec()
}

/// A line of a file of people, with the eyes of `eyes` if there are any.
fn line(id: &str, face: Option<Vec<f64>>, eyes: Option<Person>) -> String {
    let mut person = eyes.map_or(json!({}), |eyes| json!(eyes));
    person["id"] = id.into();
    person["face"] = json!(face);
    format!("{person}\n")
}

fn ask(cluster: &Cluster, command: &str, lines: &[String]) -> Vec<Value> {
    cluster.write("people.jsonl", lines.concat());
    cluster.answers(&["dedup", command, "--config", "client.toml", "people.jsonl"])
}

fn import_faces(cluster: &Cluster, count: usize) {
    let lines: Vec<_> = (0..count)
        .map(|number| line(&format!("p{number}"), Some(face(number, 0)), None))
        .collect();
    assert!(
        ask(cluster, "import", &lines)
            .iter()
            .all(|answer| answer["status"] == "enrolled")
    );
}

/// Other captures of the first and the last are found, and a stranger is not.
fn assert_found(cluster: &Cluster, count: usize) {
    let probes =
        [0, count - 1, 9000].map(|number| line(&format!("c{number}"), Some(face(number, 1)), None));
    let matches: Vec<_> = ask(cluster, "check", &probes)
        .iter()
        .map(|answer| answer["matches"].clone())
        .collect();
    assert_eq!(
        matches,
        [json!(["p0"]), json!([format!("p{}", count - 1)]), json!([])]
    );
}

#[test]
#[ignore = "needs the real embeddings in ../shared/data"]
fn real_faces_get_the_answers_of_floating_point() {
    for (file, threshold) in [("orl_128.npy", 0.94), ("orl_512.npy", 0.47)] {
        let path = shared_data("face").join(file);
        let faces: Vec<_> = Embeddings::read(&path)
            .unwrap()
            .rows()
            .map(|row| unit_vector(&row).unwrap())
            .collect();
        let arguments = [
            "dedup",
            "run",
            path.to_str().unwrap(),
            "--face-threshold",
            &threshold.to_string(),
        ];
        let mut enrolled: Vec<usize> = Vec::new();
        let answers = Sandbox::new().json(&arguments);
        assert_eq!(answers.len(), faces.len());
        for (row, answer) in answers.iter().enumerate() {
            assert_eq!(answer["id"], row.to_string());
            for &other in &enrolled {
                let cosine: f64 = faces[row]
                    .iter()
                    .zip(faces[other].iter())
                    .map(|(a, b)| a * b)
                    .sum();
                let is_named = answer["matches"]
                    .as_array()
                    .unwrap()
                    .contains(&other.to_string().into());
                assert!(is_named == (cosine >= threshold) || (cosine - threshold).abs() < 0.002);
            }
            if answer["status"] == "enrolled" {
                enrolled.push(row);
            }
        }
        assert!(
            (20..60).contains(&enrolled.len()),
            "{file}: {}",
            enrolled.len()
        );
    }
}

#[test]
fn run_needs_a_threshold_fuses_as_asked_and_speaks_of_false_matches() {
    let cluster = Cluster::unconfigured(LAYOUT);
    let eyes = |number| Some(cluster.people.person(number));
    let lines = [
        line("first", Some(face(1, 0)), eyes(1)),
        line("same face", Some(face(1, 1)), eyes(2)),
        line("same eyes", Some(face(3, 0)), eyes(1)),
        line("face alone", Some(face(3, 1)), None),
    ];
    cluster.write("people.jsonl", lines.concat());
    let run = "dedup run people.jsonl --layout 8x32x2";
    assert!(cluster.refuses(run).contains("--face-threshold"));
    let fused =
        |rule| statuses(&cluster.json_of(&format!("{run} --face-threshold 0.6 --fuse {rule}")));
    assert_eq!(fused("either"), "enrolled duplicate duplicate enrolled");
    assert_eq!(fused("both"), "enrolled enrolled enrolled duplicate");

    let (_, _, remarks) = cluster.run(&["dedup", "init", "new", "--cluster", "--profile", "dlib"]);
    assert!(
        remarks.contains("63% of honest newcomers to a list of 10000"),
        "{remarks}"
    );
    let uncentred =
        cluster.refuses("dedup init other --cluster --face-length 128 --face-threshold 0.94");
    assert!(uncentred.contains("needs a centre"), "{uncentred}");
}

#[test]
fn faces_go_through_every_operation_a_refresh_and_a_repair() {
    let mut cluster = Cluster::configured(LAYOUT, &FACES);
    cluster.start_all();
    cluster.wait_until_ready();
    import_faces(&cluster, 150);
    let one = |command, id, number, occasion| {
        statuses(&ask(
            &cluster,
            command,
            &[line(id, Some(face(number, occasion)), None)],
        ))
    };
    assert_eq!(one("enroll", "p3", 3, 0), "enrolled");
    assert_eq!(one("enroll", "p3", 3, 1), "rejected");
    assert_eq!(one("enroll", "twice", 3, 1), "duplicate");
    assert_eq!(one("verify", "p3", 3, 2), "verified");
    assert_eq!(one("verify", "p4", 3, 2), "mismatch");
    assert_eq!(one("replace", "p3", 500, 0), "replaced");
    assert_eq!(one("check", "old", 3, 1), "unique");
    assert_eq!(
        statuses(&cluster.answers(&["dedup", "delete", "--config", "client.toml", "p5"])),
        "deleted"
    );
    assert_eq!(one("check", "gone", 5, 1), "unique");

    let before = cluster.records(2);
    cluster.line("dedup refresh --config client.toml");
    cluster.line("dedup backup --config client.toml");
    cluster.kill(2);
    let refreshed = cluster.records(2);
    assert!(
        before
            .iter()
            .zip(&refreshed)
            .all(|(old, new)| old[40..] != new[40..])
    );
    fs::remove_dir_all(cluster.path("node2-data")).unwrap();
    cluster.start(2);
    [1, 3]
        .into_iter()
        .for_each(|by| cluster.approve_repair(by, 2));
    cluster.wait_until_ready();
    assert!(cluster.records(2) == refreshed);
    assert_found(&cluster, 150);
}

#[test]
fn a_cluster_of_irises_starts_taking_faces_and_then_keeps_to_their_settings() {
    let mut cluster = Cluster::configured(LAYOUT, &[]);
    cluster.start_all();
    cluster.wait_until_ready();
    let people = [1, 2, 3].map(|number| cluster.people.person(number));
    let [first, second, third] = people.map(Some);
    assert_eq!(
        statuses(&ask(
            &cluster,
            "enroll",
            &[line("old", None, first.clone())]
        )),
        "enrolled"
    );
    cluster.write(
        "both.jsonl",
        line("early", Some(face(1, 0)), second.clone()),
    );
    assert!(
        cluster
            .refuses("dedup enroll --config client.toml both.jsonl")
            .contains("takes no faces")
    );

    let table = cluster.line("dedup init . --faces --face-length 126 --face-threshold 0.6");
    cluster.edit("cluster.toml", |text| {
        text.replace("\"right\"", "\"right\", \"face\"") + &table
    });
    cluster.add_station("desk", "enrol,check");
    cluster.start_all();
    cluster.wait_until_ready();
    let lines = [
        line("old again", Some(face(1, 0)), first),
        line("new", Some(face(2, 0)), second),
        line("new again", Some(face(2, 1)), third.clone()),
    ];
    assert_eq!(
        statuses(&ask(&cluster, "enroll", &lines)),
        "duplicate enrolled duplicate"
    );
    cluster.write("eyes.jsonl", line("faceless", None, third));
    let (_, answers, _) = cluster.run(&[
        "dedup",
        "enroll",
        "--config",
        "desk/client.toml",
        "eyes.jsonl",
    ]);
    assert!(
        answers.contains("refused") && answers.contains("has no face"),
        "{answers}"
    );

    // By a face alone, whoever was enrolled before there were faces would seem unique.
    cluster.write("face.jsonl", line("eyeless", Some(face(1, 1)), None));
    let (_, answers, _) = cluster.run(&[
        "dedup",
        "check",
        "--config",
        "desk/client.toml",
        "face.jsonl",
    ]);
    assert!(
        answers.contains("refused") && answers.contains("has no left eye"),
        "{answers}"
    );

    // The stored faces would mean nothing under another centre.
    let centre = format!("centre = {:?}\n", [0.01; 126]);
    cluster.edit("cluster.toml", |text| {
        text.replace("length = 126\n", &format!("length = 126\n{centre}"))
    });
    let (_, answers, _) =
        cluster.run(&["dedup", "enroll", "--config", "client.toml", "both.jsonl"]);
    assert!(
        answers.contains("refused") && answers.contains("another length or centre"),
        "{answers}"
    );
    cluster.start(1);
    cluster.wait_for_problem("put back the table");
}

#[test]
fn faces_move_to_postgresql_and_spread_over_shards() {
    let Some(mut sharded) = Sharded::configured(LAYOUT, &FACES) else {
        return;
    };
    sharded.restart_with(1);
    import_faces(&sharded, 70);
    sharded.move_to_postgres();
    sharded.restart_with(3);
    assert_found(&sharded, 70);
    sharded.line("dedup refresh --config client.toml");
    assert_found(&sharded, 70);

    // The other shards still have the old threshold.
    sharded.edit("cluster.toml", |text| {
        text.replace("threshold = 0.6\n", "threshold = 0.5\n")
    });
    (1..=3).for_each(|node| sharded.start(node, 0));
    common::process::eventually(|| {
        let log = fs::read_to_string(sharded.path("node1-1.log")).unwrap();
        if log.contains("under other rules") {
            Ok(())
        } else {
            Err(log)
        }
    });
    assert_eq!(sharded.status()["ready"], false);
}

#[test]
fn two_eyes_and_a_face_seal_to_under_25_kb_and_are_submitted_later() {
    let mut cluster = Cluster::configured("16x256x4", &FACES);
    cluster.start_all();
    cluster.wait_until_ready();
    let people = [cluster.people.person(1), cluster.people.again(1, 2)];
    let [first, again] = people.map(Some);
    cluster.write(
        "people.jsonl",
        line("a", Some(face(1, 0)), first) + &line("b", Some(face(2, 0)), again),
    );
    cluster.line("dedup seal --config client.toml people.jsonl -o day.sealed");
    let sealed = fs::read_to_string(cluster.path("day.sealed")).unwrap();
    assert!(sealed.lines().all(|envelope| envelope.len() < 25_000));
    assert_eq!(
        statuses(&cluster.answers(&["dedup", "submit", "--config", "client.toml", "day.sealed"])),
        "enrolled duplicate"
    );
}
