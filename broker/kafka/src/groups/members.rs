//! Joining a group, staying in it, and leaving it.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::{
    ConsumerProtocolAssignment, ConsumerProtocolSubscription, HeartbeatRequest, HeartbeatResponse, JoinGroupRequest,
    JoinGroupResponse, LeaveGroupRequest, LeaveGroupResponse, SyncGroupRequest, SyncGroupResponse,
};
use kafka_protocol::protocol::Decodable;
use weir_broker::{Assignment, Claim, Error, ErrorKind, Join, Joined, MemberError, Opaque, Protocol};

use crate::call::Call;
use crate::fault::{Fault, Outcome, Result};
use crate::wire::{self, text};

pub async fn join(call: &Call, request: JoinGroupRequest) -> JoinGroupResponse {
    if let refused @ Err(_) = call.check_group(&request.group_id) {
        return JoinGroupResponse::default().with_error_code(refused.code());
    }
    let member = joining(call, &request);
    let can_retry = call.version() >= 4;
    let joined = unless_stopped(
        call,
        call.broker().groups().of(&request.group_id).members.join(
            &request.group_id,
            &request.member_id,
            member,
            can_retry,
        ),
    );
    let Joined { member_id, generation, protocol, mut leader, mut members, is_assigned } = match joined.await {
        Ok(joined) => joined,
        Err(error) => {
            let id = if let Some(MemberError::NeedsId(id)) = error.cause() { text(id) } else { request.member_id };
            return JoinGroupResponse::default().with_member_id(id).with_error_code(fault(error).code.code());
        }
    };
    // A static leader that has restarted must not share out anew, and older clients always would.
    let skips_assignment = is_assigned && leader == member_id;
    if skips_assignment && call.version() < 9 {
        (leader, members) = Default::default();
    }
    let describe = |(id, instance, metadata): (String, Option<String>, Opaque)| {
        let member = JoinGroupResponseMember::default().with_member_id(text(id));
        member.with_group_instance_id(instance.map(text)).with_metadata(metadata.0.into())
    };
    JoinGroupResponse::default()
        .with_generation_id(generation)
        .with_protocol_type(Some(request.protocol_type))
        .with_protocol_name(Some(text(protocol)))
        .with_leader(text(leader))
        .with_skip_assignment(skips_assignment && call.version() >= 9)
        .with_member_id(text(member_id))
        .with_members(members.into_iter().map(describe).collect())
}

fn joining(call: &Call, request: &JoinGroupRequest) -> Join {
    let millis = |millis: i32| millis.try_into().ok().map(Duration::from_millis);
    let session_timeout = millis(request.session_timeout_ms).unwrap_or_default();
    let first = request.protocols.first().filter(|_| request.protocol_type.as_str() == "consumer");
    let subscription = first.and_then(|protocol| embedded::<ConsumerProtocolSubscription>(&protocol.metadata));
    let protocols = request
        .protocols
        .iter()
        .map(|it| Protocol { name: it.name.to_string(), metadata: Opaque(it.metadata.to_vec()) });
    Join {
        instance_id: request.group_instance_id.as_deref().map(String::from),
        client_id: call.header.client_id.clone(),
        client_host: call.peer.ip().to_canonical().to_string(),
        protocol_type: request.protocol_type.to_string(),
        protocols: protocols.collect(),
        topics: subscription.map(|it| it.topics.iter().map(ToString::to_string).collect()),
        session_timeout,
        rebalance_timeout: millis(request.rebalance_timeout_ms).unwrap_or(session_timeout),
    }
}

pub async fn sync(call: &Call, request: SyncGroupRequest) -> SyncGroupResponse {
    if let refused @ Err(_) = call.check_group(&request.group_id) {
        return SyncGroupResponse::default().with_error_code(refused.code());
    }
    let instance_id = request.group_instance_id.as_deref();
    let claim = Claim { member_id: &request.member_id, instance_id, generation: request.generation_id };
    let shares = request.assignments.iter().map(|share| (share.member_id.to_string(), assignment(&share.assignment)));
    match unless_stopped(
        call,
        call.broker().groups().of(&request.group_id).members.sync(&request.group_id, claim, shares.collect()),
    )
    .await
    {
        Ok(synced) => SyncGroupResponse::default()
            .with_protocol_type(Some(text(synced.protocol_type)))
            .with_protocol_name(Some(text(synced.protocol)))
            .with_assignment(synced.assignment.0.into()),
        Err(error) => SyncGroupResponse::default().with_error_code(fault(error).code.code()),
    }
}

fn assignment(bytes: &Bytes) -> Assignment {
    let topics = embedded::<ConsumerProtocolAssignment>(bytes).unwrap_or_default().assigned_partitions;
    let partitions: BTreeMap<String, Vec<i32>> =
        topics.into_iter().map(|it| (it.topic.to_string(), it.partitions)).collect();
    Assignment { bytes: Opaque(bytes.to_vec()), partitions }
}

/// What consumers tell each other. It follows a version number, and later versions only add to the first.
fn embedded<T: Decodable>(bytes: &Bytes) -> Option<T> {
    wire::decode(&mut bytes.slice_ref(bytes.get(size_of::<i16>()..)?), 0).ok()
}

pub async fn heartbeat(call: &Call, request: HeartbeatRequest) -> HeartbeatResponse {
    if let refused @ Err(_) = call.check_group(&request.group_id) {
        return HeartbeatResponse::default().with_error_code(refused.code());
    }
    let instance_id = request.group_instance_id.as_deref();
    let claim = Claim { member_id: &request.member_id, instance_id, generation: request.generation_id };
    HeartbeatResponse::default().with_error_code(
        call.broker().groups().of(&request.group_id).members.heartbeat(&request.group_id, claim).map_err(fault).code(),
    )
}

pub async fn leave(call: &Call, request: LeaveGroupRequest) -> LeaveGroupResponse {
    if let refused @ Err(_) = call.check_group(&request.group_id) {
        return LeaveGroupResponse::default().with_error_code(refused.code());
    }
    let mut response = LeaveGroupResponse::default();
    let group = &request.group_id;
    let members = &call.broker().groups().of(group).members;
    if call.version() < 3 {
        let left = members.leave(group, &request.member_id, None).await;
        return response.with_error_code(left.map_err(fault).code());
    }
    for member in request.members {
        let left = members.leave(group, &member.member_id, member.group_instance_id.as_deref()).await;
        let answer = MemberResponse::default().with_error_code(left.map_err(fault).code());
        response.members.push(answer.with_member_id(member.member_id).with_group_instance_id(member.group_instance_id));
    }
    response
}

/// A rebalance may take minutes, and the broker's stop does not wait for it.
async fn unless_stopped<T>(call: &Call, wait: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    tokio::select! {
        answer = wait => answer,
        () = call.gate.stopped() => Err(Error::new(ErrorKind::Interrupted, "the broker is stopping; try again")),
    }
}

fn fault(error: Error) -> Fault {
    Fault::of_group(error, ResponseError::UnknownMemberId)
}
