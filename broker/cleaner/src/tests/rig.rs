//! A log and its cleaner in a temporary folder, and records that spell out their own facts.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use weir_log::disk::FailingDisk;
use weir_log::{
    BatchBuilder, Clock, Codec, Folder, LeaderEpoch, Log, LogConfig, ManualClock, NewRecord, Offset, Record, Size,
    Timestamp,
};

use super::mirror::{Link, Mirror};
use crate::*;

pub const SEED: Seed = Seed([7; 16]);
pub const START: i64 = 1_700_000_000_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spec {
    pub key: Option<u8>,
    /// The record's own key, if that is not `key`.
    pub written_with: Option<u8>,
    pub version: Option<i64>,
    pub timeline: Option<u8>,
    pub cross_check: Option<i64>,
    pub tombstone: bool,
    pub keep: i64,
    pub keep_until: Option<i64>,
    pub expire_at: Option<i64>,
    pub subject: Option<u8>,
    pub erases: bool,
    pub unjudged: bool,
    /// How an unjudged record fails: by a trap, rather than an error.
    pub traps: bool,
}

impl Spec {
    pub fn keyless() -> Self {
        Self { keep: 1, ..Self::default() }
    }

    pub fn key(key: u8) -> Self {
        Self { key: Some(key), ..Self::keyless() }
    }

    fn of(record: &Record<'_>) -> Self {
        serde_json::from_slice(record.headers.clone().next().unwrap().value.unwrap()).unwrap()
    }
}

/// Believes each record's [`Spec`], and counts the records that it is shown.
#[derive(Clone, Default)]
pub struct Literal {
    pub on_error: OnError,
    pub identity: u8,
    pub shown: Arc<AtomicU64>,
}

impl Policy for Literal {
    fn identity(&self) -> Fingerprint {
        Fingerprint([self.identity + 1; 16])
    }

    fn fingerprint(&self) -> Fingerprint {
        self.identity()
    }

    fn on_error(&self) -> OnError {
        self.on_error
    }

    fn judge(&self, _: PartitionName<'_>) -> Result<Box<dyn Judge>, String> {
        Ok(Box::new(self.clone()))
    }
}

impl Judge for Literal {
    fn describe<'a>(&'a mut self, records: &[Record<'a>]) -> Result<Vec<Verdict<'a>>, Failure> {
        static BYTES: std::sync::LazyLock<Vec<u8>> = std::sync::LazyLock::new(|| (0..=255).collect());
        let bytes = |byte: u8| &BYTES[byte.into()..=byte.into()];
        self.shown.fetch_add(records.len() as u64, Ordering::SeqCst);
        let describe = |spec: Spec| match spec {
            Spec { unjudged: true, traps: true, .. } => Err(Failure::Trap("told to trap".into())),
            Spec { unjudged: true, .. } => Ok(Err("told to fail".into())),
            _ => Ok(Ok(Facts {
                key: spec.key.map(bytes),
                version: spec.version,
                timeline: spec.timeline.map(bytes),
                cross_check: spec.cross_check,
                tombstone: spec.tombstone,
                keep_versions: spec.keep,
                keep_until: spec.keep_until.map(Timestamp),
                expire_at: spec.expire_at.map(Timestamp),
                subject: spec.subject.map(bytes),
                erases_subject: spec.erases,
            })),
        };
        records.iter().map(Spec::of).map(describe).collect()
    }

    fn delete_segment(&mut self, view: &SegmentView<'_>) -> Result<Result<bool, String>, Failure> {
        Ok(Ok(view.past_retention))
    }
}

/// Every record that a consumer gets, from the start to the end.
pub fn read(log: &Log) -> BTreeMap<i64, Spec> {
    let (mut records, mut offset, mut buffer) = (BTreeMap::new(), log.start_offset(), Vec::new());
    while offset < log.high_watermark() {
        let range = log.read(offset, Size(700)).unwrap().expect("a batch ends at the high watermark");
        for batch in range.batches() {
            for record in batch.records(&mut buffer).unwrap().map(Result::unwrap) {
                assert!(records.insert(record.offset.0, Spec::of(&record)).is_none());
            }
            offset = batch.next_offset();
        }
    }
    records
}

pub struct Rig {
    pub log: Log,
    pub config: CleanerConfig,
    pub policy: Option<Literal>,
    pub permit: Permit,
    pub orders: Orders,
    /// The last pass's.
    pub trace: Trace,
    pub disk: FailingDisk,
    pub clock: Arc<ManualClock>,
    pub cleaner: Cleaner,
    pub folder: tempfile::TempDir,
    pub mirror: Option<Mirror>,
}

impl Rig {
    pub fn new(policy: Option<Literal>) -> Self {
        let (folder, disk) = (tempfile::tempdir().unwrap(), FailingDisk::default());
        let clock = Arc::new(ManualClock::new(Timestamp(START)));
        let log_config = LogConfig { segment_size: Size::kib(4), index_interval: Size(200), ..LogConfig::default() };
        let log = Log::open(Folder::new(Arc::new(disk.clone()), folder.path()), clock.clone(), log_config).unwrap();
        let config = CleanerConfig {
            compact: true,
            retention: None,
            tombstone_retention: Duration::from_secs(60),
            min_lag: Duration::ZERO,
            max_lag: None,
            min_dirty_ratio: 0.0,
            memory: Size::mib(1),
        };
        let cleaner = Cleaner::open(&log).unwrap();
        Self {
            log,
            config,
            policy,
            permit: Permit::default(),
            orders: Orders::default(),
            trace: Trace::default(),
            disk,
            clock,
            cleaner,
            folder,
            mirror: None,
        }
    }

