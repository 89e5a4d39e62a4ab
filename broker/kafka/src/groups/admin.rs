//! Listing, describing and deleting groups.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::{
    DeleteGroupsRequest, DeleteGroupsResponse, DescribeGroupsRequest, DescribeGroupsResponse, ListGroupsRequest,
    ListGroupsResponse,
};
use kafka_protocol::protocol::StrBytes;
use weir_core::access::{Need, Right};
use weir_core::{Error, GroupInfo, GroupState, MemberInfo, quoted};

use crate::call::Call;
use crate::fault::{Fault, Outcome};
use crate::wire::text;

const CLASSIC: &str = "classic";

fn state_name(state: GroupState) -> &'static str {
    match state {
        GroupState::Empty => "Empty",
        GroupState::Joining => "PreparingRebalance",
        GroupState::Syncing => "CompletingRebalance",
        GroupState::Stable => "Stable",
    }
}

pub async fn list(call: &Call, request: ListGroupsRequest) -> ListGroupsResponse {
    let passes =
        |filter: &[StrBytes], name: &str| filter.is_empty() || filter.iter().any(|it| it.eq_ignore_ascii_case(name));
    let is_of_type = passes(&request.types_filter, CLASSIC);
    let listed = |(name, group): (String, GroupInfo)| {
        let state = Some(state_name(group.state)).filter(|state| passes(&request.states_filter, state))?;
        let listed = ListedGroup::default().with_group_id(text(name)).with_protocol_type(text(group.protocol_type));
        Some(listed.with_group_state(text(state)).with_group_type(text(CLASSIC)))
    };
    let groups = call.check(Need::Somewhere(Right::Read)).and_then(|()| {
        match call.broker().groups_of(&call.caller, |_| is_of_type) {
            // Clients ask every broker, and add up the answers.
            Err(Error::NotLeader(_)) if call.broker().coordinator().is_some_and(|it| it != call.broker().node()) => {
                Ok(Default::default())
            }
            Err(error @ Error::NotLeader(_)) => Err(Fault::new(ResponseError::CoordinatorLoadInProgress, error)),
            groups => groups.map_err(|error| Fault::of_group(error, ResponseError::NonEmptyGroup)),
        }
    });
    let response = ListGroupsResponse::default().with_error_code(groups.code());
    response.with_groups(groups.into_iter().flatten().filter_map(listed).collect())
}

pub async fn describe(call: &Call, request: DescribeGroupsRequest) -> DescribeGroupsResponse {
    let names: BTreeSet<&str> = request.groups.iter().map(|name| name.as_str()).collect();
    let mut groups = call.broker().groups_of(&call.caller, |name| names.contains(name)).unwrap_or_default();
    let describe = |&name: &&str| {
        let described = DescribedGroup::default().with_group_id(text(name));
        if let refused @ Err(_) = call.check_group(name) {
            return described.with_error_code(refused.code());
        }
        match groups.remove(name) {
            Some(group) => described
                .with_group_state(text(state_name(group.state)))
                .with_protocol_type(text(group.protocol_type))
                .with_protocol_data(text(group.protocol))
                .with_members(group.members.into_iter().map(describe_member).collect()),
            None if call.version() < 6 => described.with_group_state(text("Dead")),
            None => described
                .with_group_state(text("Dead"))
                .with_error_code(ResponseError::GroupIdNotFound.code())
                .with_error_message(Some(text(format!("Group {name} not found.")))),
        }
    };
    DescribeGroupsResponse::default().with_groups(names.iter().map(describe).collect())
}

fn describe_member(member: MemberInfo) -> DescribedGroupMember {
    DescribedGroupMember::default()
        .with_member_id(text(member.id))
        .with_group_instance_id(member.instance_id.map(text))
        .with_client_id(text(member.client_id))
        // As Java prints an address that has no name, which tools have come to expect.
        .with_client_host(text(format!("/{}", member.client_host)))
        .with_member_metadata(member.metadata.0.into())
        .with_member_assignment(member.assignment.bytes.0.into())
}

pub async fn delete(call: &Call, request: DeleteGroupsRequest) -> DeleteGroupsResponse {
    let mut response = DeleteGroupsResponse::default();
    for name in request.groups_names {
        let deleted = delete_one(call, &name).await;
        let code = deleted.map_err(|error| Fault::of_group(error, ResponseError::NonEmptyGroup)).code();
        response.results.push(DeletableGroupResult::default().with_group_id(name).with_error_code(code));
    }
    response
}

async fn delete_one(call: &Call, name: &str) -> weir_core::Result<()> {
    let allowed = call.broker().check_may_delete_group(&call.caller, name);
    allowed.inspect_err(|refusal| call.server.gate.note_refusal("rights", call.peer, refusal))?;
    call.caller.audit(format_args!("delete group {}", quoted(name)));
    call.broker().delete_group(name).await
}
