//! Transactional producers of both protocols, a client that sends atomic requests, and what is read of them.

use std::collections::BTreeSet;
use std::sync::{Arc, Weak};
use std::time::Duration;

use weir_broker::{
    Commit, Error, IdempotencyKey, PartitionId, Position, Prepared, ReadLimits, Submitted, TopicChange,
    TransactionError, TransactionProtocol as Protocol,
};
use weir_log::batch::make_transactional;
use weir_log::{BatchBuilder, Codec, Header, NewRecord, Offset, ProducerIdAndEpoch, Size, Timestamp};

use super::{Client, Outcome};
use crate::ledger::{CommittedRead, Number, SHARED_KEY, TRANSACTED};

/// Each has a transactional id.
const PRODUCERS: [(&str, Protocol); 2] = [("classic", Protocol::Classic), ("v2", Protocol::V2)];
const TIMEOUT: Duration = Duration::from_secs(2);
/// How long a request may go unanswered until its client tries again, and leaves it to arrive late.
const PATIENCE: Duration = Duration::from_millis(400);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Step {
    #[default]
    Init,
    Add,
    Write(usize),
    CommitOffset,
    End(weir_log::Outcome),
}

#[derive(Clone, Default)]
struct Producer {
    step: Step,
    /// Counts its steps, so that a late answer is known as such.
    steps_taken: u32,
    is: Option<ProducerIdAndEpoch>,
    transaction: Number,
    sequence: i32,
    request: Request,
}

/// A client's latest request.
#[derive(Clone, Default)]
struct Request {
    /// Lasts as long as it is under way.
    handle: Weak<()>,
    waits_until: Timestamp,
}

impl Request {
    /// Begins the next one, unless the client is still waiting.
    fn begin(&mut self, now: Timestamp, may_overlap: bool) -> Outcome<Arc<()>> {
        if self.handle.strong_count() > 0 && (!may_overlap || now < self.waits_until) {
            return Err("the last request is still under way".into());
        }
        let handle = Arc::new(());
        *self = Self { handle: Arc::downgrade(&handle), waits_until: now + PATIENCE };
        Ok(handle)
    }
}

#[derive(Default)]
pub struct Transactors {
    producers: [Producer; 2],
    /// The transaction that is sent with an `Idempotency-Key` until it is acknowledged.
    atomic: Option<Number>,
    atomic_request: Request,
}

pub async fn create_topic(client: Client) -> Outcome {
    if client.broker.topics().get(TRANSACTED).is_err() {
        let config = [("cleanup.policy", "compact"), ("weir.policy", "versions")];
        let config = config.iter().map(|&(name, value)| (name.into(), Some(value.into()))).collect();
        let change = TopicChange { partitions: Some(2), config, ..TopicChange::default() };
        client.broker.admin().create(TRANSACTED, change).await?;
    }
    Ok(())
}

/// Has a producer take its next step, if this is the broker for that.
pub async fn take_step(mut client: Client, which: usize) -> Outcome {
    let (id, protocol) = PRODUCERS[which];
    let memory = client.memory.clone();
    let (producer, _request) = {
        let producer = &mut memory.lock().transactors.producers[which];
        if client.rng.u8(..100) == 0 {
            *producer = Producer { steps_taken: producer.steps_taken + 1, ..Producer::default() };
        }
        match producer.step {
            Step::Write(index) => drop(client.broker.topics().get(TRANSACTED)?.partition(index as i64)?),
            Step::CommitOffset => client.broker.groups().of(&group_of(id)).check_is_served()?,
            _ => client.broker.groups().of(id).check_is_served()?,
        }
        // In the classic protocol a late request may count for the next transaction.
        let request = producer.request.begin(client.shared.time(), protocol == Protocol::V2)?;
        (producer.clone(), request)
    };
    let answer = send(&client, id, protocol, &producer).await;
    tracing::debug!("{id}: {:?} of transaction {}: {answer:?}", producer.step, producer.transaction);
    let now = &mut memory.lock().transactors.producers[which];
    if now.steps_taken != producer.steps_taken {
        client.shared.trace.count("late requests of a transaction");
        return Ok(());
    }
    match answer {
        Ok(is) => now.go_on(&mut client, which, is),
        Err(error) if is_final(&error) => now.step = Step::Init,
        Err(error) => return Err(error.into()),
    }
    now.steps_taken += 1;
    now.request = Request::default();
    Ok(())
}

/// It has another coordinator than the id.
fn group_of(id: &str) -> String {
    format!("{id}-readers")
}

fn is_final(error: &Error) -> bool {
    error.cause::<TransactionError>().is_some_and(|cause| *cause != TransactionError::Busy)
}

impl Producer {
    fn go_on(&mut self, client: &mut Client, which: usize, is: ProducerIdAndEpoch) {
        let (id, protocol) = PRODUCERS[which];
        let commits = client.rng.u8(..4) > 0;
        let transactions = &mut client.ledger().transactions;
        self.step = match self.step {
            Step::Init | Step::End(_) => {
                self.sequence = if self.is.replace(is) == Some(is) { self.sequence + 2 } else { 0 };
                self.transaction = transactions.begin(Some(id));
                if protocol == Protocol::Classic { Step::Add } else { Step::Write(0) }
            }
            Step::Add => Step::Write(0),
            Step::Write(0) => Step::Write(1),
            Step::Write(_) => Step::CommitOffset,
            Step::CommitOffset if commits => {
                transactions.begin_commit(self.transaction);
                Step::End(weir_log::Outcome::Commit)
            }
            Step::CommitOffset => Step::End(weir_log::Outcome::Abort),
        };
    }
}

