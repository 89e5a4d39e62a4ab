//! Cleaning a log of which there may be other copies.
//!
//! Replicas that judged alone would come to differ. So only the leader runs passes, and it turns each
//! commit into a [`Decision`] that the others have stored before it is carried out anywhere. A single broker does
//! likewise, with [`NoFollowers`].

mod decision;
mod limit;
mod ranges;

use weir_log::Offset;
use weir_log::segment::Digest;

pub use decision::{Decision, UndoStep};
pub use limit::SizeLimit;
pub use ranges::Ranges;

use crate::{Permit, Result};

/// The other replicas of a log, as its leader's cleaner sees them. Its waits block.
pub trait Replicas: Sync {
    /// Whether another replica could have taken over, and have records that this one lacks.
    fn can_depose(&self) -> bool;

    /// Waits until the records below `end` are committed.
    fn await_records(&self, end: Offset, permit: &Permit) -> Result<()>;

    /// Gives the transactions that are open below `end` a moment to end.
    fn await_transactions(&self, _end: Offset, _: &Permit) {}

    /// Whether every replica, in sync or not, has carried out all decisions so far.
    fn have_all_decisions(&self) -> bool {
        true
    }

    /// Waits until the last decision has been carried out on all that keep up.
    fn await_turn(&self, permit: &Permit) -> Result<()>;

    /// Waits until all that are in sync have stored `decision`. Even if this fails, it may be carried out later.
    fn propose(&self, decision: Decision) -> Result<()>;

    /// Notes that the leader has carried it out.
    fn conclude(&self) -> Result<()>;

    /// Waits until all in sync have set aside what this `digest` stands for.
    fn await_set_aside(&self, _digest: Digest, _: &Permit) -> Result<()> {
        Ok(())
    }

    /// Has all in sync remember that a request has deleted the records below `offset`, in case one of them takes over.
    fn remember_trim(&self, _offset: Offset, _: &Permit) -> Result<()> {
        Ok(())
    }
}

/// The replicas of a log that has no other copy, and whose records are committed once they are synced.
///
/// It stores no decision. Each step of one is atomic in the log, and no other replica can have acted on the rest.
#[derive(Clone, Copy, Debug, Default)]
pub struct NoFollowers;

impl Replicas for NoFollowers {
    fn can_depose(&self) -> bool {
        false
    }

    fn await_records(&self, _: Offset, _: &Permit) -> Result<()> {
        Ok(())
    }

    fn await_turn(&self, _: &Permit) -> Result<()> {
        Ok(())
    }

    fn propose(&self, _: Decision) -> Result<()> {
        Ok(())
    }

    fn conclude(&self) -> Result<()> {
        Ok(())
    }
}
