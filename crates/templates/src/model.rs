//! Which model made a template.

/// Why some templates may not be compared with those enrolled.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ModelError {
    /// They are from another model.
    #[error("these templates are from the model {given:?}, and those enrolled from {recorded:?}")]
    Other {
        /// The model of the new templates.
        given: String,
        /// The model of those enrolled.
        recorded: String,
    },
    /// This model is on record, and none is named.
    #[error("those enrolled are from the model {0:?}; name it, if these are too")]
    NotNamed(String),
    /// This model is named, and none is on record.
    #[error(
        "no model is on record, so the name {0:?} cannot be checked; record it first, or leave it out"
    )]
    NotRecorded(String),
}

/// Checks that templates said to be from `given` may be compared with those of `recorded`. Two
/// models' embeddings can have one length and mean nothing to each other.
pub fn check_model(recorded: Option<&str>, given: Option<&str>) -> Result<(), ModelError> {
    let Some(given) = given else {
        return match recorded {
            Some(recorded) => Err(ModelError::NotNamed(recorded.to_owned())),
            None => Ok(()),
        };
    };
    let Some(recorded) = recorded else {
        return Err(ModelError::NotRecorded(given.to_owned()));
    };
    if given != recorded {
        return Err(ModelError::Other {
            given: given.to_owned(),
            recorded: recorded.to_owned(),
        });
    }
    Ok(())
}
