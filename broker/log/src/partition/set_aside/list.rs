//! The file `weir-undo`, which lists what is set aside.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::disk::Document;
use crate::segment::Digest;
use crate::{Offset, Segment, Size};

/// Names a change that can be undone. It counts up within a topic.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct UndoId(pub u64);

/// What a log keeps for an undo.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SetAside {
    /// Which undo.
    pub undo: UndoId,
    /// Where the log started before it lost these records.
    pub start: Offset,
    /// Whether records that were removed earlier for the same change have been dropped.
    pub is_partial: bool,
    /// In order. No two overlap.
    pub segments: Vec<Segment>,
}

impl Document for SetAside {
    const VERSION: u32 = 1;
}

impl SetAside {
    pub(super) fn new(undo: UndoId, start: Offset) -> Self {
        Self { undo, start, is_partial: false, segments: Vec::new() }
    }

    pub(super) fn given_up(undo: UndoId, start: Offset) -> Self {
        Self { is_partial: true, ..Self::new(undo, start) }
    }

    /// The size of its files.
    pub fn size(&self) -> Size {
        self.segments.iter().map(|segment| segment.size).sum()
    }

    /// Leaves out the times, which are each replica's own.
    pub fn digest(&self) -> Digest {
        let own = [self.undo.0, self.start.0 as u64, self.is_partial.into()];
        let of_segments =
            self.segments.iter().flat_map(|it| [it.base_offset.0 as u64, it.next_offset.0 as u64, it.digest.0]);
        own.into_iter().chain(of_segments).fold(Digest::default(), Digest::with_number)
    }

    /// The stretches of `offsets` that none of its segments covers.
    pub(super) fn uncovered(&self, mut offsets: Range<Offset>) -> Vec<Range<Offset>> {
        let first = self.segments.partition_point(|segment| segment.next_offset <= offsets.start);
        let mut stretches = Vec::new();
        for segment in self.segments[first..].iter().take_while(|segment| segment.base_offset < offsets.end) {
            stretches.push(offsets.start..segment.base_offset);
            offsets.start = segment.next_offset;
        }
        stretches.push(offsets);
        stretches.retain(|stretch| !stretch.is_empty());
        stretches
    }

    /// Without the segments that lie wholly below `start`.
    pub(super) fn reaching(&self, start: Offset) -> Self {
        Self { segments: self.segments.iter().filter(|it| it.next_offset > start).copied().collect(), ..*self }
    }

    pub(super) fn has_file_of(&self, segment: &Segment) -> bool {
        has_same_file(&self.segments, segment)
    }
}

/// Whether one of `segments`, which are in order, has the base offset and the batches of `segment`.
pub(super) fn has_same_file(segments: &[Segment], segment: &Segment) -> bool {
    let found = segments.binary_search_by_key(&segment.base_offset, |it| it.base_offset);
    found.is_ok_and(|index| segments[index].digest == segment.digest)
}
