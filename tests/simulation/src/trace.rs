//! What happened under a seed: counted, hashed so that two runs can be compared, and printed on a replay.

use std::collections::BTreeMap;
use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tracing_subscriber::fmt::format::Writer;

use crate::network::Host;

/// How often each kind of thing happened.
pub type Tally = BTreeMap<&'static str, u64>;

static IS_PRINTING: AtomicBool = AtomicBool::new(false);

/// What printed lines start with. It is shared with the cleaners' threads, so only one seed can be printed at a time.
static PREFIX: Mutex<String> = Mutex::new(String::new());

/// Prints the brokers' logs, and each fault and request.
pub fn print_everything() {
    IS_PRINTING.store(true, Ordering::Relaxed);
    let prefix: fn(&mut Writer<'_>) -> fmt::Result = |line| line.write_str(&PREFIX.lock());
    let log = tracing_subscriber::fmt().with_max_level(tracing::Level::DEBUG).with_target(false);
    log.with_timer(prefix).with_test_writer().init();
}

/// Says when and where the next lines happen.
pub fn set_scene(now: Duration, host: Option<Host>) {
    if IS_PRINTING.load(Ordering::Relaxed) {
        let host = host.map(|host| host.to_string()).unwrap_or_default();
        *PREFIX.lock() = format!("{:7.3} {host:8}", now.as_secs_f64());
    }
}

/// All that is kept of a seed's run.
#[derive(Debug, PartialEq)]
pub struct Course {
    pub tally: Tally,
    /// Of every message's time and ends, every change in etcd, and every read.
    digest: u64,
}

#[derive(Default)]
pub struct Trace {
    tally: Mutex<Tally>,
    hasher: Mutex<DefaultHasher>,
}

impl Trace {
    pub fn count(&self, what: &'static str) {
        *self.tally.lock().entry(what).or_default() += 1;
    }

    pub fn hash(&self, event: impl Hash) {
        event.hash(&mut *self.hasher.lock());
    }

    pub fn course(&self) -> Course {
        Course { tally: self.tally.lock().clone(), digest: self.hasher.lock().finish() }
    }
}
