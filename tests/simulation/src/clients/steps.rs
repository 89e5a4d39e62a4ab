//! Each request, through the broker's API. It tells the ledger what it is about to try, and what it was told.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use weir_broker::{
    ErasureState, Error, ErrorKind, GroupOffset, NodeId, Position, Prepared, ReadLimits, Submitted, TopicChange,
};
use weir_log::{NewRecord, Offset, Size};

use super::producer::encode;
use super::{Client, Outcome, transactions};
use crate::files::number_of;
use crate::ledger::{AGED, KEYS, Ledger, PARTITIONS, PartitionId, Read, VERSIONED};
use crate::network::Node;
use crate::process::Process;

pub const GROUPS: u8 = 6;

pub async fn create_topics(client: Client) -> Outcome {
    let versioned = [("cleanup.policy", "compact,delete"), ("retention.ms", "-1"), ("weir.policy", "versions")];
    for (name, config) in [(VERSIONED, &versioned[..]), (AGED, &[])] {
        if client.broker.topics().get(name).is_err() {
            let partitions = Some(PARTITIONS.iter().filter(|id| id.0 == name).count() as i64);
            let config = config.iter().map(|&(name, value)| (name.into(), Some(value.into()))).collect();
            client.broker.admin().create(name, TopicChange { partitions, config, ..TopicChange::default() }).await?;
        }
    }
    Ok(())
}

impl Client {
    /// One of the partitions that the broker claims to lead.
    fn choose_led_partition(&mut self) -> Outcome<PartitionId> {
        let is_led =
            |id: &PartitionId| self.broker.topics().get(id.0).is_ok_and(|topic| topic.partition(id.1.into()).is_ok());
        let led = Vec::from_iter(PARTITIONS.into_iter().filter(is_led));
        Ok(self.rng.choice(led).ok_or("this broker leads nothing")?)
    }
}

pub async fn send_some_batch(mut client: Client) -> Outcome {
    let id = client.choose_led_partition()?;
    send_batch(client, id).await
}

/// Writes as a Kafka client does.
pub async fn send_batch(mut client: Client, id: PartitionId) -> Outcome {
    let topic = client.broker.topics().get(id.0)?;
    let partition = topic.partition(id.1.into())?;
    let memory = client.memory.clone();
    let batch = memory.lock().producers.entry(id).or_default().attempt(|| client.make_records(id));
    let appended = topic.append(&partition, batch.bytes())?;
    topic.commit(&partition, &appended).await?;

    tracing::debug!("{id} has record {} at offset {}", batch.records[0].number, appended.offsets.start);
    for (offset, record) in (appended.offsets.start.0..).zip(&batch.records) {
        client.ledger().place(id, Offset(offset), record.number);
    }
    memory.lock().producers.entry(id).or_default().acknowledge(&batch);
    if batch.attempts > 1 {
        client.shared.trace.count("batches acknowledged on a retry");
    }
    Ok(())
}

/// Writes as an HTTP client does: once, through any broker, and to several partitions.
pub async fn send_records(mut client: Client) -> Outcome {
    let name = if client.rng.u8(..3) == 0 { AGED } else { VERSIONED };
    let mut prepared = Prepared::new(&client.broker.topics().get(name)?);
    let mut records = Vec::new();
    for id in PARTITIONS.into_iter().filter(|id| id.0 == name) {
        if records.is_empty() || client.rng.bool() {
            records.extend(client.make_records(id));
        }
    }
    for record in &records {
        encode(record, |NewRecord { timestamp, key, value, headers }| {
            let partition = Some(record.partition.1.into());
            prepared.push(Submitted { partition, timestamp: Some(timestamp), key, value, headers })
        })?;
    }

    let outcome = prepared.produce().await;
    if outcome.as_ref().is_err_and(says_nothing_was_done) {
        records.iter().for_each(|record| client.ledger().note_refused(record.number));
    }
    for ((index, offset), record) in outcome?.into_iter().zip(records) {
        client.ledger().place(PartitionId(name, index), offset, record.number);
    }
    Ok(())
}

fn says_nothing_was_done(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::NotLeader | ErrorKind::Unreachable | ErrorKind::TooFewReplicas)
}

/// Reads each partition that the broker claims to lead.
pub fn read_all(client: &Client, process: &Process) -> Outcome {
    // After a crash at a disk call, what is left of the process may show anything.
    for id in PARTITIONS.into_iter().filter(|_| !process.is_dead()) {
        let _ = read(client, id).and_then(|stored| consume(client, &stored, process));
    }
    for index in (0..2).filter(|_| !process.is_dead()) {
        let _ = transactions::read(client, index);
    }
    Ok(())
}

