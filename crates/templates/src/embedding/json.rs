//! Vectors in JSON: bare lists, lists of them, or DeepFace's objects.

use serde_json::Value;
use veilmatch_kernels::Secret;

use super::Embeddings;
use super::read::Rows;
use crate::input::{InputError, Text};

pub(super) fn read(text: Text<'_>) -> Result<Embeddings, InputError> {
    let mut rows = Rows { text, rows: Vec::new() };
    // One list of bare vectors is the usual file, and takes one pass. Faults are placed below.
    if let Ok(Ok(table)) = serde_json::from_str::<Vec<Vec<f64>>>(text.body)
        .map(|rows| Embeddings::from_rows(&rows.into_iter().map(Secret::from).collect::<Vec<_>>()))
    {
        return Ok(table);
    }
    for raw in text.json_values()? {
        // A list of vectors is taken apart first, so that it is never all in memory as values.
        let is_nested = raw.get()[1..].trim_start().starts_with(['[', '{']);
        let parts =
            is_nested.then(|| serde_json::from_str(raw.get()).ok()).flatten().unwrap_or_else(|| vec![raw]);
        for part in parts {
            match serde_json::from_str::<Vec<f64>>(part.get()) {
                Ok(row) => rows.push(&row),
                Err(_) => serde_json::from_str(part.get())
                    .map_err(|error| error.to_string())
                    .and_then(|value| gather(&value, &mut rows)),
            }
            .map_err(|cause| text.error_at(part.get(), cause))?;
        }
    }
    rows.finish()
}

fn gather(value: &Value, rows: &mut Rows<'_>) -> Result<(), String> {
    match value {
        Value::Array(items) if items.first().is_some_and(|first| first.is_array() || first.is_object()) => {
            items.iter().try_for_each(|item| gather(item, rows))
        }
        Value::Array(items) => {
            let row: Option<Vec<f64>> = items.iter().map(Value::as_f64).collect();
            rows.push(
                &row.ok_or("a vector holds something other than a number, such as an id, or null for NaN")?,
            )
        }
        Value::Object(fields) => {
            let named = |name: &str| {
                name.eq_ignore_ascii_case("embedding") || name.eq_ignore_ascii_case("embeddings")
            };
            gather(
                fields
                    .iter()
                    .find(|(name, _)| named(name))
                    .ok_or("an object has no \"embedding\"; from pandas, save with orient=\"records\"")?
                    .1,
                rows,
            )
        }
        _ => Err("expected a list of numbers".to_owned()),
    }
}
