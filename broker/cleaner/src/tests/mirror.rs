//! A follower that is told its leader's decisions by plain calls, or misses them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use weir_log::{Clock, Folder, Log, LogConfig, Offset, OsDisk, Size};

use super::rig::read;
use crate::{Decision, Permit, Ranges, Replicas, Result};

pub struct Mirror {
    pub log: Log,
    proposed: Mutex<Option<Decision>>,
    pub is_away: bool,
    has_missed: AtomicBool,
    _folder: tempfile::TempDir,
}

/// A mirror, as the cleaner of this leader sees it.
pub struct Link<'a>(pub &'a Mirror, pub &'a Log);

impl Mirror {
    /// With segments of another size, it rolls where its leader does not.
    pub fn new(segment_size: Size, clock: Arc<dyn Clock>) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let config = LogConfig { segment_size, is_committed_by_caller: true, ..LogConfig::default() };
        let log = Log::open(Folder::new(Arc::new(OsDisk), folder.path()), clock, config).unwrap();
        Self { log, proposed: Mutex::default(), is_away: false, has_missed: AtomicBool::new(false), _folder: folder }
    }

    /// Fetches, makes up for what it has missed, and must then have just what the leader has.
    pub fn catch_up(&self, leader: &Log) {
        let first = leader.first_copyable().unwrap();
        if self.log.end_offset() < first {
            self.log.restart_at(first).unwrap();
        }
        while let Some((layout, batches)) = leader.excerpt(self.log.end_offset(), Size(500)).unwrap() {
            self.log.copy(&layout, &batches).unwrap();
        }
        self.log.raise_high_watermark(leader.high_watermark());
        if self.has_missed.swap(false, Relaxed) | self.proposed.lock().take().is_some() {
            let mut from = Offset(0);
            for to in leader.segments().iter().map(|segment| segment.next_offset) {
                let missing = Ranges::missing_from(leader, from..to).unwrap();
                assert!(Decision::conform(&self.log, from..to, leader.start_offset(), &missing, &[]).unwrap());
                from = to;
            }
        }
        self.check(leader);
    }

    fn check(&self, leader: &Log) {
        assert_eq!((self.log.start_offset(), read(&self.log)), (leader.start_offset(), read(leader)));
    }
}

impl Replicas for Link<'_> {
    fn can_depose(&self) -> bool {
        true
    }

    fn await_records(&self, _: Offset, _: &Permit) -> Result<()> {
        (!self.0.is_away).then(|| self.0.catch_up(self.1));
        Ok(())
    }

    fn await_turn(&self, _: &Permit) -> Result<()> {
        Ok(())
    }

    fn propose(&self, decision: Decision) -> Result<()> {
        self.0.has_missed.fetch_or(self.0.is_away, Relaxed);
        *self.0.proposed.lock() = Some(serde_json::from_value(serde_json::json!(decision)).unwrap());
        Ok(())
    }

    fn conclude(&self) -> Result<()> {
        let decision = self.0.proposed.lock().take().unwrap();
        // A second time, as after a crash.
        for _ in (0..2).filter(|_| !self.0.is_away) {
            decision.carry_out(&self.0.log).unwrap();
            self.0.check(self.1);
        }
        Ok(())
    }
}
