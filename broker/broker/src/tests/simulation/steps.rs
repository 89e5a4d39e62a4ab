//! What clients and operators do. Each step notes what it tried, and what it was told.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use weir_log::batch::Batch;
use weir_log::disk::{Access, SimulatedDisk};
use weir_log::{
    BatchBuilder, Clock, Codec, Disk, Finding, Folder, ForeignLog, Header, NewRecord, Offset, Size, Timestamp,
};

use super::ledger::{Sent, TOMBSTONE_RETENTION};
use super::world::{Kind, World};
use crate::tests::{from_producer, setting};
use crate::*;

/// An idempotent producer, which sends a batch again until it is acknowledged, and sometimes after.
#[derive(Default)]
pub struct Producer {
    id: i64,
    sequence: i32,
    last: Option<(Vec<u8>, Vec<u32>)>,
    is_waiting: bool,
    records_made: u32,
}

impl Producer {
    fn start_over(&mut self) {
        *self = Self { id: self.id + 1, records_made: self.records_made, ..Self::default() };
    }
}

impl World {
    pub async fn step(&mut self, broker: &Arc<Broker>) -> (&'static str, Result<()>) {
        let Ok(topic) = broker.topics().get("t") else { return ("create", self.create(broker).await) };
        let (scripted, key) = (self.kind == Kind::Scripted, self.rng.u8(..4));
        if self.has_undos && self.rng.u8(..6) == 0 {
            return self.err_or_undo(broker, &topic).await;
        }
        let choices = if self.lull > 0 { 12 } else { 40 };
        self.lull = self.lull.saturating_sub(1);
        match self.rng.u8(..choices) {
            0..6 => ("clean", self.clean(broker, &topic, true).await),
            6..12 => ("tick", self.clean(broker, &topic, false).await),
            12 => ("delete", self.delete(broker, topic).await),
            13 => ("alter", self.alter(broker).await),
            14 => ("commit", self.commit(broker).await),
            15 | 16 if (scripted || self.kind == Kind::Aged) && topic.settings().cleaner.retention.is_some() => {
                ("trim", self.trim(broker, &topic).await)
            }
            // A stopped partition may have committed removals that only show after the restart.
            17 if scripted && !self.is_hurt => ("hold", self.hold(broker, key).await),
            18 | 19 if scripted => ("erase", self.erase(broker, &topic, key).await),
            20..30 if self.kind != Kind::Lazy => ("write", self.write_batch(&topic).await),
            _ => ("write", self.write_records(&topic).await),
        }
    }

    fn config(&self) -> BTreeMap<String, String> {
        let config: &[(&str, &str)] = match self.kind {
            Kind::Compacted | Kind::Imported => &[("cleanup.policy", "compact")],
            Kind::Lazy => &[("cleanup.policy", "compact"), ("flush.messages", "-1")],
            Kind::Aged => &[("cleanup.policy", "delete")],
            Kind::Scripted => &[("cleanup.policy", "compact,delete"), ("retention.ms", "-1"), ("weir.policy", "p")],
        };
        config.iter().map(|&(name, value)| (name.into(), value.into())).collect()
    }

    async fn create(&mut self, broker: &Arc<Broker>) -> Result<()> {
        // The receipts of one partition's pass would race with the next partition's pass.
        let partitions = Some(if self.kind == Kind::Scripted { 1 } else { self.rng.i64(1..=2) });
        let config = self.config().into_iter().map(|(name, value)| (name, Some(value))).collect();
        let created = broker.admin().create("t", TopicChange { partitions, config, ..TopicChange::default() }).await;
        self.exists.note(Some(1), created.is_ok());
        self.is_swept = false;
        self.producer.start_over();
        created.map(drop)
    }

    async fn delete(&mut self, broker: &Arc<Broker>, topic: Arc<Topic>) -> Result<()> {
        let deleted = broker.admin().delete(topic).await;
        self.exists.note(None, deleted.is_ok());
        self.disk.set_trap(None);
        self.is_swept = deleted.is_ok() && self.disk.struck().is_none() && !self.is_hurt && !self.has_folders();
        deleted.or_else(unless_held)
    }

