//! Reading embeddings, and telling them from what is mistaken for them.

mod checks;
mod forms;
mod json;
mod parquet;
mod round_trip;
mod tables;

use std::io::Write;

use veilmatch_templates::embedding::{Columns, Embeddings, FaceSynthesizer};

fn read_with(
    contents: impl AsRef<[u8]>,
    id: Option<&str>,
    vector: Option<&str>,
) -> Result<Embeddings, String> {
    let mut file = tempfile::NamedTempFile::with_suffix("faces").unwrap();
    file.write_all(contents.as_ref()).unwrap();
    let columns = Columns {
        id: id.map(str::to_owned),
        vector: vector.map(str::to_owned),
    };
    Embeddings::read_with(file.path(), &columns).map_err(|error| error.to_string())
}

fn read(contents: impl AsRef<[u8]>) -> Result<Embeddings, String> {
    read_with(contents, None, None)
}

fn rows(faces: &Embeddings) -> Vec<Vec<f64>> {
    faces.rows().map(|row| row.to_vec()).collect()
}

fn ids(faces: &Embeddings) -> &[String] {
    faces.ids().unwrap_or_default()
}

/// Synthetic faces of about unit length, to six places.
fn gallery(people: usize, length: usize, seed: u64) -> Vec<Vec<f64>> {
    let faces = FaceSynthesizer::new(length, seed)
        .captures(0..people, 0)
        .unwrap();
    faces
        .rows()
        .map(|row| {
            row.iter()
                .map(|entry| (entry * 14e4).round() / 1e6 + 0.0)
                .collect()
        })
        .collect()
}

/// The four people that most tests read.
fn people() -> Vec<Vec<f64>> {
    gallery(4, 128, 1)
}

const NAMES: [&str; 4] = ["p0", "p1", "p2", "p3"];

fn joined(entries: impl IntoIterator<Item = impl ToString>, separator: &str) -> String {
    entries
        .into_iter()
        .map(|entry| entry.to_string())
        .collect::<Vec<_>>()
        .join(separator)
}

/// A line for each of [`people`], from their number and their entries with commas between.
fn lines(line: impl Fn(usize, &str) -> String) -> String {
    joined(
        people()
            .iter()
            .enumerate()
            .map(|(person, face)| line(person, &joined(face, ","))),
        "\n",
    )
}

#[track_caller]
fn assert_refused(contents: impl AsRef<[u8]>, parts: &[&str]) {
    let error = read(contents).expect_err("it was read");
    assert!(parts.iter().all(|part| error.contains(part)), "{error}");
}

#[track_caller]
fn assert_people(faces: Result<Embeddings, String>, expected_ids: &[&str]) {
    let faces = faces.unwrap();
    assert!(
        rows(&faces) == people(),
        "{} vectors of {}",
        faces.count(),
        faces.length()
    );
    assert_eq!(ids(&faces), expected_ids);
}
