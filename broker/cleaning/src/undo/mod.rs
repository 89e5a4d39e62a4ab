//! Takes back a change of a topic's rules, with all that passes have removed since.
//!
//! One commit puts the rules back and stops the passes. Each leader then restores its partition, which it can do any number
//! of times, and a second commit ends the undo. Should anything come between the two, the background work goes on with it.

mod report;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep, sleep_until};
use weir_base::simulation::reach;
use weir_base::{ErrorKind, Result, TopicId, sha256};
use weir_catalog::{Catalog, TopicRecord, UndoRecord};
use weir_cleaner::{Cleaner, Job, Restorable};
use weir_coordinator::Groups;
use weir_log::{Clock, Initiative, UndoId};
use weir_partition::Partition;
use weir_settings::CLEANING_SETTINGS;
use weir_topics::{
    LeaderHandler, LeaderRequest, Leaders, Pace, Rules, Topic, TopicError, Topics, UndoRights, begin_undo, put_back,
};

pub use report::{PartitionUndo, UndoReport};

use crate::passes::Passes;
use crate::{CleaningError, UndoStatus};

/// How often a topic with a change that can be undone is looked at.
const INTERVAL: Duration = Duration::from_secs(1);

/// Undoes changes, and lets go of those that are past their deadline.
pub struct Undo {
    pub(crate) topics: Arc<Topics>,
    pub(crate) leaders: Arc<Leaders>,
    pub(crate) groups: Arc<Groups>,
    pub(crate) passes: Arc<Passes>,
}

impl Undo {
    /// What [`Undo::undo`] would report. Changes nothing.
    pub async fn preview(self: &Arc<Self>, topic: &str, rights: UndoRights) -> Result<UndoReport> {
        let topic = self.topics.get(topic)?;
        let (catalog, rules, id) = self.look_at(&topic).await?;
        let partitions = self.ask_leaders(&topic, id, Step::Count).await?;
        self.report(&topic, &catalog, &rules, rights, partitions).await
    }

    /// Puts back the topic's earlier rules, as far as `rights` allow, and the records that were removed since.
    /// With a preview's `basis`, it does so only if the rules have not changed again.
    pub async fn undo(
        self: &Arc<Self>,
        topic: &str,
        user: &str,
        rights: UndoRights,
        basis: Option<&str>,
    ) -> Result<UndoReport> {
        let topic = self.topics.get(topic)?;
        let (catalog, rules, id) = self.look_at(&topic).await?;
        let begin = |rights: UndoRights| {
            let topic = topic.clone();
            let basis = basis.map(String::from);
            self.topics.change_as(user, move |catalog: &mut Catalog| {
                check_basis(&topic, catalog, basis.as_deref())?;
                begin_undo(&topic, catalog, rights)
            })
        };
        let is_refusal =
            |kind: ErrorKind| matches!(kind, ErrorKind::InvalidConfig | ErrorKind::InvalidPolicy | ErrorKind::Held);
        let id = match begin(rights).await {
            // The earlier policy may no longer load, or may void a hold that has been placed since.
            Err(refusal) if is_refusal(refusal.kind()) => {
                // A partition that is offline is no reason to settle for less.
                self.ask_leaders(&topic, id, Step::Count).await?;
                tracing::warn!("topic {} cannot have its earlier rules back: {refusal}", topic.name());
                begin(UndoRights::Records).await?
            }
            id => id?,
        };
        let unfinished = |cause| CleaningError::UndoUnfinished { topic: topic.name().into(), cause };
        let partitions = self.finish(&topic, id).await.map_err(unfinished)?;
        let report = self.report(&topic, &catalog, &rules, rights, partitions).await?;
        let waits = topic.waiting().is_some();
        Ok(UndoReport { waits, other_topics: if waits { Vec::new() } else { report.other_topics.clone() }, ..report })
    }

