//! Parquet files, which pyarrow wrote: three people, ann, bo and cy.

use crate::{assert_refused, ids, read, read_with, rows};

const ROWS: [[f64; 3]; 3] = [[0.5, -1.25, 3.0], [2.0, 0.0, -0.75], [1.5, 4.0, 8.0]];
const LISTS: &[u8] = include_bytes!("lists.parquet");

#[test]
fn lists_and_columns_are_read_with_their_ids() {
    // Between them they have Snappy and Zstandard, fixed and variable lists, and two row groups.
    for bytes in [LISTS, include_bytes!("columns.parquet")] {
        let faces = read(bytes).unwrap();
        assert_eq!(rows(&faces), ROWS);
        assert_eq!(ids(&faces), ["ann", "bo", "cy"]);
    }
    assert_eq!(
        rows(&read_with(LISTS, None, Some("bbox")).unwrap())[2],
        [5.0, 6.0]
    );
}

#[test]
fn a_null_row_is_refused() {
    assert_refused(
        include_bytes!("null.parquet"),
        &["row 1", "column 2 (embedding)", "missing"],
    );
}

#[test]
fn a_damaged_file_is_read_or_refused() {
    assert_refused(&LISTS[..LISTS.len() / 2], &["Parquet"]);
    for at in 0..LISTS.len() {
        let mut bytes = LISTS.to_vec();
        bytes[at] ^= 0x55;
        if let Err(error) = read(bytes) {
            assert!(error.contains("faces"), "{error}");
        }
    }
}
