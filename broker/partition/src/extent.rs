//! How much of a partition a replica has, in a form that can be compared with another's.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};
use weir_log::{LeaderEpoch, Log, Offset};

use crate::journal::JournalPosition;

/// The records below an offset, and the decisions up to one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Extent {
    pub(crate) end: Offset,
    /// The epoch of the record before `end`, unless the log starts there. Logs that agree on both have the same past.
    #[serde(rename = "epoch")]
    pub(crate) last_epoch: Option<LeaderEpoch>,
    pub(crate) journal: JournalPosition,
}

impl Extent {
    /// That of `log` up to `end`.
    pub(crate) fn of(log: &Log, end: Offset, journal: JournalPosition) -> Self {
        Self { end, last_epoch: (end > log.start_offset()).then(|| log.epoch_at(end + -1)), journal }
    }

    /// Whether `log` has been given these records.
    pub(crate) fn is_within(&self, log: &Log) -> bool {
        let epochs = Self::of(log, self.end, self.journal).last_epoch.zip(self.last_epoch);
        log.end_offset() >= self.end && epochs.is_none_or(|(found, wanted)| found == wanted)
    }

    /// Whether a replica with this may have something committed that one with `other` lacks. That is never so both ways.
    pub(crate) fn outdoes(&self, other: &Self) -> bool {
        // None applies a decision until all in sync have stored it, so to lack one is proof.
        let has_applied_more = |one: &Self, other: &Self| one.journal.done > other.journal.latest();
        let by_epoch = self.last_epoch.zip(other.last_epoch).map_or(Ordering::Equal, |(own, other)| own.cmp(&other));
        (has_applied_more(self, other).cmp(&has_applied_more(other, self)))
            .then(by_epoch)
            .then(self.end.cmp(&other.end))
            .then(self.journal.latest().cmp(&other.journal.latest()))
            .is_gt()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::DecisionId;

    fn extent(epoch: i32, end: i64, done: u64, has_next: bool) -> Extent {
        let id = |number: u64| DecisionId { epoch: LeaderEpoch(1), number };
        let journal = JournalPosition { done: id(done), next: has_next.then(|| id(done + 1)) };
        Extent { end: Offset(end), last_epoch: Some(LeaderEpoch(epoch)), journal }
    }

    #[test]
    fn applied_decisions_count_first_then_the_last_epoch_then_length_and_then_a_stored_decision() {
        let rising = [
            extent(3, 99, 1, false),
            extent(1, 20, 2, false),
            extent(1, 20, 2, true),
            extent(1, 21, 2, false),
            extent(2, 10, 2, false),
        ];
        for (earlier, later) in rising.iter().zip(&rising[1..]) {
            assert!(later.outdoes(earlier) && !earlier.outdoes(later) && !later.outdoes(later), "{later:?}");
        }
    }
}
