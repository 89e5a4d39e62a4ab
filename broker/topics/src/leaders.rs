//! Asks each partition's leader, be it this broker or another.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep, timeout};
use weir_base::{NodeId, Result, Revision, TopicId, blocking};
use weir_log::Offset;
use weir_partition::{Leader, Partition};

use crate::calls::{QUICK, Request, Router, call};
use crate::{Offline, Topic, TopicError, Topics};

/// How soon leaders that did not answer are asked again.
const RETRY: Duration = Duration::from_millis(250);

/// How many partitions a leader answers for at once.
const AT_ONCE: usize = 64;

/// How long a leader may take over a request.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pace {
    /// It has the answer at hand.
    Quick,
    /// It may have to wait for its followers.
    AwaitsFollowers,
    /// It reads the log, for as long as that takes.
    ReadsLog,
}

/// Something that is asked of each partition's leader.
pub trait LeaderRequest: Serialize + DeserializeOwned + Clone + Send + Sync + 'static {
    /// What it is called on the wire.
    const NAME: &'static str;
    /// How long a leader may take.
    const PACE: Pace;
    /// One partition's answer.
    type Response: Serialize + DeserializeOwned + Send + 'static;
}

/// The part of a broker that answers an `R`.
pub trait LeaderHandler<R: LeaderRequest>: Send + Sync + 'static {
    /// Does what is to be done once for a topic, before its partitions answer.
    fn prepare(&self, _: &Topic, _: &R) {}

    /// Answers for a partition that this broker serves.
    fn answer(
        self: Arc<Self>,
        topic: Arc<Topic>,
        partition: Arc<Partition>,
        request: Arc<R>,
    ) -> impl Future<Output = Result<R::Response>> + Send;

    /// Answers for one that it could not open.
    fn answer_offline(&self, _: &Topic, _index: u32, offline: Offline) -> Result<R::Response> {
        Err(offline.into())
    }
}

/// For each of some topics, each partition's answer in order.
type Answers<R> = Vec<Vec<Result<<R as LeaderRequest>::Response>>>;

/// Answer for each partition of these topics that you lead. With a view, catch up with it first.
#[derive(Serialize, Deserialize)]
struct ToLeader<R> {
    topics: Vec<TopicId>,
    view: Option<Revision>,
    request: R,
}

impl<R: LeaderRequest> Request for ToLeader<R> {
    const NAME: &'static str = R::NAME;
    type Response = BTreeMap<TopicId, BTreeMap<u32, Result<R::Response>>>;
}

type BrokersAnswers<R> = <ToLeader<R> as Request>::Response;

/// The leaders of the broker's topics.
pub struct Leaders {
    topics: Arc<Topics>,
}

impl Leaders {
    /// Those of `topics`.
    pub fn new(topics: &Arc<Topics>) -> Arc<Self> {
        Arc::new(Self { topics: topics.clone() })
    }

    /// Answers the other brokers' requests that are its own.
    pub fn serve(self: &Arc<Self>, router: &mut Router) {
        self.serve_with::<Fence, _>(router, self);
        self.serve_with::<HighWatermark, _>(router, self);
        self.serve_with::<DurableEnd, _>(router, self);
    }

    /// Has `handler` answer each `R` that another broker sends.
    pub fn serve_with<R: LeaderRequest, H: LeaderHandler<R>>(self: &Arc<Self>, router: &mut Router, handler: &Arc<H>) {
        let parts = (self.clone(), handler.clone());
        router.serve(&parts, |(leaders, handler), request: ToLeader<R>| async move {
            leaders.answer_here(&handler, request).await
        });
    }

    /// Asks the leaders that this broker knows of. `handler` answers for this broker.
    pub async fn ask<R: LeaderRequest>(
        &self,
        handler: &Arc<impl LeaderHandler<R>>,
        topics: &[Arc<Topic>],
        request: R,
    ) -> Answers<R> {
        self.ask_as_of(handler, topics, request, None).await
    }

    /// Asks one topic's leaders, who first catch up with all that was stored before now.
    pub async fn ask_current<R: LeaderRequest>(
        &self,
        handler: &Arc<impl LeaderHandler<R>>,
        topic: &Arc<Topic>,
        request: R,
    ) -> Result<Vec<Result<R::Response>>> {
        let view = self.topics.brokers().refresh().await?;
        Ok(self.ask_as_of(handler, std::slice::from_ref(topic), request, Some(view)).await.remove(0))
    }

