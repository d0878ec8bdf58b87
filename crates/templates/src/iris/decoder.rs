//! What one record says: an id, and the eyes and face that go with it.

use veilmatch_kernels::Secret;

use super::fault::Fault;
use super::json::{Object, Value, is_named};
use super::masks::MaskWatch;
use super::packed::{self, PackedEye};
use super::{Layout, ReadOptions, Side};

/// The fields that show an object to be a template, or open-iris's whole result around one.
const EYE_FIELDS: [&str; 3] = ["iris_codes", "mask_codes", "iris_template"];

pub(super) struct Entry<E> {
    pub id: Option<String>,
    pub eyes: Eyes<E>,
    pub face: Option<RawFace>,
}

/// A person's `face`, as their record has it.
#[derive(Debug)]
pub struct RawFace {
    /// The model's raw embedding.
    pub entries: Secret<f64>,
    /// The profile that the record names for it.
    pub profile: Option<String>,
}

/// What is made of a record's `face`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaceField {
    /// Nothing.
    Ignored,
    /// It is taken if it is a list of numbers.
    IfNumbers,
    /// It must be one, if it is there.
    Expected,
}

pub(super) enum Eyes<E> {
    /// Under `left` and `right`.
    Named([Option<E>; 2]),
    /// The record is itself a template, which may say whose side it is.
    Bare(E, Option<Side>),
}

/// Decodes records, and turns each eye into what its caller keeps.
pub(super) struct Decoder<F> {
    /// The first template settles the layout, if it is not given.
    pub options: ReadOptions,
    pub faces: FaceField,
    keep: F,
    masks: MaskWatch,
}

impl<E, F: FnMut(PackedEye) -> E> Decoder<F> {
    pub fn new(options: ReadOptions, keep: F) -> Self {
        Self {
            options,
            faces: FaceField::Ignored,
            keep,
            masks: MaskWatch::default(),
        }
    }

    pub fn entry(&mut self, record: &Value<'_>) -> Result<Entry<E>, Fault> {
        let object = record.object()?;
        let mut eyes = [None, None];
        for side in Side::BOTH {
            if let Some(value) = object.get(side.name())? {
                let eye = self
                    .eye_on(side, value)
                    .map_err(|fault| Fault::InEye(side, Box::new(fault)))?;
                eyes[side as usize] = Some(eye);
            }
        }
        let face = self.face(object)?;
        let eyes = if eyes.iter().any(Option::is_some) {
            refuse_strays(object, &["left", "right"])?;
            Eyes::Named(eyes)
        } else if is_eye(object) {
            Eyes::Bare(self.eye(record)?, self.stated_side(object)?)
        } else {
            refuse_strays(object, &[])?;
            if face.is_none() {
                return Err(Fault::NoEye);
            }
            Eyes::Named(eyes)
        };
        let id = object
            .get("id")?
            .map(|id| id.text().map(str::to_owned).ok_or(Fault::IdNotText));
        Ok(Entry {
            id: id.transpose()?,
            eyes,
            face,
        })
    }

    fn face(&self, object: &Object<'_>) -> Result<Option<RawFace>, Fault> {
        if self.faces == FaceField::Ignored {
            return Ok(None);
        }
        match object.get("face")? {
            Some(Value::Numbers(entries)) => Ok(Some(RawFace {
                entries: entries.clone(),
                profile: object.text("profile")?.map(str::to_owned),
            })),
            Some(_) if self.faces == FaceField::Expected || object.has("profile") => {
                Err(Fault::NotAFace)
            }
            _ => Ok(None),
        }
    }

    /// Reads an eye whose place says which side it is.
    pub fn eye_on(&mut self, side: Side, value: &Value<'_>) -> Result<E, Fault> {
        let eye = self.eye(value)?;
        agreed_side(Some(side), self.stated_side(value.object()?)?)?;
        Ok(eye)
    }

    /// Reads a template, or open-iris's whole result around one.
    pub fn eye(&mut self, value: &Value<'_>) -> Result<E, Fault> {
        let object = value.object()?;
        if let Some(error) = object.get("error")? {
            return Err(Fault::CaptureFailed(describe_failure(error)));
        }
        let template = match object.get("iris_template")? {
            Some(template) => {
                refuse_strays(object, &["iris_template"])?;
                template.object()?
            }
            None if object.has("iris_template") => {
                return Err(Fault::CaptureFailed("it gave no template".to_owned()));
            }
            None => object,
        };
        refuse_strays(template, &["iris_codes", "mask_codes"])?;
        let mut eye = self.template(template)?;
        match self.options.invert_mask {
            Some(true) => eye.mask.iter_mut().for_each(|byte| *byte = !*byte),
            Some(false) => {}
            None => self.masks.check(&eye)?,
        }
        Ok((self.keep)(eye))
    }

