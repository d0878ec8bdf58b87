//! Files that users bring or edit.

use std::fs;
use std::path::Path;
use std::time::Duration;

use veilmatch_dedup_service::{Station, maintenance};
use veilmatch_gate_service::DoorSensor;
use veilmatch_login::{Policy, Scheme};
use veilmatch_node::keys::SecretKey;
use veilmatch_templates::embedding::{
    Embeddings, Metric, MetricKind, MetricSpec, Role, StandardMetric,
};
use veilmatch_templates::iris::{Layout, ReadOptions, read_eyes, read_people};
use veilmatch_templates::{Labels, Profile, Proportion};

use crate::Target;

fn on_file(read: impl Fn(&Path, &str) + 'static) -> Target {
    let folder = tempfile::tempdir_in("/dev/shm").unwrap();
    Box::new(move |input| {
        let path = folder.path().join("input");
        fs::write(&path, input).unwrap();
        read(&path, str::from_utf8(input).unwrap_or_default());
    })
}

pub fn people() -> Target {
    on_file(|path, _| {
        for layout in ["2x4x2", "1x5x3", "none"].map(|layout| layout.parse().ok()) {
            read_eyes(path, layout).ok();
            for alternating_eyes in [false, true] {
                let people = read_people(
                    &[path],
                    ReadOptions {
                        layout,
                        alternating_eyes,
                        ..ReadOptions::default()
                    },
                );
                people
                    .iter()
                    .for_each(|(_, people)| drop(serde_json::to_string(people).unwrap()));
            }
        }
    })
}

pub fn embeddings() -> Target {
    on_file(|path, _| {
        let Ok(vectors) = Embeddings::read(path) else {
            return;
        };
        let row = vectors.row(vectors.count() - 1);
        assert!(row.iter().all(|entry| entry.is_finite()));
        veilmatch_login::quantise(&row).ok();
        for kind in [
            MetricKind::Cosine,
            MetricKind::Dot,
            MetricKind::Euclidean,
            MetricKind::Hamming,
        ] {
            let spec = MetricSpec::new(kind, vectors.length()).fitted(&[&vectors], row[0]);
            if let Ok(metric) = StandardMetric::new(&spec) {
                metric.cutoff(row[0]).ok();
                metric.encode(Role::Reference, &row).ok();
            }
        }
    })
}

pub fn labels() -> Target {
    on_file(|path, text| {
        if let Ok(labels) = Labels::read(path, None) {
            labels.people(1, Some(&["a".to_owned()])).ok();
        }
        Profile::load(path).ok();
        SecretKey::load(path).ok();
        text.parse::<Layout>().ok();
        text.parse::<Proportion>().ok();
    })
}

/// The input stands in for a cluster file, a node's file, a door file and a login policy.
pub fn settings() -> Target {
    let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join("../crates/cli/tests/stored/1");
    on_file(move |path, text| {
        let station = path.with_file_name("station");
        let sensor = path.with_file_name("sensor");
        fs::write(
            &station,
            format!(
                "cluster = 'input'\nkey = {:?}",
                stored.join("dedup/client.key")
            ),
        )
        .unwrap();
        fs::write(
            &sensor,
            format!(
                "door = 'input'\nstock = 'stock'\nkey = {:?}",
                stored.join("door/sensor.key")
            ),
        )
        .unwrap();
        Station::open(&station, Duration::ZERO).ok();
        DoorSensor::open(&sensor, None)
            .and_then(|sensor| sensor.check(&[0.5, 1.0]))
            .ok();
        // No node has this number, so the file is read and nothing is written.
        assert!(
            maintenance::approve_repair(path, 9, veilmatch_node::encoding::Bytes([0; 32])).is_err()
        );
        if let Ok(policy) = toml::from_str::<Policy>(text)
            && [Scheme::Ristretto, Scheme::Lattice]
                .into_iter()
                .any(|scheme| policy.check(scheme).is_ok())
        {
            policy.largest_message();
        }
    })
}
