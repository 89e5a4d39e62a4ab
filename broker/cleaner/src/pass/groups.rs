//! Chooses which segments to drop, which to rewrite, and which of those to merge.

use std::time::Duration;

use weir_log::{Segment, Size};

use super::{Effort, Survey};
use crate::Job;

/// A group reads at most about this much, so that a long log makes work for several threads.
const GROUP_INPUT: Size = Size::mib(256);
const GROUP_RECORDS: u64 = 1_000_000;

/// A segment this small is always worth copying for the sake of one file fewer.
const SMALL: Size = Size::mib(1);

/// A segment, and what is to become of it.
#[derive(Clone, Copy, Debug)]
pub struct Work {
    pub segment: Segment,
    /// Whether it is rewritten for its own sake, and not just to be merged.
    pub is_chosen: bool,
    size_left: Size,
}

impl Work {
    /// A segment that is rewritten for its own sake, and of which all may stay.
    pub fn chosen(segment: Segment) -> Self {
        Self { segment, is_chosen: true, size_left: segment.size }
    }

    /// A guess at its size afterwards.
    pub fn size_left(&self) -> Size {
        self.size_left
    }
}

#[derive(Debug, Default)]
pub struct Choice {
    /// Segments of which nothing stays.
    pub dropped: Vec<Segment>,
    /// Neighbours that should fit one new segment.
    pub groups: Vec<Vec<Work>>,
}

impl Choice {
    pub fn new(
        job: &Job<'_>,
        survey: &Survey,
        effort: Effort,
        segments: &[Segment],
        removals: impl Fn(&Segment) -> u64,
    ) -> Self {
        let mut choice = Self::default();
        let mut kept: Vec<Work> = Vec::new();
        for &segment in segments {
            let removals = removals(&segment);
            let is_retired = survey.is_retired(&segment);
            let ends_log = segment.next_offset == survey.end();
            // The first segment marks the log's start, and the last batch its end.
            if removals == segment.records && if kept.is_empty() { is_retired } else { !ends_log } {
                choice.dropped.push(segment);
                continue;
            }
            let share = removals as f64 / segment.records.max(1) as f64;
            let is_chosen = match effort {
                Effort::Thrifty => {
                    removals > 0 && (segment.base_offset < survey.dead_below() || share >= job.config.min_dirty_ratio)
                }
                Effort::Erasure => removals > 0,
                _ => removals > 0 || segment.empty_batches > 0 && !ends_log,
            };
            kept.push(Work { segment, is_chosen, size_left: Size((segment.size.0 as f64 * (1.0 - share)) as u64) });
        }

        let merger = Merger::new(job, survey);
        let mut rest = kept.as_slice();
        while !rest.is_empty() {
            let (group, later) = rest.split_at(merger.group_len(rest));
            let group = without_large_clean_segments(group);
            if group.len() > 1 || group.iter().any(|work| work.is_chosen) {
                choice.groups.push(group.to_vec());
            }
            rest = later;
        }
        choice
    }
}

struct Merger<'a> {
    survey: &'a Survey,
    segment_size: Size,
    /// Above the retention offset: how long a time a merged segment may cover, if merging is
    /// allowed there. Old records merged with new ones would outstay their retention.
    span: Option<Duration>,
}

impl<'a> Merger<'a> {
    fn new(job: &Job<'_>, survey: &'a Survey) -> Self {
        let log = job.log.config();
        let span = match job.config.retention {
            None => Duration::MAX,
            Some(limits) => limits.age.map_or(log.segment_age, |age| age.min(log.segment_age)),
        };
        // Merging only saves files, and must not need more space than there is.
        let room = job.log.folder().space().ok().filter(|space| space.total > Size(0));
        let segment_size = room.map_or(log.segment_size, |space| log.segment_size.min(Size(space.free.0 / 2)));
        Self { survey, segment_size, span: job.config.compact.then_some(span) }
    }

    /// How many of `segments`, which is not empty, go together.
    fn group_len(&self, segments: &[Work]) -> usize {
        let first = &segments[0];
        let mut input = first.segment.size;
        let mut records = first.segment.records;
        let mut output = first.size_left;
        let joins = |next: &&Work| {
            let has_room = output == Size(0) || output + next.size_left <= self.segment_size;
            let is_light = input < GROUP_INPUT && records < GROUP_RECORDS;
            let joins = has_room && is_light && self.may_merge(&first.segment, &next.segment);
            input += next.segment.size;
            records += next.segment.records;
            output += next.size_left;
            joins
        };
        1 + segments[1..].iter().take_while(joins).count()
    }

    fn may_merge(&self, first: &Segment, last: &Segment) -> bool {
        let is_retired = |segment: &Segment| self.survey.is_retired(segment);
        let covered = last.closed_at.zip(first.opened_at).map_or(Duration::ZERO, |(end, start)| end.since(start));
        last.next_offset - first.base_offset <= weir_log::segment::MAX_SPAN
            && (is_retired(last) || !is_retired(first) && self.span.is_some_and(|most| covered <= most))
    }
}

/// Leaves out leading segments that need no rewrite and outweigh the rest, so that a large
/// segment is not copied each time that a small one comes to lie beside it.
fn without_large_clean_segments(mut group: &[Work]) -> &[Work] {
    while let [first, rest @ ..] = group
        && !first.is_chosen
        && first.size_left > SMALL.max(rest.iter().map(|work| work.size_left).sum())
    {
        group = rest;
    }
    group
}
