//! The machine: it starts the broker, springs traps under it, crashes it, and looks at what is left.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use fastrand::Rng;
use weir_log::disk::{Fault, SimulatedDisk, Trap};
use weir_log::{Clock, Folder, ManualClock, Offset, Size, Timestamp};

use super::ledger::{RETENTION, Register, TOMBSTONE_RETENTION, TopicLedger};
use super::steps::Producer;
use crate::settings::ConfigFile;
use crate::*;
use weir_catalog::LocalStore;

/// How often each kind of thing happened.
pub type Tally = BTreeMap<String, u64>;

const STEPS: usize = 60;

/// Files whose first change starts a stretch in which few calls have to be in the right order.
const CUES: [&str; 9] =
    [".cleaned", "manifest", "manifest", ".deleted", ".summary", "tombstones", "weir-run", "metadata", "t-0"];

/// How a seed's topic is cleaned.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Compacted,
    /// The same, without a sync for each write.
    Lazy,
    /// The same, with records from Kafka to begin with.
    Imported,
    Aged,
    /// With versions, which make pins, and subjects.
    Scripted,
}

pub struct World {
    pub rng: Rng,
    pub disk: SimulatedDisk,
    pub clock: Arc<ManualClock>,
    pub kind: Kind,
    pub exists: Register,
    pub topic: TopicLedger,
    pub producer: Producer,
    pub tally: Tally,
    /// A fault has stopped a partition, or kept one from opening.
    pub is_hurt: bool,
    /// A sync may have failed since the start, so a tombstone's clock may be visible but not durable.
    pub has_erred: bool,
    /// A deletion went well, and nobody has tried to create the topic since.
    pub is_swept: bool,
    /// The last crash left the power on, so what was not durable then may not be now.
    pub(super) was_killed: bool,
    /// For this many steps only the cleaner works, so that no write covers up what it forgot.
    pub lull: u8,
    /// Whether its operator makes wrong changes, and undoes them.
    pub has_undos: bool,
}

fn file(policies: &str) -> ConfigFile {
    let (tombstones, retention) = (TOMBSTONE_RETENTION.as_millis(), RETENTION.as_millis());
    let text = format!(
        "producer.id.expiration.ms = '1000d'\nweir.undo.ms = '1000d'\n[log]\ndirs = ['a', 'b']\nsegment.bytes = 1024\nindex.interval.bytes = 200\n\
         segment.delete.delay.ms = '3h'\nretention.ms = {retention}\nroll.ms = '2h'\n\
         [log.cleaner]\nthreads = 1\nmin.cleanable.ratio = 0\ndelete.retention.ms = {tombstones}\n{policies}"
    );
    ConfigFile::parse(&text, Path::new("/weir.toml")).unwrap()
}

impl World {
    pub fn new(seed: u64, disk: SimulatedDisk) -> Self {
        let kinds = [Kind::Compacted, Kind::Lazy, Kind::Imported, Kind::Aged, Kind::Scripted, Kind::Scripted];
        let (exists, topic, producer, tally, is_hurt, has_erred, is_swept, was_killed, lull) = Default::default();
        let (rng, clock) = (Rng::with_seed(!seed), Arc::new(ManualClock::new(Timestamp(1_700_000_000_000))));
        Self {
            rng,
            disk,
            clock,
            kind: kinds[seed as usize % kinds.len()],
            exists,
            topic,
            producer,
            tally,
            is_hurt,
            has_erred,
            is_swept,
            was_killed,
            lull,
            has_undos: false,
        }
    }

    pub fn file(&self) -> ConfigFile {
        static PLAIN: LazyLock<ConfigFile> = LazyLock::new(|| file(""));
        static SCRIPTED: LazyLock<ConfigFile> = LazyLock::new(|| {
            file(
                "[policies.p]\nsubject = 'key'\nversion = \"'versioned' in headers ? offset : null\"\n\
                  [policies.wrong]\nsubject = 'key'\nkey = 'offset % 2'",
            )
        });
        if self.kind == Kind::Scripted { SCRIPTED.clone() } else { PLAIN.clone() }
    }

    pub fn folder(&self, path: impl AsRef<Path>) -> Folder {
        Folder::new(Arc::new(self.disk.clone()), path.as_ref())
    }

    pub fn has_folders(&self) -> bool {
        ["/a/t-0", "/a/t-1", "/b/t-0", "/b/t-1"].iter().any(|path| self.folder(path).list().is_ok())
    }

    pub fn count(&mut self, what: impl Into<String>) {
        *self.tally.entry(what.into()).or_default() += 1;
    }

