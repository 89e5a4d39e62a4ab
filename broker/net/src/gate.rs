//! What all of a broker's listeners share.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::watch;
use weir_broker::Broker;
use weir_broker::settings::Limits;

use crate::budget::{Budget, Share};
use crate::seats::Seats;

/// A flood of refusals is counted in full, but only this many of a kind are logged.
const LINES_PER_SECOND: u32 = 10;

/// The one way in to a broker, for all its listeners.
pub struct Gate {
    broker: Arc<Broker>,
    pub(crate) seats: Arc<Seats>,
    budget: Arc<Budget>,
    /// For each kind of refusal, when its current second began, and how many it has had.
    complaints: Mutex<BTreeMap<&'static str, (Instant, u32)>>,
    stopping: watch::Sender<bool>,
}

impl Gate {
    /// A gate that is open.
    pub fn new(broker: Arc<Broker>) -> Arc<Self> {
        Arc::new(Self {
            seats: Seats::new(broker.clone()),
            budget: Budget::new(broker.clone()),
            complaints: Mutex::default(),
            stopping: watch::Sender::default(),
            broker,
        })
    }

    /// The broker.
    pub fn broker(&self) -> &Arc<Broker> {
        &self.broker
    }

    /// The current limits.
    pub fn limits(&self) -> Limits {
        self.broker.settings().limits
    }

    /// An empty share of `queued.max.request.bytes`.
    pub fn share(&self) -> Share {
        self.budget.share()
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
            *began = Instant::now();
            *count = 0;
        }
        *count += 1;
        if *count <= LINES_PER_SECOND {
            tracing::warn!("turned away {who}: {cause}");
        }
    }
}
