//! The broker in this process, with a clock that is moved by hand and a disk that can fail.

mod cleaning;
mod clocks;
mod disks;
mod groups;
mod patterns;
mod producing;
mod simulation;
mod topics;
mod transactions;
mod undo;

use std::sync::Arc;
use std::time::Duration;

use weir_log::disk::FailingDisk;
use weir_log::{Folder, ManualClock, Offset, Size, Timestamp};

use crate::settings::ConfigFile;
use crate::*;

struct Machine {
    folder: tempfile::TempDir,
    disk: FailingDisk,
    clock: Arc<ManualClock>,
}

impl Machine {
    fn new() -> Self {
        let clock = Arc::new(ManualClock::new(Timestamp(1_700_000_000_000)));
        Self { folder: tempfile::tempdir().unwrap(), disk: FailingDisk::default(), clock }
    }

    fn file(&self, settings: &str) -> Result<ConfigFile> {
        ConfigFile::parse(settings, &self.folder.path().join("weir.toml"))
    }

    async fn try_open(&self, settings: &str) -> Result<Arc<Broker>> {
        Broker::open(self.file(settings)?, Arc::new(self.disk.clone()), self.clock.clone()).await
    }

    async fn open(&self, settings: &str) -> Arc<Broker> {
        self.try_open(settings).await.unwrap()
    }

    /// Doing it again mends the file.
    fn flip_last_byte(&self, file: &str) {
        let mut bytes = std::fs::read(self.folder.path().join(file)).unwrap();
        *bytes.last_mut().unwrap() ^= 1;
        std::fs::write(self.folder.path().join(file), bytes).unwrap();
    }

    async fn pass_time(&self, broker: &Arc<Broker>, hours: u64) {
        for _ in 0..hours {
            self.clock.advance(Duration::from_hours(1));
            broker.tick().await;
        }
    }
}

async fn produce(broker: &Broker, keys: &str) {
    let mut prepared = Prepared::new(&broker.topics().get("t").unwrap());
    for key in keys.as_bytes().chunks(1) {
        prepared.push(Submitted { key: Some(key), value: Some(b"{}"), ..Submitted::default() }).unwrap();
    }
    prepared.produce().await.unwrap();
}

fn offsets(broker: &Broker) -> Vec<i64> {
    let (topic, mut offsets) = (broker.topics().get("t").unwrap(), Vec::new());
    let limits = ReadLimits { records: 10_000, size: Size::mib(1) };
    topic
        .read(&topic.partition(0).unwrap(), Position::Earliest, limits, |record| offsets.push(record.offset.0))
        .unwrap();
    offsets
}

fn setting(name: &str, value: &str) -> TopicChange {
    TopicChange { config: [(name.into(), Some(value.into()))].into(), ..TopicChange::default() }
}

fn from_producer(mut batch: Vec<u8>, id: i64, sequence: i32) -> Vec<u8> {
    batch[43..57].copy_from_slice(&[&id.to_be_bytes()[..], &[0, 0], &sequence.to_be_bytes()].concat());
    let checksum = crc32c::crc32c(&batch[21..]);
    batch[17..21].copy_from_slice(&checksum.to_be_bytes());
    batch
}

fn kind_of<T>(result: Result<T>) -> Option<ErrorKind> {
    result.err().map(|error| error.kind())
}
