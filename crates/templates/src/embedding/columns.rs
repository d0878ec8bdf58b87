//! Which of a table's columns hold the vector, and which the id.

use serde::{Deserialize, Serialize};

/// What settles a table that could be read in two ways. In JSON, the columns are a record's keys.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Columns {
    /// The column of ids: its name, or its number from 1.
    pub id: Option<String>,
    /// The vector's columns: names, numbers from 1 and ranges, as in `embedding`, `e0-e127` or `3-`.
    pub vector: Option<String>,
}
