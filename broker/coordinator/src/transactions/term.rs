//! One broker's time as a partition's coordinator: whose turn it is with each transactional id, and what is done in a turn.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;
use tokio::time::timeout;
use weir_base::simulation::reach;
use weir_base::{Result, detached, quoted};
use weir_log::{Clock, LeaderEpoch, TransactionMarker};
use weir_topics::{Topics, send_marker};

use super::error::TransactionError;
use super::table::Table;
use super::transaction::{Phase, Transaction};
use crate::Groups;
use crate::pending::StagedId;
use crate::store::{Room, Store};

/// How long a request waits for the one before it, until its client is told to try again.
const PATIENCE: Duration = Duration::from_secs(1);

pub struct Term {
    /// That of its partition. Nothing of this term is stored in another.
    pub epoch: LeaderEpoch,
    pub topics: Arc<Topics>,
    pub store: Arc<Store>,
    pub groups: Arc<Groups>,
    pub table: Mutex<Table>,
}

/// The sole use of one transactional id.
pub struct Turn {
    pub term: Arc<Term>,
    pub id: String,
    _guard: OwnedMutexGuard<()>,
}

impl Term {
    pub fn clock(&self) -> &dyn Clock {
        &*self.topics.parts().replicas.clock
    }

    /// Waits for the turn of an id that it knows.
    pub async fn turn(self: &Arc<Self>, id: &str) -> Result<Turn> {
        let current = || self.table.lock().entries.get(id).map(|entry| entry.turn.clone());
        let Some(turn) = current() else {
            // A successor may know it.
            self.store.confirm_in(self.epoch).await?;
            return Err(TransactionError::UnknownProducer.into());
        };
        let guard = timeout(PATIENCE, turn.clone().lock_owned()).await.map_err(|_| TransactionError::Busy)?;
        // The id may have expired meanwhile.
        current().filter(|current| Arc::ptr_eq(current, &turn)).ok_or(TransactionError::Busy)?;
        Ok(self.turn_with(id, guard))
    }

    /// For one who has locked the id's turn while it had the table.
    pub fn turn_with(self: &Arc<Self>, id: &str, guard: OwnedMutexGuard<()>) -> Turn {
        Turn { term: self.clone(), id: id.into(), _guard: guard }
    }
}

impl Turn {
    /// Runs `work` to its end, even if the client hangs up. A write that was left behind could land after a later one.
    pub async fn run<T: Send + 'static, Work: Future<Output = Result<T>> + Send + 'static>(
        self,
        work: impl FnOnce(Self) -> Work,
    ) -> Result<T> {
        detached(work(self)).await
    }

    pub fn transaction(&self) -> Transaction {
        self.term.table.lock().entry(&self.id).transaction.clone()
    }

    /// Edits the transaction, and does not store it.
    pub fn change<T>(&self, change: impl FnOnce(&mut Transaction) -> T) -> T {
        self.term.table.lock().change(&self.id, self.term.clock(), change)
    }

    /// Edits the transaction, and gives the answer once what that goes by is stored.
    pub async fn decide<T>(&self, change: impl FnOnce(&mut Transaction) -> Result<T, TransactionError>) -> Result<T> {
        let answer = self.change(change);
        if self.term.table.lock().entry(&self.id).is_stored {
            // No write shows that this is still the coordinator, and a successor may have begun the next transaction.
            self.term.store.confirm_in(self.term.epoch).await?;
        }
        self.store().await?;
        Ok(answer?)
    }

    pub async fn store(&self) -> Result<()> {
        let Some(records) = self.term.table.lock().records_for(&self.id) else { return Ok(()) };
        let is_ending = self.term.table.lock().entry(&self.id).transaction.outcome().is_some();
        let room = if is_ending { Room::Reserve } else { Room::Free };
        self.term.store.write_in(self.term.epoch, records, room).await?;
        self.term.table.lock().note_stored(&self.id);
        Ok(())
    }

    /// Tries once to tell all participants of a transaction that is ending.
    ///
    /// That it has ended is stored with the next change, or soon. Until then a new coordinator would tell them again,
    /// which they ignore.
    pub async fn finish(&self) -> Result<()> {
        let Phase::Ending(marker) = self.term.table.lock().entry(&self.id).transaction.phase else { return Ok(()) };
        self.store().await?;
        let TransactionMarker { producer, outcome, number } = marker;
        let participants = self.transaction().participants;
        let staged = participants.groups.into_iter().map(|group| StagedId { group, producer_id: producer.id, number });
        let offsets = Vec::from_iter(staged.map(|id| self.term.groups.end_staged(id, outcome)));
        let (marked, ended) =
            tokio::join!(biased; send_marker(&self.term.topics, marker, &participants.partitions), join_all(offsets));
        ended.into_iter().fold(marked, Result::and)?;
        self.change(Transaction::finish);
        Ok(())
    }

    /// The same, for a request that says by itself what it makes of a transaction that is still ending.
    pub async fn try_to_finish(&self) {
        if let Err(error) = self.finish().await {
            reach("transactions that end at a later try");
            tracing::debug!("transaction {} has yet to end: {error}", quoted(&self.id));
        }
    }

    /// Does what the transaction needs without being asked.
    pub async fn settle(&self) {
        if self.term.table.lock().entry(&self.id).has_timed_out(self.term.clock()) {
            reach("transactions that time out");
            tracing::warn!("aborting transaction {}, which has outlasted its transaction.timeout.ms", quoted(&self.id));
            self.change(Transaction::time_out);
        }
        self.try_to_finish().await;
        if let Err(error) = self.store().await {
            tracing::debug!("transaction {} has yet to be stored: {error}", quoted(&self.id));
        }
    }
}
