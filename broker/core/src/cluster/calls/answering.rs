//! Answering another broker, which has shown that it knows the cluster's secret.

use std::sync::Arc;

use futures_util::future::join_all;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{Answers, Question, Refusal, Request};
use crate::cluster::{Cluster, Message, View};
use crate::metadata::{Revision, TopicId};
use crate::{Broker, Error, Partition, Result, Topic, blocking};

impl Broker {
    /// Answers a request of another broker's.
    pub async fn answer(self: &Arc<Self>, Message { head, body }: Message) -> Message {
        let unreadable =
            |error| Error::Inconsistent(format!("cannot read the request ({error}); run the same weir on all"));
        let answer = match (self.cluster(), serde_json::from_slice(&head).map_err(unreadable)) {
            (Some(cluster), Ok(request)) => self.answer_to(cluster, request, body).await,
            (_, Err(error)) => Err(error),
            (None, _) => Err(Error::Inconsistent("this broker is in no cluster".into())),
        };
        let (head, body): (Result<Value, Refusal>, _) = match answer {
            Ok((value, body)) => (Ok(value), body),
            Err(error) => (Err(error.into()), Vec::new()),
        };
        Message { head: json!(head).to_string().into_bytes(), body }
    }

    async fn answer_to(
        self: &Arc<Self>,
        cluster: &Cluster,
        request: Request,
        body: Vec<u8>,
    ) -> Result<(Value, Vec<u8>)> {
        fn with_body((answer, body): (impl Serialize, Vec<u8>)) -> (Value, Vec<u8>) {
            (json!(answer), body)
        }
        let answer = match request {
            Request::Fetch(id, index, fetch) => {
                return self.replica(&id, index)?.serve_fetch(cluster, fetch).await.map(with_body);
            }
            Request::Compare(id, index, compare) => {
                let partition = self.replica(&id, index)?;
                return blocking(move || partition.serve_compare(compare)).await.map(with_body);
            }
            Request::Purge(id, index, decision) => {
                let topic = self.known_topic(&id)?;
                match self.replica(&id, index) {
                    Ok(partition) => json!(partition.purge(cluster, decision).await?),
                    Err(error) if self.registry.folders.has(topic.name(), index, &id)? => return Err(error),
                    Err(_) => json!(true),
                }
            }
            Request::Produce(id, index) => json!(self.known_topic(&id)?.produce_here(index, body).await?),
            Request::Removal(id, index, offset) => json!(self.replica(&id, index)?.removal_of(offset).await?),
            Request::GroupOffsets(id, index) => json!(self.groups_progress_here(&id, index)?),
            Request::Runs(id) => json!(self.known_topic(&id)?.runs_here().await?),
            Request::CatchUp(revision) => json!(self.catch_up(cluster, Some(revision)).await.map(drop)?),
            Request::Leaders(topics, view, question) => {
                json!(self.answer_as_leader(cluster, &topics, view, &question).await?)
            }
        };
        Ok((answer, Vec::new()))
    }

    pub(super) async fn answer_as_leader(
        self: &Arc<Self>,
        cluster: &Cluster,
        topics: &[TopicId],
        view: Option<Revision>,
        question: &Question,
    ) -> Result<Answers> {
        if view.is_some() {
            self.catch_up(cluster, view).await?;
        }
        let mut answers = Vec::new();
        for topic in topics.iter().filter_map(|id| self.known_topic(id).ok()) {
            if let Question::Bind { is_for_groups: true } = question {
                let topic = topic.clone();
                blocking(move || topic.forget_groups()).await;
            }
            for (index, slot) in (0..)
                .zip(topic.slots())
                .filter(|(_, slot)| slot.as_ref().map_or_else(|it| !it.is_elsewhere, |it| it.serves()))
            {
                let topic = topic.clone();
                answers.push(async move {
                    let answer = async { self.answer_for(&topic, &slot?, question).await }.await;
                    (topic.id().clone(), index, answer.map_err(Refusal::from))
                });
            }
        }
        Ok(join_all(answers).await)
    }

    pub(super) async fn answer_for(
        self: &Arc<Self>,
        topic: &Arc<Topic>,
        partition: &Arc<Partition>,
        question: &Question,
    ) -> Result<Value> {
        Ok(match question {
            Question::Figures => json!(self.figures_of(topic, partition).await),
            Question::Lag(committed) => json!(committed.lag_in(topic, partition.clone()).await),
            Question::Bind { .. } => json!(partition.await_earlier_decisions().await?),
            Question::Clean(errand) => json!(self.run_errand(topic, partition, errand.clone()).await?),
            Question::MissingFields(policy) => json!(self.missing_fields_in(topic, partition, policy.clone()).await?),
            Question::IsReadDifferently => json!(self.is_read_differently(topic, partition).await?),
        })
    }

    /// Waits until this broker goes by a view from `revision` on, or else from now on, and by its catalog.
    pub(crate) async fn catch_up(&self, cluster: &Cluster, revision: Option<Revision>) -> Result<Arc<View>> {
        let known = Some(cluster.view()).filter(|view| revision.is_some_and(|revision| view.revision >= revision));
        let view = if let Some(view) = known { view } else { cluster.refresh().await? };
        let caught_up = async {
            let _ = self.registry.revision.subscribe().wait_for(|&revision| revision >= view.catalog).await;
            let _ = cluster.assumed.subscribe().wait_for(|assumed| assumed.revision >= view.revision).await;
        };
        let late = |_| {
            Error::Unreachable(format!("broker {} has yet to take up the latest metadata; see its log", cluster.node()))
        };
        timeout(cluster.patience(), caught_up).await.map(|()| view).map_err(late)
    }

    /// The other broker may have heard of the topic first.
    fn known_topic(&self, id: &TopicId) -> Result<Arc<Topic>> {
        let topic = self.registry.loaded().names.get(id).and_then(|name| self.registry.get(name));
        topic
            .filter(|topic| topic.id() == id)
            .ok_or_else(|| Error::NotLeader("its leader does not know the topic".into()))
    }

    fn replica(&self, id: &TopicId, index: u32) -> Result<Arc<Partition>> {
        let topic = self.known_topic(id)?;
        topic.replica(index).ok_or_else(|| topic.no_leader(index))
    }
}
