//! The coordinators of transactions. `docs/architecture.md` has its invariants.

mod atomic;
mod calls;
mod error;
mod orphans;
mod table;
mod term;
mod transaction;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use parking_lot::Mutex;
use tokio::task::JoinHandle;
use weir_base::name::{self, INTERNAL_PREFIX};
use weir_base::{Result, detached, every};
use weir_log::{Initiative, LeaderEpoch, Offset, Outcome, ProducerIdAndEpoch};
use weir_topics::calls::Router;
use weir_topics::{Enrolment, GROUPS_TOPIC, PartitionId, Prepared, Topic, Topics};

pub use atomic::IdempotencyKey;
pub use error::TransactionError;
pub use transaction::{Phase, Protocol, Transaction, new_producer_id};

use crate::store::{Key, Room, Store, Stored};
use crate::{Claim, Commit, Groups};
use calls::{Admit, Line, ListOpen, enrol};
use orphans::{ListUnfinished, Suspects};
use table::Table;
use term::{Term, Turn};
use transaction::Participants;

const LONGEST_ID: usize = 1024;
/// How often transactions are checked against the clock, and those that could not end are tried again.
const SETTLE_INTERVAL: Duration = Duration::from_millis(250);
/// How often transactions that no coordinator knows are looked for.
const SWEEP_INTERVAL: Duration = Duration::from_secs(5);
/// How many ids or receipts one write expires.
const EXPIRED_AT_ONCE: usize = 1000;

/// The transactions. Only an id's coordinator answers, except where a method says otherwise.
pub struct Transactions {
    line: Arc<Line>,
    suspects: Suspects,
}

impl Transactions {
    pub(crate) fn new(topics: &Arc<Topics>, groups: &Arc<Groups>) -> Self {
        let terms = groups.coordinators.iter().map(|_| Mutex::default()).collect();
        let line = Arc::new(Line { topics: topics.clone(), groups: groups.clone(), terms });
        Self { line, suspects: Suspects::default() }
    }

    /// Gives a transactional id to a new producer, or a new epoch to the one that it `was`. By the time of the answer,
    /// any earlier transaction has ended.
    pub async fn init(
        &self,
        id: &str,
        was: Option<ProducerIdAndEpoch>,
        timeout: Duration,
    ) -> Result<ProducerIdAndEpoch> {
        let term = self.term_for(id)?;
        let most = term.topics.settings().max_transaction_timeout;
        if timeout.is_zero() || timeout > most {
            return Err(TransactionError::InvalidTimeout { most: most.as_millis() }.into());
        }
        let first_turn = {
            let mut table = term.table.lock();
            let is_new = !table.entries.contains_key(id);
            let entry = is_new.then(|| table.insert(id, Transaction::new(timeout, term.clock().now())));
            entry.and_then(|entry| entry.turn.clone().try_lock_owned().ok())
        };
        if let Some(guard) = first_turn {
            return term.turn_with(id, guard).run(|turn| async move { turn.decide(|it| Ok(it.producer)).await }).await;
        }
        let init = move |turn: Turn| async move {
            turn.try_to_finish().await;
            let producer = turn.decide(|it| it.init(was, timeout).map(|()| it.producer)).await?;
            turn.finish().await.map_err(|_| TransactionError::Busy)?;
            Ok(producer)
        };
        term.turn(id).await?.run(init).await
    }

    /// Adds partitions and a group to a producer's transaction, and begins one if it has none.
    pub async fn add(
        &self,
        id: &str,
        producer: ProducerIdAndEpoch,
        partitions: BTreeSet<PartitionId>,
        group: Option<&str>,
    ) -> Result<()> {
        group.map_or(Ok(()), name::check_group)?;
        let participants = Participants { partitions, groups: group.map(String::from).into_iter().collect() };
        let add = move |turn: Turn| async move { enrol(&turn, producer, participants).await.map(drop) };
        self.term_for(id)?.turn(id).await?.run(add).await
    }

    /// Says whether a producer may open its transaction in `partitions`. Any broker answers.
    pub async fn admit(
        &self,
        id: &str,
        producer: ProducerIdAndEpoch,
        partitions: BTreeSet<PartitionId>,
        protocol: Protocol,
    ) -> Result<Enrolment> {
        check_id(id)?;
        let participants = Participants { partitions, ..Participants::default() };
        self.line.ask(self.line.partition_for(id), Admit { id: id.into(), producer, participants, protocol }).await
    }

