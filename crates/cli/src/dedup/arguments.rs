//! Arguments that several dedup commands share.

use std::io::{self, Write};
use std::path::PathBuf;

use clap::Args;
use clap::builder::TypedValueParser;
use veilmatch::dedup::{Parameters, Reveal};
use veilmatch::templates::face::{FaceChoice, FaceSettings, Fuse, People};
use veilmatch::templates::iris::{
    EyeRule, IdFrom, Layout, Person, ReadOptions, Rules, SideRule, read_people,
};
use veilmatch::templates::{InputError, Profile, Proportion};

use crate::choice::one_of;
use crate::columns::ColumnArguments;
use crate::eye_rules::{EyeRules, MaskReading};
use crate::failure::{Failure, in_file};

#[derive(Args)]
pub struct IrisFiles {
    /// JSON lines of people, open-iris templates or results, or folders of such files.
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Read templates without ids as left eye, right eye, and so on, as iris-mpc writes them.
    #[arg(long)]
    alternating_eyes: bool,
    /// What names a person who has no id. Without it, paths that can be read in two ways are refused.
    #[arg(long, value_name = "PART")]
    #[arg(value_parser = one_of([("file", IdFrom::File), ("file-without-side", IdFrom::FileWithoutSide), ("folder", IdFrom::Folder)]))]
    id_from: Option<IdFrom>,
    /// Disregard the side that a template states, as in open-iris's eye_side.
    #[arg(long)]
    ignore_eye_side: bool,
    #[command(flatten)]
    masks: MaskReading,
}

/// People who may have faces too.
#[derive(Args)]
#[command(mut_arg("paths", |paths| paths.help(PATHS_HELP)))]
pub struct PeopleFiles {
    #[command(flatten)]
    irises: IrisFiles,
    #[command(flatten)]
    columns: ColumnArguments,
}

const PATHS_HELP: &str = "JSON lines of people, open-iris templates or results, folders of such files, or files of face embeddings";

impl IrisFiles {
    pub fn read(&self, layout: Option<Layout>) -> Result<(Layout, Vec<Person>), InputError> {
        read_people(&self.paths, self.options(layout))
    }

    fn options(&self, layout: Option<Layout>) -> ReadOptions {
        let &Self {
            alternating_eyes,
            id_from,
            ignore_eye_side,
            ..
        } = self;
        ReadOptions {
            alternating_eyes,
            id_from,
            ignore_eye_side,
            ..self.masks.options(layout)
        }
    }
}

impl PeopleFiles {
    pub fn read(&self, layout: Option<Layout>, faces: &FaceChoice) -> Result<People, Failure> {
        let options = self.irises.options(layout);
        let people = People::read(&self.irises.paths, options, &self.columns.columns(), faces)?;
        for warning in &people.warnings {
            writeln!(io::stderr(), "warning: {warning}")?;
        }
        Ok(people)
    }
}

#[derive(Args)]
#[command(next_help_heading = "Iris rules")]
pub struct RuleArguments {
    /// Match where differing / common bits is below T; at most 0.5, with up to three decimals. [default: 0.345]
    #[arg(long, value_name = "T", allow_negative_numbers = true)]
    threshold: Option<Proportion>,
    /// With both, two eyes must match two different eyes of one record, unless either person has one.
    #[arg(long, default_value = "either", value_parser = one_of([("either", EyeRule::Either), ("both", EyeRule::Both)]))]
    eyes: EyeRule,
    /// With any, left is compared with right too.
    #[arg(long, default_value = "any", value_parser = one_of([("any", SideRule::Any), ("same", SideRule::Same)]))]
    sides: SideRule,
    #[command(flatten)]
    pub each_eye: EyeRules,
}

impl RuleArguments {
    pub fn rules(&self) -> Rules {
        Rules {
            eyes: self.eyes,
            sides: self.sides,
            ..self
                .each_eye
                .rules(self.threshold.unwrap_or(Rules::default().threshold))
        }
    }
}

#[derive(Args)]
#[command(next_help_heading = "Face rules")]
pub struct FaceArguments {
    /// Faces match at this cosine similarity or above. It has no default, since it depends on the model.
    #[arg(long, value_name = "T", allow_negative_numbers = true)]
    face_threshold: Option<Proportion>,
    /// How many entries a face has.
    #[arg(long, value_name = "N")]
    face_length: Option<usize>,
    /// Whether the face or the irises flag a person, or only both. A kind that either person lacks is left out.
    #[arg(long, default_value = "either", value_parser = one_of([("either", Fuse::Either), ("both", Fuse::Both)]))]
    fuse: Fuse,
}

/// The rules of a new registry, some of which profiles may give.
#[derive(Args)]
pub struct Setup {
    /// A file from `calibrate --save`, or `dlib`. It stands in for the model, the layout or length, and the
    /// threshold. Give one for irises, one for faces, or both.
    #[arg(long, value_name = "FILE")]
    profile: Vec<PathBuf>,
    #[command(flatten)]
    rules: RuleArguments,
    #[command(flatten)]
    faces: FaceArguments,
}

/// What [`Setup`] comes to.
pub struct Settings {
    /// That of the irises, if a profile names it.
    pub model: Option<String>,
    pub layout: Option<Layout>,
    pub faces: FaceChoice,
    rules: Rules,
}

impl Setup {
    pub fn settings(&self) -> Result<Settings, Failure> {
        let mut rules = self.rules.rules();
        let mut layout = self.rules.each_eye.layout;
        let mut model = None;
        let mut face_profile = None;
        for path in &self.profile {
            match Profile::load(path)? {
                Profile::Face(_) if face_profile.is_some() => {
                    return Err(in_file(path, "it is a second profile for faces"));
                }
                Profile::Face(profile) => face_profile = Some(profile),
                Profile::Iris(_) if layout.is_some() || self.rules.threshold.is_some() => {
                    let cause = "it stands in for the layout and the threshold, and cannot be used with \
                        --layout, --threshold or a second profile for irises";
                    return Err(in_file(path, cause));
                }
                Profile::Iris(profile) => {
                    model = profile.model;
                    layout = Some(profile.layout);
                    rules.threshold = profile.threshold;
                }
            }
        }
        let FaceArguments {
            face_threshold,
            face_length,
            fuse,
        } = self.faces;
        let faces = FaceChoice::new(face_profile, face_threshold, face_length, fuse);
        Ok(Settings {
            model,
            layout,
            faces: faces.map_err(Failure::input)?,
            rules,
        })
    }
}

impl Settings {
    /// A registry of faces alone has the usual layout, for any irises that come later.
    pub fn parameters(
        &self,
        layout: Option<Layout>,
        faces: Option<&FaceSettings>,
        reveal: Reveal,
    ) -> Result<Parameters, Failure> {
        let layout = layout.unwrap_or(Layout::OPEN_IRIS);
        let irises = Parameters::for_setup(layout, self.rules, reveal).map_err(Failure::input)?;
        match faces {
            Some(faces) => Ok(irises.with_faces(faces.rules().map_err(Failure::input)?)),
            None => Ok(irises),
        }
    }
}

pub fn reveal_parser() -> impl TypedValueParser<Value = Reveal> {
    one_of([("bit", Reveal::Bit), ("ids", Reveal::Ids)])
}
