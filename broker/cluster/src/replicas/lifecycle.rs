//! Opens the replicas that the view gives this broker, and removes those that have moved away.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::time::{Instant, sleep_until};
use weir_base::simulation::reach;
use weir_base::{Error, TopicId, blocking};
use weir_log::{Offset, Repair};
use weir_partition::{Membership, Placement};
use weir_topics::{ChangeFeed, Offline, Slot, Topic, Topics};

use crate::etcd::{Metadata, View};
use crate::member::{Age, Member, NODE_FILE};

/// How often what the disk failed at is tried again.
const RETRY_INTERVAL: Duration = Duration::from_secs(5);

pub struct Lifecycle {
    pub topics: Arc<Topics>,
    pub metadata: Arc<Metadata>,
    pub member: Arc<Member>,
    /// Is told of each topic with a replica that has been opened, or has failed to open.
    pub roles: Arc<ChangeFeed>,
    /// Whether it has seen to the replicas that the broker had at start.
    pub has_started: AtomicBool,
}

impl Lifecycle {
    pub async fn run(self: &Arc<Self>) -> ! {
        let changes = self.topics.subscribe();
        let mut seen = Arc::new(View::default());
        let mut failed = BTreeSet::new();
        let mut retry_at = Instant::now();
        loop {
            // Until this run is registered, a leader could still count the last one's disk as in sync.
            self.metadata.await_view(|view| view.has(self.member.session)).await;
            let mut due = changes.take();
            let view = self.metadata.view();
            due.extend(view.placements_changed_since(&seen).cloned());
            if retry_at <= Instant::now() {
                due.append(&mut failed);
                retry_at = Instant::now() + RETRY_INTERVAL;
            }
            for id in due {
                if !self.conform(&id).await {
                    failed.insert(id);
                }
            }
            self.has_started.store(true, Ordering::Relaxed);
            seen = view;
            tokio::select! {
                biased;
                () = self.metadata.await_change(&seen) => {}
                () = changes.ready() => {}
                () = sleep_until(retry_at), if !failed.is_empty() => {}
            }
        }
    }

    /// Brings a topic's replicas into line with the view. Returns false if that is worth another try.
    async fn conform(self: &Arc<Self>, id: &TopicId) -> bool {
        let node = self.member.session.node;
        let has_all_open = |topic: Arc<Topic>, view: Arc<View>| {
            let is_held = |index: u32| view.placement(id, index).is_some_and(|it| it.holders().contains(&node));
            (0..).zip(topic.slots()).all(|(index, slot)| slot.is_ok() && is_held(index))
        };
        if self.topics.any_with_id(id).is_none_or(|topic| has_all_open(topic, self.metadata.view())) {
            return true;
        }

        let _changing = self.topics.lock_changes().await;
        let view = self.metadata.view();
        let Some((topic, placements)) = self.topics.any_with_id(id).zip(view.placements.get(id)) else { return true };
        if !view.has(self.member.session) {
            return false;
        }
        let mut is_done = true;
        for ((index, placement), slot) in (0..).zip(placements.iter()).zip(topic.slots()) {
            if !placement.holders().contains(&node) {
                // While the partition is offline, a copy that has been moved away from may be the best there is.
                is_done &= !placement.is_offline && self.remove(&topic, index, slot).await;
            } else if let Err(before) = slot
                && (before.is_elsewhere() || before.may_pass())
            {
                // One that has failed may open with less than it had, so it steps out first.
                let has_to_step_out = before.may_pass() && placement.in_sync.contains(&node) && !placement.is_offline;
                is_done &= !has_to_step_out && self.open(&topic, index, placement.clone(), before).await;
            }
        }
        is_done
    }

    async fn remove(&self, topic: &Arc<Topic>, index: u32, slot: Slot) -> bool {
        let name = format!("{}-{index}", topic.name());
        if let Ok(partition) = slot {
            // Every change of metadata would wait for the rewrite too.
            if partition.is_being_cleaned() {
                return false;
            }
            tracing::info!("{name} has moved to other brokers, and is removed here");
            // What could not be synced is about to go anyway.
            let _ = partition.close().await;
        }
        topic.set_slot(index, Err(Offline::elsewhere(topic.name(), index)));
        // Closing can take long, and the move may have been undone meanwhile.
        if topic.placement(index).holders().contains(&self.member.session.node) {
            return false;
        }
        let replicas = self.topics.parts().replicas.clone();
        let moved = topic.clone();
        let removed = blocking(move || replicas.folders.remove(moved.name(), index, moved.id())).await;
        if topic.placement(index).departed.contains(&self.member.session.node) {
            self.roles.add([topic.id().clone()]);
        }
        if let Err(error) = &removed {
            tracing::error!("{name} has moved to other brokers, and still has files here: {error}");
        }
        removed.is_ok()
    }

