//! Lists of people and their photographs: a folder, or a spreadsheet of ids and paths.

mod folder;
mod sheet;

use std::path::{Path, PathBuf};

use crate::InputError;

/// How the names of photographs end.
const EXTENSIONS: [&str; 15] = [
    "jpg", "jpeg", "jpe", "jfif", "png", "bmp", "gif", "pgm", "ppm", "tif", "tiff", "webp", "avif",
    "heic", "jp2",
];

/// A person, and where their photograph should be.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Photograph {
    /// No two in a list have the same.
    pub id: String,
    /// None if a spreadsheet's cell is empty.
    pub path: Option<PathBuf>,
}

/// What settles a spreadsheet that could be read in two ways. A column is a name, or a number from 1.
#[derive(Clone, Debug, Default)]
pub struct SheetChoices {
    /// The column of ids.
    pub id_column: Option<String>,
    /// The column of paths.
    pub photo_column: Option<String>,
    /// The name of a workbook's sheet.
    pub sheet: Option<String>,
}

/// Everyone in a folder or a spreadsheet, in its order.
#[derive(Debug)]
pub struct PhotographList {
    /// At least one.
    pub photographs: Vec<Photograph>,
    /// What was taken for the ids and the photographs, for the user to check.
    pub reading: String,
}

impl PhotographList {
    /// Reads a folder, a CSV file or an Excel workbook. It opens no photograph.
    pub fn read(source: &Path, choices: &SheetChoices) -> Result<Self, InputError> {
        if source.is_dir() {
            folder::read(source)
        } else {
            sheet::read(source, choices)
        }
    }
}

fn names_a_photograph(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();
    EXTENSIONS
        .iter()
        .any(|known| extension.eq_ignore_ascii_case(known))
}
