//! JSON parsed in one pass, with its long texts left where they lie.

use std::borrow::Cow;
use std::fmt;

use serde::de::{Deserialize, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;
use veilmatch_kernels::Secret;

use super::fault::Fault;

pub(super) enum Value<'a> {
    Null,
    Text(Cow<'a, str>),
    /// A code or a mask that is a [`PlainText`].
    Code(&'a [u8]),
    List(Vec<Self>),
    Object(Object<'a>),
    /// A flat list of them, under `face`.
    Numbers(Secret<f64>),
    /// A number, `true` or `false`.
    Other,
}

/// An object's fields in order, with any repeats.
pub(super) struct Object<'a>(Vec<(Cow<'a, str>, Value<'a>)>);

/// Whether a field has this name, in any letter case and with its words joined in any way.
pub(super) fn is_named(field: &str, name: &str) -> bool {
    fn letters(text: &str) -> impl Iterator<Item = u8> {
        text.bytes()
            .filter(|byte| !matches!(byte, b' ' | b'_' | b'-'))
            .map(|byte| byte.to_ascii_lowercase())
    }
    field == name || letters(field).eq(letters(name))
}

impl<'a> Value<'a> {
    pub fn object(&self) -> Result<&Object<'a>, Fault> {
        match self {
            Self::Object(object) => Ok(object),
            _ => Err(Fault::NotAnObject),
        }
    }

    /// The text of a code or a mask.
    pub fn code(&self) -> Option<&[u8]> {
        match self {
            Self::Code(bytes) => Some(bytes),
            other => other.text().map(str::as_bytes),
        }
    }

    pub fn text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            _ => None,
        }
    }
}

impl<'a> Object<'a> {
    pub fn fields(&self) -> impl Iterator<Item = (&str, &Value<'a>)> {
        self.0.iter().map(|(name, value)| (&**name, value))
    }

    pub fn has(&self, name: &str) -> bool {
        self.fields().any(|(field, _)| is_named(field, name))
    }

    /// A field's value, unless it is missing or null.
    pub fn get(&self, name: &'static str) -> Result<Option<&Value<'a>>, Fault> {
        let mut values = self
            .fields()
            .filter(|(field, _)| is_named(field, name))
            .map(|(_, value)| value);
        let first = values.next();
        if values.next().is_some() {
            return Err(Fault::GivenTwice(name));
        }
        Ok(first.filter(|value| !matches!(value, Value::Null)))
    }

    /// A field's value, if it is text.
    pub fn text(&self, name: &'static str) -> Result<Option<&str>, Fault> {
        Ok(self.get(name)?.and_then(Value::text))
    }
}

/// The value that `text` starts with, and its length.
pub(super) fn first_value(text: &str) -> serde_json::Result<(Value<'_>, usize)> {
    parse_first::<true>(text).or_else(|_| parse_first::<false>(text))
}

fn parse_first<const PLAIN_CODES: bool>(text: &str) -> serde_json::Result<(Value<'_>, usize)> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<Parsed<PLAIN_CODES>>();
    let Some(parsed) = values.next() else {
        return Err(Error::custom("there is no value"));
    };
    Ok((parsed?.0, values.byte_offset()))
}

/// The value that is the whole of `text`.
pub(super) fn only_value(text: &str) -> serde_json::Result<Value<'_>> {
    serde_json::from_str::<Parsed<false>>(text).map(|parsed| parsed.0)
}

/// With `PLAIN_CODES`, every code and mask must be a [`PlainText`].
struct Parsed<'a, const PLAIN_CODES: bool>(Value<'a>);

impl<'de, const PLAIN_CODES: bool> Deserialize<'de> for Parsed<'de, PLAIN_CODES> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer
            .deserialize_any(AnyValue::<PLAIN_CODES>)
            .map(Self)
    }
}

/// Text with no escapes. `serde_json` finds its end several times sooner when it is asked for bytes.
struct PlainText<'a>(&'a [u8]);

impl<'de> Deserialize<'de> for PlainText<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = <&[u8]>::deserialize(deserializer)?;
        if bytes.iter().fold(u8::MAX, |least, &byte| least.min(byte)) < b' ' {
            return Err(Error::custom("a control character"));
        }
        Ok(Self(bytes))
    }
}

struct AnyValue<const PLAIN_CODES: bool>;

impl<'de, const PLAIN_CODES: bool> Visitor<'de> for AnyValue<PLAIN_CODES> {
    type Value = Value<'de>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, _: bool) -> Result<Self::Value, E> {
        Ok(Value::Other)
    }

    fn visit_i64<E>(self, _: i64) -> Result<Self::Value, E> {
        Ok(Value::Other)
    }

    fn visit_u64<E>(self, _: u64) -> Result<Self::Value, E> {
        Ok(Value::Other)
    }

    fn visit_f64<E>(self, _: f64) -> Result<Self::Value, E> {
        Ok(Value::Other)
    }

    fn visit_borrowed_str<E>(self, text: &'de str) -> Result<Self::Value, E> {
        Ok(Value::Text(text.into()))
    }

    fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
        Ok(Value::Text(text.to_owned().into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self::Value, A::Error> {
        // Only an object or a list can hold a template, and pictures come as long lists of numbers.
        let mut items = Vec::new();
        while let Some(Parsed::<PLAIN_CODES>(item)) = list.next_element()? {
            if let Value::Object(_) | Value::List(_) = item {
                items.push(item);
            }
        }
        Ok(Value::List(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut fields = Vec::new();
        while let Some(Parsed::<false>(Value::Text(name))) = map.next_key()? {
            let value = if is_named(&name, "id") {
                id(map.next_value()?).map_err(A::Error::custom)?
            } else if is_named(&name, "face") {
                face(map.next_value()?)
            } else if PLAIN_CODES && matches!(&*name, "iris_codes" | "mask_codes") {
                Value::Code(map.next_value::<PlainText>()?.0)
            } else {
                map.next_value::<Parsed<PLAIN_CODES>>()?.0
            };
            fields.push((name, value));
        }
        Ok(Value::Object(Object(fields)))
    }
}

/// A number is taken as it is written, since a long one would lose digits as a float.
fn id(value: &RawValue) -> serde_json::Result<Value<'_>> {
    let written = value.get();
    if written.starts_with(|first: char| first.is_ascii_digit() || first == '-') {
        Ok(Value::Text(written.into()))
    } else if written.starts_with(['{', '[']) {
        Ok(Value::Other)
    } else {
        only_value(written)
    }
}

fn face(value: &RawValue) -> Value<'_> {
    match serde_json::from_str::<Option<Vec<f64>>>(value.get()) {
        Ok(Some(entries)) => Value::Numbers(entries.into()),
        Ok(None) => Value::Null,
        Err(_) => Value::Other,
    }
}
