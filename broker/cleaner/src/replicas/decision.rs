//! One commit of a pass as plain offsets, which any replica can carry out without the policy.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use weir_log::{Log, Offset, Result, Segment};

use super::Ranges;

/// What is to become of a log.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Decision {
    /// It went by the records below this, and a replica must have them all before it acts.
    pub end: Offset,
    /// Where the log starts afterwards.
    pub start: Offset,
    /// The offsets that have no record afterwards.
    pub gone: Ranges,
    /// The stretches that become one segment each.
    pub merged: Vec<Range<Offset>>,
}

impl Decision {
    /// To raise the log's start.
    pub(crate) fn to_trim(log: &Log, start: Offset) -> Self {
        Self { end: start, start: start.max(log.start_offset()), gone: Ranges::default(), merged: Vec::new() }
    }

    /// To drop whole segments.
    pub(crate) fn to_drop(log: &Log, dropped: &[Segment], end: Offset) -> Self {
        let is_same = |(segment, dropped): &(Segment, &Segment)| segment.base_offset == dropped.base_offset;
        let leading = log.segments().into_iter().zip(dropped).take_while(is_same).last();
        let start = leading.map_or(Offset(0), |(segment, _)| segment.next_offset);
        Self { end, gone: dropped.iter().map(Segment::offsets).collect(), ..Self::to_trim(log, start) }
    }

    /// To replace each set of old segments by a new one, without their `removals`.
    pub(crate) fn to_swap<Offsets: Iterator<Item = Offset>>(
        log: &Log,
        swaps: &[(Vec<Segment>, Segment)],
        end: Offset,
        removals: impl Fn(&Segment) -> Offsets,
    ) -> Self {
        let gone = swaps.iter().flat_map(|(old, _)| old).flat_map(removals).map(|offset| offset..offset + 1);
        let merged = swaps.iter().map(|(_, new)| new.offsets()).collect();
        Self { end, start: log.start_offset(), gone: gone.collect(), merged }
    }

    /// For a replica that has missed decisions: removes what its leader, which starts at `start`, is `missing`
    /// among `offsets`. Returns false if it would take more than that to make the two alike.
    pub fn conform(log: &Log, offsets: Range<Offset>, start: Offset, missing: &Ranges) -> Result<bool> {
        let own = || Ranges::missing_from(log, offsets.clone());
        let before = own()?;
        Self { end: log.high_watermark().max(start), start, gone: missing.unlike(&before), merged: Vec::new() }
            .carry_out(log)?;
        Ok(before == *missing || own()? == *missing)
    }

    pub(super) fn changes_nothing(&self, log: &Log) -> bool {
        self.start <= log.start_offset() && self.gone == Ranges::default() && self.merged.is_empty()
    }

    /// Makes `log` so, however its segments lie. To do it again changes nothing. For the thread that may rewrite.
    pub fn carry_out(&self, log: &Log) -> Result<()> {
        log.raise_high_watermark(self.end);
        let reach = self.gone.iter().chain(self.merged.iter().cloned()).map(|range| range.end).max();
        if log.segments().last().is_some_and(|active| Some(active.base_offset) < reach) {
            log.roll()?;
        }

        let (mut dropped, mut groups, mut is_first) = (Vec::new(), Vec::<Vec<Segment>>::new(), true);
        let (mut gone, mut last_stretch) = (self.gone.iter().peekable(), None);
        for segment in log.segments().into_iter().filter(|segment| segment.closed_at.is_some()) {
            while gone.next_if(|range| range.end <= segment.base_offset).is_some() {}
            let touching = gone.peek().filter(|range| range.start < segment.next_offset);
            let covers = |range: &Range<Offset>| range.start <= segment.base_offset && segment.next_offset <= range.end;
            // The first segment marks the log's start, and the last batch its end.
            let is_marker = segment.next_offset > self.start && (is_first || segment.next_offset == self.end);
            if touching.is_some_and(covers) && !is_marker {
                dropped.push(segment);
                continue;
            }
            let stretch = self.merged.iter().position(|stretch| stretch.contains(&segment.base_offset));
            match groups.last_mut() {
                Some(group) if stretch.is_some() && stretch == last_stretch => group.push(segment),
                _ if stretch.is_some() || touching.is_some() => groups.push(vec![segment]),
                _ => {}
            }
            (is_first, last_stretch) = (false, stretch);
        }

        log.remove(&dropped)?;
        let mut gone = self.gone.iter().peekable();
        for mut group in groups.iter().map(Vec::as_slice) {
            while let Some(first) = group.first() {
                let mut rewrite = log.rewrite(first.base_offset, self.end)?;
                while let [segment, rest @ ..] = group {
                    while gone.next_if(|range| range.end <= segment.base_offset).is_some() {}
                    let removals = gone.clone().flat_map(|range| range.start.max(segment.base_offset).0..range.end.0);
                    if !rewrite.add(segment, removals.map(Offset), drop)? {
                        break;
                    }
                    group = rest;
                }
                log.swap(vec![rewrite.finish()?])?;
                if log.is_short_of_room() {
                    log.purge_deleted()?;
                }
            }
        }
        log.trim(self.start)
    }
}
