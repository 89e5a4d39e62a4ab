//! What a follower needs of its broker.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::Semaphore;
use weir_base::Result;
use weir_cleaner::Throttle;
use weir_log::{LeaderEpoch, Size};

use crate::{
    CheckRequest, ClocksRequest, ClocksResponse, CompareRequest, CompareResponse, DiskEpoch, FetchRequest,
    FetchResponse, Session, SetAsideRequest, SetAsideResponse,
};

/// About the most that one fetch brings, and that all of a broker's do together. Each brings a batch at least.
const FETCH_SIZE: Size = Size::mib(4);
const IN_FLIGHT: Size = Size::mib(128);

/// An idle broker sends at most one fetch in this time, however many replicas it has.
const IDLE_FETCH_GAP: Duration = Duration::from_millis(40);

/// A follower's way to its leader.
#[async_trait]
pub trait LeaderLink: Send + Sync {
    /// Has the leader answer within `limit`.
    async fn fetch(&self, request: FetchRequest, limit: Duration) -> Result<FetchResponse>;

    /// Has the leader say which offsets it has no record at.
    async fn compare(&self, request: CompareRequest) -> Result<CompareResponse>;

    /// Has the leader read its checksums.
    async fn check(&self, request: CheckRequest) -> Result<()>;

    /// Has the leader send its tombstone clocks.
    async fn clocks(&self, request: ClocksRequest) -> Result<ClocksResponse>;

    /// Has the leader send what it keeps for an undo.
    async fn set_aside(&self, request: SetAsideRequest) -> Result<SetAsideResponse>;

    /// Whether, as of now, the partition is still in `epoch` and this replica is not in sync.
    async fn is_out_of_sync(&self, epoch: LeaderEpoch) -> Result<bool>;
}

/// What all of a broker's followers share.
pub struct FollowerConfig {
    pub(crate) session: Session,
    pub(crate) disk_epoch: DiskEpoch,
    pub(crate) max_lag: Duration,
    /// A turn to rewrite a log. The cleaner's threads will not do, as they may all be waiting for other followers.
    pub(crate) rewrites: Arc<Semaphore>,
    /// Holds back those that are catching up.
    pub copy_throttle: Throttle,
    followers: AtomicU64,
    fetches: AtomicU64,
}

impl FollowerConfig {
    /// `rewrites` is how many replicas may apply decisions at once.
    pub fn new(session: Session, disk_epoch: DiskEpoch, max_lag: Duration, rewrites: usize) -> Self {
        Self {
            session,
            disk_epoch,
            max_lag,
            rewrites: Arc::new(Semaphore::new(rewrites)),
            copy_throttle: Throttle::default(),
            followers: AtomicU64::new(0),
            fetches: AtomicU64::new(0),
        }
    }

    pub(crate) fn add_follower(&self) {
        self.followers.fetch_add(1, Ordering::Relaxed);
    }

    pub(crate) fn remove_follower(&self) {
        self.followers.fetch_sub(1, Ordering::Relaxed);
    }

    pub(crate) fn next_sequence(&self) -> u64 {
        self.fetches.fetch_add(1, Ordering::Relaxed)
    }

    /// One that `is_catching_up` takes no more at once than the throttle allows in a second.
    pub(crate) fn fetch_size(&self, is_catching_up: bool) -> Size {
        let share = Size(IN_FLIGHT.0 / self.followers.load(Ordering::Relaxed).max(1)).min(FETCH_SIZE);
        self.copy_throttle.rate().filter(|_| is_catching_up).map_or(share, |rate| share.min(rate))
    }

    /// How long a leader may hold a fetch that has nothing to bring.
    pub(crate) fn fetch_wait(&self) -> Duration {
        self.max_lag / 4
    }

    /// How much longer it may while the follower is in sync. This is zero unless the broker has many replicas.
    pub(crate) fn idle_wait(&self) -> Duration {
        let followers = u32::try_from(self.followers.load(Ordering::Relaxed)).unwrap_or(u32::MAX);
        (IDLE_FETCH_GAP * followers).saturating_sub(self.fetch_wait())
    }
}