    fn note<T>(&mut self, name: String, value: Option<i64>, result: Result<T>) -> Result<()> {
        self.topic.values.entry(name).or_default().note(value, result.is_ok());
        result.map(drop)
    }

    async fn alter(&mut self, broker: &Arc<Broker>) -> Result<()> {
        let value = self.rng.i64(100..400);
        let altered = broker.admin().alter("t", setting("index.interval.bytes", &value.to_string())).await;
        self.note("setting index.interval.bytes".into(), Some(value), altered)
    }

    async fn commit(&mut self, broker: &Arc<Broker>) -> Result<()> {
        let offset = Offset(self.rng.i64(100..1000));
        let committed =
            broker.groups().of("g").offsets.set("g", &[GroupOffset { topic: "t".into(), partition: 0, offset }]).await;
        self.note("group g".into(), Some(offset.0), committed)
    }

    async fn hold(&mut self, broker: &Arc<Broker>, key: u8) -> Result<()> {
        match broker.cleaning().holds.list("t").await?.pop() {
            Some(hold) => self.note(
                format!("hold {}", hold.subject),
                None,
                broker.cleaning().holds.release("t", &hold.subject).await,
            ),
            None => {
                self.note(format!("hold {key}"), Some(1), broker.cleaning().holds.place("t", &key.to_string()).await)
            }
        }
    }

    async fn erase(&mut self, broker: &Arc<Broker>, topic: &Topic, key: u8) -> Result<()> {
        let end = topic.partition(0)?.high_watermark();
        // A subject whose records are only in `.deleted` files is the hardest to get right.
        let entries = || self.topic.partitions.values().flat_map(|partition| partition.entries.values());
        let is_out_of_the_log = |key: &u8| entries().filter(|it| it.record.key == *key).map(|it| it.is_gone).min();
        let key = (0..4).find(|key| is_out_of_the_log(key) == Some(true)).unwrap_or(key);
        self.topic.erased_to.insert(key, end);
        self.topic
            .erasures
            .insert(broker.cleaning().erasures.order("t", &key.to_string()).await?.id, (key, end, false));
        if self.rng.bool() {
            broker.tick().await;
        }
        Ok(())
    }

    async fn trim(&mut self, broker: &Arc<Broker>, topic: &Arc<Topic>) -> Result<()> {
        let partition = topic.partition(0)?;
        let offset = Offset(self.rng.i64(0..=partition.high_watermark().0));
        let ledger = self.topic.partitions.entry(0).or_default();
        ledger.trimmed_to = ledger.trimmed_to.max(offset);
        let note = |start: Offset| ledger.trimmed_for_good = ledger.trimmed_for_good.max(start.min(offset));
        broker
            .cleaning()
            .requests
            .trim(topic, &partition, offset)
            .await
            .map(note)
            .or_else(|error| unless_waiting(topic, error))
    }

    /// An hour or so later, a pass that is asked for or a turn of the background work.
    async fn clean(&mut self, broker: &Arc<Broker>, topic: &Topic, is_asked: bool) -> Result<()> {
        self.clock.advance(Duration::from_mins(self.rng.u64(..100)));
        let (now, active) = (self.clock.now(), topic.partition(0)?.log().segments().last().unwrap().base_offset);
        let is_asked = is_asked && !topic.rules().undo.is_under_way();
        let report = if is_asked { Some(broker.cleaning().requests.clean("t", None).await?) } else { None };
        if !is_asked {
            broker.tick().await;
        }
        if self.disk.struck().is_some() || self.is_hurt || self.topic.mistake.is_some() {
            return Ok(());
        }
        self.note_synced(is_asked);
        for (partition, removal) in report.into_iter().flat_map(|report| report.samples).take(1) {
            self.topic.partitions.entry(partition).or_default().explained = [removal.offset].into();
        }

        // A tombstone that this pass found hiding nothing has to go by a later one, whatever comes between.
        let (entries, mut keys) = (&mut self.topic.partitions.entry(0).or_default().entries, Vec::new());
        for (&offset, entry) in entries.iter_mut().filter(|(_, entry)| !entry.is_gone && self.kind == Kind::Compacted) {
            if entry.record.is_tombstone && offset < active && !keys.contains(&entry.record.key) {
                let is_there =
                    topic.partition(0)?.log().read(offset, Size(0))?.is_some_and(|range| has(range.bytes(), offset));
                let due = if self.has_erred { Timestamp::FOREVER } else { now + TOMBSTONE_RETENTION };
                assert!(now < *entry.due.get_or_insert(due) || !is_there, "tombstone {offset} stays");
            }
            keys.push(entry.record.key);
        }
        Ok(())
    }

