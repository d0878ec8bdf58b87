//! The JSON that face libraries, their services and vector databases save.

use serde_json::{Value, json};

use crate::{NAMES, assert_people, assert_refused, ids, joined, people, read, read_with};

/// A record for each of the people, from their name and their vector.
fn records(record: impl Fn(&str, &[f64]) -> Value) -> Vec<Value> {
    NAMES
        .iter()
        .zip(people())
        .map(|(name, face)| record(name, &face))
        .collect()
}

/// How JavaScript writes a `Float32Array`. The keys come out sorted as text.
fn numbered(face: &[f64]) -> Value {
    face.iter()
        .enumerate()
        .map(|(number, &entry)| (number.to_string(), entry))
        .collect()
}

fn keyed(value: impl Fn(&str, &[f64]) -> Value) -> Value {
    NAMES.into_iter().zip(records(value)).collect()
}

#[test]
fn each_tool_gives_its_vectors_and_ids() {
    let by_row =
        |values: Vec<Value>| -> Value { ["0", "1", "2", "3"].into_iter().zip(values).collect() };
    let with_ids = [
        // face-api.js
        json!({"labeledDescriptors": records(|name, face| json!({"label": name, "descriptors": [face]}))}),
        json!(records(
            |name, face| json!({"_label": name, "_descriptors": [numbered(face)]})
        )),
        // Qdrant, Pinecone, Chroma, Weaviate, Milvus, Elasticsearch and pgvector
        json!({"result": {"points": records(|id, face| json!({"id": id, "vector": {"arc": face}}))}, "time": 0.1}),
        json!({"vectors": records(|id, face| json!({"id": id, "values": face})), "namespace": ""}),
        json!({"vectors": keyed(|id, face| json!({"id": id, "values": face, "metadata": {}}))}),
        json!({"ids": NAMES, "embeddings": people(), "documents": null, "included": ["embeddings"]}),
        json!({"objects": records(|id, face| json!({"class": "A", "id": id, "vector": face, "vectorWeights": null}))}),
        json!({"code": 0, "data": records(|id, face| json!({"id": id, "face_vector": face}))}),
        json!({"hits": {"hits": records(|id, face| json!({"_id": id, "_source": {"embedding": face}}))}}),
        json!(records(
            |id, face| json!({"id": id, "embedding": format!("[{}]", joined(face, ","))})
        )),
        // face_recognition's examples, and pandas
        json!({"names": NAMES, "encodings": people()}),
        keyed(|_, face| json!(face)),
        json!({"name": by_row(records(|name, _| json!(name))), "embedding": by_row(records(|_, face| json!(face)))}),
        by_row(records(
            |name, face| json!({"name": name, "embedding": face}),
        )),
    ];
    for document in with_ids {
        assert_people(read(document.to_string()), &NAMES);
        assert_people(read(format!("{document:#}")), &NAMES);
    }
    let without_ids = [
        // CompreFace and DeepFace
        json!({"result": records(|_, face| json!({"box": {"x_min": 1}, "landmarks": [[1, 2]], "embedding": face}))}),
        json!({"results": records(|_, face| json!({"embedding": face, "face_confidence": 0.9}))}),
        json!(records(|_, face| json!({"results": [{"embedding": face}]}))),
        json!(records(|_, face| json!({"embedding": numbered(face)}))),
        json!(records(|_, face| numbered(face))),
        json!({"embeddings": people()}),
    ];
    for document in without_ids {
        assert_people(read(document.to_string()), &[]);
    }
}

#[test]
fn unknown_keys_are_listed_and_the_options_name_them() {
    let text = json!(records(
        |name, face| json!({"payload": {"who": name}, "arcface": face})
    ))
    .to_string();
    assert_refused(
        &text,
        &[
            "record 0",
            "\"arcface\" and \"payload\"",
            "--vector-columns",
        ],
    );
    assert_people(
        read_with(&text, Some("payload.who"), Some("arcface")),
        &NAMES,
    );
    assert!(
        read_with(&text, Some("who"), Some("arcface"))
            .unwrap_err()
            .contains("no id under --id-column who")
    );
    assert_refused(r#"{"x": 0.5, "y": 0.25}"#, &["\"x\" and \"y\""]);
    assert_refused(r#"{"0": 0.5, "1": 0.25, "3": 0.1}"#, &["skip or repeat"]);
    assert_refused(
        r#"{"columns": ["id", "x"], "data": [[1, 0.5]]}"#,
        &["orient"],
    );
}

#[test]
fn several_photographs_in_a_record_are_not_flattened_unasked() {
    let text = json!(records(
        |name, face| json!({"name": name, "embedding": [face, face]})
    ))
    .to_string();
    assert_refused(&text, &["record 0", "2 embeddings", "--id-column name"]);
    let faces = read_with(&text, Some("name"), None).unwrap();
    assert_eq!(ids(&faces)[4..6], ["p2", "p2"]);
    assert!(faces.place(5).ends_with("record 2"));
    assert_refused(
        keyed(|_, face| json!([face, face])).to_string(),
        &["record 0", "2 embeddings"],
    );
}

#[test]
fn a_bystander_is_refused() {
    let mut photographs = records(|_, face| json!([{"embedding": face}]));
    photographs[2]
        .as_array_mut()
        .unwrap()
        .push(json!({"embedding": people()[0]}));
    assert_refused(
        json!(photographs).to_string(),
        &["record 2", "several faces"],
    );
    assert_refused(joined(&photographs, "\n"), &["line 3", "several faces"]);
    let placed = records(|_, face| json!({"box": {"x": face[0]}, "embedding": face}));
    assert_refused(
        json!({"result": placed}).to_string(),
        &["4 faces", "several faces"],
    );
    for key in ["facial_area", "bbox", "detection"] {
        let faces = json!(records(
            |_, face| json!({key: {"x": face[0]}, "embedding": face})
        ))
        .to_string();
        assert_refused(&faces, &["4 faces", "one photograph"]);
        assert_people(read_with(&faces, None, Some("embedding")), &[]);
    }
    let named = json!([{"name": "ann", "faces": photographs[2]}]).to_string();
    assert!(
        read_with(named, Some("name"), None)
            .unwrap_err()
            .contains("several faces")
    );
}

#[test]
fn a_record_with_no_vector_is_refused() {
    for missing in [
        json!(null),
        json!([]),
        json!({"embedding": null}),
        json!({"name": "p1"}),
        json!({"results": []}),
    ] {
        for absent in [0, 2] {
            let mut photographs = records(|_, face| json!([{"embedding": face}]));
            photographs[absent] = missing.clone();
            assert_refused(
                json!(photographs).to_string(),
                &[&format!("record {absent}")],
            );
            assert_refused(
                joined(&photographs, "\n"),
                &[&format!("line {}", absent + 1)],
            );
        }
    }
    assert_refused(
        json!({"ids": NAMES[..3], "embeddings": people()}).to_string(),
        &["3 ids beside 4"],
    );
}

#[test]
fn a_face_confidence_of_zero_gives_a_warning() {
    let face = |confidence: f64| json!([{"embedding": people()[0], "face_confidence": confidence}]);
    assert!(read(face(0.9).to_string()).unwrap().warnings().is_empty());
    let faces = read(json!([face(0.9), face(0.0)]).to_string()).unwrap();
    assert!(faces.warnings()[0].contains("record 1: the face confidence is 0"));
    let faces = read("embedding,face_confidence\n[0.5,0.25],0\n").unwrap();
    assert!(faces.warnings()[0].contains("line 2: the face confidence is 0"));
}