    pub async fn run(mut self) -> Tally {
        if self.kind == Kind::Imported {
            self.import().await;
        }
        let mut broker = self.start().await;
        for _ in 0..STEPS {
            let milestones = self.topic.milestones();
            self.maybe_set_trap(0.3);
            let (name, result) = self.step(&broker).await;
            let fault = self.judge(name, &result);
            if fault == Some(Fault::Full) {
                self.notice_discarded_clocks();
            }
            self.observe(&broker, false).await;
            let is_milestone = self.topic.milestones() > milestones;
            let is_tempting = fault.is_some() || self.is_hurt || self.was_killed || is_milestone;
            if fault == Some(Fault::Crash) || self.rng.f32() < if is_tempting { 0.4 } else { 0.1 } {
                let was_stopped = fault.is_none() && self.rng.u8(..4) == 0 && self.stop(&broker).await;
                drop(broker);
                self.crash();
                if was_stopped && self.topic.mistake.is_none() && self.rng.bool() {
                    self.rot_and_repair();
                }
                broker = self.start().await;
                self.lull = if is_milestone { 3 } else { 0 };
            }
        }
        drop(broker);
        self.cut_power();
        self.start().await;
        self.tally
    }

    pub fn maybe_set_trap(&mut self, odds: f32) {
        let fault = self.rng.choice([Fault::Crash, Fault::Crash, Fault::Crash, Fault::Error, Fault::Full]).unwrap();
        let (cue, reach) =
            (self.rng.choice(CUES).filter(|_| self.rng.bool()), self.rng.choice([3, 8, 25, 70]).unwrap());
        let counts_syncs = self.rng.u8(..3) == 0;
        let reach = if cue.is_some() { reach.min(25) } else { reach } / if counts_syncs { 3 } else { 1 };
        let trap = Trap { fault, cue, after: self.rng.u32(..reach), counts_syncs };
        self.disk.set_trap(Some(trap).filter(|_| self.rng.f32() < odds));
    }

    /// Takes the trap away, and insists that nothing fails without a cause.
    #[track_caller]
    pub fn judge<T>(&mut self, name: &str, result: &Result<T>) -> Option<Fault> {
        let fault = self.disk.struck();
        self.disk.restart();
        self.has_erred |= fault == Some(Fault::Error);
        if let Some(mistake) = &mut self.topic.mistake {
            mistake.may_be_partial |= fault == Some(Fault::Full);
        }
        if std::env::var_os("WEIR_SEED").is_some() {
            println!("{name}: {fault:?}, {:?}", result.as_ref().err().map(Error::to_string));
        }
        fault.inspect(|fault| self.count(format!("{fault:?} in {name}")));
        if let Err(error) = result {
            let has_cause = fault.is_some() || self.is_hurt;
            assert!(has_cause && !error.to_string().contains("panicked"), "{name} failed: {error}");
        }
        fault
    }

    /// A pass that has no room to store the tombstones' clocks discards them, and they start over.
    fn notice_discarded_clocks(&mut self) {
        let has_clocks = |path: &&str| self.folder(path).size_of("weir-tombstones").is_ok_and(|size| size.is_some());
        if ["/a/t-0", "/b/t-0"].iter().any(has_clocks) {
            return;
        }
        for entry in self.topic.partitions.values_mut().flat_map(|it| it.entries.values_mut()) {
            entry.lift_deadline();
        }
    }

    async fn stop(&mut self, broker: &Broker) -> bool {
        self.maybe_set_trap(0.2);
        let closed = broker.close().await;
        let is_clean = self.judge("stop", &closed).is_none() && !self.is_hurt;
        self.note_synced(is_clean);
        is_clean
    }

    pub fn note_synced(&mut self, is_so: bool) {
        self.topic.partitions.values_mut().filter(|_| is_so).for_each(|it| it.synced_end = it.end);
    }

    fn cut_power(&mut self) {
        self.count("power cuts");
        self.disk.cut_power();
        self.topic.partitions.values_mut().for_each(|it| it.may_have_lost_tail = self.kind == Kind::Lazy);
    }

    /// The process is gone, and maybe the power.
    pub fn crash(&mut self) {
        self.was_killed = self.rng.u8(..if self.was_killed { 4 } else { 2 }) == 0;
        if self.was_killed { self.count("kills") } else { self.cut_power() }
    }

    pub fn verify(&self, repair: bool) -> Result<Verification> {
        let roots =
            Vec::from_iter(["/a", "/b"].map(|root| self.folder(root)).into_iter().filter(|it| it.list().is_ok()));
        Verification::of(&roots, false, repair.then(|| self.clock.clone() as Arc<dyn Clock>))
    }

    /// Recovery is as open to faults as anything else.
    async fn start(&mut self) -> Arc<Broker> {
        loop {
            self.check_files();
            (self.is_hurt, self.has_erred) = (false, false);
            self.maybe_set_trap(0.4);
            let opened = Broker::open(self.file(), Arc::new(self.disk.clone()), self.clock.clone()).await;
            match (self.judge("recovery", &opened), opened) {
                (None, Ok(broker)) => {
                    self.observe(&broker, true).await;
                    assert!(!self.is_hurt, "a partition is offline or stopped, with no fault since the start");
                    self.note_synced(true);
                    return broker;
                }
                (Some(Fault::Error | Fault::Full), Ok(broker)) if self.rng.bool() => {
                    self.observe(&broker, false).await;
                    // A folder may be out of use, though no partition shows it.
                    self.is_hurt = true;
                    return broker;
                }
                _ => {}
            }
            self.crash();
        }
    }

