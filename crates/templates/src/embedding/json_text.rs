//! Finding where JSON values start and end.
//!
//! `serde_json` takes longer to pass over a list of numbers than it takes to read them. So the lists and
//! objects are walked here, a list of numbers is checked many bytes at a time, and it gets the rest.

use std::borrow::Cow;

use memchr::memchr3;
use serde::de::IgnoredAny;
use veilmatch_kernels::Kernel;

use crate::input::{InputError, Text};

const SPACES: [char; 4] = [' ', '\t', '\r', '\n'];
/// Deeper values are left to `serde_json`, which needs no stack for them.
const MAX_WALKED_DEPTH: usize = 16;

/// One value, as it is written.
#[derive(Clone, Copy)]
pub(super) struct Json<'a>(&'a str);

impl<'a> Json<'a> {
    /// The values that follow one another in a text.
    pub fn all_in(text: Text<'a>) -> Result<Vec<Self>, InputError> {
        let mut values = Vec::new();
        let mut rest = skip_spaces(text.body);
        while !rest.is_empty() {
            let Some(value) = take_value(&mut rest, 0) else {
                return Err(text.error_at(rest, why_invalid(text.body)));
            };
            values.push(value);
        }
        Ok(values)
    }

    /// The items of a text that is one valid list.
    pub fn items_in(text: &'a str) -> Option<Vec<Self>> {
        let mut rest = skip_spaces(text);
        if !rest.starts_with('[') {
            return None;
        }
        let mut items = Vec::new();
        walk(&mut rest, 0, &mut |_, item| items.push(item))?;
        if !rest.is_empty() {
            return None;
        }
        Some(items)
    }

    /// An object's keys and values, in order and with any repeats.
    pub fn fields(self) -> Option<Vec<(String, Self)>> {
        let mut rest = self.0;
        if !rest.starts_with('{') {
            return None;
        }
        let mut fields = Vec::new();
        walk(&mut rest, 0, &mut |key, value| fields.push((key, value)))?;
        fields
            .into_iter()
            .map(|(key, value)| Some((key?.string()?.into_owned(), value)))
            .collect()
    }

    /// What a string says.
    pub fn string(self) -> Option<Cow<'a, str>> {
        if !self.0.starts_with('"') {
            return None;
        }
        match serde_json::from_str(self.0) {
            Ok(unescaped) => Some(Cow::Borrowed(unescaped)),
            Err(_) => serde_json::from_str(self.0).map(Cow::Owned).ok(),
        }
    }

    pub fn written(self) -> &'a str {
        self.0
    }
}

fn skip_spaces(text: &str) -> &str {
    text.trim_start_matches(SPACES)
}

/// Takes a character, and the spaces after it, off the start of `rest`.
fn take_char(rest: &mut &str, wanted: char) -> Option<()> {
    *rest = skip_spaces(rest.strip_prefix(wanted)?);
    Some(())
}

/// Takes a valid value, and the spaces after it, off the start of `rest`.
fn take_value<'a>(rest: &mut &'a str, depth: usize) -> Option<Json<'a>> {
    let text = *rest;
    let length = if let Some(length) = number_list_length(text) {
        length
    } else if text.starts_with(['[', '{']) && depth < MAX_WALKED_DEPTH {
        let mut after = text;
        walk(&mut after, depth, &mut |_, _| {})?;
        text.len() - after.len()
    } else {
        let mut values = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
        values.next()?.ok()?;
        values.byte_offset()
    };
    *rest = skip_spaces(&text[length..]);
    Some(Json(text[..length].trim_end_matches(SPACES)))
}

/// Takes a list or an object off the start of `rest`, and visits each value in it, with its key if it has one.
fn walk<'a>(
    rest: &mut &'a str,
    depth: usize,
    visit: &mut dyn FnMut(Option<Json<'a>>, Json<'a>),
) -> Option<()> {
    let is_object = rest.starts_with('{');
    let close = if is_object { '}' } else { ']' };
    *rest = skip_spaces(&rest[1..]);
    if rest.starts_with(close) {
        return take_char(rest, close);
    }
    loop {
        let key = if is_object {
            Some(take_key(rest)?)
        } else {
            None
        };
        visit(key, take_value(rest, depth + 1)?);
        if take_char(rest, ',').is_none() {
            return take_char(rest, close);
        }
    }
}

fn take_key<'a>(rest: &mut &'a str) -> Option<Json<'a>> {
    if !rest.starts_with('"') {
        return None;
    }
    let key = take_value(rest, 0)?;
    take_char(rest, ':')?;
    Some(key)
}

