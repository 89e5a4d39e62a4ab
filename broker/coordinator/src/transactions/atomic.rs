//! A request to produce that is written whole or not at all, and with an `Idempotency-Key` only once.
//!
//! The broker that takes the request runs a transaction for it, under an id that the coordinator lends. A key's receipt
//! is stored in one batch with the decision to commit, so of all attempts with that key just the first to commit counts.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};
use weir_base::name::INTERNAL_PREFIX;
use weir_base::{Error, ErrorKind, Result, TopicId, sha256, unique_name};
use weir_log::{Offset, Outcome, ProducerIdAndEpoch};
use weir_topics::{Enrolment, Landing, PartitionId, Prepared};

use super::calls::{Line, Question, enrol};
use super::error::TransactionError;
use super::table::{Receipt, Table};
use super::term::{Term, Turn};
use super::transaction::{Participants, Protocol, Transaction};

/// Readers of the partitions wait this long if the broker dies in mid-request.
const TIMEOUT: Duration = Duration::from_secs(20);
/// How long a request waits for another attempt with its key to be stored.
const RIVAL_PATIENCE: Duration = Duration::from_secs(10);
/// How soon a question that found no coordinator is asked again.
const PAUSE: Duration = Duration::from_millis(20);

/// A request's `Idempotency-Key` and its body, as hashes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct IdempotencyKey {
    key: String,
    digest: String,
}

impl IdempotencyKey {
    /// A key counts for one user and one topic. This takes as long as it does to hash the `body`.
    pub fn new(user: &str, topic: &TopicId, key: &[u8], body: &[u8]) -> Self {
        Self { key: sha256(format!("{:?}", (user, topic, key)).as_bytes()), digest: sha256(body) }
    }

    /// Where the request was written, if it has been.
    fn landing_in(&self, table: &Table) -> Result<Option<Landing>, TransactionError> {
        match table.receipts.get(&self.key) {
            None => Ok(None),
            Some(receipt) if receipt.digest != self.digest => Err(TransactionError::KeyReused),
            Some(receipt) if receipt.is_in_doubt => Err(TransactionError::Busy),
            Some(receipt) => Ok(Some(receipt.landing.clone())),
        }
    }
}

/// Returns each record's partition and offset.
pub async fn produce(line: &Line, prepared: Prepared, key: Option<IdempotencyKey>) -> Result<Vec<(u32, Offset)>> {
    let routes = prepared.routes().clone();
    let partitions = BTreeSet::from_iter(prepared.partitions());
    if partitions.is_empty() {
        return Ok(Vec::new());
    }
    // Only the coordinator that would have the receipt can tell a retry.
    let index = line.partition_for(&key.as_ref().map_or_else(unique_name, |key| key.key.clone()));
    let begun =
        insist(line, index, Begin { partitions, key: key.clone() }).await.map_err(|(error, _)| not_written(error))?;
    let landing = match begun {
        Begun::Already(landing) => landing,
        Begun::As(id, enrolment) => write(line, prepared, id, enrolment, key).await?,
    };
    Ok(routes.place(landing).ok_or(TransactionError::PlacesUnknown)?)
}

async fn write(
    line: &Line,
    prepared: Prepared,
    id: String,
    enrolment: Enrolment,
    key: Option<IdempotencyKey>,
) -> Result<Landing> {
    let producer = enrolment.producer;
    let index = line.partition_for(&id);
    let landing = match prepared.produce_in(enrolment).await {
        Ok(landing) => landing,
        Err(error) => {
            // If this fails too, the transaction times out.
            let _ = line.ask(index, Abort { id, producer }).await;
            return Err(not_written(error));
        }
    };
    match insist(line, index, Commit { id, producer, landing, key }).await {
        Ok(landing) => Ok(landing),
        Err((error, _)) if error.kind() == ErrorKind::InUse => Err(error),
        Err((error, false)) if error.kind() == ErrorKind::Transaction => Err(not_written(error)),
        Err((error, _)) => {
            Err(Error::new(ErrorKind::InDoubt, format!("the records may all be written, or none: {error}")))
        }
    }
}

/// An error of a transaction that will never commit.
fn not_written(error: Error) -> Error {
    use ErrorKind::{InDoubt, TooFewReplicasAfterAppend, Transaction};
    if !matches!(error.kind(), InDoubt | TooFewReplicasAfterAppend | Transaction) {
        return error;
    }
    Error::new(ErrorKind::Unreachable, format!("this attempt wrote nothing, so send it again; it failed with: {error}"))
}

