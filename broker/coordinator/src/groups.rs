//! All consumer groups: which coordinator has each, and the way to it from any broker.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use weir_access::Caller;
use weir_base::{Result, TopicId};
use weir_log::{Offset, Outcome};
use weir_topics::calls::{QUICK, Request, Router, call};
use weir_topics::{Leaders, PartitionId, Topics, outlasting_elections};

use crate::lag::LagCounter;
use crate::pending::StagedId;
use crate::rights::hide_unreadable;
use crate::{Coordinator, GroupError, GroupInfo, Lags, Opaque};

/// Something that any broker may ask a group's coordinator.
pub(crate) trait GroupRequest: Serialize + DeserializeOwned + Send + 'static {
    const NAME: &'static str;
    type Answer: Serialize + DeserializeOwned + Send + 'static;

    fn answer(self, coordinator: Arc<Coordinator>) -> impl Future<Output = Result<Self::Answer>> + Send;
}

/// A request, and the partition whose coordinator it is for.
#[derive(Serialize, Deserialize)]
struct Addressed<R>(u32, R);

impl<R: GroupRequest> Request for Addressed<R> {
    const NAME: &'static str = R::NAME;
    type Response = R::Answer;
}

/// The consumer groups.
pub struct Groups {
    topics: Arc<Topics>,
    leaders: Arc<Leaders>,
    /// One for each partition of the groups' topic.
    pub(crate) coordinators: Vec<Arc<Coordinator>>,
}

impl Groups {
    pub(crate) fn new(topics: &Arc<Topics>, leaders: &Arc<Leaders>) -> Result<Self> {
        let topic = topics.groups_topic()?;
        let coordinator = |index: u32| Arc::new(Coordinator::new(topics, leaders, &topic, index));
        let coordinators = (0..topic.partition_count() as u32).map(coordinator).collect();
        Ok(Self { topics: topics.clone(), leaders: leaders.clone(), coordinators })
    }

    /// The coordinator of a group, or of a transactional id.
    pub fn of(&self, name: &str) -> &Arc<Coordinator> {
        &self.coordinators[self.coordinators[0].store.partition_for(name) as usize]
    }

    /// Those that no other broker leads.
    pub(crate) fn here(&self) -> impl Iterator<Item = &Arc<Coordinator>> {
        let node = self.topics.brokers().node();
        self.coordinators.iter().filter(move |coordinator| coordinator.node().is_none_or(|leader| leader == node))
    }

    /// The groups that this broker serves at the moment.
    pub fn served(&self) -> BTreeMap<String, GroupInfo> {
        self.coordinators.iter().flat_map(|coordinator| coordinator.list(|_| true)).flatten().collect()
    }

    /// The caller's groups, of those that no other broker would list.
    pub fn list_here(&self, caller: &Caller) -> Result<BTreeMap<String, GroupInfo>> {
        let lists: Vec<_> = self.here().map(|it| it.list_for(caller, |_| true)).collect::<Result<_>>()?;
        Ok(lists.into_iter().flatten().collect())
    }

    /// The caller's groups on all brokers, without what members tell each other. This waits out an election.
    pub async fn list(&self, caller: &Caller) -> Result<BTreeMap<String, GroupInfo>> {
        let limit = self.topics.brokers().timeouts().answer;
        let lists = outlasting_elections(&self.coordinators[0].store.topic, || self.ask_all(ListGroups, limit)).await?;
        Ok(hide_unreadable(lists.into_iter().flatten().collect(), caller))
    }

