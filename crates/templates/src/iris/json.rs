//! JSON parsed in one pass, with its long texts left where they lie.

use std::borrow::Cow;
use std::fmt;

use serde::de::{Deserialize, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::fault::Fault;

pub(super) enum Value<'a> {
    Null,
    Text(Cow<'a, str>),
    List(Vec<Self>),
    Object(Object<'a>),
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

impl<'de> Deserialize<'de> for Value<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AnyValue)
    }
}

struct AnyValue;

impl<'de> Visitor<'de> for AnyValue {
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
        while let Some(item) = list.next_element()? {
            if let Value::Object(_) | Value::List(_) = item {
                items.push(item);
            }
        }
        Ok(Value::List(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut fields = Vec::new();
        while let Some(Value::Text(name)) = map.next_key()? {
            let value = if is_named(&name, "id") {
                id(map.next_value()?).map_err(A::Error::custom)?
            } else {
                map.next_value()?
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
        serde_json::from_str(written)
    }
}
