//! Moving replicas and electing leaders, as `kafka-reassign-partitions.sh` and `kafka-leader-election.sh` ask.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_partition_reassignments_request::{ReassignablePartition, ReassignableTopic};
use kafka_protocol::messages::alter_partition_reassignments_response::{
    ReassignablePartitionResponse, ReassignableTopicResponse,
};
use kafka_protocol::messages::elect_leaders_response::{PartitionResult, ReplicaElectionResult};
use kafka_protocol::messages::list_partition_reassignments_response::{
    OngoingPartitionReassignment, OngoingTopicReassignment,
};
use kafka_protocol::messages::{
    AlterPartitionReassignmentsRequest, AlterPartitionReassignmentsResponse, BrokerId, ElectLeadersRequest,
    ElectLeadersResponse, ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse,
};
use tokio::time::{Instant, sleep};
use uuid::Uuid;
use weir_broker::access::Need;
use weir_broker::{Error, ErrorKind, NodeId, Topic, quoted};

use crate::call::Call;
use crate::fault::{Fault, Outcome, Result};
use crate::wire::text;

const PREFERRED: i8 = 0;
/// How soon an election that is under way is looked at again.
const PAUSE: Duration = Duration::from_millis(50);

/// Partitions by topic. Sets, so that repeating one in a request does not multiply the answer.
type Asked = BTreeMap<String, BTreeSet<i32>>;

/// The `named` partitions, or else all.
fn asked<'a>(call: &Call, named: Option<impl Iterator<Item = (&'a str, &'a Vec<i32>)>>) -> Asked {
    let Some(named) = named else {
        let all = |topic: Arc<Topic>| (topic.name().into(), (0..topic.partition_count() as i32).collect());
        return call.broker().topics().list().into_iter().map(all).collect();
    };
    let mut asked = Asked::new();
    named.for_each(|(name, partitions)| asked.entry(name.into()).or_default().extend(partitions));
    asked
}

fn find(call: &Call, name: &str, index: i32) -> Result<(Arc<Topic>, u32)> {
    let topic = call.topic(name, Uuid::nil(), None)?;
    let index = topic.check_index(index.into())?;
    Ok((topic, index))
}

pub async fn list_moves(call: &Call, request: ListPartitionReassignmentsRequest) -> ListPartitionReassignmentsResponse {
    let allowed = call.check(Need::Broker);
    let mut response = ListPartitionReassignmentsResponse::default().with_error_code(allowed.code());
    let named = request.topics.as_ref().map(|all| all.iter().map(|it| (it.name.as_str(), &it.partition_indexes)));
    for (name, indexes) in asked(call, named).into_iter().filter(|_| allowed.is_ok()) {
        let moving = |index: i32| {
            let placement = find(call, &name, index).map(|(topic, index)| topic.placement(index)).ok()?;
            let target = placement.target.as_ref()?;
            let holders = placement.holders();
            let outside = |list: &[NodeId]| Vec::from_iter(holders.iter().filter(|it| !list.contains(it)).map(id));
            let listed = OngoingPartitionReassignment::default().with_partition_index(index);
            let listed = listed.with_replicas(target.iter().map(id).chain(outside(target)).collect());
            Some(listed.with_adding_replicas(outside(&placement.replicas)).with_removing_replicas(outside(target)))
        };
        let partitions = Vec::from_iter(indexes.into_iter().filter_map(moving));
        if !partitions.is_empty() {
            response.topics.push(OngoingTopicReassignment::default().with_name(text(name)).with_partitions(partitions));
        }
    }
    response.with_error_message(allowed.message())
}

fn id(node: &NodeId) -> BrokerId {
    BrokerId(node.0)
}

pub async fn alter_moves(
    call: &Call,
    request: AlterPartitionReassignmentsRequest,
) -> AlterPartitionReassignmentsResponse {
    let allowed = call.check(Need::Broker);
    let mut response = AlterPartitionReassignmentsResponse::default().with_error_code(allowed.code());
    for asked in request.topics.iter().filter(|_| allowed.is_ok()) {
        response.responses.push(move_topic(call, asked).await);
    }
    response.with_error_message(allowed.message())
}