    /// Commits a group's offsets if and when a producer's transaction does. The group's coordinator answers.
    pub async fn commit_offsets(
        &self,
        id: &str,
        producer: ProducerIdAndEpoch,
        protocol: Protocol,
        (group, member): (&str, Option<Claim<'_>>),
        commits: Vec<(Arc<Topic>, u32, Commit)>,
    ) -> Result<()> {
        check_id(id)?;
        let participants = Participants { groups: [group.into()].into(), ..Participants::default() };
        let admit = Admit { id: id.into(), producer, participants, protocol };
        let admission = self.line.ask(self.line.partition_for(id), admit);
        self.line.groups.of(group).offsets.stage((group, member), producer.id, admission, commits).await
    }

    /// Commits or aborts a producer's transaction, and says what the producer is from now on. Unless a partition is
    /// out of reach, all have their markers by then.
    pub async fn end(
        &self,
        id: &str,
        producer: ProducerIdAndEpoch,
        outcome: Outcome,
        protocol: Protocol,
    ) -> Result<ProducerIdAndEpoch> {
        let end = move |turn: Turn| async move {
            let next = turn.decide(|it| it.end(producer, outcome, protocol).map(|()| it.producer)).await?;
            turn.try_to_finish().await;
            Ok(next)
        };
        self.term_for(id)?.turn(id).await?.run(end).await
    }

    /// Writes all the records or none, and with a `key` no more than once. Any broker answers.
    pub async fn produce(&self, prepared: Prepared, key: Option<IdempotencyKey>) -> Result<Vec<(u32, Offset)>> {
        let line = self.line.clone();
        detached(async move { atomic::produce(&line, prepared, key).await }).await
    }

    /// The transactional ids that are `wanted`, of those that no other broker would list.
    pub fn list_here(&self, wanted: impl Fn(&str) -> bool) -> Result<BTreeMap<String, Transaction>> {
        let mut all = BTreeMap::new();
        for coordinator in self.line.groups.here() {
            let term = self.line.term(coordinator.store.index)?;
            let table = term.table.lock();
            let found = table.entries.iter().filter(|(id, _)| wanted(id));
            all.extend(found.map(|(id, entry)| (id.clone(), entry.transaction.clone())));
        }
        Ok(all)
    }

    /// The transactions of all coordinators that have yet to end. Any broker answers, and fails if a coordinator does not.
    pub async fn list_open(&self) -> Result<BTreeMap<String, Transaction>> {
        let asked = Vec::from_iter(self.line.partitions().map(|index| self.line.ask(index, ListOpen)));
        Ok(try_join_all(asked).await?.into_iter().flatten().collect())
    }

    /// One as it stands, if it is known.
    pub fn get(&self, id: &str) -> Result<Option<Transaction>> {
        let term = self.line.term(self.line.partition_for(id))?;
        Ok(term.table.lock().entries.get(id).map(|entry| entry.transaction.clone()))
    }

    fn term_for(&self, id: &str) -> Result<Arc<Term>> {
        check_id(id)?;
        self.line.term(self.line.partition_for(id))
    }

    pub(crate) fn serve(&self, router: &mut Router) {
        self.line.serve::<Admit>(router);
        self.line.serve::<ListOpen>(router);
        self.line.serve::<ListUnfinished>(router);
        self.line.serve::<atomic::Begin>(router);
        self.line.serve::<atomic::Commit>(router);
        self.line.serve::<atomic::Abort>(router);
    }

    /// Begins a term with what was stored.
    pub(crate) fn restore(&self, store: &Arc<Store>, epoch: LeaderEpoch, stored: &Stored) {
        let Line { topics, groups, terms } = &*self.line;
        let mut table = Table::default();
        for (key, (value, at)) in &stored.values {
            let restored = match key {
                Key::Transaction { id } => serde_json::from_slice(value).map(|mut transaction: Transaction| {
                    let is_doubtful = *at < stored.doubtful_below;
                    if is_doubtful {
                        transaction.disown();
                    }
                    // A decision holds whatever came after it. Any other state could hand out an epoch twice.
                    if !is_doubtful || matches!(transaction.phase, Phase::Ending(_)) {
                        table.restore(id.clone(), transaction, &*topics.parts().replicas.clock);
                    }
                }),
                Key::Receipt { key } => {
                    serde_json::from_slice(value).map(|it| drop(table.receipts.insert(key.clone(), it)))
                }
                _ => Ok(()),
            };
            if let Err(error) = restored {
                tracing::error!("cannot read offset {at} of {GROUPS_TOPIC}-{}: {error}", store.index);
            }
        }
        let table = Mutex::new(table);
        let term = Term { epoch, topics: topics.clone(), store: store.clone(), groups: groups.clone(), table };
        *terms[store.index as usize].lock() = Some(Arc::new(term));
    }

    pub(crate) fn forget_all(&self, index: u32) {
        *self.line.terms[index as usize].lock() = None;
    }

    /// Does the background work until dropped.
    pub(crate) async fn run(&self) -> ! {
        tokio::select! {
            biased;
            never = every(SETTLE_INTERVAL, || async { drop(self.start_settling()) }) => never,
            never = every(SWEEP_INTERVAL, || self.sweep()) => never,
        }
    }

    /// Does one turn of it, and waits for that.
    pub(crate) async fn tick(&self) {
        join_all(self.start_settling()).await;
        self.sweep().await;
    }

    /// Each has a task of its own, so that a partition which is out of reach holds up no other's transaction.
    fn start_settling(&self) -> Vec<JoinHandle<()>> {
        let mut tasks = Vec::new();
        for term in self.line.partitions().flat_map(|index| self.line.term(index)) {
            let table = term.table.lock();
            let due = table.unsettled().filter(|(_, entry)| entry.needs_work(term.clock()));
            let turns =
                due.filter_map(|(id, entry)| Some(term.turn_with(id, entry.turn.clone().try_lock_owned().ok()?)));
            tasks.extend(turns.map(|turn| tokio::spawn(async move { turn.settle().await })));
        }
        tasks
    }

    async fn sweep(&self) {
        if let Err(error) = self.suspects.sweep(&self.line).await {
            tracing::debug!("open transactions will be checked again: {error}");
        }
    }

    /// Forgets the ids and the receipts that have had their time.
    pub(crate) async fn expire_unused(&self, index: u32) {
        let Ok(term) = self.line.term(index) else { return };
        loop {
            match expire_some(&term).await {
                Ok(0) => return,
                Ok(_) => {}
                Err(error) => return tracing::warn!("unused transactional ids stay for now: {error}"),
            }
        }
    }
}

/// Returns how many. They are forgotten only once that is stored, so that no later record of the same key can be lost.
async fn expire_some(term: &Arc<Term>) -> Result<usize> {
    let settings = term.topics.settings();
    let now = term.clock().removal_time(Initiative::Background);
    let (turns, receipts) = {
        let table = term.table.lock();
        let idle =
            table.entries.iter().filter(|(_, entry)| entry.is_stored && entry.transaction.unfinished().is_none());
        let unused =
            idle.filter(|(_, entry)| now.since(entry.transaction.changed_at) >= settings.transactional_id_expiry);
        let turns =
            unused.filter_map(|(id, entry)| Some(term.turn_with(id, entry.turn.clone().try_lock_owned().ok()?)));
        let stored = table.receipts.iter().filter(|(_, receipt)| !receipt.is_in_doubt);
        let old = stored.filter(|(_, receipt)| now.since(receipt.written_at) >= settings.idempotency_key_expiry);
        (
            Vec::from_iter(turns.take(EXPIRED_AT_ONCE)),
            Vec::from_iter(old.map(|(key, _)| key.clone()).take(EXPIRED_AT_ONCE)),
        )
    };
    let ids = turns.iter().map(|turn| Key::Transaction { id: turn.id.clone() });
    let keys = ids.chain(receipts.iter().map(|key| Key::Receipt { key: key.clone() }));
    let removals = Vec::from_iter(keys.map(|key| (key, None)));
    let count = removals.len();
    if count > 0 {
        term.store.write_in(term.epoch, removals, Room::Free).await?;
    }
    let mut table = term.table.lock();
    turns.iter().for_each(|turn| drop(table.entries.remove(&turn.id)));
    receipts.iter().for_each(|key| drop(table.receipts.remove(key)));
    Ok(count)
}

fn check_id(id: &str) -> Result<(), TransactionError> {
    if id.is_empty() || id.len() > LONGEST_ID || id.contains(char::is_control) || id.starts_with(INTERNAL_PREFIX) {
        return Err(TransactionError::InvalidId { longest: LONGEST_ID });
    }
    Ok(())
}
