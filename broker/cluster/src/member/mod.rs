//! A broker is a member for as long as it renews its lease, and one member's lease makes it the controller.

mod disks;
mod last_seen;
mod standing;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};
use weir_base::{Error, NodeId, Result, Revision, Watched};
use weir_log::StallWatch;
use weir_partition::{Membership, Placement, Session};
use weir_settings::ConfigFile;

pub use disks::{Age, DiskHistory, Disks, NODE_FILE};
pub use last_seen::{check_etcd_is_no_older, keep_last_seen};
pub use standing::Regard;

use crate::etcd::keys::{self, put};
use crate::etcd::{Metadata, Registration, TICK, View};
use crate::{ClusterError, Lease, Step};
use standing::Standing;

/// How long a broker that is stopping waits to be relieved.
const HANDOVER: Duration = Duration::from_secs(5);

/// For writes that were under way to be committed by the new leaders, and acknowledged here.
const LAST_WRITES: Duration = Duration::from_millis(200);

/// How often it looks for a disk that does not answer.
const STALL_LOOK_INTERVAL: Duration = Duration::from_millis(500);

/// This broker as a member.
pub struct Member {
    pub session: Session,
    pub disks: DiskHistory,
    metadata: Arc<Metadata>,
    session_timeout: Duration,
    registration: Watched<Registration>,
    /// Its lease, and when it last asked for that with success.
    lease: Mutex<Option<(Lease, Instant)>>,
    standing: Mutex<Standing>,
}

impl Member {
    pub fn new(
        metadata: &Arc<Metadata>,
        registration: Registration,
        disks: DiskHistory,
        session_timeout: Duration,
    ) -> Self {
        Self {
            session: registration.session,
            disks,
            metadata: metadata.clone(),
            session_timeout,
            registration: Watched::new(registration),
            lease: Mutex::default(),
            standing: Mutex::default(),
        }
    }

    /// Ends only if another broker has taken this one's place, since its open replicas may then be stale.
    pub async fn run(&self) -> Error {
        tokio::select! {
            biased;
            never = self.keep_lease() => never,
            () = self.keep_registration() => ClusterError::Replaced { node: self.session.node }.into(),
        }
    }

    async fn keep_lease(&self) -> ! {
        loop {
            let renewed = self.renew_lease().await;
            sleep(if renewed.is_ok() { self.renewal_interval() } else { TICK }).await;
        }
    }

    pub fn renewal_interval(&self) -> Duration {
        self.session_timeout / 6
    }

    /// Whether it is a member for certain, or etcd is down for most members, who then cannot go on without it.
    pub fn is_in_good_standing(&self) -> bool {
        let view = self.metadata.view();
        let registered = view.members.get(&self.session.node).and_then(|member| member.lease);
        let Some((_, renewed_at)) = self.lease.lock().filter(|&(lease, _)| Some(lease) == registered) else {
            return false;
        };
        renewed_at.elapsed() < self.session_timeout
            || self.standing.lock().is_vouched_for(view.members.len(), self.session_timeout)
    }

    /// How another broker stands in this one's view.
    pub fn regard_for(&self, session: Session) -> Regard {
        let has_etcd = self.lease.lock().is_some_and(|(_, renewed_at)| renewed_at.elapsed() < self.session_timeout / 2);
        match self.metadata.view().has(session) {
            false => Regard::Expelled,
            true if has_etcd => Regard::Member,
            true => Regard::MemberWhenEtcdWasLost,
        }
    }

    pub fn hear(&self, peer: NodeId, regard: Regard, asked_at: Instant) {
        self.standing.lock().hear(peer, regard, asked_at);
    }

    /// Whether another broker has answered this one lately.
    pub fn has_reached(&self, peer: NodeId) -> bool {
        self.standing.lock().has_reached(peer, self.session_timeout / 2)
    }

    /// Gets a lease, if it has none that is still running.
    pub async fn renew_lease(&self) -> Result<()> {
        let lease = *self.lease.lock();
        let asked_at = Instant::now();
        if let Some((lease, _)) = lease {
            if self.metadata.etcd.renew(lease).await? {
                *self.lease.lock() = Some((lease, asked_at));
                return Ok(());
            }
            tracing::warn!("this broker's lease ran out, so others may have taken over from it; joining again");
            *self.lease.lock() = None;
        }
        let lease = self.metadata.etcd.grant(self.session_timeout).await?;
        *self.lease.lock() = Some((lease, asked_at));
        Ok(())
    }

