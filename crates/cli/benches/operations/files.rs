//! Reading users' files.

use veilmatch::templates::embedding::Embeddings;
use veilmatch::templates::iris::{ReadOptions, read_people};

use crate::common::Sandbox;
use crate::dedup::LAYOUT;
use crate::sheet::Sheet;

const LENGTH: usize = 384;

pub fn run(sheet: &Sheet) {
    let units = &sheet.units;
    for (count, runs) in [(10, 500), (20_000, 3)] {
        let sandbox = Sandbox::new();
        let size = |name| sandbox.path(name).metadata().unwrap().len() as f64;
        sandbox.line(&format!(
            "synth iris --layout {LAYOUT} --people {count} -o people"
        ));
        sandbox.line(&format!(
            "synth face --length {LENGTH} --people {count} -o npy"
        ));
        let rows: Vec<String> = Embeddings::read(&sandbox.path("npy"))
            .unwrap()
            .rows()
            .map(|row| {
                row.iter()
                    .map(|&entry| (entry as f32).to_string())
                    .collect::<Vec<_>>()
                    .join(",")
            })
            .collect();
        sandbox.write("csv", rows.join("\n"));
        sandbox.write("json", format!("[[{}]]", rows.join("],[")));
        sheet.prepare_python(&sandbox, "pass");

        // Beside reading and decoding, the text is scanned once and the bits are rearranged once.
        let name = format!("read {count} people");
        let bytes = size("people") * 0.75;
        let cost = units.open
            + size("people") * (units.read + units.copy)
            + bytes * (units.from_base64 + units.read + units.copy);
        let options = ReadOptions::from(LAYOUT.parse().ok());
        sheet.row(&name, "Rust", cost, runs, |_| {
            assert_eq!(
                read_people(&[sandbox.path("people")], options)
                    .unwrap()
                    .1
                    .len(),
                count
            )
        });
        sheet.python(
            &name,
            cost + bytes * (units.to_base64 + units.read),
            runs,
            |_| {
                format!("assert len(veilmatch.read_people('people', layout='{LAYOUT}')) == {count}")
            },
        );

        for kind in ["npy", "csv", "json"] {
            let name = format!("read {count} embeddings, {kind}");
            let numbers = if kind == "npy" {
                0.0
            } else {
                (count * LENGTH) as f64
            };
            let cost = units.open
                + size(kind) * (units.read + units.copy)
                + numbers * (units.number + 8.0 * units.read);
            sheet.row(&name, "Rust", cost, runs, |_| {
                assert_eq!(
                    Embeddings::read(&sandbox.path(kind)).unwrap().count(),
                    count
                )
            });
            sheet.python(&name, cost, runs, |_| {
                format!("assert len(veilmatch.read_embeddings('{kind}')) == {count}")
            });
        }
    }
}
