//! What earlier releases stored must still open. Each folder of `stored/` was written by the commands
//! of its time, from synthetic people and throwaway keys, and is never changed.

mod common;

use std::fs;
use std::path::{Path, PathBuf};

use common::Sandbox;
use common::cluster::{Cluster, statuses};
use common::login::Login;
use common::postgres::Server;
use serde_json::Value;
use veilmatch::node::encoding::{Bytes, digest};
use veilmatch::node::keys::SecretKey;
use veilmatch::templates::iris::{FaceField, ReadOptions, parse_records};

fn files_in(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries
            .flat_map(|entry| files_in(&entry.unwrap().path()))
            .collect(),
        Err(_) => vec![path.to_owned()],
    }
}

/// Copies a sample, moving its three ports to free ones.
fn unpack(sample: &str, sandbox: &Sandbox, [old, new]: [u16; 2]) {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/stored")
        .join(sample);
    for file in files_in(&root) {
        let name = file.strip_prefix(&root).unwrap().to_str().unwrap();
        fs::create_dir_all(sandbox.path(name).parent().unwrap()).unwrap();
        fs::copy(&file, sandbox.path(name)).unwrap();
        for offset in (0..3).filter(|_| name.ends_with(".toml")) {
            sandbox.edit(name, |text| {
                text.replace(
                    &format!(":{}\"", old + offset),
                    &format!(":{}\"", new + offset),
                )
            });
        }
    }
}

/// Three people were enrolled, their shares were refreshed, and the third was deleted.
fn stored_cluster() -> Cluster {
    let cluster = Cluster::unconfigured("4x32x2");
    unpack("1/dedup", &cluster, [7400, cluster.base_port]);
    cluster
}

fn assert_whole(cluster: &mut Cluster) {
    cluster.start_all();
    let answers = cluster.json(&["dedup", "check", "--config", "client.toml", "people.jsonl"]);
    assert_eq!(statuses(&answers), "duplicate duplicate unique");
    assert_eq!(
        [&answers[1]["matches"][0], &cluster.status()["epoch"]],
        [&"synthetic-0002".into(), &serde_json::json!(1)]
    );
}

#[test]
fn node_databases_backups_and_sealed_requests_of_format_1_open() {
    let mut cluster = stored_cluster();
    fs::rename(
        cluster.path("node3-data/data.sqlite"),
        cluster.path("backup"),
    )
    .unwrap();
    cluster.line("dedup restore --config node3.toml backup");
    cluster.line("dedup seal --config client.toml people.jsonl -o offline.sealed");
    assert_whole(&mut cluster);
    let offline = fs::read_to_string(cluster.path("offline.sealed")).unwrap();
    assert!(
        offline.contains("\"version\":1"),
        "the remembered keys were not used"
    );
    // Nodes look at an envelope's date only once they have read it and checked its signature.
    let (_, answer, _) =
        cluster.run(&["dedup", "submit", "--config", "client.toml", "check.sealed"]);
    assert!(
        answer.contains("the envelope has expired") || answer.contains("was restored"),
        "{answer}"
    );
}

#[test]
fn a_state_of_format_1_keeps_its_keys_deletions_and_order_of_changes() {
    let mut cluster = stored_cluster();
    // The station last heard from the cluster at step 4. The refresh was at 3, and the deletion at 4.
    for step in [2, 4] {
        cluster.edit("client.sealing.toml", |text| {
            text.replace("step = 4", "step = 2")
        });
        cluster.edit("client.sealing.toml", |text| {
            text.replace("step = 2", &format!("step = {step}"))
        });
        cluster.line(&format!(
            "dedup seal --config client.toml people.jsonl -o enrol{step}"
        ));
        let people = fs::read_to_string(cluster.path("people.jsonl")).unwrap();
        cluster.write(
            "new.jsonl",
            people.lines().nth(2).unwrap().replace("0003", "0001"),
        );
        cluster.line(&format!(
            "dedup seal --config client.toml new.jsonl --operation replace -o replace{step}"
        ));
    }
    assert_whole(&mut cluster);
    assert!(!cluster.holds(&digest(
        "veilmatch dedup deleted id 1",
        &[b"synthetic-0003"]
    )));
    let submit =
        |file| statuses(&cluster.answers(&["dedup", "submit", "--config", "client.toml", file]));
    assert_eq!(submit("enrol2"), "enrolled enrolled refused");
    assert_eq!(submit("replace2"), "refused");
    assert_eq!(submit("replace4"), "replaced");
    assert_eq!(submit("enrol4"), "rejected enrolled refused");
}

/// "twin" and "gone" opened cases against "first". The second was deleted and forgotten.
#[test]
#[cfg(target_os = "linux")]
fn stored_cases_and_a_stored_audit_log_open() {
    let mut cluster = Cluster::unconfigured("4x32x2");
    unpack("2/casework", &cluster, [7400, cluster.base_port]);
    // The case would expire by today's clock.
    let written = 1_799_409_600;
    let seconds = written - veilmatch::node::process::now().cast_signed();
    let preload = format!(
        "LD_PRELOAD={}",
        common::clock::build(&cluster, seconds).display()
    );
    cluster.write("ahead", "");
    cluster.run_through(vec!["env".to_owned(), preload]);
    cluster.start_all();

    let cases = cluster.json_of("dedup cases --config reviewer.toml");
    assert_eq!(
        [&cases[0]["id"], &cases[0]["matches"][0]],
        ["twin", "first"]
    );
    let decided =
        cluster.json_of("dedup decide --config reviewer.toml twin different --reason twins");
    assert_eq!(statuses(&decided), "enrolled");
    let verified = cluster.json_of("dedup verify --config client.toml people.jsonl");
    assert_eq!(statuses(&verified), "verified verified rejected");
    let log = cluster.json_of("dedup audit --config reviewer.toml --station local");
    assert_eq!(
        log.iter().filter(|entry| entry["erased"] == true).count(),
        2
    );
    let receipts = cluster.json_of("dedup receipts --config client.toml today.sealed.receipts");
    assert_eq!(statuses(&receipts), "enrolled duplicate duplicate");
}