    /// Asks the current leaders again and again, until every partition of the topics that are `wanted` has answered.
    async fn ask_with_retry<R: LeaderRequest>(
        self: &Arc<Self>,
        topics: &[Arc<Topic>],
        wanted: impl Fn(&Topic) -> bool,
        request: R,
    ) -> Result<Vec<R::Response>>
    where
        Self: LeaderHandler<R>,
    {
        let brokers = self.topics.brokers();
        let deadline = Instant::now() + brokers.timeouts().retry;
        loop {
            let view = brokers.refresh().await?;
            let topics = Vec::from_iter(topics.iter().filter(|topic| !topic.is_deleted() && wanted(topic)).cloned());
            let answers = self.ask_as_of(self, &topics, request.clone(), Some(view)).await;
            let answers: Result<Vec<R::Response>> = answers.into_iter().flatten().collect();
            if answers.is_ok() || Instant::now() >= deadline {
                return answers;
            }
            sleep(RETRY).await;
        }
    }

    async fn ask_as_of<R: LeaderRequest>(
        &self,
        handler: &Arc<impl LeaderHandler<R>>,
        topics: &[Arc<Topic>],
        request: R,
        view: Option<Revision>,
    ) -> Answers<R> {
        let brokers = self.topics.brokers();
        let leaders_of = |topic: &Arc<Topic>| {
            Vec::from_iter((0..topic.partition_count() as u32).map(|index| brokers.leader(topic.id(), index)))
        };
        let leaders = Vec::from_iter(topics.iter().map(leaders_of));
        let nodes: BTreeSet<NodeId> = leaders.iter().flatten().flatten().copied().collect();
        let ask = |&node: &NodeId| {
            let led = topics.iter().zip(&leaders).filter(|(_, leaders)| leaders.contains(&Some(node)));
            let topics = led.map(|(topic, _)| topic.id().clone()).collect();
            self.ask_broker(handler, node, ToLeader { topics, view, request: request.clone() })
        };
        let asked = Vec::from_iter(nodes.iter().map(ask));
        let answers = join_all(asked).await;
        let mut answers: BTreeMap<NodeId, Result<BrokersAnswers<R>>> = nodes.into_iter().zip(answers).collect();

        let mut answer_for = |topic: &Topic, index: u32, leader: Option<NodeId>| {
            let answers = leader.and_then(|node| answers.get_mut(&node)).ok_or_else(|| topic.no_leader(index))?;
            let answers = answers.as_mut().map_err(|error| error.clone())?;
            answers.get_mut(topic.id()).and_then(|all| all.remove(&index)).ok_or_else(|| topic.no_leader(index))?
        };
        let of_topic = |(topic, leaders): (&Arc<Topic>, Vec<Option<NodeId>>)| {
            (0..).zip(leaders).map(|(index, leader)| answer_for(topic, index, leader)).collect()
        };
        topics.iter().zip(leaders).map(of_topic).collect()
    }

    async fn ask_broker<R: LeaderRequest>(
        &self,
        handler: &Arc<impl LeaderHandler<R>>,
        node: NodeId,
        request: ToLeader<R>,
    ) -> Result<BrokersAnswers<R>> {
        let brokers = self.topics.brokers();
        let is_remote = node != brokers.node();
        let limit = match R::PACE {
            Pace::Quick if is_remote && request.view.is_none() => QUICK,
            Pace::Quick | Pace::AwaitsFollowers => brokers.timeouts().answer,
            Pace::ReadsLog => Duration::MAX,
        };
        if is_remote {
            return call(brokers, node, request, limit).await;
        }
        let answers = timeout(limit, self.answer_here(handler, request)).await;
        answers.map_err(|_| TopicError::WaitingForFollowers { node })?
    }

    async fn answer_here<R: LeaderRequest>(
        &self,
        handler: &Arc<impl LeaderHandler<R>>,
        ToLeader { topics, view, request }: ToLeader<R>,
    ) -> Result<BrokersAnswers<R>> {
        if let Some(view) = view {
            self.topics.catch_up(view).await?;
        }
        let request = Arc::new(request);
        let mut answers = BrokersAnswers::<R>::new();
        let mut places = Vec::new();
        let mut pending = Vec::new();
        for topic in topics.iter().filter_map(|id| self.topics.any_with_id(id)) {
            handler.prepare(&topic, &request);
            for (index, slot) in (0..).zip(topic.slots()) {
                match slot {
                    Ok(partition) if partition.serves() => {
                        places.push((topic.id().clone(), index));
                        pending.push(handler.clone().answer(topic.clone(), partition, request.clone()));
                    }
                    Err(offline) if !offline.is_elsewhere() => {
                        let answer = handler.answer_offline(&topic, index, offline);
                        answers.entry(topic.id().clone()).or_default().insert(index, answer);
                    }
                    _ => {}
                }
            }
        }
        let served: Vec<Result<R::Response>> = stream::iter(pending).buffered(AT_ONCE).collect().await;
        for ((topic, index), answer) in places.into_iter().zip(served) {
            answers.entry(topic).or_default().insert(index, answer);
        }
        Ok(answers)
    }

