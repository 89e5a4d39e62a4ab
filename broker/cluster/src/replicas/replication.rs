//! Carries a follower's requests to its leader.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use weir_base::{NodeId, Result, TopicId, blocking};
use weir_log::LeaderEpoch;
use weir_partition::{
    CheckRequest, ClocksRequest, ClocksResponse, CompareRequest, CompareResponse, FetchRequest, FetchResponse, Leader,
    LeaderLink, Partition, SetAsideRequest, SetAsideResponse,
};
use weir_topics::calls::{QUICK, Request, Router, call};
use weir_topics::{Brokers, ChangeFeed, Topics};

use crate::brokers::ClusterBrokers;
use crate::etcd::Metadata;

/// The leader may have to read a whole segment.
const COMPARING: Duration = Duration::from_mins(5);

/// One partition's leader, on another broker.
pub struct RemoteLeader {
    pub brokers: Arc<ClusterBrokers>,
    pub leader: NodeId,
    pub topic: TopicId,
    pub index: u32,
}

#[async_trait]
impl LeaderLink for RemoteLeader {
    async fn fetch(&self, request: FetchRequest, limit: Duration) -> Result<FetchResponse> {
        call(&*self.brokers, self.leader, Fetch { topic: self.topic.clone(), index: self.index, request }, limit).await
    }

    async fn compare(&self, request: CompareRequest) -> Result<CompareResponse> {
        let compare = Compare { topic: self.topic.clone(), index: self.index, request };
        call(&*self.brokers, self.leader, compare, COMPARING).await
    }

    async fn check(&self, request: CheckRequest) -> Result<()> {
        let check = Check { topic: self.topic.clone(), index: self.index, request };
        call(&*self.brokers, self.leader, check, Duration::MAX).await
    }

    async fn clocks(&self, request: ClocksRequest) -> Result<ClocksResponse> {
        let clocks = Clocks { topic: self.topic.clone(), index: self.index, request };
        call(&*self.brokers, self.leader, clocks, QUICK).await
    }

    async fn set_aside(&self, request: SetAsideRequest) -> Result<SetAsideResponse> {
        let get = GetSetAside { topic: self.topic.clone(), index: self.index, request };
        call(&*self.brokers, self.leader, get, self.brokers.timeouts().answer).await
    }

    async fn is_out_of_sync(&self, epoch: LeaderEpoch) -> Result<bool> {
        let view = self.brokers.metadata.refresh().await?;
        let placement = view.placement(&self.topic, self.index);
        Ok(placement.is_some_and(|it| it.epoch == epoch && !it.in_sync.contains(&self.brokers.session.node)))
    }
}

#[derive(Serialize, Deserialize)]
struct Fetch {
    topic: TopicId,
    index: u32,
    request: FetchRequest,
}

impl Request for Fetch {
    const NAME: &'static str = "fetch";
    type Response = FetchResponse;

    fn response_body(response: &mut FetchResponse) -> Option<&mut Vec<u8>> {
        Some(&mut response.batches)
    }
}

#[derive(Serialize, Deserialize)]
struct Compare {
    topic: TopicId,
    index: u32,
    request: CompareRequest,
}

impl Request for Compare {
    const NAME: &'static str = "compare";
    type Response = CompareResponse;

    fn response_body(response: &mut CompareResponse) -> Option<&mut Vec<u8>> {
        Some(&mut response.producers)
    }
}

#[derive(Serialize, Deserialize)]
struct Check {
    topic: TopicId,
    index: u32,
    request: CheckRequest,
}

impl Request for Check {
    const NAME: &'static str = "check";
    type Response = ();
}

#[derive(Serialize, Deserialize)]
struct Clocks {
    topic: TopicId,
    index: u32,
    request: ClocksRequest,
}

impl Request for Clocks {
    const NAME: &'static str = "clocks";
    type Response = ClocksResponse;

    fn response_body(response: &mut ClocksResponse) -> Option<&mut Vec<u8>> {
        Some(&mut response.clocks)
    }
}

#[derive(Serialize, Deserialize)]
struct GetSetAside {
    topic: TopicId,
    index: u32,
    request: SetAsideRequest,
}

impl Request for GetSetAside {
    const NAME: &'static str = "set_aside";
    type Response = SetAsideResponse;

    fn response_body(response: &mut SetAsideResponse) -> Option<&mut Vec<u8>> {
        Some(&mut response.bytes)
    }
}

/// Answers followers. `roles` is told of each topic whose placement should change by what one says.
pub fn serve(router: &mut Router, topics: &Arc<Topics>, metadata: &Arc<Metadata>, roles: &Arc<ChangeFeed>) {
    let parts = (topics.clone(), metadata.clone(), roles.clone());
    router.serve(&parts, |(topics, metadata, roles), Fetch { topic, index, request }| async move {
        let partition = replica(&topics, &topic, index)?;
        let follower = request.follower().node;
        let registered = || metadata.view().members.get(&follower).map(|member| member.disk_epoch).unwrap_or_default();
        Leader::of(&partition).serve_fetch(request, registered, || roles.add([topic])).await
    });
    router.serve(topics, |topics, Compare { topic, index, request }| async move {
        let partition = replica(&topics, &topic, index)?;
        blocking(move || Leader::of(&partition).serve_compare(request)).await
    });
    router.serve(topics, |topics, Check { topic, index, request }| async move {
        Leader::of(&replica(&topics, &topic, index)?).serve_check(request).await
    });
    router.serve(topics, |topics, Clocks { topic, index, request }| async move {
        let partition = replica(&topics, &topic, index)?;
        blocking(move || Leader::of(&partition).serve_clocks(request)).await
    });
    router.serve(topics, |topics, GetSetAside { topic, index, request }| async move {
        let partition = replica(&topics, &topic, index)?;
        blocking(move || Leader::of(&partition).serve_set_aside(request)).await
    });
}

fn replica(topics: &Topics, topic: &TopicId, index: u32) -> Result<Arc<Partition>> {
    let topic = topics.known_to_leader(topic)?;
    topic.replica(index).ok_or_else(|| topic.no_leader(index))
}
