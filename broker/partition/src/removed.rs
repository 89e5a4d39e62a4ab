//! What a replica still has of the records that have left its log: `.deleted` files, and those kept for an undo.

use std::sync::Arc;

use weir_base::Result;
use weir_cleaner::Decision;
use weir_log::segment::Digest;
use weir_log::{Offset, UndoId};

use crate::{DecisionId, Partition, PartitionError};

impl Partition {
    /// Unlinks all that it has removed, if it has applied the decision `id` and keeps no more for an undo than its
    /// leader, whose `set_aside` has that digest. Says whether no file has any of that.
    pub async fn purge(self: &Arc<Self>, id: DecisionId, set_aside: Option<Digest>) -> Result<bool> {
        self.with_cleaner(move |partition| {
            let log = partition.log();
            let may_keep_more =
                log.set_aside().is_some_and(|own| !own.segments.is_empty() && Some(own.digest()) != set_aside);
            if partition.journal().done != id || may_keep_more {
                return Err(PartitionError::BeingCleaned { partition: partition.name().into() }.into());
            }
            partition.unlink_removed()?;
            Ok(!log.has_damaged_files()?)
        })
        .await
    }

    /// For the holder of the cleaner.
    pub(crate) fn unlink_removed(&self) -> weir_log::Result<()> {
        // The leader may never have had the records that are only hidden here.
        let log = self.log();
        let start = log.start_offset();
        if log.segments().first().is_some_and(|first| first.base_offset < start) {
            let gone = std::iter::once(Offset(0)..start).collect();
            Decision { gone, ..Decision::to_keep(log) }.carry_out(log)?;
        }
        log.purge_deleted()
    }

    /// Frees what it keeps for `undo` or an earlier one, unless its cleaner is busy. This blocks on the disk.
    pub fn discard_set_aside_if_idle(&self, undo: UndoId) {
        if self.log().set_aside().is_some_and(|list| list.undo <= undo)
            && let Some(_cleaner) = self.try_lock_cleaner()
            && let Err(error) = self.discard_set_aside(undo)
        {
            tracing::debug!("{} still keeps records for an undo: {error}", self.name());
        }
    }

    /// The same for the holder of the cleaner.
    pub fn discard_set_aside(&self, undo: UndoId) -> Result<()> {
        // A decision that it has yet to apply may be the one that restores them.
        if self.is_open() && !self.has_pending_decision() {
            self.log().discard_set_aside(undo)?;
            self.state.notify();
        }
        Ok(())
    }
}
