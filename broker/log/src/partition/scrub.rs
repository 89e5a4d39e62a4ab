//! Reads a log's checksums a little at a time, while it is written and cleaned.

use super::Log;
use super::read::Opened;
use crate::segment::{Cursor, Digest, FileKind};
use crate::{Offset, Result, Segment, Size};

/// How far a scrub has come.
pub struct Scrub {
    /// The segments that end at or before this offset are done.
    next: Offset,
    /// Where the log ended when the scrub began.
    end: Offset,
    within: Option<Progress>,
}

/// A place within one segment.
struct Progress {
    segment: Segment,
    truncations: u64,
    cursor: Cursor,
    digest: Option<Digest>,
}

impl Progress {
    /// Whether `segment` still starts with the bytes that were read.
    fn holds_for(&self, segment: &Segment, truncations: u64) -> bool {
        let Self { segment: before, .. } = self;
        let has_only_grown = before.closed_at.is_none() && segment.closed_at.is_none();
        let is_same = (before.size, before.digest) == (segment.size, segment.digest);
        before.base_offset == segment.base_offset && self.truncations == truncations && (has_only_grown || is_same)
    }
}

impl Scrub {
    /// One over the segments that `log` has now, from the one with `offset` on.
    pub fn starting_at(log: &Log, offset: Offset) -> Self {
        Self { next: offset, end: log.end_offset(), within: None }
    }

    /// Whether it has been through them all.
    pub fn is_done(&self) -> bool {
        self.next >= self.end
    }
}

impl Log {
    /// Takes `scrub` on by about `max` bytes, and says how many it read. It fails on damage, which it remembers.
    pub fn scrub(&self, scrub: &mut Scrub, max: Size) -> Result<Size> {
        let _reading = self.reading.read();
        let Opened { segment, file, .. } = self.open_segment(scrub.next, FileKind::Index)?;
        let truncations = self.truncations();
        let earlier = scrub.within.take().filter(|progress| progress.holds_for(&segment, truncations));
        let mut scan = earlier.map_or_else(|| file.scan(), |it| file.resume_scan(it.cursor, it.digest));
        let is_active = segment.closed_at.is_none();
        let mut size = Size(0);
        while let Some(batch) = scan.next() {
            size += batch.map_err(|damage| self.found(damage))?.size();
            // A busy log would otherwise keep a slow scrub for ever.
            if is_active && scan.cursor().offset > scrub.end {
                break;
            }
            if size >= max {
                scrub.within = Some(Progress { segment, truncations, cursor: scan.cursor(), digest: scan.digest() });
                return Ok(size);
            }
        }
        scrub.next = if is_active { scrub.end } else { segment.next_offset };
        Ok(size)
    }
}
