//! How records are encoded, and an idempotent producer of them.

use weir_log::{BatchBuilder, Codec, Header, NewRecord, Size, crc};

use crate::files::mark;
use crate::ledger::Record;

/// Long enough that a few batches fill a segment.
const VALUE: [u8; 60] = [b'-'; 60];

pub fn encode<T>(record: &Record, take: impl FnOnce(NewRecord<'_>) -> T) -> T {
    let key = record.key.to_string();
    let mark = mark(record.number);
    let version = record.version.to_string();
    let headers = [
        Header { key: b"mark", value: Some(mark.as_bytes()) },
        Header { key: b"version", value: Some(version.as_bytes()) },
    ];
    let value = if record.is_tombstone { None } else { Some(&VALUE[..]) };
    take(NewRecord { timestamp: record.timestamp, key: Some(key.as_bytes()), value, headers: &headers })
}

#[derive(Clone)]
pub struct Batch {
    pub sequence: i32,
    pub records: Vec<Record>,
    pub attempts: u32,
}

impl Batch {
    pub fn bytes(&self) -> Vec<u8> {
        const PRODUCER_ID: i64 = 7;
        const PRODUCER_EPOCH: i16 = 0;
        let mut builder = BatchBuilder::new(Codec::None, Size::mib(1));
        self.records.iter().for_each(|record| encode(record, |record| builder.push(record)));
        // The builder knows no producers, so their fields are set at their places in Kafka's batch header.
        let mut bytes = builder.finish();
        bytes[43..51].copy_from_slice(&PRODUCER_ID.to_be_bytes());
        bytes[51..53].copy_from_slice(&PRODUCER_EPOCH.to_be_bytes());
        bytes[53..57].copy_from_slice(&self.sequence.to_be_bytes());
        let checksum = crc::of(&bytes[21..]);
        bytes[17..21].copy_from_slice(&checksum.to_be_bytes());
        bytes
    }
}

/// Sends a batch to one partition until it is acknowledged, even while earlier attempts are still under way.
#[derive(Default)]
pub struct Producer {
    next_sequence: i32,
    unacknowledged: Option<Batch>,
}

impl Producer {
    /// The batch to send now.
    pub fn attempt(&mut self, make_records: impl FnOnce() -> Vec<Record>) -> Batch {
        let batch = self.unacknowledged.get_or_insert_with(|| {
            let batch = Batch { sequence: self.next_sequence, records: make_records(), attempts: 0 };
            self.next_sequence += batch.records.len() as i32;
            batch
        });
        batch.attempts += 1;
        batch.clone()
    }

    pub fn acknowledge(&mut self, batch: &Batch) {
        self.unacknowledged.take_if(|waiting| waiting.sequence == batch.sequence);
    }
}