    /// Makes the topic's last change final, and frees what was set aside. It takes a `basis` as an undo does.
    pub async fn discard(self: &Arc<Self>, topic: &str, basis: Option<&str>) -> Result<()> {
        let topic = self.topics.get(topic)?;
        let (.., id) = self.look_at(&topic).await?;
        let close = {
            let topic = topic.clone();
            let basis = basis.map(String::from);
            move |catalog: &mut Catalog| {
                topic.record_in(catalog)?;
                check_basis(&topic, catalog, basis.as_deref())?;
                catalog.topics[topic.name()].undo.take_if(|undo| undo.id == id);
                Ok(())
            }
        };
        self.topics.change(close).await?;
        // Any that does not answer frees its own once it is back.
        let _ = self.ask_leaders(&topic, id, Step::Discard).await;
        Ok(())
    }

    /// The latest catalog, the topic's rules under it, and the change that can be undone.
    async fn look_at(&self, topic: &Topic) -> Result<(Catalog, Rules, UndoId)> {
        self.topics.follow(self.topics.parts().store.latest().await?).await?;
        let _changing = self.topics.lock_changes().await;
        let rules = topic.rules();
        let id = rules.undo.open.as_ref().filter(|_| !topic.is_deleted()).map(|undo| undo.id);
        Ok((self.topics.catalog(), rules, id.ok_or_else(|| TopicError::NothingToUndo { topic: topic.name().into() })?))
    }

    async fn ask_leaders(self: &Arc<Self>, topic: &Arc<Topic>, id: UndoId, step: Step) -> Result<Vec<Restorable>> {
        self.leaders.ask_current(self, topic, UndoRequest { id, step }).await?.into_iter().collect()
    }

    /// Has every partition restored, outlasting an election, and then lets passes run again.
    async fn finish(self: &Arc<Self>, topic: &Arc<Topic>, id: UndoId) -> Result<Vec<Restorable>> {
        let deadline = Instant::now() + self.topics.brokers().timeouts().retry;
        let mut restored: BTreeMap<usize, Restorable> = BTreeMap::new();
        loop {
            let answers = self.leaders.ask_current(self, topic, UndoRequest { id, step: Step::Restore }).await?;
            let mut failure = None;
            for (index, answer) in answers.into_iter().enumerate() {
                match answer {
                    Ok(answer) => drop(restored.entry(index).or_insert(answer)),
                    Err(error) if !restored.contains_key(&index) => failure = Some(error),
                    Err(_) => {}
                }
            }
            match failure {
                None => break,
                Some(error) if error.kind() == ErrorKind::Blocked || Instant::now() >= deadline => return Err(error),
                Some(_) => sleep(INTERVAL / 4).await,
            }
        }
        self.close(topic, id, |_| true).await?;
        let records: u64 = restored.values().map(|partition| partition.records).sum();
        tracing::info!("an undo has restored {records} records to topic {}", topic.name());
        Ok(restored.into_values().collect())
    }

    /// Closes the change with this `id`, if it still `is_due` for that.
    async fn close(
        &self,
        topic: &Arc<Topic>,
        id: UndoId,
        is_due: impl Fn(&UndoRecord) -> bool + Clone + Send + 'static,
    ) -> Result<()> {
        let close = move |record: &mut TopicRecord| {
            record.undo.take_if(|undo| undo.id == id && is_due(undo));
            Ok(())
        };
        self.topics.change_topic(topic, close).await
    }

