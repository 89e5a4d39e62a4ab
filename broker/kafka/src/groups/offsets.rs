//! Committing, fetching and deleting a group's offsets.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_commit_request::OffsetCommitRequestPartition;
use kafka_protocol::messages::offset_commit_response::{OffsetCommitResponsePartition, OffsetCommitResponseTopic};
use kafka_protocol::messages::offset_delete_response::{OffsetDeleteResponsePartition, OffsetDeleteResponseTopic};
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions, OffsetFetchResponseTopic,
    OffsetFetchResponseTopics,
};
use kafka_protocol::messages::{
    GroupId, OffsetCommitRequest, OffsetCommitResponse, OffsetDeleteRequest, OffsetDeleteResponse, OffsetFetchRequest,
    OffsetFetchResponse, TopicName,
};
use uuid::Uuid;
use weir_core::access::{Need, Right};
use weir_core::{Claim, Commit, Error, quoted};
use weir_log::{LeaderEpoch, Offset};

use crate::call::{Call, NONE};
use crate::fault::{Fault, Outcome, Result};
use crate::wire::text;

/// Kafka's `offset.metadata.max.bytes`.
const MAX_METADATA: usize = 4096;

pub async fn commit(call: &Call, request: OffsetCommitRequest) -> OffsetCommitResponse {
    let (mut response, mut commits) = (OffsetCommitResponse::default(), Vec::new());
    let allowed = call.check_group(&request.group_id);
    for topic in &request.topics {
        let check = |asked: &OffsetCommitRequestPartition| {
            let topic = allowed.clone().and_then(|()| call.topic(&topic.name, Uuid::nil(), Right::Read));
            let checked = topic.and_then(|topic| {
                call.check(Need::to_commit(&request.group_id, &topic))?;
                commits.push((topic.clone(), topic.check_index(asked.partition_index.into())?, commit_of(asked)?));
                Ok(())
            });
            OffsetCommitResponsePartition::default()
                .with_partition_index(asked.partition_index)
                .with_error_code(checked.code())
        };
        let partitions = topic.partitions.iter().map(check).collect();
        response
            .topics
            .push(OffsetCommitResponseTopic::default().with_name(topic.name.clone()).with_partitions(partitions));
    }

    if allowed.is_err() {
        return response;
    }
    let (generation, instance_id) = (request.generation_id_or_member_epoch, request.group_instance_id.as_deref());
    let is_member = generation >= 0 || !request.member_id.is_empty();
    let member = is_member.then_some(Claim { member_id: &request.member_id, instance_id, generation });
    let stored = call.broker().commit(&request.group_id, member, commits).await;
    let code = stored.map_err(|error| Fault::of_group(error, ResponseError::UnknownMemberId)).code();
    let partitions = response.topics.iter_mut().flat_map(|topic| &mut topic.partitions);
    partitions.filter(|partition| partition.error_code == 0).for_each(|partition| partition.error_code = code);
    response
}

fn commit_of(asked: &OffsetCommitRequestPartition) -> Result<Commit> {
    let (offset, metadata) = (Offset(asked.committed_offset), asked.committed_metadata.as_deref().unwrap_or_default());
    if metadata.len() > MAX_METADATA {
        return Err(Fault::new(ResponseError::OffsetMetadataTooLarge, format!("the limit is {MAX_METADATA} bytes")));
    }
    let leader_epoch = Some(LeaderEpoch(asked.committed_leader_epoch)).filter(|epoch| epoch.0 >= 0);
    Ok(Commit { offset, leader_epoch, metadata: metadata.into() })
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
        let groups = BTreeMap::from_iter(groups).into_iter().map(|(group, asked)| fetch_group(call, group, asked));
        return OffsetFetchResponse::default().with_groups(groups.collect());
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
    let OffsetFetchResponseGroup { topics, error_code, .. } = fetch_group(call, request.group_id, asked);
    OffsetFetchResponse::default().with_error_code(error_code).with_topics(topics.into_iter().map(topic).collect())
}

/// Without `named` partitions, all in which the group has an offset.
fn fetch_group(call: &Call, group: GroupId, named: Option<Vec<(TopicName, Vec<i32>)>>) -> OffsetFetchResponseGroup {
    let allowed = call.check_group(&group);
    let all = || {
        let offsets =
            call.broker().group_offsets(|name| allowed.is_ok() && name == group.as_str()).into_values().flatten();
        let offsets = offsets.filter(|it| call.caller.may(Need::Topic(Right::Read, &it.topic)));
        offsets.map(|it| (text(it.topic), vec![it.partition as i32])).collect()
    };
    let mut asked = Asked::new();
    for (topic, partitions) in named.unwrap_or_else(all) {
        asked.entry(topic).or_default().extend(partitions);
    }
    let topic = |(name, partitions): (TopicName, BTreeSet<i32>)| {
        let partition = |index: i32| {
            let topic = allowed.clone().and_then(|()| call.topic(&name, Uuid::nil(), Right::Read));
            let commit = topic.as_ref().ok().and_then(|it| call.broker().committed(&group, it, index.try_into().ok()?));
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
    OffsetFetchResponseGroup::default()
        .with_error_code(allowed.code())
        .with_topics(asked.into_iter().map(topic).collect())
        .with_group_id(group)
}

pub async fn delete(call: &Call, request: OffsetDeleteRequest) -> OffsetDeleteResponse {
    if let refused @ Err(_) = call.check_group(&request.group_id) {
        return OffsetDeleteResponse::default().with_error_code(refused.code());
    }
    let fault = |error: Error| Fault::of_group(error, ResponseError::GroupSubscribedToTopic);
    let known = call.broker().group(&request.group_id).map_err(fault);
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
                call.broker().delete_offsets(&request.group_id, topic, &partitions).await.map_err(fault)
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
