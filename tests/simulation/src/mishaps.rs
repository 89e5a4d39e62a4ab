//! What befalls one broker's disk or clock. A seed has one kind on one broker, since two could take a record's last copy.

use std::time::Duration;

use weir_log::disk::{Access, SimulatedDisk};
use weir_log::{Folder, Size};

use crate::files::data_folder;
use crate::world::World;

const YEAR: i64 = 365 * 86_400_000;

/// The files of each pair stand in for each other, and Kafka's have no checksum. To harm both would be two faults.
const TWINS: [[&str; 2]; 2] = [["leader-epoch-checkpoint", "weir-epochs"], ["partition.metadata", "weir-owner"]];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Wipe,
    BitFlip,
    LostFile,
    RestoredSnapshot,
    FullDisk,
    ClockLeap,
}

/// Each kind, and its name in the tally.
const KINDS: [(Kind, &str); 6] = [
    (Kind::Wipe, "mishap: wipe"),
    (Kind::BitFlip, "mishap: bit flip"),
    (Kind::LostFile, "mishap: lost file"),
    (Kind::RestoredSnapshot, "mishap: restored snapshot"),
    (Kind::FullDisk, "mishap: full disk"),
    (Kind::ClockLeap, "mishap: clock leap"),
];

pub struct Mishaps {
    kind: (Kind, &'static str),
    /// The index of the machine that they befall.
    victim: usize,
    /// One of each of the [`TWINS`].
    spared: [&'static str; 2],
    snapshot: Option<SimulatedDisk>,
    /// When a full disk has room again, or a clock is put right.
    ends_at: Option<Duration>,
    has_struck: bool,
}

impl Mishaps {
    pub fn choose(world: &mut World) -> Self {
        let kind = KINDS[world.rng.usize(..KINDS.len())];
        let victim = world.rng.usize(..world.machines.len());
        let side = world.rng.usize(..2);
        let spared = TWINS.map(|pair| pair[side]);
        Self { kind, victim, spared, snapshot: None, ends_at: None, has_struck: false }
    }

    /// The index of the machine whose files may no longer be as its broker left them.
    pub fn harmed(&self) -> Option<usize> {
        let harms = !matches!(self.kind.0, Kind::FullDisk | Kind::ClockLeap);
        (self.has_struck && harms).then_some(self.victim)
    }

    /// The index of the machine whose disk may have been put back to before an erasure.
    pub fn restored(&self) -> Option<usize> {
        self.harmed().filter(|_| self.kind.0 == Kind::RestoredSnapshot)
    }

    /// Whether a broker may have lost what it had set aside for an undo, and gone on to lead.
    pub fn may_cost_an_undo(&self) -> bool {
        self.has_struck && matches!(self.kind.0, Kind::FullDisk | Kind::BitFlip | Kind::LostFile)
    }

    pub fn end_if_due(&mut self, world: &mut World, now: Duration) {
        if self.ends_at.take_if(|end| *end <= now).is_some() {
            let machine = &mut world.machines[self.victim];
            machine.disk.leave_free(Size(u64::MAX));
            machine.leap = 0;
        }
    }

    pub fn strike(&mut self, world: &mut World, length: Duration) {
        let (kind, name) = self.kind;
        let end = world.now + length;
        let machine = &mut world.machines[self.victim];
        if kind == Kind::RestoredSnapshot && self.snapshot.is_none() {
            tracing::info!("SNAPSHOT of broker {}", machine.node);
            self.snapshot = Some(machine.disk.snapshot());
            return;
        }
        tracing::info!("MISHAP {kind:?}, for {length:?}, by broker {}", machine.node);
        world.shared.trace.count(name);
        self.has_struck = true;
        match kind {
            Kind::Wipe => {
                machine.kill();
                machine.disk = SimulatedDisk::new(world.rng.u64(..));
                machine.down_until = end;
            }
            Kind::BitFlip | Kind::LostFile => {
                // It may fail, if the disk is about to crash.
                let _ = self.harm_a_file(world);
                if world.rng.bool() {
                    world.machines[self.victim].kill();
                }
            }
            Kind::RestoredSnapshot => self.restore(world, end),
            Kind::FullDisk => {
                machine.disk.leave_free(Size(world.rng.u64(..4) * 1500));
                self.ends_at = Some(end);
            }
            Kind::ClockLeap => {
                machine.leap = if world.rng.u8(..3) == 0 { -YEAR } else { YEAR };
                self.ends_at = Some(end);
            }
        }
    }

    /// Half the time all brokers stop for it, and the one that was restored is the first back.
    fn restore(&mut self, world: &mut World, end: Duration) {
        if world.rng.bool() {
            for machine in &mut world.machines {
                machine.kill();
                machine.down_until = end;
            }
        }
        let machine = &mut world.machines[self.victim];
        machine.kill();
        machine.disk = self.snapshot.take().expect("a snapshot is taken first");
        machine.down_until = world.now;
    }

    fn harm_a_file(&self, world: &mut World) -> Option<()> {
        let flips = self.kind.0 == Kind::BitFlip;
        let root = data_folder(&world.machines[self.victim]);
        let partitions = Vec::from_iter(root.list().ok()?.into_iter().filter(|name| root.child(name).list().is_ok()));
        let is_in_root = world.rng.u8(..12) == 0;
        let folder = if is_in_root { root.clone() } else { root.child(&world.rng.choice(&partitions)?.clone()) };
        let only_logs = !is_in_root && world.rng.bool();
        let may_harm = |name: &String| {
            (name.ends_with(".log") || !only_logs)
                && !partitions.contains(name)
                && !self.spared.contains(&name.as_str())
        };
        let name = world.rng.choice(Vec::from_iter(folder.list().ok()?.into_iter().filter(may_harm)))?;
        tracing::info!("  in {}/{name}", folder.path().display());
        if flips { flip_a_bit(world, &folder, &name) } else { folder.remove(&name).and_then(|()| folder.sync()).ok() }
    }
}

fn flip_a_bit(world: &mut World, folder: &Folder, name: &str) -> Option<()> {
    let bytes = folder.map(name).ok()??;
    let position = world.rng.choice(0..bytes.len())?;
    // A record's mark must not turn into another's.
    let bit = if bytes[position].is_ascii_digit() && name.contains(".log") { 7 } else { world.rng.u8(..8) };
    tracing::info!("  at byte {position} of {}", bytes.len());
    let file = folder.open(name, Access::Write).ok()?;
    file.write_at(&[bytes[position] ^ 1 << bit], Size(position as u64)).and_then(|()| file.sync()).ok()
}
