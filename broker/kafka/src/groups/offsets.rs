//! Committing, fetching and deleting a group's offsets.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kafka_protocol::ResponseError;

use kafka_protocol::messages::offset_commit_response::{OffsetCommitResponsePartition, OffsetCommitResponseTopic};
use kafka_protocol::messages::offset_delete_response::{OffsetDeleteResponsePartition, OffsetDeleteResponseTopic};
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions, OffsetFetchResponseTopic,
    OffsetFetchResponseTopics,
};
use kafka_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use kafka_protocol::messages::{
    GroupId, OffsetCommitRequest, OffsetCommitResponse, OffsetDeleteRequest, OffsetDeleteResponse, OffsetFetchRequest,
    OffsetFetchResponse, TopicName, TxnOffsetCommitRequest, TxnOffsetCommitResponse,
};
use uuid::Uuid;
use weir_broker::access::{Need, Right};
use weir_broker::{Claim, Commit, Error, PartitionId, Topic, TransactionProtocol, need_to_commit, quoted};
use weir_log::{LeaderEpoch, Offset, ProducerIdAndEpoch};

use crate::call::{Call, NONE};
use crate::fault::{Fault, Outcome, Result};
use crate::wire::text;

/// Kafka's `offset.metadata.max.bytes`.
const MAX_METADATA: usize = 4096;

/// From this version on, TxnOffsetCommit adds its group to the transaction.
const FIRST_OF_VERSION_2: i16 = 5;

/// Gathers the offsets of a request that the caller may commit.
struct Commits<'a> {
    call: &'a Call,
    group: &'a str,
    allowed: Result<()>,
    accepted: Vec<(Arc<Topic>, u32, Commit)>,
}

impl Commits<'_> {
    /// Returns the partition's error code, as far as that is known before they are stored.
    fn add(&mut self, topic: &str, index: i32, offset: i64, epoch: i32, metadata: Option<&str>) -> i16 {
        let mut add = || {
            let topic = self.allowed.clone().and_then(|()| self.call.topic(topic, Uuid::nil(), Right::Read))?;
            self.call.check(need_to_commit(self.group, &topic))?;
            let index = topic.check_index(index.into())?;
            let metadata = metadata.unwrap_or_default();
            if metadata.len() > MAX_METADATA {
                return Err(Fault::new(
                    ResponseError::OffsetMetadataTooLarge,
                    format!("the limit is {MAX_METADATA} bytes"),
                ));
            }
            let leader_epoch = Some(LeaderEpoch(epoch)).filter(|epoch| epoch.0 >= 0);
            self.accepted.push((
                topic,
                index,
                Commit { offset: Offset(offset), leader_epoch, metadata: metadata.into() },
            ));
            Ok(())
        };
        add().code()
    }
}

/// The member that a request is from, unless it is from outside the group.
fn member_of<'a>(member_id: &'a str, instance_id: Option<&'a str>, generation: i32) -> Option<Claim<'a>> {
    (generation >= 0 || !member_id.is_empty()).then_some(Claim { member_id, instance_id, generation })
}

pub async fn commit(call: &Call, request: OffsetCommitRequest) -> OffsetCommitResponse {
    let group = request.group_id.as_str();
    let mut commits = Commits { call, group, allowed: call.check_group(group), accepted: Vec::new() };
    let mut response = OffsetCommitResponse::default();
    for topic in &request.topics {
        let mut answer = OffsetCommitResponseTopic::default().with_name(topic.name.clone());
        for it in &topic.partitions {
            let metadata = it.committed_metadata.as_deref();
            let code =
                commits.add(&topic.name, it.partition_index, it.committed_offset, it.committed_leader_epoch, metadata);
            let partition = OffsetCommitResponsePartition::default().with_partition_index(it.partition_index);
            answer.partitions.push(partition.with_error_code(code));
        }
        response.topics.push(answer);
    }
    if commits.allowed.is_err() {
        return response;
    }
    let member =
        member_of(&request.member_id, request.group_instance_id.as_deref(), request.generation_id_or_member_epoch);
    let stored = call.broker().groups().of(group).offsets.commit(group, member, commits.accepted).await;
    let code = stored.map_err(|error| Fault::of_group(error, ResponseError::UnknownMemberId)).code();
    let partitions = response.topics.iter_mut().flat_map(|topic| &mut topic.partitions);
    partitions.filter(|partition| partition.error_code == 0).for_each(|partition| partition.error_code = code);
    response
}