    async fn report(
        &self,
        topic: &Topic,
        catalog: &Catalog,
        rules: &Rules,
        rights: UndoRights,
        partitions: Vec<Restorable>,
    ) -> Result<UndoReport> {
        let name = topic.name();
        let nothing = || TopicError::NothingToUndo { topic: name.into() };
        let undo = rules.undo.open.as_ref().ok_or_else(nothing)?;
        let bytes = partitions.iter().map(|it| it.size).sum();
        let status = UndoStatus::with(rules, bytes, partitions.iter().any(|it| it.is_partial)).ok_or_else(nothing)?;
        let before = &undo.before;
        let after = undo.undone.clone().unwrap_or_else(|| catalog.cleaning_rules(name));
        let changed = CLEANING_SETTINGS.into_iter().filter(|it| before.effective.get(*it) != after.effective.get(*it));
        let has_other_policy = before.policy() != after.policy() || before.policy_revision != after.policy_revision;
        let put_back = put_back(name, catalog, undo, rights);
        let mut other_topics = Vec::new();
        if let Some(edited) =
            put_back.as_ref().filter(|it| it.policies != catalog.policies || it.plugins != catalog.plugins)
        {
            let made_of = |catalog: &Catalog, topic: &str| {
                catalog.current_revision(catalog.policy_of(topic)?).map(|it| (it.policy.spec, it.plugin))
            };
            let is_affected = |other: &&String| *other != name && made_of(catalog, other) != made_of(edited, other);
            other_topics.extend(catalog.topics.keys().filter(is_affected).cloned());
        }
        let describe = |(partition, it): (u32, &Restorable)| PartitionUndo {
            partition,
            records: it.records,
            from: it.from,
            bytes: it.size,
            partial: it.is_partial,
        };
        Ok(UndoReport {
            status,
            records: partitions.iter().map(|it| it.records).sum(),
            settings: changed.map(|it| (it.into(), before.effective.get(it).cloned())).collect(),
            policy: before.policy().filter(|_| has_other_policy).map(String::from),
            policy_revision: before.policy_revision.filter(|_| has_other_policy),
            waits: put_back.is_none(),
            other_topics,
            groups: self.groups_past(topic.id(), &partitions).await.ok(),
            partitions: (0..).zip(&partitions).map(describe).collect(),
            basis: basis_of(undo),
        })
    }

    async fn groups_past(&self, topic: &TopicId, partitions: &[Restorable]) -> Result<Vec<String>> {
        let mut groups = BTreeSet::new();
        for (index, from) in (0..).zip(partitions).filter_map(|(index, partition)| Some((index, partition.from?))) {
            let progress = self.groups.progress_in(topic, index).await?;
            groups.extend(progress.into_iter().filter(|&(_, offset)| offset > from).map(|(group, _)| group));
        }
        Ok(groups.into_iter().collect())
    }

    /// Sees to deadlines and to unfinished undos, until dropped.
    pub(crate) async fn run(self: &Arc<Self>) -> ! {
        let changes = self.topics.subscribe();
        let mut open: BTreeSet<TopicId> = BTreeSet::new();
        // A long undo holds up no other topic.
        let mut tending = FuturesUnordered::new();
        let mut busy: BTreeSet<TopicId> = BTreeSet::new();
        let mut next_look = Instant::now();
        loop {
            tokio::select! {
                biased;
                Some(id) = tending.next() => drop(busy.remove(&id)),
                () = changes.ready() => {
                    open.append(&mut changes.take());
                    open.retain(|id| self.topics.with_id(id).is_some_and(|topic| topic.rules().undo.open.is_some()));
                }
                () = sleep_until(next_look), if !open.is_empty() => {
                    next_look = Instant::now() + INTERVAL;
                    let idle = open.iter().filter(|id| busy.insert((*id).clone())).filter_map(|id| self.topics.with_id(id));
                    tending.extend(idle.map(|topic| async move {
                        self.tend(&topic, INTERVAL).await;
                        topic.id().clone()
                    }));
                }
            }
        }
    }

    /// One turn of that, for those who move the clock by hand.
    pub(crate) async fn tick(self: &Arc<Self>) {
        for topic in self.topics.list() {
            self.tend(&topic, Duration::ZERO).await;
        }
    }

