//! Which model made a template.

/// Checks that templates said to be from `given` may be compared with those of `recorded`. Two
/// models' embeddings can have one length and mean nothing to each other.
pub fn check_model(recorded: Option<&str>, given: Option<&str>) -> Result<(), String> {
    match (recorded, given) {
        (Some(recorded), Some(given)) if recorded != given => Err(format!(
            "these templates are from the model {given:?}, and those enrolled from {recorded:?}"
        )),
        (Some(recorded), None) => Err(format!(
            "those enrolled are from the model {recorded:?}; name it, if these are too"
        )),
        (None, Some(given)) => Err(format!(
            "no model is on record, so the name {given:?} cannot be checked; record it first, or leave it out"
        )),
        _ => Ok(()),
    }
}