/// Asks for as long as an election, or another attempt with the same key, may take. An error comes with whether an earlier try may have had an effect.
async fn insist<Q: Question + Clone>(line: &Line, index: u32, question: Q) -> Result<Q::Answer, (Error, bool)> {
    let started = Instant::now();
    let failover = line.topics.brokers().timeouts().failover;
    let mut has_tried = false;
    loop {
        let error = match line.ask(index, question.clone()).await {
            Ok(answer) => return Ok(answer),
            Err(error) => error,
        };
        let is_busy = error.cause() == Some(&TransactionError::Busy);
        let may_pass =
            is_busy || matches!(error.kind(), ErrorKind::NotLeader | ErrorKind::Unreachable | ErrorKind::InDoubt);
        let patience = if is_busy { failover.max(RIVAL_PATIENCE) } else { failover };
        if !may_pass || started.elapsed() >= patience {
            return Err((error, has_tried || is_busy));
        }
        has_tried = true;
        sleep(PAUSE).await;
    }
}

/// Begin a transaction with these partitions, unless the request with this key has been written.
#[derive(Clone, Serialize, Deserialize)]
pub struct Begin {
    partitions: BTreeSet<PartitionId>,
    key: Option<IdempotencyKey>,
}

#[derive(Serialize, Deserialize)]
pub enum Begun {
    Already(Landing),
    As(String, Enrolment),
}

impl Question for Begin {
    const NAME: &'static str = "begin_atomic";
    type Answer = Begun;

    async fn answer(self, term: Arc<Term>) -> Result<Begun> {
        let earlier = self.key.map_or(Ok(None), |key| key.landing_in(&term.table.lock()))?;
        if let Some(landing) = earlier {
            return Ok(Begun::Already(landing));
        }
        let participants = Participants { partitions: self.partitions, ..Participants::default() };
        let begin = |turn: Turn| async move {
            let enrolment = enrol(&turn, turn.transaction().producer, participants).await?;
            Ok(Begun::As(turn.id.clone(), enrolment))
        };
        lend_id(&term).run(begin).await
    }
}

/// Ids are used again, so that partitions have few producers to remember.
fn lend_id(term: &Arc<Term>) -> Turn {
    let mut table = term.table.lock();
    let mut lend = |number: u64| {
        let id = format!("{INTERNAL_PREFIX}-http-{number}");
        if term.store.partition_for(&id) != term.store.index {
            return None;
        }
        if !table.entries.contains_key(&id) {
            table.insert(&id, Transaction::new(TIMEOUT, term.clock().now()));
        }
        let entry = table.entry(&id);
        let guard = entry.turn.clone().try_lock_owned().ok().filter(|_| entry.transaction.unfinished().is_none())?;
        Some(term.turn_with(&id, guard))
    };
    (0..).find_map(&mut lend).expect("an id that is new is free")
}

/// Commit this transaction, unless another has written the request with this key. Say where the records are.
#[derive(Clone, Serialize, Deserialize)]
pub struct Commit {
    id: String,
    producer: ProducerIdAndEpoch,
    landing: Landing,
    key: Option<IdempotencyKey>,
}

impl Commit {
    /// The key is looked up and claimed under one lock.
    fn decide(self, term: &Term) -> Result<Landing, TransactionError> {
        let Self { id, producer, landing, key } = self;
        let mut table = term.table.lock();
        let earlier = key.as_ref().map_or(Ok(None), |key| key.landing_in(&table));
        if let Some(earlier) = earlier.transpose() {
            // This fails for a retry of the very commit that wrote the receipt.
            let _ = table.change(&id, term.clock(), |it| it.end(producer, Outcome::Abort, Protocol::V2));
            return earlier;
        }
        table.change(&id, term.clock(), |it| it.end(producer, Outcome::Commit, Protocol::V2))?;
        if let Some(IdempotencyKey { key, digest }) = key {
            let receipt =
                Receipt { digest, landing: landing.clone(), written_at: term.clock().now(), is_in_doubt: true };
            table.receipts.insert(key.clone(), receipt);
            let entry = table.entry(&id);
            entry.receipt = Some(key);
            entry.is_stored = false;
        }
        Ok(landing)
    }
}

impl Question for Commit {
    const NAME: &'static str = "commit_atomic";
    type Answer = Landing;

    async fn answer(self, term: Arc<Term>) -> Result<Landing> {
        let commit = |turn: Turn, commit: Self| async move {
            let landing = commit.decide(&turn.term);
            turn.store().await?;
            turn.try_to_finish().await;
            Ok(landing?)
        };
        term.turn(&self.id).await?.run(|turn| commit(turn, self)).await
    }
}

/// Abort this transaction.
#[derive(Serialize, Deserialize)]
pub struct Abort {
    id: String,
    producer: ProducerIdAndEpoch,
}

impl Question for Abort {
    const NAME: &'static str = "abort_atomic";
    type Answer = ();

    async fn answer(self, term: Arc<Term>) -> Result<()> {
        let producer = self.producer;
        let abort = move |turn: Turn| async move {
            turn.decide(|transaction| transaction.end(producer, Outcome::Abort, Protocol::V2)).await?;
            turn.finish().await
        };
        term.turn(&self.id).await?.run(abort).await
    }
}
