//! Holds the requests and fetched records that are in memory to `queued.max.request.bytes`.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use weir_broker::Broker;
use weir_log::Size;

/// A request or reply this small never waits, so that heartbeats and health checks get through.
const SMALL: Size = Size::kib(64);

/// How long a larger request waits for room.
const PATIENCE: Duration = Duration::from_secs(2);

/// How much of the limit all of a broker's clients have taken.
pub struct Budget {
    broker: Arc<Broker>,
    taken: Mutex<Size>,
    freed: Notify,
}

impl Budget {
    pub fn new(broker: Arc<Broker>) -> Arc<Self> {
        Arc::new(Self { broker, taken: Mutex::default(), freed: Notify::new() })
    }

    /// An empty share.
    pub fn share(self: &Arc<Self>) -> Share {
        Share { budget: self.clone(), size: Mutex::default() }
    }

    fn limit(&self) -> Size {
        self.broker.settings().limits.in_flight
    }
}

/// There was no room for a request.
#[derive(Debug, thiserror::Error)]
#[error("other requests have taken queued.max.request.bytes ({0}); try again, or raise it")]
pub struct Busy(Size);

/// One request's part of the budget, until dropped.
pub struct Share {
    budget: Arc<Budget>,
    size: Mutex<Size>,
}

impl Share {
    /// Grows to `size`, for a request that is about to be read. A request that is alone always fits.
    pub async fn reserve(&self, size: Size) -> Result<(), Busy> {
        if size <= SMALL.max(*self.size.lock()) {
            return Ok(());
        }
        let limit = self.budget.limit();
        let fits = |others: Size| (others == Size(0) || others + size <= limit).then_some(size);
        let wait = async {
            loop {
                let freed = self.budget.freed.notified();
                if self.resize(fits).is_some() {
                    return;
                }
                freed.await;
            }
        };
        tokio::time::timeout(PATIENCE, wait).await.map_err(|_| Busy(limit))
    }

    /// Takes room for a reply of up to `wanted` bytes, and says how much it got. Readers get less
    /// as room runs short, and are never refused.
    pub fn claim(&self, wanted: Size) -> Size {
        let limit = self.budget.limit();
        self.resize(|others| Some(wanted.min(SMALL.max(Size((limit - others).0 / 4))))).unwrap_or_default()
    }

    /// Becomes the size of what is in fact held.
    pub fn settle(&self, size: Size) {
        self.resize(|_| Some(size));
    }

    /// Takes the size that `choose` returns, if any. `choose` is told how much the other shares have.
    fn resize(&self, choose: impl FnOnce(Size) -> Option<Size>) -> Option<Size> {
        let Budget { broker, taken, freed } = &*self.budget;
        let mut mine = self.size.lock();
        let mut taken = taken.lock();
        let chosen = choose(*taken - *mine)?;
        let counted = if chosen > SMALL { chosen } else { Size(0) };
        if counted < *mine {
            freed.notify_waiters();
        }
        *taken = *taken - *mine + counted;
        *mine = counted;
        broker.metrics().set_in_flight(*taken);
        Some(chosen)
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        if *self.size.get_mut() > Size(0) {
            self.settle(Size(0));
        }
    }
}
