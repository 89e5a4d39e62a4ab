//! Checks the policy's answer: what a consumer of the current view ends with, and what a lookup finds.
//!
//! A key that has ever been held or erased is left out, since the guarantee does not cover such records.

use std::collections::BTreeMap;

use weir_log::{LeaderEpoch, Offset};

use super::{Entry, Ledger, Number, PartitionId, Read};

/// Follows a partition from one leader to the next, and applies what it is served.
#[derive(Default)]
pub struct Consumer {
    pub next: Offset,
    latest_epoch: LeaderEpoch,
    last_of_key: BTreeMap<u8, Number>,
}

/// The highest version of a key that was acknowledged when a lookup was sent.
pub struct LookupRequest(Option<Number>);

impl Ledger {
    pub fn consumer(&mut self, partition: PartitionId) -> &mut Consumer {
        &mut self.partition(partition).consumer
    }

    /// The consumer has been `served` these records up to `next`, at the moment at which the leader had `stored`.
    pub fn check_consumed(&mut self, stored: &Read, served: &[Number], next: Offset) {
        let keys = Vec::from_iter(served.iter().map(|&number| (self.record(number).key, number)));
        let consumer = self.consumer(stored.partition);
        let asked = consumer.next..next.max(consumer.next);
        consumer.last_of_key.extend(keys);
        consumer.next = asked.end;
        consumer.latest_epoch = consumer.latest_epoch.max(stored.epoch);
        let is_at_end = consumer.next == stored.high_watermark && consumer.latest_epoch == stored.epoch;
        let applied = consumer.last_of_key.clone();
        if stored.records.range(asked).count() > served.len() {
            self.trace.count("fetches that leave records out");
        }

        let mut by_version = Vec::from_iter(stored.records.values().map(|&number| self.record(number)));
        by_version.sort_by_key(|record| record.version);
        let tops = BTreeMap::from_iter(by_version.iter().map(|record| (record.key, record.number)));
        for (key, top) in tops.into_iter().filter(|&(key, _)| is_at_end && !self.orders.was_ever_ordered(key)) {
            assert_eq!(applied.get(&key), Some(&top), "a consumer does not end on the top of key {key} in {stored:?}");
        }
    }

    pub fn begin_lookup(&self, key: u8) -> LookupRequest {
        let acknowledged = self.of_key(key).filter(|entry| entry.offset.is_some());
        LookupRequest(acknowledged.max_by_key(|entry| entry.record.version).map(|entry| entry.record.number))
    }

    /// A lookup finds that version or a higher one, unless something may have deleted the key.
    pub fn check_lookup(&mut self, key: u8, request: &LookupRequest, found: Option<Number>) {
        let Some(known) = request.0.map(|number| self.record(number)) else { return };
        let was_trimmed = self.partitions[&known.partition].trimmed_to > Offset(0);
        let may_be_deleted = self.of_key(key).any(|it| it.record.is_tombstone && it.record.version >= known.version);
        if !may_be_deleted && !was_trimmed && !self.orders.was_ever_ordered(key) {
            let found = found.map(|number| self.record(number));
            assert!(found.is_some_and(|it| it.version >= known.version), "a lookup finds {found:?} after {known:?}");
            self.trace.count("lookups checked");
        }
    }

    fn of_key(&self, key: u8) -> impl Iterator<Item = &Entry> {
        let partition = Self::partition_of(key);
        self.entries.iter().filter(move |entry| entry.record.partition == partition && entry.record.key == key)
    }
}
