//! Closes deleted topics and removes their folders, without making other changes wait for their passes.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use weir_base::{Error, blocking};
use weir_catalog::Catalog;

use crate::{ReplicaStore, Topic};

/// What is left of deleted topics. Those who change it hold the lock on changes.
pub struct Deletions {
    replicas: Arc<ReplicaStore>,
    /// Those whose passes had yet to end.
    unclosed: Mutex<Vec<Arc<Topic>>>,
    has_failed: AtomicBool,
}

impl Deletions {
    pub fn new(replicas: Arc<ReplicaStore>) -> Self {
        Self { replicas, unclosed: Mutex::default(), has_failed: AtomicBool::new(false) }
    }

    /// Takes over the topics that `catalog` has just dropped, and removes what it can of those with these `names`.
    pub async fn begin(&self, catalog: &Catalog, topics: Vec<Arc<Topic>>, mut names: BTreeSet<String>) {
        for topic in &topics {
            topic.end_waits();
            names.remove(topic.name());
        }
        self.unclosed.lock().extend(topics);
        names.extend(self.close(|topic| is_due(topic, catalog)).await);
        self.sweep_named(catalog, names).await;
    }

    /// Goes on with earlier deletions, ahead of a change from the `stored` catalog to a `new` one.
    pub async fn resume(&self, stored: &Catalog, new: &Catalog) {
        if self.has_failed.load(Ordering::Relaxed) {
            return self.sweep_all(stored, false).await;
        }
        let names = self.close(|topic| is_due(topic, new)).await;
        self.sweep_named(stored, names).await;
    }

    /// Whether it is waiting for a pass of this topic.
    pub fn waits_for(&self, topic: &Topic) -> bool {
        self.unclosed.lock().iter().any(|unclosed| unclosed.id() == topic.id())
    }

    pub fn are_done(&self) -> bool {
        !self.has_failed.load(Ordering::Relaxed) && self.unclosed.lock().is_empty()
    }

    /// Waits for every pass, and removes the folders of all the topics that `catalog` says were deleted.
    pub async fn sweep_all(&self, catalog: &Catalog, names_strays: bool) {
        self.close(|_| true).await;
        self.has_failed.store(false, Ordering::Relaxed);
        let replicas = self.replicas.clone();
        let catalog = catalog.clone();
        match blocking(move || replicas.folders.sweep(&catalog)).await {
            Err(error) => self.note_failure(&error),
            Ok(strays) => {
                for stray in strays.iter().filter(|_| names_strays) {
                    tracing::warn!("{} belongs to no topic, and is left alone", stray.path().display());
                }
            }
        }
    }

    /// Returns the names of those that it has closed.
    pub async fn close(&self, is_due: impl Fn(&Topic) -> bool) -> BTreeSet<String> {
        let due = Vec::from_iter(self.unclosed.lock().extract_if(.., |topic| is_due(topic)));
        for topic in &due {
            // What could not be synced is about to go anyway.
            let _ = topic.close().await;
        }
        due.iter().map(|topic| topic.name().into()).collect()
    }

    async fn sweep_named(&self, catalog: &Catalog, names: BTreeSet<String>) {
        if names.is_empty() {
            return;
        }
        let replicas = self.replicas.clone();
        let catalog = catalog.clone();
        let swept = blocking(move || replicas.folders.sweep_named(&catalog, &names)).await;
        swept.unwrap_or_else(|error| self.note_failure(&error));
    }

    fn note_failure(&self, error: &Error) {
        tracing::error!("a deleted topic may still have files: {error}");
        self.has_failed.store(true, Ordering::Relaxed);
    }
}

/// A pass is waited for only if its folder is in the way of a new topic's.
fn is_due(topic: &Topic, catalog: &Catalog) -> bool {
    catalog.topics.contains_key(topic.name()) || !topic.open_partitions().iter().any(|it| it.is_being_cleaned())
}