pub async fn commit_in_transaction(call: &Call, request: TxnOffsetCommitRequest) -> TxnOffsetCommitResponse {
    let id = request.transactional_id.as_str();
    let group = request.group_id.as_str();
    let allowed = call.check(Need::TransactionalId(id)).and_then(|()| call.check_group(group));
    let mut commits = Commits { call, group, allowed, accepted: Vec::new() };
    let mut response = TxnOffsetCommitResponse::default();
    for topic in &request.topics {
        let mut answer = TxnOffsetCommitResponseTopic::default().with_name(topic.name.clone());
        for it in &topic.partitions {
            let metadata = it.committed_metadata.as_deref();
            let code =
                commits.add(&topic.name, it.partition_index, it.committed_offset, it.committed_leader_epoch, metadata);
            let partition = TxnOffsetCommitResponsePartition::default().with_partition_index(it.partition_index);
            answer.partitions.push(partition.with_error_code(code));
        }
        response.topics.push(answer);
    }
    if commits.accepted.is_empty() {
        return response;
    }
    let producer = ProducerIdAndEpoch { id: request.producer_id.0, epoch: request.producer_epoch };
    let is_classic = call.version() < FIRST_OF_VERSION_2;
    let protocol = if is_classic { TransactionProtocol::Classic } else { TransactionProtocol::V2 };
    let member = member_of(&request.member_id, request.group_instance_id.as_deref(), request.generation_id);
    let staged = call.broker().transactions().commit_offsets(id, producer, protocol, (group, member), commits.accepted);
    let code = match staged.await.map_err(|error| Fault::of_transaction(error, false).code) {
        Ok(()) => 0,
        // These two have the clients do the right thing in this request.
        Err(ResponseError::ConcurrentTransactions) => ResponseError::CoordinatorLoadInProgress.code(),
        Err(ResponseError::StaleMemberEpoch) => ResponseError::IllegalGeneration.code(),
        Err(code) => code.code(),
    };
    let partitions = response.topics.iter_mut().flat_map(|topic| &mut topic.partitions);
    partitions.filter(|partition| partition.error_code == 0).for_each(|partition| partition.error_code = code);
    response
}

/// Partitions by topic. A set, so that repeating one in a request does not multiply the answer.
type Asked = BTreeMap<TopicName, BTreeSet<i32>>;

pub async fn fetch(call: &Call, request: OffsetFetchRequest) -> OffsetFetchResponse {
    if call.version() >= 8 {
        let groups = request.groups.into_iter().map(|group| {
            (
                group.group_id,
                group.topics.map(|all| all.into_iter().map(|it| (it.name, it.partition_indexes)).collect()),
            )
        });
        let mut response = OffsetFetchResponse::default();
        for (group, asked) in BTreeMap::from_iter(groups) {
            response.groups.push(fetch_group(call, group, asked, request.require_stable).await);
        }
        return response;
    }

    // Before version 8 there is one group, with the same fields under other types.
    let asked = request.topics.map(|all| all.into_iter().map(|it| (it.name, it.partition_indexes)).collect());
    let partition = |new: OffsetFetchResponsePartitions| {
        OffsetFetchResponsePartition::default()
            .with_partition_index(new.partition_index)
            .with_committed_offset(new.committed_offset)
            .with_committed_leader_epoch(new.committed_leader_epoch)
            .with_metadata(new.metadata)
            .with_error_code(new.error_code)
    };
    let topic = |new: OffsetFetchResponseTopics| {
        OffsetFetchResponseTopic::default()
            .with_name(new.name)
            .with_partitions(new.partitions.into_iter().map(partition).collect())
    };
    let OffsetFetchResponseGroup { topics, error_code, .. } =
        fetch_group(call, request.group_id, asked, request.require_stable).await;
    OffsetFetchResponse::default().with_error_code(error_code).with_topics(topics.into_iter().map(topic).collect())
}

