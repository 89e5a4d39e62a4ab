//! Holds the requests and fetched records that are in memory to `queued.max.request.bytes`.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use weir_log::Size;

use crate::Gate;

/// A request or reply this small never waits, so that heartbeats and health checks get through.
const SMALL: Size = Size::kib(64);

/// How long a larger request waits for room.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Budget {
    taken: Mutex<Size>,
    freed: Notify,
}

/// There was no room for a request.
#[derive(Debug, thiserror::Error)]
#[error("other requests have taken queued.max.request.bytes ({0}); try again, or raise it")]
pub struct Busy(Size);

/// One request's part of the budget, until dropped.
pub struct Share {
    gate: Arc<Gate>,
    size: Mutex<Size>,
}

impl Gate {
    /// An empty share.
    pub fn share(self: &Arc<Self>) -> Share {
        Share { gate: self.clone(), size: Mutex::default() }
    }
}

impl Share {
    /// Grows to `size`, for a request that is about to be read. One that is alone always fits.
    pub async fn reserve(&self, size: Size) -> Result<(), Busy> {
        if size <= SMALL.max(*self.size.lock()) {
            return Ok(());
        }
        let limit = self.gate.limits().in_flight;
        let fits = |others: Size| (others == Size(0) || others + size <= limit).then_some(size);
        let wait = async {
            loop {
                let freed = self.gate.budget.freed.notified();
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
        let limit = self.gate.limits().in_flight;
        self.resize(|others| Some(wanted.min(SMALL.max(Size((limit - others).0 / 4))))).unwrap_or_default()
    }

    /// Becomes the size of what is in fact held.
    pub fn settle(&self, size: Size) {
        self.resize(|_| Some(size));
    }

    /// `choose` is told what the other shares have.
    fn resize(&self, choose: impl FnOnce(Size) -> Option<Size>) -> Option<Size> {
        let (Budget { taken, freed }, mut mine) = (&self.gate.budget, self.size.lock());
        let mut taken = taken.lock();
        let chosen = choose(*taken - *mine)?;
        let counted = if chosen > SMALL { chosen } else { Size(0) };
        if counted < *mine {
            freed.notify_waiters();
        }
        (*taken, *mine) = (*taken - *mine + counted, counted);
        self.gate.broker.metrics().set_in_flight(*taken);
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