    async fn keep_registration(&self) {
        loop {
            let view = self.metadata.view();
            let registration = self.registration.get();
            if !view.has(self.session) {
                let is_taken = view.members.contains_key(&self.session.node);
                if is_taken || self.disks.has_epoch_ended(&*self.metadata.etcd).await {
                    return;
                }
            }
            let is_registered = view.members.get(&self.session.node).is_some_and(|known| known.value == registration);
            let is_settled = is_registered && view.controller.is_some();
            if !is_settled && let Err(error) = self.register(&view, &registration, is_registered).await {
                if self.metadata.outage().is_none() {
                    tracing::warn!("{error}");
                }
                sleep(TICK).await;
            }
            let has_changed = |new: &View| new.members != view.members || new.controller != view.controller;
            tokio::select! {
                biased;
                _ = self.metadata.await_view(has_changed) => {}
                () = self.registration.wait_until(|new| *new != registration) => {}
                () = sleep(TICK), if !is_settled => {}
            }
        }
    }

    /// Stores its registration, or if that is there, offers to be the controller.
    async fn register(&self, view: &View, registration: &Registration, is_registered: bool) -> Result<()> {
        let Some((lease, _)) = *self.lease.lock() else { return Ok(()) };
        let node = self.session.node;
        let mut conditions = vec![view.if_member_unchanged(node), self.disks.if_epoch_lasts()];
        let steps = if is_registered {
            conditions.push((keys::CONTROLLER.into(), Revision(0)));
            vec![put(keys::CONTROLLER, &self.session, Some(lease))]
        } else {
            vec![put(keys::member(node), registration, Some(lease)), Step::Delete(keys::written_off(node))]
        };
        self.metadata.transact(conditions, steps).await.map(drop)
    }

    /// The digest of this broker's file, as it was last read.
    pub fn announced_file(&self) -> String {
        self.registration.lock().file.clone()
    }

    /// Tells the others what this broker's file says now.
    pub fn announce(&self, file: &ConfigFile) {
        self.registration.update(|registration| {
            registration.file = file.digest();
            registration.kafka = file.broker.kafka_address();
        });
    }

    pub fn can_serve(&self) -> bool {
        self.registration.lock().can_serve()
    }

    /// Has others lead and commit without this broker whenever its disk has kept a client waiting for `limit`, until
    /// dropped. Its replicas cannot step out by themselves, since a change of role waits for their writes.
    pub async fn give_way_while_stalled(&self, stalls: &StallWatch, limit: Duration) -> ! {
        loop {
            sleep(STALL_LOOK_INTERVAL).await;
            let is_stalled = STALL_LOOK_INTERVAL * stalls.look() >= limit;
            if is_stalled == self.registration.lock().is_stalled {
                continue;
            }
            match is_stalled {
                true => {
                    tracing::error!("a disk has not answered for {limit:?}, so this broker gives way until it does")
                }
                false => tracing::info!("the disk answers again"),
            }
            self.registration.update(|registration| registration.is_stalled = is_stalled);
        }
    }

    /// Has others lead and commit without this broker, as far as they can. [`Member::run`] must be running.
    pub async fn hand_over(&self) {
        self.registration.update(|registration| registration.is_stopping = true);
        let own = self.session.node;
        let is_relieved = |view: &View| {
            let has_other = |it: &Placement| it.in_sync.iter().any(|&node| view.is_up(node));
            let is_needed = |it: &Placement| it.in_sync.contains(&own) && has_other(it);
            !view.placements.values().flat_map(|topic| topic.iter()).any(is_needed)
        };
        let is_cut_off = self.metadata.outage().is_some();
        if is_cut_off || timeout(HANDOVER, self.metadata.await_view(is_relieved)).await.is_err() {
            tracing::warn!("stopping before others have taken over; they will once this broker's lease runs out");
        }
        sleep(LAST_WRITES).await;
    }

    /// Ends the lease, so that nobody waits for it to run out.
    pub async fn leave(&self) {
        let Some((lease, _)) = self.lease.lock().take() else { return };
        let _ = timeout(Duration::from_secs(1), self.metadata.etcd.revoke(lease)).await;
    }
}
