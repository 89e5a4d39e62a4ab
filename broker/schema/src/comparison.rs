//! Bounds a comparison of two schemas, whose types may be recursive.

use std::collections::HashSet;
use std::hash::Hash;

use crate::error::Incompatible;

const MAX_STEPS: usize = 2_000_000;
const MAX_DEPTH: usize = 128;

pub type Check = Result<(), Incompatible>;

/// How far a comparison has come. A `Pair` is a reader's type and a writer's.
pub struct Progress<Pair> {
    /// Pairs that are compatible, provided that those which are still being compared turn out to be.
    assumed: HashSet<Pair>,
    /// The same, oldest first.
    trail: Vec<Pair>,
    steps: usize,
    depth: usize,
}

impl<Pair> Default for Progress<Pair> {
    fn default() -> Self {
        Self { assumed: HashSet::new(), trail: Vec::new(), steps: 0, depth: 0 }
    }
}

pub trait Comparison: Sized {
    type Pair: Copy + Eq + Hash;

    fn progress(&mut self) -> &mut Progress<Self::Pair>;

    fn charge(&mut self, steps: usize) -> Check {
        let progress = self.progress();
        progress.steps += steps;
        if progress.steps > MAX_STEPS {
            return Err(Incompatible::undecided("the schemas are too intricate to compare"));
        }
        Ok(())
    }

    fn descend(&mut self, compare: impl FnOnce(&mut Self) -> Check) -> Check {
        self.charge(1)?;
        if self.progress().depth >= MAX_DEPTH {
            return Err(Incompatible::undecided("the schemas' types are nested too deeply to compare"));
        }
        self.progress().depth += 1;
        let outcome = compare(self);
        self.progress().depth -= 1;
        outcome
    }

    /// Compares `pair`, unless that has been done or is under way.
    fn once(&mut self, pair: Self::Pair, compare: impl FnOnce(&mut Self) -> Check) -> Check {
        let progress = self.progress();
        if !progress.assumed.insert(pair) {
            return Ok(());
        }
        let before = progress.trail.len();
        progress.trail.push(pair);
        self.descend(compare).inspect_err(|_| {
            // What was found meanwhile may have rested on this pair.
            let Progress { assumed, trail, .. } = self.progress();
            for pair in trail.drain(before..) {
                assumed.remove(&pair);
            }
        })
    }
}
