//! A log and its cleaner in a temporary folder, and records that spell out their own facts.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use weir_log::disk::FailingDisk;
use weir_log::{
    BatchBuilder, Clock, Codec, Folder, LeaderEpoch, Log, LogConfig, ManualClock, NewRecord, Offset, Record, Size,
    Timestamp,
};

use super::mirror::{Link, Mirror};
use crate::marker::Marker;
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
        if let Some(marker) = Marker::read(record) {
            let Facts { key, version, timeline, cross_check, tombstone, .. } = marker.facts(record, marker.ranking);
            let byte = |bytes: Option<&[u8]>| bytes.map(|bytes| bytes[0]);
            let written_with = byte(record.key.filter(|_| record.key != key));
            let timeline = byte(timeline);
            return Self { key: byte(key), written_with, version, timeline, cross_check, tombstone, ..Self::keyless() };
        }
        let Some(header) = record.headers.clone().next() else { return Self::keyless() };
        serde_json::from_slice(header.value.unwrap()).unwrap()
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

    fn ranking(&self) -> Fingerprint {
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
    try_read(log).unwrap()
}

fn try_read(log: &Log) -> weir_log::Result<BTreeMap<i64, Spec>> {
    let mut records = BTreeMap::new();
    let mut offset = log.start_offset();
    let mut buffer = Vec::new();
    while offset < log.high_watermark() {
        let range = log.read(offset, Size(700))?.expect("a batch ends at the high watermark");
        for batch in range.batches() {
            for record in batch.records(&mut buffer).unwrap().map(Result::unwrap) {
                assert!(records.insert(record.offset.0, Spec::of(&record)).is_none());
            }
            offset = batch.next_offset();
        }
    }
    Ok(records)
}

/// A decision that was proposed, and the leader's records once it had been applied.
pub struct Commit {
    pub decision: Decision,
    pub left: Option<BTreeMap<i64, Spec>>,
}

/// Notes each commit on its way to the followers, and checks the size of its decision.
struct Recorder<'a> {
    followers: &'a dyn Replicas,
    rig: &'a Rig,
}

impl Replicas for Recorder<'_> {
    fn can_depose(&self) -> bool {
        self.followers.can_depose()
    }

    fn await_records(&self, end: Offset, permit: &Permit) -> Result<()> {
        self.followers.await_records(end, permit)
    }

    fn await_turn(&self, permit: &Permit) -> Result<()> {
        self.followers.await_turn(permit)
    }

    fn propose(&self, decision: Decision) -> Result<()> {
        let json = serde_json::to_string(&decision).unwrap();
        assert!(Size::of(json.as_bytes()) <= self.rig.decision_limit.max(Size(164)), "{json}");
        self.rig.before_commit.iter().for_each(|hook| hook(self.rig));
        self.rig.commits.lock().push(Commit { decision: decision.clone(), left: None });
        self.followers.propose(decision)
    }

    fn conclude(&self) -> Result<()> {
        // The disk may have been told to fail just now.
        self.rig.commits.lock().last_mut().unwrap().left = try_read(&self.rig.log).ok();
        self.followers.conclude()
    }
}

type Hook = Box<dyn Fn(&Rig) + Send + Sync>;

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
    pub cleaner: Mutex<Cleaner>,
    pub index: KeyIndex,
    pub index_memory: IndexMemory,
    /// Is called before each decision is carried out.
    pub before_commit: Option<Hook>,
    pub folder: tempfile::TempDir,
    pub mirror: Option<Mirror>,
    pub decision_limit: Size,
    /// The last pass's.
    pub commits: Mutex<Vec<Commit>>,
}

