//! Reading people from the JSON that open-iris and iris-mpc write.

use std::borrow::Cow;
use std::fmt;
use std::path::Path;

use base64::Engine;
use base64::engine::Simd;
use base64::engine::general_purpose::PAD_INDIFFERENT;
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::{Layout, Person, Side, Template, check_id};
use crate::input::{InputError, Text, Wiped, files_at, read_bytes};

/// How to read files of people.
#[derive(Clone, Copy, Debug, Default)]
pub struct ReadOptions {
    /// The layout of every template. Without it, the first template's length decides.
    pub layout: Option<Layout>,
    /// Whether bare templates come in pairs, left then right, as in iris-mpc's ndjson.
    pub alternating_eyes: bool,
}

/// Reads every person in these files and folders, in order, with the layout they all have.
pub fn read_people(
    paths: &[impl AsRef<Path>],
    options: ReadOptions,
) -> Result<(Layout, Vec<Person>), InputError> {
    let mut reader = Reader { options, people: Vec::new() };
    for path in paths {
        for file in files_at(path.as_ref())? {
            reader.read_file(Text::new(&file, &read_bytes(&file)?)?)?;
        }
    }
    let layout =
        reader.options.layout.ok_or_else(|| InputError::in_file(Path::new("input"), "no file was named"))?;
    Ok((layout, reader.people))
}

/// Reads a file of bare templates, one after another.
pub fn read_eyes(path: &Path, layout: Option<Layout>) -> Result<Vec<Template>, InputError> {
    let bytes = read_bytes(path)?;
    let (text, mut reader) = (
        Text::new(path, &bytes)?,
        Reader { options: ReadOptions { layout, alternating_eyes: false }, people: Vec::new() },
    );
    let eye = |record: &RawValue| {
        Object::parse(record)
            .and_then(|object| reader.eye(&object))
            .map_err(|cause| text.error_at(record.get(), cause))
    };
    records(text)?.into_iter().map(eye).collect()
}

/// A file's values, or the items of its one list. There is at least one.
fn records(text: Text<'_>) -> Result<Vec<&RawValue>, InputError> {
    let values = text.json_values()?;
    match values[..] {
        [only] if let Ok(list) = serde_json::from_str::<Vec<_>>(only.get()) => Some(list)
            .filter(|list| !list.is_empty())
            .ok_or_else(|| InputError::in_file(text.path, "the list is empty")),
        _ => Ok(values),
    }
}

struct Reader {
    options: ReadOptions,
    people: Vec<Person>,
}

impl Reader {
    fn read_file(&mut self, text: Text<'_>) -> Result<(), InputError> {
        let (records, name) = (records(text)?, text.path.file_stem().unwrap_or_default().to_string_lossy());
        if let Some(last) = records.last().filter(|_| self.options.alternating_eyes && records.len() % 2 == 1)
        {
            return Err(
                text.error_at(last.get(), "eyes should alternate, but this left eye has no right one")
            );
        }
        for (index, record) in records.iter().enumerate() {
            let mut read = || {
                let object = Object::parse(record)?;
                if !self.options.alternating_eyes {
                    let person = self.person(&object, (records.len() == 1).then_some(&name))?;
                    self.people.push(person);
                } else if index % 2 == 0 {
                    let eyes = [Some(self.eye(&object)?), None];
                    self.people.push(Person { id: format!("{name}-{}", index / 2 + 1), eyes });
                } else {
                    self.people.last_mut().expect("a left eye came first").eyes[1] = Some(self.eye(&object)?);
                }
                self.people.last().map_or(Ok(()), |person| check_id(&person.id))
            };
            read().map_err(|cause| text.error_at(record.get(), cause))?;
        }
        Ok(())
    }

