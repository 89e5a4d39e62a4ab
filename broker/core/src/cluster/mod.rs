//! Several brokers as one. etcd holds what they must agree on, and each broker acts on its `View` of that.
//!
//! | Module       | Its job                                                             |
//! |--------------|---------------------------------------------------------------------|
//! | `joining`    | Starts a broker in a cluster, and brings in a single broker's data  |
//! | `disks`      | Knows which disks it has run on                                     |
//! | `membership` | Keeps this broker's lease, and gives it up                          |
//! | `controller` | On one broker: places replicas and elects leaders                   |
//! | `housing`    | Opens and removes this broker's replicas                            |
//! | `roles`      | Has them lead or follow, and keeps the in-sync sets of those it leads |
//! | `replica`    | Copies one partition's records and cleaning decisions               |
//! | `calls`      | What brokers ask each other                                         |

mod calls;
mod controller;
mod disks;
mod housing;
mod joining;
mod links;
mod membership;
mod placement;
mod replica;
mod roles;
mod routing;
mod status;
mod store;
mod view;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore, watch};
use weir_log::Clock;

pub(crate) use calls::{Question, Request};
pub use controller::Move;
pub(crate) use disks::NODE_FILE;
pub use links::{Condition, Etcd, Lease, Links, Message, Peers, Step, Stored, Stream};
pub use placement::{NodeId, Placement, Session};
pub(crate) use replica::{Lead, Replica};
pub use routing::Owner;
pub use status::{BrokerState, BrokerStatus, ClusterStatus, PartitionStatus, Trouble};
pub(crate) use view::View;

use crate::metadata::Revision;
use crate::settings::ClusterSettings;
use crate::{Broker, Result};
use disks::Disks;
use view::Member;

/// How often each duty is looked at even if nothing has changed, and how soon what failed is tried again.
const TICK: Duration = Duration::from_millis(250);

/// How many transactions a broker has under way at once.
const TRANSACTIONS: usize = 16;

/// This broker's part in a cluster.
pub(crate) struct Cluster {
    pub settings: ClusterSettings,
    pub clock: Arc<dyn Clock>,
    session: Session,
    links: Links,
    view: watch::Sender<Arc<View>>,
    /// The catalog's last commit, as of the view.
    catalog: watch::Sender<Revision>,
    /// The view that this broker's replicas have taken their roles from.
    assumed: watch::Sender<Arc<View>>,
    /// Has roles and in-sync sets looked at now.
    review: Notify,
    /// What this broker says of itself.
    member: watch::Sender<Member>,
    disks: Mutex<Disks>,
    lease: Mutex<Option<Lease>>,
    /// Why etcd cannot be read, if so.
    outage: Mutex<Option<String>>,
    /// Whether it has opened the replicas that it had at start.
    is_housed: AtomicBool,
    /// How many it has open.
    replicas: AtomicU64,
    /// As many of them at a time are cleaned as followers as the cleaner has threads.
    rewriting: Arc<Semaphore>,
    /// Numbers its fetches, which may overtake each other.
    fetches: AtomicU64,
}

impl Cluster {
    pub fn node(&self) -> NodeId {
        self.session.node
    }

    pub fn view(&self) -> Arc<View> {
        self.view.borrow().clone()
    }

    /// The view, with every change that was made before now.
    pub async fn refresh(&self) -> Result<Arc<View>> {
        let read = View::read(&*self.links.etcd).await;
        let cause = read.as_ref().err().map(ToString::to_string);
        match (std::mem::replace(&mut *self.outage.lock(), cause.clone()), cause) {
            (None, Some(cause)) => tracing::error!("leaders and metadata stay as they are for now: {cause}"),
            (Some(_), None) => tracing::info!("etcd is back"),
            _ => {}
        }
        let read = Arc::new(read?);
        self.catalog.send_if_modified(|known| std::mem::replace(known, read.catalog.max(*known)) < read.catalog);
        self.view.send_if_modified(|known| {
            let is_newer = read.revision > known.revision;
            is_newer.then(|| *known = read).is_some()
        });
        Ok(self.view())
    }

    /// Waits for a view of which `find` makes something.
    async fn await_view<T>(&self, mut find: impl FnMut(&View) -> Option<T>) -> T {
        let mut views = self.view.subscribe();
        loop {
            if let Some(found) = find(&views.borrow_and_update().clone()) {
                return found;
            }
            let _ = views.changed().await;
        }
    }

    async fn watch_etcd(&self) -> ! {
        loop {
            let watched = async { self.links.etcd.watch(view::STATE, self.refresh().await?.revision).await };
            if watched.await.is_err() {
                tokio::time::sleep(TICK).await;
            }
        }
    }

    /// Tries each transaction, and then looks at what came of them. One that is refused was overtaken.
    async fn transact_all(&self, transactions: Vec<(Vec<Condition>, Vec<Step>)>) {
        if transactions.is_empty() {
            return;
        }
        let tried = Vec::from_iter(transactions.into_iter().map(|(ifs, steps)| self.links.etcd.transact(ifs, steps)));
        let failures: Vec<_> = stream::iter(tried).buffer_unordered(TRANSACTIONS).collect().await;
        let failure = failures.into_iter().find_map(Result::err);
        if let Some(error) = failure.as_ref().filter(|_| self.outage.lock().is_none()) {
            tracing::warn!("{error}");
        }
        if self.refresh().await.is_err() || failure.is_some() {
            tokio::time::sleep(TICK).await;
        }
    }
}

impl Broker {
    /// Does this broker's part in its cluster until dropped, and fails if another broker takes its id.
    /// A single broker has no part, and returns.
    pub async fn take_part(self: &Arc<Self>) -> Result<()> {
        let Some(cluster) = self.cluster() else { return Ok(()) };
        tokio::select! {
            never = cluster.watch_etcd() => never,
            replaced = cluster.keep_membership() => Err(replaced),
            never = self.control(cluster) => never,
            never = self.follow_metadata() => never,
            never = self.house_replicas(cluster) => never,
            never = self.keep_roles(cluster) => never,
            never = self.coordinate_groups() => never,
        }
    }

    pub(crate) fn cluster(&self) -> Option<&Arc<Cluster>> {
        self.registry.cluster.as_ref()
    }

    /// Does `duty` now, whenever the view or the catalog changes or `also` comes about, and every so often.
    async fn on_each_change<Done: Future<Output = ()>, Also: Future<Output = ()>>(
        &self,
        cluster: &Cluster,
        also: impl Fn() -> Also,
        mut duty: impl FnMut(Arc<View>) -> Done,
    ) -> ! {
        let (mut views, mut catalogs) = (cluster.view.subscribe(), self.registry.revision.subscribe());
        loop {
            let view = views.borrow_and_update().clone();
            catalogs.mark_unchanged();
            duty(view).await;
            tokio::select! {
                _ = views.changed() => {}
                _ = catalogs.changed() => {}
                () = also() => {}
            }
        }
    }
}

#[cfg(test)]
mod tests;
