//! What a cell of a table holds, and numbers as they are written in text.

use std::borrow::Cow;

use memchr::memchr;

use super::fault::CellFault;
use crate::cells::{TextCell, split_plain, trim};

/// How programs write that there is no value, in lower case.
const MISSING: [&str; 12] = [
    "",
    "na",
    "n/a",
    "#n/a",
    "<na>",
    "null",
    "\\n",
    "none",
    "nil",
    "undefined",
    "-",
    "?",
];

/// Text this long with no space in it is no name or hash.
const ENCODED_LENGTH: usize = 160;

/// What a cell holds. A column holds the greatest of what its cells do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Content {
    Missing,
    Whole,
    Text,
    Fraction,
    Encoded,
    /// Of this many entries, or of none if it is malformed.
    List(usize),
}

impl Content {
    pub fn of_number(number: f64) -> Self {
        if number.fract() == 0.0 {
            Self::Whole
        } else {
            Self::Fraction
        }
    }

    pub fn is_number(self) -> bool {
        matches!(self, Self::Whole | Self::Fraction)
    }

    pub fn is_list(self) -> bool {
        matches!(self, Self::List(_))
    }
}

/// A cell of a table in any format.
pub(super) trait Cell {
    fn number(&self) -> Option<f64>;

    /// What it holds, if not a number.
    fn other_content(&self) -> Content;

    /// Appends the entries of the list that it holds.
    fn append_list(&self, vector: &mut Vec<f64>) -> Result<(), CellFault>;

    /// Its value as an id.
    fn id(&self) -> Option<String>;

    /// Whether these cells, with commas between them, are the halves of numbers with decimal commas.
    fn are_halves<'a>(_cells: impl Iterator<Item = &'a Self> + Clone) -> bool
    where
        Self: 'a,
    {
        false
    }

    fn content(&self) -> Content {
        self.number()
            .map_or_else(|| self.other_content(), Content::of_number)
    }

    /// Why it is neither a number nor a list.
    fn fault(&self) -> CellFault {
        match self.content() {
            Content::Missing => CellFault::Missing,
            Content::Encoded => CellFault::Encoded,
            _ => CellFault::NotANumber,
        }
    }
}

impl Cell for f64 {
    fn number(&self) -> Option<f64> {
        Some(*self)
    }

    fn other_content(&self) -> Content {
        Content::of_number(*self)
    }

    fn append_list(&self, _: &mut Vec<f64>) -> Result<(), CellFault> {
        Err(CellFault::NotANumber)
    }

    fn id(&self) -> Option<String> {
        Some(self.to_string())
    }
}

impl Cell for Cow<'_, str> {
    fn number(&self) -> Option<f64> {
        number(self)
    }

    fn other_content(&self) -> Content {
        let mut entries = zeroize::Zeroizing::new(Vec::new());
        if is_missing(self) {
            Content::Missing
        } else if self.append_list(&mut entries).is_ok() {
            Content::List(entries.len())
        } else if is_meant_as_list(self) {
            Content::List(0)
        } else if self.len() >= ENCODED_LENGTH
            && (!self.contains([' ', '.']) || self.starts_with("b'"))
        {
            Content::Encoded
        } else {
            Content::Text
        }
    }

    fn append_list(&self, vector: &mut Vec<f64>) -> Result<(), CellFault> {
        append_list(self, vector)
    }

    fn id(&self) -> Option<String> {
        if self.is_empty() || self == "\\N" {
            return None;
        }
        Some(self.to_string())
    }
}

impl Cell for TextCell<'_> {
    #[inline]
    fn number(&self) -> Option<f64> {
        self.number.or_else(|| number(self))
    }

    fn other_content(&self) -> Content {
        self.text.other_content()
    }

    fn append_list(&self, vector: &mut Vec<f64>) -> Result<(), CellFault> {
        append_list(self, vector)
    }

    fn id(&self) -> Option<String> {
        self.text.id()
    }

    fn are_halves<'a>(cells: impl Iterator<Item = &'a Self> + Clone) -> bool
    where
        Self: 'a,
    {
        are_halves(cells.map(|cell| &**cell))
    }
}

pub(super) fn is_missing(text: &str) -> bool {
    let starts_with = |word: &str| {
        text.get(..word.len())
            .is_some_and(|own| own.eq_ignore_ascii_case(word))
    };
    MISSING.iter().any(|word| text.eq_ignore_ascii_case(word)) || starts_with("no ")
}

