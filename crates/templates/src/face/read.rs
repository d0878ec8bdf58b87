//! Reading people who may have irises, a face or both.

use std::path::Path;

use veilmatch_kernels::threads;

use super::{FaceError, FaceSettings, Fuse};
use crate::embedding::{Columns, Embeddings};
use crate::input::read_bytes;
use crate::iris::{
    FaceField, Layout, Person, RawFace, ReadOptions, Records, Template, check_id, parse_records,
    read_records,
};
use crate::{FaceProfile, InputError, Proportion};

/// Reading a file that has one of these as embeddings would drop its irises without a word.
const IRIS_FIELDS: [&str; 4] = ["mask_codes", "maskCodes", "MASK_CODES", "Mask_Codes"];

/// What a caller knows of faces before any is read.
#[derive(Clone, Debug)]
pub enum FaceChoice {
    /// The registry takes none.
    Refused,
    /// The registry's settings.
    Settled(FaceSettings),
    /// The first face gives the length. Without a threshold, its file must name the built-in profile.
    Open {
        /// The cosine at which faces match.
        threshold: Option<Proportion>,
        /// How a face and irises decide together.
        fuse: Fuse,
    },
}

/// Everyone in some files, in order.
#[derive(Debug, Default)]
pub struct People {
    /// In order.
    pub people: Vec<Person>,
    /// That of every iris, if it was given or there is any.
    pub layout: Option<Layout>,
    /// Those of every face, if they were given or there is any.
    pub faces: Option<FaceSettings>,
    /// What the user should check.
    pub warnings: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error("the cluster takes no faces; its file has no [faces] table")]
    Refused,
    #[error("the face is for the profile {named}, and the model in use is {in_use}")]
    OtherModel { named: String, in_use: String },
    #[error(
        "the face is for the profile dlib, without whose centre most strangers match; give --profile dlib, \
         or one that `veilmatch calibrate` made from such faces, in place of a bare threshold"
    )]
    Uncentred,
    #[error("this has no id, and others have one")]
    NoId,
    #[error(transparent)]
    Face(#[from] FaceError),
    #[error(transparent)]
    Profile(#[from] InputError),
}

impl FaceChoice {
    /// For a new registry, from a profile or from what one would stand in for.
    pub fn new(
        profile: Option<FaceProfile>,
        threshold: Option<Proportion>,
        length: Option<usize>,
        fuse: Fuse,
    ) -> Result<Self, FaceError> {
        let settings = if let Some(profile) = profile {
            if threshold.is_some() || length.is_some() {
                return Err(FaceError::BesideProfile);
            }
            FaceSettings::from_profile(profile)?
        } else if let Some(length) = length {
            FaceSettings::new(length, threshold.ok_or(FaceError::NoThreshold)?)
        } else {
            return Ok(Self::Open { threshold, fuse });
        };
        settings.rules()?;
        Ok(Self::Settled(FaceSettings { fuse, ..settings }))
    }

    fn field(&self) -> FaceField {
        match self {
            Self::Refused
            | Self::Open {
                threshold: None, ..
            } => FaceField::IfNumbers,
            _ => FaceField::Expected,
        }
    }

    /// The settings for a face of this length, whose file may name a profile.
    fn settle(&self, length: usize, named: Option<&str>) -> Result<FaceSettings, Fault> {
        let (settings, &fuse) = match self {
            Self::Refused => return Err(Fault::Refused),
            Self::Settled(settings) => return Ok(settings.clone()),
            Self::Open {
                threshold: Some(threshold),
                fuse,
            } => (FaceSettings::new(length, *threshold), fuse),
            // Any other name could be a path, which a file of people has no business choosing.
            Self::Open { fuse, .. } if named == Some("dlib") => (
                FaceSettings::from_profile(FaceProfile::load("dlib")?)?,
                fuse,
            ),
            Self::Open { .. } => return Err(FaceError::NoThreshold.into()),
        };
        Ok(FaceSettings { fuse, ..settings })
    }
}

impl People {
    /// Reads files and folders of people, and files of embeddings. In those, a person is named by the
    /// id column, or else by the row's number.
    pub fn read(
        paths: &[impl AsRef<Path>],
        options: ReadOptions,
        columns: &Columns,
        choice: &FaceChoice,
    ) -> Result<Self, InputError> {
        let paths: Vec<&Path> = paths.iter().map(AsRef::as_ref).collect();
        let mut all = Self::nobody(options, choice);
        let records = |paths: &[&Path], layout| {
            let options = ReadOptions { layout, ..options };
            read_records(paths, options, choice.field(), Template::from)
        };
        let has_columns = *columns != Columns::default();
        let fault = match records(&paths, options.layout) {
            Ok(records) if !has_columns || !paths.iter().any(|path| path.is_file()) => {
                return all.add_records(records, choice).map(|()| all);
            }
            other => other.err(),
        };

        let holds_embeddings = |path: &Path| {
            path.is_file()
                && !mentions(path, &IRIS_FIELDS)
                && (has_columns || records(&[path], options.layout).is_err())
        };
        let kinds: Vec<_> = paths
            .iter()
            .map(|&path| (path, holds_embeddings(path)))
            .collect();
        let has_embeddings = kinds.iter().any(|&(_, holds_embeddings)| holds_embeddings);
        if (choice.field() != FaceField::Expected || !has_embeddings)
            && let Some(fault) = fault
        {
            return Err(with_advice(fault, &kinds, columns, choice));
        }
        for run in kinds.chunk_by(|a, b| !a.1 && !b.1) {
            if let [(path, true)] = run {
                let named = mentions(path, &[r#""profile":"dlib""#]).then_some("dlib");
                all.add_embeddings(&Embeddings::read_with(path, columns)?, named, choice)?;
                continue;
            }
            let paths: Vec<&Path> = run.iter().map(|&(path, _)| path).collect();
            all.add_records(records(&paths, all.layout)?, choice)?;
        }
        Ok(all)
    }

    /// Reads people who come as one JSON text each, as they would be read from a file. Each needs an id.
    pub fn parse(
        records: &[impl AsRef<str>],
        options: ReadOptions,
        choice: &FaceChoice,
    ) -> Result<Self, InputError> {
        let mut all = Self::nobody(options, choice);
        all.add_records(parse_records(records, options, choice.field())?, choice)?;
        Ok(all)
    }

    /// On how many sides anyone has an eye.
    pub fn sides(&self) -> usize {
        let is_used = |&side: &usize| self.people.iter().any(|person| person.eyes[side].is_some());
        (0..2).filter(is_used).count()
    }

    fn nobody(options: ReadOptions, choice: &FaceChoice) -> Self {
        Self {
            layout: options.layout,
            faces: match choice {
                FaceChoice::Settled(settings) => Some(settings.clone()),
                _ => None,
            },
            ..Self::default()
        }
    }

    fn settings(
        &mut self,
        choice: &FaceChoice,
        length: usize,
        named: Option<&str>,
    ) -> Result<&FaceSettings, Fault> {
        if self.faces.is_none() {
            self.faces = Some(choice.settle(length, named)?);
        }
        let settings = self.faces.as_ref().expect("they are settled");
        if let Some(named) = named
            && let Some(in_use) = &settings.model
            && !in_use.eq_ignore_ascii_case(named)
        {
            return Err(Fault::OtherModel {
                named: named.escape_debug().to_string(),
                in_use: in_use.clone(),
            });
        }
        if named == Some("dlib") && settings.centre.is_none() {
            return Err(Fault::Uncentred);
        }
        Ok(settings)
    }

    fn add_records(
        &mut self,
        records: Records<Template>,
        choice: &FaceChoice,
    ) -> Result<(), InputError> {
        let first = self.people.len();
        self.people
            .extend(records.people.into_iter().map(Person::from));
        self.layout = records.layout;
        // Most likely the embeddings are there, under another name.
        if records.faces.is_empty() && choice.field() == FaceField::Expected {
            let warning = "nobody here has a \"face\", so only their irises are compared";
            self.warnings.push(warning.to_owned());
        }
        for (index, place, RawFace { entries, profile }) in records.faces {
            let face = self
                .settings(choice, entries.len(), profile.as_deref())
                .and_then(|settings| Ok(settings.face(&entries)?));
            self.people[first + index].face = Some(face.map_err(|fault| at(place, fault))?);
        }
        Ok(())
    }

    fn add_embeddings(
        &mut self,
        embeddings: &Embeddings,
        named: Option<&str>,
        choice: &FaceChoice,
    ) -> Result<(), InputError> {
        if let Some(place) = embeddings.missing_id() {
            return Err(at(place, Fault::NoId));
        }
        let settings = self
            .settings(choice, embeddings.length(), named)
            .map_err(|fault| at(embeddings.place(0), fault))?;
        let faces = threads::map(0..embeddings.count(), |row| {
            settings.face(&embeddings.row(row))
        });
        for (row, face) in faces.into_iter().enumerate() {
            let id = match embeddings.ids() {
                Some(ids) => ids[row].clone(),
                None => row.to_string(),
            };
            check_id(&id).map_err(|fault| at(embeddings.place(row), fault))?;
            self.people.push(Person {
                id,
                eyes: [None, None],
                face: Some(face.map_err(|fault| at(embeddings.place(row), fault))?),
            });
        }
        self.warnings.extend_from_slice(embeddings.warnings());
        Ok(())
    }
}

fn at(place: String, cause: impl ToString) -> InputError {
    InputError {
        place,
        cause: cause.to_string(),
    }
}

fn mentions(path: &Path, texts: &[&str]) -> bool {
    let Ok(bytes) = read_bytes(path) else {
        return false;
    };
    let is_there = |text: &&str| memchr::memmem::find(&bytes, text.as_bytes()).is_some();
    texts.iter().any(is_there)
}

/// Where no face was expected, a file that is not of irises may be of faces, or may be a mistake.
fn with_advice(
    fault: InputError,
    kinds: &[(&Path, bool)],
    columns: &Columns,
    choice: &FaceChoice,
) -> InputError {
    let is_readable = |&(path, holds_embeddings): &(&Path, bool)| {
        holds_embeddings && Embeddings::read_with(path, columns).is_ok()
    };
    if !kinds.iter().any(is_readable) {
        return fault;
    }
    let advice = match choice {
        FaceChoice::Refused => Fault::Refused,
        _ => FaceError::NoThreshold.into(),
    };
    let cause = format!("{}. If these are embeddings: {advice}", fault.cause);
    at(fault.place, cause)
}
