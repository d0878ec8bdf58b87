//! What can be wrong with a record of irises. No message quotes a template.

use std::path::PathBuf;

use super::{IdError, LayoutError, Side};

#[derive(Debug, thiserror::Error)]
pub(super) enum Fault {
    #[error("not valid JSON: {0}")]
    Syntax(String),
    #[error("{0} is not a usable number, nor valid JSON; write null in its place")]
    NotANumber(&'static str),
    #[error("expected a JSON object")]
    NotAnObject,
    #[error("{0:?} is given twice")]
    GivenTwice(&'static str),

    #[error("expected a person with a \"left\" or \"right\" template, or a bare template")]
    NoEye,
    #[error("\"face\" must be a flat list of numbers")]
    NotAFace,
    #[error("{0:?} holds a template, but eyes are named \"left\" and \"right\"")]
    StrayTemplate(String),
    #[error("{} eye: {}", .0.name(), .1)]
    InEye(Side, Box<Self>),
    #[error("the capture failed: {0}")]
    CaptureFailed(String),
    #[error("the template has no {0:?}")]
    Missing(&'static str),
    #[error("{0} must be base64 text")]
    NotText(&'static str),
    #[error("{0} is not valid base64: {1}")]
    NotBase64(&'static str, base64::DecodeSliceError),
    #[error("wrong length: iris_codes has {code} bytes and mask_codes has {mask}")]
    UnevenLengths { code: usize, mask: usize },
    #[error("{0} with --layout")]
    UnknownLayout(LayoutError),
    #[error(transparent)]
    WrongLayout(LayoutError),
    #[error(
        "the mask may be inverted: {0}. If 1 means noise, as in Masek's code, pass --invert-mask; if 1 means \
         valid, pass --keep-mask"
    )]
    InvertedMask(&'static str),

    #[error("eye_side is neither \"left\" nor \"right\"; correct it, or pass --ignore-eye-side")]
    UnknownSide,
    #[error(
        "it stands as the {} eye, but says that it is the {} one; correct it, or pass --ignore-eye-side",
        placed.name(), stated.name()
    )]
    OtherSide { placed: Side, stated: Side },
    #[error("eyes should alternate, but this left eye has no right one")]
    Unpaired,

    #[error(transparent)]
    BadId(IdError),
    #[error("the id must be text or a number")]
    IdNotText,
    #[error("the person has no \"id\"")]
    NoId,
    #[error(
        "the file has several templates without ids; if they alternate between left and right eyes, pass \
         --alternating-eyes"
    )]
    SeveralWithoutIds,
    #[error(
        "there is no id, and either the file or its folder may name the person; pass --id-from file or --id-from folder"
    )]
    FileOrFolder,
    #[error(
        "there is no id, and {} would be called {id:?} too; pass --id-from folder if each folder is a person, or \
         --id-from file if files of one name are one person",
        other.display()
    )]
    SameFileName { id: String, other: PathBuf },
    #[error("there is no id, and the folder {} is called {id:?} too; rename one of them", other.display())]
    SameFolderName { id: String, other: PathBuf },
    #[error(
        "there is no id, and this may be the other eye of {}; if so, pass --id-from file-without-side or \
         --id-from folder, and if not, --id-from file",
        .0.display()
    )]
    OtherEye(PathBuf),
    #[error(
        "this and {} are both the {} eye of {id:?}; keep one file for each eye, named left and right, or pass \
         --id-from file",
        other.display(), side.name()
    )]
    SecondCapture {
        id: String,
        side: Side,
        other: PathBuf,
    },
}
