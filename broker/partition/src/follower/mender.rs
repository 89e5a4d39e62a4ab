//! Replaces what a follower has lost or cannot read, by copying its leader's log again from there.

use std::time::Duration;

use tokio::time::sleep;
use weir_base::simulation::reach;
use weir_base::{ErrorKind, Result};
use weir_log::Offset;

use super::replica::{Heard, RETRY, Replica, is_leader_away};
use crate::journal::{DecisionId, Journal};
use crate::{CheckRequest, Partition, PartitionError};

/// How long it waits after the leader's copy has failed its check. Each check may read the whole log.
const REST: Duration = Duration::from_secs(30);

#[derive(Clone, Copy)]
pub struct Mender<'a>(pub &'a Replica);

impl Mender<'_> {
    pub async fn run(self) -> ! {
        let Replica { partition, leader, .. } = self.0;
        let mut last_cause = None;
        loop {
            let sound_below = partition.state.wait_for(|_| partition.log().sound_below()).await;
            match self.copy_again_from(sound_below).await {
                Ok(()) => last_cause = None,
                Err(error) if is_leader_away(&error) || error.kind() == ErrorKind::Interrupted => sleep(RETRY).await,
                Err(error) => {
                    let cause = Some(error.to_string());
                    if cause != last_cause {
                        tracing::error!("cannot mend {} from broker {leader}: {error}", partition.name());
                        last_cause = cause;
                    }
                    sleep(REST).await;
                }
            }
        }
    }

    /// Cuts off the segment that has `offset` and all later ones, once the leader has checked its copy of them.
    pub async fn copy_again_from(self, offset: Offset) -> Result<()> {
        let Replica { partition, link, leader, epoch, config, .. } = self.0;
        let was_damaged = partition.log().sound_below().is_some();
        let base = partition.with_cleaner(move |partition| base_of_segment_with(partition, offset)).await;
        let from = base.unwrap_or_default();
        link.check(CheckRequest { epoch: *epoch, follower: config.session, from }).await?;
        if !link.is_out_of_sync(*epoch).await? {
            return Err(PartitionError::StillInSync.into());
        }
        let leader = *leader;
        let cut = move |partition: &Partition| {
            // A decision or a truncation has taken the damage away, so the leader may be counting on this log again.
            if was_damaged && partition.log().sound_below().is_none() {
                return Ok(());
            }
            let name = partition.name();
            tracing::warn!("copying {name} again from offset {from}, which broker {leader} has found sound");
            reach("replicas copied again");
            // What is copied next has been through decisions that the rest may not have.
            partition.write_journal(Journal::at(DecisionId::MIXED))?;
            let log = partition.log();
            log.remove_damaged_files(from)?;
            Ok(base.map_or_else(|| log.restart_at(Offset(0)), |base| log.truncate(base))?)
        };
        self.0.rewrite(cut).await?;
        self.0.heard.set(Heard::default());
        Ok(())
    }
}

/// `None` if that is the first, or `offset` is before it.
fn base_of_segment_with(partition: &Partition, offset: Offset) -> Option<Offset> {
    partition.log().segments().iter().skip(1).map(|segment| segment.base_offset).rfind(|&base| base <= offset)
}
