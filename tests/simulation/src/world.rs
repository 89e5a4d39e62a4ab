//! The machines, and the loop that moves time on for them.
//!
//! Only one process runs at a time. Each has a turn when a message reaches it, and at every tick for its timers.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};
use std::time::Duration;

use fastrand::Rng;
use parking_lot::Mutex;
use weir_log::disk::SimulatedDisk;
use weir_log::{Clock, Timestamp};

use crate::etcd::Store;
use crate::ledger::Ledger;
use crate::network::{Endpoint, Host, Network, Node};
use crate::process::{Process, Runner};
use crate::trace::{self, Trace};
use crate::{broker, panics};

/// What a timer sends can leave this much late, which to others is a delay on the network.
pub const TICK: Duration = Duration::from_millis(50);

/// How soon a process that has ended by itself is started again.
const RESTART_DELAY: Duration = Duration::from_millis(500);

const EPOCH: Timestamp = Timestamp(1_700_000_000_000);

/// What the processes can reach. The locks are for `Send`, and are never contended.
pub struct Shared {
    pub network: Mutex<Network>,
    pub etcd: Mutex<Store>,
    pub ledger: Mutex<Ledger>,
    pub trace: Arc<Trace>,
}

impl Shared {
    /// The true time of day.
    pub fn time(&self) -> Timestamp {
        EPOCH + self.network.lock().now
    }
}

/// A machine's time of day, as of its last turn.
#[derive(Default)]
struct MachineClock {
    uptime: AtomicU64,
    skew: AtomicI64,
}

impl Clock for MachineClock {
    fn now(&self) -> Timestamp {
        Timestamp(EPOCH.0 + self.skew.load(Ordering::Relaxed)) + self.uptime()
    }

    fn uptime(&self) -> Duration {
        Duration::from_millis(self.uptime.load(Ordering::Relaxed))
    }
}

pub struct Machine {
    pub node: Node,
    pub disk: SimulatedDisk,
    /// How far its clock is ahead, in milliseconds.
    pub skew: i64,
    /// How much further it is for now.
    pub leap: i64,
    /// It starts no process before this.
    pub down_until: Duration,
    runner: Option<Runner>,
    clock: Arc<MachineClock>,
}

impl Machine {
    pub fn process(&self) -> Option<&Arc<Process>> {
        self.runner.as_ref().map(|runner| &runner.process)
    }

    pub fn kill(&mut self) {
        self.runner = None;
    }

    fn start(&mut self, shared: &Arc<Shared>, now: Duration) {
        tracing::info!("starting broker {}", self.node);
        let process = Process::new(self.node, self.disk.clone());
        shared.network.lock().processes.insert(self.node, process.clone());
        let main = broker::main(shared.clone(), process.clone(), self.clock.clone());
        self.runner = Some(Runner::start(process, now, main));
    }
}

pub struct World {
    pub rng: Rng,
    pub shared: Arc<Shared>,
    pub machines: Vec<Machine>,
    pub now: Duration,
}

impl World {
    pub fn new(mut rng: Rng, brokers: Node, most_skew: Duration) -> Self {
        let trace = Arc::new(Trace::default());
        let network = Mutex::new(Network::new(rng.fork()));
        let etcd = Mutex::new(Store::new(trace.clone()));
        let ledger = Mutex::new(Ledger::new(trace.clone(), most_skew));
        let machine = |node| Machine {
            node,
            disk: SimulatedDisk::new(rng.u64(..)),
            skew: 0,
            leap: 0,
            down_until: Duration::ZERO,
            runner: None,
            clock: Arc::default(),
        };
        let machines = (0..brokers).map(machine).collect();
        Self { rng, shared: Arc::new(Shared { network, etcd, ledger, trace }), machines, now: Duration::ZERO }
    }

    /// The processes that clients can reach.
    pub fn listening(&self) -> Vec<Arc<Process>> {
        let processes = self.machines.iter().filter_map(Machine::process);
        processes.filter(|process| process.broker.lock().is_some()).cloned().collect()
    }

    /// Moves time on by one [`TICK`].
    pub fn tick(&mut self) {
        let end = self.now + TICK;
        while self.now < end {
            let next_arrival = self.shared.network.lock().next_arrival();
            self.now = next_arrival.map_or(end, |arrival| arrival.min(end));
            self.deliver();
            for index in 0..self.machines.len() {
                if self.now == end || self.machines[index].process().is_some_and(|process| process.has_mail()) {
                    self.give_turn(index);
                }
            }
        }
        trace::set_scene(self.now, None);
        for machine in self.machines.iter_mut().filter(|it| it.runner.is_none() && it.down_until <= end) {
            machine.start(&self.shared, end);
        }
    }

    fn deliver(&mut self) {
        trace::set_scene(self.now, Some(Host::Etcd));
        self.shared.network.lock().now = self.now;
        self.shared.etcd.lock().advance_to(self.now);
        loop {
            let Some((endpoint, job)) = self.shared.network.lock().take_arrival() else { return };
            match endpoint {
                Endpoint::Etcd => job(),
                Endpoint::Process(process) => process.deliver(job),
            }
        }
    }

    fn give_turn(&mut self, index: usize) {
        let machine = &mut self.machines[index];
        let Some(runner) = &mut machine.runner else { return };
        trace::set_scene(self.now, Some(Host::Broker(machine.node)));
        machine.clock.uptime.store(self.now.as_millis() as u64, Ordering::Relaxed);
        machine.clock.skew.store(machine.skew + machine.leap, Ordering::Relaxed);
        runner.take_turn(self.now);
        panics::stop_if_any();
        if !runner.process.is_dead() {
            return;
        }

        let has_crashed = machine.disk.struck().is_some();
        machine.kill();
        machine.down_until = machine.down_until.max(self.now + RESTART_DELAY);
        if has_crashed {
            let loses_power = self.rng.bool();
            tracing::info!(loses_power, "crashed at a disk call");
            self.shared.trace.count("crashes at a disk call");
            machine.down_until += Duration::from_millis(self.rng.u64(..4000));
            if loses_power {
                machine.disk.cut_power();
            }
        }
    }
}

impl Drop for World {
    /// Messages in flight and waiting watches refer to what holds them, and would never be freed.
    fn drop(&mut self) {
        self.machines.clear();
        *self.shared.network.lock() = Network::new(self.rng.fork());
        *self.shared.etcd.lock() = Store::default();
    }
}
