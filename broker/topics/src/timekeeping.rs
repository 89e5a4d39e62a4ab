//! Keeps the time that the broker goes by in `weir-clock`, so that a leap while it is stopped is noticed too.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};
use weir_base::blocking;
use weir_log::disk::Document;
use weir_log::{CheckedClock, Clock, Folder, Timestamp};

use crate::ReplicaStore;
use crate::folders::DataFolders;

const FILE: &str = "weir-clock";

/// How often the clock is looked at, and how often the file is written.
const LOOK_INTERVAL: Duration = Duration::from_secs(1);
const STORE_INTERVAL: Duration = Duration::from_mins(1);

/// Clocks that differ by less than this are not worth an operator's time.
const NOTABLE: Duration = Duration::from_mins(1);

#[derive(Serialize, Deserialize)]
struct Stored {
    time: Timestamp,
}

impl Document for Stored {
    const VERSION: u32 = 1;
}

/// Checks `clock` against the time that the broker with these `folders` last went by. This blocks on the disk.
pub fn checked_clock(clock: Arc<dyn Clock>, folders: &DataFolders) -> CheckedClock {
    let stored = folders.roots().iter().filter_map(|root| Stored::load_if_intact(root, FILE).ok()?);
    CheckedClock::new(clock, stored.map(|stored| stored.time).max())
}

/// Says that the clock is not believed, if so.
pub fn doubt_about(clock: &CheckedClock) -> Option<String> {
    let millis = clock.doubted_by();
    let gap = Duration::from_secs(millis.unsigned_abs() / 60_000 * 60);
    let (side, outcome) = if millis > 0 { ("ahead of", "removal by time") } else { ("behind", "stamping") };
    (gap >= NOTABLE).then(|| {
        format!(
            "this broker's clock is {} {side} the time that it last went by or that other brokers give; {outcome} goes \
             by that time until they agree, or on a single broker for an hour",
            humantime::format_duration(gap)
        )
    })
}

/// Stores the time now and then, and logs when it comes into doubt, until dropped.
pub async fn keep_time(replicas: &Arc<ReplicaStore>) -> ! {
    let mut next_store = Instant::now();
    let mut was_in_doubt = false;
    loop {
        let doubt = doubt_about(&replicas.clock);
        match (&doubt, was_in_doubt) {
            (Some(doubt), false) => tracing::warn!("{doubt}"),
            (None, true) => tracing::info!("this broker goes by its clock again"),
            _ => {}
        }
        was_in_doubt = doubt.is_some();
        if let Some(time) = replicas.clock.trusted().filter(|_| next_store <= Instant::now()) {
            next_store = Instant::now() + STORE_INTERVAL;
            let root = replicas.folders.roots().first().cloned();
            if let Some(Err(error)) = blocking(move || root.map(|root| store(&root, time))).await {
                tracing::debug!("a leap of the clock across a restart may go unnoticed: {error}");
            }
        }
        sleep(LOOK_INTERVAL).await;
    }
}

/// An earlier time only has removal wait, but with none a wrong clock would be believed. So only the first is synced.
fn store(root: &Folder, time: Timestamp) -> weir_log::Result<()> {
    let stored = Stored { time };
    if root.size_of(FILE)?.is_none() {
        stored.store(root, FILE)?;
    }
    stored.overwrite(root, FILE)
}
