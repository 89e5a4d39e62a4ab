//! Keeps the view up to date, and stores changes to it.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};
use weir_base::{ErrorKind, Result, Revision, Watched};
use weir_partition::Session;

use super::keys::{self, put};
use super::view::{Members, View, is_among};
use crate::{ClusterError, Condition, Etcd, Step};

/// How soon what failed is tried again.
pub const TICK: Duration = Duration::from_millis(250);

/// A watch that brings nothing for this long may have died unnoticed, and is opened again.
const SILENCE: Duration = Duration::from_secs(3);

/// How long the watch has to bring a change that is known to have been made.
const WATCH_LAG: Duration = Duration::from_secs(8);

/// How often a broker tries whether etcd takes changes.
const PROBE_INTERVAL: Duration = Duration::from_secs(5);

/// How many transactions a broker has under way at once.
const TRANSACTIONS: usize = 16;

/// What goes into one transaction, well within etcd's default limits of 128 steps and 1.5 MiB.
const BATCH_STEPS: usize = 60;
const BATCH_BYTES: usize = 256 << 10;

/// Steps, and the conditions on which they are taken.
pub type Transaction = (Vec<Condition>, Vec<Step>);

pub struct Metadata {
    pub etcd: Arc<dyn Etcd>,
    view: Watched<Arc<View>>,
    /// The view's members. Each call to another broker waits on these, and must not wake for every other change.
    members: Watched<Arc<Members>>,
    /// Why etcd cannot be read, if so.
    outage: Mutex<Option<String>>,
    /// Why it takes no changes, if so.
    refusal: Mutex<Option<String>>,
    /// The revision that it was found at, and the later one that this broker had seen. That is never forgotten, since
    /// etcd's revision soon rises again.
    went_back: OnceLock<(Revision, Revision)>,
}

impl Metadata {
    /// Waits for etcd, and reads it. The view stays as it is until [`Metadata::watch`] runs.
    pub async fn connect(etcd: Arc<dyn Etcd>) -> Result<Arc<Self>> {
        let mut last_cause = String::new();
        let view = loop {
            match View::read(&*etcd).await {
                Err(error) if error.kind() == ErrorKind::Unreachable => {
                    if error.to_string() != last_cause {
                        tracing::warn!("waiting to start: {error}");
                        last_cause = error.to_string();
                    }
                    sleep(Duration::from_secs(1)).await;
                }
                view => break view?,
            }
        };
        let members = Watched::new(view.members.clone());
        let (outage, refusal, went_back) = Default::default();
        Ok(Arc::new(Self { etcd, members, view: Watched::new(Arc::new(view)), outage, refusal, went_back }))
    }

    pub fn view(&self) -> Arc<View> {
        self.view.get()
    }

    pub fn outage(&self) -> Option<String> {
        self.outage.lock().clone()
    }

    /// Why etcd cannot be read or changed, if so.
    pub fn trouble(&self) -> Option<String> {
        self.outage().or_else(|| self.refusal.lock().clone())
    }

    /// Finds out whether etcd takes changes before an election depends on it, until dropped.
    pub async fn probe(&self) -> ! {
        loop {
            sleep(PROBE_INTERVAL).await;
            // The condition never holds. etcd refuses it all the same while it is over its quota.
            let never = vec![(keys::LATEST.into(), Revision(1))];
            let cause = self.transact(never, Vec::new()).await.err().filter(|_| self.outage().is_none());
            let cause = cause.map(|error| format!("etcd takes no changes, so no leader can be replaced: {error}"));
            let earlier = std::mem::replace(&mut *self.refusal.lock(), cause.clone());
            match (earlier, cause) {
                (None, Some(cause)) => tracing::error!("{cause}"),
                (Some(_), None) if self.outage().is_none() => tracing::info!("etcd takes changes again"),
                _ => {}
            }
        }
    }

    /// Fails once etcd has been found restored to an earlier state.
    fn check_has_not_gone_back(&self) -> Result<()> {
        self.went_back.get().map_or(Ok(()), |&(found, seen)| Err(ClusterError::EtcdWentBack { found, seen }.into()))
    }

    /// Waits for a view of which `is_so` holds.
    pub async fn await_view(&self, is_so: impl Fn(&View) -> bool) -> Arc<View> {
        self.view.wait_for(|view| is_so(view).then(|| view.clone())).await
    }

    /// Waits for a later view than `seen`.
    pub async fn await_change(&self, seen: &View) {
        self.await_view(|view| view.revision > seen.revision).await;
    }

    /// Waits until a run of a broker is no member.
    pub async fn await_departure(&self, session: Session) {
        self.members.wait_until(|members| !is_among(members, session)).await;
    }

    /// Waits until the members are no longer these.
    pub async fn await_other_members(&self, seen: &Arc<Members>) {
        self.members.wait_until(|members| !Arc::ptr_eq(members, seen)).await;
    }

    /// The view, with every transaction that was made before now.
    pub async fn refresh(&self) -> Result<Arc<View>> {
        self.await_transaction(self.read_latest().await?).await
    }

