//! Cleaning a log of which there are other copies.
//!
//! Replicas that judged alone would come to differ. So only the leader runs passes, and it turns each
//! commit into a [`Decision`] that the others have stored before it is carried out anywhere.

mod decision;
mod ranges;

use weir_log::Offset;

pub use decision::Decision;
pub use ranges::Ranges;

use crate::{Job, Permit, Result};

/// The other replicas of a log, as its leader's cleaner sees them. Each method blocks.
pub trait Replicas: Sync {
    /// Waits until the records below `end` are committed.
    fn await_records(&self, end: Offset, permit: &Permit) -> Result<()>;

    /// Waits until the last decision has been carried out on all that keep up.
    fn await_turn(&self, permit: &Permit) -> Result<()>;

    /// Waits until all that are in sync have stored `decision`. Even if this fails, it may be carried out later.
    fn propose(&self, decision: Decision) -> Result<()>;

    /// Notes that the leader has carried it out.
    fn conclude(&self) -> Result<()>;
}

impl Job<'_> {
    /// Makes a `change` to the log that takes records or segments away, and that `decision` describes.
    pub(crate) fn commit_everywhere(
        &self,
        decision: impl FnOnce() -> Decision,
        change: impl FnOnce() -> weir_log::Result<()>,
    ) -> Result<()> {
        let Some((replicas, decision)) = self.replicas.map(|replicas| (replicas, decision())) else {
            return self.permit.commit(change);
        };
        if decision.changes_nothing(self.log) {
            return self.permit.commit(change);
        }
        replicas.await_turn(self.permit)?;
        self.permit.commit(|| {
            replicas.propose(decision)?;
            change()?;
            replicas.conclude()
        })
    }
}
