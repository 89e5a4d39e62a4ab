//! How far behind a cleaner may be, which others can ask while it is busy or kept from working.

use weir_log::{Offset, Segment, Timestamp};

use super::Cleaner;

/// What the last pass left for a later one.
#[derive(Clone, Copy, Debug, Default)]
pub struct Backlog {
    /// When the next of the records that the pass saw dies, or died.
    next_death: Option<Timestamp>,
    /// The pass may have left dead records from here on.
    unseen_from: Offset,
    /// No record that is still in the log, and could go, was dead before this time.
    fully_cleaned_at: Option<Timestamp>,
}

impl Backlog {
    /// The earliest time at which a record that is still in `segments` may have died.
    pub fn since(&self, segments: &[Segment]) -> Option<Timestamp> {
        let mut unseen = segments.iter().filter(|it| it.next_offset > self.unseen_from && it.records > 0);
        let written =
            unseen.find_map(|segment| segment.opened_at).map(|at| at.max(self.fully_cleaned_at.unwrap_or(at)));
        written.into_iter().chain(self.next_death).min()
    }
}

impl Cleaner {
    /// What is left to do, as of the last pass.
    pub fn backlog(&self) -> Backlog {
        let last = self.last_pass.as_ref();
        Backlog {
            next_death: last.and_then(|last| last.next_change),
            unseen_from: last.filter(|last| !last.left_removals).map_or(Offset(0), |last| last.scope_end),
            fully_cleaned_at: self.checkpoint.fully_cleaned_at,
        }
    }
}
