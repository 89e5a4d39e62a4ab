//! One copy of a partition, and its role.
//!
//! Records go from the leader to its followers as in Kafka. Cleaning decisions go the same way, one at a
//! time: the leader proposes one, all that are in sync store it, and only then does any carry it out.

mod chores;
mod deciding;
mod following;
mod journal;
mod leading;
mod messages;
mod term;

use std::sync::Arc;

use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use tokio::time::Instant;
use weir_log::{LeaderEpoch, Log};

pub use deciding::Lead;
pub use journal::{DecisionId, Journal};
pub use messages::{Compare, Fetch};

use super::{Cluster, NodeId, Placement, View};
use crate::metadata::Revision;
use crate::{Error, Partition, Result, Topic};
use following::Follower;
use journal::Standing;
use term::Term;

pub struct Replica {
    /// Shared by whoever writes in a role, so that the role cannot change meanwhile.
    acting: RwLock<()>,
    state: Mutex<State>,
}

struct State {
    role: Role,
    epoch: LeaderEpoch,
    /// As on disk. It changes only under the partition's cleaner.
    journal: Arc<Journal>,
    /// The journal's next decision, once this leader knows that all in sync have it.
    agreed: Option<DecisionId>,
    /// The last epoch in which its cleaner ran.
    cleaned_in: Option<LeaderEpoch>,
}

enum Role {
    /// On a single broker, for good.
    Alone,
    Idle,
    Leader(Box<Term>),
    Follower(NodeId),
}

impl Replica {
    pub fn open(log: &Log) -> Result<Self> {
        let (role, journal) = if log.config().is_replica {
            (Role::Idle, Journal::read(log.folder())?)
        } else {
            (Role::Alone, Journal::default())
        };
        let state = State { role, epoch: LeaderEpoch(-1), journal: Arc::new(journal), agreed: None, cleaned_in: None };
        Ok(Self { acting: RwLock::default(), state: Mutex::new(state) })
    }

    pub fn follows(&self) -> bool {
        matches!(self.state.lock().role, Role::Idle | Role::Follower(_))
    }

    /// The epoch of its role, unless it is alone.
    pub fn epoch(&self) -> Option<LeaderEpoch> {
        let state = self.state.lock();
        (!matches!(state.role, Role::Alone)).then_some(state.epoch)
    }

    /// Keeps its role from changing, if it still has the one of `epoch`.
    fn act_in(&self, epoch: LeaderEpoch) -> Option<RwLockReadGuard<'_, ()>> {
        let (acting, state) = (self.acting.read(), self.state.lock());
        (state.epoch == epoch && !matches!(state.role, Role::Idle)).then_some(acting)
    }
}

impl State {
    fn term(&self) -> Option<&Term> {
        if let Role::Leader(term) = &self.role { Some(term) } else { None }
    }

    /// The last decision that is agreed, and any that is only proposed.
    fn decisions(&self) -> Standing {
        let standing = self.journal.standing();
        standing.next.filter(|_| standing.next == self.agreed).map_or(standing, |done| Standing { done, next: None })
    }
}

impl Partition {
    /// Leads or follows as `placement` says. This may wait for a write in the old role.
    pub(in crate::cluster) fn assume_role(
        self: &Arc<Self>,
        cluster: &Arc<Cluster>,
        topic: &Topic,
        placement: &Placement,
        revision: Revision,
        view: &View,
    ) {
        let (node, epoch) = (cluster.node(), placement.epoch);
        let leader = placement.leading().filter(|&leader| leader != node || placement.leader == Some(cluster.session));
        let leader = leader.filter(|_| self.is_open() && placement.holders().contains(&node));
        let is_new = {
            let state = self.replica.state.lock();
            state.epoch != epoch || matches!(state.role, Role::Idle) != leader.is_none()
        };
        let acting = is_new.then(|| (self.replica.acting.write(), self.log.end_offset()));
        let mut state = self.replica.state.lock();
        if let Some((_, end)) = acting {
            (state.epoch, state.agreed) = (epoch, None);
            state.role = match leader {
                None => Role::Idle,
                Some(leader) if leader == node => {
                    Role::Leader(Box::new(Term::new(node, end, view.catalog, Instant::now())))
                }
                Some(leader) => Role::Follower(leader),
            };
        }
        if let Role::Leader(term) = &mut state.role {
            let (was, ids) = (&term.placement.in_sync, Vec::from_iter(placement.in_sync.iter().map(|node| node.0)));
            let has_become_whole = ids.len() > was.len() && ids.len() == placement.holders().len();
            if !is_new && (ids.len() < was.len() || has_become_whole) {
                tracing::info!("in sync for {}: brokers {ids:?}", self.name());
            }
            term.observe(placement, revision, topic.settings().min_in_sync);
        }
        let followed = if let Role::Follower(leader) = state.role { Some(leader) } else { None };
        drop((state, acting));

        self.advance();
        if is_new {
            self.activity.lock().forget_last_pass();
            self.wake();
            if let Some(leader) = followed {
                tokio::spawn(Follower::new(cluster, topic.id(), self, leader, epoch).run());
            } else if leader.is_some() {
                tracing::info!("leading {} in epoch {epoch}", self.name());
            }
        }
    }

    /// Whether clients may use it: it leads, and knows that all that was ever acknowledged is committed.
    pub fn serves(&self) -> bool {
        match &self.replica.state.lock().role {
            Role::Alone => true,
            Role::Leader(term) => self.high_watermark() >= term.began_at,
            Role::Idle | Role::Follower(_) => false,
        }
    }

    pub(crate) fn check_serves(&self) -> Result<()> {
        if self.serves() { Ok(()) } else { Err(self.not_leader()) }
    }

    fn not_leader(&self) -> Error {
        Error::NotLeader(format!("this broker does not lead {}; try again", self.name()))
    }

    /// Waits until `find` makes something of the state, which it is shown after each change.
    async fn await_state<T>(&self, mut find: impl FnMut(&State) -> Option<T>) -> T {
        let mut changes = self.changes();
        loop {
            if let Some(found) = find(&self.replica.state.lock()) {
                return found;
            }
            let _ = changes.changed().await;
        }
    }

    /// For one who holds the partition's cleaner.
    fn write_journal(&self, journal: Journal) -> weir_log::Result<()> {
        journal.write(self.log.folder())?;
        self.replica.state.lock().journal = Arc::new(journal);
        self.wake();
        Ok(())
    }

    fn journal(&self) -> Arc<Journal> {
        self.replica.state.lock().journal.clone()
    }
}
