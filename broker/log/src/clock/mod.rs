//! The time of day, passed in so that tests can move it.

mod checked;

use std::sync::LazyLock;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{Duration, Instant, SystemTime};

pub use checked::{CheckedClock, Reading};

use crate::Timestamp;

/// Who wants records removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Initiative {
    /// The broker, by itself.
    Background,
    /// An operator, who can see what time it is.
    Operator,
}

/// Tells the time.
pub trait Clock: Send + Sync {
    /// The current time.
    fn now(&self) -> Timestamp;

    /// The time since some fixed moment, which does not leap when the clock is set.
    fn uptime(&self) -> Duration;

    /// The time to remove records by. It is earlier than [`Clock::now`] while that is in doubt.
    fn removal_time(&self, _: Initiative) -> Timestamp {
        self.now()
    }
}

/// The operating system's clock.
#[derive(Debug)]
pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Timestamp {
        Timestamp(0) + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
    }

    fn uptime(&self) -> Duration {
        static FIRST_ASKED: LazyLock<Instant> = LazyLock::new(Instant::now);
        FIRST_ASKED.elapsed()
    }
}

/// A clock that moves only when told to.
#[derive(Debug)]
pub struct ManualClock {
    start: AtomicI64,
    elapsed: AtomicI64,
}

impl ManualClock {
    /// A clock standing at `start`.
    pub fn new(start: Timestamp) -> Self {
        Self { start: AtomicI64::new(start.0), elapsed: AtomicI64::new(0) }
    }

    /// Lets time pass.
    pub fn advance(&self, span: Duration) {
        self.elapsed.fetch_add((Timestamp(0) + span).0, Ordering::SeqCst);
    }

    /// Sets the clock forward by this many milliseconds, or back, while no time passes.
    pub fn leap(&self, millis: i64) {
        self.start.fetch_add(millis, Ordering::SeqCst);
    }
}

impl Clock for ManualClock {
    fn now(&self) -> Timestamp {
        Timestamp(self.start.load(Ordering::SeqCst)) + self.uptime()
    }

    fn uptime(&self) -> Duration {
        Duration::from_millis(self.elapsed.load(Ordering::SeqCst).unsigned_abs())
    }
}
