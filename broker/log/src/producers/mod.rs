//! What a partition remembers of idempotent producers, so that a retry is not written twice.
//!
//! Cleaning may remove every batch of a producer, so the state is stored whenever a segment closes,
//! and only batches after that point are read again at start.

mod snapshot;

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::disk::Document;
use crate::{Batch, Folder, Offset, Result, Timestamp};

/// Kafka's snapshot has room for one batch of each producer, and a retry may be of any of five.
const FILE: &str = "weir-producers";

/// How many batches a Kafka producer may have in flight.
const WINDOW: usize = 5;

/// Why a producer's batch does not follow its last one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "each message documents its variant")]
pub enum Misorder {
    #[error("producer {id} is at epoch {current}, and sent a batch of epoch {sent}; start a new producer")]
    Epoch { id: i64, sent: i16, current: i16 },
    #[error("producer {id} sent sequence number {sent} where {expected} is next; send the missing batches first")]
    Sequence { id: i64, sent: i32, expected: i32 },
}

/// A batch that a producer may send again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Written {
    pub sequence: i32,
    pub offsets: Range<Offset>,
    pub max_timestamp: Timestamp,
}

impl Written {
    fn len(&self) -> i64 {
        self.offsets.end - self.offsets.start
    }
}

/// Sequence numbers wrap to 0 after the largest 32-bit integer.
fn advance(sequence: i32, by: i64) -> i32 {
    (i64::from(sequence) + by).rem_euclid(1 << 31) as i32
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Producer {
    epoch: i16,
    /// By the broker's clock, so that one who sends old records is remembered too.
    seen_at: Timestamp,
    /// Oldest first.
    batches: VecDeque<Written>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Producers {
    /// The first offset that the stored state does not cover.
    next_offset: Offset,
    #[serde(rename = "producers")]
    by_id: BTreeMap<i64, Producer>,
    #[serde(skip)]
    has_files: bool,
    #[serde(skip)]
    expired_at: Timestamp,
}

impl Document for Producers {
    const VERSION: u32 = 1;
}

impl Producers {
    /// The stored state of a log that ends at `end`, if there is any.
    pub fn read(folder: &Folder, end: Offset, now: Timestamp) -> Result<Option<Self>> {
        let stored = Self::load_if_intact(folder, FILE)?.filter(|stored| stored.next_offset <= end);
        // What is ahead of the log would pass for true once the log had grown again.
        if stored.is_none() {
            folder.remove(FILE)?;
        }
        snapshot::remove_where(folder, |offset| offset > end)?;
        let stored = if stored.is_some() { stored } else { snapshot::read_newest(folder, now)? };
        Ok(stored.map(|stored| Self { has_files: true, ..stored }))
    }

    /// The first offset that the stored state does not cover.
    pub fn stored_to(&self) -> Offset {
        self.next_offset
    }

    /// Whether `batch` may come next. If it is a retry, where it was written.
    pub fn check(&self, batch: &Batch<'_>) -> Result<Option<Written>, Misorder> {
        let (id, epoch, sent) = (batch.producer_id(), batch.producer_epoch(), batch.base_sequence());
        let Some(producer) = self.by_id.get(&id) else { return Ok(None) };
        if epoch < producer.epoch {
            return Err(Misorder::Epoch { id, sent: epoch, current: producer.epoch });
        }
        let mut same_epoch = producer.batches.iter().filter(|_| epoch == producer.epoch);
        let is_retried = |old: &&Written| old.sequence == sent && old.len() == i64::from(batch.record_count());
        if let Some(written) = same_epoch.clone().find(is_retried) {
            return Ok(Some(written.clone()));
        }
        let expected = same_epoch.next_back().map_or(0, |last| advance(last.sequence, last.len()));
        if sent == expected { Ok(None) } else { Err(Misorder::Sequence { id, sent, expected }) }
    }

    /// Notes that `batch` is in the log.
    pub fn note(&mut self, batch: &Batch<'_>, now: Timestamp) {
        if batch.producer_id() < 0 {
            return;
        }
        let epoch = batch.producer_epoch();
        let new = || Producer { epoch, seen_at: now, batches: VecDeque::new() };
        let producer = self.by_id.entry(batch.producer_id()).or_insert_with(new);
        if producer.epoch != epoch {
            *producer = new();
        }
        if producer.batches.len() >= WINDOW {
            producer.batches.pop_front();
        }
        producer.seen_at = now;
        producer.batches.push_back(Written {
            sequence: batch.base_sequence(),
            offsets: batch.base_offset()..batch.next_offset(),
            max_timestamp: batch.max_timestamp(),
        });
    }

    /// Forgets those who have been silent for `after`, give or take a tenth of that.
    pub fn expire(&mut self, now: Timestamp, after: Duration) {
        if now.since(self.expired_at) >= after / 10 {
            self.by_id.retain(|_, producer| now.since(producer.seen_at) < after);
            self.expired_at = now;
        }
    }

    /// Forgets the batches that reach `offset`.
    pub fn forget_from(&mut self, offset: Offset) {
        self.by_id.retain(|_, producer| {
            producer.batches.retain(|batch| batch.offsets.end <= offset);
            !producer.batches.is_empty()
        });
    }

    pub fn export(&self) -> Vec<u8> {
        self.encode()
    }

    /// Takes the word of another replica for the batches below `end`, and stores the result.
    pub fn adopt(&mut self, folder: &Folder, exported: &[u8], end: Offset) -> Result<()> {
        let mut theirs = Self::decode(exported, &folder.path().join(FILE))?;
        theirs.forget_from(end);
        for (id, mut producer) in theirs.by_id {
            if let Some(own) = self.by_id.remove(&id) {
                if own.epoch == producer.epoch {
                    let mut all = Vec::from_iter(producer.batches.into_iter().chain(own.batches));
                    all.sort_by_key(|batch| batch.offsets.start);
                    all.dedup_by_key(|batch| batch.offsets.start);
                    producer.batches = all.split_off(all.len().saturating_sub(WINDOW)).into();
                } else if own.epoch > producer.epoch {
                    producer = own;
                }
            }
            self.by_id.insert(id, producer);
        }
        self.save(folder, end)
    }

    /// Durably stores the state of a log that ends at `end`, and is synced that far.
    pub fn save(&mut self, folder: &Folder, end: Offset) -> Result<()> {
        self.has_files |= !self.by_id.is_empty();
        if !self.has_files {
            return Ok(());
        }
        self.next_offset = end;
        snapshot::write(folder, self)?;
        self.store(folder, FILE)?;
        snapshot::remove_where(folder, |offset| offset != end)
    }
}
