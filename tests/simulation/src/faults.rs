//! What goes wrong. Each seed has only some kinds of fault, so that the rare ones get their chance to meet.

use std::time::Duration;

use fastrand::Rng;
use weir_log::disk::{self, Trap};

use crate::mishaps::Mishaps;
use crate::network::{Host, Node, Trouble};
use crate::world::World;

/// The most that a clock is ahead or behind.
const MOST_SKEW: Duration = Duration::from_secs(2);

/// Parts of the names of files whose changes start a stretch in which a crash is likely to matter.
const CUES: [&str; 4] = ["decision", "decision", ".cleaned", ".log"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fault {
    /// Between one broker and some other hosts, in one direction or both.
    Network(Trouble),
    EtcdOutage,
    LateTransactions,
    LeaseExpiry,
    /// The broker loses its lease and its way to etcd at once, so it leads on while others are elected.
    UnnoticedLeaseExpiry,
    Compaction,
    SilentWatches,
    WriteUnderAnotherPrefix,
    Kill,
    CrashAtDiskCall,
    Sigterm,
    Pause,
    PowerCut,
    PowerCutEverywhere,
    Mishap,
    ClockSkew,
}

/// Each kind, its name in the tally, and its weight.
const FAULTS: [(Fault, &str, usize); 19] = [
    (Fault::Network(Trouble::Cut), "fault: partition", 6),
    (Fault::Network(Trouble::Lossy), "fault: lossy network", 2),
    (Fault::Network(Trouble::Slow), "fault: slow network", 3),
    (Fault::Network(Trouble::Stalling), "fault: stalling network", 2),
    (Fault::EtcdOutage, "fault: etcd outage", 1),
    (Fault::LateTransactions, "fault: late transactions", 3),
    (Fault::LeaseExpiry, "fault: lease expiry", 3),
    (Fault::UnnoticedLeaseExpiry, "fault: unnoticed lease expiry", 3),
    (Fault::Compaction, "fault: etcd compaction", 2),
    (Fault::SilentWatches, "fault: silent watches", 2),
    (Fault::WriteUnderAnotherPrefix, "fault: write under another prefix", 1),
    (Fault::Kill, "fault: kill", 2),
    (Fault::CrashAtDiskCall, "fault: crash at a disk call", 5),
    (Fault::Sigterm, "fault: SIGTERM", 2),
    (Fault::Pause, "fault: pause", 3),
    (Fault::PowerCut, "fault: power cut", 2),
    (Fault::PowerCutEverywhere, "fault: power cut everywhere", 1),
    (Fault::Mishap, "fault: mishap", 8),
    (Fault::ClockSkew, "fault: clock skew", 2),
];

enum Repair {
    Network(Host, Host, Trouble),
    Resume(Node),
}

pub struct Faults {
    /// This seed's kinds, each as often as its weight.
    kinds: Vec<(Fault, &'static str)>,
    /// The chance of a fault at each tick.
    rate: f64,
    repairs: Vec<(Duration, Repair)>,
}

impl Faults {
    pub fn choose(rng: &mut Rng) -> Self {
        let chosen = FAULTS.into_iter().filter(|&(fault, ..)| rng.bool() || fault == Fault::Mishap && rng.bool());
        let kinds = chosen.flat_map(|(fault, name, weight)| vec![(fault, name); weight]).collect();
        Self { kinds, rate: 0.025 + rng.f64() * 0.05, repairs: Vec::new() }
    }

    pub fn most_skew(&self) -> Duration {
        if self.kinds.iter().any(|&(fault, _)| fault == Fault::ClockSkew) { MOST_SKEW } else { Duration::ZERO }
    }

    /// Ends the faults whose time is up, and may start one.
    pub fn tick(&mut self, world: &mut World, mishaps: &mut Mishaps) {
        mishaps.end_if_due(world, world.now);
        self.repair(world, world.now);
        if world.rng.f64() < self.rate
            && let Some(&(fault, name)) = world.rng.choice(&self.kinds)
        {
            world.shared.trace.count(name);
            self.strike(world, mishaps, fault);
        }
    }

    /// Clocks stay as wrong as they are, and messages that were held up still arrive.
    pub fn end_all(&mut self, world: &mut World) {
        tracing::info!("all faults end");
        self.repair(world, Duration::MAX);
        for machine in &mut world.machines {
            machine.disk.set_trap(None);
            machine.down_until = Duration::ZERO;
        }
    }

    fn repair(&mut self, world: &World, due_by: Duration) {
        for (_, repair) in self.repairs.extract_if(.., |(due, _)| *due <= due_by) {
            let mut network = world.shared.network.lock();
            match repair {
                Repair::Network(from, to, trouble) => {
                    let index = network.troubles.iter().position(|way| *way == (from, to, trouble));
                    network.troubles.remove(index.expect("each trouble is repaired once"));
                }
                Repair::Resume(node) => network.processes[&node].set_paused(false),
            }
        }
    }

    fn strike(&mut self, world: &mut World, mishaps: &mut Mishaps, fault: Fault) {
        // Half are too short for a lease to run out.
        let longest = if world.rng.bool() { 1200 } else { 5000 };
        let length = Duration::from_millis(world.rng.u64(50..longest));
        let end = world.now + length;
        let index = world.rng.usize(..world.machines.len());
        let machine = &mut world.machines[index];
        let node = machine.node;
        let host = Host::Broker(node);
        tracing::info!("FAULT {fault:?}, for {length:?}, by {host}");

        match fault {
            Fault::Network(trouble) => {
                for (from, to) in choose_ways(world, host) {
                    self.disturb(world, from, to, trouble, end);
                }
            }
            Fault::EtcdOutage => {
                world.shared.etcd.lock().extend_leases(length);
                for machine in &world.machines {
                    self.disturb(world, Host::Broker(machine.node), Host::Etcd, Trouble::Cut, end);
                }
            }
            Fault::LateTransactions => {
                for machine in &world.machines {
                    self.disturb(world, Host::Broker(machine.node), Host::Etcd, Trouble::LateTransactions, end);
                }
            }
            Fault::LeaseExpiry => world.shared.etcd.lock().expire_leases_of(host),
            Fault::UnnoticedLeaseExpiry => {
                self.disturb(world, Host::Etcd, host, Trouble::Cut, end);
                world.shared.etcd.lock().expire_leases_of(host);
            }
            Fault::Compaction => world.shared.etcd.lock().compact(),
            Fault::SilentWatches => world.shared.etcd.lock().silence_watches_of(host),
            Fault::WriteUnderAnotherPrefix => world.shared.etcd.lock().write_elsewhere(),
            Fault::Kill => {
                machine.kill();
                machine.down_until = end;
            }
            Fault::CrashAtDiskCall => {
                let cue = world.rng.choice(CUES).filter(|_| world.rng.u8(..4) > 0);
                let after = world.rng.u32(..20);
                machine.disk.set_trap(Some(Trap { fault: disk::Fault::Crash, cue, after, counts_syncs: false }));
            }
            Fault::Sigterm => {
                if let Some(process) = machine.process() {
                    process.sigterm.notify_one();
                }
                machine.down_until = end;
            }
            Fault::Pause => {
                if let Some(process) = machine.process() {
                    process.set_paused(true);
                    self.repairs.push((end, Repair::Resume(node)));
                }
            }
            Fault::PowerCut => {
                machine.kill();
                machine.disk.cut_power();
                machine.down_until = end;
            }
            Fault::PowerCutEverywhere => {
                for machine in &mut world.machines {
                    machine.kill();
                    machine.disk.cut_power();
                    machine.down_until = world.now + length.mul_f64(world.rng.f64());
                }
            }
            Fault::Mishap => mishaps.strike(world, length),
            Fault::ClockSkew => {
                let most = MOST_SKEW.as_millis() as i64;
                machine.skew = world.rng.i64(-most..=most);
            }
        }
    }

    fn disturb(&mut self, world: &World, from: Host, to: Host, trouble: Trouble, end: Duration) {
        tracing::info!("  from {from} to {to}");
        world.shared.network.lock().troubles.push((from, to, trouble));
        self.repairs.push((end, Repair::Network(from, to, trouble)));
    }
}

/// Some ways between `host` and others, as senders and receivers.
fn choose_ways(world: &mut World, host: Host) -> Vec<(Host, Host)> {
    let brokers = world.machines.iter().map(|machine| Host::Broker(machine.node));
    let mut others = Vec::from_iter(brokers.filter(|&other| other != host));
    match world.rng.u8(..4) {
        0 => others = vec![Host::Etcd],
        1 => others.push(Host::Etcd),
        2 => others = Vec::from_iter(world.rng.choice(others)),
        _ => {}
    }
    let outward = others.iter().map(|&other| (host, other));
    let inward = others.iter().map(|&other| (other, host));
    match world.rng.u8(..4) {
        0 => outward.collect(),
        1 => inward.collect(),
        _ => outward.chain(inward).collect(),
    }
}
