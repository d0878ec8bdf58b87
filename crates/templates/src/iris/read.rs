//! Reading people from the JSON that open-iris and iris-mpc write.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::decoder::{Decoder, Entry, Eyes, FaceField, RawFace, agreed_side};
use super::fault::Fault;
use super::json::{Value, only_value};
use super::naming::{Name, Namer, Source, is_same_place, sources};
use super::records::{error_on_line, for_each_record};
use super::{IdFrom, Layout, PackedEye, Person, Side, Template, check_id};
use crate::{InputError, check_memory};

/// How to read files of people.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ReadOptions {
    /// The layout of every template. Without it, the first template decides.
    pub layout: Option<Layout>,
    /// Whether bare templates come in pairs, left then right, as in iris-mpc's ndjson.
    pub alternating_eyes: bool,
    /// What names a person who has no id. Without it, paths that can be read in two ways are refused.
    pub id_from: Option<IdFrom>,
    /// Whether a mask's ones mean noise. Without it they mean valid, and what looks otherwise is refused.
    pub invert_mask: Option<bool>,
    /// Whether to disregard the side that a template states.
    pub ignore_eye_side: bool,
}

impl From<Option<Layout>> for ReadOptions {
    fn from(layout: Option<Layout>) -> Self {
        Self {
            layout,
            ..Self::default()
        }
    }
}

/// Ids, each with a left eye and a right one.
pub type PeopleOf<E> = Vec<(String, [Option<E>; 2])>;

/// What some records say, with each eye as an `E`.
pub struct Records<E> {
    /// That of every eye, if it was given or there is any.
    pub layout: Option<Layout>,
    /// In order.
    pub people: PeopleOf<E>,
    /// Each face, with its person's index and where it was read.
    pub faces: Vec<(usize, String, RawFace)>,
}

/// Reads the eyes of every person in these files and folders, in order, with the layout they all have.
/// [`crate::face::People::read`] reads faces too.
pub fn read_people(
    paths: &[impl AsRef<Path>],
    options: ReadOptions,
) -> Result<(Layout, Vec<Person>), InputError> {
    let records = read_records(paths, options, FaceField::Ignored, Template::from)?;
    let nothing = || InputError::in_file(Path::new("input"), "no file was named");
    let people = records.people.into_iter().map(Person::from);
    Ok((records.layout.ok_or_else(nothing)?, people.collect()))
}

/// Reads every record in these files and folders, keeping what `keep` makes of each eye.
pub fn read_records<E>(
    paths: &[impl AsRef<Path>],
    options: ReadOptions,
    faces: FaceField,
    keep: impl FnMut(PackedEye) -> E,
) -> Result<Records<E>, InputError> {
    let sources = sources(paths)?;
    check_room(sources.iter().map(|source| &*source.path), options.layout)?;
    let mut decoder = Decoder::new(options, keep);
    decoder.faces = faces;
    let mut roll = Roll::new(options);
    for source in &sources {
        if options.alternating_eyes {
            roll.read_pairs(source, &mut decoder)?;
        } else {
            roll.read_entries(source, &mut decoder)?;
        }
    }
    Ok(roll.into_records(decoder.options.layout))
}

/// Reads a file of bare templates, one after another.
pub fn read_eyes(
    path: &Path,
    options: impl Into<ReadOptions>,
) -> Result<Vec<Template>, InputError> {
    let options = options.into();
    check_room([path].into_iter(), options.layout)?;
    let mut decoder = Decoder::new(options, Template::from);
    let mut eyes = Vec::new();
    for_each_record(path, |record, _| {
        decoder.eye(record).map(|eye| eyes.push(eye))
    })?;
    Ok(eyes)
}

