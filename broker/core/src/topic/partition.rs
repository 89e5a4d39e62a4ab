//! A partition: its log, its cleaner, and who is waiting on it.

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use tokio::sync::watch;
use weir_cleaner::{Cleaner, Fates, History, past_retention};
use weir_log::{Clock, Folder, LeaderEpoch, Log, LogConfig, Offset, Segment, Size};

use crate::cleaning::Activity;
use crate::cluster::Replica;
use crate::settings::TopicSettings;
use crate::{Error, Result, blocking};

/// One partition of a topic.
pub struct Partition {
    index: u32,
    name: String,
    pub(crate) log: Log,
    pub(crate) replica: Replica,
    /// Held for the length of a pass.
    pub(crate) cleaner: Arc<tokio::sync::Mutex<Cleaner>>,
    pub(crate) activity: Mutex<Activity>,
    /// Wakes whoever waits for its log or its replica to change. True once there will be no more commits.
    changes: watch::Sender<bool>,
    /// The last run in its history when it was opened.
    pub(super) last_run_id: u64,
    maintenance_fails: AtomicBool,
}

/// Why a partition is not being served.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Offline {
    message: String,
    /// The disk failed, and may not next time. Anything else waits for the operator, and a restart.
    pub(crate) may_pass: bool,
    /// Nothing is wrong: other brokers have it.
    pub(crate) is_elsewhere: bool,
}

impl Offline {
    pub(crate) fn new(topic: &str, index: u32, error: &Error) -> Self {
        Self { may_pass: matches!(error, Error::Log(weir_log::Error::Io { .. })), ..Self::for_now(topic, index, error) }
    }

    pub(crate) fn for_now(topic: &str, index: u32, cause: impl fmt::Display) -> Self {
        Self { message: format!("{topic}-{index} is offline: {cause}"), may_pass: true, is_elsewhere: false }
    }

    pub(crate) fn elsewhere(topic: &str, index: u32) -> Self {
        Self { message: format!("{topic}-{index} is on other brokers"), may_pass: false, is_elsewhere: true }
    }

    /// Another broker could not serve it, and said so.
    pub(crate) fn remote(message: String) -> Self {
        Self { message, may_pass: false, is_elsewhere: false }
    }
}

/// A segment, and how it stands with retention.
#[derive(Clone, Copy, Debug)]
pub struct SegmentState {
    /// The segment.
    pub segment: Segment,
    /// Whether `retention.ms` or `retention.bytes` would delete it.
    pub past_retention: bool,
    /// What becomes of its records, if they were counted.
    pub fates: Option<Fates>,
}

impl Partition {
    pub(crate) fn open(index: u32, folder: Folder, clock: Arc<dyn Clock>, config: LogConfig) -> Result<Self> {
        let log = Log::open(folder, clock, config)?;
        let cleaner = Cleaner::open(&log)?;
        let history = History::read(log.folder())?;
        history.tidy(log.folder())?;
        let last_run_id = history.runs.iter().map(|run| run.header.id).max().unwrap_or(0);
        let activity = Mutex::new(Activity { backlog: cleaner.backlog(), ..Activity::default() });
        let (cleaner, (changes, maintenance_fails)) = (Arc::new(cleaner.into()), Default::default());
        let (name, replica) =
            (log.folder().path().file_name().unwrap_or_default().display().to_string(), Replica::open(&log)?);
        Ok(Self { index, name, log, replica, cleaner, activity, changes, last_run_id, maintenance_fails })
    }

    /// Its topic and its number, as in `orders-0`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its number.
    pub fn index(&self) -> u32 {
        self.index
    }

    /// The first offset that can be asked for.
    pub fn start_offset(&self) -> Offset {
        self.log.start_offset()
    }

    /// The offset after the last record that can be read.
    pub fn high_watermark(&self) -> Offset {
        self.log.high_watermark()
    }

    /// The term of its leader. A single broker leads for good, from the last term of an imported log.
    pub fn leader_epoch(&self) -> LeaderEpoch {
        self.replica.epoch().unwrap_or_else(|| self.log.leader_epoch())
    }

    /// The term in which `offset` was written.
    pub fn epoch_at(&self, offset: Offset) -> LeaderEpoch {
        self.log.epoch_at(offset)
    }

    /// The latest term up to `epoch`, and the offset after its last. `None` if `epoch` is yet to come.
    pub async fn end_of_epoch(self: Arc<Self>, epoch: LeaderEpoch) -> Option<(LeaderEpoch, Offset)> {
        // A leader that has not written yet is not in the log's list.
        let (current, written) = (self.leader_epoch(), self.log.leader_epoch());
        let found = blocking(move || self.log.end_of_epoch(epoch.min(written))).await.filter(|_| epoch <= current);
        found.map(|(found, end)| (if epoch == current && current > written { current } else { found }, end))
    }

    /// Its folder.
    pub fn path(&self) -> &Path {
        self.log.folder().path()
    }

    /// Its segments, oldest first. The last is the active one.
    pub async fn segments(self: &Arc<Self>, settings: &TopicSettings) -> Vec<SegmentState> {
        let partition = self.clone();
        self.states(blocking(move || partition.log.segments()).await, settings)
    }

    pub(crate) fn states(&self, segments: Vec<Segment>, settings: &TopicSettings) -> Vec<SegmentState> {
        let (mut size, now) = (segments.iter().map(|segment| segment.size).sum(), self.log.clock().now());
        let state = |segment: Segment| {
            let limits = settings.cleaner.retention.filter(|_| segment.size > Size(0));
            let past_retention = limits.is_some_and(|limits| past_retention(limits, &segment, size, now));
            size = size - segment.size;
            SegmentState { segment, past_retention, fates: None }
        };
        segments.into_iter().map(state).collect()
    }

    /// Syncs the records below `end`, which on a single broker commits them. This blocks on the disk.
    pub fn commit(&self, end: Offset) -> Result<()> {
        self.log.commit(end)?;
        self.advance();
        self.wake();
        Ok(())
    }

    pub(crate) fn wake(&self) {
        self.changes.send_modify(|_| ());
    }

    pub(crate) fn changes(&self) -> watch::Receiver<bool> {
        self.changes.subscribe()
    }

    /// False once the topic is deleted, the replica has moved, or the broker is stopping.
    pub fn is_open(&self) -> bool {
        !*self.changes.borrow()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.log.segments().iter().all(|segment| segment.records == 0)
    }

    /// Does what is due by the clock. A failure is logged once, however often it recurs.
    pub(crate) fn maintain(&self) {
        let high_watermark = self.high_watermark();
        let result = if self.replica.follows() { self.log.maintain_copy() } else { self.log.maintain() };
        let was_failing = self.maintenance_fails.swap(result.is_err(), Ordering::Relaxed);
        if let (Err(error), false) = (result, was_failing) {
            tracing::error!("{error}");
        }
        if self.high_watermark() > high_watermark {
            self.wake();
        }
    }

    pub(super) fn forget_last_pass(&self) {
        self.activity.lock().forget_last_pass();
    }

    /// Ends every wait for records, now and from now on.
    pub(crate) fn release_readers(&self) {
        self.changes.send_replace(true);
    }

    pub(crate) fn close(&self) -> Result<()> {
        self.release_readers();
        // A revoked pass still has its drafts to remove.
        let _no_pass = self.cleaner.blocking_lock();
        Ok(self.log.close()?)
    }
}
