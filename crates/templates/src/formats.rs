//! Naming the binary formats that users bring by mistake.

/// What each format has at some offset, and its name.
const SIGNATURES: [(usize, &[u8], &str); 27] = [
    (0, b"\x93NUMPY", "a NumPy npy file"),
    (0, b"PAR1", "a Parquet file"),
    (0, b"\x89HDF\r\n", "an HDF5 file"),
    (0, b"MATLAB ", "a MATLAB file"),
    (8, b"{\"", "a safetensors file"),
    (0, b"ARROW1", "an Arrow or Feather file"),
    (0, b"FEA1", "a Feather file"),
    (0, b"Obj\x01", "an Avro file"),
    (0, b"SQLite format 3\0", "a SQLite database"),
    (8, b"DUCK", "a DuckDB database"),
    (0, b"PGDMP", "a PostgreSQL dump"),
    (0, b"PGCOPY\n", "a PostgreSQL binary copy"),
    (0, b"IxF", "a FAISS index"),
    (0, b"IwF", "a FAISS index"),
    (0, b"IxM", "a FAISS index"),
    (0, b"IHN", "a FAISS index"),
    (0, b"\x89PNG", "a PNG image"),
    (0, b"\xff\xd8\xff", "a JPEG image"),
    (0, b"II*\0", "a TIFF image"),
    (0, b"MM\0*", "a TIFF image"),
    (8, b"WEBP", "a WebP image"),
    (0, b"%PDF", "a PDF document"),
    (
        0,
        b"\xd0\xcf\x11\xe0",
        "an Excel workbook or other Office file",
    ),
    (
        0,
        b"\x1f\x8b",
        "compressed with gzip, as a .gz file or R's .rds is",
    ),
    (0, b"\x28\xb5\x2f\xfd", "compressed with Zstandard"),
    (0, b"\xfd7zXZ", "compressed with xz"),
    (4, b"1AY&SY", "compressed with bzip2"),
];

/// Whether these bytes are text in no encoding: text has next to no control characters.
pub(crate) fn is_binary(bytes: &[u8], is_utf8: bool) -> bool {
    let start = &bytes[..bytes.len().min(1024)];
    let controls = start
        .iter()
        .filter(|&&byte| byte < b' ' && !b"\t\n\r\x0c\x1b".contains(&byte))
        .count();
    if is_utf8 {
        8 * controls > start.len()
    } else {
        controls > 0 || signature(bytes).is_some()
    }
}

fn signature(bytes: &[u8]) -> Option<&'static str> {
    let has = |offset: usize, magic| {
        bytes
            .get(offset..)
            .is_some_and(|rest| rest.starts_with(magic))
    };
    SIGNATURES
        .iter()
        .find(|(offset, magic, _)| has(*offset, magic))
        .map(|(.., name)| *name)
}

/// What a binary file is, and what is read instead.
pub(crate) fn refusal(bytes: &[u8]) -> String {
    let mentions = |part: &[u8]| memchr::memmem::find(bytes, part).is_some();
    let name = signature(bytes).unwrap_or_else(|| match bytes {
        [b'P', b'K', ..] if mentions(b"xl/workbook") => "an Excel workbook",
        [b'P', b'K', ..] if mentions(b"opendocument.spreadsheet") => "an OpenDocument spreadsheet",
        [b'P', b'K', ..] if mentions(b"data.pkl") => "a PyTorch file",
        [b'P', b'K', ..] if mentions(b".npy") => "a NumPy npz file",
        [b'P', b'K', ..] => "a zip archive",
        [b'B', b'M', _, _, _, _, 0, 0, ..] => "a BMP image",
        [b'P', b'4'..=b'6', b'\n' | b' ', ..] => "a PBM, PGM or PPM image",
        [0x80, 2..=5, ..] => "pickled Python data, which is unsafe to load",
        _ => "binary data in no known format, such as raw floats or bits, which do not state their type",
    });
    format!(
        "this is {name}; embeddings are read from npy, npz, Parquet, CSV, TSV and JSON, \
         iris templates from JSON with base64 codes, and labels from CSV"
    )
}
