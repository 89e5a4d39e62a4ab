//! Logs in real folders. Each record's value is its own offset, padded, so any read checks itself.

mod copying;
mod manifest;
mod migration;
mod producers;
mod recovery;
mod scrubbing;
mod serving;
mod setting_aside;
mod splitting;
mod transactions;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::manifest::FILE as MANIFEST;
use crate::disk::{FailingDisk, Fault, SimulatedDisk, Trap};
use crate::segment::FileKind;
use crate::*;

const NOW: Timestamp = Timestamp(1_700_000_000_000);
/// The size of a batch that [`Rig::write`] makes for one record.
const BATCH: usize = 109;

struct Rig {
    log: Log,
    disk: FailingDisk,
    clock: Arc<ManualClock>,
    folder: tempfile::TempDir,
}

impl Rig {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let disk = FailingDisk::default();
        let clock = Arc::new(ManualClock::new(NOW));
        let log = Log::open(Folder::new(Arc::new(disk.clone()), folder.path()), clock.clone(), config()).unwrap();
        Self { log, disk, clock, folder }
    }

    fn with(records: usize) -> Self {
        let rig = Self::new();
        (0..records).for_each(|_| rig.write(&[NOW.0]).unwrap());
        rig
    }

    fn configure(&self, change: impl FnOnce(&mut LogConfig)) {
        let mut config = self.log.config();
        change(&mut config);
        self.log.configure(config);
    }

    /// Reopens the log without closing it, as after a kill.
    fn restart(&mut self) {
        self.log = Log::open(self.log.folder().clone(), self.clock.clone(), self.log.config()).unwrap();
    }

    fn batch(&self, timestamps: &[i64]) -> Vec<u8> {
        let mut builder = BatchBuilder::new(Codec::None, Size::mib(1));
        for (offset, &timestamp) in (self.log.segments().last().unwrap().next_offset.0..).zip(timestamps) {
            let value = format!("{offset:41}");
            builder.push(NewRecord {
                timestamp: Timestamp(timestamp),
                value: Some(value.as_bytes()),
                ..NewRecord::default()
            });
        }
        builder.finish()
    }

    fn write(&self, timestamps: &[i64]) -> Result<()> {
        self.log.flush(self.log.append(&mut self.batch(timestamps), LeaderEpoch(0))?.offsets.end)
    }

    fn read_from(&self, start: i64) -> Result<Vec<i64>> {
        let mut found = Vec::new();
        let mut offset = Offset(start);
        while let Some(range) = self.log.read(offset, Size(250))? {
            for batch in range.batches() {
                for record in
                    batch.plain_records().unwrap().map(Result::unwrap).filter(|record| record.offset.0 >= start)
                {
                    assert_eq!(record.value.unwrap(), format!("{:41}", record.offset.0).as_bytes());
                    found.push(record.offset.0);
                }
                offset = batch.next_offset();
            }
        }
        Ok(found)
    }

    /// Merges the closed segments from the `first`th on, without `removals`.
    fn rewrite(&self, first: usize, removals: &[i64]) -> Result<()> {
        let segments = self.log.segments();
        let mut rewrite = self.log.rewrite(segments[first].base_offset, self.log.high_watermark())?;
        for segment in &segments[first..segments.len() - 1] {
            assert!(rewrite.add(segment, removals.iter().copied().map(Offset), drop)?);
        }
        self.log.swap(vec![rewrite.finish()?])
    }

    fn bases(&self) -> Vec<i64> {
        self.log.segments().iter().map(|segment| segment.base_offset.0).collect()
    }

    fn path(&self, base: i64, kind: FileKind) -> PathBuf {
        self.folder.path().join(kind.name(Offset(base)))
    }

    fn edit(&self, base: i64, kind: FileKind, change: impl FnOnce(&mut Vec<u8>)) {
        let mut bytes = std::fs::read(self.path(base, kind)).unwrap();
        change(&mut bytes);
        std::fs::write(self.path(base, kind), bytes).unwrap();
    }
}

fn range(offsets: std::ops::Range<i64>) -> Vec<i64> {
    offsets.collect()
}

fn damage(result: Result<Vec<i64>>) -> Damage {
    match result {
        Err(Error::Damaged(damage)) => damage,
        other => panic!("expected damage, got {other:?}"),
    }
}

/// Nine batches fit a segment, and every other one is indexed.
fn config() -> LogConfig {
    LogConfig { segment_size: Size::kib(1), index_interval: Size(150), ..LogConfig::default() }
}

/// Durably copies a real folder's files to a disk that can fill up and lose power.
fn copy_onto(disk: &SimulatedDisk, source: &Path) -> Folder {
    let folder = Folder::new(Arc::new(disk.clone()), "/log");
    folder.create().unwrap();
    for entry in source.read_dir().unwrap().map(Result::unwrap) {
        folder.replace(entry.file_name().to_str().unwrap(), &std::fs::read(entry.path()).unwrap()).unwrap();
    }
    folder
}

fn open(folder: &Folder) -> Result<Log> {
    Log::open(folder.clone(), Arc::new(ManualClock::new(NOW)), config())
}

/// Kills the process or cuts the power, and starts again with a new fault in wait, until a start meets none.
fn recover_through_faults(disk: &SimulatedDisk, folder: &Folder, rng: &mut fastrand::Rng) -> Log {
    loop {
        if rng.bool() {
            disk.cut_power();
        }
        disk.restart();
        let audit = Audit::of(folder).unwrap();
        assert!(!audit.needs_repair(), "a crash has left damage: {audit:?}");
        let fault = rng.choice([Fault::Crash, Fault::Crash, Fault::Error, Fault::Full]).unwrap();
        let counts_syncs = rng.bool();
        let after = rng.u32(..if counts_syncs { 9 } else { 40 });
        disk.set_trap(Some(Trap { fault, cue: None, after, counts_syncs }));
        let opened = open(folder);
        if disk.struck().is_none() {
            disk.restart();
            return opened.unwrap();
        }
    }
}

fn append_one(log: &Log) -> Result<()> {
    let mut batch = BatchBuilder::new(Codec::None, Size::mib(1));
    batch.push(NewRecord { timestamp: NOW, ..NewRecord::default() });
    log.flush(log.append(&mut batch.finish(), LeaderEpoch(0))?.offsets.end)
}

/// Every offset of a log whose batches have one record each.
fn offsets_in(log: &Log) -> Vec<i64> {
    let mut found = Vec::new();
    let mut next = log.start_offset();
    while let Some(range) = log.read(next, Size::kib(1)).unwrap() {
        found.extend(range.batches().map(|batch| batch.base_offset().0));
        next = range.batches().last().unwrap().next_offset();
    }
    found
}
