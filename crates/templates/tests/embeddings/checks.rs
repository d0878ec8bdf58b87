//! What is refused as no embedding, and what must not be.

use std::path::Path;

use veilmatch_templates::check_memory;
use veilmatch_templates::embedding::MetricKind::{Cosine, Dot, Euclidean, Hamming, Mahalanobis};
use veilmatch_templates::embedding::{Embeddings, NotAnEmbedding, check_vector};

use crate::{gallery, joined, lines, people, read, rows};

fn mapped(face: &[f64], map: impl Fn(f64) -> f64) -> Vec<f64> {
    face.iter().map(|&entry| map(entry)).collect()
}

#[test]
fn what_would_match_strangers_is_refused_by_name() {
    let face = &people()[0];
    assert_eq!(
        check_vector(Cosine, &[0.5]),
        Err(NotAnEmbedding::SingleEntry)
    );
    assert_eq!(
        check_vector(Dot, &[0.5, f64::NAN]),
        Err(NotAnEmbedding::NotFinite("NaN"))
    );
    for kind in [Cosine, Dot, Euclidean, Mahalanobis] {
        assert_eq!(check_vector(kind, &[0.0; 128]), Err(NotAnEmbedding::Zero));
    }
    for zero_point in [128.0, 100.0, -100.0, 32768.0] {
        let quantised = mapped(face, |entry| (entry * 400.0).round() + zero_point);
        assert!(matches!(
            check_vector(Cosine, &quantised),
            Err(NotAnEmbedding::ZeroPoint(_))
        ));
        assert_eq!(check_vector(Euclidean, &quantised), Ok(()));
    }
    let timed = [&[12.04, 3.0], &face[2..]].concat();
    assert_eq!(
        check_vector(Euclidean, &timed),
        Err(NotAnEmbedding::Dwarfed(vec![1, 2]))
    );
    assert_eq!(check_vector(Mahalanobis, &timed), Ok(()));
}

#[test]
fn a_zero_point_is_found_after_scaling_too() {
    for face in gallery(50, 128, 2) {
        let bytes = mapped(&face, |entry| (entry * 400.0).round() + 128.0);
        let norm = bytes.iter().map(|entry| entry * entry).sum::<f64>().sqrt();
        for scale in [1.0 / 255.0, 1.0 / norm, 1.37] {
            let singles = mapped(&bytes, |entry| f64::from((entry * scale) as f32));
            let printed = mapped(&bytes, |entry| (entry * scale * 1e5).round() / 1e5);
            for scaled in [singles, printed] {
                assert!(matches!(
                    check_vector(Cosine, &scaled),
                    Err(NotAnEmbedding::ScaledZeroPoint(_))
                ));
                assert_eq!(check_vector(Euclidean, &scaled), Ok(()));
            }
        }
        let dequantised = mapped(&bytes, |entry| (entry - 128.0) / 255.0);
        assert_eq!(check_vector(Cosine, &dequantised), Ok(()));
        let with_common_part = mapped(&face, |entry| entry + 0.5);
        assert_eq!(check_vector(Cosine, &with_common_part), Ok(()));
    }
}

#[test]
fn a_refused_row_is_named_by_its_line() {
    let text = lines(|person, face| {
        if person == 1 {
            joined([0; 128], ",")
        } else {
            face.to_owned()
        }
    });
    let error = read(format!("# faces\n{text}"))
        .unwrap()
        .check(Euclidean)
        .unwrap_err()
        .to_string();
    assert!(
        error.contains("faces, line 3: it is a zero vector"),
        "{error}"
    );
}

#[test]
fn every_kind_of_embedding_passes() {
    let kinds: [fn(f64) -> f64; 7] = [
        |entry| entry,
        |entry| entry.abs(),
        |entry| entry.max(0.0),
        |entry| (entry - 0.12).max(0.0),
        |entry| (entry * 600.0).round() + 0.0,
        |entry| (entry.abs() * 1200.0).round(),
        |entry| f64::from(entry > 0.0),
    ];
    for (seed, length) in (0..).zip([100, 128, 129, 200, 512]) {
        for kind in kinds {
            let faces: Vec<Vec<f64>> = gallery(40, length, seed)
                .iter()
                .map(|face| mapped(face, kind))
                .collect();
            let found = read(joined(faces.iter().map(|face| joined(face, ",")), "\n")).unwrap();
            assert!(rows(&found) == faces);
            for metric in [Cosine, Dot, Euclidean] {
                found.check(metric).unwrap();
            }
        }
    }
    assert_eq!(check_vector(Hamming, &[0.0; 128]), Ok(()));
    assert_eq!(check_vector(Euclidean, &[0.0, 0.0]), Ok(()));
    assert_eq!(check_vector(Cosine, &[128.0, 1.0]), Ok(()));
}

#[test]
#[ignore = "needs the real embeddings in ../shared/data"]
fn real_embeddings_pass() {
    let manifest = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut folders = manifest
        .ancestors()
        .map(|folder| folder.join("shared/data/face"));
    let folder = folders
        .find(|folder| folder.is_dir())
        .expect("shared/data/face is missing");
    for file in ["orl_128.npy", "orl_512.npy"] {
        let faces = Embeddings::read(&folder.join(file)).unwrap();
        for metric in [Cosine, Dot, Euclidean] {
            faces.check(metric).unwrap();
        }
        for face in rows(&faces) {
            assert!(rows(&read(joined(&face, ",")).unwrap()) == [face]);
        }
    }
}

#[test]
fn work_that_cannot_fit_is_refused_with_its_size() {
    check_memory(8 << 20, "a little").unwrap();
    let error = check_memory(1 << 50, "a petabyte").unwrap_err().to_string();
    assert!(
        error.starts_with("a petabyte: this needs 1048576.0 GiB of memory"),
        "{error}"
    );
}
