//! Finds keys and subjects that are in several partitions, within bounded memory.
//!
//! Each partition gives its smallest key hashes. All partitions hash alike, so below the point where the first
//! list was cut short, the lists are complete and can be compared exactly.

use serde::{Deserialize, Serialize};

/// What a partition tells of its keys and subjects, so that they can be compared with other partitions'.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placement {
    /// Some of its keys.
    pub keys: KeySample,
    /// Some of its subjects.
    pub subjects: KeySample,
    /// Whether any of its records erases a subject.
    pub has_erasers: bool,
}

/// The smallest hashes of a partition's keys.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeySample {
    /// In order, and without repeats.
    hashes: Vec<u64>,
    /// The partition has more keys, all with larger hashes.
    is_partial: bool,
}

/// The keys that are in more than one partition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SplitKeys {
    /// How many there are.
    pub keys: u64,
    /// How often they are in a partition beyond their first.
    pub repeats: u64,
    /// Whether those figures are scaled up from some of the keys.
    pub is_estimate: bool,
}

impl KeySample {
    /// `runs` has each run's hashes, in order.
    pub(crate) fn take(runs: impl Iterator<Item = impl Iterator<Item = u128>>, most: usize) -> Self {
        let mut sample = Self::default();
        for hashes in runs {
            let mut previous = None;
            let distinct = hashes.filter(|&hash| previous.replace(hash) != Some(hash));
            // One more than fits, to learn whether there are more.
            sample.hashes.extend(distinct.map(|hash| (hash >> 64) as u64).take(most + 1));
            if sample.hashes.len() > 2 * most {
                sample.cut_to(most);
            }
        }
        sample.cut_to(most);
        sample
    }

    fn cut_to(&mut self, most: usize) {
        self.hashes.sort_unstable();
        self.hashes.dedup();
        self.is_partial |= self.hashes.len() > most;
        self.hashes.truncate(most);
    }

    /// Compares the samples of a topic's partitions.
    pub fn split_keys<'a>(samples: impl Iterator<Item = &'a Self> + Clone) -> SplitKeys {
        let partial = samples.clone().filter(|sample| sample.is_partial);
        let limit = partial.filter_map(|sample| sample.hashes.last().copied()).min();
        let complete_up_to = limit.unwrap_or(u64::MAX);
        let mut hashes = Vec::from_iter(samples.flat_map(|sample| sample.hashes.iter().copied()));
        hashes.retain(|&hash| hash <= complete_up_to);
        hashes.sort_unstable();

        let scaled = |count: usize| (count as f64 * (u64::MAX as f64 / complete_up_to as f64)).round() as u64;
        let split = hashes.chunk_by(|one, other| one == other).filter(|copies| copies.len() > 1);
        SplitKeys {
            keys: scaled(split.clone().count()),
            repeats: scaled(split.map(|copies| copies.len() - 1).sum()),
            is_estimate: limit.is_some(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample(keys: std::ops::Range<u64>, most: usize) -> KeySample {
        let hashes = keys.map(|key| fastrand::Rng::with_seed(key).u64(..)).collect();
        let mut sample = KeySample { hashes, is_partial: false };
        sample.cut_to(most);
        sample
    }

    #[test]
    fn the_count_is_exact_while_every_key_fits_and_close_beyond_that() {
        let partitions = |most| [sample(0..60_000, most), sample(50_000..90_000, most), sample(59_000..60_000, most)];
        let exact = SplitKeys { keys: 10_000, repeats: 11_000, is_estimate: false };
        assert_eq!(KeySample::split_keys(partitions(60_000).iter()), exact);

        let estimate = KeySample::split_keys(partitions(6000).iter());
        assert!(estimate.is_estimate && (9000..11_000).contains(&estimate.keys), "{estimate:?}");
    }
}
