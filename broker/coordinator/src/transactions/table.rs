//! All that one term of the coordinator knows of transactions. It does no I/O.
//!
//! A change is made here first, and nobody is told of it or acts on it until it is stored. So a write that fails, or
//! whose fate is unknown, is simply made again.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::json;
use weir_log::{Clock, Timestamp};
use weir_topics::Landing;

use super::transaction::{Phase, Transaction};
use crate::store::Key;

/// What became of a request with an `Idempotency-Key`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Receipt {
    /// A hash of its body.
    pub digest: String,
    pub landing: Landing,
    pub written_at: Timestamp,
    /// It is stored together with the decision to commit, which has yet to succeed.
    #[serde(skip)]
    pub is_in_doubt: bool,
}

pub struct Entry {
    pub transaction: Transaction,
    /// Held by whoever changes the transaction, stores it or ends it.
    pub turn: Arc<tokio::sync::Mutex<()>>,
    pub is_stored: bool,
    /// When the open transaction times out, by the clock's uptime.
    deadline: Duration,
    /// The key of the receipt that is to be stored with it.
    pub receipt: Option<String>,
}

#[derive(Default)]
pub struct Table {
    pub entries: BTreeMap<String, Entry>,
    /// The ids whose transactions are unfinished, or are not stored as they stand.
    unsettled: BTreeSet<String>,
    pub receipts: BTreeMap<String, Receipt>,
}

impl Table {
    /// Takes up a transaction as it was stored.
    pub fn restore(&mut self, id: String, transaction: Transaction, clock: &dyn Clock) {
        // Another broker's clock may have been ahead, which costs one more timeout at most.
        let elapsed = transaction.started_at.map_or(Duration::ZERO, |at| clock.now().since(at));
        let deadline = clock.uptime() + transaction.timeout.saturating_sub(elapsed);
        self.unsettled.extend(transaction.unfinished().map(|_| id.clone()));
        self.entries.insert(id, Entry { transaction, turn: Arc::default(), is_stored: true, deadline, receipt: None });
    }

    /// Adds an id that is new.
    pub fn insert(&mut self, id: &str, transaction: Transaction) -> &mut Entry {
        self.unsettled.insert(id.into());
        let entry =
            Entry { transaction, turn: Arc::default(), is_stored: false, deadline: Duration::ZERO, receipt: None };
        self.entries.entry(id.into()).or_insert(entry)
    }

    /// The entry of an id whose turn the caller has.
    pub fn entry(&mut self, id: &str) -> &mut Entry {
        self.entries.get_mut(id).expect("an id is removed only in its turn")
    }

    /// Lets `change` edit the transaction of such an id.
    pub fn change<T>(&mut self, id: &str, clock: &dyn Clock, change: impl FnOnce(&mut Transaction) -> T) -> T {
        let entry = self.entry(id);
        let before = entry.transaction.clone();
        let answer = change(&mut entry.transaction);
        if entry.transaction != before {
            entry.transaction.changed_at = clock.now();
            entry.is_stored = false;
            if before.phase != Phase::Ongoing {
                entry.deadline = clock.uptime() + entry.transaction.timeout;
            }
            self.unsettled.insert(id.into());
        }
        answer
    }

    /// The records that store such an id as it stands, unless it is stored.
    pub fn records_for(&mut self, id: &str) -> Option<Vec<(Key, Option<String>)>> {
        let entry = self.entries.get(id).filter(|entry| !entry.is_stored)?;
        let mut records = vec![(Key::Transaction { id: id.into() }, Some(json!(entry.transaction).to_string()))];
        if let Some((key, receipt)) = entry.receipt.as_ref().and_then(|key| self.receipts.get_key_value(key)) {
            records.push((Key::Receipt { key: key.clone() }, Some(json!(receipt).to_string())));
        }
        Some(records)
    }

    /// Notes that those have been committed.
    pub fn note_stored(&mut self, id: &str) {
        let entry = self.entry(id);
        entry.is_stored = true;
        let is_finished = entry.transaction.unfinished().is_none();
        if let Some(receipt) = entry.receipt.take().and_then(|key| self.receipts.get_mut(&key)) {
            receipt.is_in_doubt = false;
        }
        if is_finished {
            self.unsettled.remove(id);
        }
    }

    pub fn unsettled(&self) -> impl Iterator<Item = (&String, &Entry)> {
        self.unsettled.iter().filter_map(|id| self.entries.get_key_value(id))
    }
}

impl Entry {
    pub fn has_timed_out(&self, clock: &dyn Clock) -> bool {
        self.transaction.phase == Phase::Ongoing && self.deadline <= clock.uptime()
    }

    /// Whether there is something to do for it that its producer may never ask for.
    pub fn needs_work(&self, clock: &dyn Clock) -> bool {
        !self.is_stored || matches!(self.transaction.phase, Phase::Ending(_)) || self.has_timed_out(clock)
    }
}