    /// The leader of a topic's first partition sees to its undo. It gives whoever has begun one a `head_start`.
    async fn tend(self: &Arc<Self>, topic: &Arc<Topic>, head_start: Duration) {
        let rules = topic.rules();
        let Some(undo) = rules.undo.open.clone().filter(|_| topic.partition(0).is_ok()) else { return };
        let clock = &self.topics.parts().replicas.clock;
        let outcome = if undo.is_under_way() {
            sleep(head_start).await;
            if !topic.rules().undo.is_under_way() {
                return;
            }
            reach("undos that the background work goes on with");
            self.finish(topic, undo.id).await.map(drop)
        } else if rules.undo_deadline().is_some_and(|until| until <= clock.removal_time(Initiative::Background)) {
            self.close(topic, undo.id, move |current| *current == *undo).await
        } else if rules.obstacle().is_none() {
            // Its policy may have loaded at last, without any change of the catalog.
            note_change_takes_effect(&self.topics, topic).await
        } else {
            Ok(())
        };
        if let Err(error) = outcome {
            tracing::debug!("the undo of topic {} has to wait: {error}", topic.name());
        }
    }
}

/// A later change or approval joins the same undo, so the id alone does not say what a user has seen.
fn basis_of(undo: &UndoRecord) -> String {
    let basis = (undo.id, undo.later_changes, undo.effective_at, undo.is_under_way());
    sha256(format!("{basis:?}").as_bytes())
}

/// Fails if a `basis` is given, and is not that of the change that can be undone.
fn check_basis(topic: &Topic, catalog: &Catalog, basis: Option<&str>) -> Result<()> {
    let Some(basis) = basis else { return Ok(()) };
    let name = topic.name();
    let undo =
        topic.record_in(catalog)?.undo.as_ref().ok_or_else(|| TopicError::NothingToUndo { topic: name.into() })?;
    if basis != basis_of(undo) {
        return Err(CleaningError::ChangedSincePreview { topic: name.into() }.into());
    }
    Ok(())
}

/// Starts the time for which the topic's last change can be undone, unless that has begun.
pub async fn note_change_takes_effect(topics: &Arc<Topics>, topic: &Arc<Topic>) -> Result<()> {
    let Some(seen) = topic.rules().undo.open.filter(|undo| undo.effective_at.is_none()) else { return Ok(()) };
    let now = topics.parts().replicas.clock.now();
    let note = move |record: &mut TopicRecord| {
        record.undo.iter_mut().filter(|undo| **undo == *seen).for_each(|undo| undo.take_effect(now));
        Ok(())
    };
    topics.change_topic(topic, note).await
}

/// Do this for the change with this id.
#[derive(Clone, Serialize, Deserialize)]
pub struct UndoRequest {
    id: UndoId,
    step: Step,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Step {
    Count,
    Restore,
    Discard,
}

impl LeaderRequest for UndoRequest {
    const NAME: &'static str = "undo";
    const PACE: Pace = Pace::ReadsLog;
    type Response = Restorable;
}

impl LeaderHandler<UndoRequest> for Undo {
    async fn answer(
        self: Arc<Self>,
        topic: Arc<Topic>,
        partition: Arc<Partition>,
        request: Arc<UndoRequest>,
    ) -> Result<Restorable> {
        let UndoRequest { id, step } = *request;
        // No policy that is broken may stand in the way.
        let rules = Rules { policy: None, ..topic.rules() };
        let is_open = rules.undo.open.as_ref().is_some_and(|undo| undo.id == id);
        match step {
            Step::Discard => {
                partition.with_cleaner(move |it| it.discard_set_aside(id)).await.map(|()| Restorable::default())
            }
            Step::Count if is_open => {
                self.passes
                    .inquire(&topic, &partition, rules, |cleaner: &mut Cleaner, job: &Job<'_>| cleaner.restorable(job))
                    .await
            }
            Step::Restore if is_open && rules.undo.is_under_way() => {
                self.passes
                    .inquire(&topic, &partition, rules, |cleaner: &mut Cleaner, job: &Job<'_>| cleaner.restore(job))
                    .await
            }
            // Another broker has finished it meanwhile.
            Step::Count | Step::Restore => Ok(Restorable::default()),
        }
    }
}