    /// Each of these groups as the caller may see it, if it exists, or why this broker cannot say.
    pub fn describe<'a>(
        &self,
        caller: &Caller,
        names: &BTreeSet<&'a str>,
    ) -> BTreeMap<&'a str, Result<Option<GroupInfo>>> {
        let mut lists =
            Vec::from_iter(self.coordinators.iter().map(|it| it.list_for(caller, |name| names.contains(name))));
        let describe = |&name: &&'a str| {
            let list = lists[self.of(name).store.index as usize].as_mut();
            (name, list.map(|list| list.remove(name)).map_err(|error| error.clone()))
        };
        names.iter().map(describe).collect()
    }

    /// The lag of `groups`, in the topics that they have offsets in or are assigned.
    pub async fn lags(&self, groups: Vec<&GroupInfo>) -> Lags {
        Lags::count(&self.topics, &self.leaders, groups).await
    }

    /// How far each group has read in a partition. This fails unless every coordinator answers.
    pub async fn progress_in(&self, topic: &TopicId, index: u32) -> Result<BTreeMap<String, Offset>> {
        let answers = self.ask_all(GroupProgress(PartitionId { topic: topic.clone(), index }), QUICK).await?;
        Ok(answers.into_iter().flatten().collect())
    }

    /// Commits or drops the offsets that a transaction has for a group.
    pub(crate) async fn end_staged(&self, id: StagedId, outcome: Outcome) -> Result<()> {
        let limit = self.topics.brokers().timeouts().answer * 2;
        self.ask(self.of(&id.group), EndStaged(id, outcome), limit).await
    }

    pub(crate) async fn ask<R: GroupRequest>(
        &self,
        coordinator: &Arc<Coordinator>,
        request: R,
        limit: Duration,
    ) -> Result<R::Answer> {
        let brokers = self.topics.brokers();
        match coordinator.node().filter(|&node| node != brokers.node()) {
            Some(node) => call(brokers, node, Addressed(coordinator.store.index, request), limit).await,
            None => request.answer(coordinator.clone()).await,
        }
    }

    async fn ask_all<R: GroupRequest + Clone>(&self, request: R, limit: Duration) -> Result<Vec<R::Answer>> {
        let asked = Vec::from_iter(self.coordinators.iter().map(|it| self.ask(it, request.clone(), limit)));
        try_join_all(asked).await
    }

    pub(crate) fn serve(self: &Arc<Self>, router: &mut Router) {
        self.serve_each::<ListGroups>(router);
        self.serve_each::<GroupProgress>(router);
        self.serve_each::<EndStaged>(router);
        self.leaders.serve_with(router, &Arc::new(LagCounter));
    }

    pub(crate) fn serve_each<R: GroupRequest>(self: &Arc<Self>, router: &mut Router) {
        router.serve(self, |groups, Addressed(index, request): Addressed<R>| async move {
            let coordinator = groups.coordinators.get(index as usize).ok_or(GroupError::NotCoordinator)?;
            request.answer(coordinator.clone()).await
        });
    }
}

/// Which groups do you have?
#[derive(Clone, Serialize, Deserialize)]
struct ListGroups;

impl GroupRequest for ListGroups {
    const NAME: &'static str = "list_groups";
    type Answer = BTreeMap<String, GroupInfo>;

    async fn answer(self, coordinator: Arc<Coordinator>) -> Result<Self::Answer> {
        let mut groups = coordinator.list(|_| true)?;
        for member in groups.values_mut().flat_map(|group| &mut group.members) {
            member.metadata = Opaque::default();
            member.assignment.bytes = Opaque::default();
        }
        Ok(groups)
    }
}

/// How far has each of your groups read in this partition?
#[derive(Clone, Serialize, Deserialize)]
struct GroupProgress(PartitionId);

impl GroupRequest for GroupProgress {
    const NAME: &'static str = "group_progress";
    type Answer = BTreeMap<String, Offset>;

    async fn answer(self, coordinator: Arc<Coordinator>) -> Result<Self::Answer> {
        coordinator.offsets.progress_in(&self.0)
    }
}

/// This transaction has ended so.
#[derive(Serialize, Deserialize)]
struct EndStaged(StagedId, Outcome);

impl GroupRequest for EndStaged {
    const NAME: &'static str = "end_transaction_offsets";
    type Answer = ();

    async fn answer(self, coordinator: Arc<Coordinator>) -> Result<()> {
        coordinator.offsets.end_staged(self.0, self.1).await
    }
}
