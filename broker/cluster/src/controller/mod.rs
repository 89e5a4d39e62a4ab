//! The controller places replicas and elects leaders. It keeps nothing that matters: each change is worked
//! out from a view, and fenced by its own key and by the placements that it replaces.

mod election;
mod reassign;
mod spread;
mod write_off;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout};
use weir_base::{NodeId, Revision, TopicId};
use weir_catalog::{TopicRecord, changed_keys};
use weir_partition::{Placement, Session};
use weir_topics::GROUPS_TOPIC;

pub use reassign::{Move, move_replicas, reassign};
pub use write_off::write_off;

use crate::Step;
use crate::etcd::keys::{self, put};
use crate::etcd::{Metadata, TICK, Transaction, View};
use spread::Load;

/// A broker gets its partitions back once it has been up for this long, and so has been seen to stay.
const PROBATION: Duration = Duration::from_secs(3);

/// Acts as the controller whenever this broker's `session` is that, until dropped.
pub async fn control(metadata: &Metadata, session: Session) -> ! {
    let mut first_seen: BTreeMap<Revision, Instant> = BTreeMap::new();
    let mut controller: Option<Controller> = None;
    loop {
        let view = metadata.view();
        let since = |revision: Revision| (revision, first_seen.get(&revision).copied().unwrap_or_else(Instant::now));
        first_seen = view.members.values().map(|member| since(member.revision)).collect();
        let is_steady = |node: &NodeId| first_seen[&view.members[node].revision].elapsed() >= PROBATION;
        let steady: BTreeSet<NodeId> = view.members.keys().copied().filter(is_steady).collect();

        if view.controller.as_ref().is_some_and(|controller| controller.value == session) {
            let known = controller.take().and_then(|known| known.advance(&view, &steady));
            let controller = controller.insert(known.unwrap_or_else(|| Controller::new(&view, steady)));
            metadata.transact_each(controller.plan()).await;
        } else {
            controller = None;
        }
        let _ = timeout(TICK * 2, metadata.await_change(&view)).await;
    }
}

/// What the controller carries from one view to the next, so that it need only look at what has changed.
struct Controller {
    view: Arc<View>,
    /// The members that have been up for a while.
    steady: BTreeSet<NodeId>,
    load: Load,
    /// The topics whose placements may not be as they should.
    due: BTreeSet<TopicId>,
}

impl Controller {
    fn new(view: &Arc<View>, steady: BTreeSet<NodeId>) -> Self {
        Self { view: view.clone(), steady, load: Load::of(view), due: view.all_topics().cloned().collect() }
    }

    /// Goes on to a later view. `None` if the brokers have changed, which bears on every topic.
    fn advance(mut self, view: &Arc<View>, steady: &BTreeSet<NodeId>) -> Option<Self> {
        let old = std::mem::replace(&mut self.view, view.clone());
        let has_same_brokers = view.members == old.members && view.written_off == old.written_off;
        if !has_same_brokers || view.drained != old.drained || *steady != self.steady {
            return None;
        }
        for id in view.placements_changed_since(&old) {
            for (view, change) in [(&old, -1), (view, 1)] {
                for placement in view.placements.get(id).into_iter().flat_map(|all| all.iter()) {
                    self.load.count(placement.intended(), change);
                }
            }
            self.due.insert(id.clone());
        }
        for name in changed_keys(&old.catalog.topics, &view.catalog.topics) {
            let records = [&old, view].into_iter().filter_map(|view| view.catalog.topics.get(name));
            self.due.extend(records.map(|record| record.id.clone()));
        }
        Some(self)
    }

    /// The changes to make. Their topics stay due, in case those are refused.
    fn plan(&mut self) -> Vec<Transaction> {
        let view = &*self.view;
        let fence = (keys::CONTROLLER.to_owned(), view.controller.as_ref().map(|it| it.revision).unwrap_or_default());
        let mut load = self.load.clone();
        let mut transactions = Vec::new();
        // In order of name, so that topics which are made together are spread in a way that does not depend on chance.
        let mut due = Vec::from_iter(std::mem::take(&mut self.due));
        due.sort_by_key(|id| view.topic(id).map(|(name, _)| name));
        for id in due {
            if let Some(step) = step_for(view, &id, &self.steady, &mut load) {
                let still_gone = view.written_off.iter().map(|&node| view.if_member_unchanged(node));
                let conditions = still_gone.chain([fence.clone(), view.if_placements_unchanged(&id)]).collect();
                transactions.push((conditions, vec![step]));
                self.due.insert(id);
            }
        }
        transactions
    }
}

fn step_for(view: &View, id: &TopicId, steady: &BTreeSet<NodeId>, load: &mut Load) -> Option<Step> {
    let stored = view.placements.get(id);
    let Some((name, record)) = view.topic(id) else { return stored.map(|_| Step::Delete(keys::placements(id))) };
    let old = stored.map(|stored| stored.as_slice()).unwrap_or_default();
    let mut new = old.to_vec();
    for &node in &view.written_off {
        new.iter_mut().for_each(|placement| placement.write_off(node));
    }
    conform(name, record, &mut new, load);
    new.iter_mut().for_each(|placement| election::elect(placement, view, steady));
    (new != old).then(|| put(keys::placements(id), &new, None))
}

/// Gives a topic as many partitions and replicas as it asks for, once there are the brokers.
fn conform(name: &str, record: &TopicRecord, placements: &mut Vec<Placement>, load: &mut Load) {
    let factor = record.replication_factor as usize;
    let is_of_groups = name == GROUPS_TOPIC;
    let brokers = load.brokers();
    // Groups cannot wait for a third broker, and must not lose replicas just because one is away.
    let wanted = |has: usize| if is_of_groups { factor.min(brokers).max(has).max(1) } else { factor };
    for (index, placement) in placements.iter_mut().enumerate() {
        let count = wanted(placement.replicas.len());
        if placement.intended().len() != count
            && (placement.target.is_none() || !is_of_groups)
            && let Some(mut replicas) = load.resize(placement.intended(), count, &placement.in_sync)
        {
            // They all began on the cluster's first broker, which would go on leading them.
            if is_of_groups && placement.replicas.len() < count {
                load.count(&replicas, -1);
                replicas.sort();
                replicas.rotate_left(index % count);
                load.count(&replicas, 1);
            }
            placement.start_move(replicas);
        }
    }
    let new = load.place((record.partitions as usize).saturating_sub(placements.len()), wanted(0));
    placements.extend(new.into_iter().map(|replicas| Placement { replicas, ..Placement::default() }));
}
