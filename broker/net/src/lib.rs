//! What the front ends share: listening, TLS, and the limits on connections and on bytes in flight.

mod budget;
mod listener;
mod seats;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::watch;
use weir_core::Broker;
use weir_core::settings::Limits;

pub use budget::{Busy, Share};
pub use listener::{Connection, accept, greet, listen};

/// A flood of refusals is counted in full, but only this many of a kind are logged.
const LINES_PER_SECOND: u32 = 10;

/// The one way in to a broker, for all its listeners.
pub struct Gate {
    broker: Arc<Broker>,
    seats: Mutex<seats::Taken>,
    budget: budget::Budget,
    /// For each kind of refusal, when its current second began, and how many it has had.
    complaints: Mutex<BTreeMap<&'static str, (Instant, u32)>>,
    stopping: watch::Sender<bool>,
}

impl Gate {
    /// A gate that is open.
    pub fn new(broker: Arc<Broker>) -> Arc<Self> {
        let (seats, budget, complaints, stopping) = Default::default();
        Arc::new(Self { broker, seats, budget, complaints, stopping })
    }

    /// The broker.
    pub fn broker(&self) -> &Arc<Broker> {
        &self.broker
    }

    /// The current limits.
    pub fn limits(&self) -> Limits {
        self.broker.settings().limits
    }

    /// Has listeners close, and connections end once their requests are answered.
    pub fn stop(&self) {
        self.stopping.send_replace(true);
    }

    /// Waits for [`Gate::stop`].
    pub async fn stopped(&self) {
        let _ = self.stopping.subscribe().wait_for(|&is_stopping| is_stopping).await;
    }

    /// Counts and logs that a client was turned away.
    pub fn note_refusal(&self, reason: &'static str, who: impl Display, cause: impl Display) {
        self.broker.metrics().count_refusal(reason);
        let mut complaints = self.complaints.lock();
        let (began, count) = complaints.entry(reason).or_insert((Instant::now(), 0));
        if began.elapsed() >= Duration::from_secs(1) {
            (*began, *count) = (Instant::now(), 0);
        }
        *count += 1;
        if *count <= LINES_PER_SECOND {
            tracing::warn!("turned away {who}: {cause}");
        }
    }
}