    /// Reopens everything without closing it first, as after a kill.
    pub fn restart(&mut self) {
        self.log = Log::open(self.log.folder().clone(), self.clock.clone(), self.log.config()).unwrap();
        self.cleaner = Cleaner::open(&self.log).unwrap();
    }

    pub fn now(&self) -> i64 {
        self.clock.now().0
    }

    pub fn wait(&self, seconds: u64) {
        self.clock.advance(Duration::from_secs(seconds));
    }

    /// Writes records whose own key and value say what Kafka's rules would take from the specs.
    pub fn write_as(&self, specs: &[Spec], codec: Codec) -> std::ops::Range<i64> {
        let mut builder = BatchBuilder::new(codec, Size::kib(1));
        for spec in specs {
            let json = serde_json::to_vec(spec).unwrap();
            builder.push(NewRecord {
                timestamp: self.clock.now(),
                key: spec.written_with.as_ref().or(spec.key.as_ref()).map(std::slice::from_ref),
                value: (!spec.tombstone).then_some(b"value"),
                headers: &[weir_log::Header { key: b"spec", value: Some(&json) }],
            });
        }
        let offsets = self.log.append(&mut builder.finish(), LeaderEpoch(0)).unwrap().offsets;
        self.log.commit(offsets.end).unwrap();
        offsets.start.0..offsets.end.0
    }

    pub fn write(&self, specs: &[Spec]) {
        self.write_as(specs, Codec::None);
    }

    pub fn write_segment(&self, specs: &[Spec]) {
        self.write(specs);
        self.log.roll().unwrap();
    }

    pub fn read(&self) -> BTreeMap<i64, Spec> {
        read(&self.log)
    }

    pub fn offsets(&self) -> Vec<i64> {
        self.read().into_keys().collect()
    }

    /// Each file's name and bytes.
    pub fn files(&self) -> BTreeMap<String, Vec<u8>> {
        let read = |name: String| (name.clone(), std::fs::read(self.folder.path().join(name)).unwrap());
        self.log.folder().list().unwrap().into_iter().map(read).collect()
    }

    fn with_job<T>(&mut self, run: impl FnOnce(&mut Cleaner, &Job<'_>) -> T) -> T {
        self.trace = Trace::default();
        let link = self.mirror.as_ref().map(|mirror| Link(mirror, &self.log));
        let job = Job {
            orders: &self.orders,
            trace: &self.trace,
            throttle: &crate::Throttle::default(),
            replicas: link.as_ref().map(|link| link as &dyn crate::Replicas),
            log: &self.log,
            partition: PartitionName { topic: "test", index: 0 },
            config: &self.config,
            policy: self.policy.as_ref().map(|policy| policy as &dyn Policy),
            seed: SEED,
            groups: &BTreeMap::<String, Offset>::new(),
            permit: &self.permit,
        };
        run(&mut self.cleaner, &job)
    }

    pub fn tend(&mut self) -> Result<Option<Report>> {
        self.with_job(|cleaner, job| cleaner.tend(job, || ()))
    }

    pub fn clean(&mut self) -> Result<Report> {
        self.with_job(|cleaner, job| cleaner.clean(job, 0))
    }

    pub fn erase(&mut self) -> Result<Report> {
        self.with_job(|cleaner, job| cleaner.erase(job))
    }

    pub fn fates(&mut self, moment: Moment) -> BTreeMap<i64, (Fate, Option<Reason>)> {
        let mut fates = BTreeMap::new();
        let note =
            |found: Finding<'_>| assert!(fates.insert(found.record.offset.0, (found.fate, found.reason)).is_none());
        self.with_job(|cleaner, job| cleaner.inspect(job, Offset(0)..Offset(i64::MAX), moment, note)).unwrap();
        fates
    }

    pub fn preview(&mut self) -> Result<Report> {
        self.with_job(|cleaner, job| cleaner.preview(job, 0))
    }
}