    async fn await_transaction(&self, revision: Revision) -> Result<Arc<View>> {
        let view = timeout(WATCH_LAG, self.await_view(|view| view.latest >= revision)).await;
        Ok(view.map_err(|_| ClusterError::WatchIsBehind)?)
    }

    /// The last transaction of any broker's. This is also how an outage is noticed.
    async fn read_latest(&self) -> Result<Revision> {
        let View { revision: seen, latest: seen_latest, .. } = *self.view();
        let read = self.etcd.get(keys::LATEST).await;
        let read = read.map(|(now, stored)| (now, stored.map(|stored| stored.revision).unwrap_or_default()));
        if let Ok((now, latest)) = read
            && let Some(revisions) = [(now, seen), (latest, seen_latest)].into_iter().find(|(found, seen)| found < seen)
        {
            self.went_back.get_or_init(|| revisions);
        }
        let latest = self.check_has_not_gone_back().and_then(|()| Ok(read?.1));
        let cause = latest.as_ref().err().map(ToString::to_string);
        let earlier = std::mem::replace(&mut *self.outage.lock(), cause.clone());
        match (earlier, cause) {
            (earlier, Some(cause))
                if earlier.is_none() || self.went_back.get().is_some() && earlier.as_ref() != Some(&cause) =>
            {
                tracing::error!("leaders and metadata stay as they are for now: {cause}")
            }
            (Some(_), None) => tracing::info!("etcd is back"),
            _ => {}
        }
        latest
    }

    /// Takes up etcd's changes until dropped.
    pub async fn watch(&self) -> ! {
        let mut last_cause = String::new();
        loop {
            if self.read_latest().await.is_err() {
                sleep(TICK).await;
                continue;
            }
            let Err(error) = self.watch_until_silence().await else { continue };
            // If etcd is away, the next read says so.
            if error.kind() != ErrorKind::Unreachable && error.to_string() != last_cause {
                tracing::error!("cannot follow the changes in etcd: {error}");
                last_cause = error.to_string();
            }
            sleep(TICK).await;
        }
    }

    async fn watch_until_silence(&self) -> Result<()> {
        let mut watch = self.etcd.watch(self.view().revision).await?;
        while let Ok(events) = timeout(SILENCE, watch.next()).await {
            let Some(events) = events? else {
                self.publish(View::read(&*self.etcd).await?);
                break;
            };
            let mut view = View::clone(&self.view());
            view.apply(events)?;
            self.publish(view);
        }
        Ok(())
    }

    fn publish(&self, view: View) {
        let members = view.members.clone();
        self.view.set(Arc::new(view));
        if !Arc::ptr_eq(&self.members.get(), &members) {
            self.members.set(members);
        }
    }

    /// Takes all the `steps` if all the `conditions` hold, and returns the new revision.
    pub async fn transact(&self, conditions: Vec<Condition>, mut steps: Vec<Step>) -> Result<Option<Revision>> {
        // What was worked out before an outage must not reach an etcd that has been restored meanwhile.
        if self.outage().is_some() {
            self.read_latest().await?;
        }
        steps.push(put(keys::LATEST, &(), None));
        Ok(self.etcd.transact(conditions, steps).await?)
    }

    /// Tries each transaction by itself, and waits for a view that shows what came of them. One that is refused was
    /// overtaken.
    pub async fn transact_each(&self, transactions: Vec<Transaction>) {
        let steps = transactions.into_iter().map(|(conditions, steps)| Step::If(conditions, steps));
        let attempts = Vec::from_iter(in_batches(steps).into_iter().map(|batch| self.transact(Vec::new(), batch)));
        let outcomes: Vec<Result<Option<Revision>>> =
            stream::iter(attempts).buffer_unordered(TRANSACTIONS).collect().await;
        let last = outcomes.iter().flatten().flatten().max();
        if let Some(&revision) = last {
            // If the watch is behind, the caller works out the same again, and is refused.
            let _ = self.await_transaction(revision).await;
        }
        if let Some(error) = outcomes.into_iter().find_map(Result::err) {
            if self.outage().is_none() {
                tracing::warn!("{error}");
            }
            sleep(TICK).await;
        }
    }
}

/// Cuts `steps` into as few transactions as etcd takes.
pub fn in_batches(steps: impl IntoIterator<Item = Step>) -> Vec<Vec<Step>> {
    let mut batches: Vec<Vec<Step>> = Vec::new();
    let mut bytes = 0;
    for step in steps {
        let size = size_of(&step);
        match batches.last_mut().filter(|batch| batch.len() < BATCH_STEPS && bytes + size <= BATCH_BYTES) {
            Some(batch) => {
                batch.push(step);
                bytes += size;
            }
            None => {
                batches.push(vec![step]);
                bytes = size;
            }
        }
    }
    batches
}

fn size_of(step: &Step) -> usize {
    match step {
        Step::Put(key, value, _) => key.len() + value.len(),
        Step::Delete(key) | Step::DeleteAll(key) => key.len(),
        Step::If(_, steps) => steps.iter().map(size_of).sum(),
    }
}
