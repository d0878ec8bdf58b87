//! Splitting text into rows of cells, without copying it.
//!
//! This is CSV's quoting, and beyond it a list in brackets is one cell, quoted or not.

use std::borrow::Cow;
use std::ops::Deref;

use memchr::{memchr, memchr_iter, memchr2, memchr3};

use crate::decimal::leading_number;

/// A cell's text, without its quotes or the spaces around it.
#[derive(Clone)]
pub(crate) struct TextCell<'a> {
    pub text: Cow<'a, str>,
    /// Its value, if reading a number was how its end was found.
    pub number: Option<f64>,
}

impl Deref for TextCell<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        &self.text
    }
}

/// A row without the empty cells at its end. A row of bare separators therefore has no cells.
#[derive(Clone)]
pub(crate) struct Row<'a> {
    pub line: usize,
    /// The first of the blank lines just before this row.
    pub blank_above: Option<usize>,
    pub cells: Vec<TextCell<'a>>,
}

/// The rows of a text, less its blank lines. A space as separator stands for any run of spaces.
pub(crate) struct Rows<'a> {
    rest: &'a str,
    separator: u8,
    line: usize,
    last_width: usize,
}

/// How many line ends a text has, of any system's kind.
pub(crate) fn line_ends(text: &str) -> usize {
    match memchr_iter(b'\n', text.as_bytes()).count() {
        0 => memchr_iter(b'\r', text.as_bytes()).count(),
        count => count,
    }
}

/// `str::trim`, but quick where there is nothing to trim.
pub(crate) fn trim(text: &str) -> &str {
    match text.as_bytes() {
        [first, .., last] if first.is_ascii_graphic() && last.is_ascii_graphic() => text,
        _ => text.trim(),
    }
}

/// Gives each part between separators, and its value if it is a bare number. That takes one pass.
#[inline]
pub(crate) fn split_plain<'a>(
    mut text: &'a str,
    separator: u8,
    mut each: impl FnMut(&'a str, Option<f64>),
) {
    loop {
        // Python writes a space after each comma.
        if separator != b' ' {
            text = text.strip_prefix(' ').unwrap_or(text);
        }
        let bytes = text.as_bytes();
        let length = match leading_number(bytes) {
            Some((number, length)) if bytes.get(length).is_none_or(|&next| next == separator) => {
                each(&text[..length], Some(number));
                length
            }
            _ => {
                let length = memchr(separator, bytes).unwrap_or(bytes.len());
                each(trim(&text[..length]), None);
                length
            }
        };
        let Some(rest) = text.get(length + 1..) else {
            return;
        };
        text = rest;
    }
}

impl<'a> Rows<'a> {
    pub fn new(text: &'a str, separator: u8) -> Self {
        Self {
            rest: text,
            separator,
            line: 1,
            last_width: 0,
        }
    }

    fn first_line(&self) -> &'a str {
        &self.rest[..memchr2(b'\n', b'\r', self.rest.as_bytes()).unwrap_or(self.rest.len())]
    }

    fn pass_line_end(&mut self) {
        let after_returns = self.rest.trim_start_matches('\r');
        self.rest = after_returns
            .strip_prefix('\n')
            .or(self.rest.get(1..))
            .unwrap_or_default();
        self.line += 1;
    }

    fn split_enclosed(&mut self, cells: &mut Vec<TextCell<'a>>) {
        loop {
            self.rest = self.rest.trim_start_matches(' ');
            let enclosed =
                enclosed_length(self.rest).filter(|&length| self.ends_cell(&self.rest[length..]));
            let from = enclosed.unwrap_or(0);
            let length = memchr3(self.separator, b'\n', b'\r', &self.rest.as_bytes()[from..]);
            let (cell, rest) = self
                .rest
                .split_at(length.map_or(self.rest.len(), |length| from + length));
            self.line += line_ends(&cell[..from]);
            let text = match enclosed {
                Some(length) if cell.starts_with('"') => unescape(trim(&cell[1..length - 1])),
                _ => trim(cell).into(),
            };
            cells.push(TextCell { text, number: None });
            match rest.strip_prefix(char::from(self.separator)) {
                Some(more) => self.rest = more,
                None => {
                    self.rest = rest;
                    return;
                }
            }
        }
    }

    fn ends_cell(&self, after: &str) -> bool {
        let next = after
            .bytes()
            .find(|&byte| byte != b' ' || byte == self.separator);
        next.is_none_or(|byte| [self.separator, b'\n', b'\r'].contains(&byte))
    }
}

impl<'a> Iterator for Rows<'a> {
    type Item = Row<'a>;

    fn next(&mut self) -> Option<Row<'a>> {
        let start = self.line;
        let mut line = self.first_line();
        while line.trim_matches(' ').is_empty() {
            if line.len() == self.rest.len() {
                return None;
            }
            self.rest = &self.rest[line.len()..];
            self.pass_line_end();
            line = self.first_line();
        }
        let mut row = Row {
            line: self.line,
            blank_above: (self.line > start).then_some(start),
            cells: Vec::with_capacity(self.last_width),
        };
        if memchr3(b'"', b'[', b'{', line.as_bytes())
            .or(memchr(b'(', line.as_bytes()))
            .is_some()
        {
            self.split_enclosed(&mut row.cells);
        } else {
            split_plain(line, self.separator, |text, number| {
                row.cells.push(TextCell {
                    text: text.into(),
                    number,
                })
            });
            self.rest = &self.rest[line.len()..];
        }
        self.pass_line_end();
        self.last_width = row.cells.len();
        if self.separator == b' ' {
            row.cells.retain(|cell| !cell.is_empty());
        }
        while row.cells.pop_if(|cell| cell.is_empty()).is_some() {}
        Some(row)
    }
}

fn unescape(quoted: &str) -> Cow<'_, str> {
    if quoted.contains('"') {
        quoted.replace("\"\"", "\"").into()
    } else {
        quoted.into()
    }
}

/// The length of the quoted text or the list that `text` starts with.
fn enclosed_length(text: &str) -> Option<usize> {
    let bytes = text.as_bytes();
    let (open, close) = match bytes.first()? {
        b'"' => return quoted_length(bytes),
        b'[' => (b'[', b']'),
        b'{' => (b'{', b'}'),
        b'(' => (b'(', b')'),
        _ => return None,
    };
    let mut depth = 0;
    for at in memchr::memchr2_iter(open, close, bytes) {
        depth += if bytes[at] == open { 1 } else { -1 };
        if depth > 3 {
            return None;
        }
        if depth == 0 {
            // Only numbers may run over lines, or a stray bracket would swallow rows.
            let list = &text[..=at];
            let is_wordy = || list.contains(|c: char| c.is_alphabetic() && !"eE".contains(c));
            return (line_ends(list) == 0 || !is_wordy()).then_some(list.len());
        }
    }
    None
}

fn quoted_length(bytes: &[u8]) -> Option<usize> {
    let mut length = 1;
    loop {
        length += memchr(b'"', &bytes[length..])? + 1;
        if bytes.get(length) != Some(&b'"') {
            return Some(length);
        }
        length += 1;
    }
}