    /// Waits until no leader of `topics` removes anything by rules from before now.
    pub async fn fence(self: &Arc<Self>, topics: &[Arc<Topic>]) -> Result<()> {
        self.fence_with(topics, Fence { covers_groups: false }).await
    }

    /// Waits until none does by groups' offsets from before now either.
    pub async fn fence_groups(self: &Arc<Self>, topics: &[Arc<Topic>]) -> Result<()> {
        self.fence_with(topics, Fence { covers_groups: true }).await
    }

    async fn fence_with(self: &Arc<Self>, topics: &[Arc<Topic>], fence: Fence) -> Result<()> {
        // A topic that is still waiting for brokers has no records, and its first leader will go by the catalog.
        let is_placed = |topic: &Topic| !topic.placement(0).replicas.is_empty();
        self.ask_with_retry(topics, is_placed, fence).await.map_err(|cause| TopicError::NotFenced { cause })?;
        Ok(())
    }

    /// Each partition's high watermark, where its leader answers.
    pub async fn high_watermarks(self: &Arc<Self>, topic: &Arc<Topic>) -> Vec<Result<Offset>> {
        self.ask(self, std::slice::from_ref(topic), HighWatermark).await.remove(0)
    }

    /// Where each partition ends, such that no later record can come to lie below that.
    pub async fn durable_ends(self: &Arc<Self>, topic: &Arc<Topic>) -> Result<Vec<Offset>> {
        self.ask_with_retry(std::slice::from_ref(topic), |_| true, DurableEnd).await
    }
}

/// Answer once nothing more can be removed under earlier rules.
#[derive(Clone, Serialize, Deserialize)]
struct Fence {
    covers_groups: bool,
}

impl LeaderRequest for Fence {
    const NAME: &'static str = "fence";
    const PACE: Pace = Pace::AwaitsFollowers;
    type Response = ();
}

impl LeaderHandler<Fence> for Leaders {
    fn prepare(&self, topic: &Topic, fence: &Fence) {
        if fence.covers_groups {
            topic.revoke_passes_that_read_groups();
        }
    }

    async fn answer(self: Arc<Self>, topic: Arc<Topic>, partition: Arc<Partition>, _: Arc<Fence>) -> Result<()> {
        topic.await_revoked_commits().await;
        Leader::of(&partition).await_earlier_decisions().await
    }

    /// A replica that is not open runs no pass, but it may have stored a decision unless its placement is fixed.
    fn answer_offline(&self, topic: &Topic, index: u32, offline: Offline) -> Result<()> {
        if topic.placement(index).is_fixed { Ok(()) } else { Err(offline.into()) }
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct HighWatermark;

impl LeaderRequest for HighWatermark {
    const NAME: &'static str = "high_watermark";
    const PACE: Pace = Pace::Quick;
    type Response = Offset;
}

impl LeaderHandler<HighWatermark> for Leaders {
    async fn answer(
        self: Arc<Self>,
        _: Arc<Topic>,
        partition: Arc<Partition>,
        _: Arc<HighWatermark>,
    ) -> Result<Offset> {
        Ok(partition.high_watermark())
    }
}

/// Answer with the high watermark, once the records below it are synced.
#[derive(Clone, Serialize, Deserialize)]
struct DurableEnd;

impl LeaderRequest for DurableEnd {
    const NAME: &'static str = "durable_end";
    const PACE: Pace = Pace::AwaitsFollowers;
    type Response = Offset;
}

impl LeaderHandler<DurableEnd> for Leaders {
    async fn answer(self: Arc<Self>, _: Arc<Topic>, partition: Arc<Partition>, _: Arc<DurableEnd>) -> Result<Offset> {
        let end = partition.high_watermark();
        blocking(move || partition.log().sync_to(end)).await?;
        Ok(end)
    }
}
