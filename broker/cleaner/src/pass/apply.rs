//! Carries out removals. It is given offsets, and knows nothing of policies or facts.

use rayon::prelude::*;
use weir_log::partition::Staged;
use weir_log::{Log, Offset, Segment};

use super::groups::{Choice, Work};
use crate::{Permit, Result, Trace};

/// Groups are committed this many at a time: they share syncs, and an interruption costs little.
const GROUPS_PER_COMMIT: usize = 64;

/// `committed` is told each set of old segments that went, and the new one if any.
pub fn apply<Offsets: Iterator<Item = Offset>>(
    log: &Log,
    permit: &Permit,
    trace: &Trace,
    choice: &Choice,
    end: Offset,
    removals: impl Fn(&Segment) -> Offsets + Sync,
    mut committed: impl FnMut(&[Segment], Option<&Segment>),
) -> Result<()> {
    let stage = |groups: &[Vec<Work>]| -> Result<Vec<Staged>> {
        let staged = groups.par_iter().with_max_len(1).map(|group| rewrite(log, permit, trace, group, end, &removals));
        Ok(staged.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
    };
    let mut waves = choice.groups.chunks(GROUPS_PER_COMMIT).map(stage);

    // Dropping waits for the first rewrites, which may yet find damage.
    let first = waves.next().transpose()?;
    permit.commit(|| log.remove(&choice.dropped))?;
    committed(&choice.dropped, None);

    for staged in first.map(Ok).into_iter().chain(waves) {
        let staged = staged?;
        let swaps: Vec<_> = staged.iter().map(|staged| (staged.sources().to_vec(), *staged.segment())).collect();
        permit.commit(|| log.swap(staged))?;
        for (old, new) in &swaps {
            committed(old, Some(new));
        }
    }
    Ok(())
}

/// Rewrites a group as one segment, or as several if its survivors are larger than was guessed.
fn rewrite<Offsets: Iterator<Item = Offset>>(
    log: &Log,
    permit: &Permit,
    trace: &Trace,
    mut group: &[Work],
    end: Offset,
    removals: impl Fn(&Segment) -> Offsets,
) -> Result<Vec<Staged>> {
    let mut staged = Vec::new();
    while let Some(first) = group.first() {
        let mut rewrite = log.rewrite(first.segment.base_offset, end)?;
        let mut added = 0;
        for Work { segment, .. } in group {
            permit.check()?;
            if !rewrite.add(segment, removals(segment))? {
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
