//! Why a file of vectors is refused, before the place is added.

use super::NotAnEmbedding;

#[derive(Debug, thiserror::Error)]
pub(super) enum Fault {
    #[error("{column} {fault}")]
    Cell { column: String, fault: CellFault },
    #[error(transparent)]
    Vector(#[from] NotAnEmbedding),
    #[error("mixed lengths: this vector has {found} entries, and the first has {first}")]
    MixedLengths { found: usize, first: usize },
    #[error("mixed lengths: this row has {found} columns, and the table has {width}")]
    Ragged { found: usize, width: usize },
    #[error("the vector {}", CellFault::DecimalCommas)]
    DecimalCommas,
    #[error("there is no embedding; perhaps no face was found")]
    NoFace,
    #[error(
        "there is no embedding on this line, which could be a blank line or a NULL where no face was found; \
         remove the line, or add a column of ids"
    )]
    BlankOrNull,
    #[error(
        "the row is empty, which could be a gap or a missing vector, as pandas writes NaN; \
         remove the row, or add a column of ids"
    )]
    GapOrMissing,
    #[error("no row holds numbers")]
    NoNumbers,
    #[error("there is no id under --id-column {0}")]
    NoId(String),
    #[error("{option} names {name:?}, but {found}")]
    NoSuchColumn {
        option: &'static str,
        name: String,
        found: String,
    },
    #[error("--id-column and --vector-columns name {0} twice")]
    NamedTwice(String),
    #[error("--id-column must name one column")]
    SeveralIds,
    #[error("no embedding is found, and {0}; name it with --vector-columns")]
    NoVector(String),
    #[error("the embedding could be in {0}; choose with --vector-columns")]
    SeveralVectors(String),
    #[error(
        "the numbered columns skip or repeat a number at {0}; name the vector's with --vector-columns"
    )]
    BrokenNumbering(String),
    #[error(
        "{0} could be an index or a coordinate; say which with --id-column or --vector-columns, \
         or add a header that names it id, or x0"
    )]
    IndexOrCoordinate(String),
    #[error(
        "{0} stand out from the rest, as ids, times, boxes and scores do; \
         name the embedding's own columns with --vector-columns, and any id with --id-column"
    )]
    StrayColumns(String),
    #[error("this could be a header or a vector; put names such as x0, x1 above the data")]
    HeaderOrVector,
    #[error(
        "the row has no numbers, so it could be a title, a header or a row whose vector is missing; \
         start a title with #, or name a header's column with --vector-columns"
    )]
    TitleOrMissing,
    #[error(
        "a column could be one vector, or vectors of one entry; \
         write one vector on one line, or name the column with --vector-columns for the other"
    )]
    ColumnOrRows,
    #[error(
        "these {rows} rows of {length} could be short vectors, or embeddings that run down the columns or over \
         several lines; write each embedding as one row, or name the columns of short vectors with --vector-columns"
    )]
    Sideways { rows: usize, length: usize },
    #[error(
        "it holds {0} embeddings, as for several faces in one photograph; \
         keep one, or give each its own record"
    )]
    SeveralFaces(usize),
    #[error(
        "it holds {count} embeddings, which could be photographs of one person or several faces in one \
         photograph; keep one, or give --id-column {key} to read each as a row with this id"
    )]
    SeveralPhotographs { count: usize, key: String },
    #[error(
        "the photograph {0:?} has an earlier row too, as for several faces in one photograph; \
         keep one, or say whose each is with --id-column"
    )]
    RepeatedPhotograph(String),
    #[error(
        "this looks like a spreadsheet's totals; remove the row, or give --id-column if it is a person"
    )]
    Totals,
    #[error("there are {ids} ids beside {vectors} vectors")]
    UnevenIds { ids: usize, vectors: usize },
    #[error(
        "the reply has {count} faces, each with its own {key:?}, so there are several faces in one photograph; \
         keep one"
    )]
    FacesInReply { count: usize, key: String },
    #[error(
        "these {0} faces have boxes and no ids, so they could be several faces in one photograph; \
         keep one, give the embeddings alone, or name their key with --vector-columns to read each as a row"
    )]
    FacesOrPhotographs(usize),
    #[error("the embedding is nested too deeply")]
    TooDeep,
    #[error("this is pandas' split form; save it with orient=\"records\"")]
    PandasSplit,
    #[error(
        "this is a SQL dump; export the table instead, as with \\copy faces to 'faces.csv' csv header"
    )]
    SqlDump,
    #[error("the Parquet file cannot be read: {0}")]
    Parquet(#[from] parquet::errors::ParquetError),
}

/// What a cell holds in place of a number or a list of them. Never its text, which may be secret.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub(super) enum CellFault {
    #[error(
        "is empty or missing, as for NULL, NA or a photograph with no face; fill it in or remove the row"
    )]
    Missing,
    #[error("is not a number")]
    NotANumber,
    #[error(
        "holds hex, base64 or bytes, which do not state their type; decode it to a list of numbers"
    )]
    Encoded,
    #[error("holds something other than a number, such as an id, or null for NaN")]
    NotAllNumbers,
    #[error(
        "holds several lists, as for several faces in one photograph or a table that NumPy printed"
    )]
    SeveralLists,
    #[error(
        "holds an array as NumPy or PyTorch prints it; save it as npy, or write it with tolist()"
    )]
    Printed,
    #[error(
        "has decimal commas with commas between them, which splits each entry in two; write decimal points"
    )]
    DecimalCommas,
}

/// "a", "a and b" or "a, b and c", cut short if there are many.
pub(super) fn listed(items: impl IntoIterator<Item = impl ToString>) -> String {
    let mut items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    if items.len() > 12 {
        let more = items.drain(10..).count();
        items.push(format!("{more} more"));
    }
    match &items[..] {
        [others @ .., last] if !others.is_empty() => format!("{} and {last}", others.join(", ")),
        _ => items.concat(),
    }
}
