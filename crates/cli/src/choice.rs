//! Options that pick one of a few values.

use clap::builder::{PossibleValuesParser, TypedValueParser};

/// Parses a choice among named values of a type that knows nothing of clap.
pub fn one_of<T: Copy + Send + Sync + 'static, const N: usize>(
    choices: [(&'static str, T); N],
) -> impl TypedValueParser<Value = T> {
    let value = move |chosen: String| {
        choices
            .into_iter()
            .find(|(name, _)| *name == chosen)
            .expect("clap checked the name")
            .1
    };
    PossibleValuesParser::new(choices.map(|(name, _)| name)).map(value)
}