/// Reads people who come as one JSON text each, as they would be read from a file. Each needs an id.
pub fn parse_records(
    records: &[impl AsRef<str>],
    options: ReadOptions,
    faces: FaceField,
) -> Result<Records<Template>, InputError> {
    let mut decoder = Decoder::new(options, Template::from);
    decoder.faces = faces;
    let mut roll = Roll::new(options);
    for (index, record) in records.iter().enumerate() {
        let numbered = |fault| in_memory(&format!("person {index}"), fault);
        let record = parse(record.as_ref()).map_err(numbered)?;
        let id = record
            .object()
            .and_then(|person| person.text("id"))
            .map_err(numbered)?;
        let added = decoder.entry(&record).and_then(|mut entry| {
            let face = entry.face.take();
            let person = roll.add_with_id(entry)?;
            roll.add_face(person, face, || format!("person {index}"))
        });
        added.map_err(|fault| match fault {
            Fault::InEye(side, fault) if let Some(id) = id => {
                in_memory(&format!("{id}, {} eye", side.name()), *fault)
            }
            fault => numbered(fault),
        })?;
    }
    Ok(roll.into_records(decoder.options.layout))
}

/// Reads one template that comes as JSON text, as it would be read from a file.
pub fn parse_eye(record: &str, options: ReadOptions) -> Result<PackedEye, InputError> {
    let eye = parse(record).and_then(|record| Decoder::new(options, |eye| eye).eye(&record));
    eye.map_err(|fault| in_memory("the iris", fault))
}

fn parse(record: &str) -> Result<Value<'_>, Fault> {
    only_value(record).map_err(|error| Fault::Syntax(error.to_string()))
}

fn in_memory(place: &str, fault: Fault) -> InputError {
    InputError {
        place: place.to_owned(),
        cause: fault.to_string(),
    }
}

/// Files hold no more eyes than their length allows.
fn check_room<'a>(
    files: impl Iterator<Item = &'a Path>,
    layout: Option<Layout>,
) -> Result<(), InputError> {
    let length: u64 = files
        .filter_map(|file| file.metadata().ok())
        .map(|file| file.len())
        .sum();
    let layout = layout.unwrap_or(Layout::OPEN_IRIS);
    let in_file = (2 * layout.bytes().div_ceil(3) * 4) as u64;
    let in_memory = in_file.max(Template::size(layout) as u64) + size_of::<Person>() as u64;
    let eyes = length / in_file;
    check_memory(
        eyes.saturating_mul(in_memory),
        &format!("reading up to {eyes} irises"),
    )
}

/// A person whose eyes come in records of their own.
struct Gathering {
    index: usize,
    /// Where each eye came from, if a folder names the person.
    files: [Option<PathBuf>; 2],
}

/// The people so far.
struct Roll<E> {
    people: PeopleOf<E>,
    faces: BTreeMap<usize, (String, RawFace)>,
    gathering: HashMap<String, Gathering>,
    namer: Namer,
    id_from: Option<IdFrom>,
}

impl<E> Roll<E> {
    fn new(options: ReadOptions) -> Self {
        Self {
            people: Vec::new(),
            faces: BTreeMap::new(),
            gathering: HashMap::new(),
            namer: Namer::default(),
            id_from: options.id_from,
        }
    }

    fn into_records(self, layout: Option<Layout>) -> Records<E> {
        let faces = self.faces.into_iter();
        Records {
            layout,
            people: self.people,
            faces: faces
                .map(|(person, (place, face))| (person, place, face))
                .collect(),
        }
    }

    /// A person whose eyes come in two records may have a face in only one of them.
    fn add_face(
        &mut self,
        person: usize,
        face: Option<RawFace>,
        place: impl Fn() -> String,
    ) -> Result<(), Fault> {
        let Some(face) = face else { return Ok(()) };
        match self.faces.insert(person, (place(), face)) {
            Some(_) => Err(Fault::GivenTwice("face")),
            None => Ok(()),
        }
    }