impl Rig {
    pub fn new(policy: Option<Literal>) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let disk = FailingDisk::default();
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
            markers: MarkedReasons::default(),
            memory: Size::mib(1),
            index_memory: Size::mib(1),
        };
        let cleaner = Mutex::new(Cleaner::open(&log).unwrap());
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
            index: KeyIndex::default(),
            index_memory: IndexMemory::default(),
            before_commit: None,
            folder,
            mirror: None,
            decision_limit: Size::mib(1),
            commits: Mutex::default(),
        }
    }

    /// Reopens everything without closing it first, as after a kill.
    pub fn restart(&mut self) {
        self.log = Log::open(self.log.folder().clone(), self.clock.clone(), self.log.config()).unwrap();
        self.cleaner = Mutex::new(Cleaner::open(&self.log).unwrap());
        self.index = KeyIndex::default();
        self.index.set_dead_below(self.cleaner.lock().dead_below());
    }

    pub fn now(&self) -> i64 {
        self.clock.now().0
    }

    pub fn wait(&self, seconds: u64) {
        self.clock.advance(Duration::from_secs(seconds));
    }

    /// Writes records whose own key and value say what Kafka's rules would take from the specs.
    pub fn write_as(&self, specs: &[Spec], codec: Codec) -> std::ops::Range<i64> {
        let offsets = self.append(specs, codec);
        self.log.flush(Offset(offsets.end)).unwrap();
        offsets
    }

    /// Does that, and does not commit them.
    pub fn append(&self, specs: &[Spec], codec: Codec) -> std::ops::Range<i64> {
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
        offsets.start.0..offsets.end.0
    }

    /// Writes records that have nothing but keys, for Kafka's rules.
    pub fn write_keys(&self, keys: impl Iterator<Item = impl AsRef<[u8]>>) {
        let mut builder = BatchBuilder::new(Codec::None, Size::kib(1));
        for key in keys {
            builder.push(NewRecord { key: Some(key.as_ref()), value: Some(b""), ..NewRecord::default() });
        }
        self.log.flush(self.log.append(&mut builder.finish(), LeaderEpoch(0)).unwrap().offsets.end).unwrap();
    }

    /// Writes the markers that are due, and returns them.
    pub fn write_markers(&self) -> BTreeMap<i64, Spec> {
        self.append_markers(self.reading().due_markers())
    }

    pub fn append_markers(&self, due: DueMarkers) -> BTreeMap<i64, Spec> {
        let mut batches = self.index.marker_batches(&self.reading().source(), due).unwrap();
        let offsets = self.log.append(&mut batches, LeaderEpoch(0)).unwrap().offsets;
        self.log.flush(offsets.end).unwrap();
        self.read().split_off(&offsets.start.0)
    }

    pub fn reading(&self) -> Reading<'_> {
        Reading { rig: self, log: &self.log, index: &self.index }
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
        self.commits.lock().clear();
        let mut cleaner = self.cleaner.lock();
        cleaner.set_decision_limit(self.decision_limit);
        let replicas =
            Recorder { followers: link.as_ref().map_or(&NoFollowers, |link| link as &dyn Replicas), rig: self };
        let job = Job {
            undo: None,
            orders: &self.orders,
            trace: &self.trace,
            throttle: &crate::Throttle::default(),
            replicas: &replicas,
            readers: &self.index,
            log: &self.log,
            partition: PartitionName { topic: "test", index: 0 },
            config: &self.config,
            policy: self.policy.as_ref().map(|policy| policy as &dyn Policy),
            seed: SEED,
            groups: &BTreeMap::<String, Offset>::new(),
            permit: &self.permit,
        };
        let outcome = run(&mut cleaner, &job);
        self.index.set_dead_below(cleaner.dead_below());
        // The disk may have been told to fail.
        let _ = self.index.shrink(&self.reading().source());
        outcome
    }

    pub fn tend(&mut self) -> Result<Option<Report>> {
        self.with_job(|cleaner, job| cleaner.tend(job, || ()))
    }

    pub fn clean(&mut self) -> Result<Report> {
        self.with_job(|cleaner, job| cleaner.clean(job, 0))
    }

    pub fn trim(&mut self, offset: i64) -> Result<Option<Report>> {
        self.with_job(|cleaner, job| cleaner.trim(job, Offset(offset)))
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

/// A log and its key index, under a rig's rules.
#[derive(Clone, Copy)]
pub struct Reading<'a> {
    pub rig: &'a Rig,
    pub log: &'a Log,
    pub index: &'a KeyIndex,
}

impl<'a> Reading<'a> {
    pub fn source(self) -> IndexSource<'a> {
        IndexSource {
            log: self.log,
            partition: PartitionName { topic: "test", index: 0 },
            config: &self.rig.config,
            policy: self.rig.policy.as_ref().map(|policy| policy as &dyn Policy),
            seed: SEED,
            orders: &self.rig.orders,
            orders_version: self.rig.orders.erasures.len() as u64,
            permit: &self.rig.permit,
            memory: &self.rig.index_memory,
        }
    }

    /// Returns the log's end.
    fn catch_up(self) -> Offset {
        let end = self.log.high_watermark();
        assert!(self.index.catch_up(&self.source(), end, 1000).unwrap());
        end
    }

    pub fn select(self, wanted: Wanted) -> Vec<i64> {
        self.select_as_of(wanted, self.log.high_watermark())
    }

    pub fn select_as_of(self, wanted: Wanted, end: Offset) -> Vec<i64> {
        self.catch_up();
        let selection = self.index.select(&self.source(), wanted, Offset(0)..end, end, usize::MAX).unwrap().unwrap();
        assert_eq!((selection.end, selection.is_held_back), (end, false));
        selection.offsets.iter().map(|offset| offset.0).collect()
    }

    pub fn select_from(self, offset: Offset) -> Selection {
        let end = self.catch_up();
        self.index.select(&self.source(), Wanted::Served, offset..end, end, usize::MAX).unwrap().unwrap()
    }

    pub fn find(self, key: u8) -> Vec<i64> {
        self.find_bytes(&[key])
    }

    pub fn find_bytes(self, key: &[u8]) -> Vec<i64> {
        let found = self.index.find(&self.source(), key, self.catch_up()).unwrap().unwrap();
        found.live.iter().map(|offset| offset.0).collect()
    }

    pub fn due_markers(self) -> DueMarkers {
        self.catch_up();
        self.index.due_markers(&self.source(), Timestamp::FOREVER).unwrap()
    }
}