#[inline]
fn number(text: &str) -> Option<f64> {
    fast_float2::parse(text)
        .ok()
        .or_else(|| typeset_number(text))
}

/// A number with a decimal comma or a typographic minus.
#[cold]
fn typeset_number(text: &str) -> Option<f64> {
    if text.len() > 64 || text.ends_with(',') {
        return None;
    }
    text.replace(',', ".").replace('\u{2212}', "-").parse().ok()
}

/// Whole numbers are not written as 007 or -0, nor do they alternate between short and long.
fn are_halves<'a>(entries: impl Iterator<Item = &'a str> + Clone) -> bool {
    if entries.clone().any(|entry| entry.contains(['.', ','])) {
        return false;
    }
    let is_padded = |entry: &str| matches!(entry.as_bytes(), [b'0', b'0'..=b'9', ..]);
    if entries.clone().skip(1).any(is_padded) {
        return true;
    }
    let count = entries.clone().count();
    let mut wholes = entries.clone().step_by(2);
    let decimals = entries.skip(1).step_by(2);
    if count % 2 == 1 || decimals.clone().any(|entry| entry.starts_with('-')) {
        return false;
    }
    let are_long = count >= 8 && 4 * decimals.filter(|entry| entry.len() >= 3).count() > count;
    wholes.clone().any(|entry| entry == "-0")
        || are_long && wholes.all(|entry| entry.trim_start_matches('-').len() == 1)
}

fn is_meant_as_list(text: &str) -> bool {
    let inside = text.trim_start_matches(['[', '{', '(', ' ']);
    let starts_as_number = inside.starts_with(|c: char| c.is_ascii_digit() || "-.]".contains(c))
        || ["nan", "None", "null", "np."]
            .iter()
            .any(|word| inside.starts_with(word));
    text.starts_with(['[', '{']) && starts_as_number || is_printed(inside)
}

fn is_printed(text: &str) -> bool {
    ["array(", "tensor(", "np.float", "dlib.vector("]
        .iter()
        .any(|start| text.starts_with(start))
}

fn unbracketed(text: &str) -> Option<&str> {
    match text.as_bytes() {
        [b'[', .., b']'] | [b'{', .., b'}'] | [b'(', .., b')'] => {
            Some(trim(&text[1..text.len() - 1]))
        }
        _ => None,
    }
}

/// Reads a list in brackets, or one of three entries or more without.
pub(super) fn append_list(text: &str, vector: &mut Vec<f64>) -> Result<(), CellFault> {
    let Some(mut entries) = unbracketed(text) else {
        let before = vector.len();
        return match append_entries(text, vector) {
            Ok(()) if vector.len() >= before + 3 => Ok(()),
            Err(CellFault::DecimalCommas) => Err(CellFault::DecimalCommas),
            _ if is_printed(text) => Err(CellFault::Printed),
            _ => Err(CellFault::NotANumber),
        };
    };
    // Models give a batch of one around each vector.
    while let Some(inner) = unbracketed(entries) {
        entries = inner;
    }
    if entries.is_empty() {
        return Err(CellFault::Missing);
    }
    append_entries(entries, vector).map_err(|fault| match fault {
        _ if is_printed(entries) || entries.contains("...") => CellFault::Printed,
        _ if entries.contains('[') => CellFault::SeveralLists,
        fault => fault,
    })
}

fn append_entries(text: &str, vector: &mut Vec<f64>) -> Result<(), CellFault> {
    let mut all_are_numbers = true;
    let mut append = |entry: &str, value: Option<f64>| {
        let value = value
            .or_else(|| number(entry))
            .or_else(|| number(entry.trim_matches(['"', '\''])));
        all_are_numbers &= value.is_some();
        vector.extend(value);
    };
    let has = |byte| memchr(byte, text.as_bytes()).is_some();
    let first_word = &text[..memchr(b' ', text.as_bytes()).unwrap_or(0)];
    let is_spaced = number(first_word).is_some() && !text.contains(", ");
    let separator = b";|,"
        .iter()
        .copied()
        .find(|&byte| has(byte) && !(byte == b',' && is_spaced));
    match separator {
        Some(separator) => split_plain(text, separator, append),
        None => text
            .split_ascii_whitespace()
            .for_each(|entry| append(entry, None)),
    }
    if !all_are_numbers {
        return Err(CellFault::NotAllNumbers);
    }
    if separator == Some(b',') && are_halves(text.split(',').map(trim)) {
        return Err(CellFault::DecimalCommas);
    }
    Ok(())
}