/// Without `named` partitions, all in which the group has an offset.
async fn fetch_group(
    call: &Call,
    group: GroupId,
    named: Option<Vec<(TopicName, Vec<i32>)>>,
    requires_stable: bool,
) -> OffsetFetchResponseGroup {
    let mut allowed = call.check_group(&group);
    let committed = &call.broker().groups().of(&group).offsets;
    let mut unstable = BTreeSet::new();
    if allowed.is_ok() && requires_stable {
        let found = committed.unstable(&group).await;
        allowed =
            found.map(|found| unstable = found).map_err(|error| Fault::of_group(error, ResponseError::NonEmptyGroup));
    }
    let all = || {
        let offsets = committed.of_groups(|name| allowed.is_ok() && name == group.as_str()).into_values().flatten();
        let offsets = offsets.filter(|it| call.caller.may(Need::Topic(Right::Read, &it.topic)));
        offsets.map(|it| (text(it.topic), vec![it.partition as i32])).collect()
    };
    let mut asked = Asked::new();
    for (topic, partitions) in named.unwrap_or_else(all) {
        asked.entry(topic).or_default().extend(partitions);
    }
    let topic = |(name, partitions): (TopicName, BTreeSet<i32>)| {
        let partition = |index: i32| {
            let topic = allowed.clone().and_then(|()| call.topic(&name, Uuid::nil(), Right::Read)).and_then(|topic| {
                match unstable.contains(&PartitionId::of(&topic, index as u32)) {
                    true => Err(Fault::new(ResponseError::UnstableOffsetCommit, "a transaction is open")),
                    false => Ok(topic),
                }
            });
            let commit = topic.as_ref().ok().and_then(|it| committed.committed(&group, it, index.try_into().ok()?));
            // As in Kafka, a topic that does not exist just has no offsets.
            let code = Some(topic.code()).filter(|&code| code != ResponseError::UnknownTopicOrPartition.code());
            let commit = commit.unwrap_or(Commit { offset: Offset(NONE.into()), ..Commit::default() });
            OffsetFetchResponsePartitions::default()
                .with_partition_index(index)
                .with_error_code(code.unwrap_or(0))
                .with_committed_offset(commit.offset.0)
                .with_committed_leader_epoch(commit.leader_epoch.map_or(NONE.into(), |epoch| epoch.0))
                .with_metadata(Some(text(commit.metadata)))
        };
        OffsetFetchResponseTopics::default()
            .with_partitions(partitions.into_iter().map(partition).collect())
            .with_name(name)
    };
    let topics = asked.into_iter().map(topic).collect();
    // The offsets are forgotten when another broker takes over, and to have none would send the group back.
    OffsetFetchResponseGroup::default()
        .with_error_code(allowed.and_then(|()| call.check_group(&group)).code())
        .with_topics(topics)
        .with_group_id(group)
}

pub async fn delete(call: &Call, request: OffsetDeleteRequest) -> OffsetDeleteResponse {
    if let refused @ Err(_) = call.check_group(&request.group_id) {
        return OffsetDeleteResponse::default().with_error_code(refused.code());
    }
    let fault = |error: Error| Fault::of_group(error, ResponseError::GroupSubscribedToTopic);
    let coordinator = call.broker().groups().of(&request.group_id);
    let known = coordinator.get(&request.group_id).map_err(fault);
    let mut response = OffsetDeleteResponse::default().with_error_code(known.code());
    for asked in request.topics.into_iter().filter(|_| known.is_ok()) {
        let topic = call.topic(&asked.name, Uuid::nil(), Right::Admin);
        let place = |index: i32| Ok(topic.clone()?.check_index(index.into())?);
        let places: Vec<Result<u32>> = asked.partitions.iter().map(|it| place(it.partition_index)).collect();
        let deleted = match &topic {
            Ok(topic) => {
                let partitions: Vec<_> = places.iter().flatten().copied().collect();
                call.caller.audit(format_args!(
                    "delete the offsets of group {} in topic {}",
                    quoted(&request.group_id),
                    quoted(topic.name())
                ));
                coordinator.offsets.delete(&request.group_id, topic, &partitions).await.map_err(fault)
            }
            Err(unknown) => Err(unknown.clone()),
        };
        let partitions = asked.partitions.iter().zip(places).map(|(asked, place)| {
            let answer = OffsetDeleteResponsePartition::default().with_partition_index(asked.partition_index);
            answer.with_error_code(place.and(deleted.clone()).code())
        });
        let answer = OffsetDeleteResponseTopic::default().with_partitions(partitions.collect());
        response.topics.push(answer.with_name(asked.name));
    }
    response
}
