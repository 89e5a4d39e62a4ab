//! A broker is a member for as long as it renews its lease, and one member's lease makes it the controller.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::view::{CONTROLLER, View, member_key, put};
use super::{Cluster, Placement, TICK};
use crate::metadata::Revision;
use crate::{Broker, Error, Result};

/// How long a broker that is stopping waits to be relieved.
const HANDOVER: Duration = Duration::from_secs(5);

/// For writes that were under way to be committed by the new leaders, and acknowledged here.
const LAST_WRITES: Duration = Duration::from_millis(200);

impl Cluster {
    /// Ends only if another broker has taken this one's place, since its open replicas may then be stale.
    pub(super) async fn keep_membership(&self) -> Error {
        let renewing = async {
            loop {
                let renewed = self.renew().await;
                sleep(if renewed.is_ok() { self.settings.session_timeout / 6 } else { TICK }).await;
            }
        };
        let registering = async {
            let (mut views, mut member) = (self.view.subscribe(), self.member.subscribe());
            loop {
                let view = views.borrow_and_update().clone();
                if !view.has(self.session) && (view.members.contains_key(&self.node()) || self.has_stint_ended().await)
                {
                    return self.replaced();
                }
                self.register(&view).await;
                tokio::select! {
                    _ = views.changed() => {}
                    _ = member.changed() => {}
                    () = sleep(TICK) => {}
                }
            }
        };
        tokio::select! {
            never = renewing => never,
            replaced = registering => replaced,
        }
    }

    pub(super) async fn renew(&self) -> Result<()> {
        let lease = *self.lease.lock();
        if let Some(lease) = lease {
            if self.links.etcd.renew(lease).await? {
                return Ok(());
            }
            tracing::warn!("this broker's lease ran out, so others may have taken over from it; joining again");
        }
        *self.lease.lock() = None;
        *self.lease.lock() = Some(self.links.etcd.grant(self.settings.session_timeout).await?);
        Ok(())
    }

    async fn register(&self, view: &View) {
        let (node, member, Some(lease)) = (self.node(), self.member.borrow().clone(), *self.lease.lock()) else {
            return;
        };
        let step = match view.members.get(&node) {
            Some(known) if known.value == member && view.controller.is_some() => return,
            Some(known) if known.value == member => put(CONTROLLER, &self.session, Some(lease)),
            _ => put(member_key(node), &member, Some(lease)),
        };
        let mut conditions = vec![view.if_member_unchanged(node)];
        conditions.extend((!view.has(self.session)).then(|| self.if_stint_lasts()));
        conditions.extend(view.controller.is_none().then(|| (CONTROLLER.into(), Revision(0))));
        self.transact_all(vec![(conditions, vec![step])]).await;
    }

    /// The digest of this broker's file, as it was last read.
    pub(crate) fn announced_file(&self) -> String {
        self.member.borrow().file.clone()
    }

    /// Tells the others what this broker's file says now.
    pub(crate) fn announce(&self, file: &crate::settings::ConfigFile) {
        self.member.send_modify(|member| (member.file, member.kafka) = (file.digest(), file.broker.kafka_address()));
    }
}

impl Broker {
    /// Has others lead and commit without this broker, as far as they can. [`Broker::take_part`] must be running.
    pub async fn hand_over(&self) {
        let Some(cluster) = self.cluster() else { return };
        cluster.member.send_modify(|member| member.is_stopping = true);
        let is_relieved = |view: &View| {
            let is_needed = |it: &Placement| {
                it.in_sync.contains(&cluster.node()) && it.in_sync.iter().any(|&node| view.is_up(node))
            };
            (!view.placements.values().flat_map(|topic| topic.iter()).any(is_needed)).then_some(())
        };
        let is_cut_off = cluster.outage.lock().is_some();
        if is_cut_off || timeout(HANDOVER, cluster.await_view(is_relieved)).await.is_err() {
            tracing::warn!("stopping before others have taken over; they will once this broker's lease runs out");
        }
        sleep(LAST_WRITES).await;
    }

    /// Ends the lease, so that nobody waits for it to run out.
    pub(crate) async fn leave_cluster(&self) {
        let Some((cluster, lease)) = self.cluster().and_then(|it| Some((it, it.lease.lock().take()?))) else { return };
        let _ = timeout(Duration::from_secs(1), cluster.links.etcd.revoke(lease)).await;
    }
}
