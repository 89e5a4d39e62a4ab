//! Samples a partition's keys and subjects from its facts.

use super::{Hashed, SegmentFacts};
use crate::{KeySample, Placement};

/// The smallest hashes of the keys and of the subjects in `facts`, up to `most` of each.
pub fn sample_keys(facts: &[SegmentFacts], most: usize) -> Placement {
    let runs = || facts.iter().flat_map(SegmentFacts::runs);
    let keys = runs().map(|run| run.keys.iter().filter(|row| row.has_key()).map(Hashed::hash));
    let subjects = runs().map(|run| run.subjects.iter().map(Hashed::hash));
    Placement {
        keys: KeySample::take(keys, most),
        subjects: KeySample::take(subjects, most),
        has_erasers: runs().any(|run| run.subjects.iter().any(|row| row.erases != 0)),
    }
}
