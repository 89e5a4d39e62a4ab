//! An operator who makes a wrong change, and undoes it some steps later.

use std::collections::BTreeSet;
use std::sync::Arc;

use weir_log::Size;

use super::ledger::Mistake;
use super::world::{Kind, World};
use crate::*;

impl World {
    pub async fn err_or_undo(&mut self, broker: &Arc<Broker>, topic: &Arc<Topic>) -> (&'static str, Result<()>) {
        // A change that has failed may yet be found stored, and one that is made meanwhile would have the topic wait.
        match topic.rules().undo.open {
            Some(_) => ("undo", self.undo(broker, topic).await),
            // What a hurt broker has removed by the right rules may not have been seen yet.
            None if self.topic.mistake.is_none() && !self.is_hurt => ("err", self.err(broker).await),
            None => ("undo", Ok(())),
        }
    }

    async fn err(&mut self, broker: &Arc<Broker>) -> Result<()> {
        let wrong: &[(&str, &str)] = match self.kind {
            Kind::Scripted if self.rng.bool() => &[("weir.policy", "wrong")],
            Kind::Aged if self.rng.bool() => &[("cleanup.policy", "compact")],
            Kind::Aged => &[("retention.ms", "1")],
            _ => &[("cleanup.policy", "compact,delete"), ("retention.ms", "1")],
        };
        self.topic.mistake = Some(Mistake::default());
        for partition in self.topic.partitions.values_mut() {
            partition.explained.clear();
            partition.entries.values_mut().for_each(|entry| entry.due = None);
        }
        let config = wrong.iter().map(|&(name, value)| (name.into(), Some(value.into()))).collect();
        broker.admin().alter("t", TopicChange { config, ..TopicChange::default() }).await.map(drop)
    }

    /// No pass can have run since, so all that was there is back, dead or alive.
    async fn undo(&mut self, broker: &Arc<Broker>, topic: &Arc<Topic>) -> Result<()> {
        let report = broker.cleaning().undo.undo("t", "operator", UndoRights::Broker, None).await?;
        // A fault may keep the earlier policy from being checked against the holds.
        assert!(!report.waits || self.disk.struck().is_some() || self.is_hurt);
        if report.records > 0 {
            self.count("undos that restore records");
        }
        let may_be_partial = self.topic.mistake.as_ref().is_some_and(|mistake| mistake.may_be_partial);
        if may_be_partial || self.disk.struck().is_some() || self.is_hurt {
            return Ok(());
        }
        assert!(!report.status.partial);
        self.disk.set_trap(None);
        for partition in topic.open_partitions() {
            let mut stored = BTreeSet::new();
            let all = ReadLimits { records: usize::MAX, size: Size(u64::MAX) };
            topic.read(&partition, Position::Earliest, all, |record| stored.extend([record.offset])).unwrap();
            let ledger = &self.topic.partitions[&partition.index()];
            for (&offset, entry) in
                ledger.entries.range(ledger.trimmed_to..).filter(|(_, entry)| !entry.is_gone && !entry.is_lost)
            {
                let is_erased = self.topic.erased_to.get(&entry.record.key).is_some_and(|&end| offset < end);
                assert!(is_erased || stored.contains(&offset), "offset {offset} has not been restored");
            }
        }
        Ok(())
    }

    /// Holds the topic to its rules again, once it is certain to have them back.
    pub fn notice_undo(&mut self, topic: &Topic, is_settled: bool) {
        let is_certain = is_settled || self.topic.mistake.as_ref().is_some_and(|mistake| mistake.was_seen);
        match (&mut self.topic.mistake, topic.rules().undo.open) {
            (Some(mistake), Some(_)) => mistake.was_seen = true,
            (Some(mistake), None) if is_certain && !topic.rules().undo.waits => {
                self.topic.forgives_losses |= mistake.may_be_partial;
                self.topic.mistake = None;
            }
            _ => {}
        }
    }
}
