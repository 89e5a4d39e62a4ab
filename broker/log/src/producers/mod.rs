//! What a partition remembers of idempotent producers, so that a retry is not written twice.
//!
//! Cleaning may remove every batch of a producer, so the state is stored whenever a segment closes,
//! and only batches after that point are read again at start. Where there are many producers, a roll stores only those
//! that have written since all were last stored.

mod snapshot;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::disk::Document;
use crate::transactions::OpenTransactions;
use crate::{
    Batch, Folder, Misorder, Offset, OpenTransaction, ProducerIdAndEpoch, Result, Timestamp, TransactionMarker,
    TransactionNumber,
};

/// Kafka's snapshot has room for one batch of each producer, and a retry may be of any of five.
const FILE: &str = "weir-producers";

const RECENT_FILE: &str = "weir-producers-recent";

/// Fewer producers than this are always stored together.
const MANY: usize = 1000;

/// How many batches a Kafka producer may have in flight.
const WINDOW: usize = 5;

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
    /// A marker has raised its epoch, and it has sent nothing since.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    starts_over: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    last_marker: Option<LastMarker>,
}

/// Its transactions up to this `number` have had their markers, below the offset `end`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct LastMarker {
    number: TransactionNumber,
    end: Offset,
}

impl Producer {
    fn new(epoch: i16, seen_at: Timestamp) -> Self {
        Self { epoch, seen_at, batches: VecDeque::new(), starts_over: false, last_marker: None }
    }

    /// The sequence number of its next batch, if that is known.
    fn next_sequence(&self) -> Option<i32> {
        self.batches.back().map(|last| advance(last.sequence, last.len())).or(self.starts_over.then_some(0))
    }

    /// Whether the transaction with this `number` has had its marker.
    fn marker_for(&self, number: TransactionNumber) -> Option<LastMarker> {
        self.last_marker.filter(|last| !number.is_after(last.number))
    }
}

/// What a partition knows of one producer.
#[derive(Clone, Debug)]
pub struct ProducerState {
    /// Which one.
    pub producer: ProducerIdAndEpoch,
    /// The offsets of its last batch in this epoch.
    pub last_batch: Option<Range<Offset>>,
    /// The sequence number of that batch's last record.
    pub last_sequence: Option<i32>,
    /// That batch's largest timestamp, or else when the producer last had a marker.
    pub last_timestamp: Timestamp,
    /// The number of its last marker.
    pub last_marker: Option<TransactionNumber>,
    /// Where its open transaction starts.
    pub open_from: Option<Offset>,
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
    /// What has happened since all were stored, if there were many then and none has been taken back since.
    #[serde(skip)]
    since_stored: Option<SinceStored>,
}

#[derive(Debug, Default)]
struct SinceStored {
    /// Where the log ended then.
    offset: Offset,
    changed: BTreeSet<i64>,
    /// How many producers have been written to the file of recent ones, over all its versions.
    written: usize,
}

/// The producers that have written since all were stored.
#[derive(Serialize, Deserialize)]
struct Recent {
    /// The offsets that it adds to the stored state.
    offsets: Range<Offset>,
    producers: BTreeMap<i64, Producer>,
}