/// Returns what the producer is from now on.
async fn send(client: &Client, id: &str, protocol: Protocol, producer: &Producer) -> Result<ProducerIdAndEpoch, Error> {
    let transactions = client.broker.transactions();
    let topic = client.broker.topics().get(TRANSACTED)?;
    let number = producer.transaction;
    let Some(is) = producer.is.filter(|_| producer.step != Step::Init) else {
        return transactions.init(id, None, TIMEOUT).await;
    };
    match producer.step {
        Step::Init | Step::Add => {
            transactions
                .add(id, is, BTreeSet::from([0, 1].map(|index| PartitionId::of(&topic, index))), Some(&group_of(id)))
                .await?;
        }
        Step::Write(index) => {
            let partition = topic.partition(index as i64)?;
            let enrolment =
                transactions.admit(id, is, [PartitionId::of(&topic, index as u32)].into(), protocol).await?;
            let mut builder = BatchBuilder::new(Codec::None, Size::mib(1));
            records_of(number, client.shared.time(), |record| builder.push(record));
            let mut batch = builder.finish();
            make_transactional(&mut batch, is, producer.sequence).expect("the batch is whole");
            let appended = topic.append_enrolled(&partition, batch, Some(enrolment.number))?;
            topic.commit(&partition, &appended).await?;
            client.ledger().transactions.place(number, index, appended.offsets.start);
        }
        Step::CommitOffset => {
            let commit = Commit { offset: Offset(number as i64), ..Commit::default() };
            transactions.commit_offsets(id, is, protocol, (&group_of(id), None), vec![(topic, 0, commit)]).await?;
        }
        Step::End(outcome) => {
            let next = transactions.end(id, is, outcome, protocol).await?;
            client.ledger().transactions.note_outcome(number, outcome);
            client.shared.trace.count("transactions that their producer ends");
            return Ok(next);
        }
    }
    Ok(is)
}

fn records_of(number: Number, timestamp: Timestamp, mut take: impl FnMut(NewRecord<'_>)) {
    let text = number.to_string();
    let value = Some(text.as_bytes());
    for key in [&text, SHARED_KEY] {
        take(NewRecord { timestamp, key: Some(key.as_bytes()), value, headers: &[Header { key: b"version", value }] });
    }
}

/// Sends the same request through one broker after another, even while earlier attempts are under way.
pub async fn send_atomic_request(client: Client) -> Outcome {
    let topic = client.broker.topics().get(TRANSACTED)?;
    let (number, _request) = {
        let transactors = &mut client.memory.lock().transactors;
        let request = transactors.atomic_request.begin(client.shared.time(), true)?;
        let begin = || {
            let transactions = &mut client.ledger().transactions;
            let number = transactions.begin(None);
            transactions.begin_commit(number);
            number
        };
        (*transactors.atomic.get_or_insert_with(begin), request)
    };
    let mut prepared = Prepared::new(&topic);
    for partition in [Some(0), Some(1)] {
        records_of(number, client.shared.time(), |NewRecord { key, value, headers, .. }| {
            prepared.push(Submitted { partition, timestamp: None, key, value, headers }).expect("the record is sound");
        });
    }
    let key = IdempotencyKey::new("", topic.id(), number.to_string().as_bytes(), b"");
    let placed = client.broker.transactions().produce(prepared, Some(key)).await?;
    tracing::debug!("transaction {number} is at {placed:?}");
    client.memory.lock().transactors.atomic.take_if(|&mut waiting| waiting == number);
    let transactions = &mut client.ledger().transactions;
    transactions.note_outcome(number, weir_log::Outcome::Commit);
    placed.into_iter().step_by(2).for_each(|(index, offset)| transactions.place(number, index as usize, offset));
    client.shared.trace.count("atomic requests");
    Ok(())
}

pub async fn clean(client: Client) -> Outcome {
    client.broker.cleaning().requests.clean(TRANSACTED, None).await?;
    Ok(())
}

/// Reads a whole partition at one moment, and has the ledger check it. Also says whether all of it is stable.
pub fn read(client: &Client, index: usize) -> Outcome<(CommittedRead, bool)> {
    let topic = client.broker.topics().get(TRANSACTED)?;
    let partition = topic.partition(index as i64)?;
    partition.log().check_outcomes_are_known()?;
    let mut read = CommittedRead { stable_offset: partition.stable_offset(), ..CommittedRead::default() };
    let everything = ReadLimits { records: usize::MAX, size: Size(u64::MAX) };
    let page = topic.read(&partition, Position::Earliest, everything, |record| {
        let number = String::from_utf8_lossy(record.value.unwrap_or_default()).parse().expect("a value is a number");
        match record.key == Some(SHARED_KEY.as_bytes()) {
            true => read.shared_key.push(number),
            false => read.own_keys.push((number, record.offset)),
        }
    })?;
    if page.next_offset < read.stable_offset {
        return Err(format!("{} is damaged at offset {}", partition.name(), page.next_offset).into());
    }
    tracing::debug!("{}: {read:?}", partition.name());
    client.shared.trace.hash(&read);
    client.ledger().transactions.check_read(index, &read);
    let is_stable = read.stable_offset == partition.high_watermark();
    Ok((read, is_stable))
}

/// Fails while a transaction has yet to end, and then holds a producer's group to its last committed one.
pub async fn check_offset(client: Client, which: usize) -> Outcome {
    let topic = client.broker.topics().get(TRANSACTED)?;
    let (id, _) = PRODUCERS[which];
    let group = group_of(id);
    let offsets = &client.broker.groups().of(&group).offsets;
    if !offsets.unstable(&group).await?.is_empty() {
        return Err(format!("{group} has an offset pending").into());
    }
    client.ledger().transactions.check_offset(id, offsets.committed(&group, &topic, 0).map(|commit| commit.offset));
    Ok(())
}
