//! Carries out removals. It is given offsets, and knows nothing of policies or facts.

use rayon::prelude::*;
use weir_log::partition::Staged;
use weir_log::{Offset, Segment, Size};

use super::groups::{Choice, Work};
use crate::{Decision, Job, Result};

/// Groups are committed this many at a time: they share syncs, and an interruption costs little.
const GROUPS_PER_COMMIT: usize = 64;

/// `committed` is told each set of old segments that went, and the new one if any.
pub fn apply<Offsets: Iterator<Item = Offset>>(
    job: &Job<'_>,
    choice: &Choice,
    end: Offset,
    removals: impl Fn(&Segment) -> Offsets + Sync,
    mut committed: impl FnMut(&[Segment], Option<&Segment>),
) -> Result<()> {
    let Job { log, permit, .. } = *job;
    let stage = |groups: &[Vec<Work>]| -> Result<Vec<Staged>> {
        let staged = groups.par_iter().with_max_len(1).map(|group| rewrite(job, group, end, &removals));
        Ok(staged.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
    };
    let free = log.folder().space()?.free;
    let mut waves = waves(&choice.groups, free).map(stage);
    let is_pressed = log.is_short_of_room() || choice.groups.iter().flatten().map(Work::size_left).sum::<Size>() > free;
    let make_room = || if is_pressed { permit.commit(|| log.purge_deleted()) } else { Ok(()) };

    // Dropping waits for the first rewrites, which may yet find damage, unless they need its space.
    let first = if is_pressed { None } else { waves.next().transpose()? };
    job.commit_everywhere(|| Decision::to_drop(log, &choice.dropped, end), || log.remove(&choice.dropped))?;
    committed(&choice.dropped, None);
    make_room()?;

    for staged in first.map(Ok).into_iter().chain(waves) {
        let staged = staged?;
        let swaps: Vec<_> = staged.iter().map(|staged| (staged.sources().to_vec(), *staged.segment())).collect();
        job.commit_everywhere(|| Decision::to_swap(log, &swaps, end, &removals), || log.swap(staged))?;
        for (old, new) in &swaps {
            committed(old, Some(new));
        }
        make_room()?;
    }
    Ok(())
}

/// Splits `groups` into those that are staged together, in about half of the space that is `free`.
fn waves(mut groups: &[Vec<Work>], free: Size) -> impl Iterator<Item = &[Vec<Work>]> {
    std::iter::from_fn(move || {
        let mut size = Size(0);
        let fits = |group: &&Vec<Work>| {
            size += group.iter().map(Work::size_left).sum();
            size + size <= free
        };
        groups.split_off(..groups.iter().take(GROUPS_PER_COMMIT).take_while(fits).count().max(1))
    })
}

/// Rewrites a group as one segment, or as several if its survivors are larger than was guessed.
fn rewrite<Offsets: Iterator<Item = Offset>>(
    job: &Job<'_>,
    mut group: &[Work],
    end: Offset,
    removals: impl Fn(&Segment) -> Offsets,
) -> Result<Vec<Staged>> {
    let (Job { log, permit, trace, .. }, mut staged) = (*job, Vec::new());
    while let Some(first) = group.first() {
        let mut rewrite = log.rewrite(first.segment.base_offset, end)?;
        let mut added = 0;
        for Work { segment, .. } in group {
            permit.check()?;
            if !rewrite.add(segment, removals(segment), |size| job.pay_for(size))? {
                break;
            }
            trace.advance(segment.size);
            added += 1;
        }
        if added > 1 || first.is_chosen {
            staged.push(rewrite.finish()?);
        }
        group = &group[added..];
    }
    Ok(staged)
}
