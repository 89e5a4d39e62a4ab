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
use weir_core::{GroupInfo, GroupState, MemberInfo};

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
    ListGroupsResponse::default()
        .with_groups(call.broker().groups(|_| is_of_type).into_iter().filter_map(listed).collect())
}

pub async fn describe(call: &Call, request: DescribeGroupsRequest) -> DescribeGroupsResponse {
    let names: BTreeSet<&str> = request.groups.iter().map(|name| name.as_str()).collect();
    let mut groups = call.broker().groups(|name| names.contains(name));
    let describe = |&name: &&str| {
        let described = DescribedGroup::default().with_group_id(text(name));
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
        let deleted = call.broker().delete_group(&name).await;
        let code = deleted.map_err(|error| Fault::of_group(error, ResponseError::NonEmptyGroup)).code();
        response.results.push(DeletableGroupResult::default().with_group_id(name).with_error_code(code));
    }
    response
}
