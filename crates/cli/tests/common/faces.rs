//! A synthetic model whose embeddings share a large common part, as dlib's do.

use std::ops::Range;

use veilmatch::templates::embedding::{FaceSynthesizer, unit_vector};

use super::Sandbox;

/// One capture of each person. Strangers have a cosine near 0.84, and one person's captures near 0.97.
pub fn alike_faces(people: Range<usize>, occasion: u32) -> Vec<Vec<f64>> {
    let captures = FaceSynthesizer::new(128, 1)
        .captures(people, occasion)
        .unwrap();
    captures
        .rows()
        .map(|row| {
            unit_vector(&row)
                .unwrap()
                .iter()
                .map(|entry| entry + 0.2)
                .collect()
        })
        .collect()
}

pub fn write_faces(sandbox: &Sandbox, name: &str, faces: &[Vec<f64>]) {
    let line = |face: &Vec<f64>| {
        face.iter()
            .map(f64::to_string)
            .collect::<Vec<_>>()
            .join(",")
            + "\n"
    };
    sandbox.write(name, faces.iter().map(line).collect::<String>());
}

/// Three captures of each person, as `NAME.csv` and `NAME.labels`.
pub fn write_sample(sandbox: &Sandbox, name: &str, people: Range<usize>) {
    let faces: Vec<_> = (0..3)
        .flat_map(|occasion| alike_faces(people.clone(), occasion))
        .collect();
    write_faces(sandbox, &format!("{name}.csv"), &faces);
    let labels: String = people.map(|person| format!("{person}\n")).collect();
    sandbox.write(&format!("{name}.labels"), labels.repeat(3));
}
