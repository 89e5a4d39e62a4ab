//! Asking another broker, or the leaders of some topics.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};

use super::{Answers, Question, Refusal, Request};
use crate::cluster::{Cluster, Message, NodeId, TICK, View};
use crate::metadata::TopicId;
use crate::{Broker, Error, Result, Topic};

/// For what another broker can answer at once.
const QUICK: Duration = Duration::from_secs(2);

impl Cluster {
    /// Another broker's answer, and its body. It is given up on once it is no member.
    pub async fn ask<T: DeserializeOwned>(
        &self,
        node: NodeId,
        request: &Request,
        body: Vec<u8>,
        patience: Duration,
    ) -> Result<(T, Vec<u8>)> {
        let view = self.view();
        let member = view.members.get(&node).ok_or_else(|| Error::Unreachable(format!("broker {node} is down")))?;
        let request = Message { head: json!(request).to_string().into_bytes(), body };
        let silent = || Error::InDoubt(format!("broker {node} did not answer"));
        let Message { head, body } = tokio::select! {
            answer = timeout(patience, self.links.peers.call(&member.address, request)) => answer.map_err(|_| silent())??,
            () = self.await_view(|view| (!view.has(member.session)).then_some(())) => return Err(silent()),
        };
        Ok((serde_json::from_slice::<Result<T, Refusal>>(&head).map_err(unreadable)??, body))
    }

    /// The same, for what it can answer at once.
    pub async fn ask_quickly<T: DeserializeOwned>(&self, node: NodeId, request: &Request) -> Result<T> {
        Ok(self.ask(node, request, Vec::new(), QUICK).await?.0)
    }

    /// Asks all other members at once.
    pub async fn ask_all<T: DeserializeOwned>(
        &self,
        request: &Request,
        patience: Option<Duration>,
    ) -> BTreeMap<NodeId, Result<T>> {
        let ask = |&node: &NodeId| async move {
            (node, self.ask(node, request, Vec::new(), patience.unwrap_or(QUICK)).await.map(|(answer, _)| answer))
        };
        join_all(self.view().members.keys().filter(|&&node| node != self.node()).map(ask)).await.into_iter().collect()
    }

    /// Long enough for a leader that has died to be replaced, or a follower that has to be dropped.
    pub fn patience(&self) -> Duration {
        (self.settings.max_lag * 3 / 2).max(self.settings.session_timeout * 2)
    }
}

fn unreadable(error: serde_json::Error) -> Error {
    Error::InDoubt(format!("cannot read another broker's answer ({error}); run the same weir on all"))
}

impl Broker {
    /// Puts `question` to the leaders of `topics`, and returns each topic's answers in order of partition.
    /// With a `fresh` view, none answers that was deposed before that.
    pub(crate) async fn ask_leaders<T: DeserializeOwned>(
        self: &Arc<Self>,
        cluster: &Cluster,
        topics: &[Arc<Topic>],
        question: Question,
        fresh: Option<&View>,
    ) -> Vec<Vec<Result<T>>> {
        let patience = match question {
            Question::Figures | Question::Lag(_) if fresh.is_none() => QUICK,
            Question::Clean(_) | Question::MissingFields(_) | Question::IsReadDifferently => Duration::MAX,
            _ => cluster.patience(),
        };
        let known = cluster.view();
        let view = fresh.unwrap_or(&known);
        let leaders_of = |topic: &Arc<Topic>| {
            Vec::from_iter((0..topic.partition_count() as u32).map(|it| view.leader(topic.id(), it)))
        };
        let leaders = Vec::from_iter(topics.iter().map(leaders_of));
        let request =
            &Request::Leaders(topics.iter().map(|it| it.id().clone()).collect(), fresh.map(|it| it.revision), question);

        let ask = |node: NodeId| async move {
            let answers: Result<Answers> = match request {
                Request::Leaders(topics, view, question) if node == cluster.node() => {
                    let answers = timeout(patience, self.answer_as_leader(cluster, topics, *view, question)).await;
                    answers
                        .unwrap_or_else(|_| Err(Error::InDoubt(format!("broker {node} is waiting for its followers"))))
                }
                _ => cluster.ask(node, request, Vec::new(), patience).await.map(|(answers, _)| answers),
            };
            let by_partition =
                |answers: Answers| answers.into_iter().map(|(id, index, answer)| ((id, index), answer)).collect();
            (node, answers.map(by_partition).map_err(Refusal::from))
        };
        let nodes: BTreeSet<NodeId> = leaders.iter().flatten().flatten().copied().collect();
        type ByPartition = BTreeMap<(TopicId, u32), Result<Value, Refusal>>;
        let mut answers: BTreeMap<NodeId, Result<ByPartition, Refusal>> =
            join_all(nodes.into_iter().map(ask)).await.into_iter().collect();

        let mut answer_for = |topic: &Topic, index: u32, leader: Option<NodeId>| -> Result<T> {
            let answers = leader.and_then(|node| answers.get_mut(&node)).ok_or_else(|| topic.no_leader(index))?;
            let answer = answers.as_mut().map_err(|refusal| refusal.clone())?.remove(&(topic.id().clone(), index));
            T::deserialize(answer.ok_or_else(|| topic.no_leader(index))??).map_err(unreadable)
        };
        let of_topic = |(topic, leaders): (&Arc<Topic>, Vec<Option<NodeId>>)| {
            (0..).zip(leaders).map(|(index, leader)| answer_for(topic, index, leader)).collect()
        };
        topics.iter().zip(leaders).map(of_topic).collect()
    }