/// The length of the list that `text` starts with, if it has nothing but numbers in the usual spacing.
///
/// Only neighbouring bytes are compared, so a second point or exponent is not found until the number is read.
fn number_list_length(text: &str) -> Option<usize> {
    let inside = text.strip_prefix('[')?;
    let end = 1 + memchr3(b']', b'[', b'{', inside.as_bytes())?;
    let list = text[..end].trim_end_matches(SPACES).as_bytes();
    let &[open, first, second, .., last] = list else {
        return None;
    };
    let ends_are_valid = may_follow(open, open, open, first)
        && may_follow(open, open, first, second)
        && last.is_ascii_digit()
        && text.as_bytes()[end] == b']';
    if !ends_are_valid {
        return None;
    }
    let is_valid = Kernel::best().run(
        #[inline(always)]
        || {
            let mut is_valid = true;
            let pairs = list.iter().zip(&list[1..]);
            let next_pairs = list[2..].iter().zip(&list[3..]);
            for ((&third_back, &second_back), (&before, &byte)) in pairs.zip(next_pairs) {
                is_valid &= may_follow(third_back, second_back, before, byte);
            }
            is_valid
        },
    );
    is_valid.then_some(end + 1)
}

/// Whether the last of these bytes may follow the others in a list of numbers. It has no branches.
#[inline(always)]
fn may_follow(third_back: u8, second_back: u8, before: u8, byte: u8) -> bool {
    let is_digit = |byte: u8| byte.wrapping_sub(b'0') < 10;
    let is_exponent = |byte: u8| byte | 0x20 == b'e';
    let is_space = |byte: u8| (byte == b' ') | (byte == b'\n') | (byte == b'\r') | (byte == b'\t');
    // Each earlier byte has passed this test, so no others are this low.
    let precedes_number = |byte: u8| (byte <= b' ') | (byte == b',') | (byte == b'[');

    let before_is_first_digit =
        precedes_number(second_back) | (second_back == b'-') & precedes_number(third_back);
    let has_leading_zero = (before == b'0') & before_is_first_digit;
    let needs_digit = (byte == b'.') | (byte == b',') | is_exponent(byte);
    is_digit(byte) & !has_leading_zero
        | needs_digit & is_digit(before)
        | (is_space(byte) | (byte == b'-')) & precedes_number(before)
        | ((byte == b'+') | (byte == b'-')) & is_exponent(before)
}

fn why_invalid(text: &str) -> String {
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let Some(error) = values.find_map(Result::err) else {
        return "not valid JSON".to_owned();
    };
    let line = text.lines().nth(error.line().saturating_sub(1));
    // Python writes these, though JSON has no such words.
    for word in ["NaN", "Infinity"] {
        if line.is_some_and(|line| line.contains(word)) {
            return format!("{word} is not a usable number");
        }
    }
    format!("not valid JSON: {error}")
}

#[cfg(test)]
mod tests {
    use serde_json::value::RawValue;

    use super::*;

    /// Checks every list whose inside is up to `most` of these pieces.
    fn assert_agrees_with_serde(pieces: &[&str], most: u32) {
        for count in 0..=most {
            for choice in 0..pieces.len().pow(count) {
                let piece = |at| pieces[choice / pieces.len().pow(at) % pieces.len()];
                let text = format!("[[{}]]", (0..count).map(piece).collect::<String>());
                let expected: Option<Vec<&str>> = serde_json::from_str::<Vec<&RawValue>>(&text)
                    .ok()
                    .map(|items| items.into_iter().map(RawValue::get).collect());
                let found: Option<Vec<&str>> = Json::items_in(&text)
                    .map(|items| items.into_iter().map(Json::written).collect());
                let repeats_a_mark = |entry: &str| entry.matches(['.', 'e']).count() > 1;
                let has_no_number = || {
                    let mut entries = text.trim_matches(['[', ']']).split(',');
                    entries
                        .any(|entry| repeats_a_mark(entry) && entry.trim().parse::<f64>().is_err())
                };
                assert!(
                    found == expected || expected.is_none() && has_no_number(),
                    "{text}"
                );
            }
        }
    }

    #[test]
    fn numbers_that_json_forbids_are_refused_here_or_when_they_are_read() {
        assert_agrees_with_serde(&["0", "7", "-", "+", ".", "e", ",", " "], 6);
    }

    #[test]
    fn lists_and_objects_end_where_serde_says() {
        let pieces = ["[", "]", "{", "}", "\"]\"", ":", ",", "\n", "null"];
        assert_agrees_with_serde(&pieces, 6);
    }

    #[test]
    fn deep_nesting_takes_no_stack() {
        let text = "[".repeat(1 << 20) + &"]".repeat(1 << 20);
        assert_eq!(Json::items_in(&text).unwrap().len(), 1);
    }
}
