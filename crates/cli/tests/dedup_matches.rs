//! Someone who matches thousands of records is told every id.

mod common;

use common::cluster::{Cluster, named};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use serde_json::json;
use veilmatch::templates::iris::{Person, Template};

const MATCHES: usize = 2400;

/// People with UUIDs who all resemble the last, and not each other.
fn crowd() -> Vec<Person> {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
    let mut person = |number: usize, flips: f64| {
        let eye = Template::from_fn("8x128x2".parse().unwrap(), |_, _| {
            (rng.random_bool(flips), true)
        });
        Person {
            id: format!("123e4567-e89b-12d3-a456-{number:012}"),
            eyes: [Some(eye.clone()), Some(eye)],
            face: None,
        }
    };
    let mut people: Vec<_> = (0..MATCHES).map(|number| person(number, 0.29)).collect();
    people.push(named("centre", person(0, 0.0)));
    people
}

fn ids(people: &[Person]) -> serde_json::Value {
    json!(people.iter().map(|person| &person.id).collect::<Vec<_>>())
}

#[test]
fn run_names_every_match() {
    let folder = Cluster::unconfigured("8x128x2");
    let people = crowd();
    folder.write_people("people.jsonl", &people);
    let rules = ["--layout", "8x128x2", "--rotations", "0", "--sides", "same"];
    let lines = folder.json(&[&["dedup", "run", "people.jsonl"], &rules[..]].concat());
    assert_eq!(lines[MATCHES]["matches"], ids(&people[..MATCHES]));
}

#[test]
fn the_service_names_every_match() {
    let cluster = Cluster::started(&["--reveal", "ids"]);
    let people = crowd();
    cluster.ask("import", &people[..MATCHES]);
    cluster.write_people("people.jsonl", &people[MATCHES..]);
    let mut answer = cluster
        .json(&["dedup", "check", "--config", "client.toml", "people.jsonl"])
        .remove(0);
    answer["matches"]
        .as_array_mut()
        .unwrap()
        .sort_by_key(ToString::to_string);
    assert_eq!(answer["matches"], ids(&people[..MATCHES]));
}
