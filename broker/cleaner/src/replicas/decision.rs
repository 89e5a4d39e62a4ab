//! One commit of a pass as plain offsets, and the one routine that applies it on leaders and followers.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use weir_log::partition::Staged;
use weir_log::segment::Digest;
use weir_log::{Error, Log, Offset, Result, Segment, UndoId};

use super::{Ranges, SizeLimit};

/// What is to become of a log.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Decision {
    /// The pass went by the records below this offset, and a replica must have them all before it acts.
    pub end: Offset,
    /// Where the log starts afterwards.
    pub start: Offset,
    /// The offsets that have no record afterwards.
    pub gone: Ranges,
    /// The stretches that become one segment each.
    pub merged: Vec<Range<Offset>>,
    /// What it means for an undo.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub undo: Option<UndoStep>,
}

/// What a decision does with the records that are kept for an undo.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum UndoStep {
    /// It keeps what it removes.
    SetAside(UndoId),
    /// These go for good.
    Forget(Ranges),
    /// They come back, and the log's start moves back with them.
    Restore {
        /// That of the leader's list.
        digest: Digest,
        /// No record below this offset comes back.
        from: Offset,
    },
}

/// What a decision means for the segments of one replica.
#[derive(Default)]
struct Steps {
    dropped: Vec<Segment>,
    /// Neighbours that are rewritten into one segment.
    groups: Vec<Vec<Segment>>,
}

impl Decision {
    /// To leave the log as it is.
    pub fn to_keep(log: &Log) -> Self {
        Self::to_trim(log, log.start_offset())
    }

    /// To raise the log's start.
    pub(crate) fn to_trim(log: &Log, start: Offset) -> Self {
        Self { end: start, start: start.max(log.start_offset()), ..Self::default() }
    }

    /// To drop whole segments, whose offsets are `gone`.
    pub(crate) fn to_drop(log: &Log, dropped: &[Segment], gone: Ranges, end: Offset) -> Self {
        let is_same = |(segment, dropped): &(Segment, &Segment)| segment.base_offset == dropped.base_offset;
        let leading = log.segments().into_iter().zip(dropped).take_while(is_same).last();
        let start = leading.map_or(Offset(0), |(segment, _)| segment.next_offset);
        Self { end, gone, ..Self::to_trim(log, start) }
    }

    /// To swap in `staged` segments, which lack the offsets that are `gone`.
    pub(crate) fn to_swap(log: &Log, staged: &[Staged], gone: Ranges, end: Offset) -> Self {
        let merged = staged.iter().map(|staged| staged.segment().offsets()).collect();
        Self { end, start: log.start_offset(), gone, merged, undo: None }
    }

    /// For a replica that has missed decisions: removes what its leader, which starts at `start`, is `missing` among
    /// `offsets`. Returns false if it would take more than that to make the two alike, but for what the leader has `lost`.
    pub fn conform(
        log: &Log,
        offsets: Range<Offset>,
        start: Offset,
        missing: &Ranges,
        lost: &[Range<Offset>],
    ) -> Result<bool> {
        let own = || Ranges::missing_from(log, offsets.clone()).map(|own| own.without(lost));
        let before = own()?;
        Self { end: log.high_watermark().max(start), start, gone: missing.unlike(&before), ..Self::default() }
            .carry_out(log)?;
        Ok(before == *missing || own()? == *missing)
    }

    pub(crate) fn changes_nothing(&self, log: &Log) -> bool {
        self.start <= log.start_offset() && self.gone.is_empty() && self.merged.is_empty() && self.undo.is_none()
    }

    /// Asserts what must hold of a decision before it is proposed, since afterwards it cannot be taken back.
    pub(crate) fn assert_sound(&self, log: &Log, staged: &[Staged], limit: SizeLimit) {
        assert!(self.reach() <= self.end, "a decision reaches past the records that it went by");
        assert!(self.start <= self.end, "a decision moves the start past the records that it went by");
        let restores = matches!(self.undo, Some(UndoStep::Restore { .. }));
        assert!(restores || self.start >= log.start_offset(), "a decision moves the start back");
        assert!(self.merged.windows(2).all(|pair| pair[0].end <= pair[1].start), "a decision's stretches overlap");
        let staged_stretches = staged.iter().map(|staged| staged.segment().offsets());
        assert!(staged_stretches.eq(self.merged.iter().cloned()), "the leader staged what it did not decide");
        assert!(limit.is_kept_by(&self.gone, self.merged.len()), "a decision is over its size limit");
    }

    /// Applies it to `log`, however the segments lie. To do so again changes nothing. For the thread that may rewrite.
    pub fn carry_out(&self, log: &Log) -> Result<()> {
        self.carry_out_with(log, Vec::new())
    }

    /// Applies it with the new segments that are `staged` already, in order, and stages any others on the way.
    pub(crate) fn carry_out_with(&self, log: &Log, staged: Vec<Staged>) -> Result<()> {
        let reach = self.reach();
        // No leader decides about records that it has not seen, so this decision was damaged on its way here.
        if reach > self.end {
            return Err(Error::OutOfRange { offset: reach, log: log.start_offset()..self.end });
        }
        log.raise_high_watermark(self.end);
        if log.segments().last().is_some_and(|active| active.base_offset < reach) {
            log.roll()?;
        }
        self.take_undo_step(log)?;
        let Steps { dropped, groups } = self.steps(log, &staged);
        log.remove(&dropped)?;
        log.swap(staged)?;
        self.rewrite(log, &groups)?;
        log.trim(self.start)
    }

