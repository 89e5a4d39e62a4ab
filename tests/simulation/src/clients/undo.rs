//! A topic that keeps everything, and an operator who keeps giving it wrong rules and undoing them.
//!
//! In the end it must have every acknowledged record that nobody has asked to erase, and at no time an erased one.

use std::collections::{BTreeMap, BTreeSet};

use weir_broker::{ErasureState, ErrorKind, Position, Prepared, ReadLimits, Submitted, TopicChange, UndoRights};
use weir_log::{Header, Offset, Size};

use super::{Client, Outcome};
use crate::files::{mark, number_of};
use crate::ledger::{Number, PartitionId};

pub const UNDONE: PartitionId = PartitionId("undone", 0);

/// Its records' numbers start here, beyond those of the other topics.
const FIRST_NUMBER: Number = 1_000_000;
const KEYS: usize = 8;
/// Only these keys are ever erased.
const ERASED_KEYS: usize = 3;

const RIGHT: [(&str, &str); 3] = [("cleanup.policy", "delete"), ("retention.ms", "-1"), ("weir.policy", "subjects")];

#[derive(Default)]
pub struct Memory {
    made: usize,
    acknowledged: BTreeMap<Offset, Number>,
    /// By id, the records that each erasure has to remove.
    erasures: BTreeMap<u64, Vec<Number>>,
}

fn change(config: &[(&str, &str)]) -> TopicChange {
    let config = config.iter().map(|&(name, value)| (name.into(), Some(value.into()))).collect();
    TopicChange { config, ..TopicChange::default() }
}

pub async fn create_topic(client: Client) -> Outcome {
    if client.broker.topics().get(UNDONE.0).is_err() {
        client.broker.admin().create(UNDONE.0, change(&RIGHT)).await?;
    }
    Ok(())
}

pub async fn take_step(mut client: Client) -> Outcome {
    let cleaning = client.broker.cleaning();
    match client.rng.u8(..24) {
        0 => drop(client.broker.admin().alter(UNDONE.0, change(&[("retention.ms", "1")])).await?),
        1 => drop(client.broker.admin().alter(UNDONE.0, change(&[("cleanup.policy", "compact")])).await?),
        2..5 => drop(cleaning.requests.clean(UNDONE.0, None).await?),
        5 => undo(&client).await?,
        6 => erase(client).await?,
        7..9 => note_erasures(client).await?,
        9..12 => drop(read(client).await?),
        _ => write(client).await?,
    }
    Ok(())
}

async fn write(client: Client) -> Outcome {
    let mut prepared = Prepared::new(&client.broker.topics().get(UNDONE.0)?);
    let numbers = {
        let memory = &mut client.memory.lock().undone;
        memory.made += 3;
        FIRST_NUMBER + memory.made - 3..FIRST_NUMBER + memory.made
    };
    for number in numbers.clone() {
        let key = (number % KEYS).to_string();
        let mark = mark(number);
        let headers = &[Header { key: b"number", value: Some(mark.as_bytes()) }];
        prepared.push(Submitted {
            key: Some(key.as_bytes()),
            value: Some(&[b'-'; 60]),
            headers,
            ..Submitted::default()
        })?;
    }
    let offsets = prepared.produce().await?.into_iter().map(|(_, offset)| offset);
    client.memory.lock().undone.acknowledged.extend(offsets.zip(numbers));
    Ok(())
}

async fn undo(client: &Client) -> Outcome {
    let report = client.broker.cleaning().undo.undo(UNDONE.0, "operator", UndoRights::Broker, None).await?;
    tracing::debug!("{report:?}");
    if report.records > 0 {
        client.shared.trace.count("undos that restore records");
    }
    Ok(())
}

async fn erase(mut client: Client) -> Outcome {
    let key = client.rng.usize(..ERASED_KEYS);
    let mut numbers = Vec::from_iter(client.memory.lock().undone.acknowledged.values().copied());
    numbers.retain(|number| number % KEYS == key);
    let receipt = client.broker.cleaning().erasures.order(UNDONE.0, &key.to_string()).await?;
    client.memory.lock().undone.erasures.insert(receipt.id, numbers);
    Ok(())
}

/// Fails unless every erasure that was acknowledged is complete.
pub async fn note_erasures(client: Client) -> Outcome {
    let receipts = client.broker.cleaning().erasures.list(UNDONE.0).await?;
    let can_be_undone = client.broker.topics().get(UNDONE.0)?.rules().undo.open.is_some();
    let pending = &mut client.memory.lock().undone.erasures;
    for receipt in receipts.iter().filter(|receipt| receipt.state == ErasureState::Complete) {
        let Some(numbers) = pending.remove(&receipt.id) else { continue };
        client.ledger().note_erased(numbers);
        if can_be_undone {
            client.shared.trace.count("erasures completed under a wrong rule");
        }
    }
    if pending.is_empty() { Ok(()) } else { Err(format!("some are pending: {receipts:?}").into()) }
}

/// All that the partition stores, if this broker leads it, and where it starts.
pub async fn read(client: Client) -> Outcome<(Offset, BTreeMap<Offset, Number>)> {
    let topic = client.broker.topics().get(UNDONE.0)?;
    let partition = topic.partition(0)?;
    let mut records = BTreeMap::new();
    let everything = ReadLimits { records: usize::MAX, size: Size(u64::MAX) };
    let page = topic.read(&partition, Position::Earliest, everything, |record| {
        records.insert(record.offset, number_of(record));
    })?;
    if page.next_offset < partition.high_watermark() {
        return Err("it is damaged".into());
    }
    for (offset, number) in &records {
        assert!(
            !client.ledger().erased().contains(number),
            "record {number} was erased, and is back at offset {offset}"
        );
        let known = client.memory.lock().undone.acknowledged.get(offset).copied();
        assert!(known.is_none_or(|known| known == *number), "offset {offset} of {UNDONE} has had two records");
    }
    Ok((partition.start_offset(), records))
}

/// Fails until there is nothing left to undo.
pub async fn undo_everything(client: Client) -> Outcome {
    // A change that is still on its way to etcd cannot land after this one.
    let segment_ms = (3000 + client.shared.time().0 % 1000).to_string();
    client.broker.admin().alter(UNDONE.0, change(&[("segment.ms", &segment_ms)])).await?;
    let is_nothing = |error: &weir_broker::Error| error.kind() == ErrorKind::NothingToUndo;
    match undo(&client).await {
        Err(failure) if failure.downcast_ref().is_some_and(is_nothing) => Ok(()),
        outcome => outcome.and(Err("there was something to undo".into())),
    }
}

/// A change that was made during an undo leaves the topic waiting.
pub async fn mend_rules(client: Client) -> Outcome {
    client.broker.admin().alter(UNDONE.0, change(&RIGHT)).await?;
    client.broker.cleaning().requests.clean(UNDONE.0, None).await?;
    Ok(())
}

/// The acknowledged records that `stored` lacks, and that nobody can have erased.
pub async fn missing_from(client: Client, stored: BTreeMap<Offset, Number>) -> Outcome<BTreeSet<Offset>> {
    let memory = client.memory.lock();
    let kept = memory.undone.acknowledged.iter().filter(|(_, number)| *number % KEYS >= ERASED_KEYS);
    Ok(kept.map(|(&offset, _)| offset).filter(|offset| !stored.contains_key(offset)).collect())
}
