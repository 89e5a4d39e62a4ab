//! Checks what a leader shows of a partition.
//!
//! A deposed leader that has yet to hear of it serves old records, so a read is held only to what was shown in its
//! own epoch or an earlier one.

use std::collections::BTreeMap;

use weir_log::{LeaderEpoch, Offset, Timestamp};

use super::{AGED, Entry, Ledger, Number, PartitionId, RETENTION, Record, TOMBSTONE_RETENTION, VERSIONED};
use crate::world::TICK;

/// All of a partition, as its leader had it at one moment.
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Read {
    pub partition: PartitionId,
    pub epoch: LeaderEpoch,
    pub start: Offset,
    pub high_watermark: Offset,
    pub records: BTreeMap<Offset, Number>,
    /// The leader has stored a decision that it has yet to apply.
    pub has_pending_decision: bool,
}

/// The last read in each epoch.
pub type Shown = BTreeMap<LeaderEpoch, Read>;

impl Ledger {
    pub fn check_read(&mut self, read: Read, now: Timestamp) {
        self.trace.hash(&read);
        let Read { partition, epoch, .. } = read;
        if self.partitions[&partition].shown.get(&epoch) != Some(&read) {
            tracing::debug!("{read:?}");
            read.records.iter().for_each(|(&offset, &number)| self.place(partition, offset, number));
            self.check_nothing_is_back(&read);
        }
        self.check_missing_records(&read, now);
        if partition.0 == VERSIONED {
            self.note_held_records(&read);
        }
        self.partition(partition).shown.insert(epoch, read);
    }

    fn check_nothing_is_back(&self, read: &Read) {
        let Read { partition, epoch, high_watermark, .. } = *read;
        let shown = &self.partitions[&partition].shown;
        if shown.keys().any(|&other| other > epoch) {
            self.trace.count("reads from a deposed leader");
        }
        for earlier in shown.range(..=epoch).map(|(_, earlier)| earlier) {
            let before = earlier.high_watermark;
            assert!(
                high_watermark >= before,
                "the high watermark of {partition} fell from {before} to {high_watermark}"
            );
            let mut offsets = read.records.range(..before).map(|(offset, _)| offset);
            if let Some(back) = offsets.find(|offset| !earlier.records.contains_key(offset)) {
                panic!(
                    "offset {back} of {partition} was gone in epoch {}, and is back in epoch {epoch}",
                    earlier.epoch
                );
            }
        }
    }

    fn check_missing_records(&mut self, read: &Read, now: Timestamp) {
        let partition = read.partition;
        let committed = self.partitions[&partition].numbers.range(..read.high_watermark);
        let missing = Vec::from_iter(committed.filter(|(offset, _)| !read.records.contains_key(offset)));
        let mut newly_gone = Vec::new();
        for (&offset, &number) in missing {
            let entry = &self.entries[number];
            assert!(!entry.is_held, "the held record at offset {offset} of {partition} is gone: {entry:?}");
            self.check_key_stays_deleted(entry, read);
            if entry.gone_before.is_none() {
                assert!(self.may_be_gone(entry, read, now), "offset {offset} of {partition} is lost: {entry:?}");
                newly_gone.push(number);
            }
        }
        let made = self.entries.len();
        for number in newly_gone {
            self.trace.count("records removed");
            self.entries[number].gone_before = Some(made);
        }
    }

    fn may_be_gone(&self, entry: &Entry, read: &Read, now: Timestamp) -> bool {
        let record = &entry.record;
        // The most that a broker can take for the time that has passed since the record was made.
        let age = now.since(record.timestamp) + self.most_skew * 2 + TICK;
        if self.may_be_ordered_away(entry) {
            return true;
        }
        if record.partition.0 == AGED {
            return age >= RETENTION;
        }
        let may_have_superseded_it = |other: &Entry| {
            let may_be_committed = match other.offset {
                Some(offset) => offset < read.high_watermark,
                // A record that nobody has seen can only have come and gone.
                None => !other.is_refused && (other.record.is_tombstone || self.may_be_ordered_away(other)),
            };
            // A record that arrives after a higher version has gone is simply new.
            let may_have_met = other.gone_before.is_none_or(|made| record.number < made);
            outranks(&other.record, record) && may_be_committed && may_have_met
        };
        record.is_tombstone && age >= TOMBSTONE_RETENTION || self.entries.iter().any(may_have_superseded_it)
    }

    /// Whether an erasure or a trim may cover it.
    fn may_be_ordered_away(&self, entry: &Entry) -> bool {
        let trimmed_to = self.partitions[&entry.record.partition].trimmed_to;
        entry.may_be_erased || entry.offset.unwrap_or(Offset(0)) < trimmed_to
    }

    /// A tombstone must outlast the earlier records that it hides, unless a higher version hides them too.
    fn check_key_stays_deleted(&self, missing: &Entry, read: &Read) {
        let tombstone = &missing.record;
        if !tombstone.is_tombstone || tombstone.partition.0 != VERSIONED || self.may_be_ordered_away(missing) {
            return;
        }
        let present = read.records.values().map(|&number| &self.entries[number]);
        let top = present.filter(|entry| entry.record.key == tombstone.key).max_by_key(|entry| entry.record.version);
        if let Some(top) = top {
            let is_uncovered = outranks(tombstone, &top.record) && top.offset < missing.offset;
            assert!(!is_uncovered || self.may_be_ordered_away(top), "{missing:?} is gone, and has uncovered {top:?}");
        }
    }

    /// A removal from before a hold may still show later, on a deposed leader or one with a decision pending.
    fn note_held_records(&mut self, read: &Read) {
        for &number in read.records.values().filter(|_| !read.has_pending_decision) {
            let record = self.entries[number].record;
            if self.orders.held_from(record.key).is_some_and(|epoch| epoch <= read.epoch) {
                self.entries[number].is_held = true;
            }
        }
        let present = || read.records.values().map(|&number| &self.entries[number]);
        if present().any(|held| held.is_held && present().any(|other| outranks(&other.record, &held.record))) {
            self.trace.count("reads of a dead record under a hold");
        }
    }
}

fn outranks(one: &Record, other: &Record) -> bool {
    one.partition == other.partition && one.key == other.key && one.version > other.version
}
