//! The two requests of KIP-848, `group.protocol=consumer`.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::consumer_group_describe_response::{self as described, DescribedGroup, Member};
use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions as Owned;
use kafka_protocol::messages::consumer_group_heartbeat_response::{Assignment, TopicPartitions};
use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse, ConsumerGroupHeartbeatRequest,
    ConsumerGroupHeartbeatResponse,
};
use uuid::Uuid;
use weir_broker::access::{Need, Right};
use weir_broker::{
    Assignor, ConsumerInfo, GroupInfo, Heartbeat, MemberInfo, PartitionId, Standing, TopicId, quoted, unique_name,
};

use super::admin::state_name;
use crate::call::{Call, id_of};
use crate::fault::{Fault, Outcome, Result};
use crate::wire::text;

const LONGEST_ID: usize = 1024;
/// The member type of one that speaks this protocol.
const CONSUMER: i8 = 1;

pub async fn heartbeat(call: &Call, request: ConsumerGroupHeartbeatRequest) -> ConsumerGroupHeartbeatResponse {
    let is_unnamed = request.member_id.is_empty() && request.member_epoch == Heartbeat::JOINS;
    let member_id = if is_unnamed { unique_name() } else { request.member_id.to_string() };
    let send = async {
        call.check_group(&request.group_id)?;
        let beat = heartbeat_of(call, &request, &member_id)?;
        let standing = call
            .broker()
            .groups()
            .of(&request.group_id)
            .members
            .consumer_heartbeat(&call.caller, &request.group_id, beat)
            .await;
        standing.map_err(|error| Fault::of_group(error, ResponseError::UnknownMemberId))
    };
    let standing = send.await;
    let response = ConsumerGroupHeartbeatResponse::default().with_error_code(standing.code());
    let response = response.with_error_message(standing.message());
    let Ok(Standing { epoch, assignment }) = standing else { return response };
    let interval = call.broker().settings().consumer_heartbeat_interval;
    response
        .with_member_id(Some(text(member_id)))
        .with_member_epoch(epoch)
        .with_heartbeat_interval_ms(interval.as_millis().try_into().unwrap_or(i32::MAX))
        .with_assignment(assignment.map(assignment_of))
}

fn heartbeat_of(call: &Call, request: &ConsumerGroupHeartbeatRequest, member_id: &str) -> Result<Heartbeat> {
    let rebalance_timeout = u64::try_from(request.rebalance_timeout_ms).ok().map(Duration::from_millis);
    let has_subscription = request.subscribed_topic_names.is_some() || request.subscribed_topic_regex.is_some();
    if request.member_epoch == Heartbeat::JOINS && (rebalance_timeout.is_none() || !has_subscription) {
        return Err(Fault::invalid_request("a member that joins must give its rebalance timeout and its subscription"));
    }
    if member_id.len().max(request.instance_id.as_ref().map_or(0, |id| id.len())) > LONGEST_ID {
        return Err(Fault::invalid_request(format!("a member's id and instance id may each have {LONGEST_ID} bytes")));
    }
    let names = request.subscribed_topic_names.as_ref();
    names.into_iter().flatten().try_for_each(|name| call.check(Need::Topic(Right::Read, name)))?;
    let assignor = |name: &str| {
        let cause = || format!("there is no assignor {}; set group.remote.assignor to uniform or range", quoted(name));
        Assignor::named(name).ok_or_else(|| Fault::new(ResponseError::UnsupportedAssignor, cause()))
    };
    Ok(Heartbeat {
        member_id: member_id.into(),
        member_epoch: request.member_epoch,
        instance_id: request.instance_id.as_deref().map(String::from),
        client_id: call.header.client_id.clone(),
        client_host: call.peer.ip().to_canonical().to_string(),
        rebalance_timeout,
        names: names.map(|names| names.iter().map(|name| name.to_string()).collect()),
        pattern: request.subscribed_topic_regex.as_deref().map(String::from),
        assignor: request.server_assignor.as_deref().map(assignor).transpose()?,
        owned: request.topic_partitions.as_ref().map(|topics| topics.iter().flat_map(partitions_of).collect()),
    })
}

fn partitions_of(owned: &Owned) -> impl Iterator<Item = PartitionId> {
    let topic = TopicId::from_bytes(owned.topic_id.into_bytes());
    owned.partitions.iter().map(move |&index| PartitionId { topic: topic.clone(), index: index as u32 })
}

fn assignment_of(partitions: BTreeSet<PartitionId>) -> Assignment {
    let mut topics: BTreeMap<TopicId, Vec<i32>> = BTreeMap::new();
    partitions.into_iter().for_each(|id| topics.entry(id.topic).or_default().push(id.index as i32));
    let topic = |(id, partitions): (TopicId, Vec<i32>)| {
        TopicPartitions::default().with_topic_id(Uuid::from_bytes(id.to_bytes())).with_partitions(partitions)
    };
    Assignment::default().with_topic_partitions(topics.into_iter().map(topic).collect())
}

pub async fn describe(call: &Call, request: ConsumerGroupDescribeRequest) -> ConsumerGroupDescribeResponse {
    let names: BTreeSet<&str> = request.group_ids.iter().map(|name| name.as_str()).collect();
    let describe = |(name, found): (&str, Result<Option<GroupInfo>>)| {
        // On this code, clients ask again in the classic way.
        let unknown = || Fault::new(ResponseError::GroupIdNotFound, format!("Group {name} is not a consumer group."));
        let found = found.and_then(|found| found.and_then(|group| Some((group.epoch?, group))).ok_or_else(unknown));
        let described = DescribedGroup::default().with_group_id(text(name));
        let described = described.with_error_code(found.code()).with_error_message(found.message());
        let Ok((epoch, group)) = found else { return described };
        described
            .with_group_state(text(state_name(group.state)))
            .with_group_epoch(epoch)
            .with_assignment_epoch(epoch)
            .with_assignor_name(text(group.protocol))
            .with_members(group.members.into_iter().filter_map(|member| describe_member(call, member)).collect())
    };
    ConsumerGroupDescribeResponse::default().with_groups(super::admin::find(call, &names).map(describe).collect())
}

fn describe_member(call: &Call, member: MemberInfo) -> Option<Member> {
    let ConsumerInfo { epoch, subscription, target } = member.consumer?;
    let topic = |(name, partitions): (String, Vec<i32>)| {
        let id = id_of(&*call.broker().topics().get(&name).ok()?);
        Some(
            described::TopicPartitions::default()
                .with_topic_id(id)
                .with_topic_name(text(name))
                .with_partitions(partitions),
        )
    };
    let assignment = |topics: BTreeMap<String, Vec<i32>>| {
        described::Assignment::default().with_topic_partitions(topics.into_iter().filter_map(topic).collect())
    };
    let described = Member::default()
        .with_member_id(text(member.id))
        .with_instance_id(member.instance_id.map(text))
        .with_member_epoch(epoch)
        .with_client_id(text(member.client_id))
        .with_client_host(text(format!("/{}", member.client_host)))
        .with_subscribed_topic_names(subscription.names.into_iter().map(text).collect())
        .with_subscribed_topic_regex(Some(subscription.pattern).filter(|it| !it.is_empty()).map(text))
        .with_assignment(assignment(member.assignment.partitions))
        .with_target_assignment(assignment(target));
    Some(if call.version() > 0 { described.with_member_type(CONSUMER) } else { described })
}
