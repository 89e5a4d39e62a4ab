//! Turns removals into decisions, and commits them. It is given offsets, and knows nothing of policies or facts.
//!
//! Any subset of a round's removals may go by itself. So they can be split between decisions at any offset, and the
//! rules hold whether or not the next decision follows.

use std::ops::Range;

use rayon::prelude::*;
use weir_log::partition::Staged;
use weir_log::{Offset, Segment, Size};

use super::groups::{Choice, Work};
use crate::replicas::SizeLimit;
use crate::{Decision, Job, Ranges, Result};

/// Groups are staged this many at a time: they share syncs, and an interruption costs little.
const GROUPS_PER_WAVE: usize = 64;

/// Makes the decisions of one round.
#[derive(Clone, Copy)]
pub struct Decider<'a> {
    pub job: &'a Job<'a>,
    /// The end of the log when the pass began.
    pub end: Offset,
    pub limit: SizeLimit,
}

/// A change to the log that has been committed.
pub struct Committed<'a> {
    /// The round's removals among these offsets have been made.
    pub offsets: Range<Offset>,
    pub old: &'a [Segment],
    /// What replaces the old segments, unless they were dropped.
    pub new: Option<&'a Segment>,
}

/// A new segment that waits for its decision.
struct Draft {
    staged: Staged,
    /// The records of its sources that it lacks.
    gone: Ranges,
    /// False if it still has records that are to go, because no decision could list them all.
    is_complete: bool,
}

