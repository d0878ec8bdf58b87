//! Whether an encrypted score is in the accepted window, by baby steps and giant steps.

use std::collections::HashMap;

use super::quantise::MAX_SQUARE;

/// A group in which scores are exponents.
pub(crate) trait Scores: Copy {
    /// The element for a public score.
    fn of(score: i64) -> Self;

    fn plus(self, other: Self) -> Self;

    /// Bytes that are equal exactly for equal elements.
    fn fingerprints(elements: &[Self]) -> Vec<[u8; 32]>;
}

/// Whether `element` stands for a score from `cutoff` up to the largest that an honest one can be.
/// It takes the same number of steps whatever the score.
pub(crate) fn reaches<S: Scores>(element: S, cutoff: i64) -> bool {
    let window = MAX_SQUARE - cutoff + 1;
    let steps = window.isqrt() + 1;
    let walk = |start: S, step: S| {
        let path = std::iter::successors(Some(start), |last| Some(last.plus(step)));
        let elements: Vec<S> = path.take(steps as usize).collect();
        S::fingerprints(&elements)
    };
    // The score is cutoff + baby + count·steps exactly where a giant step lands on a baby step.
    let babies: HashMap<_, i64> = walk(S::of(cutoff), S::of(1)).into_iter().zip(0..).collect();
    let mut found = false;
    for (giant, count) in walk(element, S::of(-steps)).into_iter().zip(0i64..) {
        let baby = babies.get(&giant);
        found |= baby.is_some_and(|baby| count * steps + baby < window);
    }
    found
}