    /// What must hold of the disk even before recovery.
    fn check_files(&mut self) {
        assert!(!self.is_swept || !self.has_folders(), "a deleted topic has a folder again");
        // The first start may not have got as far as the metadata.
        if ["/a", "/b"].iter().any(|root| self.folder(root).size_of(LocalStore::FILE).unwrap().is_some()) {
            let found = self.verify(false).unwrap();
            assert!(found.is_sound(), "{found:#?}");
        }
        let is_erased = |offset: &Offset, key: u8| {
            self.topic
                .erasures
                .values()
                .any(|&(erased, end, is_complete)| is_complete && erased == key && *offset < end)
        };
        let entries = self.topic.partitions.values().flat_map(|partition| &partition.entries);
        let erased = entries.filter(|(offset, entry)| is_erased(offset, entry.record.key));
        let marks: Vec<String> = erased.map(|(_, entry)| entry.record.mark()).collect();
        for folder in ["/a/t-0", "/b/t-0"].map(|path| self.folder(path)).iter().filter(|_| !marks.is_empty()) {
            for name in folder.list().unwrap_or_default() {
                let text = String::from_utf8_lossy(&folder.map(&name).unwrap().unwrap()).into_owned();
                assert!(marks.iter().all(|mark| !text.contains(mark)), "{name} has a record that was erased");
            }
        }
    }

    async fn observe(&mut self, broker: &Arc<Broker>, is_settled: bool) {
        let is_sound =
            |slot: &Result<Arc<Partition>, Offline>| slot.as_ref().is_ok_and(|it| it.log().stopped().is_none());
        self.is_hurt |= !broker.topics().all().iter().flat_map(|topic| topic.slots()).all(|slot| is_sound(&slot));
        let topic = broker.topics().get("t").ok();
        self.exists.see("the topic", topic.as_ref().map(|_| 1), is_settled);
        let Some(topic) = topic else { return self.topic = TopicLedger::default() };

        self.notice_undo(&topic, is_settled);
        // A stopped partition may show what only recovery can confirm.
        for partition in topic.slots().into_iter().filter(is_sound).flatten() {
            let (mut records, all) = (BTreeMap::new(), ReadLimits { records: usize::MAX, size: Size(u64::MAX) });
            let page = topic.read(&partition, Position::Earliest, all, |record| {
                let number = record.headers.clone().next().unwrap().value.unwrap();
                records.insert(record.offset, u32::from_be_bytes(number.try_into().unwrap()));
            });
            // A page ends quietly at damage, and the next one reports it.
            topic.read(&partition, Position::At(page.unwrap().next_offset), all, |_| unreachable!()).unwrap();
            if std::env::var_os("WEIR_SEED").is_some() {
                println!("  {} has {:?}", partition.index(), Vec::from_iter(records.keys().map(|offset| offset.0)));
            }
            self.topic.see(
                partition.index(),
                &records,
                partition.high_watermark(),
                self.kind != Kind::Aged,
                self.clock.now(),
            );
            for &offset in self.topic.partitions[&partition.index()].explained.iter().filter(|_| is_settled) {
                assert!(
                    broker.cleaning().explainer.explain(&topic, &partition, offset).await.unwrap().run.is_some(),
                    "who removed {offset}?"
                );
            }
        }

        self.topic.forgives_losses &= self.is_hurt;
        let catalog = broker.topics().parts().store.latest().await.unwrap();
        let record = &catalog.topics["t"];
        let orders = catalog.orders_of(&record.id);
        for (name, register) in &mut self.topic.values {
            let value = match name.split_once(' ').unwrap() {
                ("hold", key) => orders.holds.contains_key(key).then_some(1),
                ("setting", name) => record.config.get(name).map(|value| value.parse().unwrap()),
                _ if broker.groups().of("g").check_is_served().is_err() => continue,
                (_, group) => broker.groups().of("g").offsets.committed(group, &topic, 0).map(|commit| commit.offset.0),
            };
            register.see(name, value, is_settled);
        }
        for (id, (.., was_complete)) in &mut self.topic.erasures {
            let is_complete = orders.erasures()[id].completed_at.is_some();
            assert!(is_complete || !*was_complete, "erasure {id} is pending again");
            if is_complete && !*was_complete && self.topic.mistake.is_some() {
                *self.tally.entry("erasures completed under a wrong rule".into()).or_default() += 1;
            }
            *was_complete = is_complete;
        }
    }
}
