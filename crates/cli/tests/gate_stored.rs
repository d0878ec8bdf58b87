//! Doors that were set up in earlier formats keep working, and their stock expires.

mod common;

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::Command;

use common::door::{Door, SERVICES};
use serde_json::json;
use veilmatch::node::encoding::{digest, encode};
use veilmatch::node::process::now;

const PROBE: [&str; 5] = ["gate", "probe", "--config", "sensor.toml", "probe.npy"];
const STOCKS: [&str; 2] = ["sensor-stock", "agent-stock"];
const DAY: u64 = 24 * 3600;

/// A stock's pieces, which lie under a peer and an edition.
fn pieces(door: &Door, stock: &str) -> Vec<PathBuf> {
    let children = |folder: PathBuf| {
        fs::read_dir(folder)
            .into_iter()
            .flatten()
            .map(|entry| entry.unwrap().path())
    };
    children(door.path(stock))
        .flat_map(children)
        .flat_map(children)
        .collect()
}

/// A copy of the sample of a format, on free ports, with its verifier and agent running.
fn stored_door(format: u32) -> Door {
    stored_sample(format, "door")
}

fn stored_sample(format: u32, name: &str) -> Door {
    let mut door = Door::unconfigured();
    let sample = format!(
        "{}/tests/stored/{format}/{name}/.",
        env!("CARGO_MANIFEST_DIR")
    );
    assert!(
        Command::new("cp")
            .args(["-R", &sample])
            .arg(door.path(""))
            .status()
            .unwrap()
            .success()
    );
    for (role, offset) in SERVICES.into_iter().zip(0..) {
        let [old, new] = [7500, door.base_port].map(|base| format!(":{}\"", base + offset));
        door.edit("door.toml", |text| text.replace(&old, &new));
        door.edit(&format!("{role}.toml"), |text| text.replace(&old, &new));
    }
    for path in STOCKS.into_iter().flat_map(|stock| pieces(&door, stock)) {
        adopt_copy(path, format);
    }
    door.start("verifier");
    door.start("agent");
    door
}

/// A piece is refused in any file but its own, so a copy gets the checksum that its format gives it.
fn adopt_copy(path: PathBuf, format: u32) {
    let mut bytes = fs::read(&path).unwrap();
    let file = path.metadata().unwrap();
    let id = u128::from_str_radix(path.file_name().unwrap().to_str().unwrap(), 16)
        .unwrap()
        .to_be_bytes();
    let identity = digest(
        "veilmatch file identity 1",
        &[&encode(&file.created().ok()), &file.ino().to_le_bytes()],
    );
    let (checksum, rest) = bytes["veilmatch-stock-1\n".len()..].split_at_mut(32);
    checksum.copy_from_slice(&match format {
        1 => digest("veilmatch gate stock 1", &[&identity, &id, rest]),
        _ => digest(
            "veilmatch gate stock 2",
            &[&identity, &id, &rest[..8], &rest[8..]],
        ),
    });
    fs::write(path, bytes).unwrap();
}

#[test]
fn undated_stock_starts_its_term_at_the_upgrade() {
    let door = stored_door(1);
    let began: u64 = door
        .text("agent-stock/undated-since")
        .trim()
        .parse()
        .unwrap();
    assert!(now() - began < DAY);
    for stock in STOCKS {
        door.write(
            &format!("{stock}/undated-since"),
            (now() - 29 * DAY).to_string(),
        );
    }
    door.ok(&PROBE);
    assert_eq!(door.events()[0]["matches"], json!([1]));
    assert!(door.path("verifier-data/data.sqlite").exists());
}

#[test]
fn either_party_ends_the_term_of_undated_stock_and_the_dealer_replaces_it() {
    for stock in STOCKS {
        let mut door = stored_door(1);
        door.write(
            &format!("{stock}/undated-since"),
            (now() - 31 * DAY).to_string(),
        );
        door.start("agent");
        assert!(
            door.fails(1, &PROBE).contains("cannot reach"),
            "with nothing to use, it needs the dealer"
        );
        assert!(pieces(&door, stock).is_empty() && door.events().is_empty());
        door.start("dealer");
        door.ok(&PROBE);
        assert_eq!(door.events()[0]["matches"], json!([1]));
    }
}

#[test]
fn expired_stock_does_not_count_as_stock() {
    let door = stored_door(1);
    let stock_one = ["gate", "stock", "--config", "sensor.toml", "--queries", "1"];
    door.ok(&stock_one);
    door.write("sensor-stock/undated-since", "damaged");
    assert!(door.fails(1, &stock_one).contains("cannot reach"));
}

/// The sample's term is the longest that a door can have, and its verifier was told of its threshold.
#[test]
fn dated_stock_and_a_verifiers_store_of_format_2_open() {
    let door = stored_door(2);
    door.ok(&PROBE);
    assert_eq!(door.events()[0]["matches"], json!([1]));
    door.edit("door.toml", |text| {
        let tag = text
            .lines()
            .find(|line| line.starts_with("threshold_tag"))
            .unwrap();
        text.replace(
            tag,
            &format!("threshold_tag = \"{}\"", digest("another threshold", &[])),
        )
    });
    door.await_readiness("verifier", "threshold tag");
}

#[test]
fn a_door_with_a_centre_and_its_profile_open() {
    let mut door = stored_sample(2, "centred-door");
    door.start("dealer");
    // Uncentred, the probe would match both references.
    door.line("gate probe --config sensor.toml probe.csv");
    assert_eq!(door.events()[0]["matches"], json!([1]));
    let run =
        "gate run --gallery gallery.csv --probes probe.csv --profile profile.toml --reveal matches";
    assert_eq!(door.json_of(run)[0]["matches"], json!([1]));
}