    async fn open(self: &Arc<Self>, topic: &Arc<Topic>, index: u32, placement: Placement, before: Offline) -> bool {
        let lifecycle = self.clone();
        let opening = topic.clone();
        let slot = blocking(move || lifecycle.open_replica(&opening, index, &placement)).await;
        let failure = slot.as_ref().err().cloned();
        if let Some(offline) = failure.as_ref().filter(|&offline| *offline != before) {
            tracing::error!("{offline}");
        }
        topic.set_slot(index, slot);
        self.roles.add([topic.id().clone()]);
        !failure.is_some_and(|offline| offline.may_pass())
    }

    /// A replica that is in sync is never made again empty, or taken from another disk. It is offline, and so
    /// steps out if others have the records.
    fn open_replica(&self, topic: &Topic, index: u32, placement: &Placement) -> Slot {
        let node = self.member.session.node;
        let name = topic.name();
        let replicas = &self.topics.parts().replicas;
        let folders = &replicas.folders;
        let offline = |error: Error| Offline::because(name, index, &error);
        let lacking = |fault: &str, remedy: &str| {
            let outlook = match placement.in_sync.len() {
                1 => format!(
                    "no other is in sync; one that has everything takes over once its broker is up; failing that, mount \
                     its disk, or {remedy} and lose what that lacks; then restart"
                ),
                _ => "it will catch up from the others".into(),
            };
            Offline::for_now(name, index, format!("this broker's replica is {fault}, and {outlook}"))
        };
        let is_in_sync = placement.in_sync.contains(&node);
        folders.finish_removing(name, index, topic.id()).map_err(offline)?;
        let is_only_copy = placement.holders().len() == 1;
        let is_reclaimed =
            (!is_in_sync || is_only_copy) && folders.reclaim(name, index, topic.id()).map_err(offline)?;
        if !folders.has(name, index, topic.id()).map_err(offline)? {
            if is_in_sync {
                return Err(lacking("missing", "copy the folder from another broker"));
            }
            folders.create(name, index, topic.id(), 0).map_err(offline)?;
        }
        let folder = folders.find(name, index, topic.id()).map_err(offline)?;
        // What an operator has put on a newer disk may be of any age, so it counts only as the last copy.
        let age = self.member.disks.age_of(&folder, placement.disk_epoch_of(node));
        let remedy = format!("delete {} to go on with this one", folder.path().with_file_name(NODE_FILE).display());
        if is_in_sync && (age == Age::Older || age == Age::Newer && placement.in_sync.len() > 1) {
            return Err(lacking("not on the disk where it came into sync", &remedy));
        }
        let open = || replicas.open(name, index, topic.id(), topic.settings().log);
        let mut opened = open();
        // The first try has rebuilt any index that could not be read.
        if !is_in_sync && has_failed_a_read(&opened) && has_failed_a_read(&open()) {
            opened = Repair::set_unreadable_aside(&folder).map_err(Error::from).and_then(|()| open());
        }
        let partition = match opened {
            Err(error) if needs_repair(&error) && is_in_sync && placement.holders().len() > 1 => {
                return Err(Offline::for_now(name, index, error));
            }
            // What the repair sets aside is copied again from the leader, and only then deleted.
            Err(error) if needs_repair(&error) && !is_in_sync => {
                tracing::warn!("repairing {name}-{index}, which other brokers have too: {error}");
                let repair = Repair::begin(folder, replicas.clock.clone(), topic.settings().log);
                repair.and_then(Repair::finish).map_err(Error::from).and_then(|_| open()).map_err(offline)?
            }
            opened => opened.map_err(offline)?,
        };
        if is_reclaimed && !is_only_copy {
            // It may be an earlier topic's, so all of it is copied again.
            partition.log().note_loss(Offset(0)..partition.log().end_offset());
        }
        if is_in_sync && age == Age::Same && !partition.has_what_was_committed(placement) {
            reach("earlier copies found at start");
            return Err(lacking("an earlier copy than the one that was in sync", &remedy));
        }
        Ok(partition)
    }
}

fn needs_repair(error: &Error) -> bool {
    matches!(error.log(), Some(weir_log::Error::BadFile { .. } | weir_log::Error::Damaged(_)))
}

fn has_failed_a_read<T>(result: &Result<T, Error>) -> bool {
    result.as_ref().is_err_and(|error| matches!(error.log(), Some(weir_log::Error::ReadFailed { .. })))
}
