//! What the broker lends a pass.

use std::collections::BTreeMap;

use weir_log::batch::Flaw;
use weir_log::partition::Staged;
use weir_log::{Batch, Damage, Log, Offset, Record, Size, UndoId};

use crate::readers::Announcement;
use crate::replicas::SizeLimit;
use crate::{
    CleanerConfig, Decision, Orders, PartitionName, PendingRemoval, Permit, Policy, Readers, Replicas, Result, Seed,
    Throttle, Trace, UndoStep,
};

/// A change to a topic's rules that can be undone.
#[derive(Clone, Copy)]
pub struct UndoWindow<'a> {
    /// Which change.
    pub id: UndoId,
    /// The policy from before it, if there was one and it loads. Only erasures need the two policies.
    pub earlier_policy: Option<&'a dyn Policy>,
    /// How records competed then.
    pub earlier_ranking: EarlierRanking,
    /// The policy that records have been removed by since.
    pub later_policy: Option<&'a dyn Policy>,
}

/// How records competed before a change.
#[derive(Clone, Copy)]
pub enum EarlierRanking {
    /// The topic was not compacted.
    None,
    /// As in Kafka.
    ByRecordKey,
    /// As the earlier policy says. If it no longer loads, no record is known to outrank another.
    ByPolicy,
}

/// All that a pass needs from the broker.
#[derive(Clone, Copy)]
pub struct Job<'a> {
    /// The log to clean.
    pub log: &'a Log,
    /// Its name, which the policy is told.
    pub partition: PartitionName<'a>,
    /// The topic's settings.
    pub config: &'a CleanerConfig,
    /// `None` for Kafka's rules.
    pub policy: Option<&'a dyn Policy>,
    /// The secret under which keys are hashed.
    pub seed: Seed,
    /// Each consumer group's committed offset in this partition.
    pub groups: &'a BTreeMap<String, Offset>,
    /// Stops the pass when revoked.
    pub permit: &'a Permit,
    /// The operators' holds and erasures.
    pub orders: &'a Orders,
    /// Takes the pass's account of itself.
    pub trace: &'a Trace,
    /// Holds the pass to a rate.
    pub throttle: &'a Throttle,
    /// The log's other copies, or [`NoFollowers`](crate::NoFollowers).
    pub replicas: &'a dyn Replicas,
    /// The log's readers.
    pub readers: &'a dyn Readers,
    /// Set while a change to the topic's rules can be undone.
    pub undo: Option<UndoWindow<'a>>,
}

impl<'a> Job<'a> {
    /// Tells the readers that records may go. This has to come before the pass looks at the log.
    pub(crate) fn announce(&self) -> Announcement<'a> {
        self.readers.expect(Some(PendingRemoval::unknown(self.log.decided_offset(), self.config)));
        Announcement(self.readers)
    }

    /// Closes the active segment, and gives the transactions in it a moment to end, since a pass stops at an open one.
    pub(crate) fn roll(&self) -> Result<()> {
        self.permit.commit(|| self.log.roll())?;
        self.replicas.await_transactions(self.log.end_offset(), self.permit);
        Ok(())
    }

    /// Notes bytes of log that have been read or written, and waits if they came too fast.
    pub(crate) fn pay_for(&self, size: Size) {
        self.throttle.pay(size, self.permit);
    }

    /// The records of a batch, paid for. `damage` says where a flaw in them is.
    pub(crate) fn read_records<'b>(
        &self,
        batch: &Batch<'b>,
        buffer: &'b mut Vec<u8>,
        damage: impl FnOnce(Flaw) -> Damage,
    ) -> Result<Vec<Record<'b>>> {
        self.permit.check()?;
        self.pay_for(batch.size());
        Ok(batch.records(buffer).and_then(Iterator::collect).map_err(damage)?)
    }

    /// Has the replicas agree on `decision`, and applies it here with the segments that were `staged` for it.
    /// No record leaves the log in any other way.
    pub(crate) fn commit(&self, mut decision: Decision, staged: Vec<Staged>, limit: SizeLimit) -> Result<()> {
        if let Some(undo) = self.undo.filter(|_| !decision.gone.is_empty()) {
            decision.undo = Some(UndoStep::SetAside(undo.id));
        }
        if decision.changes_nothing(self.log) {
            return self.permit.commit(|| decision.carry_out_with(self.log, staged));
        }
        self.replicas.await_turn(self.permit)?;
        self.permit.commit(|| {
            decision.assert_sound(self.log, &staged, limit);
            self.replicas.propose(decision.clone())?;
            decision.carry_out_with(self.log, staged).inspect_err(|_| self.readers.lose_track())?;
            self.readers.note_removed(&decision.gone);
            self.replicas.conclude()
        })
    }
}
