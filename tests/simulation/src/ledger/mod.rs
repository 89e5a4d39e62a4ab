//! What the cluster has acknowledged or shown, and what that lets it show next. A broken promise panics.
//!
//! A request that fails or is never answered may still take effect, at any later time.

mod consumers;
mod orders;
mod reads;
mod tests;
mod transactions;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use weir_log::{Offset, Timestamp};

pub use reads::Read;
pub use transactions::{CommittedRead, SHARED_KEY, TRANSACTED};

use crate::trace::Trace;
use consumers::Consumer;
use orders::Orders;
use reads::Shown;
use transactions::Transactions;

pub const RETENTION: Duration = Duration::from_secs(4);
pub const TOMBSTONE_RETENTION: Duration = Duration::from_secs(1);

/// Compacted under a script that states versions, and each record's key as its subject.
pub const VERSIONED: &str = "versioned";
/// Has plain retention, and no policy.
pub const AGED: &str = "aged";

pub const PARTITIONS: [PartitionId; 3] = [PartitionId(VERSIONED, 0), PartitionId(VERSIONED, 1), PartitionId(AGED, 0)];

/// A key's partition is its remainder by two.
pub const KEYS: u8 = 6;

/// A topic's name and a partition's number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PartitionId(pub &'static str, pub u32);

impl fmt::Display for PartitionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.0, self.1)
    }
}

/// Tells a record from every other, in the order of their making.
pub type Number = usize;

#[derive(Clone, Copy, Debug)]
pub struct Record {
    pub number: Number,
    pub partition: PartitionId,
    pub key: u8,
    /// No two records have the same.
    pub version: usize,
    pub is_tombstone: bool,
    pub timestamp: Timestamp,
}

#[derive(Debug)]
struct Entry {
    record: Record,
    /// Known once the record is acknowledged or read, and so committed.
    offset: Option<Offset>,
    /// Its producer was told that nothing was done.
    is_refused: bool,
    may_be_erased: bool,
    /// It was in the log under a hold that still stands.
    is_held: bool,
    /// How many records had been made when it was first missed.
    gone_before: Option<Number>,
}

#[derive(Default)]
struct PartitionLedger {
    numbers: BTreeMap<Offset, Number>,
    /// The furthest that anyone has asked to trim.
    trimmed_to: Offset,
    shown: Shown,
    consumer: Consumer,
}

pub struct Ledger {
    trace: Arc<Trace>,
    most_skew: Duration,
    entries: Vec<Entry>,
    partitions: BTreeMap<PartitionId, PartitionLedger>,
    orders: Orders,
    pub transactions: Transactions,
}

impl Ledger {
    pub fn new(trace: Arc<Trace>, most_skew: Duration) -> Self {
        let partitions = PARTITIONS.map(|partition| (partition, PartitionLedger::default())).into();
        Self {
            trace,
            most_skew,
            entries: Vec::new(),
            partitions,
            orders: Orders::default(),
            transactions: Transactions::default(),
        }
    }

    /// Makes up a record that is about to be sent.
    pub fn make_record(&mut self, rng: &mut Rng, partition: PartitionId, timestamp: Timestamp) -> Record {
        let number = self.entries.len();
        let key = rng.u8(..KEYS / 2) * 2 + partition.1 as u8;
        // Some arrive after a higher version of their key.
        let lateness = if rng.u8(..4) == 0 { rng.usize(..30) } else { 0 };
        let version = number.saturating_sub(lateness) * 10_000 + number;
        let record = Record { number, partition, key, version, is_tombstone: rng.u8(..4) == 0, timestamp };
        let has_subject = partition.0 == VERSIONED;
        self.entries.push(Entry {
            record,
            offset: None,
            is_refused: false,
            may_be_erased: has_subject && self.orders.is_being_erased(key),
            is_held: has_subject && self.orders.is_held(key),
            gone_before: None,
        });
        record
    }

    /// Notes that a record was acknowledged at `offset`, or read there.
    pub fn place(&mut self, partition: PartitionId, offset: Offset, number: Number) {
        let known = *self.partition(partition).numbers.entry(offset).or_insert(number);
        assert_eq!(known, number, "offset {offset} of {partition} has had two records");
        let entry = &mut self.entries[number];
        assert_eq!(entry.record.partition, partition, "record {number} is in the wrong partition");
        assert_eq!(*entry.offset.get_or_insert(offset), offset, "record {number} is in {partition} twice");
        assert!(!entry.is_refused, "record {number} was refused, and is at offset {offset} of {partition}");
    }

    pub fn note_refused(&mut self, number: Number) {
        let entry = &mut self.entries[number];
        assert_eq!(entry.offset, None, "record {number} was refused, and is in {}", entry.record.partition);
        entry.is_refused = true;
    }

    pub fn begin_trim(&mut self, partition: PartitionId, offset: Offset) {
        let ledger = self.partition(partition);
        ledger.trimmed_to = ledger.trimmed_to.max(offset);
    }

    pub fn record(&self, number: Number) -> Record {
        self.entries[number].record
    }

    /// The offset after the last record that is known to be committed.
    pub fn committed_end(&self, partition: PartitionId) -> Offset {
        self.partitions[&partition].numbers.last_key_value().map_or(Offset(0), |(&offset, _)| offset + 1)
    }

    fn partition(&mut self, partition: PartitionId) -> &mut PartitionLedger {
        self.partitions.get_mut(&partition).expect("every partition has a ledger")
    }
}