    /// Only a record that is alone in its file may go without an id.
    fn read_entries(
        &mut self,
        source: &Source,
        decoder: &mut Decoder<impl FnMut(PackedEye) -> E>,
    ) -> Result<(), InputError> {
        let mut entries = Vec::new();
        for_each_record(&source.path, |record, line| {
            decoder
                .entry(record)
                .map(|entry| entries.push((line, entry)))
        })?;
        let is_alone = entries.len() == 1;
        for (line, mut entry) in entries {
            let face = entry.face.take();
            let added = match entry {
                Entry { id: None, eyes, .. } if is_alone => self.add_named_by(source, eyes),
                Entry {
                    id: None,
                    eyes: Eyes::Bare(..),
                    ..
                } => Err(Fault::SeveralWithoutIds),
                entry => self.add_with_id(entry),
            };
            let place = || format!("{}, line {line}", source.path.display());
            added
                .and_then(|person| self.add_face(person, face, place))
                .map_err(|fault| error_on_line(&source.path, line, fault))?;
        }
        Ok(())
    }

    fn read_pairs(
        &mut self,
        source: &Source,
        decoder: &mut Decoder<impl FnMut(PackedEye) -> E>,
    ) -> Result<(), InputError> {
        let name = self
            .namer
            .name(source, self.id_from)
            .map_err(|fault| InputError::in_file(&source.path, fault))?;
        let before = self.people.len();
        let mut waiting = None;
        for_each_record(&source.path, |record, line| {
            let Some((left, _)) = waiting.take() else {
                waiting = Some((decoder.eye_on(Side::Left, record)?, line));
                return Ok(());
            };
            let right = decoder.eye_on(Side::Right, record)?;
            self.add(
                format!("{}-{}", name.id, self.people.len() - before + 1),
                [Some(left), Some(right)],
            )
            .map(drop)
        })?;
        match waiting {
            Some((_, line)) => Err(error_on_line(&source.path, line, Fault::Unpaired)),
            None => Ok(()),
        }
    }

    /// This and the three below give the person's index.
    fn add_with_id(&mut self, entry: Entry<E>) -> Result<usize, Fault> {
        let id = entry.id.ok_or(Fault::NoId)?;
        match entry.eyes {
            Eyes::Named(eyes) => self.add(id, eyes),
            Eyes::Bare(eye, None) => self.add(id, [Some(eye), None]),
            Eyes::Bare(eye, Some(side)) => self.add_eye(id, side, eye, None),
        }
    }

    fn add_named_by(&mut self, source: &Source, eyes: Eyes<E>) -> Result<usize, Fault> {
        let Name {
            id,
            side,
            is_from_folder,
        } = self.namer.name(source, self.id_from)?;
        let eyes = match eyes {
            Eyes::Bare(eye, stated) => Eyes::Bare(eye, agreed_side(side, stated)?),
            named => named,
        };
        match eyes {
            Eyes::Bare(eye, side) if is_from_folder => {
                self.add_eye(id, side.unwrap_or(Side::Left), eye, Some(&source.path))
            }
            eyes => self.add_with_id(Entry {
                id: Some(id),
                eyes,
                face: None,
            }),
        }
    }

    /// Joins an eye to the other one of its id. An eye that comes again starts another attempt under
    /// that id, but a person's folder may hold only one `file` for it.
    fn add_eye(
        &mut self,
        id: String,
        side: Side,
        eye: E,
        file: Option<&Path>,
    ) -> Result<usize, Fault> {
        let earlier = self.gathering.get(&id);
        if let Some(file) = file
            && let Some(other) = earlier.and_then(|earlier| earlier.files[side as usize].clone())
            && !is_same_place(file, &other)
        {
            return Err(Fault::SecondCapture { id, side, other });
        }
        if earlier.is_none_or(|earlier| self.people[earlier.index].1[side as usize].is_some()) {
            self.gathering.insert(
                id.clone(),
                Gathering {
                    index: self.people.len(),
                    files: [None, None],
                },
            );
            self.add(id.clone(), [None, None])?;
        }
        let gathering = self.gathering.get_mut(&id).expect("it was found or made");
        gathering.files[side as usize] = file.map(Path::to_owned);
        self.people[gathering.index].1[side as usize] = Some(eye);
        Ok(gathering.index)
    }

    fn add(&mut self, id: String, eyes: [Option<E>; 2]) -> Result<usize, Fault> {
        check_id(&id).map_err(Fault::BadId)?;
        self.people.push((id, eyes));
        Ok(self.people.len() - 1)
    }
}