async fn move_topic(call: &Call, asked: &ReassignableTopic) -> ReassignableTopicResponse {
    let targets = Vec::from_iter(asked.partitions.iter().map(|partition| target_of(call, &asked.name, partition)));
    let moves = BTreeMap::from_iter(targets.iter().flatten().cloned());
    let start = async {
        let topic = call.topic(&asked.name, Uuid::nil(), None)?;
        call.caller.audit(format_args!("move {} partitions of topic {}", moves.len(), quoted(topic.name())));
        Ok(call.broker().cluster().move_replicas(&topic, &moves).await?)
    };
    let started: Result<()> = if moves.is_empty() { Ok(()) } else { start.await };
    let answer = |(asked, target): (&ReassignablePartition, Result<_>)| {
        let outcome = target.and(started.clone());
        let answer = ReassignablePartitionResponse::default().with_partition_index(asked.partition_index);
        answer.with_error_code(outcome.code()).with_error_message(outcome.message())
    };
    let partitions = asked.partitions.iter().zip(targets).map(answer).collect();
    ReassignableTopicResponse::default().with_name(asked.name.clone()).with_partitions(partitions)
}

/// A move is cancelled by one back to the replicas from before it.
fn target_of(call: &Call, name: &str, asked: &ReassignablePartition) -> Result<(u32, Vec<NodeId>)> {
    let (topic, index) = find(call, name, asked.partition_index)?;
    let Some(replicas) = &asked.replicas else {
        let placement = topic.placement(index);
        let not_moving = || Fault::new(ResponseError::NoReassignmentInProgress, "the partition is not being moved");
        return placement.target.map(|_| (index, placement.replicas)).ok_or_else(not_moving);
    };
    let replicas = Vec::from_iter(replicas.iter().map(|id| NodeId(id.0)));
    let refusal = |error: Error| match error.kind() {
        ErrorKind::InvalidConfig => Fault::new(ResponseError::InvalidReplicaAssignment, error),
        _ => error.into(),
    };
    call.broker().cluster().check_replicas(&topic, index, &replicas).map_err(refusal)?;
    Ok((index, replicas))
}

/// The controller gives a partition back to its preferred leader unasked, so this only waits for that.
pub async fn elect(call: &Call, request: ElectLeadersRequest) -> ElectLeadersResponse {
    let allowed = call.check(Need::Broker);
    let mut response = ElectLeadersResponse::default();
    if allowed.is_err() && call.version() > 0 {
        return response.with_error_code(allowed.code());
    }
    let named = request.topic_partitions.as_ref().map(|all| all.iter().map(|it| (it.topic.as_str(), &it.partitions)));
    let is_for_all = named.is_none();
    let mut elections = Vec::new();
    for (name, indexes) in asked(call, named).into_iter().filter(|_| allowed.is_ok() || !is_for_all) {
        let check = |index| allowed.clone().and_then(|()| check_is_due(call, &name, index, request.election_type));
        let checked = Vec::from_iter(indexes.into_iter().map(|index| (index, check(index))));
        elections.push((name, checked));
    }
    let deadline = Instant::now() + call.broker().cluster().failover_time();
    for (name, checked) in elections {
        let mut result = ReplicaElectionResult::default().with_topic(text(name));
        for (index, due) in checked {
            let outcome = match due {
                Ok((topic, index)) => await_preferred(&topic, index, deadline).await,
                Err(fault) if is_for_all && fault.code == ResponseError::ElectionNotNeeded => continue,
                Err(fault) => Err(fault),
            };
            let answer = PartitionResult::default().with_partition_id(index);
            result.partition_result.push(answer.with_error_code(outcome.code()).with_error_message(outcome.message()));
        }
        response.replica_election_results.push(result);
    }
    response
}

fn check_is_due(call: &Call, name: &str, index: i32, election_type: i8) -> Result<(Arc<Topic>, u32)> {
    let (topic, index) = find(call, name, index)?;
    let placement = topic.placement(index);
    let leader = placement.leading();
    let preferred = placement.replicas.first().copied();
    if leader.is_some() && (election_type != PREFERRED || leader == preferred) {
        return Err(Fault::new(ResponseError::ElectionNotNeeded, "the partition has the leader that it should"));
    }
    if election_type != PREFERRED {
        let cause = "weir never elects a replica that may lack records; see `weir cluster status`";
        return Err(Fault::new(ResponseError::EligibleLeadersNotAvailable, cause));
    }
    let is_fit = |node: NodeId| placement.in_sync.contains(&node) && !placement.demoted.contains(&node);
    if preferred.is_some_and(is_fit) { Ok((topic, index)) } else { Err(preferred_is_unfit()) }
}

async fn await_preferred(topic: &Topic, index: u32, deadline: Instant) -> Result<()> {
    loop {
        let placement = topic.placement(index);
        if placement.leading() == placement.replicas.first().copied() {
            return Ok(());
        }
        if Instant::now() >= deadline {
            return Err(preferred_is_unfit());
        }
        sleep(PAUSE).await;
    }
}

fn preferred_is_unfit() -> Fault {
    let cause = "the preferred leader is down, out of sync or unfit, and leads again by itself once it is not";
    Fault::new(ResponseError::PreferredLeaderNotAvailable, cause)
}