    fn template(&mut self, object: &Object<'_>) -> Result<PackedEye, Fault> {
        let decode = |name| {
            let text = object
                .get(name)?
                .ok_or(Fault::Missing(name))?
                .code()
                .ok_or(Fault::NotText(name))?;
            packed::decode(text).map_err(|error| Fault::NotBase64(name, error))
        };
        let code = decode("iris_codes")?;
        let mask = decode("mask_codes")?;
        if mask.len() != code.len() {
            return Err(Fault::UnevenLengths {
                code: code.len(),
                mask: mask.len(),
            });
        }
        let stated: Option<Layout> = object.text("layout")?.and_then(|text| text.parse().ok());
        let layout = match self.options.layout.or(stated) {
            Some(layout) => layout,
            None => Layout::recognise(code.len()).map_err(Fault::UnknownLayout)?,
        };
        self.options.layout = Some(layout);
        layout
            .check_template(code.len(), stated)
            .map_err(Fault::WrongLayout)?;
        Ok(PackedEye { layout, code, mask })
    }

    /// open-iris puts `eye_side` in a result's `metadata`, and tables have it beside the template.
    fn stated_side(&self, object: &Object<'_>) -> Result<Option<Side>, Fault> {
        if self.options.ignore_eye_side {
            return Ok(None);
        }
        let metadata = object
            .get("metadata")?
            .and_then(|metadata| metadata.object().ok());
        let mut side = None;
        for holder in [Some(object), metadata].into_iter().flatten() {
            if let Some(value) = holder.get("eye_side")? {
                let stated = value
                    .text()
                    .and_then(Side::from_word)
                    .ok_or(Fault::UnknownSide)?;
                side = agreed_side(side, Some(stated))?;
            }
            // These two may be about something else.
            for name in ["eye", "side"] {
                side = agreed_side(side, holder.text(name)?.and_then(Side::from_word))?;
            }
        }
        Ok(side)
    }
}

/// The side that an eye's place gives and that it states itself, which must not differ.
pub(super) fn agreed_side(
    placed: Option<Side>,
    stated: Option<Side>,
) -> Result<Option<Side>, Fault> {
    if let Some(placed) = placed
        && let Some(stated) = stated
        && placed != stated
    {
        return Err(Fault::OtherSide { placed, stated });
    }
    Ok(placed.or(stated))
}

fn is_eye(object: &Object<'_>) -> bool {
    EYE_FIELDS.iter().any(|name| object.has(name))
}

fn holds_eye(value: &Value<'_>) -> bool {
    match value {
        Value::Object(object) => {
            is_eye(object) || object.fields().any(|(_, value)| holds_eye(value))
        }
        Value::List(items) => items.iter().any(holds_eye),
        _ => false,
    }
}

/// An eye anywhere but in the fields that are `read` would go unchecked.
fn refuse_strays(object: &Object<'_>, read: &[&str]) -> Result<(), Fault> {
    for (field, value) in object.fields() {
        let is_among = |names: &[&str]| names.iter().any(|name| is_named(field, name));
        // A result's metadata may repeat the frames that its template was made from.
        if is_among(read) || is_named(field, "metadata") || matches!(value, Value::Null) {
            continue;
        }
        if is_among(&EYE_FIELDS) || holds_eye(value) {
            return Err(Fault::StrayTemplate(field.chars().take(64).collect()));
        }
    }
    Ok(())
}

/// open-iris reports an `error_type` and a `message`, beside a traceback that is left out.
fn describe_failure(error: &Value<'_>) -> String {
    let parts: Vec<&str> = match error {
        Value::Object(error) => ["error_type", "message"]
            .into_iter()
            .filter_map(|name| error.text(name).ok()?)
            .collect(),
        other => other.text().into_iter().collect(),
    };
    if parts.is_empty() {
        return "its \"error\" is not null".to_owned();
    }
    parts
        .join(": ")
        .chars()
        .filter(|character| !character.is_control())
        .take(200)
        .collect()
}