    /// `file_name` names a person who is alone in their file and has no id.
    fn person(&mut self, object: &Object<'_>, file_name: Option<&str>) -> Result<Person, String> {
        let mut eyes = [None, None];
        for (side, eye) in Side::BOTH.into_iter().zip(&mut eyes) {
            let template = object.get(side.name())?.map(|value| self.eye(&Object::parse(value)?));
            *eye = template.transpose().map_err(|cause| format!("{} eye: {cause}", side.name()))?;
        }
        let is_bare = eyes == [None, None] && object.is_eye();
        // An eye under a misspelt name would otherwise go unchecked.
        let known = |name: &str| matches!(name, "left" | "right") || is_bare && name == "iris_template";
        let is_eye = |value| Object::parse(value).is_ok_and(|object| object.is_eye());
        if let Some((name, _)) = object.0.iter().find(|(name, value)| !known(name) && is_eye(value)) {
            return Err(format!("{name:?} holds a template, but eyes are named \"left\" and \"right\""));
        }
        if is_bare {
            eyes[0] = Some(self.eye(object)?);
        } else if eyes == [None, None] {
            return Err(
                "expected a person with a \"left\" or \"right\" template, or a bare template".to_owned()
            );
        }
        let id = match (object.get("id")?.map(RawValue::get), file_name) {
            (Some(number), _) if number.starts_with(|c: char| c.is_ascii_digit() || c == '-') => {
                number.to_owned()
            }
            (Some(id), _) => serde_json::from_str(id).map_err(|_| "the id must be text or a number")?,
            (None, Some(file_name)) => file_name.to_owned(),
            (None, None) if is_bare => {
                return Err(
                    "the file has several templates without ids; if they alternate between left and \
                            right eyes, pass --alternating-eyes"
                        .to_owned(),
                );
            }
            (None, None) => return Err("the person has no \"id\"".to_owned()),
        };
        Ok(Person { id, eyes })
    }

    /// Reads a template, or open-iris's whole result around one.
    fn eye(&mut self, object: &Object<'_>) -> Result<Template, String> {
        if let Some(error) = object.get("error")? {
            return Err(format!("the capture failed: {}", describe_failure(error)));
        }
        match object.get("iris_template")? {
            Some(template) => self.template(&Object::parse(template)?),
            None if object.has("iris_template") => Err("the capture failed: it gave no template".to_owned()),
            None => self.template(object),
        }
    }

    fn template(&mut self, object: &Object<'_>) -> Result<Template, String> {
        let (code, mask) = (object.base64("iris_codes")?, object.base64("mask_codes")?);
        if mask.len() != code.len() {
            return Err(format!(
                "wrong length: iris_codes has {} bytes and mask_codes has {}",
                code.len(),
                mask.len()
            ));
        }
        let recognised = || Layout::recognise(code.len()).map_err(|cause| format!("{cause} with --layout"));
        let layout = *self.options.layout.insert(self.options.layout.map_or_else(recognised, Ok)?);
        Template::from_packed(layout, &code, &mask)
    }
}

/// open-iris reports an `error_type` and a `message`, beside a traceback that is left out.
fn describe_failure(error: &RawValue) -> String {
    let fields = Object::parse(error)
        .map(|error| ["error_type", "message"].map(|name| error.get(name).ok().flatten()));
    let parts: Vec<&str> = fields.iter().flatten().flatten().map(|part| part.get()).collect();
    let whole = if parts.is_empty() { error.get().to_owned() } else { parts.join(": ") };
    whole.chars().filter(|&c| c != '"' && !c.is_control()).take(200).collect()
}

/// A JSON object's fields, named in lower case, with their values unparsed.
struct Object<'a>(Vec<(String, &'a RawValue)>);

impl<'a> Object<'a> {
    /// The error never quotes the value, which may be a template.
    fn parse(value: &'a RawValue) -> Result<Self, String> {
        serde_json::from_str(value.get()).map_err(|_| "expected a JSON object".to_owned())
    }

    fn has(&self, name: &str) -> bool {
        self.0.iter().any(|(field, _)| field == name)
    }

    fn is_eye(&self) -> bool {
        ["iris_codes", "mask_codes", "iris_template"].iter().any(|name| self.has(name))
    }

    /// A field's value, unless it is missing or null.
    fn get(&self, name: &str) -> Result<Option<&'a RawValue>, String> {
        let mut values = self.0.iter().filter(|(field, _)| field == name).map(|&(_, value)| value);
        match (values.next(), values.next()) {
            (value, None) => Ok(value.filter(|value| value.get() != "null")),
            _ => Err(format!("{name:?} is given twice")),
        }
    }

    fn base64(&self, name: &str) -> Result<Wiped, String> {
        #[derive(serde::Deserialize)]
        struct Borrowed<'a>(#[serde(borrow)] Cow<'a, str>);

        let value = self.get(name)?.ok_or_else(|| format!("the template has no {name:?}"))?;
        let Borrowed(text) =
            serde_json::from_str(value.get()).map_err(|_| format!("{name} must be base64 text"))?;
        let mut bytes = Wiped(Vec::new());
        let decoded = Simd::standard(PAD_INDIFFERENT).decode_vec(text.trim(), &mut bytes.0);
        decoded.map(|()| bytes).map_err(|error| format!("{name} is not valid base64: {error}"))
    }
}

impl<'de> Deserialize<'de> for Object<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Object(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Object<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((name, value)) = map.next_entry::<String, _>()? {
            self.0.push((name.trim().to_lowercase(), value));
        }
        Ok(self)
    }
}