#[test]
fn postgresql_databases_of_formats_1_and_2_open() {
    // Both are node 1 of the same cluster.
    for dump in [
        include_str!("stored/1/dedup/node1.sql"),
        include_str!("stored/2/postgresql/node1.sql"),
    ] {
        let Some(server) = Server::on_loopback() else {
            return;
        };
        let mut cluster = stored_cluster();
        cluster.edit("node1.toml", |text| {
            format!("{text}[postgres]\n{}", server.database("node1"))
        });
        server.sql("node1", dump);
        fs::remove_dir_all(cluster.path("node1-data")).unwrap();
        assert_whole(&mut cluster);
    }
}

#[test]
fn a_state_of_format_2_opens_and_its_deletion_outlives_a_restore() {
    let mut cluster = Cluster::unconfigured("4x32x2");
    unpack("2/dedup", &cluster, [7400, cluster.base_port]);
    assert_whole(&mut cluster);
    // The backups are from before the deletion.
    (1..=3).for_each(|node| cluster.kill(node));
    for node in 1..=3 {
        let said = cluster.line(&format!(
            "dedup restore --config node{node}.toml backup{node}.sqlite"
        ));
        assert!(said.contains("and 1 deletions"), "{said}");
    }
    assert_whole(&mut cluster);
}

#[test]
fn stored_faces_are_the_very_ones_that_their_file_gives_today() {
    let mut cluster = Cluster::unconfigured("4x32x2");
    unpack("2/faces", &cluster, [7400, cluster.base_port]);
    cluster.line("dedup seal --config client.toml people.jsonl -o offline.sealed");
    cluster.start_all();
    let ask = |command| {
        statuses(&cluster.json(&["dedup", command, "--config", "client.toml", "people.jsonl"]))
    };
    assert_eq!(ask("check"), "duplicate duplicate duplicate");
    assert_eq!(ask("enroll"), "enrolled enrolled enrolled");
    assert_eq!(cluster.status()["enrolled"], 3);
}

/// By the steps in `docs/dedup-api.md`, since the nodes refuse an envelope that has expired.
#[test]
fn an_envelope_of_format_2_holds_its_persons_eyes() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stored/2/faces");
    let sealed = fs::read_to_string(folder.join("check.sealed")).unwrap();
    let envelope: Value = serde_json::from_str(sealed.lines().next().unwrap()).unwrap();
    let header = &envelope["header"];
    let text = |name: &str| header[name].as_str().unwrap().as_bytes().to_vec();
    let number = |name: &str| header[name].as_u64().unwrap().to_le_bytes().to_vec();
    let bytes = |value: &Value| value.as_str().unwrap().parse::<Bytes>().unwrap().0;
    let mut fields = vec![number("version")];
    fields.extend(["cluster", "request", "station", "reply_key"].map(|name| bytes(&header[name])));
    fields.extend(["operation", "id"].map(text));
    fields.extend(["epoch", "step", "expires"].map(number));
    let context = digest(
        "veilmatch dedup header 1",
        &fields.iter().map(Vec::as_slice).collect::<Vec<_>>(),
    );

    let mut left = bytes(&envelope["masked"])[..64].to_vec();
    for node in 0..3 {
        let secret = fs::read(folder.join(format!("node{}-data/secret", node + 1))).unwrap();
        let key = SecretKey::from_seed(secret[28..60].into());
        let seeds = key
            .hybrid()
            .unseal(&context, &bytes(&envelope["shares"][node]))
            .unwrap();
        let mut stream = [0; 64];
        let mut hasher = blake3::Hasher::new_derive_key("veilmatch masked bits 1 stream");
        hasher
            .update(&seeds[10..42])
            .finalize_xof()
            .fill(&mut stream);
        left.iter_mut()
            .zip(stream)
            .for_each(|(byte, pad)| *byte ^= pad);
    }
    let people = fs::read_to_string(folder.join("people.jsonl")).unwrap();
    let options = ReadOptions::from("4x32x2".parse().ok());
    let records = parse_records(
        &[people.lines().next().unwrap()],
        options,
        FaceField::Ignored,
    )
    .unwrap();
    let eye = records.people[0].1[0].as_ref().unwrap();
    let bit = |index: usize| left[index / 8] >> (index % 8) & 1 == 1;
    for index in 0..256 {
        assert_eq!(
            (bit(index), bit(256 + index)),
            eye.bit(index / 8, index % 8)
        );
    }
}

#[test]
fn accounts_and_device_keys_of_format_1_log_in() {
    for (sample, device, owner) in [
        ("1/login", "ristretto.device", "owner.npy"),
        ("1/login", "pairing.device", "owner.npy"),
        ("1/iris-login", "lattice.device", "owner.json"),
    ] {
        let mut login = Login::unconfigured();
        unpack(
            sample,
            &login,
            [
                7600,
                login.address.rsplit(':').next().unwrap().parse().unwrap(),
            ],
        );
        login.start();
        assert_eq!(login.verify(device, &[owner]), "accepted");
    }
}
