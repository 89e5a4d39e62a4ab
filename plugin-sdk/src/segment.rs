//! What `delete_segment` is shown.

use crate::{Offset, Timestamp};

/// The oldest closed segment that retention has not passed. Tests start from `Segment::default()`.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Segment<'a> {
    /// The topic's name.
    pub topic: &'a str,
    /// The partition's number.
    pub partition: u32,
    /// The broker's time.
    pub now: Timestamp,
    /// No record in it is earlier.
    pub base_offset: Offset,
    /// Where the next segment starts.
    pub next_offset: Offset,
    /// Its size.
    pub bytes: u64,
    /// The largest timestamp written to it, if any record had one.
    pub max_timestamp: Option<Timestamp>,
    /// When it stopped taking writes, by the broker's clock.
    pub closed_at: Timestamp,
    /// Whether `retention.ms` or `retention.bytes` would delete it.
    pub past_retention: bool,
    /// The size of this segment and all later ones.
    pub partition_bytes: u64,
    /// Each consumer group that has committed an offset in this partition, with that offset.
    pub groups: Vec<(&'a str, Offset)>,
}

impl Segment<'_> {
    /// The next offset that `group` will read, if it has committed one.
    pub fn committed(&self, group: &str) -> Option<Offset> {
        self.groups.iter().find(|(name, _)| *name == group).map(|&(_, offset)| offset)
    }
}
