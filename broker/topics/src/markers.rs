//! Appends the markers that a partition is due.

use std::sync::Arc;

use weir_base::{Result, Revision, blocking};
use weir_log::{Appended, Initiative, Timestamp};

use crate::Topic;
use crate::topic::{Indexed, Readiness, await_index};

/// How often keys that are being written to are tried again, where an erasure is waiting.
const RETRIES: usize = 10;

enum Step {
    Appended(Appended),
    /// It has looked at records that turned out to need no marker, and there are more.
    Unfinished,
    IndexIsBehind,
    /// The keys that are due have records which are about to be committed.
    Overtaken,
    Done,
}

/// Writes and commits the markers that are due by now under the rules of `indexed`, on a broker that goes by this
/// commit of the `catalog`. Says whether there were any. It stops if those rules change.
pub async fn write_markers(topic: &Topic, indexed: Indexed, catalog: Revision) -> Result<bool> {
    let indexed = Arc::new(indexed);
    let partition = &indexed.partition;
    // Keys may die as fast as they are marked, and a pass may be waiting.
    let most = partition.high_watermark() - partition.start_offset();
    let due_by = partition.log().clock().removal_time(Initiative::Background);
    let mut written = 0;
    let mut retries = 0;
    if indexed.rules.orders.erasure_count() > 0 {
        retries = RETRIES;
        let fencing = indexed.clone();
        blocking(move || fence_earlier_orders(&fencing)).await?;
    }
    while written < most && indexed.rules.permit.check().is_ok() {
        // A new leader may have yet to hear that the policy has changed.
        if !partition.has_catalog_of_election(catalog) || !partition.is_open() {
            return Err(topic.no_leader(partition.index()));
        }
        topic.check_standing(false)?;
        let stepping = indexed.clone();
        match blocking(move || step(&stepping, due_by)).await? {
            Step::Appended(appended) => {
                let count = appended.offsets.end - appended.offsets.start;
                topic.counts().markers.add(count.unsigned_abs());
                topic.commit(partition, &appended).await?;
                written += count;
            }
            Step::Unfinished => {}
            Step::IndexIsBehind => await_index(partition).await,
            Step::Overtaken if retries > 0 => {
                retries -= 1;
                await_index(partition).await;
            }
            Step::Overtaken | Step::Done => break,
        }
    }
    Ok(written > 0)
}

/// Once this returns, any marker that was made under earlier orders is in the log, where an erasure's pass will count it.
fn fence_earlier_orders(indexed: &Indexed) -> Result<()> {
    indexed.index().note_orders(&indexed.source());
    indexed.partition.append_own(|| Ok(Vec::new())).map(drop)
}

/// This blocks on the disk.
fn step(indexed: &Indexed, due_by: Timestamp) -> Result<Step> {
    let Indexed { partition, rules, .. } = indexed;
    let index = indexed.index();
    let source = indexed.source();
    partition.check_serves()?;
    match indexed.reach(partition.stable_offset()) {
        Readiness::Ready => {}
        Readiness::Behind => return Ok(Step::IndexIsBehind),
        Readiness::Blocked(cause) => return Err(indexed.blocked_by(cause)),
    }
    let due = index.due_markers(&source, due_by).map_err(|error| indexed.failed(error))?;
    if due.is_empty() {
        return Ok(if due.is_all() { Step::Done } else { Step::Unfinished });
    }
    let make_batches = || index.marker_batches(&source, due).map_err(|error| indexed.failed(error));
    let mut appended = Ok(None);
    // A change of rules waits for this, as it does for a pass's commit.
    let _ = rules.permit.commit(|| {
        appended = partition.append_own(make_batches);
        Ok::<(), weir_cleaner::Error>(())
    });
    Ok(appended?.map_or(Step::Overtaken, Step::Appended))
}