    /// Each partition's answer to `question`, in order, whether or not there is a cluster.
    pub(crate) async fn ask_partitions<T: DeserializeOwned>(
        self: &Arc<Self>,
        topic: &Arc<Topic>,
        question: Question,
    ) -> Result<Vec<Result<T>>> {
        if let Some(cluster) = self.cluster() {
            let view = cluster.refresh().await?;
            let answers = self.ask_leaders(cluster, std::slice::from_ref(topic), question, Some(&view)).await;
            return Ok(answers.into_iter().flatten().collect());
        }
        let question = &question;
        let answers = topic.slots().into_iter().map(|slot| async move {
            let answer = Box::pin(self.answer_for(topic, &slot?, question)).await?;
            T::deserialize(answer).map_err(unreadable)
        });
        Ok(join_all(answers).await)
    }

    /// Asks leaders that go by all that was stored before now, and asks again until every partition has answered.
    pub(crate) async fn insist<T: DeserializeOwned>(
        self: &Arc<Self>,
        cluster: &Cluster,
        topics: &[Arc<Topic>],
        question: Question,
    ) -> Result<Vec<T>> {
        let deadline = Instant::now() + cluster.patience();
        loop {
            let view = cluster.refresh().await?;
            let topics =
                Vec::from_iter(topics.iter().filter(|it| self.registry.loaded().names.contains_key(it.id())).cloned());
            let answers = self.ask_leaders(cluster, &topics, question.clone(), Some(&view)).await;
            match answers.into_iter().flatten().collect() {
                Err(_) if Instant::now() < deadline => sleep(TICK).await,
                answers => return answers,
            }
        }
    }

    /// Waits until no leader of `topics` removes anything by what was stored before now.
    pub(crate) async fn bind(self: &Arc<Self>, topics: &[Arc<Topic>], is_for_groups: bool) -> Result<()> {
        let Some(cluster) = self.cluster() else { return Ok(()) };
        // A topic that is still waiting for brokers has no records, and its first leader will go by the catalog.
        let view = cluster.refresh().await;
        let is_placed =
            |topic: &&Arc<Topic>| view.as_ref().map_or(true, |view| view.placements.contains_key(topic.id()));
        let topics = Vec::from_iter(topics.iter().filter(is_placed).cloned());
        self.insist::<()>(cluster, &topics, Question::Bind { is_for_groups }).await.map(drop).map_err(|error| {
            Error::InDoubt(format!(
                "that is stored, but may not bind every partition yet; repeat it to be sure ({error})"
            ))
        })
    }

    /// Gives the other brokers a moment to take up a change, so that a client can go on with any of them.
    pub(crate) async fn spread_news(&self) {
        let Some(cluster) = self.cluster() else { return };
        let Ok(view) = cluster.refresh().await else { return };
        cluster.ask_all::<()>(&Request::CatchUp(view.revision), None).await;
    }
}
