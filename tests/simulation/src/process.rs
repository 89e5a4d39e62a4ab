//! One run of a broker. It has a Tokio runtime of its own, whose paused clock moves only during its turns.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::Notify;
use tokio::time::{Instant, advance, sleep, sleep_until};
use weir_broker::Broker;
use weir_log::Disk;
use weir_log::disk::{Fault, SimulatedDisk, Trap};

use crate::network::Node;

/// What happens where a message arrives.
pub type Job = Box<dyn FnOnce() + Send>;

/// What others can see of a process.
pub struct Process {
    pub node: Node,
    pub disk: SimulatedDisk,
    /// Set while it listens.
    pub broker: Mutex<Option<Arc<Broker>>>,
    pub sigterm: Notify,
    is_paused: AtomicBool,
    has_ended: AtomicBool,
    inbox: Mutex<Vec<Job>>,
}

impl Process {
    pub fn new(node: Node, disk: SimulatedDisk) -> Arc<Self> {
        let (broker, sigterm, is_paused, has_ended, inbox) = Default::default();
        Arc::new(Self { node, disk, broker, sigterm, is_paused, has_ended, inbox })
    }

    /// A crash at a disk call takes effect at once, though the runtime goes on to the end of its turn.
    pub fn is_dead(&self) -> bool {
        self.has_ended.load(Ordering::Relaxed) || self.disk.struck() == Some(Fault::Crash)
    }

    pub fn is_running(&self) -> bool {
        !self.is_dead() && !self.is_paused.load(Ordering::Relaxed)
    }

    pub fn set_paused(&self, is_paused: bool) {
        self.is_paused.store(is_paused, Ordering::Relaxed);
    }

    pub fn exit(&self) {
        self.has_ended.store(true, Ordering::Relaxed);
    }

    /// Has `job` run in its next turn.
    pub fn deliver(&self, job: Job) {
        if !self.is_dead() {
            self.inbox.lock().push(job);
        }
    }

    pub fn has_mail(&self) -> bool {
        !self.inbox.lock().is_empty()
    }
}

/// Runs a process, and kills it when dropped.
pub struct Runner {
    pub process: Arc<Process>,
    runtime: Option<Runtime>,
    /// When it started, by the world's clock.
    started_at: Duration,
    /// The same, by its runtime's.
    origin: Instant,
    has_missed_turns: bool,
}

impl Runner {
    pub fn start(process: Arc<Process>, now: Duration, main: impl Future<Output = ()> + Send + 'static) -> Self {
        let runtime = Builder::new_current_thread().enable_time().start_paused(true).build().expect("a runtime");
        let origin = runtime.block_on(async { Instant::now() });
        runtime.spawn(main);
        Self { process, runtime: Some(runtime), started_at: now, origin, has_missed_turns: false }
    }

    /// Fires its timers up to `now`, hands it its messages, and runs it until it is idle.
    pub fn take_turn(&mut self, now: Duration) {
        let Some(runtime) = self.runtime.as_ref().filter(|_| self.process.is_running()) else {
            self.has_missed_turns = true;
            return;
        };
        let now = self.origin + (now - self.started_at);
        let was_paused = std::mem::take(&mut self.has_missed_turns);
        let jobs = std::mem::take(&mut *self.process.inbox.lock());
        runtime.block_on(async {
            if was_paused {
                // A process that wakes finds all its timers overdue at once.
                advance(now.saturating_duration_since(Instant::now())).await;
            }
            sleep_until(now).await;
            if !jobs.is_empty() {
                jobs.into_iter().for_each(|job| job());
                // A paused clock moves on only when no task can run.
                sleep(Duration::from_millis(1)).await;
            }
        });
    }
}

impl Drop for Runner {
    fn drop(&mut self) {
        let Process { disk, broker, inbox, .. } = &*self.process;
        self.process.exit();
        // Destructors and abandoned passes still run, and must not reach the disk. Any change springs the trap.
        disk.set_trap(Some(Trap { fault: Fault::Crash, cue: None, after: 0, counts_syncs: false }));
        disk.remove_file(Path::new("/nothing")).expect_err("the disk is down");
        self.runtime = None;
        *broker.lock() = None;
        inbox.lock().clear();
        disk.restart();
    }
}
