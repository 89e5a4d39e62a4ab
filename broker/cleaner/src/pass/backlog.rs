//! How far behind a cleaner may be, which others can ask while it is busy or kept from working.

use weir_log::{Offset, Segment, Timestamp};

use super::Cleaner;

/// What the last pass left for a later one.
#[derive(Clone, Copy, Debug, Default)]
pub struct Backlog {
    /// When a record that it saw died, or will.
    next_death: Option<Timestamp>,
    /// It did not see to the records from here on.
    unseen_from: Offset,
    /// Nor can any of those have been dead before this time.
    spotless_at: Option<Timestamp>,
}

impl Backlog {
    /// The earliest time at which a record that is still in `segments` may have died.
    pub fn since(&self, segments: &[Segment]) -> Option<Timestamp> {
        let mut unseen = segments.iter().filter(|it| it.next_offset > self.unseen_from && it.records > 0);
        let written = unseen.find_map(|segment| segment.opened_at).map(|at| at.max(self.spotless_at.unwrap_or(at)));
        written.into_iter().chain(self.next_death).min()
    }
}

impl Cleaner {
    /// What is left to do, as of the last pass.
    pub fn backlog(&self) -> Backlog {
        let last = self.outlook.as_ref();
        Backlog {
            next_death: last.and_then(|last| last.next_change),
            unseen_from: last.filter(|last| !last.left_removals).map_or(Offset(0), |last| last.scope_end),
            spotless_at: self.memo.spotless_at,
        }
    }
}