/// Reads a whole partition, and has the ledger check it. Nothing else runs meanwhile, so it sees one moment.
pub fn read(client: &Client, id: PartitionId) -> Outcome<Read> {
    let topic = client.broker.topics().get(id.0)?;
    let partition = topic.partition(id.1.into())?;
    let mut records = BTreeMap::new();
    let everything = ReadLimits { records: usize::MAX, size: Size(u64::MAX) };
    let page = topic.read(&partition, Position::Earliest, everything, |record| {
        let last = records.last_key_value().map(|(&offset, _)| offset);
        assert!(last < Some(record.offset), "offset {} of {id} comes after {last:?}", record.offset);
        records.insert(record.offset, number_of(record));
    })?;
    if page.next_offset < partition.high_watermark() {
        return Err(format!("{id} is damaged at offset {}", page.next_offset).into());
    }
    let read = Read {
        partition: id,
        epoch: partition.leader_epoch(),
        start: partition.start_offset(),
        high_watermark: partition.high_watermark(),
        records,
        has_pending_decision: partition.has_pending_decision(),
    };
    client.ledger().check_read(read.clone(), client.shared.time());
    Ok(read)
}

/// Has the partition's consumer go on in the current view, at the moment at which its leader has `stored`.
fn consume(client: &Client, stored: &Read, process: &Process) -> Outcome {
    let id = stored.partition;
    let topic = client.broker.topics().get(id.0)?;
    let partition = topic.partition(id.1.into())?;
    let from = client.ledger().consumer(id).next;
    if id.0 != VERSIONED || from > stored.high_watermark {
        return Ok(());
    }
    let mut served = Vec::new();
    let everything = ReadLimits { records: usize::MAX, size: Size(u64::MAX) };
    let from = Position::At(from.max(stored.start));
    let page = topic.read_in(None, &partition, from, everything, |record| served.push(number_of(record)))?;
    let indexed = topic.indexed(&partition)?;
    // A partition that is blocked is served as stored.
    if indexed.index().failure(&indexed.source()).is_some() || process.is_dead() {
        return Ok(());
    }
    if page.is_held_back {
        client.shared.trace.count("fetches held back");
    }
    client.ledger().check_consumed(stored, &served, page.next_offset);
    Ok(())
}

pub async fn look_up(mut client: Client) -> Outcome {
    let key = client.rng.u8(..KEYS);
    let topic = client.broker.topics().get(VERSIONED)?;
    let request = client.ledger().begin_lookup(key);
    let found = match weir_broker::look_up(&topic, key.to_string().as_bytes()).await {
        Ok(found) => found.iter().next().map(|(_, record)| number_of(&record)),
        Err(error) if error.kind() == ErrorKind::UnknownKey => None,
        Err(error) => return Err(error.into()),
    };
    client.ledger().check_lookup(key, &request, found);
    Ok(())
}

pub async fn clean(client: Client) -> Outcome {
    client.broker.cleaning().requests.clean(VERSIONED, None).await?;
    Ok(())
}

pub async fn hold(mut client: Client) -> Outcome {
    let key = client.rng.u8(..KEYS);
    let request = client.ledger().begin_hold(key);
    client.broker.cleaning().holds.place(VERSIONED, &key.to_string()).await?;
    let epoch = client.broker.topics().get(VERSIONED)?.placement(Ledger::partition_of(key).1).epoch;
    tracing::debug!("key {key} is held, from epoch {epoch}");
    client.ledger().acknowledge_hold(key, request, epoch);
    Ok(())
}

pub async fn release_one(mut client: Client) -> Outcome {
    let holds = client.broker.cleaning().holds.list(VERSIONED).await?;
    let hold = client.rng.choice(holds).ok_or("there is no hold")?;
    release(&client, &hold.subject).await
}

pub async fn release_all(client: Client) -> Outcome {
    for hold in client.broker.cleaning().holds.list(VERSIONED).await? {
        release(&client, &hold.subject).await?;
    }
    Ok(())
}

async fn release(client: &Client, subject: &str) -> Outcome {
    let key = subject.parse()?;
    tracing::debug!("releasing key {key}");
    client.ledger().begin_release(key);
    client.broker.cleaning().holds.release(VERSIONED, subject).await?;
    client.ledger().acknowledge_release(key);
    Ok(())
}

pub async fn erase(mut client: Client) -> Outcome {
    let key = client.rng.u8(..KEYS);
    tracing::debug!("erasing key {key}");
    let request = client.ledger().begin_erasure(key);
    let receipt = client.broker.cleaning().erasures.order(VERSIONED, &key.to_string()).await?;
    client.ledger().acknowledge_erasure(request, receipt.id);
    Ok(())
}

