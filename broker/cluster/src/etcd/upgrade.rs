//! Migrates what etcd holds from format 1. Each broker sees to it before it serves, so a crash at any step is harmless.

use serde_json::Value;
use weir_base::Result;
use weir_catalog::{Change, TOPICS, split_orders};

use super::keys::{self, decode, put};
use super::metadata::{Metadata, in_batches};
use super::store::{catalog_commit, catalog_step};
use crate::{Step, Stored};

/// No broker of format 1 may be a member.
pub async fn upgrade(metadata: &Metadata) -> Result<()> {
    // This comes first, since an earlier release would take a topic that has been migrated for one without holds.
    let mut view = metadata.refresh().await?;
    while view.format == 1 {
        metadata.transact(vec![(keys::CATALOG.into(), view.catalog.revision)], catalog_commit().into()).await?;
        view = metadata.refresh().await?;
    }
    let (_, topics) = metadata.etcd.read(&format!("{}{TOPICS}", keys::CATALOG)).await?;
    let mut steps = Vec::new();
    for topic in &topics {
        steps.extend(split_topic(metadata, topic).await?);
    }
    for batch in in_batches(steps) {
        metadata.transact(Vec::new(), batch).await?;
    }
    Ok(())
}

/// Gives a topic's holds and erasures keys of their own, and returns the step that takes them out of the topic's. Each
/// step is refused once another broker has done that.
async fn split_topic(metadata: &Metadata, stored: &Stored) -> Result<Option<Step>> {
    let mut topic: Value = decode(stored)?;
    let orders = split_orders(&stored.key, &mut topic)?;
    if orders.is_empty() {
        return Ok(None);
    }
    let if_unchanged = || vec![(stored.key.clone(), stored.revision)];
    for batch in in_batches(orders.into_iter().map(|(entry, value)| catalog_step(Change::Put(entry, value)))) {
        metadata.transact(if_unchanged(), batch).await?;
    }
    Ok(Some(Step::If(if_unchanged(), vec![put(&stored.key, &topic, None)])))
}