    /// Makes up a few records, and shows each to `add`.
    fn make_records(&mut self, mut add: impl FnMut(NewRecord<'_>)) -> Vec<u32> {
        let first = self.producer.records_made;
        self.producer.records_made += self.rng.u32(1..=3);
        for number in first..self.producer.records_made {
            let sent =
                Sent { number, key: self.rng.u8(..4), is_tombstone: self.rng.u8(..4) == 0, at: self.clock.now() };
            let (key, value) = (sent.key.to_string(), sent.mark() + &"-".repeat(self.rng.usize(..200)));
            let headers = [
                Header { key: b"number", value: Some(&number.to_be_bytes()) },
                Header { key: b"versioned", value: Some(b"") },
            ];
            let value = Some(value.as_bytes()).filter(|_| !sent.is_tombstone);
            add(NewRecord {
                timestamp: sent.at,
                key: Some(key.as_bytes()),
                value,
                headers: &headers[..self.rng.usize(1..=2)],
            });
            self.topic.unplaced.insert(number, sent);
        }
        (first..self.producer.records_made).collect()
    }

    async fn write_records(&mut self, topic: &Arc<Topic>) -> Result<()> {
        let mut prepared = Prepared::new(topic);
        let numbers = self.make_records(|NewRecord { key, value, headers, .. }| {
            prepared.push(Submitted { key, value, headers, ..Submitted::default() }).unwrap();
        });
        let placed = prepared.produce().await?;
        placed
            .into_iter()
            .zip(numbers)
            .for_each(|((partition, offset), number)| self.topic.place(partition, offset, number));
        Ok(())
    }

    async fn write_batch(&mut self, topic: &Topic) -> Result<()> {
        if !self.producer.is_waiting && (self.producer.last.is_none() || self.rng.u8(..8) > 0) {
            let mut builder = BatchBuilder::new(Codec::None, Size::mib(1));
            let numbers = self.make_records(|record| builder.push(record));
            let batch = from_producer(builder.finish(), self.producer.id, self.producer.sequence);
            self.producer.sequence += numbers.len() as i32;
            (self.producer.last, self.producer.is_waiting) = (Some((batch, numbers)), true);
        }
        let ((batch, numbers), partition) = (self.producer.last.clone().unwrap(), topic.partition(0)?);
        let appended = topic.append(&partition, batch)?;
        topic.commit(&partition, &appended).await?;
        self.producer.is_waiting = false;
        (appended.offsets.start.0..)
            .zip(numbers)
            .for_each(|(offset, number)| self.topic.place(0, Offset(offset), number));
        Ok(())
    }

    /// Imports a log from a sound disk, as often as it takes.
    pub async fn import(&mut self) {
        let (source, mut next) = (Folder::new(Arc::new(SimulatedDisk::new(0)), "/"), 0);
        for _ in 0..3 {
            let mut builder = BatchBuilder::new(Codec::None, Size::mib(1));
            let count = self.make_records(|record| builder.push(record)).len() as i64;
            let batch = [&i64::to_be_bytes(next), &builder.finish()[8..]].concat();
            source.write(&format!("{next:020}.log"), &batch).unwrap();
            next += count;
        }
        let logs = BTreeMap::from([(0, ForeignLog::survey(source, Offset(0)).unwrap())]);
        let disk: Arc<dyn Disk> = Arc::new(self.disk.clone());
        while let Ok(topic) = ImportedTopic::plan("t".into(), logs.clone(), self.config(), &self.file(), &disk) {
            self.maybe_set_trap(0.5);
            let imported = import(self.file(), disk.clone(), self.clock.clone(), vec![topic], |_| ()).await;
            self.judge("import", &imported);
            if imported.is_ok() {
                self.crash();
                break;
            }
            // Only a start makes sure of what a killed import left, and only then is it safe to stop trying.
            self.disk.cut_power();
        }
        (0..next).for_each(|offset| self.topic.place(0, Offset(offset), offset as u32));
        self.exists.note(Some(1), true);
    }

    /// Flips a bit of a stopped broker's log, and repairs it as often as it takes.
    pub fn rot_and_repair(&mut self) {
        let Some(folder) = ["/a/t-0", "/b/t-0"].map(|path| self.folder(path)).into_iter().find(|it| it.list().is_ok())
        else {
            return;
        };
        let is_log = |name: &String| name.ends_with(".log") && folder.size_of(name).unwrap() > Some(Size(0));
        let logs = Vec::from_iter(folder.list().unwrap().into_iter().filter(is_log));
        let Some(name) = self.rng.choice(&logs).filter(|_| !self.topic.partitions.is_empty()) else { return };
        let bytes = folder.map(name).unwrap().unwrap();
        // A power cut may have brought back the start of a write that failed.
        let Some(batch) = self.rng.choice(Vec::from_iter(Batch::frames(&bytes))) else { return };
        let at = batch.bytes().as_ptr().addr() - bytes.as_ptr().addr() + self.rng.usize(17..batch.bytes().len());
        let file = folder.open(name, Access::Write).unwrap();
        file.write_at(&[bytes[at] ^ 1 << self.rng.u8(..8)], Size(at as u64)).and(file.sync()).unwrap();

        let found = self.verify(false).unwrap();
        let is_news = |finding: &&Finding| !matches!(finding, Finding::Unfinished(_));
        let findings = Vec::from_iter(found.partitions[folder.path()].audit.findings.iter().filter(is_news));
        let [Finding::Damaged(damage)] = findings[..] else { panic!("the flip in {name} was found as {findings:?}") };
        for (offset, entry) in self.topic.partitions.entry(0).or_default().entries.range_mut(damage.offsets.clone()) {
            entry.is_lost |= (batch.base_offset()..batch.next_offset()).contains(offset);
            assert!(entry.is_lost || entry.is_gone, "offset {offset} is reported lost, and is sound");
        }
        // A lost record may have outranked a tombstone, whose clock then starts over.
        let entries = &mut self.topic.partitions.entry(0).or_default().entries;
        let keys = Vec::from_iter(entries.values().filter(|it| it.is_lost).map(|it| it.record.key));
        for entry in entries.values_mut().filter(|it| keys.contains(&it.record.key)) {
            entry.lift_deadline();
        }
        loop {
            self.maybe_set_trap(0.4);
            let repaired = self.verify(true);
            let fault = self.judge("repair", &repaired);
            self.crash();
            if fault.is_none() {
                assert!(repaired.unwrap().is_sound());
                break;
            }
        }
        let is_kept = |name: &String| name.ends_with(".damaged") && folder.size_of(name).unwrap() >= Some(batch.size());
        assert!(folder.list().unwrap().iter().any(is_kept), "the damaged bytes were not set aside");
        self.count("repairs");
        self.producer.start_over();
    }
}

fn unless_held(error: Error) -> Result<()> {
    if error.kind() == ErrorKind::Held { Ok(()) } else { Err(error) }
}

fn unless_waiting(topic: &Topic, error: Error) -> Result<()> {
    if topic.rules().obstacle().is_some() && error.kind() == ErrorKind::Blocked { Ok(()) } else { unless_held(error) }
}

fn has(batch: &[u8], offset: Offset) -> bool {
    Batch::parse(batch).unwrap().plain_records().unwrap().any(|record| record.unwrap().offset == offset)
}