impl Document for Recent {
    const VERSION: u32 = 1;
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
        let mut stored = stored.map(|stored| Self { has_files: true, ..stored });
        if let Some(stored) = stored.as_mut().filter(|stored| stored.by_id.len() >= MANY) {
            stored.add_recent(folder, end)?;
        }
        Ok(stored)
    }

    fn add_recent(&mut self, folder: &Folder, end: Offset) -> Result<()> {
        let since = self.since_stored.insert(SinceStored { offset: self.next_offset, ..SinceStored::default() });
        let fits = |recent: &Recent| recent.offsets.start == since.offset && recent.offsets.end <= end;
        let Some(recent) = Recent::load_if_intact(folder, RECENT_FILE)?.filter(fits) else {
            return folder.remove(RECENT_FILE);
        };
        since.changed.extend(recent.producers.keys());
        self.by_id.extend(recent.producers);
        self.next_offset = recent.offsets.end;
        Ok(())
    }

    /// The first offset that the stored state does not cover.
    pub fn stored_to(&self) -> Offset {
        self.next_offset
    }

    /// Whether `batch` may come next. If it is a retry, where it was written.
    pub fn check(&self, batch: &Batch<'_>) -> Result<Option<Written>, Misorder> {
        let id = batch.producer_id();
        let epoch = batch.producer_epoch();
        let sent = batch.base_sequence();
        let Some(producer) = self.by_id.get(&id) else { return Ok(None) };
        if epoch < producer.epoch {
            return Err(Misorder::Epoch { id, sent: epoch, current: producer.epoch });
        }
        let mut same_epoch = producer.batches.iter().filter(|_| epoch == producer.epoch);
        let is_retried = |old: &&Written| old.sequence == sent && old.len() == i64::from(batch.record_count());
        if let Some(written) = same_epoch.find(is_retried) {
            return Ok(Some(written.clone()));
        }
        let expected = if epoch == producer.epoch { producer.next_sequence().unwrap_or(sent) } else { 0 };
        if sent == expected { Ok(None) } else { Err(Misorder::Sequence { id, sent, expected }) }
    }

    /// Whether `batch` fits its producer's `open` transaction, or may open the one that the partition is `enrolled` in.
    ///
    /// A batch that came after its transaction's marker would open one that nobody ends.
    pub fn check_transaction(
        &self,
        batch: &Batch<'_>,
        open: Option<OpenTransaction>,
        enrolled: Option<TransactionNumber>,
    ) -> Result<(), Misorder> {
        let id = batch.producer_id();
        let has_ended = |number| self.by_id.get(&id).is_some_and(|producer| producer.marker_for(number).is_some());
        match (batch.is_transactional(), open, enrolled) {
            (false, None, _) => Ok(()),
            (true, _, Some(number)) if has_ended(number) => Err(Misorder::Ended { id }),
            (true, Some(open), _) if open.producer == batch.producer() => Ok(()),
            (_, Some(_), _) => Err(Misorder::InTransaction { id }),
            (true, None, Some(_)) => Ok(()),
            (true, None, None) => Err(Misorder::Unconfirmed { id }),
        }
    }

    /// If the log has had `marker`, an offset by which it had.
    pub fn check_marker(&self, marker: &TransactionMarker) -> Option<Written> {
        let LastMarker { end, .. } = self.by_id.get(&marker.producer.id)?.marker_for(marker.number)?;
        Some(Written { sequence: -1, offsets: end..end, max_timestamp: Timestamp::NONE })
    }

    pub fn knows_sequence_of(&self, sender: ProducerIdAndEpoch) -> bool {
        self.by_id.get(&sender.id).is_some_and(|known| known.epoch != sender.epoch || known.next_sequence().is_some())
    }

    pub fn last_marker_of(&self, id: i64) -> Option<TransactionNumber> {
        Some(self.by_id.get(&id)?.last_marker?.number)
    }

    pub fn states(&self, open: &OpenTransactions) -> impl Iterator<Item = ProducerState> {
        self.by_id.iter().map(|(&id, producer)| {
            let last = producer.batches.back();
            ProducerState {
                producer: ProducerIdAndEpoch { id, epoch: producer.epoch },
                last_batch: last.map(|last| last.offsets.clone()),
                last_sequence: last.map(|last| advance(last.sequence, last.len() - 1)),
                last_timestamp: last.map_or(producer.seen_at, |last| last.max_timestamp),
                last_marker: producer.last_marker.map(|marker| marker.number),
                open_from: open.of(id).map(|transaction| transaction.first),
            }
        })
    }

    /// Notes that `batch` is in the log.
    pub fn note(&mut self, batch: &Batch<'_>, now: Timestamp) {
        if batch.producer_id() < 0 {
            return;
        }
        if let Some(since) = &mut self.since_stored {
            since.changed.insert(batch.producer_id());
        }
        let epoch = batch.producer_epoch();
        let producer = self.by_id.entry(batch.producer_id()).or_insert_with(|| Producer::new(epoch, now));
        producer.seen_at = now;
        if producer.epoch != epoch {
            producer.epoch = epoch;
            producer.batches.clear();
            producer.starts_over = true;
        }
        if batch.is_control() {
            let marker =
                batch.transaction_marker().map(|it| LastMarker { number: it.number, end: batch.next_offset() });
            producer.last_marker = marker.or(producer.last_marker);
            return;
        }
        if producer.batches.len() >= WINDOW {
            producer.batches.pop_front();
        }
        producer.starts_over = false;
        producer.batches.push_back(Written {
            sequence: batch.base_sequence(),
            offsets: batch.base_offset()..batch.next_offset(),
            max_timestamp: batch.max_timestamp(),
        });
    }

    /// Forgets those who have been silent for `after`, give or take a tenth of that, and have no open transaction.
    pub fn expire(&mut self, now: Timestamp, after: Duration, has_open: impl Fn(i64) -> bool) {
        if now.since(self.expired_at) >= after / 10 {
            self.by_id.retain(|&id, producer| now.since(producer.seen_at) < after || has_open(id));
            self.expired_at = now;
        }
    }

    /// Forgets the batches that reach `offset`.
    pub fn forget_from(&mut self, offset: Offset) {
        self.since_stored = None;
        self.by_id.retain(|_, producer| {
            producer.batches.retain(|batch| batch.offsets.end <= offset);
            // A transaction begins only once the markers of the one before it are committed, and those are never cut.
            if let Some(last) = producer.last_marker.as_mut().filter(|last| last.end > offset) {
                *last = LastMarker { number: last.number.plus(-1), end: offset };
            }
            !producer.batches.is_empty() || producer.last_marker.is_some()
        });
    }

    pub fn export(&self) -> Vec<u8> {
        self.encode()
    }

    /// Takes the word of another replica for the batches below `end`, and stores the result.
    pub fn adopt(&mut self, folder: &Folder, exported: &[u8], end: Offset, open: &OpenTransactions) -> Result<()> {
        let mut theirs = Self::decode(exported, &folder.path().join(FILE))?;
        theirs.forget_from(end);
        for (id, mut producer) in theirs.by_id {
            if let Some(own) = self.by_id.remove(&id) {
                let is_later = |own: &LastMarker| producer.marker_for(own.number).is_none();
                let last_marker = own.last_marker.filter(is_later).or(producer.last_marker);
                if own.epoch == producer.epoch {
                    let mut all = Vec::from_iter(producer.batches.into_iter().chain(own.batches));
                    all.sort_by_key(|batch| batch.offsets.start);
                    all.dedup_by_key(|batch| batch.offsets.start);
                    producer.batches = all.split_off(all.len().saturating_sub(WINDOW)).into();
                } else if own.epoch > producer.epoch {
                    producer = own;
                }
                producer.last_marker = last_marker;
            }
            self.by_id.insert(id, producer);
        }
        self.save(folder, end, open)
    }

    /// Like [`Producers::save`], at a cost that goes by how many producers have written.
    pub fn save_changes(&mut self, folder: &Folder, end: Offset, open: &OpenTransactions) -> Result<()> {
        // All are stored again once that costs no more than storing the recent ones has.
        let is_cheaper = |since: &&mut SinceStored| since.written + since.changed.len() < self.by_id.len();
        let Some(since) = self.since_stored.as_mut().filter(is_cheaper) else { return self.save(folder, end, open) };
        let producers = since.changed.iter().filter_map(|id| Some((*id, self.by_id.get(id)?.clone()))).collect();
        Recent { offsets: since.offset..end, producers }.store(folder, RECENT_FILE)?;
        since.written += since.changed.len();
        self.next_offset = end;
        Ok(())
    }

    /// Durably stores the state of a log that ends at `end`, and is synced that far.
    pub fn save(&mut self, folder: &Folder, end: Offset, open: &OpenTransactions) -> Result<()> {
        self.has_files |= !self.by_id.is_empty();
        if !self.has_files {
            return Ok(());
        }
        self.next_offset = end;
        self.since_stored = None;
        snapshot::write(folder, end, self.states(open))?;
        self.store(folder, FILE)?;
        if self.by_id.len() >= MANY {
            folder.remove(RECENT_FILE)?;
            self.since_stored = Some(SinceStored { offset: end, ..SinceStored::default() });
        }
        snapshot::remove_where(folder, |offset| offset != end)
    }
}
