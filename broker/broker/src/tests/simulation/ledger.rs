//! What the broker has acknowledged or shown, and what that lets it show next.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use weir_log::{Offset, Timestamp};

pub const TOMBSTONE_RETENTION: Duration = Duration::from_hours(2);
pub const RETENTION: Duration = Duration::from_hours(5);

/// A record. Its number is in a header, and in its value if it has one.
#[derive(Clone, Debug)]
pub struct Sent {
    pub number: u32,
    pub key: u8,
    pub is_tombstone: bool,
    pub at: Timestamp,
}

impl Sent {
    /// How its value starts. No flipped bit makes another record's.
    pub fn mark(&self) -> String {
        format!("<{0} {0}>", self.number)
    }
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub record: Sent,
    pub is_gone: bool,
    /// A repair has said that it gave the record up.
    pub is_lost: bool,
    /// It was missing when last looked for, if only under a wrong rule. A hold that is placed since cannot keep it.
    pub was_missing: bool,
    /// From when a pass must find the tombstone spent.
    pub due: Option<Timestamp>,
}

impl Entry {
    /// Stops expecting the tombstone to go by a set time, since its clock may have started over.
    pub fn lift_deadline(&mut self) {
        if self.due.is_some() {
            self.due = Some(Timestamp::FOREVER);
        }
    }
}

#[derive(Debug, Default)]
pub struct PartitionLedger {
    pub entries: BTreeMap<Offset, Entry>,
    pub end: Offset,
    /// Under `flush.messages = -1`, a power cut may take the records from here on.
    pub synced_end: Offset,
    pub may_have_lost_tail: bool,
    /// The furthest that anyone has asked to trim.
    pub trimmed_to: Offset,
    /// Where a trim was acknowledged to have left the log's start, or less.
    pub trimmed_for_good: Offset,
    /// Offsets whose removal `explain` has to remember.
    pub explained: BTreeSet<Offset>,
}

/// One topic, from its creation to its deletion.
#[derive(Debug, Default)]
pub struct TopicLedger {
    pub partitions: BTreeMap<u32, PartitionLedger>,
    /// Records that were sent, and have not been seen yet.
    pub unplaced: BTreeMap<u32, Sent>,
    /// For each key, the offset below which someone has asked to erase it.
    pub erased_to: BTreeMap<u8, Offset>,
    /// The erasures that were acknowledged, and whether each has been seen complete.
    pub erasures: BTreeMap<u64, (u8, Offset, bool)>,
    /// Settings, holds and committed offsets.
    pub values: BTreeMap<String, Register>,
    /// Set from when a wrong rule is tried until it is known to be undone.
    pub mistake: Option<Mistake>,
    /// An undo has just ended that a full disk may have kept from restoring everything.
    pub forgives_losses: bool,
}

/// A wrong rule, under which any record may be missing for now.
#[derive(Debug, Default)]
pub struct Mistake {
    /// The disk has been full since.
    pub may_be_partial: bool,
    /// The broker has shown that it has the rule.
    pub was_seen: bool,
}

/// The values that something may have: the last that was acknowledged, and any that were tried since.
#[derive(Debug)]
pub struct Register(BTreeSet<Option<i64>>);

impl Default for Register {
    fn default() -> Self {
        Self([None].into())
    }
}

impl Register {
    pub fn note(&mut self, value: Option<i64>, is_acknowledged: bool) {
        self.0.retain(|_| !is_acknowledged);
        self.0.insert(value);
    }

    /// A restart settles all doubt, and what is seen then must last.
    #[track_caller]
    pub fn see(&mut self, name: &str, value: Option<i64>, is_settled: bool) {
        assert!(self.0.contains(&value), "{name} is {value:?}, and should be one of {:?}", self.0);
        self.note(value, is_settled);
    }
}

impl TopicLedger {
    /// Completed erasures and started clocks, which a crash must not take back.
    pub fn milestones(&self) -> usize {
        let clocks = self.partitions.values().flat_map(|it| it.entries.values()).filter(|entry| entry.due.is_some());
        self.erasures.values().filter(|(.., is_complete)| *is_complete).count() + clocks.count()
    }

    pub fn place(&mut self, partition: u32, offset: Offset, number: u32) {
        let ledger = self.partitions.entry(partition).or_default();
        if let Some(entry) = ledger.entries.get(&offset) {
            return assert_eq!(entry.record.number, number, "offset {offset} was used again");
        }
        assert!(offset >= ledger.end, "offset {offset} was used after the log had reached {}", ledger.end);
        let record = self.unplaced.remove(&number).unwrap_or_else(|| panic!("record {number} was written twice"));
        ledger.entries.insert(offset, Entry { record, is_gone: false, is_lost: false, was_missing: false, due: None });
    }

    /// Checks all that a partition has to show: each record's offset and number, and its end.
    pub fn see(
        &mut self,
        partition: u32,
        records: &BTreeMap<Offset, u32>,
        end: Offset,
        compacts: bool,
        now: Timestamp,
    ) {
        let ledger = self.partitions.entry(partition).or_default();
        if std::mem::take(&mut ledger.may_have_lost_tail) && end >= ledger.synced_end {
            ledger.entries.split_off(&end);
            ledger.end = ledger.end.min(end);
        }
        records.iter().for_each(|(&offset, &number)| self.place(partition, offset, number));
        let ledger = self.partitions.get_mut(&partition).unwrap();
        assert!(end >= ledger.end && ledger.entries.keys().all(|&offset| offset < end), "the end fell to {end}");
        ledger.end = end;

        for (&offset, entry) in ledger.entries.iter_mut() {
            let is_there = records.contains_key(&offset);
            let key = entry.record.key;
            let is_erased =
                self.erasures.values().any(|&(erased, end, is_complete)| is_complete && erased == key && offset < end);
            assert!(!is_there || !is_erased, "offset {offset} was erased, and is back");
            assert!(!is_there || offset >= ledger.trimmed_for_good, "offset {offset} was trimmed, and is back");
            assert!(!is_there || !entry.is_gone, "offset {offset} came back");
            entry.is_lost |= self.forgives_losses && !is_there;
            let is_held = self.values.get(&format!("hold {key}")).is_some_and(|hold| !hold.0.contains(&None));
            let is_excused = entry.is_lost || entry.was_missing;
            assert!(is_there || !is_held || is_excused, "the held record at offset {offset} is gone");
            entry.was_missing = !is_there;
        }
        if self.mistake.is_some() {
            return;
        }

        // For each key, whether its newest record has been removed.
        let mut is_deleted: BTreeMap<u8, bool> = BTreeMap::new();
        for (&offset, entry) in ledger.entries.iter_mut().rev() {
            let (Sent { key, is_tombstone, at, .. }, is_there) = (entry.record.clone(), records.contains_key(&offset));
            if is_there {
                assert!(!compacts || is_deleted.get(&key) != Some(&true), "key {key} fell back to offset {offset}");
            } else if !entry.is_lost {
                let is_dead = offset < ledger.trimmed_to
                    || self.erased_to.get(&key).is_some_and(|&end| offset < end)
                    || compacts && (is_deleted.contains_key(&key) || is_tombstone && at + TOMBSTONE_RETENTION <= now)
                    || !compacts && at + RETENTION < now;
                assert!(is_dead, "the live record at offset {offset} of partition {partition} is gone: {entry:?}");
            }
            entry.is_gone = !is_there;
            is_deleted.entry(key).or_insert(!is_there && !entry.is_lost);
        }
    }
}
