//! The facts of only some keys, for a disk that has no room for all of them.

use std::ops::Range;

use weir_log::segment::Digest;
use weir_log::{Offset, Segment};

use super::file::Coverage;
use super::writer::FactsWriter;
use super::{FactsCache, SegmentFacts, judge};
use crate::Result;
use crate::sealed::Sink;

/// The keys whose hashes end in one of these numbers. A record without a key goes by the hash of its offset.
#[derive(Clone, Debug)]
pub struct Share(Range<u32>);

impl Share {
    pub const ALL: Self = Self(0..1 << u16::BITS);

    pub fn has(&self, hash: u128) -> bool {
        self.0.contains(&u32::from(hash as u16))
    }

    /// Its first half, unless it cannot be divided.
    pub fn halved(&self) -> Option<Self> {
        let Range { start, end } = self.0;
        (end - start > 1).then(|| Self(start..start.midpoint(end)))
    }

    /// The one after it and `growth` times as wide, unless it is the last.
    pub fn next(&self, growth: u32) -> Option<Self> {
        let Range { start, end } = self.0;
        let next = end..Self::ALL.0.end.min(end + (end - start) * growth);
        (!next.is_empty()).then_some(Self(next))
    }
}

/// A share's facts, from the log's start up to where the buffer was full.
pub struct ShareFacts {
    pub facts: Vec<SegmentFacts>,
    pub reaches_end: bool,
    /// Whether a share twice as wide would have fitted.
    pub is_small: bool,
}

impl FactsCache<'_> {
    /// Judges `segments` in order, and keeps in memory the facts of the records in `share`.
    pub fn facts_of_share(&self, segments: &[Segment], share: &Share) -> Result<ShareFacts> {
        let job = self.job;
        let buffer = job.config.buffer().as_usize();
        let mut room = buffer;
        let mut all = Vec::new();
        job.trace.expect(segments.iter().map(|segment| segment.size).sum());
        for segment in segments.iter().filter(|segment| segment.size.0 > 0) {
            job.log.verify_once(segment)?;
            let bytes = job.log.map(segment)?;
            let fill = |writer: &mut FactsWriter| {
                writer.restrict_to(share.clone(), room);
                judge::judge_rest(job, &bytes, Coverage::new(bytes.start(), Digest::default()), Offset(0), writer)
            };
            let sink = Sink::in_memory(job.log.reserve());
            let facts = self.write(segment, sink, fill).map_err(|error| self.noting_damage(error))?;
            let is_cut_short = facts.coverage().is_shorter_than(segment);
            room = room.saturating_sub(facts.body().len());
            all.push(facts);
            if is_cut_short {
                return Ok(ShareFacts { facts: all, reaches_end: false, is_small: false });
            }
        }
        Ok(ShareFacts { facts: all, reaches_end: true, is_small: room > buffer / 2 })
    }
}