impl Decider<'_> {
    /// Drops and rewrites the segments of `choice`. `removals` leaves out what `committed` has been told of.
    pub fn apply<Offsets: Iterator<Item = Offset>>(
        &self,
        choice: &Choice,
        removals: impl Fn(&Segment) -> Offsets + Sync,
        mut committed: impl FnMut(Committed<'_>),
    ) -> Result<()> {
        let Job { log, permit, trace, .. } = *self.job;
        let stage = |groups: &[Vec<Work>]| -> Result<Vec<Draft>> {
            let drafts = groups.par_iter().with_max_len(1).map(|group| self.stage(group, &removals));
            Ok(drafts.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
        };
        let free = log.folder().space()?.free;
        let mut waves = waves(&choice.groups, free).map(stage);
        let needed: Size = choice.groups.iter().flatten().map(Work::size_left).sum();
        let is_short_of_room = log.is_short_of_room() || needed > free;
        let make_room = || if is_short_of_room { permit.commit(|| log.make_room()) } else { Ok(()) };

        // Dropping waits for the first rewrites, which may yet find damage, unless they need its space.
        let first = if is_short_of_room { None } else { waves.next().transpose()? };
        self.drop_segments(&choice.dropped, &mut committed)?;
        make_room()?;

        for drafts in first.map(Ok).into_iter().chain(waves) {
            let mut drafts = drafts?;
            while !drafts.is_empty() {
                let incomplete = drafts.iter().filter(|draft| !draft.is_complete);
                let again = Vec::from_iter(incomplete.map(|draft| vec![Work::chosen(*draft.staged.segment())]));
                self.swap(drafts, &mut committed)?;
                make_room()?;
                trace.expect(again.iter().flatten().map(|work| work.segment.size).sum());
                drafts = stage(&again)?;
            }
        }
        Ok(())
    }

    /// Drops whole segments, oldest first, in as many decisions as that takes.
    pub fn drop_segments(&self, mut segments: &[Segment], mut committed: impl FnMut(Committed<'_>)) -> Result<()> {
        let room = self.limit.room_for_ranges(0).unwrap_or(0);
        loop {
            let (gone, is_all) = Ranges::leading(segments.iter().map(Segment::offsets), room);
            let count =
                if is_all { segments.len() } else { segments.partition_point(|it| it.next_offset <= gone.end()) };
            let (dropped, later) = segments.split_at(count);
            // Even with nothing to drop, this fails a pass over a log that cannot be written.
            self.job.commit(Decision::to_drop(self.job.log, dropped, gone, self.end), Vec::new(), self.limit)?;
            for segment in dropped {
                committed(Committed { offsets: segment.offsets(), old: std::slice::from_ref(segment), new: None });
            }
            if is_all {
                return Ok(());
            }
            segments = later;
        }
    }

    /// Swaps in `drafts`, with as many to a decision as fit.
    fn swap(&self, drafts: Vec<Draft>, mut committed: impl FnMut(Committed<'_>)) -> Result<()> {
        let mut drafts = drafts.into_iter().peekable();
        while drafts.peek().is_some() {
            let mut gone = Ranges::default();
            let mut staged = Vec::new();
            let mut changes = Vec::new();
            while let Some(draft) = drafts.next_if(|next| {
                let ranges_len = gone.encoded_len() + next.gone.encoded_len();
                staged.is_empty() || self.limit.has_room_for(ranges_len, staged.len() + 1)
            }) {
                let new = *draft.staged.segment();
                let cleaned_to = if draft.is_complete { new.next_offset } else { draft.gone.end() };
                changes.push((new.base_offset..cleaned_to, draft.staged.sources().to_vec(), new));
                gone.append(&draft.gone);
                staged.push(draft.staged);
            }
            self.job.commit(Decision::to_swap(self.job.log, &staged, gone, self.end), staged, self.limit)?;
            for (offsets, old, new) in changes {
                committed(Committed { offsets, old: &old, new: Some(&new) });
            }
        }
        Ok(())
    }

    /// Rewrites a group as one segment, or as several if its survivors are larger than was guessed or its removals
    /// do not fit one decision.
    fn stage<Offsets: Iterator<Item = Offset>>(
        &self,
        group: &[Work],
        removals: impl Fn(&Segment) -> Offsets,
    ) -> Result<Vec<Draft>> {
        let Job { log, permit, trace, .. } = *self.job;
        let room = self.limit.room_for_ranges(1).unwrap_or(0);
        let encode = |Work { segment, .. }: &Work| {
            // Facts that are wrong despite their checksum must not have followers remove from another segment.
            let removals = removals(segment).filter(|offset| segment.offsets().contains(offset));
            Ranges::leading(removals.map(|offset| offset..offset + 1), room)
        };
        let mut sources = group.iter().map(|work| (work, encode(work))).peekable();
        let mut drafts = Vec::new();
        while let Some(&(first, (_, is_complete))) = sources.peek() {
            let mut rewrite = log.rewrite(first.segment.base_offset, self.end)?;
            let mut gone = Ranges::default();
            let mut added = 0;
            while let Some((Work { segment, .. }, (removals, is_all))) = sources.peek() {
                permit.check()?;
                // A segment that needs several rewrites is not merged, or each would copy its neighbours too.
                let may_join = is_complete && *is_all && gone.encoded_len() + removals.encoded_len() <= room;
                if added > 0 && !may_join {
                    break;
                }
                // The leader removes the very offsets that its followers will be told.
                if !rewrite.add(segment, removals.offsets(), |size| self.job.pay_for(size))? {
                    break;
                }
                gone.append(removals);
                trace.advance(segment.size);
                added += 1;
                sources.next();
            }
            if added > 1 || first.is_chosen {
                drafts.push(Draft { staged: rewrite.finish()?, gone, is_complete });
            }
        }
        Ok(drafts)
    }
}

/// Splits `groups` into those that are staged together, in about half of the space that is `free`.
fn waves(mut groups: &[Vec<Work>], free: Size) -> impl Iterator<Item = &[Vec<Work>]> {
    std::iter::from_fn(move || {
        let mut size = Size(0);
        let fits = |group: &&Vec<Work>| {
            size += group.iter().map(Work::size_left).sum();
            size + size <= free
        };
        groups.split_off(..groups.iter().take(GROUPS_PER_WAVE).take_while(fits).count().max(1))
    })
}