/// Fails unless every erasure that was acknowledged is complete.
pub async fn list_erasures(client: Client) -> Outcome {
    if !client.ledger().has_pending_erasures() {
        return Ok(());
    }
    let receipts = client.broker.cleaning().erasures.list(VERSIONED).await?;
    let mut ledger = client.ledger();
    let (complete, pending): (Vec<_>, Vec<_>) = receipts.iter().partition(|it| it.state == ErasureState::Complete);
    complete.iter().for_each(|receipt| ledger.complete_erasure(receipt.id));
    if ledger.has_pending_erasures() { Err(format!("these are pending: {pending:?}").into()) } else { Ok(()) }
}

pub async fn trim(mut client: Client) -> Outcome {
    let id = client.choose_led_partition()?;
    let topic = client.broker.topics().get(id.0)?;
    let partition = topic.partition(id.1.into())?;
    let start = partition.start_offset();
    let offset = start + client.rng.i64(0..=(partition.high_watermark() - start).max(0) / 2);
    tracing::debug!("trimming {id} to offset {offset}");
    client.ledger().begin_trim(id, offset);
    client.broker.cleaning().requests.trim(&topic, &partition, offset).await?;
    Ok(())
}

pub async fn commit_offset(mut client: Client) -> Outcome {
    let name = format!("group-{}", client.rng.u8(..GROUPS));
    let coordinator = client.broker.groups().of(&name).clone();
    coordinator.check_is_served()?;
    let request = Arc::new(());
    let offset = {
        let mut memory = client.memory.lock();
        let group = memory.groups.entry(name.clone()).or_default();
        if group.request.strong_count() > 0 {
            return Err("the group's last commit is still under way".into());
        }
        group.request = Arc::downgrade(&request);
        group.last_sent = group.last_sent + 1;
        group.last_sent
    };
    coordinator.offsets.set(&name, &[GroupOffset { topic: VERSIONED.into(), partition: 0, offset }]).await?;
    client.memory.lock().groups.entry(name).or_default().acknowledged = Some(offset);
    Ok(())
}

/// Only for a cluster at rest, since a deposed coordinator has old offsets.
pub async fn check_group_offset(client: Client, number: u8) -> Outcome {
    let name = format!("group-{number}");
    let coordinator = client.broker.groups().of(&name);
    coordinator.check_is_served()?;
    let topic = client.broker.topics().get(VERSIONED)?;
    if let Some(group) = client.memory.lock().groups.get(&name) {
        let offset = coordinator.offsets.committed(&name, &topic, 0).map(|commit| commit.offset);
        let allowed = group.acknowledged..=Some(group.last_sent);
        assert!(allowed.contains(&offset), "{name} has offset {offset:?}, which is not in {allowed:?}");
    }
    Ok(())
}

/// Levels the brokers, and half the time drains one.
pub async fn reassign(mut client: Client) -> Outcome {
    let brokers = client.broker.cluster().status().brokers;
    let drained = client.rng.choice(brokers).filter(|_| client.rng.bool()).map(|broker| broker.id);
    client.broker.cluster().reassign(BTreeSet::from_iter(drained), false).await?;
    Ok(())
}

/// With a single replica, a wiped disk would lose records by design.
pub async fn change_replication_factor(mut client: Client) -> Outcome {
    let topic = if client.rng.bool() { AGED } else { VERSIONED };
    let change = TopicChange { replication_factor: Some(client.rng.i64(2..=3)), ..TopicChange::default() };
    client.broker.admin().alter(topic, change).await?;
    Ok(())
}

/// Ends any drain, which could leave too few brokers for a topic's replicas.
pub async fn undrain(client: Client) -> Outcome {
    if client.broker.cluster().status().brokers.iter().any(|broker| broker.drained) {
        client.broker.cluster().reassign(BTreeSet::new(), false).await?;
    }
    Ok(())
}

pub enum Health {
    /// Every replica is in sync, and none is moving.
    Sound,
    /// A partition's only replica in sync is on the disk that was harmed.
    LastReplicaHarmed,
}

/// Fails while the cluster is neither.
pub async fn health(client: Client, harmed: Option<Node>) -> Outcome<Health> {
    client.broker.cluster().check_is_ready()?;
    let troubled = client.broker.cluster().status().troubled;
    let harmed = BTreeSet::from_iter(harmed.map(NodeId));
    if troubled.is_empty() {
        Ok(Health::Sound)
    } else if troubled.iter().any(|it| !harmed.is_empty() && it.isr == harmed) {
        Ok(Health::LastReplicaHarmed)
    } else {
        Err(format!("{troubled:?}").into())
    }
}

/// The brokers that are to have a replica of the partition.
pub fn replicas(client: &Client, id: PartitionId) -> Outcome<Vec<Node>> {
    Ok(client.broker.topics().get(id.0)?.placement(id.1).replicas.iter().map(|node| node.0).collect())
}