    fn take_undo_step(&self, log: &Log) -> Result<()> {
        match &self.undo {
            None => Ok(()),
            Some(UndoStep::SetAside(id)) => log.keep_for_undo(*id, &self.segments_that_lose(log), self.end),
            Some(UndoStep::Forget(offsets)) => log.forget(offsets.iter()),
            Some(UndoStep::Restore { digest, from }) => {
                let is_restored = match log.restore(*digest, self.start) {
                    Err(Error::Damaged(damage)) => {
                        tracing::error!("{damage}");
                        false
                    }
                    outcome => outcome?,
                };
                if !is_restored {
                    // It has dropped the files since it said that it had them, and has to copy the records instead.
                    log.note_loss(*from..self.end);
                }
                Ok(())
            }
        }
    }

    fn segments_that_lose(&self, log: &Log) -> Vec<Segment> {
        let mut gone = self.gone.iter().peekable();
        let mut segments = log.segments();
        segments.retain(|segment| {
            while gone.next_if(|range| range.end <= segment.base_offset).is_some() {}
            segment.closed_at.is_some() && gone.peek().is_some_and(|range| range.start < segment.next_offset)
        });
        segments
    }

    /// The decision removes and merges nothing from this offset on.
    fn reach(&self) -> Offset {
        self.merged.iter().map(|stretch| stretch.end).fold(self.gone.end(), Offset::max)
    }

    /// What is left to do besides swapping in the segments that are `staged`.
    fn steps(&self, log: &Log, staged: &[Staged]) -> Steps {
        let reach = self.reach();
        let mut steps = Steps::default();
        let mut gone = self.gone.iter().peekable();
        let mut sources = staged.iter().flat_map(Staged::sources).peekable();
        let mut is_first = true;
        let mut last_stretch = None;
        for segment in log.segments().into_iter().filter(|it| it.closed_at.is_some() && it.base_offset < reach) {
            if sources.next_if(|source| source.base_offset == segment.base_offset).is_some() {
                is_first = false;
                continue;
            }
            while gone.next_if(|range| range.end <= segment.base_offset).is_some() {}
            let touching = gone.peek().filter(|range| range.start < segment.next_offset);
            let covers = |range: &Range<Offset>| range.start <= segment.base_offset && segment.next_offset <= range.end;
            // The first segment marks the log's start, and the last batch its end, so those two are emptied and stay.
            let is_marker = segment.next_offset > self.start && (is_first || segment.next_offset == self.end);
            if touching.is_some_and(covers) && !is_marker {
                steps.dropped.push(segment);
                continue;
            }
            let stretch = self.merged.iter().position(|stretch| stretch.contains(&segment.base_offset));
            match steps.groups.last_mut() {
                Some(group) if stretch.is_some() && stretch == last_stretch => group.push(segment),
                _ if stretch.is_some() || touching.is_some() => steps.groups.push(vec![segment]),
                _ => {}
            }
            is_first = false;
            last_stretch = stretch;
        }
        assert!(sources.next().is_none(), "a staged segment replaces one that is not in the log");
        steps
    }

    fn rewrite(&self, log: &Log, groups: &[Vec<Segment>]) -> Result<()> {
        let mut gone = self.gone.iter().peekable();
        for group in groups {
            while gone.next_if(|range| range.end <= group[0].base_offset).is_some() {}
            let mut fitting = Vec::new();
            for &(mut segment) in group {
                while let Some(head) = log.split_to_fit(&segment, removals_from(gone.clone(), &segment), self.end)? {
                    let mut pieces = log.segments();
                    pieces.retain(|piece| (head.next_offset..segment.next_offset).contains(&piece.base_offset));
                    self.rewrite_neighbours(log, &pieces, gone.clone())?;
                    segment = head;
                }
                fitting.push(segment);
            }
            // Pieces may have come to lie between them.
            let is_whole = fitting == *group;
            for neighbours in fitting.chunk_by(|_, _| is_whole) {
                self.rewrite_neighbours(log, neighbours, gone.clone())?;
            }
        }
        Ok(())
    }

    /// Stages and swaps one new segment at a time, so that it needs room for only one.
    fn rewrite_neighbours(
        &self,
        log: &Log,
        mut segments: &[Segment],
        gone: impl Iterator<Item = Range<Offset>> + Clone,
    ) -> Result<()> {
        while let Some(first) = segments.first() {
            let mut rewrite = log.rewrite(first.base_offset, self.end)?;
            rewrite.limit_to(log.room_to_rewrite()?);
            while let [segment, rest @ ..] = segments {
                if !rewrite.add(segment, removals_from(gone.clone(), segment), drop)? {
                    break;
                }
                segments = rest;
            }
            log.swap(vec![rewrite.finish()?])?;
            if log.is_short_of_room() {
                log.make_room()?;
            }
        }
        Ok(())
    }
}

/// The offsets of the ranges that are `gone`, from the start of `segment` on.
fn removals_from(gone: impl Iterator<Item = Range<Offset>>, segment: &Segment) -> impl Iterator<Item = Offset> {
    let base = segment.base_offset;
    gone.flat_map(move |range| range.start.max(base).0..range.end.0).map(Offset)
}
